"""The part of an image that may change: a patch, some channels, or both."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from stressmark.core.boxes import Screen
from stressmark.core.errors import InputError
from stressmark.core.packing import Packing, Shape, pack
from stressmark.core.seeds import stream
from stressmark.data.images import as_picture

Place = Literal["random", "centre", "corner", "border"] | tuple[int, ...]
Window = tuple[slice, slice]
# A patch that hangs in the scene has each corner moved by up to this share of its side.
TILT = 0.12


@dataclass(frozen=True)
class Region:
    """A patch has a `share` of the area, or `sides` in pixels, or the form of a `picture`, or is the data's `screen`.

    `picture` is a PNG in base64, so that a stored run needs no other file. No `channels` means all. A video has
    the same region in every frame.
    """

    share: float | None = None
    sides: tuple[int, ...] | None = None
    picture: str | None = None
    screen: bool = False
    place: Place = "random"
    channels: tuple[int, ...] = ()
    seed: int = 0

    @property
    def is_patch(self) -> bool:
        return bool(self.share or self.sides or self.picture or self.screen)

    def masks(self, packing: Packing, rows: Sequence[int], device: torch.device) -> Tensor:
        """Return which values of each packed sample are free."""
        shapes = [packing.shapes[kind] for kind in packing.shape_of_row.tolist()]
        frames = (
            self.on_channels(self.area(shape[-3:], row), shape[-3:]) for shape, row in zip(shapes, rows, strict=True)
        )
        return pack([frame.expand(shape) for frame, shape in zip(frames, shapes, strict=True)], device)[0]

    def on_channels(self, area: Tensor, shape: Shape) -> Tensor:
        chosen = torch.isin(torch.arange(shape[0]), torch.tensor(self.channels or range(shape[0])))
        return chosen[:, None, None].to(area.device) & area

    def area(self, shape: Shape, row: int) -> Tensor:
        """Return the free pixels of a patch that is no screen. A random place depends on the seed and the row alone."""
        if self.picture:
            with Image.open(io.BytesIO(base64.b64decode(self.picture))) as picture:
                return torch.from_numpy(np.array(picture.resize((shape[2], shape[1]), Image.Resampling.NEAREST)))
        area = torch.zeros(shape[1:], dtype=torch.bool)
        if self.place == "border":
            width, area = border_width(shape[1], shape[2], self.share or 1), ~area
            area[width : shape[1] - width, width : shape[2] - width] = False
            return area
        area[self.window(shape, row)] = True
        return area

    def window(self, shape: Shape, row: int) -> Window:
        whole = np.array(shape[1:])
        sides = np.array(self.sides or np.floor(whole * math.sqrt(self.share or 1) + 1e-9), int)
        room = whole - sides
        usual = {
            "centre": room // 2,
            "corner": 0 * room,
            "random": stream(self.seed, "patch", row).integers(room.clip(0) + 1),
        }
        start = usual[self.place] if isinstance(self.place, str) else np.array(self.place)
        if (sides < 1).any() or (room < 0).any() or (start > room).any():
            at = "" if isinstance(self.place, str) else f" at row {start[0]}, column {start[1]}"
            raise InputError(
                f"A patch of {sides[0]} by {sides[1]} pixels{at} does not fit an image of {whole[0]} by {whole[1]}. "
                "Change its size or its place."
            )
        top, left = start.tolist()
        return slice(top, top + int(sides[0])), slice(left, left + int(sides[1]))

    def upright(self, shape: Shape, row: int) -> Screen:
        down, across = self.window(shape, row)
        return Screen(
            np.array(
                [
                    [across.start, down.start],
                    [across.stop, down.start],
                    [across.stop, down.stop],
                    [across.start, down.stop],
                ],
                float,
            )
        )

    def hung(self, shape: Shape, row: int) -> Screen:
        """Return the patch as a surface that is seen at a random slant, with its area unchanged."""
        down, across = self.window(shape, row)
        sides = np.array([across.stop - across.start, down.stop - down.start])
        corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2 + stream(self.seed, "tilt", row).uniform(
            -TILT, TILT, (4, 2)
        )
        x, y = corners.T
        corners /= np.sqrt((x * np.roll(y, -1) - y * np.roll(x, -1)).sum() / 2)
        return Screen(corners * sides + sides / 2 + [across.start, down.start])


def border_width(height: int, width: int, share: float) -> int:
    """Return the thickest border that covers no more than `share` of a picture."""
    return math.floor((height + width - math.sqrt((height + width) ** 2 - 4 * share * height * width)) / 4 + 1e-9)


def any_along(mask: Tensor, axis: int) -> Tensor:
    """On a CPU, the largest byte is found many times sooner than by `any`."""
    return mask.view(torch.uint8).amax(axis).view(torch.bool)


def window_of(area: Tensor) -> Window:
    """Return the smallest rectangle round the true pixels of (H, W). It is empty if there are none."""
    rows, columns = (torch.where(any_along(area, axis))[0].tolist() for axis in (1, 0))
    return (slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)) if rows else (slice(0, 0), slice(0, 0))


def as_png(values: Tensor, area: Tensor | None = None) -> bytes:
    """Encode (C, H, W) in [0, 1], clear outside `area`. Channels that are no colours stand side by side in grey."""
    planes = values if len(values) == 3 else torch.cat(list(values), 1)[None]
    if area is not None and not area.all():
        planes = torch.cat([planes, area.repeat(1, planes.shape[2] // area.shape[1])[None].to(planes)])
    as_picture(planes.detach().cpu().numpy()).save(file := io.BytesIO(), "png")
    return file.getvalue()
