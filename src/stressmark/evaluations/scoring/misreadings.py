"""Notices saved boxes that fit the truth far better when they are read in another way."""

from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

import numpy as np

from stressmark.core.errors import InputError
from stressmark.core.results import Finding, warning
from stressmark.data.detection.conventions import is_normalized
from stressmark.data.detection.predictions import Predictions, Reading
from stressmark.data.spec import BoxFormat
from stressmark.tasks.detection.matching import Comparison
from stressmark.tasks.detection.ranking import Indices

IMAGES_TRIED = 200
# Another reading must give this many times the mAP, and this much more.
FAR_BETTER, LEAST_GAIN = 2.0, 0.1


def check_reading(saved: Predictions, reading: Reading) -> list[Finding]:
    """Refuse a likely mistake, unless the user declared that very setting: an attacked detector may be that wrong."""
    findings = saved.check_boxes(reading)
    rows = np.unique(saved.images)[:IMAGES_TRIED]
    some = saved.of_images(rows)
    given = _fit(some, reading, rows)
    enough = max(FAR_BETTER * given, given + LEAST_GAIN)
    others = _others(reading) if enough <= 1 else ()
    fit, best = max(((_fit(some, one, rows), one) for one in others), key=lambda pair: pair[0], default=(0, reading))
    if fit < enough:
        for shift in (1, -1) if enough <= 1 else ():
            if (fit := _fit(some, reading, rows, shift)) >= enough:
                raise InputError(
                    f"{saved.path}: mAP at IoU 0.5 is {given:.1%} as read, but {fit:.1%} if each box is given to the "
                    f"{'next' if shift > 0 else 'previous'} image. Write the ids that {saved.truth.path.name} has."
                )
        return [*findings, *saved.check_classes(reading)]

    gain = f"mAP at IoU 0.5 is {given:.1%} as read, but {fit:.1%} with"
    if best.box_format != reading.box_format:
        code, declared = "box_format", reading.box_format is not None
        fix, keep = (f"--predicted-box-format {one.format}" for one in (best, reading))
    else:
        code, declared = "class_ids", (reading.classes, reading.offset) != (None, None)
        fix, keep = (
            f"--predicted-classes {one.classes or 'ids'} --class-offset {one.offset or 0}" for one in (best, reading)
        )
    if not declared:
        raise InputError(f"{saved.path}: {gain} {fix}. Give that, or {keep} if the file is right as read.")
    return [*findings, *saved.check_classes(reading), warning(code, f"The {gain} {fix}. Check which is meant.")]


def _others(reading: Reading) -> Iterator[Reading]:
    for box_format in get_args(BoxFormat):
        if is_normalized(box_format) == is_normalized(reading.format):
            yield replace(reading, box_format=box_format)
    for offset in (0, 1, -1):
        yield replace(reading, classes="ids", offset=offset)
    for offset in (0, 1):
        yield replace(reading, classes="positions", offset=offset)


def _fit(saved: Predictions, reading: Reading, rows: Indices, shift: int = 0) -> float:
    truth, predicted = list(saved.truth.boxes.values()), saved.boxes(reading)
    moved = [truth[(row + shift) % len(truth)] for row in rows]
    return float(np.nan_to_num(Comparison(moved, [predicted[row] for row in rows]).coco_ranking(0.5).mean()[0]))
