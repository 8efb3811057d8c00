"""A command line for NVRTC, which is only a library: `python nvrtc.py LIBRARY OPTION... SOURCE -o CUBIN`.

The builder runs a copy as it runs any compiler. So a build can be interrupted, and never starts CUDA in the
caller's process. It may import the standard library alone.
"""

import os
import sys
from ctypes import CDLL, byref, c_char_p, c_int, c_size_t, c_void_p, create_string_buffer
from pathlib import Path


def compile_to_cubin(library: str, options: list[str], source: Path, cubin: Path) -> None:
    nvrtc, program = CDLL(library), c_void_p()
    nvrtc.nvrtcGetErrorString.restype = c_char_p
    # NVRTC opens this by name, and a wheel's folder is not on the loader's path.
    major, minor = c_int(), c_int()
    nvrtc.nvrtcVersion(byref(major), byref(minor))
    CDLL(str(Path(library).with_name(f"libnvrtc-builtins.so.{major.value}.{minor.value}")))

    def output(kind: str) -> bytes:
        size = c_size_t()
        getattr(nvrtc, f"nvrtcGet{kind}Size")(program, byref(size))
        content = create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{kind}")(program, content)
        return content.raw

    words = (c_char_p * len(options))(*map(os.fsencode, options))
    status = nvrtc.nvrtcCreateProgram(byref(program), source.read_bytes(), bytes(source), 0, None, None)
    if status := status or nvrtc.nvrtcCompileProgram(program, len(words), words):
        sys.exit(os.fsdecode(output("ProgramLog").rstrip(b"\0") + nvrtc.nvrtcGetErrorString(status)))
    cubin.write_bytes(output("CUBIN"))


if __name__ == "__main__":
    _, library, *options, source, _, cubin = sys.argv
    compile_to_cubin(library, options, Path(source), Path(cubin))
