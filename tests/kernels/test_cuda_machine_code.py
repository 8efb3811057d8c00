"""Compile the CUDA code with nvcc and read the result. Needs no GPU."""

import ctypes
import os
import re
import subprocess
import sysconfig

import pytest

from poolkernels import targets
from poolkernels.build import build


def stem(way, element, rule, windows, access):
    """Name a sliding kernel for a window of 3, stride 2 and padding 1, with this many windows across."""
    slides = f"Slide<1,1,0,1,1>,Slide<3,2,1,1,2>,Slide<3,2,1,1,{windows}>"
    return f"Sliding{way}<{element},{rule},{slides},Access<{access}>,128>"


TAPS, INDICES = (f"Reduction::Max,Positions::{kind},false" for kind in ("Taps", "Indices"))
AVERAGE = "Reduction::Average,Positions::None,false"
# Kernels as the launch code names them, and their widest load and store in bits.
KERNELS = {
    stem("Forward", "BFloat16", TAPS, 8, "false,1,8,8,false,false"): (128, 128),
    stem("Forward", "Half", INDICES, 1, "true,8,1,1,false,false"): (128, 128),
    stem("Forward", "float", AVERAGE, 2, "false,1,4,2,false,false"): (128, 64),
    stem("Forward", "Half", TAPS, 2, "false,1,1,1,true,true"): (32, 128),
    stem("Backward", "BFloat16", TAPS, 4, "false,1,4,8,false,false"): (64, 128),
    stem("Backward", "double", AVERAGE, 1, "true,2,1,1,false,false"): (128, 128),
    "Reduce<Half,Reduction::Max,int32_t,Bundle<2,false,2,8,1>,2,false>": (128, 128),
    "Reduce<float,Reduction::Average,int64_t,Bundle<0,false,4,1,4>,2,false>": (128, 32),
    "Spread<BFloat16,Reduction::Average,Positions::None,int32_t,Bundle<0,false,2,8,1>>": (128, 128),
    "Spread<float,Reduction::Max,Positions::Indices,int64_t,Bundle<3,false,4,1,4>>": (64, 128),
    "Extremum<Half,true,int32_t,3,8,2>": (128, 128),
    "Gather<double>": (64, 64),
}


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
