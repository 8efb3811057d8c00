"""Compile the CUDA code with nvcc and read the result. Needs no GPU."""

import ctypes
import os
import re
import subprocess
import sysconfig

import pytest

from poolkernels import targets
from poolkernels.build import build

FLAT = "Slide<1,1,0,1,1>"
STEM = f"{FLAT},Slide<3,2,1,1,2>"
# Kernels as the launch code names them for aligned tensors, and their widest load and store in bits.
KERNELS = {
    f"SlidingForward<BFloat16,Reduction::Max,Positions::Taps,false,{STEM},Slide<3,2,1,1,8>,Access<false,1,8,8>,128>": (128, 128),
    f"SlidingForward<Half,Reduction::Max,Positions::Indices,false,{STEM},Slide<3,2,1,1,1>,Access<true,8,1,1>,128>": (128, 128),
    f"SlidingForward<float,Reduction::Average,Positions::None,false,{STEM},Slide<3,2,1,1,2>,Access<false,1,4,2>,128>": (128, 64),
    f"SlidingBackward<BFloat16,Reduction::Max,Positions::Taps,false,{STEM},Slide<3,2,1,1,4>,Access<false,1,4,8>,128>": (64, 128),
    f"SlidingBackward<double,Reduction::Average,Positions::None,true,{STEM},Slide<3,2,1,1,1>,Access<true,2,1,1>,128>": (128, 128),
    "Reduce<Half,Reduction::Max,int32_t,Bundle<2,2,8,1>,false>": (128, 128),
    "Reduce<float,Reduction::Average,int64_t,Bundle<0,4,1,4>,false>": (128, 32),
    "Spread<BFloat16,Reduction::Average,Positions::None,int32_t,Bundle<0,2,8,1>>": (128, 128),
    "Spread<float,Reduction::Max,Positions::Indices,int64_t,Bundle<3,4,1,4>>": (64, 128),
    "Extremum<Half,true,int32_t,3,8,2>": (128, 128),
    "Gather<double>": (64, 64),
}  # fmt: skip


def dump(option, cubin):
    tools = f"{sysconfig.get_path('purelib')}/nvidia/cu13/bin"
    environment = {**os.environ, "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.check_output(["cuobjdump", option, cubin], env=environment, text=True)


def widest(instruction, machine_code):
    modifiers = re.findall(rf"\b{instruction}((?:\.\w+)*)", machine_code)
    return max(128 if ".128" in each else 64 if ".64" in each else 32 for each in modifiers)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_accesses_are_wide_and_nothing_spills(kernel, architecture):
    source = re.sub(r"\B([A-Z])", r"_\1", kernel.partition("<")[0]).lower()
    cubin = build(targets.cuda_kernel(f"cuda/{source}.cu", kernel, architecture))
    machine_code = dump("--dump-sass", cubin)
    assert (widest("LDG", machine_code), widest("STG", machine_code)) == KERNELS[kernel]
    assert re.search(r"STACK:0 .*LOCAL:0", dump("--dump-resource-usage", cubin))
    assert not re.search(r"\b(ATOMG?|RED)\b", machine_code)


def test_the_launcher_links_against_the_cuda_runtime():
    launcher = ctypes.CDLL(build(targets.cuda_launcher()))
    assert all(hasattr(launcher, name) for name in ("run_pool", "run_extremum", "tuning"))
