"""The built-in peers give torch's answers, and stay out of the cases that they cannot run."""

from functools import partial

import pytest
import torch
from onnx.helper import make_node

from poolbench.worker.inputs import Inputs
from poolbench.worker.loading import torch_reference
from poolbench.worker.onnxruntime_peer import Peer, model_of
from poolbench.worker.protocol import Refused

POOLS = [
    ("max_pool1d", [2, 5, 41], {"kernel_size": 4, "stride": 3, "padding": 2}),
    ("max_pool2d", [2, 16, 9, 12], {"kernel_size": [3, 2], "stride": [2, 1], "padding": [1, 0]}),
    ("avg_pool2d", [2, 3, 9, 12], {"kernel_size": 3, "stride": 2, "padding": 1}),
    ("avg_pool3d", [1, 3, 5, 6, 7], {"kernel_size": 3, "padding": 1, "count_include_pad": False}),
    ("adaptive_max_pool2d", [2, 3, 9, 12], {"output_size": [3, 2]}),
    ("adaptive_avg_pool2d", [2, 3, 7, 7], {"output_size": 1}),
]
LAYOUTS = ["contiguous", "channels_last"]


def spec(op, shapes, args, **others):
    plain = {"dtype": "float32", "layout": "contiguous", "backward": False, "threads": 1, "reference": None}
    return {"op": op, "shapes": shapes, "args": args, **plain, **others}


def both(peer, case, device="cpu"):
    inputs = Inputs(case, torch.device(device), None, seed=0)
    reference = torch_reference(case["op"])
    calls = (partial(each, *inputs.tensors, **case["args"]) for each in (peer(case, reference), reference))
    return inputs, *calls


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


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("op", "shape", "args"), POOLS)
def test_cudnn_matches_torch_in_both_passes_on_the_current_stream(op, shape, args, dtype, layout):
    from poolbench.worker import cudnn_peer

    case = spec(op, [shape], args, dtype=dtype, layout=layout, backward=True, threads=None)
    with torch.cuda.stream(torch.cuda.Stream()):
        inputs, ours, theirs = both(cudnn_peer.Peer, case, "cuda")
        found, expected = ours(), theirs()
        torch.testing.assert_close(found, expected)
        upstream = torch.randn_like(expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(y, inputs.tensors, upstream) for y in (found, expected))
        )
