"""Files of tracks: MOTChallenge's rows for many objects, and OTB's box on each line for one."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stressmark.core.boxes import Boxes, Floats
from stressmark.core.errors import InputError
from stressmark.core.files import read_text
from stressmark.core.limits import TRACKED_FRAMES
from stressmark.core.plurals import counted
from stressmark.core.results import Finding, note, warning
from stressmark.core.tracks import Tracks
from stressmark.data.detection.conventions import is_normalized, to_corners
from stressmark.data.spelling import Speller
from stressmark.data.tracking.numbers import Table, read_table

PEDESTRIAN = 1
FRAME, ID, BOX, FLAG, CLASS = 0, 1, slice(2, 6), 6, 7
# A person on a vehicle, a static person, a distractor and a reflection. MOT20 adds vehicles without a motor.
DISTRACTORS, MOT20_DISTRACTORS = (2, 7, 8, 12), (2, 6, 7, 8, 12)
ROW = "frame, id, left, top, width, height"
# Column names that belong to another format than the usual one.
_FORMAT_OF_NAME = {r"x_?(2|max)|right": "xyxy", r"cx|xc|x_?cent(er|re)|cent(er|re)_?x": "cxcywh"}


@dataclass(frozen=True)
class Truth:
    """`tracks` have the file's own class ids, which `names` explains. `unscored` counts boxes that are no objects.

    It is `like_corners` if it was read as xywh for want of a stated format, and looks like xyxy.
    """

    tracks: Tracks
    single: bool
    names: Mapping[int, str] = field(default_factory=dict)
    unscored: int = 0
    like_corners: bool = False


def read_truth(
    file: Path | Table, box_format: str | None = None, *, classes: Mapping[int, str] | None = None, video: str = ""
) -> Truth:
    """Four columns are one object, and more are many. With `classes`, only those are read, and the flag is unused."""
    table = file if isinstance(file, Table) else read_table(file, "the ground truth")
    path = table.path
    if table.values.shape[1] == 4:
        box_format = box_format or ("xyxy" if path.name.lower() == "gt_boxes.npy" else None)
        return Truth(read_single(table, box_format), True, like_corners=not box_format and _like_corners(table.values))
    table = _rows(table)
    count, values = len(table.values), table.values
    stated = _class_column(table)
    labels = np.full(count, PEDESTRIAN) if stated is None else stated
    if classes:
        kept = np.isin(labels, list(classes))
        table = table._replace(values=values[kept], lines=table.lines[kept])
        return Truth(_tracks(table, box_format, labels[kept]), False, classes, int((~kept).sum()))
    is_marked = values[:, FLAG] != 0 if values.shape[1] > FLAG else np.ones(count, bool)
    if names := _listed_classes(path):
        table.refuse(~np.isin(labels, list(names)), "labels.txt does not list this class. Give it a line there.")
        is_object, excuses = is_marked, np.zeros(count, bool)
    else:
        is_object = is_marked & (labels == PEDESTRIAN)
        excuses = np.isin(labels, MOT20_DISTRACTORS if video.upper().startswith("MOT20") else DISTRACTORS)
        labels, names = np.full(count, PEDESTRIAN), {PEDESTRIAN: "pedestrian"}
    tracks = _tracks(table, box_format, labels, (is_object | excuses).astype(float), ~is_object)
    return Truth(tracks, False, names, int((~is_object).sum()), not box_format and _like_corners(values[:, BOX]))


def about_truths(truths: Sequence[Truth]) -> Iterator[Finding]:
    if count := sum(one.unscored for one in truths):
        message = (
            f"{counted(count, 'true box is a distractor', 'true boxes are distractors')}, flagged 0 or of a class "
            "that is not tracked."
        )
        yield note("unscored_boxes", f"{message} They are not scored.")
    if truths and all(one.like_corners for one in truths):
        message = (
            "The true boxes were read as xywh, but every width exceeds its left and every height its top, as with "
            "corners. Those would overlap more than they should. Give --box-format xyxy, or xywh if that is right."
        )
        yield warning("truth_format", message)


def _like_corners(numbers: Floats) -> bool:
    # At the origin, both readings give the same box.
    known = numbers[np.isfinite(numbers).all(1) & (numbers[:, :2] > 0).any(1)]
    return bool(len(known) and (known[:, 2:] > known[:, :2]).all())


def read_predicted(path: Path, truth: Truth, box_format: str | None = None) -> Tracks:
    """Read a tracker's output, in the form that goes with `truth`."""
    table = read_table(path, "the tracker's output")
    if truth.single:
        return read_single(table, box_format)
    table = _rows(table)
    stated = _class_column(table)
    if stated is None and len(truth.names) > 1 and len(table.values):
        raise InputError(f"{path}: the truth has several classes. Give each row's class as its eighth number.")
    if stated is not None and truth.names and not np.isin(stated, list(truth.names)).any():
        known = ", ".join(f"{label} ({name})" for label, name in truth.names.items())
        raise InputError(f"{path}: no row has a class of the truth: {known}. Make the eighth number that, or -1.")
    return _tracks(table, box_format, np.full(len(table.values), min(truth.names)) if stated is None else stated)


def read_single(table: Table, box_format: str | None) -> Tracks:
    """NaN, or a box without area, says that the frame has no box."""
    table.by_frame().refuse_other_order(r"^(x|left)", "left, top, width, height")
    if len(table.values) and table.values.shape[1] != 4 and not np.isnan(table.values).all():
        raise InputError(
            f"{table.path}: a single object's file has 4 numbers on each line, and this has {table.values.shape[1]}. "
            "Give left, top, width, height for each frame."
        )
    values = table.values if table.values.shape[1] == 4 else np.full((len(table.values), 4), np.nan)
    is_known = np.isfinite(values)
    table.refuse(is_known.any(1) & ~is_known.all(1), "the box is not complete. Give 4 numbers, or NaN for all.")
    corners = _corners(table, values, box_format)
    return Tracks.single(np.where((corners[:, 2:] > corners[:, :2]).all(1, keepdims=True), corners, np.nan))


def _class_column(table: Table) -> NDArray[np.int64] | None:
    """MOT15 has a place in the world where later sets have the class, and trackers write -1 there."""
    if table.values.shape[1] <= CLASS or (table.values.shape[1] > 9 and (table.values[:, 8:10] != -1).any()):
        return None
    column = np.nan_to_num(table.values[:, CLASS], nan=-1)
    if (column <= 0).all():
        return None
    table.refuse(column % 1 != 0, "the eighth number is the class, and must be whole. Write -1 for none.")
    return column.astype(np.int64)


def _rows(table: Table) -> Table:
    table.refuse_other_order("frame", ROW)
    if not len(table.values):
        return table._replace(values=np.zeros((0, 6)))
    if table.values.shape[1] < 6:
        raise InputError(f"{table.path}: its rows have {table.values.shape[1]} numbers. For many objects, give {ROW}.")
    table.refuse(~np.isfinite(table.values[:, :6]).all(1), f"a number is missing or not finite. Give {ROW}.")
    frames, ids = table.values[:, FRAME], table.values[:, ID]
    table.refuse((frames % 1 != 0) | (ids % 1 != 0), f"the frame and the id must be whole numbers. Give {ROW}.")
    table.refuse(frames < 1, "frames count from 1. If this file counts from 0, add 1 to each frame.")
    table.refuse(frames > TRACKED_FRAMES, f"the frame is beyond {TRACKED_FRAMES:,}. Give its number, and not its time.")
    return table


def _tracks(
    table: Table,
    box_format: str | None,
    labels: NDArray[np.int64],
    scores: Floats | None = None,
    crowd: NDArray[np.bool_] | None = None,
) -> Tracks:
    boxes = Boxes.of(_corners(table, table.values[:, BOX], box_format), labels, scores, crowd)
    frames, ids = table.values[:, FRAME].astype(np.int64), table.values[:, ID].astype(np.int64)
    is_repeat = ~boxes.crowd
    is_repeat[np.unique(np.column_stack([frames, ids, labels, boxes.crowd]), axis=0, return_index=True)[1]] = False
    table.refuse(is_repeat, "this id has another box in the same frame. Give each object an id of its own.")
    order = np.argsort(frames, kind="stable")
    parts = np.split(order, frames[order].searchsorted(np.arange(1, frames.max(initial=0) + 1), "right"))[:-1]
    none = boxes[:0]
    return Tracks([boxes[rows] if len(rows) else none for rows in parts], [ids[rows] for rows in parts])


def _corners(table: Table, numbers: Floats, box_format: str | None) -> Floats:
    for names, implied in () if box_format else _FORMAT_OF_NAME.items():
        if name := next((one for one in table.header if re.fullmatch(f"(bb_|b?box_)?({names})", one)), None):
            raise InputError(
                f'{table.path}: it has a column "{name}", but boxes are read as left, top, width, height. Give '
                f"{implied} as --box-format for a truth, or as --predicted-box-format for a tracker's output."
            )
    if is_normalized(box_format := box_format or "xywh"):
        raise InputError(f"{table.path}: tracks are in pixels, and cannot be {box_format}. Convert the boxes.")
    known = numbers[np.isfinite(numbers).all(1)]
    if len(known) and np.abs(known).max() <= 1 and (known % 1).any():
        raise InputError(f"{table.path}: the boxes seem to be fractions of the frame. Give them in pixels.")
    corners = to_corners(numbers, box_format)
    # Minus one for all four is a common way to say that there is no box.
    is_inverted = (corners[:, 2:] < corners[:, :2]).any(1) & (numbers != -1).any(1)
    table.refuse(is_inverted, f"read as {box_format}, the box has a negative size. Mend it, or give its format.")
    return corners


def _listed_classes(truth: Path) -> dict[int, str]:
    """CVAT's export names the classes, from 1, in a file beside the truth."""
    if not (path := Speller().path(truth.parent, "labels.txt")).is_file() or path == truth:
        return {}
    return dict(enumerate(filter(None, map(str.strip, read_text(path, "the class names").split("\n"))), 1))
