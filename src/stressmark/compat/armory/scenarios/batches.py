"""Between our samples and Armory's batches: NumPy arrays with their channels last, in the data's own order."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stressmark.core.boxes import Annotation, Boxes
from stressmark.core.errors import InputError
from stressmark.core.plain import strict
from stressmark.core.tracks import Footage, Tracks
from stressmark.data.samples import Samples
from stressmark.data.selection import Selection
from stressmark.evaluations.replaying import as_batch, as_dict, channels_last
from stressmark.training.batches import Labelled, joined
from stressmark.training.detectors import Annotated

Batch = tuple[Any, Any]
RECORDS_AT_ONCE = 1024


class Batches:
    """One epoch of `(x, y)`. `next` goes round, as with Armory's generators, and `rows` are those of its last batch."""

    def __init__(self, data: Selection, batch_size: int, form: Callable[[Tracks], Any] | None = None) -> None:
        """`form` makes a video's labels of its tracks."""
        data.refuse_faults()
        self._form = form
        self.data, self.batch_size, self.size = data, batch_size, len(data.rows)
        self._order, self._given, self.rows = np.argsort(data.rows), 0, list[int]()

    def __len__(self) -> int:
        return math.ceil(self.size / self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        return map(self._batch, range(len(self)))

    def __next__(self) -> Batch:
        self._given += 1
        return self._batch((self._given - 1) % len(self))

    get_batch = __next__

    def screens(self) -> list[dict[str, Any]]:
        """Return Armory's metadata of the last batch, if each of its images, or each of its frames, has a screen."""
        if self.data.footage:
            videos = [_metadata(self.data.footage[row]()) for row in self.rows]
            return videos if all(videos) else []
        screens = [one.screen for one in map(self.data.annotations.get, self.rows) if one and one.screen]
        return [{"gs_coords": one.corners} for one in screens] if len(screens) == len(self.rows) else []

    def _batch(self, number: int) -> Batch:
        data, places = self.data, self._order[number * self.batch_size :][: self.batch_size]
        self.rows = data.rows[places].tolist()
        if data.footage and self._form:
            videos = [data.footage[row]() for row in self.rows]
            if any(one.truth is None for one in videos):
                raise InputError("A video has no truth, which a scenario's y needs. Give labelled videos.")
            return as_batch(list(map(_frames, videos))), as_videos(
                [self._form(one.truth) for one in videos if one.truth]
            )
        x = as_batch(list(map(channels_last, data.samples.read(self.rows))))
        if data.annotations:
            return x, [as_dict(data.annotations[row].boxes, predicted=False) for row in self.rows]
        if data.labels is None:
            return x, as_batch([data.transcripts.get(row) for row in self.rows])
        return x, data.labels[places]


def _frames(footage: Footage) -> np.ndarray:
    return np.stack([np.moveaxis(footage.frames.image(at), 0, -1) for at in range(len(footage.frames))])


def _metadata(footage: Footage) -> dict[str, Any]:
    frames = footage.frames
    if len(screens := [*filter(None, map(frames.screen, range(len(frames))))]) < len(frames):
        return {}
    whole = np.ones(frames.image(0).shape[1:], bool)
    masks = np.stack([whole if one.visible is None else one.visible for one in screens])[..., None]
    return {
        "gs_coords": np.stack([one.corners for one in screens]),
        "masks": np.broadcast_to(masks, (*masks.shape[:3], 3)),
    }


def as_videos(labels: list[Any]) -> Any:
    """Tables of one size are stacked, and dicts and lists of dicts stay a list."""
    return as_batch(labels) if isinstance(labels[0], np.ndarray) else labels


def as_objects(items: Sequence[Any]) -> np.ndarray:
    return np.fromiter(items, object, len(items))


def whole_set(data: Selection) -> Batch:
    """A detector's records come as the trainer holds them, and their labels as an array of dicts."""
    if not data.annotations:
        x, y = (np.concatenate(part) for part in zip(*Batches(data, RECORDS_AT_ONCE), strict=True))
        return x, y
    images, boxes = Annotated.of(data).scenes(torch.from_numpy(data.rows.argsort()), torch.device("cpu"))
    return as_batch(list(map(channels_last, images))), as_objects([as_dict(one, predicted=False) for one in boxes])


class Held(Samples):
    def __init__(self, samples: Mapping[int, Tensor]) -> None:
        self._samples = samples

    def __len__(self) -> int:
        return len(self._samples)

    def read(self, rows: Sequence[int]) -> list[Tensor]:
        return [self._samples[row].clone() for row in rows]


def as_samples(x: Iterable[Any]) -> list[Tensor]:
    samples = (torch.tensor(np.asarray(one, np.float32)) for one in x)
    return [one.movedim(-1, -3).contiguous() if one.ndim >= 3 else one for one in samples]


def as_classes(y: Any) -> np.ndarray:
    labels = np.asarray(y)
    return np.asarray(labels.argmax(1) if labels.ndim == 2 and labels.shape[1] > 1 else labels.ravel(), np.int64)


def as_boxes(image: Mapping[str, Any]) -> Boxes:
    return Boxes.of(*(image.get(key) for key in ("boxes", "labels", "scores", "is_crowd", "area")))  # type: ignore[arg-type]


def as_selection(like: Selection, x: Any, y: Any, rows: Sequence[int]) -> Selection:
    """Return a batch as data that is read `like` the config's. Its `rows` there give it screens, and its draws."""
    samples = as_samples(x)
    data = replace(
        like,
        samples=Held(dict(zip(rows, samples, strict=True))),
        rows=np.array(rows, np.int64),
        offered=np.sort(rows),
        shapes=[tuple(one.shape) for one in samples],
        digests=[""] * len(rows),
        labels=None,
        transcripts={},
    )
    if y is None:
        return data
    if isinstance(y[0], Mapping):
        known = (like.annotations.get(row) or Annotation(Boxes.of()) for row in rows)
        given = (replace(one, boxes=as_boxes(own)) for one, own in zip(known, y, strict=True))
        return replace(data, annotations=dict(zip(rows, given, strict=True)))
    if isinstance(y[0], str | bytes):
        return replace(data, transcripts=dict(zip(rows, map(str, strict(list(y))), strict=True)))
    return replace(data, labels=as_classes(y))


def as_records(x: Any, y: Any, like: Selection, order: np.ndarray) -> Labelled:
    """Return a training set with its records in this `order`."""
    x, y = np.asarray(x), np.asarray(y)
    if like.annotations:
        return Annotated.of(as_selection(like, [x[at] for at in order], y[order], range(len(x))))
    parts = (order[at : at + RECORDS_AT_ONCE] for at in range(0, len(x), RECORDS_AT_ONCE))
    return as_labelled(((x[part], y[part]) for part in parts), like)


def as_labelled(batches: Iterable[Batch], like: Selection) -> Labelled:
    """Images that have 8 bits are held so."""
    parts, labels = [], []
    for x, y in batches:
        if len({np.shape(one) for one in x}) > 1:
            raise InputError("The training samples have several sizes. For clips, set dataset.pad_data.")
        levels = ((part := torch.stack(as_samples(x))) * 255).round().clamp(0, 255)
        parts.append(levels.byte() if part.ndim == 4 and torch.equal(levels / 255, part) else part)
        labels.append(as_classes(y))
    return Labelled(joined(parts), torch.from_numpy(np.concatenate(labels)), like.low, like.high)
