"""A tracker's metrics, from Armory's labels of each video."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stressmark.compat.armory.metrics import TASK_METRICS
from stressmark.compat.armory.results.tasks import hota_results
from stressmark.compat.armory.tracks import as_tracks
from stressmark.core.errors import InputError, suggest
from stressmark.core.metric_names import batchwise, populationwise
from stressmark.core.tracks import Tracks
from stressmark.data.tracking.layouts import CARLA_CLASSES
from stressmark.tasks.tracking.figures import METRICS, by_video


@populationwise
def hota_metrics(
    y: Sequence[Any],
    y_pred: Sequence[Any],
    tracked_classes: Sequence[str | int] | None = ("pedestrian",),
    metrics: Sequence[str] = METRICS,
    means: bool = True,
    record_metric_per_sample: bool = True,
) -> dict[str, Any]:
    """Return the record of Armory's results. `tracked_classes` are CARLA's names or ids, or None for all."""
    truth, found = _both(y, y_pred)
    for name in (name for name in metrics if name not in METRICS):
        raise InputError(f'HOTA has no part "{name}". {suggest(name, METRICS)}')
    if tracked_classes is not None:
        for name in (one for one in tracked_classes if isinstance(one, str) and one not in CARLA_CLASSES):
            raise InputError(f'CARLA has no class "{name}". {suggest(name, CARLA_CLASSES)}')
        labels = [CARLA_CLASSES[one] if isinstance(one, str) else one for one in tracked_classes]
        truth = [_of_classes(one, labels) for one in truth]
    return hota_results(truth, found, metrics, means=means, per_sample=record_metric_per_sample)


def _of_many(name: str) -> Callable[..., Any]:
    def metric(y: Sequence[Any], y_pred: Sequence[Any], tracked_classes: Any = ("pedestrian",)) -> Any:
        return hota_metrics(y, y_pred, tracked_classes, [name], record_metric_per_sample=False)[f"mean_{name}"]

    return metric


def _of_one(name: str) -> Callable[..., Any]:
    def metric(y: Sequence[Any], y_pred: Sequence[Any]) -> list[float]:
        values = (video[name.removeprefix("video_tracking_")] for video in by_video(*_both(y, y_pred), True))
        return [np.nan if one is None else one for one in values]

    return metric


def _both(y: Sequence[Any], y_pred: Sequence[Any]) -> tuple[list[Tracks], list[Tracks]]:
    if len(y) != len(y_pred):
        raise InputError(f"y has {len(y)} items and y_pred has {len(y_pred)}. Give one for each video.")
    return list(map(as_tracks, y)), list(map(as_tracks, y_pred))


def _of_classes(tracks: Tracks, labels: list[int]) -> Tracks:
    kept = [np.isin(one.labels, labels) for one in tracks.boxes]
    boxes = [one[some] for one, some in zip(tracks.boxes, kept, strict=True)]
    return Tracks(boxes, [one[some] for one, some in zip(tracks.ids, kept, strict=True)])


for _name in TASK_METRICS["many"]:
    populationwise(_of_many(_name), _name)
for _name in TASK_METRICS["single"]:
    batchwise(_of_one(_name), _name)
