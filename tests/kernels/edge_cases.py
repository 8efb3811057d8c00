"""Read and run kernel-cases.json. Each case stands for a kind of fault; `source` names its public report."""

import json
from pathlib import Path
from typing import Any

import pytest
import torch
from oracle import UPSTREAM_LAYOUTS, check, first, make

import poolkernels


def cases(needs: str) -> list[Any]:
    """Return test parameters for the cases that need "cpu", "gpu" or "memory"."""
    listed = json.loads(Path(__file__).with_name("kernel-cases.json").read_text())
    return [pytest.param(case, id=case["id"]) for case in listed if case["needs"].split(":")[0] == needs]


def check_case(case: dict[str, Any], device: str) -> None:
    inputs = [make(**recipe, device=device, seed=position) for position, recipe in enumerate(case["inputs"])]
    op, kwargs, expected = case["op"], case["kwargs"], case["expect"]
    if expected == "error":
        with pytest.raises(RuntimeError):
            getattr(poolkernels, op)(*inputs, **kwargs)
        return
    result = check(op, *inputs, backward=case["backward"], upstream_layouts=UPSTREAM_LAYOUTS, **kwargs)
    if expected != "oracle":
        values = first(result)
        listed = [float(value) for value in expected["values"]]
        assert values.flatten().tolist() == pytest.approx(listed, rel=2 * torch.finfo(values.dtype).eps)
        if "indices" in expected:
            assert result[1].flatten().tolist() == expected["indices"]
