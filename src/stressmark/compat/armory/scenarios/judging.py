"""The figures of `results.json`. Whatever a scenario does, its examples are checked and its model is asked again."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from stressmark.attacks.judge import admitted
from stressmark.compat.armory.scenarios.attacking import Attack
from stressmark.compat.armory.scenarios.batches import as_boxes, as_classes, as_samples
from stressmark.compat.armory.tracks import as_tracks
from stressmark.core.errors import InputError
from stressmark.core.hashing import digest
from stressmark.core.intervals import rate
from stressmark.core.packing import pack
from stressmark.core.plain import as_array, strict
from stressmark.core.probes import get_hub
from stressmark.core.results import Better, Finding, Metric, warning
from stressmark.data.source import digest_content
from stressmark.evaluations.base import Figures
from stressmark.evaluations.evasion.arms import Threat
from stressmark.evaluations.replaying import as_batch
from stressmark.tasks.detection.figures import detection_metrics
from stressmark.tasks.tracking.figures import single_object_metrics, tracking_metrics
from stressmark.tasks.transcription.text import word_count, word_edits
from stressmark.tasks.transcription.wer import error_rates

Row = dict[str, Any]
# A random model, or round-off, undoes a few examples.
MOST_UNDONE = 0.1
TRACKING = {"single": single_object_metrics, "many": tracking_metrics}


@dataclass(frozen=True)
class Step:
    """One batch as the scenario's steps left it. `rows` are its samples' in the data."""

    rows: Sequence[int]
    x: Any
    y: Any
    x_adv: Any
    y_target: Any
    y_pred_adv: Any


Admits = Callable[[Step], list[bool]]


@dataclass
class Judge:
    """`task` is classification, speech, detection, or one of `TRACKING`. Judging a batch again replaces its rows."""

    task: str
    batches: dict[int, list[Row]] = field(default_factory=dict)
    digests: dict[int, str] = field(default_factory=dict)

    @property
    def rows(self) -> list[Row]:
        return [row for rows in self.batches.values() for row in rows]

    def judge(
        self, number: int, step: Step, predict: Callable[[Any], Any], admits: Admits, attack: Attack | None
    ) -> None:
        """An example that `attack` made has passed its judge. Any other must be one that the threat `admits`."""
        with get_hub().listening(()):
            clean = self._answers(predict(step.x))
            rows = [
                {"index": index, "label": label, "clean_prediction": answer}
                for index, label, answer in zip(step.rows, self._answers(step.y), clean, strict=True)
            ]
            if step.x_adv is not None:
                self._attacked(rows, step, predict, admits, attack)
        self.batches[number] = rows
        self.digests[number] = digest([digest_content("", np.asarray(one).tobytes()) for one in step.x])

    def _attacked(
        self, rows: list[Row], step: Step, predict: Callable[[Any], Any], admits: Admits, attack: Attack | None
    ) -> None:
        if list(map(np.shape, step.x_adv)) != list(map(np.shape, step.x)):
            raise InputError("x_adv has another shape than x. Make run_attack leave one example for each sample.")
        made = attack.made if attack and len(attack.made) == len(rows) else [None] * len(rows)
        is_ours = [own is not None and np.array_equal(one, own) for one, own in zip(step.x_adv, made, strict=True)]
        valid = np.logical_or(is_ours, admits(step)).tolist()
        shown = as_batch([one if fits else x for one, x, fits in zip(step.x_adv, step.x, valid, strict=True)])
        answers = self._answers(predict(shown))
        said = answers if step.y_pred_adv is None or self.task != "classification" else self._answers(step.y_pred_adv)
        is_aimed = step.y_target is not None and self.task in ("classification", "detection")
        targets = self._answers(step.y_target) if is_aimed else None
        for at, row in enumerate(rows):
            row |= {"prediction": answers[at], "valid": valid[at], "target": targets and targets[at]}
            row |= {"disputed": valid[at] and said[at] != answers[at] if self.task == "classification" else False}
            row["claimed"] = bool(attack and is_ours[at] and attack.broken[at] and self.task == "classification")

    def _answers(self, given: Any) -> list[Any]:
        if self.task == "detection":
            return list(map(as_boxes, given))
        if self.task in TRACKING:
            return list(map(as_tracks, given))
        if self.task == "speech":
            return [str(one) for one in strict(list(given))]
        values = np.asarray(as_array(given), float).reshape(len(given), -1)
        return list(np.where(np.isnan(values).any(1), -1, as_classes(np.nan_to_num(values))).tolist())

    def figures(self, further: Sequence[Finding], metrics: dict[str, Metric] | None = None) -> Figures:
        """`metrics` take the place of those of an evasion."""
        rows = self.rows
        attacked = [row for row in rows if "prediction" in row]
        if not rows:
            raise InputError("The scenario evaluated no batch. Let evaluate_all call next and evaluate_current.")
        findings = [*further, *_findings(attacked, len(rows))]
        by_task: dict[str, Any] = {
            "classification": _of_classes,
            "speech": _of_texts,
            "detection": partial(_of_both, detection_metrics),
        }
        by_task |= {task: partial(_of_both, figures) for task, figures in TRACKING.items()}
        keys = (
            ("index", "valid")
            if self.task in ("detection", *TRACKING)
            else ("index", "label", "clean_prediction", "prediction", "valid")
        )
        return Figures(
            {},
            "inconclusive" if any(one.level == "error" for one in findings) else "done",
            len(rows),
            0,
            by_task[self.task](rows, attacked) if metrics is None else metrics,
            findings,
            table=pa.table({key: [row.get(key) for row in rows] for key in keys}),
        )


def within(threat: Threat, step: Step) -> list[bool]:
    # A screen is no mask that follows from a row, so there only the budget and the range are checked.
    region = None if threat.region and threat.region.screen else threat.region
    threat = replace(threat, domain=replace(threat.domain, quantized=False), region=region)
    ball = threat.ball(*pack(as_samples(step.x)), max(threat.budgets, key=threat.length, default=None), step.rows)
    return list(admitted(ball, pack(as_samples(step.x_adv))[0])[0].tolist())


def _is_broken(row: Row) -> bool:
    return bool(row["prediction"] != row["label"] if row["target"] is None else row["prediction"] == row["target"])


def _findings(attacked: list[Row], count: int) -> list[Finding]:
    totals = Counter({key: sum(row[key] for row in attacked) for key in ("valid", "disputed", "claimed")})
    undone, found = sum(row["claimed"] and not _is_broken(row) for row in attacked), []
    if invalid := len(attacked) - totals["valid"]:
        message = (
            f"{invalid:,} examples lie beyond the attack's budget or the range, or are not finite. They score nothing "
            "here, though the scenario's own meters count them. Mend the attack, or its eps."
        )
        found.append(Finding(level="error", code="invalid_proposals", message=message))
    if undone > MOST_UNDONE * totals["claimed"]:
        message = (
            f"{undone:,} of {totals['claimed']:,} examples that fooled the network do not fool self.model.predict, "
            "so the attack has not met all of the model. Move the defence into the network, or into the config."
        )
        found.append(Finding(level="error", code="attack_not_adaptive", message=message))
    if totals["disputed"]:
        message = (
            f"For {totals['disputed']:,} examples, self.model gave the judge another answer than y_pred_adv has. "
            "These figures are of self.model."
        )
        found.append(warning("answers_differ", message))
    if 0 < len(attacked) < count:
        message = f"{count - len(attacked):,} samples got no example, and the attacked figures leave them out."
        found.append(warning("not_attacked", message))
    return found


def share(flags: Sequence[bool], better: Better = "higher", **kind: Any) -> Metric:
    return rate(sum(flags), len(flags), better=better, **kind)


def _of_classes(rows: list[Row], attacked: list[Row]) -> dict[str, Metric]:
    metrics = {"clean_accuracy": share([row["clean_prediction"] == row["label"] for row in rows])}
    if attacked:
        right = [row for row in attacked if row["clean_prediction"] == row["label"]]
        holds = [row["clean_prediction"] == row["label"] == row["prediction"] for row in attacked]
        metrics["robust_accuracy"] = share(holds, bound="upper")
        metrics["attack_success_rate"] = share(list(map(_is_broken, right)), better="lower", bound="lower")
    if aimed := [row for row in attacked if row["target"] not in (None, row["label"])]:
        metrics["target_hit_rate"] = share(list(map(_is_broken, aimed)), better="lower", bound="lower")
    return metrics


def _of_texts(rows: list[Row], attacked: list[Row]) -> dict[str, Metric]:
    def rates(name: str, some: list[Row], heard: str, bound: Any) -> dict[str, Metric]:
        edits = np.array([word_edits(row["label"], row[heard]) for row in some], float)
        return error_rates(name, edits, np.array([word_count(row["label"]) for row in some]), "lower", bound)

    later = rates("wer_vs_reference", attacked, "prediction", "lower") if attacked else {}
    return rates("clean_wer", rows, "clean_prediction", "neither") | later


def _of_both(figures: Callable[..., dict[str, Metric]], rows: list[Row], attacked: list[Row]) -> dict[str, Metric]:
    metrics: dict[str, Metric] = {}
    for prefix, some, key in (("clean", rows, "clean_prediction"), ("adversarial", attacked, "prediction")):
        truth, found = [row["label"] for row in some], [row[key] for row in some]
        own = figures(truth, found, bound="neither" if prefix == "clean" else "upper") if some else {}
        metrics |= {f"{prefix}_{name}": metric for name, metric in own.items()}
    return metrics
