"""From the per-sample table to metrics. A sample that was not evaluated stays in n and counts against the model."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stressmark.core.classes import ClassNames
from stressmark.core.intervals import median, rate, undefined
from stressmark.core.results import Better, Bound, Metric
from stressmark.evaluations.evasion.attacking import NORMS

Columns = dict[str, NDArray[Any]]

RATES = ("clean_accuracy", "robust_accuracy", "attack_success_rate", "target_hit_rate", "flip_rate")
METRICS = dict.fromkeys(RATES, True) | {f"median_{norm}": False for norm in NORMS}


def as_columns(table: pa.Table) -> Columns:
    return {name: table[name].to_numpy() for name in table.column_names}


def metrics_of(samples: Columns, *, labelled: bool, target: int | None, bounded: bool) -> dict[str, Metric]:
    """`bounded` says that a stronger attack is the only thing that could change the figures."""
    upper: Bound = "upper" if bounded else "neither"
    lower: Bound = "lower" if bounded else "neither"
    correct, doubtful = samples["correct"], ~samples["evaluated"]
    if labelled:
        metrics = {
            "clean_accuracy": _share(correct, "higher"),
            "robust_accuracy": _share(samples["robust"], "higher", upper),
            "attack_success_rate": _share((samples["success"] | doubtful)[correct], "lower", lower),
        }
    else:
        reason = "the data has no labels: see flip_rate"
        metrics = {name: undefined(reason, better=_better(name)) for name in RATES[:3]}
        metrics["flip_rate"] = _share(~samples["robust"], "lower", lower)
    if target is None:
        metrics["target_hit_rate"] = undefined("the attack had no target", better="lower")
    else:
        metrics["target_hit_rate"] = _share((samples["prediction"] == target) | doubtful, "lower", lower)
    for norm in NORMS:
        sizes = samples[norm][samples["success"]]
        metrics[f"median_{norm}"] = median(sizes, better="neither", if_empty="no example was found")
    return metrics


def failed_metrics(reason: str) -> dict[str, Metric]:
    return {name: undefined(reason, better=_better(name)) for name in RATES[:4]}


def per_class(samples: Columns, names: ClassNames | None) -> list[dict[str, Any]]:
    classes = []
    for label in np.unique(samples["label"]).tolist():
        members = samples["label"] == label
        classes.append(
            {
                "label": label,
                "name": names.name(label) if names else str(label),
                "clean_accuracy": _share(samples["correct"][members], "higher").model_dump(),
                "robust_accuracy": _share(samples["robust"][members], "higher", "upper").model_dump(),
            }
        )
    return classes


def largest_changes(samples: Columns) -> dict[str, float | None]:
    found = samples["success"]
    return {norm: float(samples[norm][found].max()) if found.any() else None for norm in NORMS}


def _share(hits: NDArray[np.bool_], better: Better, bound: Bound = "neither") -> Metric:
    return rate(int(hits.sum()), len(hits), better=better, bound=bound, if_empty="no sample was classified correctly")


def _better(name: str) -> Better:
    return "higher" if name.endswith("accuracy") else "lower"
