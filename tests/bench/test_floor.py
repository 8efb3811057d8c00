"""The bytes that a case must move, and that a case which is refused gives its memory back."""

import socket
import sys
import threading
from contextlib import suppress

import pytest
import torch

from poolbench.worker.floor import least_bytes
from poolbench.worker.protocol import Channel, Source
from poolbench.worker.requests import answer_requests

N = 2 * 8 * 16 * 16
SHAPE = (2, 8, 16, 16)


@pytest.mark.parametrize(
    ("op", "shapes", "args", "forward", "training"),
    [
        ("avg_pool2d", [SHAPE], {"kernel_size": 2}, 5 * N, 10 * N),
        ("max_pool2d", [SHAPE], {"kernel_size": 2}, 5 * N, 10 * N + 2 * N // 4),
        ("adaptive_max_pool2d", [SHAPE], {"output_size": 8, "return_indices": True}, 7 * N, 14 * N),
        ("maximum", [SHAPE, SHAPE], {}, 12 * N, 32 * N),
        ("minimum", [SHAPE, (8, 1, 1)], {}, 8 * N + 32, 20 * N + 96),
    ],
)
def test_training_counts_what_the_backward_pass_must_read(op, shapes, args, forward, training):
    inputs = [torch.empty(shape, device="meta", requires_grad=True) for shape in shapes]
    result = (getattr(torch.nn.functional, op, None) or getattr(torch, op))(*inputs, **args)
    outputs = result if isinstance(result, tuple) else [result]
    counted = [least_bytes({"op": op, "backward": backward}, inputs, outputs) for backward in (False, True)]
    assert counted == [forward, training]


REFUSES_LATE = """
import weakref
from poolbench.worker.pooling import absent

seen = []

def relu(input):
    seen.append(weakref.ref(input))
    raise absent("kernel for this")
"""


def test_a_case_that_is_refused_at_its_first_call_frees_its_inputs(tmp_path, monkeypatch):
    (tmp_path / "refuses_late.py").write_text(REFUSES_LATE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    source = dict.fromkeys(Source.__annotations__) | {"module": "refuses_late", "directory": "."}
    source |= {"checkout": ".", "helper_roots": []}
    case = {"op": "relu", "shapes": [[8]], "dtype": "float32", "layout": "contiguous", "backward": False}
    case |= {"threads": 1, "args": {}, "reference": None, "inputs": None, "tolerance": None, "waive": []}
    ours, theirs = socket.socketpair()

    def work():
        with theirs, suppress(EOFError):
            answer_requests(Channel(theirs))

    threading.Thread(target=work).start()
    with ours:
        channel = Channel(ours)
        channel.send({"do": "load", "device": "cpu", "source": source})
        assert channel.receive() == {"value": None}
        channel.send({"do": "open", "case": case, "seed": 0, "checks": "none"})
        assert channel.receive()["refused"] == "no_function"
        assert [seen() for seen in sys.modules["refuses_late"].seen] == [None]
