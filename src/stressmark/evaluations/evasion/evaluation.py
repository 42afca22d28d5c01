"""The evasion evaluation: an entry for each arm and budget."""

import itertools
from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from stressmark.core.errors import InputError
from stressmark.core.registry import EVALUATIONS
from stressmark.core.results import Cost, Finding, warning
from stressmark.evaluations.base import Context, Evaluation, EvaluationSettings, Figures, Unit, least_prepared
from stressmark.evaluations.evasion.arms import Arm, arms_of
from stressmark.evaluations.evasion.doubts import Doubts
from stressmark.evaluations.evasion.figures import Tally, no_metrics
from stressmark.evaluations.evasion.fitting import (
    check_arm,
    check_for_classifier,
    check_for_video,
    refuse_detector_settings,
    threat_of,
    widest,
)
from stressmark.evaluations.evasion.gates import check_owner
from stressmark.evaluations.evasion.graph import Graph, example_files, graph_of, split_positions
from stressmark.evaluations.evasion.own_task import about_margins, check_for_task
from stressmark.evaluations.evasion.patching import patch_files, with_budget
from stressmark.evaluations.evasion.settings import OF_SCORES, EvasionSettings
from stressmark.evaluations.evasion.setup_doubts import (
    about_attacks,
    about_budget,
    about_certificates,
    about_model,
    about_time,
)
from stressmark.evaluations.evasion.targeting import EACH
from stressmark.evaluations.findings import status_of
from stressmark.models.own_task import Tasked
from stressmark.store.tables import Columns, as_columns
from stressmark.store.units import UnitCache


@EVALUATIONS.register("evasion")
class Evasion(Evaluation):
    """Can small, deliberate changes to an input fool the model?"""

    settings_class = EvasionSettings
    takes_footage = takes_own_task = True

    def __init__(self, settings: EvasionSettings, context: Context) -> None:
        super().__init__(settings, context)
        data, subject = context.data, context.subject
        check_for_classifier(settings := with_budget(settings, data))
        data.check_classes(subject.classes)
        if settings.targeter:
            data = replace(data, targets=settings.targeter.targets(data, subject.classes, context.seed))
            self.context = context = replace(context, data=data)
        names = data.names_for(subject.classes)
        self.class_names = names.first(subject.classes) if names else None
        self.settings, self.threat = settings, threat_of(settings, data, names, subject.classes, context.seed)
        arms = arms_of(settings, subject)
        for arm in arms:
            check_arm(arm, self.threat, subject, data)
        everything = data.labels is None or self.threat.target is None
        positions = np.flatnonzero(
            np.ones_like(data.rows) if everything else data.labels != self.threat.target
        ).tolist()
        self.left_out = len(data.rows) - len(positions)
        self.fitted_on, self.blocks = split_positions(positions, settings, context) if positions else (None, [])
        if not self.blocks:
            raise InputError(f"Every sample is already of the target class, {settings.target}. Choose another target.")
        self.graphs = [graph_of(arm, self.threat, settings, context, self.fitted_on, self.blocks) for arm in arms]

    @classmethod
    def for_model(cls, settings: Any, context: Context) -> Evaluation:
        check_for_video(settings, context.data)
        model = context.subject.model
        if isinstance(model.classifier, Tasked):
            check_for_task(settings, context.subject, model.classifier)
        for key in OF_SCORES if context.data.footage or model.detector or model.recogniser else ():
            if getattr(settings, key):
                raise InputError(f"{key} is for classifiers, and this model is none. Leave it out.")
        if settings.whole_clip and not context.data.rate:
            raise InputError("whole_clip is for audio. Leave it out.")
        # Each task is imported when it is wanted, since a command waits for every import.
        if context.data.footage:
            from stressmark.evaluations.evasion.tracking.evaluation import TrackingEvasion

            return TrackingEvasion(settings, context)
        if settings.bytetrack:
            raise InputError("bytetrack is for a detector on videos, and this data has none. Leave it out.")
        if context.subject.model.detector:
            from stressmark.evaluations.evasion.detection.evaluation import DetectionEvasion

            return DetectionEvasion(settings, context)
        refuse_detector_settings(settings)
        if context.subject.model.recogniser:
            from stressmark.evaluations.evasion.speech.evaluation import SpeechEvasion

            return SpeechEvasion(settings, context)
        return cls(settings, context)

    def method(self, settings: EvaluationSettings) -> dict[str, Any]:
        return self.settings.method()

    def check_gate(self, metric: str) -> None:
        check_owner(metric, self.settings, "classifier")

    def units(self) -> list[Unit]:
        return list({unit.key: unit for graph in self.graphs for unit in graph.units()}.values())

    def reduce(self, cache: UnitCache, skipped: Set[str]) -> list[Figures]:
        return [figures for graph in self.graphs for figures in self._reduce(graph, cache, skipped)]

    def failure(self, finding: Finding) -> list[Figures]:
        count, metrics = sum(len(block.positions) for block in self.blocks), no_metrics("the evaluation failed")
        return [
            Figures(
                arm.entry(eps),
                "failed",
                count,
                count,
                metrics,
                [finding],
                {"threat": self._threat(arm, eps)},
                baseline=arm.baseline,
            )
            for arm in (graph.arm for graph in self.graphs)
            for eps in self.threat.entries
        ]

    def _reduce(self, graph: Graph, cache: UnitCache, skipped: Set[str]) -> Iterator[Figures]:
        arm, blocks = graph.arm, [block for block in graph.blocks if skipped.isdisjoint(unit.key for unit in block)]
        outputs = {unit.key: cache.load(unit.key) for unit in itertools.chain(graph.fitting, *blocks)}
        partial = len(blocks) < len(graph.blocks) or any(output.notes.get("partial") for output in outputs.values())
        files, budgets = example_files(blocks, cache, self.context), self.threat.entries
        shared = {
            "left_out": self.left_out,
            "fitted_on": len(self.fitted_on.positions) if self.fitted_on else 0,
            "preparation": least_prepared(outputs[block.attacked.key].notes for block in blocks),
            "class_names": self.class_names,
            "clean_seconds": sum(outputs[block.clean.key].notes.get("seconds", 0) for block in blocks),
            "defense": arm.model.described([outputs[block.clean.key] for block in blocks]),
        }
        for place, eps in enumerate(budgets):
            parts, signals, costs = [], Counter[str](), dict.fromkeys(outputs, Cost())
            for unit in graph.fitting[1:]:
                signals.update(outputs[unit.key].notes["signals"][place])
            for block in blocks:
                attacked, count = outputs[block.attacked.key], len(outputs[block.clean.key].table)
                part, record = attacked.table.slice(place * count, count), attacked.notes["budgets"][place]
                parts.append(
                    part.append_column("certified_radius", outputs[block.certified.key].table[0])
                    if block.certified
                    else part
                )
                signals.update(record["signals"])
                costs[block.attacked.key] = Cost(**record["cost"])
            table = pa.concat_tables(parts).sort_by("index")
            pictures = table["patch"].to_pylist() if "patch" in table.column_names else [None] * len(table)
            table = table.select([name for name in table.column_names if name != "patch"])
            facts = {
                "table": table,
                "patches": dict(patch_files(table["index"].to_pylist(), pictures, self.context.keep_examples)),
                "example_files": files,
                "partial": partial,
                "baseline": arm.baseline,
                "costs": costs,
                "restored": {key for key, one in outputs.items() if _is_restored(one.notes, place)},
            }
            yield self._figures(arm, eps, as_columns(table), signals, shared, facts)

    def _figures(
        self,
        arm: Arm,
        eps: float | None,
        samples: Columns,
        signals: Counter[str],
        shared: dict[str, Any],
        facts: dict[str, Any],
    ) -> Figures:
        subject, labelled = self.context.subject, self.context.data.labels is not None
        findings = list(self._findings(arm, eps, samples, signals, facts["partial"]))
        status = status_of(findings)
        steady = arm.model.draws == 1 and not subject.behaviour.batch_dependent
        # An SNR falls as the change grows, so it has no curve.
        measured = arm.minimal and self.threat.relative != "snr"
        tally = Tally(samples, eps, self.threat.target, labelled, steady, measured, self.class_names)
        metrics, not_evaluated = tally.metrics(), int((~samples["evaluated"]).sum())
        if not_evaluated and not (samples["evaluated"] & samples["correct"]).any():
            status, metrics = "failed", no_metrics("no sample could be attacked")
        broke = Counter(name.partition(" (")[0] for name in samples["attack"][samples["success"]] if name)
        attacks = [
            {"kind": one.kind, "effort": one.effort(arm.scene(self.threat, eps, subject)), "broke": broke[one.kind]}
            for one in arm.attacks
        ]
        details = {"threat": self._threat(arm, eps), "attacks": attacks, "queries": int(samples["queries"].sum())}
        details |= {"any_distance": eps is None, "self_checks": dict(signals), **shared, **tally.details()}
        details |= {"task": "own", "per_class": []} if subject.model.task else {}
        return Figures(
            arm.entry(eps), status, len(samples["index"]), not_evaluated, metrics, findings, details, **facts
        )

    def _findings(
        self, arm: Arm, eps: float | None, samples: Columns, signals: Counter[str], partial: bool
    ) -> Iterator[Finding]:
        settings, subject, data, domain = self.settings, self.context.subject, self.context.data, self.threat.domain
        chosen = bool(
            settings.knowledge or settings.surrogate or settings.queries or arm.access.knowledge == "transfer"
        )
        doubts = Doubts(samples, signals, arm, chosen)
        free = (
            not (
                domain.frozen
                or self.threat.region
                or self.threat.flicker
                or partial
                or arm.model.draws > 1
                or self.threat.audio
            )
            and self.threat.target is None
        )
        if settings.smoke_test:
            message = "The self-checks were left out, so an attack that failed would pass for robustness."
            yield warning("smoke_test", message)
        if partial:
            yield about_time(len(samples["index"]))
        yield from about_model(arm, subject, chosen=chosen)
        if subject.model.task:
            yield from about_margins(samples)
        else:
            yield from doubts.about_samples(subject.classes, data.labels is not None)
        yield from doubts.about_attacks(unbounded=free and eps is not None and eps >= widest(self.threat, data))
        yield from about_budget(self.threat, eps, data)
        yield from about_attacks(arm, self.threat, eps, subject)
        if settings.certify and not arm.baseline:
            yield from about_certificates(settings.certify, settings.certify_draws, labelled=data.labels is not None)

    def _threat(self, arm: Arm, eps: float | None) -> dict[str, Any]:
        target = self.threat.target
        if target == EACH:
            return self.threat.described(arm, eps, self.context.subject) | {"target": EACH, "target_name": None}
        return self.threat.described(arm, eps, self.context.subject) | {
            "target": target,
            "target_name": None if target is None else self.class_names[target] if self.class_names else str(target),
        }


def _is_restored(notes: dict[str, Any], place: int) -> bool:
    return "budgets" in notes and bool(notes["budgets"][place]["restored"])
