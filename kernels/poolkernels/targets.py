"""What can be built: the torch ops, a CPU library per family and type, the CUDA launcher and its kernels."""

import sys
import sysconfig
from pathlib import Path

import torch

from poolkernels.build import Target
from poolkernels.toolchain import cuda_library, host_compiler

_SHARED_OBJECT = ("-std=c++20", "-fPIC", "-fvisibility=hidden")
_CPU_FLAGS = (
    "-O3",
    "-march=native",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-fno-trapping-math",
    # GCC would fuse a multiply and an add in only some copies of a loop, so bits would vary with the threads.
    "-ffp-contract=off",
)
CUDA_LAUNCH_SOURCES = ("cuda/launch_pool.cpp", "cuda/launch_extremum.cpp")


def including(*sources: str) -> str:
    return "".join(f'#include "{source}"\n' for source in sources)


def torch_ops() -> Target:
    compiler = host_compiler()
    torch_folder = Path(torch.__file__).parent
    # Without -fopenmp, at::parallel_for quietly runs on one thread.
    flags = (*_SHARED_OBJECT, "-O2", "-fopenmp", f"-isystem{torch_folder / 'include'}")
    python_headers = Path(sysconfig.get_path("include"))
    direct = ["ops/direct.cpp"] if (python_headers / "Python.h").exists() else []
    return Target(
        label=f"the ops for torch {torch.__version__}",
        # Parsing torch's headers dominates, so the sources are joined into one unit per core of a small host.
        units={
            "ops.cpp": including("ops/backend.cpp", "ops/pool.cpp", "ops/extremum.cpp", "ops/schemas.cpp"),
            "autograd.cpp": including(*direct, "ops/pool_autograd.cpp", "ops/extremum_autograd.cpp"),
        },
        compile=(*compiler.command, *flags, f"-isystem{python_headers}", "-c"),
        link=(*compiler.command, "-shared", "-fopenmp"),
        libraries=(f"-L{torch_folder / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python", "-ldl"),
        identity=f"{compiler.identity} {torch.__version__} {torch.version.git_version} {sys.version}",
    )


def cpu_library(family: str, element: str) -> Target:
    compiler = host_compiler()
    return Target(
        label=f"the CPU {family} kernels for {element}",
        units={"kernels.cpp": including(f"cpu/{family}.cpp")},
        compile=(*compiler.command, *_SHARED_OBJECT, *_CPU_FLAGS, f"-DPOOL_ELEMENT={element}", "-shared"),
        link=None,
        identity=compiler.identity,
    )


def cuda_launcher() -> Target:
    compiler, runtime = host_compiler(), cuda_library("cudart")
    return Target(
        label="the CUDA launcher",
        units={"launcher.cpp": including("cuda/runtime.cpp", *CUDA_LAUNCH_SOURCES)},
        compile=(*compiler.command, *_SHARED_OBJECT, "-O2", "-c"),
        link=(*compiler.command, "-shared", "-Wl,--no-undefined"),
        libraries=(str(runtime), "-Xlinker", f"-rpath={runtime.parent}"),
        identity=compiler.identity,
    )


def cuda_planner() -> Target:
    compiler = host_compiler()
    return Target(
        label="the CUDA launch planner",
        units={"planner.cpp": including("cuda/planner.cpp", *CUDA_LAUNCH_SOURCES)},
        compile=(*compiler.command, *_SHARED_OBJECT, "-O1", "-shared"),
        link=None,
        identity=compiler.identity,
    )


def cuda_kernel(source: str, kernel: str, architecture: str) -> Target:
    nvrtc = cuda_library("nvrtc")
    options = ("-std=c++20", f"-arch={architecture}", "-default-device")
    return Target(
        label=f"the CUDA kernel {kernel} for {architecture}",
        units={"kernel.cu": kernel_unit(source, kernel)},
        compile=(sys.executable, "-IS", "nvrtc.py", str(nvrtc), *options),
        link=None,
        # Each release of the library has the same name, and its own size.
        identity=str(nvrtc.stat().st_size),
        suffix=".cubin",
        scripts=(Path(__file__).with_name("nvrtc.py"),),
    )


def kernel_unit(source: str, kernel: str) -> str:
    return f"{including(source)}using namespace pool;\nPOOL_KERNEL({kernel})\n"


def requested(target: str, variant: str) -> Target:
    """Return what the C++ side asks for through `Host::build`."""
    match target.split():
        case ["cpu", family]:
            return cpu_library(family, variant)
        case ["cuda", _]:
            return cuda_launcher()
        case ["plan", _]:
            return cuda_planner()
        case ["kernel", source, architecture]:
            return cuda_kernel(source, variant, architecture)
    raise ValueError(f"unknown build target {target!r}")
