"""Between our tracks and Armory's labels of a video. Frames count from 0."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stressmark.core.boxes import Boxes
from stressmark.core.errors import InputError
from stressmark.core.plain import as_array
from stressmark.core.tracks import Tracks

COLUMNS = "frame, id, left, top, width, height, score, class, visibility"


def as_tracks(video: Any) -> Tracks:
    """Take one object's `{"boxes": (F, 4)}`, or many objects as rows of `COLUMNS` or as COCO's dicts."""
    try:
        if isinstance(video, Mapping):
            return Tracks.single(_with_columns(video["boxes"], 4))
        rows = _with_columns([_row(one) if isinstance(one, Mapping) else as_array(one) for one in video], 9)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f'Give each video as {{"boxes": (F, 4)}}, as rows of {COLUMNS}, or as dicts with image_id, object_id, '
            f"bbox and category_id. {video!r:.60} is none of these."
        ) from error
    numbers = rows[:, [0, 1, 7]]
    if not np.isfinite(numbers).all() or (numbers % 1).any() or (rows[:, 0] < 0).any():
        raise InputError("A track's frame, id and class must be whole numbers, and frames count from 0.")
    if len(np.unique(numbers, axis=0)) < len(rows):
        raise InputError("An id has two boxes in one frame. Give each object an id of its own.")
    frames = [rows[rows[:, 0] == at] for at in range(int(rows[:, 0].max(initial=-1)) + 1)]
    boxes = [Boxes.of(np.hstack([one[:, 2:4], one[:, 2:4] + one[:, 4:6]]), one[:, 7], one[:, 6]) for one in frames]
    return Tracks(boxes, [one[:, 1].astype(np.int64) for one in frames])


def as_labels(tracks: Tracks, *, single: bool, coco_format: bool) -> Any:
    """Armory's forms cannot mark a box that is not scored, so those are left out."""
    if single:
        return {"boxes": tracks.path()}
    rows = [
        [at, own, *corners[:2], *(corners[2:] - corners[:2]), score, label, 1]
        for at, (boxes, ids) in enumerate(zip(tracks.boxes, tracks.ids, strict=True))
        for own, corners, score, label, crowd in zip(
            ids, boxes.corners, boxes.scores, boxes.labels, boxes.crowd, strict=True
        )
        if not crowd
    ]
    table = _with_columns(rows, 9)
    return list(map(_record, table.tolist())) if coco_format else table


def _with_columns(rows: Any, count: int) -> np.ndarray:
    table = np.asarray(as_array(rows), np.float64)
    if table.size and table.shape[1:] != (count,):
        raise ValueError(table.shape)
    return table.reshape(-1, count)


def _row(record: Mapping[str, Any]) -> list[Any]:
    return [record["image_id"], record["object_id"], *record["bbox"], record.get("score", 1), record["category_id"], 1]


def _record(row: list[float]) -> dict[str, Any]:
    numbers = {"image_id": int(row[0]), "object_id": int(row[1]), "category_id": int(row[7])}
    return numbers | {"bbox": row[2:6], "score": row[6], "visibility": row[8]}
