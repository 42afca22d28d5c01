"""Saved detections, in the form of COCO's results: a record for each box."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from stressmark.core.boxes import Boxes, Floats
from stressmark.core.documents import json_faults
from stressmark.core.errors import InputError, listed
from stressmark.core.files import read_text
from stressmark.core.plurals import agreeing, counted
from stressmark.core.results import Finding, note, warning
from stressmark.data.detection.coco import CocoFile, ImageId, image_key
from stressmark.data.detection.conventions import check_convention, is_normalized, to_corners
from stressmark.data.reading_errors import naming

_FORM = 'Write a list of {"image_id": 1, "category_id": 1, "bbox": [x, y, width, height], "score": 0.9}.'
_KEYS = ("image_id", "category_id", "bbox", "score")
_LARGEST_CLASS = 2**53


@dataclass(frozen=True)
class Reading:
    """What the numbers mean. Each is None unless the user declared it."""

    box_format: str | None = None
    classes: Literal["ids", "positions"] | None = None
    offset: int | None = None

    @property
    def format(self) -> str:
        return self.box_format or "xywh"


@dataclass(frozen=True)
class Predictions:
    """A row for each box, as written. `images` are places in the truth's list of images."""

    path: Path
    truth: CocoFile
    images: NDArray[np.int64]
    numbers: Floats
    classes: NDArray[np.int64]
    scores: Floats
    findings: list[Finding]

    def of_images(self, places: NDArray[np.int64]) -> "Predictions":
        rows = np.isin(self.images, places)
        return replace(self, **{name: getattr(self, name)[rows] for name in ("images", "numbers", "classes", "scores")})

    def boxes(self, reading: Reading) -> list[Boxes]:
        """Return the boxes of each of the truth's images, with the truth's category ids."""
        whole = Boxes.of(to_corners(self.numbers, reading.format, self._sizes()), self._labels(reading), self.scores)
        counts = np.bincount(self.images, minlength=len(self.truth.image_ids))
        return [whole[rows] for rows in np.split(np.argsort(self.images, kind="stable"), counts.cumsum()[:-1])]

    def check_boxes(self, reading: Reading) -> list[Finding]:
        sizes = self._sizes()
        with naming(str(self.path)):
            findings = check_convention(self.numbers, sizes, reading.box_format, "xywh", "--predicted-box-format")
        if is_normalized(reading.format) and np.isnan(sizes).any():
            raise InputError(
                f'{self.truth.path}: the predictions are fractions, so give each image "width" and "height".'
            )
        corners = to_corners(self.numbers, reading.format)
        if not findings and (inverted := int((corners[:, 2:] < corners[:, :2]).any(1).sum())):
            message = (
                f"{counted(inverted, 'predicted box has', 'predicted boxes have')} a negative width or height, and "
                f"{agreeing(inverted, 'counts', 'count')} as wrong."
            )
            findings.append(warning("inverted_boxes", f"{message} Check --predicted-box-format."))
        return [*self.findings, *findings]

    def check_classes(self, reading: Reading) -> list[Finding]:
        known = self._categories()
        strange = ~np.isin(self._labels(reading), known)
        if not strange.any() or not len(known):
            return []
        message = (
            f"{strange.sum():,} of {counted(len(strange), 'prediction')} {agreeing(strange.sum(), 'has', 'have')} a "
            f"class that the truth does not list: {listed(np.unique(self.classes[strange]))}. Its category ids are "
            f"{listed(known)}."
        )
        fix = "If the detector numbers its classes otherwise, give --class-offset N or --predicted-classes positions."
        if strange.all() and (reading.classes, reading.offset) == (None, None):
            raise InputError(f"{self.path}: {message} {fix} To keep them, give --class-offset 0.")
        return [warning("unknown_classes", f"{message} They count in the rates, but in no class's AP. {fix}")]

    def _labels(self, reading: Reading) -> NDArray[np.int64]:
        labels, known = self.classes - (reading.offset or 0), self._categories()
        if reading.classes != "positions" or not len(known):
            return labels
        # A place outside the list keeps its distance from the list's end, and so can be no category.
        inside = labels.clip(0, len(known) - 1)
        return np.asarray(known[inside] + labels - inside)

    def _categories(self) -> NDArray[np.int64]:
        used = [boxes.labels for boxes in self.truth.boxes.values()]
        return np.unique(np.concatenate([np.array(list(self.truth.names), np.int64), *used]))

    def _sizes(self) -> Floats:
        sizes = [self.truth.sizes[image] or (np.nan, np.nan) for image in self.truth.image_ids]
        return np.array(sizes, np.float64)[self.images]


def read_predictions(path: Path, truth: CocoFile) -> Predictions:
    """Read a JSON list, JSON lines, or a COCO file whose annotations have scores."""
    records = _records(path)
    table = np.array([_values(record, path, place) for place, record in enumerate(records)]).reshape(-1, 6)
    if len(outside := np.flatnonzero((table[:, 5] < 0) | (table[:, 5] > 1 + 1e-6))):
        raise InputError(
            f"{path}: prediction {outside[0] + 1} has the score {table[outside[0], 5]:g}. Write scores from 0 to 1."
        )
    given = [image_key(record["image_id"]) for record in records]
    images = _places(given, truth)
    kept, strangers = images >= 0, list(dict.fromkeys(one for one, at in zip(given, images, strict=True) if at < 0))
    findings = list(_about(images[kept], table[kept, 5], len(truth.image_ids)))
    if strangers:
        message = (
            f"{(~kept).sum():,} of {counted(len(kept), 'prediction')} "
            f"{agreeing((~kept).sum(), 'is for an image', 'are for images')} that {truth.path.name} does not list: "
            f"{listed(strangers)}. Its ids are {listed(truth.image_ids)}."
        )
        if not kept.any():
            raise InputError(f"{path}: {message} Check that the two files belong together.")
        fix = "They were left out. If those images have no objects, list them, so that these count as errors."
        findings.append(warning("unmatched_predictions", f"{message} {fix}"))
    table = table[kept]
    return Predictions(path, truth, images[kept], table[:, :4], table[:, 4].astype(np.int64), table[:, 5], findings)


def _records(path: Path) -> list[Any]:
    text = read_text(path, "the file of predictions")
    decoder, values, at = json.JSONDecoder(), [], 0
    with json_faults(path, _FORM):
        while at < len(text):
            if text[at].isspace():
                at += 1
            else:
                value, at = decoder.raw_decode(text, at)
                values.append(value)
    if not values:
        raise InputError(f"{path}: the file is empty. If nothing was detected, write [].")
    if isinstance(values[0], dict) and isinstance(values[0].get("annotations"), list) and len(values) == 1:
        values = [values[0]["annotations"]]
    return [record for value in values for record in (value if isinstance(value, list) else [value])]


def _values(record: Any, path: Path, place: int) -> list[float]:
    """Return the box's four numbers, the class and the score."""
    where = f"{path}: prediction {place + 1}"
    if not isinstance(record, dict):
        raise InputError(f"{where} is {record!r:.60}. {_FORM}")
    if absent := [key for key in _KEYS if record.get(key) is None]:
        swapped = " Check that this is not the truth." if absent == ["score"] else ""
        raise InputError(f'{where} has no "{absent[0]}".{swapped} {_FORM}')
    try:
        row = [*map(float, record["bbox"]), float(record["category_id"]), float(record["score"])]
        whole = len(row) == 6 and row[4].is_integer() and abs(row[4]) < _LARGEST_CLASS
        if whole and isinstance(record["bbox"], list) and all(map(math.isfinite, row)):
            return row
    except (TypeError, ValueError, OverflowError):
        pass
    found = {key: record[key] for key in _KEYS[1:]}
    raise InputError(f"{where} has {found!s:.140}. Give a whole class, four finite numbers and a finite score.")


def _places(given: list[ImageId], truth: CocoFile) -> NDArray[np.int64]:
    """Return each image's place in the truth, or -1. Some tools write the file's name for its id."""
    by_id = {image: place for place, image in enumerate(truth.image_ids)}
    files = [PurePosixPath(truth.file_names[image]) for image in truth.image_ids]
    by_name = (
        {image_key(name): place for place, name in enumerate(names)}
        for names in (files, (file.name for file in files), (file.stem for file in files))
    )
    wanted = set(given)
    whole = (places for places in (by_id, *by_name) if len(places) == len(by_id) and wanted <= places.keys())
    places = next(whole, by_id)
    return np.array([places.get(image, -1) for image in given], np.int64)


def _about(images: NDArray[np.int64], scores: Floats, count: int) -> Iterator[Finding]:
    if bare := count - len(np.unique(images)):
        message = (
            f"{bare:,} of {counted(count, 'image')} "
            f"{agreeing(bare, 'has no prediction, so its', 'have no prediction, so their')} objects count as missed."
        )
        yield (warning if 2 * bare > count else note)("no_predictions", f"{message} Check that the detector saw them.")
    if len(scores) > 1 and not np.ptp(scores):
        message = "Every prediction has the same score, so AP depends on their order. Save the detector's confidences."
        yield warning("same_scores", message)
