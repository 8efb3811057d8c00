"""Describes the hardware, and makes runs on one device take turns."""

import fcntl
import math
import os
import platform
import re
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from poolbench.progress import say
from poolbench.worker.cores import allowed_cores
from poolbench.worker.protocol import Survey
from poolservice.run_format import Run

_MODEL_FACTS = ("vendor_id", "cpu family", "model", "CPU implementer", "CPU part")
# Other flags come and go with the kernel and the microcode.
_TELLING_FLAGS = ("hypervisor", "avx2", "avx512f", "avx512_bf16", "amx_tile", "sve", "sve2")

KnownMachines = Mapping[tuple[str, str], str | None]  # Each stored machine's hardware, by name and device.


def usable_cores() -> int:
    return len(allowed_cores()) or os.cpu_count() or 1


def processor_name() -> str:
    return _processor_facts().get("model name") or platform.processor() or platform.machine()


def hardware() -> str:
    """Describe what sets hosts with one processor name apart, and nothing that differs between alike ones."""
    facts = _processor_facts()
    flags = (facts.get("flags") or facts.get("Features", "")).split()
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    parts = [
        " ".join([platform.machine(), *(facts[name] for name in _MODEL_FACTS if name in facts)]),
        *(flag for flag in _TELLING_FLAGS if flag in flags),
        f"{facts['cache size']} of cache" if "cache size" in facts else None,
        "SMT" if facts.get("siblings") != facts.get("cpu cores") else None,
        f"about {2 ** round(math.log2(memory_gib)):g} GiB",
        _quota(),
    ]
    return ", ".join(filter(None, parts))


def default_name(device: str, known: KnownMachines) -> str:
    """A host name would not do: CI hosts get a new one for every job."""
    cores = usable_cores()
    return _name_among(known, f"{processor_name()}, {cores} core{'s' * (cores != 1)}", device, hardware())


def filed_among(known: KnownMachines, run: Run) -> Run:
    """Give a run that was measured out of reach of a store the default name that it would have got there."""
    default = re.fullmatch(r"(.+, \d+ cores?)( \([0-9a-f]{8}\))?", run.machine.name)
    if not default or "hardware" not in run.versions:
        return run
    name = _name_among(known, default[1], run.machine.device, run.versions["hardware"])
    return run.model_copy(update={"machine": run.machine.model_copy(update={"name": name})})


def _name_among(known: KnownMachines, plain: str, device: str, own_hardware: str) -> str:
    """The plain name stays with the hardware that has its history. Other hardware adds a checksum."""
    marked = f"{plain} ({zlib.crc32(own_hardware.encode()):08x})"
    is_free = (marked, device) not in known and known.get((plain, device)) in (None, own_hardware)
    return plain if is_free else marked


def _processor_facts() -> dict[str, str]:
    first = _read("/proc/cpuinfo").partition("\n\n")[0]
    return {name: " ".join(text.split()) for name, text in re.findall(r"(?m)^(.+?)[ \t]*:(.*)", first)}


def _quota() -> str | None:
    """A container may see every core, and get the time of only a few."""
    found = re.match(r"(\d+) (\d+)", _read("/sys/fs/cgroup/cpu.max"))
    cores = int(found[1]) / int(found[2]) if found else math.inf
    return f"the time of {cores:g} cores" if cores < usable_cores() else None


def _read(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text()
    return ""


def versions(survey: Survey) -> dict[str, str]:
    found = {**survey["versions"], "os": f"{platform.system()} {platform.release()}", "hardware": hardware()}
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
