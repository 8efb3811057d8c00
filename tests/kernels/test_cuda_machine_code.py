"""Compile the CUDA code with NVRTC and read the result. Needs no GPU."""

import ctypes
import json
import re
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from cuda_toolkit import TOOLKIT

import poolkernels
from poolbench.inspection.collecting import of_files
from poolkernels import targets
from poolkernels.build import CSRC, build
from poolkernels.toolchain import host_compiler
from poolservice.kernel_facts import KernelFacts


def stem(way, element, rule, *tiles):
    """Name a sliding kernel of window 3, stride 2 and padding 1. A tile is its width and its access."""
    tilings = ",".join(f"Tiling<1,2,{windows},Access<{access}>,false>" for windows, access in tiles)
    return f"Sliding{way}<{element},{rule},Slide<1,1,0,1>,Slide<3,2,1,1>,Slide<3,2,1,1>,128,{tilings}>"


TAPS, INDICES = (f"Reduction::Max,Positions::{kind}" for kind in ("Taps", "Indices"))
AVERAGE = "Reduction::Average,Positions::None"
# Kernels as the launch code names them, and their widest load and store in bits.
KERNELS = {
    stem("Forward", "BFloat16", TAPS, (8, "false,1,8,8,false,false")): (128, 128),
    stem("Forward", "Half", INDICES, (1, "true,8,1,1,false,false")): (128, 128),
    stem("Forward", "float", AVERAGE, (2, "false,1,4,2,false,false"), (1, "false,1,1,1,false,false")): (
        128,
        64,
    ),
    stem("Forward", "Half", TAPS, (2, "false,1,1,1,true,true")): (32, 128),
    stem("Backward", "BFloat16", TAPS, (4, "false,1,4,8,false,false")): (64, 128),
    stem("Backward", "double", AVERAGE, (1, "true,2,1,1,false,false")): (128, 128),
    "Reduce<Half,Reduction::Max,int32_t,Bundle<2,false,2,8,1,2>,Bundle<2,false,1,8,1,4>>": (128, 128),
    "Reduce<float,Reduction::Average,int64_t,Bundle<0,false,4,1,4,2>>": (128, 32),
    "Spread<BFloat16,Reduction::Average,int32_t,Bundle<0,false,2,8,1>>": (128, 128),
    "Spread<float,Reduction::Max,int64_t,Bundle<3,false,4,1,4>>": (64, 128),
    "Columns<Half,Reduction::Max,3>": (128, 64),
    "ShortRows<BFloat16,Reduction::Average>": (128, 16),
    "Scatter<BFloat16,2>": (32, 128),
    "Extremum<Half,true,int32_t,3,8,2>": (128, 128),
    "Gather<double>": (64, 64),
}


def widest(kernel):
    return tuple(max(map(int, counts)) for counts in (kernel.loads, kernel.stores))


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_accesses_are_wide_and_nothing_spills(kernel, architecture):
    source = re.sub(r"\B([A-Z])", r"_\1", kernel.partition("<")[0]).lower()
    [facts] = of_files([build(targets.cuda_kernel(f"cuda/{source}.cu", kernel, architecture))], None)
    assert (widest(facts), facts.stack_bytes) == (KERNELS[kernel], 0)


@pytest.mark.parametrize(("batch", "kibibytes"), [(64, 16), (4096, 32)], ids=["usual", "over 2^31 elements"])
def test_the_variants_of_the_greediest_reduction_share_their_shared_memory(batch, kibibytes):
    input = torch.empty(batch, 101, 103, 64, dtype=torch.bfloat16, device="meta").movedim(-1, 1)
    [cubins] = poolkernels.cuda_kernels([lambda: poolkernels.adaptive_max_pool2d(input, 7)], "sm_90")
    [facts] = of_files(cubins.values(), None)
    assert ([name.count("Bundle<") for name in cubins], facts.shared_bytes) == ([3], kibibytes << 10)


def test_inspect_finds_wide_loads_in_every_kernelbench_problem(tmp_path):
    command = [sys.executable, "-m", "poolbench", "inspect", "--suite", "kernelbench", "--json"]
    found = json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout)
    kernels = {case.name: k for k in map(KernelFacts.model_validate, found["kernels"]) for case in k.cases}
    assert len(kernels) == 6
    assert {(widest(kernel)[0], kernel.stack_bytes) for kernel in kernels.values()} == {(128, 0)}
    assert kernels["avg_pool2d"].name.startswith("Columns<float,Reduction::Average")


def test_no_kernel_uses_atomics():
    sources = sorted((CSRC / "cuda").glob("*.cu*"))
    assert sources
    assert [file for file in sources if re.search(r"atomic(?!s\b)|\b(atom|red)\.", file.read_text())] == []


def test_the_launcher_links_against_the_cuda_runtime():
    launcher = ctypes.CDLL(build(targets.cuda_launcher()))
    assert all(hasattr(launcher, name) for name in ("run_pool", "run_extremum", "own_tuning"))


def run_on_host(text, folder):
    (folder / "main.cpp").write_text(text)
    options = ["-std=c++20", f"-I{CSRC}", f"-I{TOOLKIT}/include", "-Wno-invalid-offsetof"]
    subprocess.run([*host_compiler().command, *options, "main.cpp"], cwd=folder, check=True)
    return subprocess.check_output([folder / "a.out"], text=True)


AGREEMENT = """
#include <cstdio>
#include <type_traits>
#include <cuda_runtime_api.h>
#include "cuda/runtime_api.h"
using namespace pool::cudart;

template <class A, class B> constexpr bool alike = std::is_same_v<A, B>;
template <class A, class B> requires std::is_enum_v<B> constexpr bool alike<A, B> = sizeof(A) == sizeof(B);
template <class A, class B> constexpr bool alike<A*, B*> = alike<A, B>;
template <> constexpr bool alike<Dim3, dim3> = sizeof(Dim3) == sizeof(dim3);
template <class R, class... A, class S, class... B> constexpr bool agree(R (*)(A...), S (*)(B...)) {
  return alike<R, S> && (alike<A, B> && ...);
}
static_assert(int(kComputeCapabilityMajor) == cudaDevAttrComputeCapabilityMajor && cudaSuccess == 0);
static_assert(int(kComputeCapabilityMinor) == cudaDevAttrComputeCapabilityMinor);
"""


def test_our_declarations_of_the_runtime_agree_with_nvidias_header(tmp_path):
    calls = re.findall(r'(\w+)\([^()]*\)\s+asm\("(\w+)"\)', (CSRC / "cuda/runtime_api.h").read_text())
    prints = "".join(f'printf("%d", std::bool_constant<agree({a}, {b})>::value);' for a, b in calls)
    assert run_on_host(f"{AGREEMENT}int main() {{ {prints} }}", tmp_path) == "1" * 7


PARAMS = {
    "SlidingParams": "rows_are_planes",
    "ReduceParams<int32_t>": "width_bits",
    "ReduceParams<int64_t>": "width_bits",
    "ColumnsParams": "block_rows",
    "ShortRowsParams": "block_planes",
    "ScatterParams": "overlaps",
    "GatherParams": "elements",
    "ExtremumParams<int32_t, 3>": "packs",
}


def test_the_launcher_and_the_kernels_lay_their_parameters_out_alike(tmp_path):
    """g++ builds one and NVRTC the other, and a base class's padding is where compilers can differ."""
    sizes = [f"sizeof({name})" for name in PARAMS]
    sizes += [f"size_t(__INTADDR__(&static_cast<{name}*>(0)->{last}))" for name, last in PARAMS.items()]
    header = '#include "cuda/params.h"\nusing namespace pool;\n'
    prints = "".join(f'printf("%zu ", {size});' for size in sizes)
    on_host = run_on_host(
        f"#include <cstdio>\n#define __INTADDR__\n{header}int main() {{{prints}}}", tmp_path
    )
    checks = "".join(f"static_assert({a} == {b});" for a, b in zip(sizes, on_host.split(), strict=True))
    target = targets.cuda_kernel("cuda/gather.cu", "Gather<float>", "sm_90")
    assert build(replace(target, units={"kernel.cu": header + checks})).exists()
