"""The kernels under test: one in Python, one in C++."""

import ctypes
from pathlib import Path

import torch

_library = ctypes.CDLL(str(Path(__file__).with_name("peaks.so")))
_library.peak_to_peak.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_int64] * 3
_library.peak_to_peak.restype = None


def avg_pool1d(audio: torch.Tensor, kernel_size: int) -> torch.Tensor:
    return audio.unfold(-1, kernel_size, kernel_size).mean(-1)


def peak_to_peak(audio: torch.Tensor, window: int) -> torch.Tensor:
    if audio.dtype != torch.float32 or not audio.is_cpu:
        raise NotImplementedError("peak_to_peak takes float32 on the CPU")
    audio = audio.contiguous()
    *leading, length = audio.shape
    peaks = audio.new_empty((*leading, length // window))
    _library.peak_to_peak(audio.data_ptr(), peaks.data_ptr(), audio.numel() // length, length, window)
    return peaks
