"""Weights for a built-in architecture from files that go by the layers' order: Keras 2's and Darknet's."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stressmark.core.errors import InputError, describe, import_extra
from stressmark.core.files import require_file
from stressmark.core.results import Finding, warning

_DARKNET = re.compile(r".*\.(weights|(?P<backbone>conv\.\d+))")
DARKNET_HEADER = 20


def goes_by_order(path: Path) -> bool:
    return path.suffix.lower() in (".h5", ".hdf5") or _DARKNET.fullmatch(path.name) is not None


def load_in_order(module: nn.Module, path: Path) -> list[Finding]:
    """Load every weight, or refuse. Only Darknet's `.conv.N` files may end early, as they hold a backbone."""
    require_file(path, "the weights file")
    layers = [one for one in module.modules() if isinstance(one, nn.Conv2d | nn.Linear | nn.BatchNorm2d)]
    with torch.no_grad():
        if (darknet := _DARKNET.fullmatch(path.name)) is None:
            _from_keras(layers, path)
        elif left := _from_darknet(layers, path, may_end=bool(darknet["backbone"])):
            message = f"{path.name} holds a backbone, so the last {left} convolutions are untrained."
            return [warning("new_head", message)]
    return []


def _from_darknet(layers: list[Any], path: Path, *, may_end: bool) -> int:
    """Return how many convolutions the file does not reach."""
    groups: list[list[Any]] = [
        [after.bias, after.weight, after.running_mean, after.running_var, layer.weight]
        if isinstance(after, nn.BatchNorm2d)
        else [one for one in (layer.bias, layer.weight) if one is not None]
        for layer, after in zip(layers, [*layers[1:], None], strict=True)
        if isinstance(layer, nn.Conv2d)
    ]
    ends: list[int] = (DARKNET_HEADER + 4 * np.cumsum([sum(one.numel() for one in group) for group in groups])).tolist()
    if (size := path.stat().st_size) not in (ends if may_end else ends[-1:]):
        raise InputError(f"{path}: its size does not fit the model's layers. Check the classes, or fetch it again.")
    values = torch.from_numpy(np.fromfile(path, "<f4", offset=DARKNET_HEADER))
    tensors = [one for group in groups[: ends.index(size) + 1] for one in group]
    for tensor, part in zip(tensors, values.split([one.numel() for one in tensors]), strict=True):
        tensor.copy_(part.view_as(tensor))
    return len(groups) - ends.index(size) - 1


def _from_keras(layers: list[Any], path: Path) -> None:
    slots = list(_keras_slots(layers))
    for name, arrays in _keras_layers(path):
        shapes = [array.shape for array in arrays]
        starts = (at for at in range(len(slots)) if [shape for shape, _ in slots[at : at + len(shapes)]] == shapes)
        if (start := next(starts, None)) is None:
            raise InputError(f"{path}: the layer {name} has no place in the model. Check that they belong together.")
        for array in arrays:
            view = slots.pop(start)[1]
            view.copy_(torch.from_numpy(array).reshape(view.shape))
    if slots:
        raise InputError(f"{path}: it lacks {len(slots)} of the model's tensors. Check that they belong together.")


def _keras_slots(layers: list[Any]) -> Iterator[tuple[tuple[int, ...], Tensor]]:
    """Yield each tensor's shape in Keras, and a view of it whose values lie in Keras's order."""
    channels = None
    for layer in layers:
        weight, others = layer.weight, [layer.bias]
        if isinstance(layer, nn.Conv2d):
            yield tuple((view := weight.permute(2, 3, 1, 0)).shape), view
            channels = layer.out_channels
        elif isinstance(layer, nn.Linear):
            # Keras flattens a map with its channels last.
            yield tuple(weight.T.shape), weight.unflatten(1, (channels or layer.in_features, -1)).permute(2, 1, 0)
            channels = None
        else:
            others, channels = [weight, layer.bias, layer.running_mean, layer.running_var], layer.num_features
        yield from ((tuple(one.shape), one) for one in others if one is not None)


def _keras_layers(path: Path) -> list[tuple[str, list[Any]]]:
    h5py = import_extra("h5py", extra="hdf5", needed_for="Reading Keras's weights")
    try:
        with h5py.File(path, "r") as file:
            root = file.get("model_weights", file)
            groups = [root[name] for name in root.attrs["layer_names"]]
            found = [(group.name, [group[name][()] for name in group.attrs["weight_names"]]) for group in groups]
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: this is not a file of Keras 2's weights ({describe(error)}). Save the whole model as .h5."
        ) from error
    return [(name, arrays) for name, arrays in found if arrays]
