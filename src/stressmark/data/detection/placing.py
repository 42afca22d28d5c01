"""Annotations, brought into the frame of the image as it is read."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stressmark.core.boxes import Annotation, Boxes, Floats
from stressmark.core.errors import InputError, listed
from stressmark.core.plurals import counted
from stressmark.core.results import Finding, note, warning
from stressmark.data.detection.screens import clockwise
from stressmark.data.images import QUARTER_TURNS
from stressmark.data.source import UPRIGHT

Size = tuple[int, int]

# For each EXIF orientation: whether x and y are mirrored, after a quarter turn has swapped them.
_MIRRORED = {2: (1, 0), 3: (1, 1), 4: (0, 1), 5: (0, 0), 6: (1, 0), 7: (1, 1), 8: (0, 1)}
_REMARKS = {
    "boxes_turned": (note, "had boxes from before the EXIF rotation, which were turned too"),
    "boxes_upright": (warning, "had an EXIF rotation, and the boxes were taken to be drawn on the upright image"),
    "boxes_scaled": (warning, "had another size than the annotations say, so the boxes were scaled to fit"),
    "boxes_clipped": (note, "had boxes that reach outside, which were clipped"),
    "boxes_dropped": (warning, "had boxes that are empty, inverted or wholly outside, which were left out"),
    "no_objects": (note, "had no objects, so whatever is detected there is false"),
}


class Placer:
    """Fits one annotation after another, and keeps count of what that took."""

    def __init__(self) -> None:
        self._samples: defaultdict[str, list[str]] = defaultdict(list)

    def findings(self) -> list[Finding]:
        return [
            level(code, f"{counted(len(samples), 'image')} {text}: {listed(samples, most=3)}.")
            for code, (level, text) in _REMARKS.items()
            if (samples := self._samples.get(code))
        ]

    def framed(self, given: Annotation, sample: str, size: Size, stated: Size | None, orientation: int) -> Annotation:
        """`size` is that of the upright image, and `stated` is what the annotation file says."""
        is_decided = stated is not None and orientation in QUARTER_TURNS and size[0] != size[1]
        if is_decided and stated == size[::-1]:
            self._samples["boxes_turned"].append(sample)
            return _moved(given, lambda points: _turned(points, orientation, size))
        if orientation != UPRIGHT and not is_decided:
            self._samples["boxes_upright"].append(sample)
        if stated in (None, size):
            return given
        assert stated is not None
        down, across = size[0] / stated[0], size[1] / stated[1]
        if abs(down - across) > max(down, across, 1) * (1 / stated[0] + 1 / stated[1]):
            raise InputError(
                f"{sample} is {size[1]} by {size[0]} pixels, but its annotation is for {stated[1]} by {stated[0]}. "
                "Use the image that was annotated, or mend the width and height."
            )
        self._samples["boxes_scaled"].append(sample)
        return _moved(given, lambda points: points * [across, down])

    def clipped(self, given: Annotation, sample: str, size: Size) -> Annotation:
        if (screen := given.screen) is not None:
            if (screen.corners.max(0) <= 0).any() or (screen.corners.min(0) >= size[::-1]).any():
                raise InputError(f"the screen of {sample} lies wholly outside the image. Give its corners in pixels.")
            if np.ptp(screen.corners, axis=0).max() <= 1:
                raise InputError(f"the screen of {sample} is no larger than a pixel. Give its corners in pixels.")
            if screen.visible is not None and screen.visible.shape != size:
                raise InputError(f"the mask of {sample} has another size than the image. Use the one made for it.")
        printed = None if given.printed is None else self._inside(given.printed, sample, size)
        boxes = self._inside(given.boxes, sample, size)
        if given.complete and not len(boxes):
            self._samples["no_objects"].append(sample)
        return replace(given, boxes=boxes, printed=printed)

    def _inside(self, boxes: Boxes, sample: str, size: Size) -> Boxes:
        corners = boxes.corners.clip(0, [size[1], size[0]] * 2)
        kept = np.asarray((corners[:, 2:] > corners[:, :2]).all(1))
        if not kept.all():
            self._samples["boxes_dropped"].append(sample)
        if (np.abs(corners - boxes.corners)[kept] > 1).any():
            self._samples["boxes_clipped"].append(sample)
        return replace(boxes, corners=corners)[kept]


def _turned(points: Floats, orientation: int, size: Size) -> Floats:
    points = points[:, ::-1] if orientation in QUARTER_TURNS else points
    return np.where(_MIRRORED[orientation], size[::-1] - points, points)


def _moved(given: Annotation, move: Callable[[Floats], Floats]) -> Annotation:
    def moved(boxes: Boxes) -> Boxes:
        ends = move(boxes.corners.reshape(-1, 2)).reshape(-1, 2, 2)
        # Sorting would mend an inverted box in silence, so such a box is made empty.
        is_sound = (boxes.corners[:, 2:] > boxes.corners[:, :2]).all(1, keepdims=True)
        return replace(boxes, corners=np.sort(ends, 1).reshape(-1, 4) * is_sound)

    screen = given.screen and replace(given.screen, corners=clockwise(move(given.screen.corners)))
    printed = None if given.printed is None else moved(given.printed)
    return replace(given, boxes=moved(given.boxes), screen=screen, printed=printed)
