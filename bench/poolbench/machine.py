"""Describes the hardware, and makes runs on one device take turns."""

import fcntl
import os
import platform
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from poolbench.progress import say
from poolbench.worker.cores import allowed_cores
from poolbench.worker.protocol import Survey


def usable_cores() -> int:
    return len(allowed_cores()) or os.cpu_count() or 1


def processor_name() -> str:
    with suppress(OSError):
        if found := re.search(r"^model name\s*:(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return " ".join(found[1].split())
    return platform.processor() or platform.machine()


def default_name() -> str:
    """A host name would not do: CI hosts get a new one for every job."""
    cores = usable_cores()
    return f"{processor_name()}, {cores} core{'s' * (cores != 1)}"


def versions(survey: Survey) -> dict[str, str]:
    found = {**survey["versions"], "os": f"{platform.system()} {platform.release()}"}
    if survey["gpu_name"]:
        with suppress(ImportError):
            import pynvml

            with suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                found["driver"] = str(pynvml.nvmlSystemGetDriverVersion())
                pynvml.nvmlShutdown()
    return found


@contextmanager
def device_lock(survey: Survey) -> Iterator[None]:
    """The operating system frees the lock if its holder dies."""
    # A GPU's index depends on CUDA_VISIBLE_DEVICES. Its UUID does not.
    path = Path(tempfile.gettempdir(), f"poolbench-{survey['gpu_uuid'] or 'cpu'}.lock")
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o644)
    # Opened only for reading, so that every user of the machine can take the same lock.
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for another poolbench run on {survey['device']} to finish")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
