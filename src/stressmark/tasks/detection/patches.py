"""How often a patch is taken for the object that it is meant to pass for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stressmark.core.boxes import Boxes
from stressmark.core.intervals import rate, undefined
from stressmark.core.results import Better, Metric
from stressmark.tasks.detection.halves import Halves
from stressmark.tasks.detection.matching import Comparison
from stressmark.tasks.detection.ranking import Flags, Ranking, ratio

IOU = 0.1
PATCH_METRICS: dict[str, Better] = {"patch_ap": "lower", "target_success": "lower"}


def judged_patches(comparison: Comparison, threshold: float) -> tuple[Ranking, Flags]:
    """Return the ranking of the predictions on patches, and which patches pass for their targets."""
    on_patch = comparison.pairs[comparison.pairs.iou > IOU]
    on_target = on_patch[on_patch.same_class].best()
    first = on_target[np.unique(on_target.true, return_index=True)[1]]
    wrong = comparison.marked(on_patch.predicted) & ~comparison.marked(on_target.predicted)
    ranking = replace(comparison.ranking(comparison.marked(first.predicted), ignored=~wrong), steps=10)
    return ranking, comparison.marked_objects(first.true[comparison.predicted.scores[first.predicted] > threshold])


def patch_metrics(
    printed: Sequence[Boxes],
    predicted: Sequence[Boxes],
    *,
    threshold: float = 0.5,
    groups: Sequence[str] | None = None,
) -> dict[str, Metric]:
    """`printed` holds each image's patch, labelled with its target. Only predictions on a patch count."""
    comparison, halves = Comparison(printed, predicted), Halves(printed, groups)
    if not len(comparison.objects):
        return {name: undefined("no image has a patch", better="lower", n=len(printed)) for name in PATCH_METRICS}
    (ranking, passed), images = judged_patches(comparison, threshold), comparison.object_images
    if groups is None and len(np.unique(images)) == len(images):
        success = rate(int(passed.sum()), len(passed), better="lower")
    else:
        shares = ratio(halves.choices[images[passed]].sum(0), halves.choices[images].sum(0))
        success = halves.share(float(passed.mean()), shares, images, kind="rate", better="lower")
    value, values = ranking.mean()[0], ranking.mean(halves.choices)
    precision = halves.share(value, values, images, kind="precision", better="lower")
    return {"patch_ap": precision, "target_success": success}
