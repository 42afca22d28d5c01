"""The task metrics of detectors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stressmark.compat.armory.metrics import BY_DISTANCE, OF_PATCHES, PRECISIONS, RATES, Wanted
from stressmark.compat.armory.results.records import Records
from stressmark.compat.armory.results.samples import Samples
from stressmark.core.boxes import Boxes
from stressmark.store.boxes import boxes_in
from stressmark.tasks.detection import figures, tide
from stressmark.tasks.detection.matching import COCO_IOUS, Comparison
from stressmark.tasks.detection.patches import judged_patches

CARLA_CLASSES = (1, 2, 3)
COUNTED = dict(zip(RATES, ("found", "misclassified", "disappeared", "hallucinations"), strict=True))
SPECIAL = {"false_positive": "FalsePos", "false_negative": "FalseNeg"}


def record_boxes(records: Records, samples: Samples, prefix: str, shift: int) -> None:
    """`shift` is taken from the class ids, which gives Armory's."""

    def column(name: str) -> list[Boxes]:
        return [replace(one, labels=one.labels - shift) for one in (boxes_in(row[name]) for row in samples.rows)]

    threat, truth, wanted = samples.entries[0].details["threat"], column("truth"), column("wanted")
    found, failed = column("clean" if prefix == "benign_" else "adversarial"), np.zeros(len(truth), bool)
    if prefix != "benign_":
        failed = np.array([not row["evaluated"] for row in samples.rows])
    # An image that could not be evaluated counts against the model.
    as_wished = _where(failed, wanted, found)
    if prefix == "targeted_":
        if threat["target"] is None:
            return
        relabelled = [replace(one, labels=np.full_like(one.labels, threat["target"] - shift)) for one in truth]
        truth = wanted if threat["goal"] == "fabricate" else relabelled
        # Against the model means here that the attacker got what it wanted.
        found, failed = _where(failed, truth, found), np.zeros_like(failed)
    for one in records.metrics.tasks:
        if one.own:
            records.own(prefix, one, [*map(_as_dict, truth)], [*map(_as_dict, found)])
        elif one.name in OF_PATCHES:
            records.final(f"{prefix}{one.name}", of_patches(one, wanted, as_wished))
        elif one.name == BY_DISTANCE:
            if prefix != "targeted_" and all(row["outline"] for row in samples.rows):
                outlines = [np.array(row["outline"]) for row in samples.rows]
                records.final(f"{prefix}{one.name}", by_distance(truth, found, outlines))
        else:
            record_objects(records, prefix, one, truth, found, failed)


def record_objects(
    records: Records, prefix: str, wanted: Wanted, truth: list[Boxes], found: list[Boxes], failed: np.ndarray
) -> None:
    if classes := wanted.kwargs.get("class_list", CARLA_CLASSES if wanted.name.startswith("carla") else None):
        truth, found = ([one[np.isin(one.labels, classes)] for one in side] for side in (truth, found))
    if wanted.name in PRECISIONS:
        by_class = {label: one["ap_11_point"] for label, one in figures.average_precisions(truth, found).items()}
        whole = precisions(by_class)
        shown = whole["mean"] if wanted.name.endswith("mAP") else whole if wanted.kwargs.get("mean", True) else by_class
        records.final(f"{prefix}{wanted.name}", shown)
    elif rate := next((rate for rate in RATES if wanted.name.endswith(rate)), None):
        counts = figures.image_counts(truth, found, wanted.kwargs.get("score_threshold", 0.5))
        values, objects = counts[COUNTED[rate]].astype(float), counts["objects"]
        if rate == "hallucinations_per_image":
            values[failed] = max(values.max(), 1)
        else:
            values = np.where(failed & (rate == "misclassification_rate"), objects, values)
            values = np.where(objects > 0, values / objects.clip(1), np.nan)
        records.each(prefix, wanted.name, values.tolist())
    else:
        records.final(f"{prefix}{wanted.name}", tide_of(truth, found))


def precisions(by_class: Mapping[Any, float]) -> dict[str, Any]:
    return {"mean": sum(by_class.values()) / len(by_class) if by_class else None, "class": dict(by_class)}


def tide_of(truth: Sequence[Boxes], found: Sequence[Boxes]) -> dict[str, Any] | None:
    if not len(Comparison(truth, found).objects):
        return None
    metrics, counts = figures.detection_metrics(truth, found), figures.tide_counts(truth, found)
    main = {kind: short for kind, short in tide.KINDS.items() if kind not in SPECIAL}
    errors = {
        group: {
            "dAP": {short: metrics[f"tide_{kind}"].value for kind, short in kinds.items()},
            "count": {short: counts[kind] for kind, short in kinds.items()},
        }
        for group, kinds in (("main", main), ("special", SPECIAL))
    }
    return {
        "mAP": {f"{iou:.2g}": figures.mean_average_precision(truth, found, iou) for iou in COCO_IOUS},
        "errors": errors,
    }


def _where(marked: np.ndarray, chosen: list[Boxes], others: list[Boxes]) -> list[Boxes]:
    return [one if mark else other for mark, one, other in zip(marked, chosen, others, strict=True)]


def of_patches(wanted: Wanted, patches: list[Boxes], found: list[Boxes]) -> Any:
    if not len((comparison := Comparison(patches, found)).objects):
        return None
    ranking, passed = judged_patches(comparison, wanted.kwargs.get("conf_threshold", 0.5))
    if wanted.name.endswith("success"):
        return passed.astype(int).tolist()
    return precisions({label: float(area[0]) for label, area in ranking.by_class().items()})


def by_distance(truth: list[Boxes], found: list[Boxes], outlines: list[Any]) -> dict[str, Any]:
    return {
        binning: {edge: precisions(one["classes"]) for edge, one in bins.items() if one["classes"]}
        for binning, bins in figures.ap_by_distance(truth, found, outlines).items()
    }


def _as_dict(boxes: Boxes) -> dict[str, Any]:
    return {"boxes": boxes.corners, "labels": boxes.labels, "scores": boxes.scores}
