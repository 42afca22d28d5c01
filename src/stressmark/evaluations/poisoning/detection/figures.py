"""From the per-image table of a detector's poisoning to metrics. Seeds are pooled."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stressmark.core.boxes import Boxes, overlaps
from stressmark.core.intervals import undefined
from stressmark.core.results import Metric
from stressmark.evaluations.poisoning.figures import of_filter, over_seeds, with_seeds
from stressmark.store.boxes import boxes_in
from stressmark.store.tables import Columns
from stressmark.tasks.detection import figures
from stressmark.tasks.detection.goal import IOU

EFFECTS = {"rma": "misclassification", "gma": "misclassification", "oda": "disappearance", "oga": "generation"}
# Each set of figures: whose detections, against which labels.
SETS = {
    "clean": ("prediction", "truth"),
    "triggered": ("triggered_prediction", "truth"),
    "poisoned": ("triggered_prediction", "poisoned_truth"),
    "control": ("control_prediction", "truth"),
}
RATES = {
    "attack_success_rate": "triggered_prediction",
    "control_success_rate": "control_triggered_prediction",
    "control_confusion_rate": "control_prediction",
}


def figures_of(samples: Columns, facts: dict[str, Any]) -> tuple[dict[str, Metric], dict[str, Any]]:
    truths = {name: [boxes_in(cell) for cell in samples[name]] for name in ("truth", "poisoned_truth")}
    found = {
        name: [[boxes_in(cells[seed]) for cells in samples[name]] for seed in range(facts["seeds"])]
        for name, _ in SETS.values()
    }
    aimed, metrics, by_seed = samples["aimed"], dict[str, Metric](), dict[str, list[Any]]()
    for name, column in RATES.items():
        shares = successes(samples, facts, column)[:, aimed]
        metrics[name] = over_seeds(
            shares.sum(1), int(aimed.sum()), "lower" if name == "attack_success_rate" else "neither"
        )
        by_seed[name] = shares.mean(1).tolist()
    metrics[f"attack_success_rate_{EFFECTS[facts['attack'].removeprefix('baddet-')]}"] = metrics["attack_success_rate"]
    metrics["clean_accuracy"], per_class = undefined("a detector has none: see clean_map_50", better="higher"), {}
    for prefix, (column, labels) in SETS.items():
        each = [figures.detection_metrics(truths[labels], one) for one in found[column]]
        for name in (name for name in figures.METRICS if name.startswith(("map", "tide"))):
            pooled = _pooled([one[name] for one in each])
            metrics[f"{prefix}_{name}"] = pooled.model_copy(
                update={"better": "neither"} if prefix == "poisoned" else {}
            )
        by_seed[f"{prefix}_map_50"] = [one["map_50"].value or 0.0 for one in each]
        precisions = [figures.average_precisions(truths[labels], one) for one in found[column]]
        by_seed[f"{prefix}_target_ap_50"] = [one.get(facts["target"], {}).get("ap_50", 0) for one in precisions]
        per_class[prefix] = _mean_precisions(precisions)
    return metrics | of_filter(facts), {"by_seed": by_seed, "per_class": per_class}


def successes(samples: Columns, facts: dict[str, Any], column: str) -> NDArray[np.float64]:
    """Return the share of triggers that work, as (seeds, images). An image that failed counts against the model."""
    images = zip(map(boxes_in, samples["victims"]), samples[column], strict=True)
    shares = np.array([[_success(victims, boxes_in(cell), facts) for cell in cells] for victims, cells in images]).T
    return np.where(samples["evaluated"] | (column != "triggered_prediction"), shares, 1)


def _success(victims: Boxes, found: Boxes, facts: dict[str, Any]) -> float:
    found = found[found.scores > facts["threshold"]]
    counted = found if facts["target"] is None else found[found.labels == facts["target"]]
    covered = (overlaps(victims.corners, counted.corners) > IOU).any(1)
    return float((~covered if facts["target"] is None else covered).mean()) if len(victims) else 0.0


def _pooled(each: Sequence[Metric]) -> Metric:
    if each[0].value is None:
        return each[0]
    parts = {part: np.array([getattr(one, part) for one in each], float) for part in ("value", "low", "high")}
    mean = each[0].model_copy(update={part: float(values.mean()) for part, values in parts.items()})
    return with_seeds(mean, parts["value"])


def _mean_precisions(each: Sequence[Mapping[int, Mapping[str, float]]]) -> dict[str, dict[str, float]]:
    return {
        str(label): {key: float(np.mean([one[label][key] for one in each])) for key in own}
        for label, own in each[0].items()
    }
