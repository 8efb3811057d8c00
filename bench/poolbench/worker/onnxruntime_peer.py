"""ONNX Runtime as a peer: forward passes on the CPU, in torch's own buffers."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from timeit import repeat
from typing import Any

import onnxruntime
import torch
from onnx import ModelProto, NodeProto, TensorProto, helper
from torch import Tensor

from .pooling import absent, window_of
from .protocol import CaseSpec

_ELEMENTWISE = {"maximum": "Max", "minimum": "Min"}
_TYPE_NAMES = {"float32": "FLOAT", "float64": "DOUBLE"}
# The highest level repacks channels in blocks around a pool, which gains on some shapes and loses on others.
_LEVELS = (
    onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
)
_OPSET, _IR_VERSION = 17, 8
_FATAL_ONLY = 4
_errors = onnxruntime.capi.onnxruntime_pybind11_state


class Peer:
    """Its first call tries each way to spell and optimise the case, and binds the quickest to the inputs."""

    def __init__(self, case: CaseSpec, reference: Callable[..., Any]) -> None:
        if case["backward"] or case["threads"] is None:
            raise absent("backward pass or GPU")
        self._nodes = _spellings(case)
        self._reference = reference
        self._threads = case["threads"]
        self._inputs: Sequence[Tensor] = ()

    def __call__(self, *inputs: Tensor, **args: Any) -> Tensor:
        if not self._inputs or inputs[0] is not self._inputs[0] or inputs[-1] is not self._inputs[-1]:
            self._inputs = inputs
            self._output = torch.empty_like(self._reference(*inputs, **args))
            ways = list(product(self._nodes, _LEVELS))
            # One session at a time, because the threads of an idle one spin.
            quickest = min(ways, key=lambda way: min(repeat(self._bound(*way), number=1, repeat=10)))
            self._run = self._bound(*quickest)
        self._run()
        return self._output

    def _bound(self, node: NodeProto, level: Any) -> Callable[[], None]:
        tensors = [*self._inputs, self._output]
        model = model_of(node, tensors)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.graph_optimization_level = level
        options.log_severity_level = _FATAL_ONLY
        try:
            session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except (_errors.NotImplemented, _errors.InvalidGraph):
            raise absent(f"{node.op_type} for {self._output.dtype}") from None
        binding = session.io_binding()
        for value, tensor in zip([*model.graph.input, *model.graph.output], tensors, strict=True):
            bind = binding.bind_output if tensor is self._output else binding.bind_input
            shape = [size.dim_value for size in value.type.tensor_type.shape.dim]
            bind(value.name, "cpu", 0, _type_of(tensor), shape, tensor.data_ptr())
        return partial(session.run_with_iobinding, binding)


def _type_of(tensor: Tensor) -> int:
    name = str(tensor.dtype).removeprefix("torch.")
    return int(TensorProto.DataType.Value(_TYPE_NAMES.get(name, name.upper())))


def model_of(node: NodeProto, tensors: Sequence[Tensor]) -> ModelProto:
    """`tensors` are the node's inputs, then its output.

    ONNX has no strides, so the graph takes tensors as they are stored. It transposes only those that need it,
    because even a transposition that changes nothing costs a copy.
    """
    nodes, values = [node], []
    for name, tensor in zip([*node.input, *node.output], tensors, strict=True):
        if not tensor.is_contiguous():
            order, stored = tensor.dim_order(), f"stored_{name}"
            if name in node.output:
                nodes.append(helper.make_node("Transpose", [name], [stored], perm=order))
            else:
                inverse = sorted(order, key=order.__getitem__)
                nodes.insert(0, helper.make_node("Transpose", [stored], [name], perm=inverse))
            name, tensor = stored, tensor.permute(order)
        values.append(helper.make_tensor_value_info(name, _type_of(tensor), tensor.shape))
    graph = helper.make_graph(nodes, "case", values[:-1], values[-1:])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)


def _spellings(case: CaseSpec) -> list[NodeProto]:
    if case["op"] in _ELEMENTWISE and not case["reference"]:
        return [helper.make_node(_ELEMENTWISE[case["op"]], ["a", "b"], ["y"])]
    window = window_of(case)
    node = partial(helper.make_node, inputs=["x"], outputs=["y"])
    pool = "MaxPool" if window.is_max else "AveragePool"
    if window.kernel == case["shapes"][0][2:] and not any(window.padding):
        axes = list(range(2, len(window.kernel) + 2))
        return [node(f"Global{pool}"), node("ReduceMax" if window.is_max else "ReduceMean", axes=axes)]
    own: dict[str, Any] = (
        {"dilations": window.dilation} if window.is_max else {"count_include_pad": int(window.counts_padding)}
    )
    return [
        node(
            pool,
            kernel_shape=window.kernel,
            strides=window.stride,
            pads=window.padding * 2,
            ceil_mode=int(window.ceil_mode),
            **own,
        )
    ]
