"""The evasion evaluation: for each block, one unit that scores it clean and one that attacks it."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from stressmark.core.errors import InputError
from stressmark.core.hashing import digest
from stressmark.core.registry import EVALUATIONS
from stressmark.core.results import Finding, Status
from stressmark.evaluations.base import Context, Evaluation, Figures, Unit
from stressmark.evaluations.blocks import split_into_blocks
from stressmark.evaluations.clean import clean_unit
from stressmark.evaluations.evasion import figures
from stressmark.evaluations.evasion.attacking import AttackBlock
from stressmark.evaluations.evasion.doubts import doubts_about_model, doubts_about_samples
from stressmark.evaluations.evasion.fitting import check_budget, find_target, review_settings
from stressmark.evaluations.evasion.settings import EvasionSettings
from stressmark.store.units import UnitCache

VERSION = 1
# By default, samples are stored until they hold this many values: 65,000 CIFAR images, or 1,300 at 224 pixels.
KEPT_VALUES = 200_000_000


@EVALUATIONS.register("evasion")
class Evasion(Evaluation):
    """Can small, deliberate changes to an input fool the model?"""

    settings_class = EvasionSettings
    metrics = figures.METRICS

    def __init__(self, settings: EvasionSettings, context: Context) -> None:
        super().__init__(settings, context)
        data, classes = context.data, context.subject.classes
        self.settings, self.attacks, self.names = settings, settings.attacks(), data.names_for(classes)
        data.check_classes(classes)
        check_budget(settings, data)
        for attack in self.attacks:
            attack.check()
        self.target = find_target(settings.target, self.names, classes)
        everything = data.labels is None or self.target is None
        self.positions: list[int] = np.flatnonzero(
            np.ones_like(data.rows) if everything else data.labels != self.target
        ).tolist()
        if not self.positions:
            raise InputError(f"Every sample is already of the target class, {settings.target}. Choose another target.")

    def units(self) -> list[Unit]:
        return [unit for pair in self._pairs for unit in pair]

    def reduce(self, cache: UnitCache) -> list[Figures]:
        outputs = [cache.load(attacked.key) for _, attacked in self._pairs]
        table = pa.concat_tables([output.table for output in outputs]).sort_by("index")
        samples, subject = figures.as_columns(table), self.context.subject
        labelled, not_evaluated = self.context.data.labels is not None, int((~samples["evaluated"]).sum())
        used_gradients = self.settings.eps > 0 and any("gradients" in attack.needs for attack in self.attacks)
        unsteady = list(doubts_about_model(subject.behaviour))
        findings = [
            *unsteady,
            *doubts_about_samples(samples, classes=subject.classes, labelled=labelled, used_gradients=used_gradients),
            *review_settings(self.settings, self.context.data, subject.classes),
        ]
        status: Status = "inconclusive" if any(finding.level == "error" for finding in findings) else "done"
        metrics = figures.metrics_of(
            samples, labelled=labelled, target=self.target, bounded=not (not_evaluated or unsteady)
        )
        if not_evaluated and not (samples["evaluated"] & samples["correct"]).any():
            status, metrics = "failed", figures.failed_metrics("no sample could be attacked")
        details = self._details(samples, [output.notes["preparation"] for output in outputs])
        files = self._example_files(cache)
        return [Figures(self._variant(), status, len(table), not_evaluated, metrics, findings, details, table, files)]

    def failure(self, finding: Finding) -> list[Figures]:
        count, metrics = len(self.positions), figures.failed_metrics("the evaluation failed")
        return [Figures(self._variant(), "failed", count, count, metrics, [finding], {"threat": self._threat()})]

    @cached_property
    def _pairs(self) -> list[tuple[Unit, Unit]]:
        context, settings, pairs, values = self.context, self.settings, [], 0
        method = digest(VERSION, settings.method(), self.target, [attack.version for attack in self.attacks])
        fingerprinted = all(attack.fingerprinted for attack in self.attacks)
        for block in split_into_blocks(context.data, self.positions, context.subject.device):
            values += block.size
            wishes = {"all": None, "none": 0, "auto": None if values <= KEPT_VALUES else 0}
            keep = context.keep_examples if isinstance(context.keep_examples, int) else wishes[context.keep_examples]
            clean = clean_unit(block, context)
            work = AttackBlock(
                tuple(self.attacks), settings.norm, settings.eps, self.target, context.seed, keep, not settings.meters
            )
            key, reusable = digest("evasion", method, clean.key, keep), clean.reusable and fingerprinted
            pairs.append((clean, Unit(key, work, block.load, (clean.key,), len(block.positions), reusable)))
        return pairs

    def _example_files(self, cache: UnitCache) -> list[Path]:
        keys = [attacked.key for _, attacked in self._pairs]
        if isinstance(room := self.context.keep_examples, int):
            for key in keys:
                room -= cache.trim_examples(key, room)
        return [file for key in keys if (file := cache.examples_file(key))]

    def _variant(self) -> dict[str, Any]:
        return {"eps": self.settings.eps}

    def _threat(self) -> dict[str, Any]:
        data, target = self.context.data, self.target
        target_name = None if target is None else self.names.name(target) if self.names else str(target)
        threat = {"norm": self.settings.norm, "eps": self.settings.eps, "low": data.low, "high": data.high}
        return threat | {"target": target, "target_name": target_name, "knowledge": "gradients", "values": "float32"}

    def _details(self, samples: figures.Columns, preparations: list[dict[str, Any]]) -> dict[str, Any]:
        classes, targeted = self.context.subject.classes, self.target is not None
        attacks = [
            {
                "kind": attack.kind,
                "effort": attack.effort(classes, targeted),
                "broke": int((samples["attack"] == attack.kind).sum()),
            }
            for attack in self.attacks
        ]
        return {
            "threat": self._threat(),
            "attacks": attacks,
            "left_out": len(self.context.data.rows) - len(self.positions),
            "largest_change": figures.largest_changes(samples),
            "preparation": min(preparations, key=lambda preparation: len(preparation["applied"])),
            "class_names": [self.names.name(label) for label in range(classes)] if self.names else None,
            "per_class": [] if self.context.data.labels is None else figures.per_class(samples, self.names),
        }
