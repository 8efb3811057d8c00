"""Cases that the built-in peers can run, and a peer beside torch on the same inputs."""

from functools import partial

import torch

from poolbench.worker.inputs import Inputs
from poolbench.worker.loading import torch_reference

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
