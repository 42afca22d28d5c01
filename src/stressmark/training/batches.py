"""Labelled samples that are held for training, and the batches that are made of them on the device."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stressmark.data.selection import Selection
from stressmark.training.recipe import Mixing, Recipe

# A larger set is kept in a scratch file, of which the system caches what it can.
MOST_BYTES_IN_MEMORY = 2**31
GPU_MEMORY_SHARE = 0.25
ROWS_AT_ONCE = 256
# Clips are repeated or cut to the length that holds this share of them whole.
WHOLE_CLIPS = 0.75


@dataclass(frozen=True)
class Labelled:
    """`inputs` are floats from `low` to `high`, or 8-bit images."""

    inputs: Tensor
    labels: Tensor
    low: float = 0.0
    high: float = 1.0

    @staticmethod
    def read(data: Selection, like: Sequence[int] = ()) -> "Labelled":
        """Clips get the shape `like`, or else one that suits most of them."""
        assert data.labels is not None
        sample = like or (
            (int(np.quantile(data.shapes, WHOLE_CLIPS, method="higher")),) if data.rate else data.shapes[0]
        )
        shape, is_eight_bit = (len(data.rows), *sample), data.stored_as[0] == np.uint8 and len(sample) > 1
        inputs = held(shape, is_eight_bit)
        for first in range(0, len(inputs), ROWS_AT_ONCE):
            some = data.samples.read(data.rows[first : first + ROWS_AT_ONCE].tolist())
            part = torch.stack([one[torch.arange(sample[0]) % len(one)] for one in some] if data.rate else some)
            inputs[first : first + ROWS_AT_ONCE] = part.mul_(255).round_() if is_eight_bit else part
        return Labelled(inputs, torch.from_numpy(data.labels), data.low, data.high)

    def __len__(self) -> int:
        return len(self.labels)

    def part(self, rows: slice | Tensor) -> Self:
        return replace(self, inputs=self.inputs[rows], labels=self.labels[rows])

    def near(self, device: torch.device) -> Self:
        """Move the set to a GPU if it fits, so that no batch has to be sent there."""
        if device.type != "cuda" or self.inputs.nbytes > GPU_MEMORY_SHARE * torch.cuda.mem_get_info(device)[0]:
            return self
        return replace(self, inputs=self.inputs.to(device), labels=self.labels.to(device))

    def batch(self, rows: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        inputs, labels = (
            part.index_select(0, rows).to(device, non_blocking=True) for part in (self.inputs, self.labels)
        )
        return inputs.float().div_(255) if inputs.dtype == torch.uint8 else inputs, labels


def held(shape: tuple[int, ...], is_eight_bit: bool) -> Tensor:
    """Return zeros, in memory or in a scratch file."""
    dtype = np.dtype(np.uint8 if is_eight_bit else np.float32)
    if math.prod(shape) * dtype.itemsize <= MOST_BYTES_IN_MEMORY:
        return torch.from_numpy(np.zeros(shape, dtype))
    with tempfile.TemporaryFile() as scratch:
        return torch.from_numpy(np.memmap(scratch, dtype, "w+", shape=shape))


def laplace_noise(like: Tensor) -> Tensor:
    return torch.empty_like(like).exponential_() - torch.empty_like(like).exponential_()


def augmented(images: Tensor, recipe: Recipe, low: float) -> Tensor:
    """Crop and mirror each image in its own way, in one pass. It draws from the device's generator."""
    if not (recipe.crop or recipe.flip):
        return images
    (count, channels, height, width), pad, device = images.shape, recipe.crop, images.device
    top, left = torch.randint(2 * pad + 1, (2, count, 1), device=device)
    rows, columns = top + torch.arange(height, device=device), left + torch.arange(width, device=device)
    if recipe.flip:
        columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    places = (rows[:, :, None] * (width + 2 * pad) + columns[:, None]).view(count, 1, -1).expand(-1, channels, -1)
    return functional.pad(images, (pad,) * 4, value=low).flatten(2).gather(2, places).view(images.shape)


def mixed(
    inputs: Tensor, labels: Tensor, mixing: Mixing, classes: int, span: tuple[float, float]
) -> tuple[Tensor, Tensor]:
    """Return the mixtures, and each class's share in them."""
    weights = torch.distributions.Dirichlet(inputs.new_ones(mixing.count)).sample((len(inputs),)).T
    orders = [torch.randperm(len(inputs), device=inputs.device) for _ in range(mixing.count)]
    flat, shares = (
        (weights[:, :, None] * part[torch.stack(orders)]).sum(0)
        for part in (inputs.flatten(1), functional.one_hot(labels, classes))
    )
    return flat.add_(laplace_noise(flat), alpha=mixing.noise).clamp_(*span).view(inputs.shape), shares


def joined(parts: list[Tensor]) -> Tensor:
    """Join inputs, which stay in 8 bits only if all of them are."""
    if len({part.dtype for part in parts}) > 1:
        parts = [part / 255 if part.dtype == torch.uint8 else part for part in parts]
    return torch.cat(parts)
