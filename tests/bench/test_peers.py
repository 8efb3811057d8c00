"""The built-in peers give torch's answers, and stay out of the cases that they cannot run."""

import pytest
import torch
from onnx.helper import make_node
from peer_kit import LAYOUTS, POOLS, both, spec

from poolbench.worker.onnxruntime_peer import Peer, model_of
from poolbench.worker.protocol import Refused


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("op", "shapes", "args"),
    [
        *((op, [shape], args) for op, shape, args in POOLS),
        ("max_pool2d", [[2, 3, 10, 12]], {"kernel_size": 3, "stride": 2, "dilation": 2, "ceil_mode": True}),
        ("minimum", [[2, 3, 4, 5], [3, 1, 1]], {}),
        ("maximum", [[2, 3, 4], []], {}),
    ],
)
def test_onnxruntime_reads_the_inputs_in_place_and_matches_torch(op, shapes, args, layout):
    inputs, ours, theirs = both(Peer, spec(op, shapes, args, layout=layout))
    for _ in range(2):
        torch.testing.assert_close(ours(), theirs(), check_stride=True)
        inputs.refill("random")


@pytest.mark.parametrize(
    "case",
    [
        spec("max_pool2d", [[1, 2, 8, 8]], {"kernel_size": 2}, backward=True),
        spec("max_pool2d", [[1, 2, 8, 8]], {"kernel_size": 2}, dtype="bfloat16"),
        spec("max_pool2d", [[1, 2, 8, 8]], {"kernel_size": 2, "return_indices": True}),
        spec("adaptive_avg_pool2d", [[1, 2, 8, 8]], {"output_size": 3}),
        spec("relu", [[8]], {}),
    ],
)
def test_onnxruntime_is_absent_from_what_it_cannot_run(case):
    with pytest.raises(Refused) as refusal:
        both(Peer, case)[1]()
    assert refusal.value.why == "no_function"


def test_onnxruntime_transposes_only_what_is_stored_in_another_order():
    def ops(*tensors):
        return [node.op_type for node in model_of(make_node("Max", ["a", "b"], ["y"]), tensors).graph.node]

    rows = torch.empty(2, 3, 4, 5)
    assert ops(rows, rows, rows) == ["Max"]
    assert ops(rows, rows.contiguous(memory_format=torch.channels_last), rows) == ["Transpose", "Max"]
