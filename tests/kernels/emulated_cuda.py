"""A pytest plugin that sends CPU tensors to the CUDA kernels, under host emulation with ASan and UBSan.

test_cuda_emulated.py starts it, in a process that has the sanitizer's runtime preloaded.
"""

import os
import subprocess
from functools import partial
from pathlib import Path

from poolkernels import targets
from poolkernels.build import CSRC, Target
from poolkernels.toolchain import host_compiler

SANITIZED = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-fno-sanitize=vptr", "-g1")


def environment():
    def library(name):
        return subprocess.check_output(
            [*host_compiler().command, f"-print-file-name={name}"], text=True
        ).strip()

    return {
        **os.environ,
        # ASan must come first, and needs the C++ runtime beside it to intercept exceptions.
        "LD_PRELOAD": f"{library('libasan.so')} {library('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:alloc_dealloc_mismatch=0",
        "PYTHONPATH": os.pathsep.join(
            filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
        ),
    }


def host_target(label, text, options, roots):
    compiler = host_compiler()
    flags = ("-std=c++20", "-fPIC", "-shared", "-fno-strict-aliasing", "-fno-gnu-unique")
    return Target(
        label=label,
        units={"unit.cpp": text},
        compile=(*compiler.command, *flags, *options),
        link=None,
        identity=compiler.identity,
        roots=roots,
    )


def kernel_target(source, kernel, options, roots):
    text = targets.including("emulation/cuda_on_host.h") + targets.kernel_unit(source, kernel)
    return host_target(f"the emulated kernel {kernel}", text, options, roots)


def emulated(roots, target, variant):
    match target.split():
        case ["kernel", source]:
            return kernel_target(source, variant, ("-O0", *SANITIZED), roots)
    text = targets.including("emulation/emulator.cpp", *targets.CUDA_LAUNCH_SOURCES)
    return host_target("the emulator", text, ("-O1", *SANITIZED), roots)


def pytest_addoption(parser):
    parser.addoption("--planted", type=Path, action="append", default=[], help="sources that replace ours")


def pytest_configure(config):
    # The compilers must not inherit the sanitizer.
    del os.environ["LD_PRELOAD"]
    targets.requested = partial(emulated, (*config.getoption("planted"), CSRC, Path(__file__).parent))
