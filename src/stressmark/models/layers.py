"""What passes through a model's layers."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext

import torch
from torch import Tensor, nn

from stressmark.core.errors import InputError
from stressmark.models.foreign.keras_model import KerasModel

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


def layer_at(module: nn.Module, position: int) -> nn.Module:
    """Count a Keras model's layers, or a torch module's parts that have none of their own, from 0."""
    layers: list[nn.Module] = list(module.model.layers if isinstance(module, KerasModel) else _leaves(module))
    if not -len(layers) <= position < len(layers):
        raise InputError(f"There is no layer {position}: the model has the layers 0 to {len(layers) - 1}.")
    return layers[position]


@contextmanager
def last_output(layer: nn.Module | None) -> Iterator[list[Tensor]]:
    """Yield a list that holds the layer's latest output."""
    held: list[Tensor] = []

    def hold(_: nn.Module, inputs: object, output: Tensor) -> None:
        # A copy, since the next layer may work in place.
        held[:] = [output.detach().flatten(1).to("cpu", copy=True)]

    with nullcontext() if layer is None else layer.register_forward_hook(hold):
        yield held


def calls_of(model: nn.Module, samples: Tensor) -> list[nn.Module]:
    """Return the parts that have none of their own, in the order in which a forward pass calls them."""
    calls: list[nn.Module] = []
    with ExitStack() as hooks, torch.no_grad():
        for part in _leaves(model):
            hooks.enter_context(part.register_forward_pre_hook(lambda layer, _: calls.append(layer)))
        model(samples)
    return calls


def hidden_features(model: nn.Module, batches: Iterable[Tensor]) -> Tensor:
    """Return what the model's last linear or convolutional layer is given, as a mean over any positions."""
    features: list[Tensor] = []
    latest: list[Tensor] = []

    def hold(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        is_first = isinstance(layer, CONVOLUTIONS) or getattr(layer, "data_format", None) == "channels_first"
        latest[:] = [inputs[0].movedim(1, -1) if is_first else inputs[0]]

    with ExitStack() as hooks, torch.no_grad():
        for layer in _with_kernels(model):
            hooks.enter_context(layer.register_forward_pre_hook(hold))
        for batch in batches:
            model(batch)
            if not latest:
                raise InputError("The model has no linear or convolutional layer to take hidden features from.")
            features.append(latest[0].reshape(len(batch), -1, latest[0].shape[-1]).mean(1).cpu())
    return torch.cat(features)


def _with_kernels(model: nn.Module) -> Iterator[nn.Module]:
    for part in model.modules():
        if isinstance(part, KerasModel):
            yield from (layer for layer in part.model._flatten_layers() if hasattr(layer, "kernel"))
        elif isinstance(part, (nn.Linear, *CONVOLUTIONS)):
            yield part


def _leaves(module: nn.Module) -> Iterator[nn.Module]:
    return (part for part in module.modules() if not any(True for _ in part.children()))
