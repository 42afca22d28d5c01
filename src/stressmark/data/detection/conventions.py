"""The ways in which four numbers describe a box. One is declared, and the others serve only to notice a mistake."""

from typing import get_args

import numpy as np
from numpy.typing import NDArray

from stressmark.core.boxes import Floats
from stressmark.core.errors import InputError
from stressmark.core.plurals import agreeing, counted
from stressmark.core.results import Finding, warning
from stressmark.data.spec import BoxFormat

_SPILL = 0.02
_SUSPECT_SHARE = 0.1
_CONCLUSIVE_COUNT = 10
_LARGEST_FRACTION = 2


def is_normalized(box_format: str) -> bool:
    return box_format.startswith("normalized_")


def to_corners(numbers: Floats, box_format: str, sizes: Floats | None = None) -> Floats:
    """Return x1, y1, x2, y2. `sizes` holds each box's image's height and width, and turns fractions into pixels."""
    first, second = numbers[:, :2], numbers[:, 2:]
    corners: Floats = np.hstack(
        {
            "xywh": (first, first + second),
            "xyxy": (first, second),
            "cxcywh": (first - second / 2, first + second / 2),
            "yxyx": (first[:, ::-1], second[:, ::-1]),
        }[box_format.removeprefix("normalized_")]
    )
    return corners * sizes[:, [1, 0, 1, 0]] if is_normalized(box_format) and sizes is not None else corners


def check_convention(
    numbers: Floats, sizes: Floats, declared: str | None, usual: str, setting: str = "--box-format"
) -> list[Finding]:
    """Notice boxes that fit their images far better in another format. Sizes that are not known are NaN.

    Clear cases are refused, unless the user declared the format: some data sets do let many boxes leave the image.
    """
    box_format = declared or usual
    if not len(numbers):
        return []
    are_small = np.abs(numbers).max(1) <= _LARGEST_FRACTION
    normalized = is_normalized(box_format)
    wrong_unit = are_small.mean() < 0.5 if normalized else are_small.all() and (numbers % 1).any()
    family = [one for one in get_args(BoxFormat) if is_normalized(one) == (normalized != wrong_unit)]
    misfits = {one: int(_misfits(numbers, sizes, one).sum()) for one in family}
    best = min(family, key=lambda one: (misfits[one], one.split("_")[-1] != box_format.split("_")[-1]))
    fix = f"If they are {best}, give {setting} {best}."
    if wrong_unit:
        unit = "pixels" if normalized else "fractions of the image"
        raise InputError(f"the boxes were read as {box_format}, but look like {unit}, as in {_shown(numbers)}. {fix}")
    count = misfits[box_format]
    if count >= _SUSPECT_SHARE * len(numbers) and misfits[best] <= _SUSPECT_SHARE * count:
        message = (
            f"{count:,} of {counted(len(numbers), 'box', 'boxes')} "
            f"{agreeing(count, 'is inverted or leaves its', 'are inverted or leave their')} image when read as "
            f"{box_format}, such as {_shown(numbers[_misfits(numbers, sizes, box_format)])}, but {misfits[best]:,} as "
            f"{best}. {fix}"
        )
        if count >= _CONCLUSIVE_COUNT and (not declared or _are_mostly_inverted(numbers, box_format)):
            raise InputError(message if declared else f"{message} To keep them, give {setting} {box_format}.")
        return [warning("box_format", message)]
    # Corners of small objects near the top left stay inside the image when they are taken for sizes.
    could_be_corners = len(numbers) >= 2 * _CONCLUSIVE_COUNT and (numbers[:, 2:] > numbers[:, :2]).all()
    if not declared and box_format == "xywh" and could_be_corners and not misfits["xyxy"]:
        message = "The boxes were read as xywh, but each one's last two numbers exceed its first two, as corners do."
        return [warning("box_format", f"{message} Say which they are: {setting} xyxy, or {setting} xywh.")]
    return []


def _misfits(numbers: Floats, sizes: Floats, box_format: str) -> NDArray[np.bool_]:
    corners = to_corners(numbers, box_format)
    shares = corners if is_normalized(box_format) else corners / sizes[:, [1, 0, 1, 0]]
    is_inverted = (corners[:, 2:] < corners[:, :2]).any(1)
    return np.asarray(is_inverted | ((shares < -_SPILL) | (shares > 1 + _SPILL)).any(1))


def _are_mostly_inverted(numbers: Floats, box_format: str) -> bool:
    corners = to_corners(numbers, box_format)
    return bool((corners[:, 2:] < corners[:, :2]).any(1).mean() > 0.5)


def _shown(numbers: Floats) -> str:
    return f"[{', '.join(f'{number:g}' for number in numbers[0])}]"
