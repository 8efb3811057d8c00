"""Find out in the first seconds whether this machine can run the check, and add the kit if it must."""

import json
import os
import subprocess
import sys
from pathlib import Path

# Run by a new interpreter, which sees the kit. A module that is there but does not load counts as missing.
_PROBE = """
import importlib, json, sys
missing = {}
for name in sys.argv[1:]:
    try:
        importlib.import_module(name)
    except Exception as error:
        missing[name] = str(error)
print(json.dumps(missing))
"""
_DESCRIBE = """
import json, platform, sys, torch
from poolkernels import toolchain
facts = {"name": "The CPU", "architecture": "sm_90"}
if sys.argv[1] == "cuda":
    facts["name"] = torch.cuda.get_device_name()
    facts["architecture"] = "sm_%d%d" % torch.cuda.get_device_capability()
toolchain.host_compiler()
facts["nvrtc"] = str(toolchain.cuda_library("nvrtc"))
print(json.dumps(facts | {"torch": torch.__version__, "python": platform.python_version()}))
"""
_MODULES = (
    *("alembic", "expecttest", "filelock", "httpx", "hypothesis", "ninja", "numpy", "pydantic", "pynvml"),
    *("pytest", "rich", "scipy", "sqlalchemy", "tenacity", "typer", "xdist"),
)


class Unfit(Exception):
    """The machine lacks something that no step could do without."""


def prepare(device: str, kit: Path, site: Path) -> dict[str, str]:
    """Return what the machine is. From here on, child processes find the kit."""
    modules = (*_MODULES, "cuda.bench") if device == "cuda" else _MODULES
    missing = _answer(_PROBE, *modules)
    if missing and (wheels := sorted(kit.glob("*.whl"))):
        _unpack(wheels, site)
        missing = _answer(_PROBE, *modules)
    if missing:
        causes = "".join(f"\n  {name}: {cause}" for name, cause in missing.items())
        raise Unfit(
            f"{sys.executable} cannot import:{causes}\n"
            f"Run `make gpu-kit KIT_PYTHON={sys.version_info.major}.{sys.version_info.minor}` where pip "
            f"has a network, and bring its folder to {kit}. NumPy and SciPy are not in it."
        )
    return _answer(_DESCRIBE, device)


def _unpack(wheels: list[Path], site: Path) -> None:
    options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--target", site]
    _output("-m", "pip", "install", *options, *wheels)
    # First, since the kit's packages may need newer versions of each other than the machine has.
    os.environ["PYTHONPATH"] = f"{site}{os.pathsep}{os.environ['PYTHONPATH']}"
    os.environ["PATH"] = f"{os.environ['PATH']}{os.pathsep}{site / 'bin'}"


def _answer(script: str, *arguments: str) -> dict[str, str]:
    return json.loads(_output("-c", script, *arguments).splitlines()[-1])


def _output(*arguments: str | Path) -> str:
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        raise Unfit(f"The check cannot start here:\n{done.stderr}")
    return done.stdout
