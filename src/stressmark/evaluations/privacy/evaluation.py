"""The privacy audit of a model: an entry for each attack, all on one set of reference models."""

from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stressmark.core.hashing import digest
from stressmark.core.registry import EVALUATIONS
from stressmark.core.results import Cost, Finding
from stressmark.evaluations.base import Context, Evaluation, Figures, Unit
from stressmark.evaluations.blocks import Block, split_into_blocks
from stressmark.evaluations.clean import Defended, clean_unit, read_scores
from stressmark.evaluations.findings import about_accuracy, about_batches
from stressmark.evaluations.privacy.attacks import Audit
from stressmark.evaluations.privacy.choosing import about_unused, choose_attacks
from stressmark.evaluations.privacy.controls import BlindBaseline
from stressmark.evaluations.privacy.doubts import about_noise, about_untrained
from stressmark.evaluations.privacy.label_only import AskForLabels, LabelOnly
from stressmark.evaluations.privacy.records import open_records
from stressmark.evaluations.privacy.reducing import Reducing, Scored, attempt, claim_of, failed
from stressmark.evaluations.privacy.references import References
from stressmark.evaluations.privacy.saved import SavedAudit
from stressmark.evaluations.privacy.settings import PrivacySettings
from stressmark.evaluations.privacy.signals import Flags, Signals
from stressmark.evaluations.subject import Subject
from stressmark.models.behaviour import REPEAT_TOLERANCE, scores_differ
from stressmark.store.units import LEFT_OUT, UnitCache, UnitOutput

VERSION = 2
DRAWS, PROBED_MEMBERS = 10, 8


@dataclass(frozen=True)
class Layout:
    """What turns units' outputs into signals: the target's blocks come first, and then one for each reference model."""

    audited: int
    labels: NDArray[np.int64]
    trained: Flags
    known: Flags | None = None

    def signals(self, outputs: Sequence[UnitOutput]) -> Signals:
        blocks = len(outputs) - len(self.trained)
        if left_out := [at for at, output in enumerate(outputs[blocks:]) if "left_out" in output.notes]:
            # Whole pairs only, so that each record is in as many models as it is out of.
            count = left_out[0] - left_out[0] % 2
            return replace(self, trained=self.trained[:count]).signals(outputs[: blocks + count])
        target = np.concatenate([read_scores(output) for output in outputs[:blocks]])
        others = (
            np.array([read_scores(output) for output in outputs[blocks:]])
            if len(self.trained)
            else np.empty((0, *target.shape))
        )
        signals = Signals.of(self.audited, self.labels[: len(target)], target, others, self.trained[:, : len(target)])
        features = [read_scores(output, "features") for output in outputs if "features" in output.table.column_names]
        return replace(signals, features=np.array(features) if features else None, known=self.known)


@dataclass(frozen=True)
class RunAttack:
    attack: Audit
    seed: int

    def run(self, subject: Subject, inputs: Layout, needed: Sequence[UnitOutput]) -> UnitOutput:
        scores = attempt(self.attack, inputs.signals(needed), self.seed)
        if isinstance(scores, str):
            return UnitOutput(pa.table({"score": pa.array([], pa.float64())}), {"error": scores}, whole=False)
        return UnitOutput(pa.table({"score": scores}))


@EVALUATIONS.register("privacy")
class Privacy(Evaluation):
    """Does the model reveal which records it was trained on?"""

    settings_class = PrivacySettings

    def __init__(self, settings: PrivacySettings, context: Context) -> None:
        super().__init__(settings, context)
        subject, self.settings, self.records = context.subject, settings, open_records(settings, context)
        offered = {"model"} | (set() if subject.model.classifier.gives_labels else {"scores"})
        offered |= (
            {"references", "population", *(() if settings.offline else ("online",))} if settings.population else set()
        )
        self.attacks = choose_attacks(settings, offered | ({"known"} if settings.known_members else set()))
        calibrated = any("references" in one.attack.needs for one in self.attacks)
        self.references = References(settings, context, self.records) if calibrated else None
        trained = self.references.trained if self.references else np.zeros((0, len(self.records.labels)), bool)
        self.layout, self.model = (
            Layout(self.records.audited, self.records.labels, trained, self.records.known),
            Defended.of(subject, (), DRAWS),
        )
        self.is_noisy = subject.behaviour.random or self._wavers_on_members()
        self._attack_units = [self._units_of(chosen.attack) for chosen in self.attacks]

    @classmethod
    def from_saved(cls, settings: Any, seed: int) -> Evaluation:
        return SavedAudit(settings, seed)

    @property
    def data_hash(self) -> str:
        return self.records.hash

    def units(self) -> list[Unit]:
        layers = dict.fromkeys((None, *(getattr(chosen.attack, "layer", None) for chosen in self.attacks)))
        every = (
            *(unit for _, _, unit in self._blocks),
            self._blind,
            *(self.references.training_units if self.references else ()),
            *(unit for layer in layers for unit in self._asking(layer)),
            *(unit for some in self._attack_units for unit in some),
        )
        return list({unit.key: unit for unit in every}.values())

    def reduce(self, cache: UnitCache, skipped: Set[str]) -> list[Figures]:
        records, subject = self.records, self.context.subject
        blocks = [cache.load(unit.key) for _, _, unit in self._blocks]
        asked = (LEFT_OUT if unit.key in skipped else cache.load(unit.key) for unit in self._asking())
        signals = self.layout.signals([*blocks, *asked])
        errors = np.array([error for output in blocks for error in output.table["error"].to_pylist()], object)
        parts = [part.data for part in records.parts[:2]]
        columns = {
            "index": np.concatenate([data.rows for data in parts]),
            "id": np.array([data.samples.sample_id(row) for data in parts for row in data.rows.tolist()], object),
            "member": records.member,
            "label": records.labels[: records.audited],
            "evaluated": ~errors[: records.audited].astype(bool),
            "error": errors[: records.audited],
        }
        assert signals.target_logits is not None
        accuracy = (signals.target_logits.argmax(1) == signals.labels)[: records.audited][records.member].mean()
        findings = [
            *about_batches(subject.behaviour),
            *([about_noise(self.model.draws)] if self.is_noisy else []),
            *about_accuracy(accuracy, subject.classes, "Accuracy on the members"),
            *about_untrained(accuracy, subject.classes, subject.model.findings),
            *records.findings,
            *about_unused(self.settings, self.attacks),
        ]
        scored, references = [], len(signals.references)
        for chosen, units in zip(self.attacks, self._attack_units, strict=True):
            outputs = [cache.load(unit.key) for unit in units]
            scores = outputs[0].notes.get("error") or np.concatenate([output.table["score"] for output in outputs])
            is_short = "references" in chosen.attack.needs and references < len(self.layout.trained)
            partial = is_short or any(output.notes.get("partial") for output in outputs)
            scored.append(Scored(chosen, scores, {unit.key: Cost() for unit in (*units, self._blind)}, partial))
        blind = cache.load(self._blind.key).notes["control"]
        facts = self._facts()
        facts["references"] = facts["references"] and facts["references"] | {"count": references}
        doubts = findings, self.references.findings() if self.references else []
        return Reducing(self.settings, self.context.seed, columns, signals, blind, facts, *doubts).entries(scored)

    def failure(self, finding: Finding) -> list[Figures]:
        return [failed(chosen, self.records.audited, finding, self._facts()) for chosen in self.attacks]

    def _wavers_on_members(self) -> bool:
        """A defence may add its noise only to confident answers, which the first samples need not get."""
        subject, members = self.context.subject, self.records.parts[0].data
        some = Block(members, list(range(min(PROBED_MEMBERS, len(members.rows)))))
        with subject.in_use(), suppress(Exception):  # A record that the model fails on is counted when it is scored.
            points, packing = some.load().packed(subject.device)
            first, second = (subject.original.scores(points, packing) for _ in range(2))
            return scores_differ(first, second, REPEAT_TOLERANCE)
        return False

    def _facts(self) -> dict[str, Any]:
        subject, records = self.context.subject, self.records
        names = self.context.data.names_for(subject.classes)
        return {
            "source": "model",
            "sets": records.described(),
            "training_size": records.training_size,
            "duplicates": records.duplicates,
            "references": self.references and self.references.described(),
            "claim": claim_of(self.settings, subject.model.record.get("privacy")),
            "class_names": names and names.first(subject.classes),
        }

    @cached_property
    def _blocks(self) -> list[tuple[str, Block, Unit]]:
        """The target's scores on each set. The population's are needed only beside those of reference models."""
        parts = [part for part in self.records.parts if self.references or part.name != "population"]
        device = self.context.subject.device
        blocks = [
            (part.name, block)
            for part in parts
            for block in split_into_blocks(part.data, range(len(part.contents)), device)
        ]
        return [
            (name, block, replace(clean_unit(block, self.model, self.context), weight=len(block.positions)))
            for name, block in blocks
        ]

    def _asking(self, layer: int | None = None) -> list[Unit]:
        return self.references.asking_units(layer) if self.references else []

    @cached_property
    def _blind(self) -> Unit:
        key = digest("blind", VERSION, [part.data.hash for part in self.records.parts[:2]], self.context.seed)
        return Unit(key, BlindBaseline(self.context.seed), self.records.blind_inputs, witnessed=False)

    def _units_of(self, attack: Audit) -> list[Unit]:
        (code, reusable), seed = attack.code(), self.context.seed
        method = digest(VERSION, attack.model_dump(mode="json"), attack.version, code, seed)
        audited = [(name, block, unit) for name, block, unit in self._blocks if name in ("members", "non_members")]
        if isinstance(attack, LabelOnly):
            asked = ((name, block, clean, attack.queries * clean.weight) for name, block, clean in audited)
            return [
                Unit(digest(method, name, clean.key), AskForLabels(attack, seed, name), block.load, (clean.key,), cost)
                for name, block, clean, cost in asked
            ]
        calibrated = "references" in attack.needs
        blocks = self._blocks if calibrated or "known" in attack.needs else audited
        asking = self._asking(getattr(attack, "layer", None)) if calibrated else ()
        needs = tuple(unit.key for unit in (*(unit for _, _, unit in blocks), *asking))
        layout = self.layout if calibrated else replace(self.layout, trained=self.layout.trained[:0])
        key = digest(method, needs, self.records.audited)
        return [
            Unit(
                key,
                RunAttack(attack, seed),
                lambda: layout,
                needs,
                0 if attack.cheap else 10 * len(layout.labels),
                reusable,
            )
        ]
