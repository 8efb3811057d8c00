import pytest
import torch
from opinfo import samples
from oracle import OPS, check


@pytest.mark.parametrize("op", OPS)
def test_every_float32_sample(op, device):
    for sample in samples(op, device, torch.float32):
        check(op, sample.input, *sample.args, **sample.kwargs)
