"""Which of an ONNX graph's tensors belong to its layers, and a graph with other values for them."""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from stressmark.core.errors import InputError, listed
from stressmark.core.hashing import digest_file
from stressmark.models.foreign.onnx_graph import Graph, import_onnx, read_proto
from stressmark.models.weights import OWN_RECORD, Checkpoint

# Any other tensor may be a constant, such as the mean of the pixels, and the graph does not say which it is.
LAYERS = frozenset(
    {"Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu", "LSTM", "GRU", "RNN"}
    | {f"{kind}Normalization" for kind in ("Batch", "Instance", "Layer", "Group", "RMS")}
)


def whole(graph: Graph) -> Any:
    """Return a copy with its external data, in which each layer has tensors of its own."""
    proto = copy.deepcopy(graph.proto)
    import_onnx("onnx").load_external_data_for_model(proto, str(graph.path.parent))
    _untie(proto)
    return proto


def layer_tensors(proto: Any) -> Iterator[tuple[Any, int]]:
    """Yield each node that reads a layer's tensor, with the tensor's place among the node's inputs."""
    held = {tensor.name for tensor in proto.graph.initializer}
    products = {node.output[0] for node in proto.graph.node if node.op_type == "MatMul" and node.input[1] in held}
    for node in proto.graph.node:
        is_bias = node.op_type == "Add" and not products.isdisjoint(node.input)
        if is_bias or node.op_type in LAYERS:
            yield from ((node, place) for place, name in enumerate(node.input) if name in held and (place or is_bias))


def with_tensors(graph: Graph, tensors: Mapping[str, Tensor]) -> Graph:
    proto, from_array = whole(graph), import_onnx("onnx").numpy_helper.from_array
    for held in proto.graph.initializer:
        if held.name in tensors:
            dtype = import_onnx("onnx").helper.tensor_dtype_to_np_dtype(held.data_type)
            held.CopyFrom(from_array(tensors[held.name].cpu().double().numpy().astype(dtype), held.name))
    return replace(graph, proto=proto)


def with_checkpoint(graph: Graph, checkpoint: Checkpoint) -> Graph:
    """Take every layer's tensors from the file, or refuse: a layer that stayed as it was would pass unnoticed."""
    proto, given = whole(graph), checkpoint.tensors
    shapes = {tensor.name: tuple(tensor.dims) for tensor in proto.graph.initializer}
    faults = {
        "it lacks": [name for node, place in layer_tensors(proto) if (name := node.input[place]) not in given],
        "the graph has no": [name for name in given if name not in shapes],
        "the graph has another shape for": [
            name for name in given if shapes.get(name) != getattr(given[name], "shape", 0)
        ],
    }
    for fault, names in faults.items():
        if names:
            raise InputError(
                f"{checkpoint.path}: these are not weights of {graph.path.name}, since {fault} {listed(names)}. Give "
                "the file that training wrote for this model, or export the model again with your weights."
            )
    return replace(with_tensors(graph, given), weights_hash=digest_file(checkpoint.path))


def as_file(graph: Graph, tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> bytes:
    """Return the user's file with `tensors` and a training's `metadata` in it, and with all the outputs that it had."""
    proto = with_tensors(replace(graph, proto=read_proto(graph.path)), tensors).proto
    import_onnx("onnx").helper.set_model_props(proto, _metadata(proto) | dict(metadata))
    return bytes(proto.SerializeToString())


def own_notes(path: Path, proto: Any) -> Checkpoint | None:
    """Return what our training noted in a graph, as a checkpoint without tensors."""
    return Checkpoint(path, {}, metadata) if OWN_RECORD in (metadata := _metadata(proto)) else None


def _metadata(proto: Any) -> dict[str, str]:
    return {entry.key: entry.value for entry in proto.metadata_props}


def _untie(proto: Any) -> None:
    """Exporters store equal tensors once, such as all the zero biases of an untrained network."""
    graph = proto.graph
    held, outputs = {tensor.name: tensor for tensor in graph.initializer}, {output.name for output in graph.output}

    def copy_as(name: str, new_name: str) -> None:
        held[new_name] = graph.initializer.add()
        held[new_name].CopyFrom(held[name])
        held[new_name].name = new_name
        proto.ir_version = max(proto.ir_version, 4)  # Before it, each tensor had to be among the graph's inputs.

    for node in list(graph.node):
        if node.op_type == "Identity" and node.input[0] in held and node.output[0] not in outputs:
            copy_as(node.input[0], node.output[0])
            graph.node.remove(node)
    readers = Counter(name for node in graph.node for name in node.input)
    for node, place in list(layer_tensors(proto)):
        if readers[name := node.input[place]] > 1:
            readers[name] -= 1
            node.input[place] = f"{name}@{node.output[0]}:{place}"
            copy_as(name, node.input[place])
