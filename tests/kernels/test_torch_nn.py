"""poolkernels.nn and poolkernels.convert."""

import copy
import inspect
import pickle

import pytest
import torch
from oracle import POOLS, first, make
from torch import nn
from torch.testing import assert_close
from usual_calls import usual_inputs

import poolkernels


def class_name(op):
    return op.title().replace("_", "")[:-1] + "d"


def unusual_options(op):
    """Every option away from its default, so that one which is dropped shows."""
    options = {"return_indices": True} if "max" in op else {}
    if "adaptive" in op:
        return options | {"output_size": (None, 2, 3)[-int(op[-2]) :]}
    options |= {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}
    if "max" in op:
        return options | {"dilation": 2}
    return options | ({"count_include_pad": False} if op == "avg_pool1d" else {"divisor_override": 5})


def uses_poolkernels(module, input):
    return "Poolkernels" in first(module(input.requires_grad_())).grad_fn.name()


@pytest.mark.parametrize("op", POOLS)
def test_a_module_stands_in_for_torchs(op, device):
    ours, theirs = getattr(poolkernels.nn, class_name(op)), getattr(nn, class_name(op))
    assert inspect.signature(ours) == inspect.signature(theirs)
    module, reference = ours(**unusual_options(op)), theirs(**unusual_options(op))
    assert isinstance(module, theirs)
    assert repr(module) == repr(reference)

    (input,) = usual_inputs(op, device)
    converted = poolkernels.convert(copy.deepcopy(reference))
    for each in (module, converted, pickle.loads(pickle.dumps(converted)), torch.fx.symbolic_trace(module)):
        assert_close(each(input), reference(input.cpu()), check_device=False)
        assert uses_poolkernels(each, input)


def test_convert_keeps_hooks_sharing_and_modes():
    shared, calls = nn.MaxPool2d(2), []
    handle = shared.register_forward_hook(lambda module, *_: calls.append(module))
    model = nn.Sequential(shared, nn.Sequential(nn.AvgPool2d(1).eval(), shared))
    modes = [module.training for module in model.modules()]

    assert poolkernels.convert(poolkernels.convert(model)) is model
    assert model[0] is model[1][1] is shared
    assert [type(module) for module in model[1]] == [poolkernels.nn.AvgPool2d, poolkernels.nn.MaxPool2d]
    assert [module.training for module in model.modules()] == modes
    model(make((1, 1, 4, 4)))
    handle.remove()
    model(make((1, 1, 4, 4)))
    assert calls == [shared, shared]


def test_convert_leaves_subclasses_alone():
    class MinPool(nn.MaxPool2d):
        def forward(self, input):
            return -super().forward(-input)

    model = poolkernels.convert(nn.Sequential(MinPool(2)))
    assert type(model[0]) is MinPool
    assert model(make((1, 2, 2), fill="arange")).item() == 0


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_a_network_trains_to_the_same_losses(memory_format, device):
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)),
        *(
            nn.Conv2d(8, 8, 3),
            nn.AvgPool2d(2, ceil_mode=True),
            nn.ReLU(inplace=True),
            nn.AdaptiveMaxPool2d(3),
        ),
        *(nn.Conv2d(8, 32, 1), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(128, 4)),
    ).to(torch.float64, memory_format=memory_format)
    images = make((16, 3, 24, 24), "float64").contiguous(memory_format=memory_format)
    labels = torch.arange(16) % 4

    def losses(model, device):
        optimizer = torch.optim.Adam(model.to(device).parameters(), lr=0.01)
        for _ in range(30):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            loss.backward()
            optimizer.step()
            yield loss.item()

    converted = list(losses(poolkernels.convert(copy.deepcopy(model)), device))
    assert converted == pytest.approx(list(losses(model, "cpu")), rel=1e-6)
    assert converted[-1] < converted[0] / 2
