"""Imports one side's code, and proves that none of it came from another tree."""

import difflib
import importlib
import os
import site
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from .protocol import COMPILED_TORCH, CUDNN, ONNX_RUNTIME, CaseSpec, Refused, Source

Function = Callable[..., Any]
_ADAPTED = (ONNX_RUNTIME, CUDNN)  # Each has a module here, with a class `Peer`.
HELPER_PREFIX = "poolbench_helper_"
# Taken before the code under test could put its own kernel in the place of its reference.
_TORCH_OPS: dict[str, Function] = {
    name: op for module in (torch, torch.nn.functional) for name, op in vars(module).items() if callable(op)
}


class _RootFirstFinder:
    """Runs ahead of an editable install's import hook, which would otherwise win over `sys.path`."""

    def __init__(self, root: str, package: str) -> None:
        self._root = root
        self._package = package

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is not None:
            return PathFinder.find_spec(name, [p for p in path if Path(p).is_relative_to(self._root)])
        spec = PathFinder.find_spec(name, [self._root])
        # A plain folder that happens to be called `triton` must not hide the library.
        return spec if spec and (spec.origin or name == self._package) else None


class Importer:
    """Sets this process up to import from one side, and loads the suite's own functions."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._helpers: dict[str, ModuleType] = {}
        os.chdir(source["directory"])
        if source["extensions"]:
            os.environ["TORCH_EXTENSIONS_DIR"] = source["extensions"]
        if not source["checkout"]:
            sys.dont_write_bytecode = True  # This is the user's tree.
        if root := source["root"]:
            sys.path.insert(0, root)
            sys.meta_path.insert(0, _RootFirstFinder(root, source["module"].partition(".")[0]))

    def reference(self, case: CaseSpec) -> Function:
        return self.helper(case["reference"]) if case["reference"] else torch_reference(case["op"])

    def helper(self, target: str, from_side: bool = False) -> Function:
        """Return a suite's `module:function`. A module that the impl has imported is always the side's."""
        module_name, _, name = target.partition(":")
        try:
            # Running a file again could register its ops twice.
            module = importlib.import_module(module_name) if from_side else sys.modules.get(module_name)
            if not hasattr(module, name):
                if module_name not in self._helpers:
                    self._helpers[module_name] = self._load_helper(module_name)
                module = self._helpers[module_name]
            function: Function = getattr(module, name)
        except Exception as error:
            raise Refused("invalid_case", f"cannot load {target}: {type(error).__name__}: {error}") from None
        return function

    def prove_origin(self) -> None:
        """Refuse to go on if any module or shared library came from the sealed tree."""
        sealed, checkout = self._source["sealed_from"], self._source["checkout"]
        if not sealed or not checkout:
            return
        # A virtual environment often lives inside the working tree.
        allowed = [checkout, *site.getsitepackages(), str(Path(__file__).parent)]
        allowed += [prefix for prefix in (sys.prefix, sys.base_prefix) if not sealed.startswith(prefix)]
        allowed_prefixes = tuple(f"{Path(folder).resolve()}{os.sep}" for folder in allowed)
        for file in loaded_files():
            if file.startswith(sealed + os.sep) and not file.startswith(allowed_prefixes):
                raise Refused(
                    "foreign_code",
                    f"{file} was loaded, which is no part of this side's checkout. Commit it, "
                    "or give the impl a `build` command that makes it, or a `path` that covers it",
                )

    def _load_helper(self, name: str) -> ModuleType:
        """The runner read the file from the working tree, so both sides always meet one standard."""
        file = self._source["helpers"].get(name)
        if file is None:
            return importlib.import_module(name)
        module = sys.modules[HELPER_PREFIX + name] = ModuleType(HELPER_PREFIX + name)
        module.__package__, module.__file__ = name.rpartition(".")[0], file["path"]
        exec(compile(file["content"].encode("latin-1"), file["path"], "exec"), module.__dict__)
        return module


class Implementation(Importer):
    """A module with one function for each op."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.name = source["module"]
        self._module: ModuleType | None = None
        if self.name in _ADAPTED:
            self._module = importlib.import_module(f".{self.name}_peer", __package__)
        elif self.name not in ("torch", COMPILED_TORCH):
            self._module = self._import(self.name)

    def function(self, case: CaseSpec) -> Function:
        if self.name == COMPILED_TORCH:
            return compiled(self.reference(case))
        if self._module is None:
            return _TORCH_OPS.get(case["op"]) or self.reference(case)
        if self.name in _ADAPTED:
            peer: Function = self._module.Peer(case, self.reference(case))
            return peer
        function: Function | None = getattr(self._module, case["op"], None)
        if not callable(function):
            raise Refused("no_function", f"{self.name} has no function {case['op']}")
        return function

    def _import(self, name: str) -> ModuleType:
        root = self._source["root"]
        where = f"in {root}" if root else f"for {sys.executable}"
        missing = Refused("no_module", f"there is no module {name} {where}")
        if root and self._source["sealed_from"] and not _module_exists(root, name):
            raise missing
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if f"{name}.".startswith(f"{error.name}."):
                raise missing from None
            raise


def compiled(function: Function) -> Function:
    # Compiler subprocesses would disturb the timing of other workers.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    torch.compiler.reset()
    return torch.compile(lambda *inputs, **args: function(*inputs, **args), dynamic=False)


def torch_reference(op: str) -> Function:
    function = _TORCH_OPS.get(op)
    if function is None:
        close = difflib.get_close_matches(op, _TORCH_OPS, n=1)
        hint = f"Did you mean {close[0]}? Otherwise name" if close else "Name"
        raise Refused("invalid_case", f'torch has no op {op}. {hint} a `reference = "module:function"`')
    return function


def _module_exists(root: str, name: str) -> bool:
    """Look without importing, because an import hook would offer the working tree's module instead."""
    *packages, last = name.split(".")
    return PathFinder.find_spec(last, [str(Path(root, *packages))]) is not None


def loaded_files() -> Iterator[str]:
    for name, module in list(sys.modules.items()):
        if not name.startswith((HELPER_PREFIX, "__main__")) and isinstance(module, ModuleType):
            file = module.__dict__.get("__file__")
            if isinstance(file, str):
                yield file
    with suppress(OSError):
        for line in Path("/proc/self/maps").read_text().splitlines():
            fields = line.split(maxsplit=5)
            if len(fields) == 6 and "x" in fields[1]:
                yield fields[5]
