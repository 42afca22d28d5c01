"""The figures of a detector, from one `Boxes` of truth and one of predictions for each image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stressmark.core.boxes import Boxes, Floats
from stressmark.core.intervals import undefined
from stressmark.core.plurals import agreeing, counted
from stressmark.core.results import Better, Bound, Finding, Metric, warning
from stressmark.tasks.detection import library, tide
from stressmark.tasks.detection.distance import ap_by_distance
from stressmark.tasks.detection.halves import Halves, Kind, class_sizes
from stressmark.tasks.detection.library import require_library
from stressmark.tasks.detection.matching import COCO_IOUS, NONE, Comparison
from stressmark.tasks.detection.patches import PATCH_METRICS, patch_metrics
from stressmark.tasks.detection.ranking import Indices, ratio
from stressmark.tasks.detection.rates import counts_by_image

__all__ = [
    "METRICS",
    "PATCH_METRICS",
    "SetsOfPredictions",
    "about_rare_classes",
    "ap_by_distance",
    "average_precisions",
    "detection_metrics",
    "image_counts",
    "mean_average_precision",
    "no_metrics",
    "paired_change",
    "paired_drop",
    "patch_metrics",
    "require_library",
    "tide_counts",
]

METRICS: dict[str, Better] = {
    "map": "higher",
    "map_50": "higher",
    "map_75": "higher",
    "map_11_point": "higher",
    "true_positive_rate": "higher",
    "misclassification_rate": "lower",
    "disappearance_rate": "lower",
    "hallucinations_per_image": "lower",
    **{f"tide_{kind}": "lower" for kind in tide.KINDS},
}
FEW_OBJECTS = 10
NO_OBJECTS = "no image has a true box"
# The rows of `COCO_IOUS` that each figure is a mean of.
_IOU_ROWS = {"map": slice(None), "map_50": slice(0, 1), "map_75": slice(5, 6)}
_RATES = {"true_positive_rate": "found", "misclassification_rate": "misclassified", "disappearance_rate": "disappeared"}
# A stronger attack may trade one kind of error for another, so no single kind is bounded.
_BOUNDED = {*_IOU_ROWS, "map_11_point", "true_positive_rate"}


def no_metrics(reason: str, n: int = 0) -> dict[str, Metric]:
    return {name: undefined(reason, better=better, n=n) for name, better in METRICS.items()}


def detection_metrics(
    truth: Sequence[Boxes],
    predicted: Sequence[Boxes],
    *,
    threshold: float = 0.5,
    bound: Bound = "neither",
    groups: Sequence[str] | None = None,
) -> dict[str, Metric]:
    """Return each of `METRICS`. The rates count predictions above `threshold`, and `bound` is what holds for mAP.

    Images with the same name in `groups` are not independent, and the intervals keep them together.
    """
    comparison, halves = Comparison(truth, predicted), Halves(truth, groups)
    if not comparison.images:
        return no_metrics("there are no images")
    metrics, counts = no_metrics(NO_OBJECTS, comparison.images), counts_by_image(comparison, threshold)
    choices = halves.choices
    made_up = ratio(counts["hallucinations"] @ choices, choices.sum(0))
    metrics["hallucinations_per_image"] = halves.count(made_up, better="lower")
    if not len(comparison.objects):
        return metrics

    figures, eleven_points = _coco_figures(comparison, halves), comparison.voc_ranking()
    figures["map_11_point"] = eleven_points.mean()[0], eleven_points.mean(choices)
    for name, tally in _RATES.items():
        shares = counts[tally] / np.maximum(counts["objects"], 1)
        values = ratio(shares @ choices, np.sign(counts["objects"]) @ choices)
        figures[name] = values[0], values
    gained, ours = library.tide_errors(comparison)["delta_ap"], tide.gains(comparison, choices[:, :1])
    for error, values in tide.gains(comparison, choices).items():
        value = ours[error][0] if error in tide.NOT_FROM_LIBRARY else gained[tide.KINDS[error]]
        figures[f"tide_{error}"] = value, values
    for name, (value, values) in figures.items():
        holds = bound if name in _BOUNDED else "neither"
        kind: Kind = "rate" if name in _RATES else "gain" if name.startswith("tide_") else "precision"
        metrics[name] = halves.share(
            value, values, comparison.object_images, kind=kind, better=METRICS[name], bound=holds
        )
    return metrics


def mean_average_precision(truth: Sequence[Boxes], predicted: Sequence[Boxes], iou: float = 0.5) -> float | None:
    """Return COCO's mAP at one IoU, without an interval. It is None where no image has a true box."""
    comparison = Comparison(truth, predicted)
    return float(library.coco_precisions(comparison, [iou]).mean()) if len(comparison.objects) else None


def average_precisions(truth: Sequence[Boxes], predicted: Sequence[Boxes]) -> dict[int, dict[str, Any]]:
    """Return `objects`, `ap`, `ap_50` and `ap_11_point` for each class that has true boxes."""
    comparison = Comparison(truth, predicted)
    if not len(comparison.objects):
        return {}
    labels, counts = np.unique(comparison.objects.labels, return_counts=True)
    coco, voc = library.coco_precisions(comparison).T, comparison.voc_ranking().by_class()
    return {
        label: {"objects": count, "ap": float(ap.mean()), "ap_50": float(ap[0]), "ap_11_point": float(voc[label][0])}
        for label, count, ap in zip(labels.tolist(), counts.tolist(), coco, strict=True)
    }


def tide_counts(truth: Sequence[Boxes], predicted: Sequence[Boxes]) -> dict[str, int]:
    """Return the number of errors of each kind, at any confidence. The names are the metrics', less `tide_`."""
    comparison = Comparison(truth, predicted)
    counts, hits = library.tide_errors(comparison)["counts"], comparison.answers(tide.IOU) != NONE
    counts["FP"] = (~hits & (comparison.in_crowd < tide.IOU)).sum()
    counts["FN"] = len(comparison.objects) - hits.sum()
    return {kind: int(counts[short]) for kind, short in tide.KINDS.items()}


def image_counts(truth: Sequence[Boxes], predicted: Sequence[Boxes], threshold: float = 0.5) -> dict[str, Indices]:
    """Return each image's `objects`, those `found`, `misclassified` and `disappeared`, and its `hallucinations`."""
    return counts_by_image(Comparison(truth, predicted), threshold)


def about_rare_classes(truth: Sequence[Boxes]) -> list[Finding]:
    counts = class_sizes(truth)
    if not (rare := int((counts < FEW_OBJECTS).sum())) or 2 * rare < len(counts):
        return []
    message = (
        f"{rare:,} of {counted(len(counts), 'class', 'classes')} {agreeing(rare, 'has', 'have')} fewer than "
        f"{FEW_OBJECTS} objects. AP runs high on so few, so expect a lower mAP on more images, and compare it only "
        "with figures from these same images."
    )
    return [warning("rare_classes", message)]


class SetsOfPredictions:
    """Means over several sets of predictions on the same images. Intervals are for the draw of images alone."""

    def __init__(self, truth: Sequence[Boxes], groups: Sequence[str] | None = None) -> None:
        self._truth, self._images, self._halves = truth, _with_objects(truth), Halves(truth, groups)
        self._sets: list[dict[str, tuple[float, Floats]]] = []

    def add(self, predicted: Sequence[Boxes]) -> int:
        """Match a set once, and return the number by which means name it."""
        self._sets.append(_coco_figures(Comparison(self._truth, predicted), self._halves) if len(self._images) else {})
        return len(self._sets) - 1

    def mean(self, numbers: Sequence[int]) -> dict[str, Metric]:
        """Return `map` and `map_50`."""
        metrics = dict.fromkeys(("map", "map_50"), undefined(NO_OBJECTS, better="higher", n=len(self._truth)))
        for name in metrics if len(self._images) else ():
            value, values = (np.mean(part, 0) for part in zip(*(self._sets[at][name] for at in numbers), strict=True))
            metrics[name] = self._halves.share(value, values, self._images, kind="precision", better="higher")
        return metrics


def paired_drop(
    truth: Sequence[Boxes], first: Sequence[Boxes], second: Sequence[Boxes], *, groups: Sequence[str] | None = None
) -> Metric:
    """Return the mAP at IoU 0.5 of `first` less that of `second`, on the same images."""
    found = paired_change((truth, [second]), (truth, [first]), groups=groups)
    return found[2] if found else undefined(NO_OBJECTS, better="lower", n=len(truth))


Sets = tuple[Sequence[Boxes], Sequence[Sequence[Boxes]]]


def paired_change(
    first: Sets, second: Sets, *, groups: Sequence[str] | None = None
) -> tuple[float, float, Metric] | None:
    """Take two detectors' truths and sets of predictions on the same images, each in its own class ids.

    Return each one's mean mAP at IoU 0.5, and the second less the first. It is None where there is no object.
    """
    if not all(len(_with_objects(truth)) for truth, _ in (first, second)):
        return None
    halves, values, by_half = Halves(first[0], groups), [], []
    for truth, sets in (first, second):
        each = [Comparison(truth, predicted) for predicted in sets]
        values.append(float(np.mean([library.coco_precisions(one, [0.5]).mean() for one in each])))
        by_half.append(np.mean([one.coco_ranking(0.5).mean(halves.choices) for one in each], 0))
    images = _with_objects(first[0])
    return (
        values[0],
        values[1],
        halves.difference(values[1], values[0], by_half[1] - by_half[0], images, better="lower"),
    )


def _with_objects(truth: Sequence[Boxes]) -> Indices:
    return np.flatnonzero([not boxes.crowd.all() for boxes in truth])


def _coco_figures(comparison: Comparison, halves: Halves) -> dict[str, tuple[float, Floats]]:
    """Return each figure's value, and its values for the halves."""
    areas = library.coco_precisions(comparison)
    means = np.array([comparison.coco_ranking(iou).mean(halves.choices) for iou in COCO_IOUS])
    return {name: (float(areas[rows].mean()), means[rows].mean(0)) for name, rows in _IOU_ROWS.items()}
