"""What is read from real binaries, held to what NVIDIA's own tools say of them."""

import random
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
from cuda_toolkit import NVCC

from poolbench.errors import ToolError
from poolbench.inspection import occupancy
from poolbench.inspection.binaries import binaries_under
from poolbench.inspection.collecting import of_files
from poolkernels.toolchain import host_compiler
from poolservice.compare.kernels import kernel_changes, summarise

SOURCE = """
namespace {
template <int N>
__global__ void __launch_bounds__(1024, 2) crowded(const float4* in, float* out) {
  float4 held[N];
  for (int i = 0; i < N; ++i) held[i] = in[threadIdx.x + i * 1024];
  __syncthreads();
  float sum = 0;
#pragma unroll
  for (int i = 0; i < N * N; ++i) sum = sum * held[i / N].x + held[i % N].y * held[i / N].z + held[i % N].w;
  out[threadIdx.x] = sum;
}
}
void* keep = (void*)crowded<12>;

__device__ float bias;
__device__ __noinline__ float helper(float x) { return x * FACTOR + bias; }

static __global__ void __launch_bounds__(64) staged(const unsigned char* in, double* out) {
  __shared__ float tile[10000];
  tile[threadIdx.x] = in[0];
  __syncthreads();
  out[0] = helper(tile[in[1]]);
}
void* keep_too = (void*)staged;
"""
NEIGHBOUR = """
__device__ int calls;
extern "C" __global__ void another(short* out) { for (int i = 0; i < out[1]; ++i) out[i] = ++calls; }
"""


def nvcc(folder, name, *options, source=SOURCE, factor=3):
    folder.mkdir(exist_ok=True)
    unit = folder / f"{folder.name}.cu"
    unit.write_text(source)
    command = [NVCC, f"-DFACTOR={factor}", *options, unit, "-o", folder / name]
    return subprocess.run(command, check=True, capture_output=True, text=True).stderr


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    targets = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in (80, 90)]
    log = nvcc(folder, "kernels.o", *targets, "-c", "-Xcompiler=-fPIC", "-Xptxas=-v")
    return folder, log


def test_the_figures_are_those_of_ptxas(built):
    folder, log = built
    expected = set()
    for report in log.split("Compiling entry function")[1:]:
        architecture, stack, spills, registers = re.search(
            r"for '(\w+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores.*?Used (\d+) reg", report, re.S
        ).groups()
        shared = re.search(r"(\d+) bytes smem|$", report)[1] or 0
        expected.add((architecture, *map(int, (registers, spills, stack, shared))))
    kernels = of_files([folder / "kernels.o"], None)
    found = {(k.architecture, k.registers, k.spill_bytes, k.stack_bytes, k.shared_bytes) for k in kernels}
    assert found == expected
    crowded, staged = (kernel for kernel in kernels if kernel.architecture == "sm_90")
    assert (crowded.name, crowded.threads) == ("crowded<12>(float4 const*, float*)", 1024)
    assert crowded.spill_bytes > 0
    assert (crowded.loads, crowded.stores) == ({"128": 12}, {"32": 1})
    assert (staged.name, staged.loads["8"], staged.stores) == (
        "staged(unsigned char const*, double*)",
        2,
        {"64": 1},
    )
    assert (staged.occupancy, staged.occupancy_limit) == (10 / 64, "shared memory")


def test_every_container_gives_the_same_kernels(built):
    folder, _ = built
    subprocess.run(
        [*host_compiler().command, "-shared", "kernels.o", "-o", "lib.so.1"], cwd=folder, check=True
    )
    subprocess.run(["ar", "rc", "lib.a", "kernels.o"], cwd=folder, check=True)
    nvcc(folder / "elsewhere", "k.fatbin", "-arch=sm_80", "-fatbin")
    (folder / "empty.so").touch()
    (folder / "text.cubin").write_text("no machine code")
    for skipped in (".hidden", "site-packages"):
        (folder / skipped).mkdir()
        (folder / skipped / "lib.a").hardlink_to(folder / "lib.a")
    files = list(binaries_under(folder))
    assert [file.name for file in files] == ["kernels.o", "lib.a", "lib.so.1", "k.fatbin"]
    first, *others = (of_files([file], "sm_86") for file in files)
    assert [kernel.architecture for kernel in first] == ["sm_80", "sm_80"]
    assert others == [first] * 3


@pytest.mark.parametrize("options", [[], ["-rdc=true"]], ids=["whole", "relocatable"])
def test_only_a_change_of_code_is_a_change(tmp_path, options):
    def kernels(name, **changed):
        nvcc(tmp_path / name, "k.cubin", "-arch=sm_90", "-cubin", *options, **changed)
        return of_files([tmp_path / name / "k.cubin"], None)

    changes = kernel_changes(kernels("base"), kernels("a_longer_path", source=NEIGHBOUR + SOURCE, factor=5))
    statuses = {re.match(r"\w+", change.name)[0]: change.status for change in changes}
    assert statuses == {"crowded": "same", "staged": "changed", "another": "added"}
    assert summarise(changes) == "1 of 2 changed, 1 added"


def test_a_missing_tool_and_a_damaged_file_are_named(built, tmp_path, monkeypatch):
    whole = (built[0] / "kernels.o").read_bytes()
    (tmp_path / "cut.o").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ToolError, match=r"cut\.o"):
        of_files([tmp_path / "cut.o"], None)
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path))
    for variable in ("PATH", "CUDA_HOME"):
        monkeypatch.setenv(variable, str(tmp_path))
    with pytest.raises(ToolError, match=r"needs cuobjdump.*poolbench\[inspect\]"):
        of_files([built[0] / "kernels.o"], None)


CALCULATOR = """
#include <cuda_occupancy.h>
#include <stdio.h>

int main() {
  int capability, warps, registers, shared, threads;
  while (scanf("%d %d %d %d %d", &capability, &warps, &registers, &shared, &threads) == 5) {
    cudaOccDeviceProp device;
    device.computeMajor = capability / 10, device.computeMinor = capability % 10;
    device.maxThreadsPerBlock = 1024, device.maxThreadsPerMultiprocessor = 32 * warps, device.warpSize = 32;
    device.regsPerBlock = device.regsPerMultiprocessor = 65536, device.numSms = 1;
    device.sharedMemPerBlock = device.sharedMemPerBlockOptin = 48 << 10;
    device.reservedSharedMemPerBlock = capability >= 80 ? 1024 : 0;
    // The header knows each architecture's largest shared memory by refusing more.
    for (size_t size = 1024; cudaOccAlignUpShmemSizeVoltaPlus(&size, &device) == CUDA_OCC_SUCCESS; ++size)
      device.sharedMemPerMultiprocessor = size;
    cudaOccFuncAttributes kernel;
    kernel.maxThreadsPerBlock = 1024, kernel.numRegs = registers, kernel.sharedSizeBytes = shared;
    cudaOccDeviceState state;
    cudaOccResult result;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, threads, 0)) return 1;
    printf("%d\\n", result.activeBlocksPerMultiprocessor * ((threads + 31) / 32));
  }
}
"""


def test_occupancy_is_that_of_nvidias_calculator(tmp_path):
    (tmp_path / "calculator.cpp").write_text(CALCULATOR)
    compile = [NVCC, "-cudart=none", "-c", "calculator.cpp"]
    for command in (compile, [*host_compiler().command, "calculator.o"]):
        subprocess.run(command, cwd=tmp_path, check=True)
    draw = random.Random(1).randint
    rows = [
        (
            capability,
            unit.warps,
            draw(8, 255) // draw(1, 4),
            draw(0, 48 << 10) >> draw(0, 4),
            draw(1, 1024) >> draw(0, 4) or 1,
        )
        for capability, unit in occupancy.MULTIPROCESSORS.items()
        for _ in range(500)
    ]
    text = "\n".join(" ".join(map(str, row)) for row in rows)
    resident = subprocess.check_output([tmp_path / "a.out"], input=text, text=True).split()
    for (capability, warps, *kernel), expected in zip(rows, resident, strict=True):
        assert occupancy.occupancy(f"sm_{capability}", *kernel)[0] == int(expected) / warps, (
            capability,
            kernel,
        )
    assert occupancy.occupancy("sm_90", 72, 0, 128) == (28 / 64, "registers")
    assert occupancy.occupancy("sm_90", 16, 0, 32) == (0.5, "block size")
    assert occupancy.occupancy("sm_990", 16, 0, 32) == (None, None)


@pytest.mark.parametrize("capability", [number for number in occupancy.MULTIPROCESSORS if number >= 75])
def test_the_most_warps_are_those_that_ptxas_allows(tmp_path, capability):
    def is_refused(blocks):
        entry = f".entry k() .maxntid 512 .minnctapersm {blocks} {{ ret; }}"
        (tmp_path / "k.ptx").write_text(f".version 9.0\n.target sm_{capability}\n.address_size 64\n{entry}")
        command = [NVCC, f"-arch=sm_{capability}", "-cubin", Path("k.ptx")]
        return "out of range" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    blocks = occupancy.MULTIPROCESSORS[capability].warps // 16
    assert (is_refused(blocks), is_refused(blocks + 1)) == (False, True)
