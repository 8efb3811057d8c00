"""What the kernels must compute. poolbench calls this in float64, and times it as the torch control."""

import torch


def peak_to_peak(audio: torch.Tensor, window: int) -> torch.Tensor:
    windows = audio.unfold(-1, window, window)
    return windows.amax(-1) - windows.amin(-1)
