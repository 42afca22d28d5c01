"""A copy of an ONNX graph in torch, for its gradients. It is trusted only if it agrees with onnxruntime."""

import copy
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from stressmark.core.errors import describe
from stressmark.core.memory import raise_if_out_of_memory
from stressmark.core.seeds import stream
from stressmark.models.chunked import Chunked
from stressmark.models.foreign.onnx_graph import Graph, constants, import_onnx
from stressmark.models.foreign.onnx_weights import whole
from stressmark.models.prepared.preparing import respond

# A share of the spread of the scores. Sound conversions are within 2e-5, and half precision needs more room.
TOLERANCE = 1e-3
ROUND_OFFS = 8

Outputs = Callable[[Tensor], list[Tensor]]


class Converted(nn.Module):
    """Returns the graph's outputs as a list."""

    def __init__(self, proto: Any) -> None:
        super().__init__()
        with warnings.catch_warnings(action="ignore"):
            self.network = import_onnx("onnx2pytorch").ConvertModel(_for_library(proto), experimental=True)
        self.eval().requires_grad_(False)
        for part in self.modules():
            if isinstance(part, nn.ReLU | nn.LeakyReLU | nn.ELU):
                part.inplace = False  # Another node may read the same tensor.

    def forward(self, x: Tensor) -> list[Tensor]:
        with warnings.catch_warnings(action="ignore"):  # Of the library's own use of torch.
            outputs = self.network(x.clone())
        return outputs if isinstance(outputs, list) else [outputs]

    def layer_of(self, node: Any, proto: Any) -> nn.Module:
        """Return what computes a node. A product and the bias that is added to it may have become one layer."""
        output = node.output[0]
        if output not in self.network.mapping:
            output = next(one.output[0] for one in proto.graph.node if output in one.input)
        layer: nn.Module = getattr(self.network, self.network.mapping[output])
        return layer

    def as_parameter(self, name: str) -> str:
        """Make a weight of a tensor that the library hands to its node as a constant, and return its path."""
        attribute = import_onnx("onnx2pytorch.convert.operations").get_buffer_name(name)
        setattr(self.network, attribute, nn.Parameter(getattr(self.network, attribute)))
        return f"network.{attribute}"


def convert(graph: Graph, reference: Outputs, batch: Tensor) -> nn.Module | str:
    """Return a conversion that agrees with `reference` on and around the real `batch`, or the reason for none."""
    if reason := why_no_gradients(graph):
        return reason
    # A graph with a fixed batch size is much faster if it can be freed of it.
    for freed in (True, False) if graph.samples else (False,):
        try:
            module: nn.Module = Converted(convertible(graph, freed=freed)).to(batch.device)
        except Exception as error:
            reason = _failed(error)
            continue
        if graph.samples and not freed:
            module = Chunked(module, graph.samples, graph.samples)
        if not (reason := disagreement(module, reference, batch)):
            return module
    return reason


def why_no_gradients(graph: Graph) -> str:
    # Such a conversion can agree, and still have a gradient through nothing but the quantisation's scales.
    if any(node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear") for node in graph.proto.graph.node):
        return "the graph is quantised to integers, which pass no gradient"
    return ""


def convertible(graph: Graph, *, freed: bool) -> Any:
    proto = _without_spare_nodes(whole(graph))
    return _free_batch(proto, graph.samples) if freed else proto


def disagreement(module: nn.Module, reference: Outputs, batch: Tensor) -> str:
    """Say how `module` fails or differs from `reference` on and around the real `batch`, if it does."""
    expected = [(trial, reference(trial)) for trial in _trials(batch)]
    try:
        differences = (_difference(outputs, module(trial)) for trial, outputs in expected)
        if not (reason := next(filter(None, differences), "")):
            respond(_scores_of(module), batch)  # Its backward pass may fail.
    except Exception as error:
        return _failed(error)
    return reason


def _failed(error: Exception) -> str:
    raise_if_out_of_memory(error)
    return f"it failed with {describe(error).rstrip('.')}"


def _scores_of(module: nn.Module) -> Callable[[Tensor], Tensor]:
    return lambda x: module(x)[0].float()


def _trials(batch: Tensor) -> Iterator[Tensor]:
    """Yield real samples at several batch sizes, then perturbed ones, where an attack will take the model."""
    noise = torch.from_numpy(stream(0, "conversion").standard_normal((7, *batch.shape[1:]))).to(batch)
    seven = batch[torch.arange(7) % len(batch)]
    yield from (batch[:1], seven[1:3], batch)
    yield seven + 0.1 * (batch.max() - batch.min()) * noise


def _difference(expected: list[Tensor], found: list[Tensor]) -> str:
    for real, converted in zip(expected, found, strict=True):
        if real.shape != converted.shape:
            return f"it returns the shape {tuple(converted.shape)}, and onnxruntime {tuple(real.shape)}"
        rows = real.double().reshape(len(real), -1).nan_to_num(0.0, 0.0, 0.0)
        # By the spread, since an offset that all classes share would hide a difference.
        spread = (rows - rows.mean(1, keepdim=True) if rows.shape[1] > 1 else rows.abs().clamp_min(1)).abs().max()
        precision = torch.finfo(real.dtype).eps if real.is_floating_point() else 0.0
        allowed = float(TOLERANCE * spread + ROUND_OFFS * precision * rows.abs().max())
        if not torch.allclose(converted.double(), real.double(), rtol=0, atol=allowed, equal_nan=True):
            error = (converted.double() - real.double()).abs().max()
            return f"its outputs differ from onnxruntime's by {error:.3g}, where {allowed:.3g} is allowed"
    return ""


def _for_library(proto: Any) -> Any:
    """Return a copy, since the library edits it, without what the library fails on in ordinary exports."""
    proto = copy.deepcopy(proto)
    graph, held = proto.graph, constants(proto.graph)
    # It takes these layers' tensors from initialisers only. Group norm is exported with constant nodes instead.
    kinds = ("Conv", "Gemm", "BatchNormalization", "InstanceNormalization")
    read = {name for node in graph.node if node.op_type in kinds for name in node.input[1:]}
    for node in list(graph.node):
        if node.op_type == "Constant" and (name := node.output[0]) in read and name in held:
            graph.initializer.append(held[name])
            graph.initializer[-1].name = name
            graph.node.remove(node)
        for attribute in [one for one in node.attribute if one.name == "training_mode"]:
            node.attribute.remove(attribute)  # It is off in every graph that is read.
    return proto


def _without_spare_nodes(proto: Any) -> Any:
    """Drop the nodes that only other outputs need."""
    nodes = proto.graph.node
    # A subgraph may read any name, and does not list those that it does.
    if not any(attribute.HasField("g") for node in nodes for attribute in node.attribute):
        needed = {output.name for output in proto.graph.output}
        for place in reversed(range(len(nodes))):
            if needed.isdisjoint(nodes[place].output):
                del nodes[place]
            else:
                needed.update(nodes[place].input)
    return proto


def _free_batch(proto: Any, samples: int | None) -> Any:
    """Make each reshape to the fixed number of `samples` keep its input's first size instead."""
    helper, held = import_onnx("onnx").numpy_helper, constants(proto.graph)
    for node in proto.graph.node:
        if node.op_type == "Reshape" and (shape := held.get(node.input[-1])) is not None:
            sizes = helper.to_array(shape).copy()
            if len(sizes) and sizes[0] in (samples, 0):
                sizes[0] = 0
                shape.CopyFrom(helper.from_array(sizes, shape.name))
                del node.attribute[:]  # Its only one, allowzero, would take the 0 at its word.
    return proto
