"""Reading an ONNX file: its input, the output that holds the scores, and the files that hold its weights."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stressmark.core.errors import InputError, describe, import_extra, listed, suggest
from stressmark.core.files import require_file

_SAME_VALUES = frozenset({"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast"})
_FLOATS = {"FLOAT": "float32", "FLOAT16": "float16", "DOUBLE": "float64"}


def import_onnx(module: str) -> Any:
    """Import one of the ONNX libraries. Any of them may import onnxruntime, which reads this switch as it loads."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return import_extra(module, extra="onnx", needed_for="An ONNX model")


@dataclass(frozen=True)
class Graph:
    """`proto` has no external data in it. Its outputs are the scores and, if a `squashing` made them, its input.

    `samples` is the batch size if that is fixed, and `shape` that of one sample. `weights_hash` is that of a file
    whose tensors have taken the place of the graph's.
    """

    path: Path
    proto: Any
    input_name: str
    dtype: str
    samples: int | None
    shape: tuple[int | None, ...] | None
    squashing: str | None
    data_files: tuple[Path, ...]
    weight_count: int
    weights_hash: str | None = None


def read_proto(path: Path) -> Any:
    onnx = import_onnx("onnx")
    try:
        return onnx.load(path, format="protobuf", load_external_data=False)
    except Exception as error:
        raise InputError(f"{path}: this is not an ONNX file ({describe(error)}). Export the model again.") from error


def read_graph(path: Path, output_key: str | None) -> Graph:
    onnx, proto = import_onnx("onnx"), read_proto(path)
    graph = proto.graph
    if not graph.output:
        raise InputError(f"{path}: this ONNX file holds no model. Export the model again.")
    given, dtype = _only_input(path, graph)
    declared = given.type.tensor_type
    sizes = tuple(size.dim_value if size.dim_value > 0 else None for size in declared.shape.dim)
    data_files = _data_files(path, proto)
    _refuse_train_mode(path, graph)
    scores = _scores(path, graph, output_key)
    others = [output for output in graph.output if output.name != scores]
    for output in others:
        graph.output.remove(output)
    if squashing := _final_squashing(graph, scores):
        graph.output.add(name=squashing.input[0])
    floats = {getattr(onnx.TensorProto, name) for name in (*_FLOATS, "INT8", "UINT8")}
    weights = sum(math.prod(tensor.dims) for tensor in graph.initializer if tensor.data_type in floats)
    samples, shape = (sizes[0], sizes[1:]) if sizes else (None, None)
    return Graph(path, proto, given.name, dtype, samples, shape, squashing and squashing.op_type, data_files, weights)


def constants(graph: Any) -> dict[str, Any]:
    """Return the tensors that a graph holds, by the name under which its nodes read them."""
    made = {
        node.output[0]: attribute.t
        for node in graph.node
        for attribute in node.attribute
        if node.op_type == "Constant" and attribute.name == "value"
    }
    return {tensor.name: tensor for tensor in graph.initializer} | made


def _only_input(path: Path, graph: Any) -> tuple[Any, str]:
    held = constants(graph)  # Older exporters list the weights among the inputs.
    inputs = [one for one in graph.input if one.name not in held]
    if len(inputs) != 1:
        raise InputError(
            f"{path}: the model takes {len(inputs)} inputs ({listed(one.name for one in inputs)}). "
            "Export a model that takes one tensor."
        )
    kind = import_onnx("onnx").TensorProto.DataType.Name(inputs[0].type.tensor_type.elem_type)
    if kind not in _FLOATS:
        raise InputError(
            f"{path}: the model takes {kind.lower()} inputs, which would drop small changes. "
            "Export it with a float32 input."
        )
    return inputs[0], _FLOATS[kind]


def _scores(path: Path, graph: Any, key: str | None) -> str:
    names = [output.name for output in graph.output]
    tensors = [output.name for output in graph.output if output.type.WhichOneof("value") in ("tensor_type", None)]
    if key is not None and key not in names and key.isdecimal() and int(key) < len(names):
        key = names[int(key)]
    if not tensors or (key in names and key not in tensors):
        raise InputError(f"{path}: the scores are not a tensor. Export them as one (in skl2onnx, with zipmap off).")
    if key is not None and key not in tensors:
        raise InputError(f'model.output_key: {path} has no output "{key}". {suggest(key, tensors)}')
    if key is None and len(tensors) > 1 and "logits" not in tensors:
        raise InputError(
            f"{path}: the model has several outputs: {listed(tensors, most=10)}. "
            "Name the class scores with model.output_key."
        )
    return str(key or ("logits" if "logits" in tensors else tensors[0]))


def _final_squashing(graph: Any, name: str) -> Any:
    # Nodes are stored in the order in which they run.
    for node in reversed(graph.node):
        if name in node.output:
            if node.op_type not in _SAME_VALUES:
                return node if node.op_type in ("Softmax", "Sigmoid") else None
            name = node.input[0]
    return None


def _refuse_train_mode(path: Path, graph: Any) -> None:
    held, to_array = constants(graph), import_onnx("onnx").numpy_helper.to_array
    for node in graph.node:
        adapts = any(attribute.name == "training_mode" and attribute.i for attribute in node.attribute)
        settings = [held.get(name) for name in node.input[1:]] if node.op_type == "Dropout" else []
        drops = len(settings) == 2 and all(one and to_array(one, str(path.parent)).any() for one in settings)
        if adapts or drops:
            raise InputError(
                f"{path}: the model was exported in train mode ({node.op_type}), so its predictions are random or "
                "depend on the rest of the batch. Call model.eval(), then export it again."
            )


def _data_files(path: Path, proto: Any) -> tuple[Path, ...]:
    files = []
    for name in sorted(set(_locations(proto))):
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"{path}: its weights are said to be outside its folder ({name}). Export it again.")
        files.append(require_file(path.parent / name, f"the file with the weights of {path.name}"))
    return tuple(files)


def _locations(message: Any) -> Iterator[str]:
    """Yield the files that tensors refer to, at any depth: attributes, subgraphs and functions hold tensors too."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from _locations(item)
