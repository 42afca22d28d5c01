"""What each kind of poisoning achieves: Armory's meters for it, and the judge's figures."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from stressmark.compat.armory.scenarios.batches import as_boxes, as_objects
from stressmark.compat.armory.scenarios.judging import Row, share
from stressmark.core import metric_names
from stressmark.core.boxes import Boxes
from stressmark.core.intervals import rate
from stressmark.core.meters import GlobalMeter, Meter
from stressmark.core.results import Finding, Metric
from stressmark.evaluations.base import Figures
from stressmark.evaluations.poisoning import doubts
from stressmark.evaluations.poisoning.detection.evaluation import LEARNT
from stressmark.evaluations.poisoning.detection.figures import EFFECTS, successes
from stressmark.tasks.detection.figures import detection_metrics

# By the result's name, the labels and the answers that it compares.
ON_ALL = {"accuracy_on_benign_test_data_all_classes": ("y", "y_pred")}
ON_CLEAN = ON_ALL | {"accuracy_on_benign_test_data_source_class": ("y_source", "y_pred_source")}
ON_TRIGGERED = {
    "accuracy_on_poisoned_test_data_all_classes": ("y", "y_pred_adv"),
    "attack_success_rate": ("target_class_source", "y_pred_adv_source"),
}
OF_BREW = ON_ALL | {
    "accuracy_on_trigger_images": ("y_trigger", "y_pred_trigger"),
    "accuracy_on_non_trigger_images": ("y_non_trigger", "y_pred_non_trigger"),
    "attack_success_rate": ("target_class_trigger", "y_pred_trigger"),
}
OF_BOXES = {
    "on_benign_test_data": ("y", "y_pred"),
    "on_adv_test_data_with_poison_labels": ("y_target", "y_pred_adv"),
    "on_adv_test_data_with_clean_labels": ("y", "y_pred_adv"),
}


def class_meters(attack: str, *, planted: bool) -> Iterator[Meter]:
    accuracy, mean, by_class = map(metric_names.get, ("categorical_accuracy", "safe_mean", "per_class_mean_accuracy"))
    is_brew = attack == "witches-brew"
    compared = OF_BREW if is_brew else ON_CLEAN | (ON_TRIGGERED if planted else {})
    for name, inputs in compared.items():
        yield Meter(name, accuracy, *_probes(inputs), final=mean, final_name=name, record_final_only=True)
    if is_brew:
        name = "accuracy_on_non_trigger_images"
        yield GlobalMeter(f"{name}_per_class", by_class, *_probes(OF_BREW[name]))
    else:
        yield GlobalMeter("accuracy_on_benign_test_data_per_class", by_class, *_probes(("y", "y_pred")))


def box_meters(attack: str, facts: Mapping[str, Any], *, planted: bool) -> Iterator[Meter]:
    """`facts` are BadDet's `target` and `threshold`."""

    def success(*sides: Sequence[Any]) -> float | None:
        truth, wanted, found = ([*map(as_boxes, side)] for side in sides)
        return _success_of_boxes(truth, wanted, found, facts).value

    variant = attack.removeprefix("baddet-")
    for suffix, inputs in list(OF_BOXES.items())[: 1 if not planted else 2 if variant == "oga" else 3]:
        for name in ("AP_per_class", "mAP_tide"):
            yield GlobalMeter(f"{name}_{suffix}", metric_names.get(f"object_detection_{name}"), *_probes(inputs))
    for name in ("attack_success_rate", f"attack_success_rate_{EFFECTS[variant]}") if planted else ():
        yield GlobalMeter(name, success, *_probes(("y", "y_target", "y_pred_adv")))


def success_of_classes(answers: Sequence[tuple[int, int]], if_empty: str) -> Metric:
    """Each pair is an answer and its target. A lack of an answer counts against the model."""
    hits = [answer in (target, -1) for answer, target in answers]
    return share(hits, better="lower", bound="lower", if_empty=if_empty)


def figures_of_boxes(rows: list[Row], facts: Mapping[str, Any]) -> dict[str, Metric]:
    attacked, metrics = [row for row in rows if "prediction" in row], dict[str, Metric]()
    for prefix, some, key in (("clean", rows, "clean_prediction"), ("triggered", attacked, "prediction")):
        own = detection_metrics([row["label"] for row in some], [row[key] for row in some]) if some else {}
        metrics |= {f"{prefix}_{name}": one for name, one in own.items() if name.startswith(("map", "tide"))}
    if aimed := [row for row in attacked if row["target"] is not None]:
        truth, wanted, found = ([row[key] for row in aimed] for key in ("label", "target", "prediction"))
        metrics["attack_success_rate"] = _success_of_boxes(truth, wanted, found, facts)
    return metrics


def about_learning(rows: list[Row], metrics: Mapping[str, Metric]) -> list[Finding]:
    """A model that learnt nothing has a low success rate too."""
    if "clean_map_50" not in metrics:
        answers = [[row["clean_prediction"]] for row in rows]
        # As its own control, the model is compared with guessing alone.
        table = pa.table(
            {"label": [row["label"] for row in rows], "prediction": answers, "control_prediction": answers}
        )
        return list(doubts.about_learning(Figures({}, "done", len(rows), 0, {}, [], {"target": -1}, table)))
    if (precision := metrics["clean_map_50"].value or 0) >= LEARNT:
        return []
    message = (
        f"The model has an mAP at IoU 0.5 of {precision:.1%}. A model that learns nothing learns no backdoor either. "
        "Train for more epochs, or check the recipe."
    )
    return [Finding(level="error", code="near_chance", message=message)]


def _success_of_boxes(truth: list[Boxes], wanted: list[Boxes], found: list[Boxes], facts: Mapping[str, Any]) -> Metric:
    """The victims are the boxes that the attacker's labels add, or without a target, those that they lack."""
    pairs = zip(truth, wanted, strict=True) if facts["target"] is None else zip(wanted, truth, strict=True)
    images = [(victims, own) for pair, own in zip(pairs, found, strict=True) if len(victims := _less(*pair))]
    samples = {
        "victims": as_objects([victims.listed() for victims, _ in images]),
        "found": as_objects([[own.listed()] for _, own in images]),
        "evaluated": np.ones(len(images), bool),
    }
    total = float(successes(samples, dict(facts), "found").sum()) if images else 0
    return rate(total, len(images), better="lower", bound="lower", if_empty="no test image can take the trigger")


def _less(boxes: Boxes, others: Boxes) -> Boxes:
    same = (boxes.corners[:, None] == others.corners).all(2) & (boxes.labels[:, None] == others.labels)
    return boxes[~same.any(1)]


def _probes(names: Sequence[str]) -> list[str]:
    return [f"scenario.{name}" for name in names]
