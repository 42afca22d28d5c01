"""Images for a detector at another size: nothing is cropped, and the annotations follow."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from stressmark.core.boxes import Annotation
from stressmark.core.results import note
from stressmark.data.resizing import resized, smoothly_resized
from stressmark.data.selection import Selection
from stressmark.data.source import Shape


def with_shorter_side(data: Selection, side: int) -> Selection:
    if all(min(shape[1:]) == side for shape in data.shapes):
        return data
    resize = partial(_resize, side, data.low, data.high, list(data.modalities.get("depth", ())))
    scaled = resized(data, resize, partial(_sides, side), f"shorter side {side}")
    shapes = dict(zip(data.rows.tolist(), data.shapes, strict=True))
    return replace(
        scaled,
        annotations={row: _scaled(one, shapes[row][1:], side) for row, one in data.annotations.items()},
        findings=[*data.findings, note("resized", f"Images were resized to a shorter side of {side} pixels.")],
    )


def _sides(side: int, sides: Sequence[int]) -> Shape:
    return tuple(round(side * length / min(sides)) for length in sides)


def _resize(side: int, low: float, high: float, depth: list[int], batch: Tensor) -> Tensor:
    if (sides := _sides(side, batch.shape[2:])) == batch.shape[2:]:
        return batch
    result = smoothly_resized(batch, sides, low, high)
    if depth:
        # A blend of two depths is a surface that is not there, and a blend of packed bytes is no depth at all.
        result[:, depth] = functional.interpolate(batch[:, depth], sides, mode="nearest-exact")
    return result


def _scaled(one: Annotation, before: Shape, side: int) -> Annotation:
    after = _sides(side, before)
    across, down = after[1] / before[1], after[0] / before[0]
    if screen := one.screen:
        visible = screen.visible
        if visible is not None:
            mask = torch.tensor(visible, dtype=torch.float32)[None, None]
            visible = functional.interpolate(mask, after, mode="nearest-exact")[0, 0].bool().numpy()
        screen = replace(screen, corners=screen.corners * [across, down], visible=visible)
    boxes, printed = (None if part is None else part.scaled(across, down) for part in (one.boxes, one.printed))
    assert boxes is not None
    # Round-off could put an edge a hair outside.
    boxes = replace(boxes, corners=boxes.corners.clip(0, [after[1], after[0]] * 2))
    return replace(one, boxes=boxes, screen=screen, printed=printed)
