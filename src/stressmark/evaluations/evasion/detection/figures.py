"""From the per-image table to metrics. An image that was not evaluated stays in n, and counts against the model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stressmark.core.boxes import Boxes
from stressmark.core.intervals import median, undefined
from stressmark.core.results import Bound, Metric
from stressmark.evaluations.detecting import scenes_in
from stressmark.evaluations.evasion.detection.recording import SIZES
from stressmark.store.boxes import boxes_in
from stressmark.store.tables import Columns
from stressmark.tasks.detection import figures
from stressmark.tasks.detection.goal import AIMED_AT, Aim
from stressmark.tasks.detection.halves import Halves
from stressmark.tasks.detection.ranking import ratio

VERSIONS = ("clean", "adversarial", "control")
OUT_OF_FRAME = (-2, -2, -1, -1)


def no_metrics(reason: str) -> dict[str, Metric]:
    return {f"{version}_{name}": one for version in VERSIONS[:2] for name, one in figures.no_metrics(reason).items()}


def figures_of(samples: Columns, facts: Mapping[str, Any]) -> tuple[dict[str, Metric], dict[str, Any]]:
    threat, names = facts["threat"], facts["class_names"]
    truth, found = _boxes(samples, "truth"), {version: _boxes(samples, version) for version in VERSIONS}
    groups = scenes_in(samples)
    metrics = no_metrics("the images hold the patch, and none is clean")
    for version in VERSIONS if threat["eps"] is not None else ("adversarial",):
        own = figures.detection_metrics(truth, found[version], threshold=threat["threshold"], groups=groups)
        if version == "clean" and not samples["labelled"].all():
            own = figures.no_metrics(
                "the objects have no labels, so the clean detections stand in for them", len(truth)
            )
        if version == "adversarial" and not samples["evaluated"].all():
            own |= _mistakes_at_worst(truth, found[version], samples["evaluated"], threat["threshold"], groups)
        own |= _of_target(samples, found[version], threat, groups, attacked=version == "adversarial")
        steady = version == "adversarial" and not threat["random"] and samples["evaluated"].all()
        for name, metric in own.items():
            bound: Bound = "upper" if metric.better == "higher" else "lower"
            is_bounded = steady and name in AIMED_AT[threat["goal"]] and threat["eps"] is not None
            metrics[f"{version}_{name}"] = metric.model_copy(update={"bound": bound if is_bounded else "neither"})
    if threat["eps"] is not None:
        metrics["map_50_below_control"] = figures.paired_drop(
            truth, found["control"], found["adversarial"], groups=groups
        )
    return metrics | _of_sizes(samples, threat), _details(samples, truth, found, names)


def _boxes(samples: Columns, column: str) -> list[Boxes]:
    return [boxes_in(cell) for cell in samples[column]]


def _mistakes_at_worst(
    truth: list[Boxes], found: list[Boxes], evaluated: NDArray[np.bool_], threshold: float, groups: list[str] | None
) -> dict[str, Metric]:
    """An image with no detections has no mistakes, so one that failed is given some.

    All its objects are misread, and it has as many made-up boxes as the worst of the others, or one.
    """
    most = max(int(figures.image_counts(truth, found, threshold)["hallucinations"].max()), 1)
    worst = list(found)
    for at in np.flatnonzero(~evaluated):
        objects = truth[at][~truth[at].crowd]
        corners = np.vstack([objects.corners, np.tile(OUT_OF_FRAME, (most, 1))])
        worst[at] = Boxes.of(corners, np.full(len(corners), objects.labels.max(initial=0) + 1))
    metrics = figures.detection_metrics(truth, worst, threshold=threshold, groups=groups)
    return {name: metrics[name] for name in ("misclassification_rate", "hallucinations_per_image")}


def _of_target(
    samples: Columns, found: list[Boxes], threat: Mapping[str, Any], groups: list[str] | None, *, attacked: bool
) -> dict[str, Metric]:
    failed = ~samples["evaluated"] & attacked
    if any(wanted := _boxes(samples, "wanted")):
        found = [box if fault else one for box, one, fault in zip(wanted, found, failed, strict=True)]
        return figures.patch_metrics(wanted, found, threshold=threat["threshold"], groups=groups)
    if threat["target"] is None:
        return {}
    aims = [Aim(threat["goal"], one, threat["target"], None, threat["threshold"]) for one in _boxes(samples, "truth")]
    chances = np.array([len(aim.victims) if aim.kind == "mislabel" else 1 for aim in aims])
    hits = np.where(failed, chances, np.minimum([*map(Aim.hits, aims, found)], chances))
    if not chances.any():
        return {"target_hit_rate": undefined("every object is of the target class", better="lower")}
    halves = Halves([aim.objects for aim in aims], groups)
    shares = ratio(hits @ halves.choices, chances @ halves.choices)
    return {"target_hit_rate": halves.share(shares[0], shares, np.flatnonzero(chances), kind="rate", better="lower")}


def _of_sizes(samples: Columns, threat: Mapping[str, Any]) -> dict[str, Metric]:
    names = [name for name in SIZES if name != "depth_metres" or threat["depth"]]
    changed, empty = samples["example"] >= 0, "no image was changed"
    sizes = {f"median_{name}": median(samples[name][changed], better="neither", if_empty=empty) for name in names}
    if not np.isnan(shares := samples["patch_share"]).all():
        sizes["patch_share"] = median(shares, better="neither")
    return sizes if threat["eps"] is not None else {}


def _details(
    samples: Columns, truth: list[Boxes], found: dict[str, list[Boxes]], names: list[str] | None
) -> dict[str, Any]:
    by_class = {version: figures.average_precisions(truth, found[version]) for version in VERSIONS[:2]}
    per_class = [
        {
            "label": label,
            "name": names[label] if names and label < len(names) else str(label),
            "objects": one["objects"],
        }
        | {
            f"{version}_{key}": by_class[version][label][key]
            for version in by_class
            for key in ("ap", "ap_50", "ap_11_point")
        }
        for label, one in by_class["clean"].items()
    ]
    details = {
        "per_class": per_class,
        "tide_counts": {key: figures.tide_counts(truth, found[key]) for key in VERSIONS[:2]},
    }
    if all(outline is not None for outline in samples["outline"]):
        outlines = [np.stack(list(outline)) for outline in samples["outline"]]
        details["ap_by_distance"] = {key: figures.ap_by_distance(truth, found[key], outlines) for key in VERSIONS[:2]}
    return details
