"""`poolbench init`: a first `poolbench.toml`, filled in from the functions that the folder defines."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from poolbench.config import BUILT_IN_FILE, FILE_NAME
from poolbench.errors import ToolError

_NOT_LIBRARY_CODE = re.compile(r"tests?|test_.*|conftest|setup|build|dist|docs|.*env|.*reference.*|.*bench.*")
_DEEPEST = 3

# Beside the pools of the built-in suite: ops that kernels are often written for, as torch spells them.
_ROWS = [512, 1024]
_OTHER_OPS: list[dict[str, Any]] = [
    *({"op": op, "shape": [_ROWS]} for op in ("relu", "leaky_relu", "elu", "gelu", "silu", "mish", "glu")),
    *({"op": op, "shape": [_ROWS]} for op in ("sigmoid", "tanh", "softplus", "exp")),
    *({"op": op, "shape": [[_ROWS, _ROWS]]} for op in ("add", "mul")),
    *({"op": op, "shape": [_ROWS], "args": [{"dim": -1}]} for op in ("softmax", "log_softmax", "cumsum")),
    *(
        {"op": op, "shape": [_ROWS], "args": [{"normalized_shape": [1024]}]}
        for op in ("layer_norm", "rms_norm")
    ),
    {"op": "matmul", "shape": [[[256, 512], [512, 256]]]},
    {"op": "linear", "shape": [[[256, 512], [256, 512]]]},
    {"op": "conv2d", "shape": [[[2, 32, 28, 28], [32, 32, 3, 3]]]},
    {"op": "scaled_dot_product_attention", "shape": [[[2, 4, 128, 64]] * 3]},
]

_HEADER = """\
project = {project}

[impls.mine]
module = {module}  # One function for each op, named like the op.
path = {path}  # The import root.
# build = "make"  # Runs once in each checkout.
"""
_FOOTER = """
# Each table stands for every combination of its lists. It may also hold:
#   dtype = ["float32", "bfloat16"]
#   layout = ["contiguous", "channels_last"]
#   pass = ["forward", "backward"]
#   threads = [1, "all"]
# An op that torch lacks names its own reference, which is called in float64:
#   reference = "mykernels.reference:fused_op"
"""


def write_starter(folder: Path, module: str | None) -> str:
    """Return what to tell the user."""
    entries = tomllib.loads(BUILT_IN_FILE.read_text(encoding="utf-8"))["suites"]["quick"]
    examples = {entry["op"]: entry for entry in reversed([*entries, *_OTHER_OPS])}
    found = {
        name: (root, [op for op in sorted(examples) if re.search(rf"^(def )?{op} ?[(=]", text, re.MULTILINE)])
        for name, root, text in _modules(folder)
    }
    module = module or max(found, key=lambda name: len(found[name][1]), default="mykernels")
    root, ops = found.get(module, (".", []))

    text = _HEADER.format(project=_toml(folder.name or "kernels"), module=_toml(module), path=_toml(root))
    for op in ops or ["max_pool2d"]:
        keys = [key for key in ("op", "shape", "args") if key in examples[op]]
        text += "\n[[suites.quick]]\n" + "".join(f"{key} = {_toml(examples[op][key])}\n" for key in keys)
    try:
        with (folder / FILE_NAME).open("x", encoding="utf-8") as file:
            file.write(text + _FOOTER)
    except FileExistsError:
        raise ToolError(f"{FILE_NAME} already exists. Edit it, or remove it first") from None
    if ops:
        return (
            f"Wrote {FILE_NAME} for {', '.join(ops)} in {module}. Check its shapes, then run `poolbench run`."
        )
    return (
        f"Wrote {FILE_NAME} with an example, as no function here has the name of a common torch op. "
        "Fill in your module, ops and shapes, then run `poolbench run`."
    )


def _modules(folder: Path) -> list[tuple[str, str, str]]:
    """Return each module's name, import root and text, nearest first. Nothing is imported."""
    modules = []
    for depth in range(_DEEPEST):
        for root in ("src", "."):
            for file in sorted((folder / root).glob("*/" * depth + "*.py")):
                parts = file.relative_to(folder / root).with_suffix("").parts
                is_code = all(part.isidentifier() and not _NOT_LIBRARY_CODE.fullmatch(part) for part in parts)
                if is_code and parts[0] not in ("src", "__init__") and file.is_file():
                    name = ".".join(parts).removesuffix(".__init__")
                    modules.append((name, root, file.read_text(encoding="utf-8", errors="replace")))
    return modules


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)
