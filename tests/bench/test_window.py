"""The shared memory through which the checker gets its tensors."""

import ctypes
import subprocess

import pytest
import torch
from cuda_toolkit import TOOLKIT

from poolbench.worker import window


def passed_through(shared, tensor):
    copy = window.empty_from(window.outline_of(tensor))
    for piece, place in zip(window.pieces_of(tensor), window.pieces_of(copy), strict=True):
        shared.show(piece)
        shared.take(place)
    return copy


@pytest.mark.parametrize(
    "tensor",
    [
        torch.arange(120.0).view(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        torch.arange(120).view(10, 12)[2:, 1::3].t(),
        torch.ones(3, dtype=torch.bfloat16).expand(4, 3),
        torch.tensor(True),
        torch.empty(0, 3),
    ],
)
def test_a_tensor_passes_through_the_window_whole(tensor, monkeypatch):
    monkeypatch.setattr(window, "_CPU_PIECE_BYTES", 50)
    copy = passed_through(window.Window(), tensor)
    assert (torch.equal(copy, tensor), copy.stride(), copy.dtype) == (True, tensor.stride(), tensor.dtype)


# NVIDIA's header gives the function its real name and signature.
REFUSING_DRIVER = """
#include <cuda.h>
size_t asked[3];
CUresult cuMemHostRegister(void* address, size_t bytes, unsigned flags) {
  asked[0] = size_t(address), asked[1] = bytes, asked[2] = flags;
  return CUDA_ERROR_NOT_SUPPORTED;
}
"""


def test_the_driver_is_asked_to_pin_as_its_header_says_and_may_refuse(tmp_path, monkeypatch):
    (tmp_path / "driver.cpp").write_text(REFUSING_DRIVER)
    command = ["c++", "-shared", "-fPIC", f"-I{TOOLKIT}/include", "driver.cpp", "-o", "driver.so"]
    subprocess.run(command, cwd=tmp_path, check=True)
    monkeypatch.setattr(window, "_DRIVER", str(tmp_path / "driver.so"))
    memory = torch.empty(1000)
    window.pin(memory)
    asked = (ctypes.c_size_t * 3).in_dll(ctypes.CDLL(tmp_path / "driver.so"), "asked")
    assert list(asked) == [memory.data_ptr(), 4000, 0]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_gpus_tensor_passes_through_pinned_memory(request):
    # Memory that is pinned must stay mapped.
    shared = request.config.stash[pytest.StashKey()] = window.Window()
    tensor = torch.randn(50_000_001, device="cuda")
    assert torch.equal(passed_through(shared, tensor), tensor)
    assert shared._bytes.is_pinned()
