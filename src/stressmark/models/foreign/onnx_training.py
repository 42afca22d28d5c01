"""An ONNX graph that the trainer can move. It runs in torch, and its state is the graph's tensors, by their names."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import Any, Self

import torch
from torch import Tensor, nn

from stressmark.core.errors import InputError, describe
from stressmark.core.results import Finding
from stressmark.models.foreign.onnx_conversion import Converted, convertible, disagreement, why_no_gradients
from stressmark.models.foreign.onnx_graph import Graph, constants, import_onnx
from stressmark.models.foreign.onnx_model import GraphAdapter, OnnxModel
from stressmark.models.foreign.onnx_weights import layer_tensors, with_tensors
from stressmark.models.squashing import Squashed

# ONNX's default, which is the share of the running statistics that stays. Torch names the share that is new.
MOMENTUM = 0.9


class TrainableOnnx(GraphAdapter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        if reason := why_no_gradients(graph):
            raise self._refusal(reason)
        if any(tensor.data_type == tensor.FLOAT16 for tensor in graph.proto.graph.initializer):
            raise InputError(f"{graph.path} cannot be trained in float16, where steps overflow. Export it in float32.")
        proto = convertible(graph, freed=bool(graph.samples))
        try:
            self.conversion = Converted(proto)
        except Exception as error:
            raise self._refusal(f"its conversion to torch failed with {describe(error).rstrip('.')}") from error
        self._norms: list[nn.Module] = []
        self._slots = dict(self._opened(proto))
        self.register_state_dict_post_hook(_by_graph_names)  # type: ignore[no-untyped-call]

    def tensors(self) -> dict[str, Tensor]:
        """Return views of the layers' tensors, named and laid out as in the graph."""
        # Looked up each time, since a move to another device replaces a module's buffers.
        held = {name: (attrgetter(path)(owner), is_turned) for name, (owner, path, is_turned) in self._slots.items()}
        return {name: (one.T if is_turned else one).detach() for name, (one, is_turned) in held.items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], *_: Any, **__: Any) -> Any:
        for name, view in self.tensors().items():
            view.copy_(state_dict[name])

    def train(self, mode: bool = True) -> Self:
        """Only batch norm learns in another way than it predicts. An exported graph's dropout is switched off."""
        self.training = mode
        for norm in self._norms:
            norm.train(mode)
        return self

    def forward(self, x: Tensor) -> Tensor | Squashed:
        return self._scores(self.conversion(self._arranged(x)))

    def settle(self, batch: Tensor) -> list[Finding]:
        truth, x = OnnxModel(with_tensors(self.graph, self.tensors())), self._arranged(batch)
        if reason := disagreement(self.conversion, truth.reference, x):
            raise self._refusal(f"its conversion to torch cannot be used: {reason}")
        self.settled.squashed = self._is_squashed(truth.reference(x))
        return self.layout.findings(batch)

    def _opened(self, proto: Any) -> Iterator[tuple[str, tuple[nn.Module, str, bool]]]:
        """Make each layer's tensor trainable, and yield by name where it is, and whether it is transposed there."""
        to_array, held = import_onnx("onnx").numpy_helper.to_array, constants(proto.graph)
        layers = defaultdict[nn.Module, list[tuple[Any, int]]](list)
        for node, place in layer_tensors(proto):
            layers[self.conversion.layer_of(node, proto)].append((node, place))
        for layer, reads in layers.items():
            paths = [path for path, one in layer.state_dict().items() if one.is_floating_point()]
            owner = layer if paths else self.conversion
            paths = paths or [self.conversion.as_parameter(node.input[place]) for node, place in reads]
            for (node, place), path in zip(reads, paths, strict=False):
                name, is_turned = node.input[place], place == 1 and _multiplies_from_right(node)
                one = attrgetter(path)(owner)
                if not torch.equal(one.T if is_turned else one, torch.tensor(to_array(held[name]))):
                    raise self._refusal(f"its conversion to torch does not keep the {node.op_type} layer's {name}")
                one.data = one.data.contiguous()
                one.requires_grad_(isinstance(one, nn.Parameter))
                yield name, (owner, path, is_turned)
            if node.op_type == "BatchNormalization":
                norm: Any = layer.bnu
                norm.momentum = 1 - next((one.f for one in node.attribute if one.name == "momentum"), MOMENTUM)
                self._norms.append(norm)

    def _refusal(self, reason: str) -> InputError:
        fix = "Export it with a free batch size, or give" if self.graph.samples else "Give"
        return InputError(f"{self.graph.path} cannot be trained, because {reason}. {fix} the torch or Keras model.")


def _multiplies_from_right(node: Any) -> bool:
    is_transposed = any(attribute.name == "transB" and attribute.i for attribute in node.attribute)
    return node.op_type in ("MatMul", "Gemm") and not is_transposed


def _by_graph_names(module: TrainableOnnx, state: dict[str, Tensor], prefix: str, _: object) -> None:
    """The conversion's own names are its library's to change, and checkpoints must outlast that."""
    for name in [name for name in state if name.startswith(prefix)]:
        del state[name]
    state.update({prefix + name: view for name, view in module.tensors().items()})
