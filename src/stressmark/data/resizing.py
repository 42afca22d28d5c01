"""Samples that are brought to another size as they are read."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from torch import Tensor
from torch.nn import functional

from stressmark.core.errors import InputError
from stressmark.core.hashing import digest
from stressmark.core.results import note
from stressmark.data.samples import Samples
from stressmark.data.selection import Selection
from stressmark.data.source import Shape

# ImageNet's models are shown the middle 224 of 256 pixels.
MARGIN = 256 / 224


class _Resized(Samples):
    def __init__(self, samples: Samples, resize: Callable[[Tensor], Tensor]) -> None:
        self._samples, self._resize = samples, resize

    def __len__(self) -> int:
        return len(self._samples)

    def sample_id(self, row: int) -> str:
        return self._samples.sample_id(row)

    def read(self, rows: Sequence[int]) -> list[Tensor]:
        return [self._resized(self._samples.read([row])[0]) for row in rows]

    def _resized(self, sample: Tensor) -> Tensor:
        """A video's frames are a batch already."""
        return self._resize(sample) if sample.ndim == 4 else self._resize(sample[None])[0]


def resized(
    data: Selection, resize: Callable[[Tensor], Tensor], sides: Callable[[Shape], Shape], how: str
) -> Selection:
    """`sides` gives the height and width that `resize` makes of a height and width. `how` enters the digests."""
    return replace(
        data,
        samples=_Resized(data.samples, resize),
        shapes=[(*shape[:-2], *sides(shape[-2:])) for shape in data.shapes],
        digests=[digest(one, how)[:32] for one in data.digests],
        hash=digest(data.hash, how),
    )


def squared(data: Selection, side: int) -> Selection:
    if len(data.shapes[0]) < 3 or data.cells:
        raise InputError("size is for clean images: not for vectors, or a set that comes corrupted. Leave it out.")
    if all(shape[-2:] == (side, side) for shape in data.shapes):
        return data
    message = (
        f"Images were resized to a shorter side of {round(side * MARGIN)}, and cropped to their middle {side} pixels."
    )
    square = resized(data, partial(middle_square, side, data.low, data.high), lambda _: (side, side), f"size {side}")
    return replace(square, findings=[*data.findings, note("resized", message)])


def middle_square(side: int, low: float, high: float, batch: Tensor) -> Tensor:
    sides = batch.shape[2:]
    if sides == (side, side):
        return batch
    height, width = (int(round(side * MARGIN) * length / min(sides)) for length in sides)
    top, left = round((height - side) / 2), round((width - side) / 2)
    return smoothly_resized(batch, (height, width), low, high)[:, :, top : top + side, left : left + side].contiguous()


def smoothly_resized(batch: Tensor, sides: Shape, low: float, high: float) -> Tensor:
    batch, levels = functional.interpolate(batch, sides, mode="bilinear", antialias=True), 255 / (high - low)
    # In 8 bits, as a resized file would be.
    return ((batch - low) * levels).round_().clamp_(0, 255) / levels + low
