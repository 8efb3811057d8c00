"""Gathers the kernel facts of a built tree: from each impl's hook, or else from the files that it built."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from poolbench.cases import Case
from poolbench.config import Impl
from poolbench.contender import Contender, MissingModule
from poolbench.errors import ToolError, UnusableCode
from poolbench.inspection.binaries import LOOSE_SUFFIXES, binaries_under, holds_cuda
from poolbench.inspection.disassembly import read_binaries
from poolbench.lab import Lab
from poolbench.processes import BUILD_LIMIT_S, WorkerLost
from poolbench.progress import say
from poolbench.trees import Tree, source_of
from poolbench.worker.protocol import Refused, Source
from poolservice import limits
from poolservice.kernel_facts import CaseName, KernelFacts

DEFAULT_ARCHITECTURE = "sm_90"
_MOST_BYTES_IN_A_RUN = 64 * 2**20  # Reading more would take minutes.


def kernels_for_run(
    lab: Lab, tree: Tree, cases: Sequence[Case], python: str | None = None, environment: str | None = None
) -> list[KernelFacts]:
    """Return what should travel with a run. Nothing that goes wrong here may cost the run."""
    collector = Collector(lab, tree, python, environment, most_bytes=_MOST_BYTES_IN_A_RUN)
    try:
        kernels = collector.ask(cases, None) if lab.on_gpu else collector.look()
    except (ToolError, OSError, ValueError) as error:
        say(f"The run will not say what its CUDA kernels are like: {error}")
        return []
    return kernels[: limits.KERNELS_PER_RUN]


def of_files(paths: Iterable[Path], architecture: str | None, impl: str = "default") -> list[KernelFacts]:
    found = (kernel for kernels in read_binaries(paths, architecture).values() for kernel in kernels)
    distinct = {(kernel.name, kernel.architecture, kernel.code): kernel for kernel in found}
    return [distinct[key].model_copy(update={"impl": impl}) for key in sorted(distinct)]


class Collector:
    def __init__(
        self,
        lab: Lab,
        tree: Tree,
        python: str | None = None,
        environment: str | None = None,
        most_bytes: int | None = None,
    ) -> None:
        self._lab = lab
        self._label = environment or tree.label
        self._python = python
        self._most_bytes = most_bytes
        self._sources = {name: source_of(lab, impl, tree, environment) for name, impl in lab.impls.items()}

    def look(self) -> list[KernelFacts]:
        """Read what the builds left behind, and start no worker."""
        return [
            kernel
            for name, impl in self._lab.impls.items()
            for kernel in self._read(name, _built(impl, self._sources[name]), None)
        ]

    def ask(self, cases: Sequence[Case], architecture: str | None) -> list[KernelFacts]:
        """Import each impl too, which may build it, and use its hook. A GPU's own architecture wins."""
        kernels = []
        for name, impl in self._lab.impls.items():
            source = self._sources[name]
            answer, named = self._import_and_ask(name, cases, architecture or DEFAULT_ARCHITECTURE)
            architecture = answer.get("gpu_architecture") or architecture
            if answer.get("by_case") is not None:
                kernels += _of_hook(name, zip(named, answer["by_case"], strict=True), architecture)
            else:
                kernels += self._read(name, _in_use(_built(impl, source), source, answer), architecture)
        return kernels

    def _import_and_ask(
        self, name: str, cases: Sequence[Case], architecture: str
    ) -> tuple[dict[str, Any], Sequence[Case]]:
        source = self._sources[name]
        contender = Contender(self._lab, name, "subject", source, self._python, self._label)
        try:
            named = contender.without_default_args(cases)
            specs = [case.spec for case in named]
            request = {"module": source["module"], "cases": specs, "architecture": architecture}
            return contender.start().ask(
                "machine_code", BUILD_LIMIT_S, device=self._lab.device, **request
            ), named
        except MissingModule:
            return {}, cases
        except UnusableCode as error:
            # An extension that links to the driver loads only beside a GPU, and its files are still there.
            if not _built(self._lab.impls[name], source):
                raise
            say(f"Reading the built files alone: {str(error).splitlines()[0]}")
            return {}, cases
        except (Refused, WorkerLost) as error:
            raise UnusableCode(f"{name} at {self._label} cannot name its kernels: {error}") from None
        finally:
            contender.retire()

    def _read(self, impl: str, files: Sequence[Path], architecture: str | None) -> list[KernelFacts]:
        if self._most_bytes and sum(file.stat().st_size for file in files) > self._most_bytes:
            raise ToolError(
                f"{impl} has over {self._most_bytes >> 20} MiB of binaries. Use `poolbench inspect`"
            )
        return of_files(files, architecture, impl)


def _built(impl: Impl, source: Source) -> list[Path]:
    folders = [source["directory"] if impl.build else None, source["extensions"]]
    return [file for folder in filter(None, folders) for file in binaries_under(Path(folder))]


def _in_use(built: Sequence[Path], source: Source, answer: Mapping[str, Any]) -> list[Path]:
    """Once the loaded libraries are known, any other library or object file is a copy of them, or stale."""
    known = {file.resolve() for file in built}
    package = answer.get("package")

    def is_own(file: Path) -> bool:
        is_in_package = bool(package and file.is_relative_to(package))
        is_installed = "site-packages" in file.parts or "dist-packages" in file.parts
        is_in_tree = bool(source["root"] and file.is_relative_to(source["directory"]) and not is_installed)
        # torch.utils.cpp_extension.load builds each extension in a folder of its own.
        return file in known or is_in_package or is_in_tree or file.with_name("build.ninja").exists()

    loaded = [file for file in map(Path, answer.get("loaded", ())) if is_own(file) and holds_cuda(file)]
    return [*loaded, *(file for file in built if not loaded or file.suffix in LOOSE_SUFFIXES)]


def _of_hook(
    impl: str, answers: Iterable[tuple[Case, Mapping[str, str]]], architecture: str | None
) -> list[KernelFacts]:
    users: dict[tuple[str, Path], list[CaseName]] = {}
    for case, files in answers:
        for name, path in files.items():
            users.setdefault((name, Path(path)), []).append(CaseName(name=case.op, params=case.params))
    in_file = read_binaries((file for _, file in users), architecture)
    kernels = []
    for (name, file), cases in users.items():
        is_alone = len({kernel.name for kernel in in_file[file]}) == 1
        chosen = [kernel for kernel in in_file[file] if is_alone or name in kernel.name]
        if not chosen:
            raise ToolError(f"{impl} names the kernel {name}, and {file} has none like it")
        for kernel in chosen:
            own = {"impl": impl, "cases": cases, "name": name if is_alone else kernel.name}
            kernels.append(KernelFacts.model_validate(dict(kernel) | own))
    return kernels
