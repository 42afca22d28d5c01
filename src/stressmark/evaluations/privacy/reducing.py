"""From each attack's scores to its entry, in the same way whether they came from a model or from a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from stressmark.core.errors import cause_of
from stressmark.core.results import Cost, Finding, Metric, warning
from stressmark.evaluations.base import Figures
from stressmark.evaluations.findings import about_failures, status_of
from stressmark.evaluations.privacy.attacks import Audit
from stressmark.evaluations.privacy.choosing import Chosen
from stressmark.evaluations.privacy.controls import null_test
from stressmark.evaluations.privacy.doubts import (
    about_claim,
    about_failed_comparisons,
    about_references,
    about_result,
    about_strength,
    about_ties,
)
from stressmark.evaluations.privacy.figures import Tally, no_metrics
from stressmark.evaluations.privacy.settings import PrivacySettings
from stressmark.evaluations.privacy.signals import Floats, Signals
from stressmark.store.tables import Columns

DEFAULT_DELTA = 1e-5
LARGEST = float(np.finfo(np.float32).max)


PARTIAL = warning(
    "partial", "The time budget cut this audit short, so it may find less than there is. Run again with more time."
)


@dataclass(frozen=True)
class Scored:
    """One attack's scores, or why it has none. Without `chosen`, they are the user's own."""

    chosen: Chosen | None
    scores: Floats | str
    costs: Mapping[str, Cost] = field(default_factory=dict)
    partial: bool = False

    @property
    def kind(self) -> str:
        return self.chosen.attack.kind if self.chosen else "scores"

    @property
    def baseline(self) -> bool:
        return bool(self.chosen and self.chosen.baseline)


def attempt(attack: Audit, signals: Signals, seed: int) -> Floats | str:
    """Return the scores, or the error, so that the other attacks still finish."""
    try:
        return attack.score(signals, seed)
    except Exception as error:
        return cause_of(error)


def failed(chosen: Chosen | None, count: int, finding: Finding, details: dict[str, Any]) -> Figures:
    scored = Scored(chosen, "")
    return Figures(
        {"attack": scored.kind},
        "failed",
        count,
        count,
        no_metrics("the attack failed"),
        [finding],
        details,
        baseline=scored.baseline,
    )


@dataclass(frozen=True)
class Reducing:
    """`records` has each audited record's index, id, label, member, evaluated and error. `facts` are for details."""

    settings: PrivacySettings
    seed: int
    records: Columns
    signals: Signals | None
    blind: dict[str, Any] | None
    facts: dict[str, Any]
    findings: Sequence[Finding]
    of_references: Sequence[Finding] = ()

    def entries(self, attacks: Sequence[Scored]) -> list[Figures]:
        tallies = {at: self._tally(one.scores) for at, one in enumerate(attacks) if not isinstance(one.scores, str)}
        metrics = {at: tally.metrics() for at, tally in tallies.items()}
        baselines = {attacks[at].kind: figures for at, figures in metrics.items() if attacks[at].baseline}
        calibrated = any(one.chosen and "references" in one.chosen.attack.needs for one in attacks)
        lost = [one.kind for one in attacks if one.baseline and isinstance(one.scores, str)]
        bounds = [(one["epsilon_lower_bound"].value or 0.0, attacks[at].kind) for at, one in metrics.items()]
        # An attack that was added for comparison can break a limit too, so one that is cut short affects them all.
        attacks, entries = [replace(one, partial=any(other.partial for other in attacks)) for one in attacks], []
        for at, scored in enumerate(attacks):
            if isinstance(scored.scores, str):
                finding = Finding(level="error", code="failed", message=f"{scored.kind} failed: {scored.scores}.")
                entries.append(failed(scored.chosen, len(self.records["member"]), finding, self.facts))
                continue
            strength = about_strength(
                scored.kind, metrics[at], {} if scored.baseline else baselines, calibrated=calibrated
            )
            entries.append(self._entry(scored, tallies[at], metrics[at], [*strength, *about_failed_comparisons(lost)]))
            entries[-1].details["best_epsilon_bound"] = dict(zip(("value", "attack"), max(bounds), strict=True))
        return entries

    def _tally(self, scores: Floats) -> Tally:
        records, claim = dict(self.records), self.facts["claim"]
        # A record that could not be scored counts as the attacker's success.
        known = records["evaluated"] = records["evaluated"] & ~np.isnan(scores)
        records["error"] = np.where(
            known | self.records["error"].astype(bool), self.records["error"], "the score is NaN"
        )
        records["score"] = np.where(
            known, scores.clip(-LARGEST, LARGEST), np.where(records["member"], LARGEST, -LARGEST)
        )
        if self.signals and self.signals.target_logits is not None:
            records["correct"] = known & (self.signals.target_logits[: len(known)].argmax(1) == records["label"])
        delta = next(one for one in (self.settings.delta, claim and claim["delta"], DEFAULT_DELTA) if one is not None)
        return Tally(records, delta, self.facts["class_names"])

    def _entry(self, scored: Scored, tally: Tally, metrics: dict[str, Metric], strength: list[Finding]) -> Figures:
        records, attack, details = tally.samples, scored.chosen.attack if scored.chosen else None, tally.details()
        null = null_test(attack, self.signals, records["score"], records["member"], self.seed)
        controls = {"null": null, "blind": self.blind, "duplicates": self.facts["duplicates"]}
        references, measured = self._references(), metrics["epsilon_lower_bound"].value or 0.0
        findings = [
            *about_failures(records["evaluated"], records["error"]),
            *about_result(tally.roc, metrics["auc"].value or 0.0, controls, own_scores=attack is None),
            *strength,
            *([PARTIAL] if scored.partial else []),
            *(about_ties(tally.roc, metrics) if scored.kind in ("scores", "loss") else ()),
            *about_claim(self.facts["claim"], measured, details["highest_measurable_epsilon"]),
            *(about_references(references, self.facts["training_size"], metrics) if references else ()),
            *(self.of_references if attack and "references" in attack.needs else ()),
            *self.findings,
        ]
        status = status_of(findings)
        details |= {key: fact for key, fact in self.facts.items() if key != "duplicates"}
        details |= {
            "attack": attack and attack.model_dump(),
            "cut_offs": [
                {"rule": rule, "above": above, **tally.counts_above(above)}
                for rule, above in (attack.cut_offs() if attack else {}).items()
            ],
            "controls": controls,
            "references": references,
            "delta": tally.delta,
        }
        table = pa.table(
            {
                name: pa.array(
                    column, pa.string() if name in ("id", "error") else None, memory_pool=pa.system_memory_pool()
                )
                for name, column in records.items()
            }
        )
        counts = len(table), int((~records["evaluated"]).sum())
        return Figures(
            {"attack": scored.kind},
            status,
            *counts,
            metrics,
            findings,
            details,
            table,
            partial=scored.partial,
            baseline=scored.baseline,
            costs=scored.costs,
        )

    def _references(self) -> dict[str, Any] | None:
        signals = self.signals
        if signals is None or signals.reference_logits is None or not len(signals.references):
            return None
        right = np.array([logits.argmax(1) == signals.labels for logits in signals.reference_logits])
        sides = {"member_accuracy": signals.trained, "non_member_accuracy": ~signals.trained}
        accuracies = {name: float(right[side].mean()) if side.any() else 0.0 for name, side in sides.items()}
        return {
            "count": len(right),
            "records_each": signals.training_size,
            **accuracies,
            **(self.facts["references"] or {}),
        }


def claim_of(settings: PrivacySettings, recorded: Mapping[str, float] | None = None) -> dict[str, float] | None:
    if settings.claimed_epsilon is not None:
        return {
            "epsilon": settings.claimed_epsilon,
            "delta": DEFAULT_DELTA if settings.delta is None else settings.delta,
        }
    return {key: recorded[key] for key in ("epsilon", "delta")} if recorded else None
