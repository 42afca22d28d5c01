"""The unit that attacks one block of samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import torch
from torch import Tensor

from stressmark.attacks.base import Attack
from stressmark.attacks.search import PreparedModelDiffersError, Search
from stressmark.attacks.threats.balls import BALLS
from stressmark.core.probes import get_probe
from stressmark.core.results import Cost
from stressmark.evaluations.blocks import Inputs
from stressmark.evaluations.clean import read_clean
from stressmark.evaluations.isolation import isolating
from stressmark.evaluations.subject import Subject
from stressmark.models.prepared.engine import Engine
from stressmark.store.examples import Example, encode_examples
from stressmark.store.units import UnitOutput
from stressmark.tasks.classification.goal import Goal, predict

NORMS = {"l0": 0.0, "l1": 1.0, "l2": 2.0, "linf": float("inf")}

probe = get_probe("evasion")


@dataclass(frozen=True)
class AttackBlock:
    """`keep` is how many examples to store. None stores every sample, which is what an export needs."""

    attacks: tuple[Attack, ...]
    norm: str
    eps: float
    target: int | None
    seed: int
    keep: int | None
    may_prepare: bool

    def run(self, subject: Subject, inputs: Inputs, needed: Sequence[UnitOutput]) -> UnitOutput:
        if not self.may_prepare:
            engine = subject.unprepared("a meter listens to it")
        else:
            engine = subject.prepared() if any(attack.needs for attack in self.attacks) else subject.original
        search = self._begin(engine, subject, inputs, needed[0])
        try:
            self._attack(search)
        except PreparedModelDiffersError:
            wasted, engine = search.ledger, subject.unprepared("it disagreed with the model during the attack")
            search = self._begin(engine, subject, inputs, needed[0])
            search.ledger.forward, search.ledger.backward = wasted.forward, wasted.backward
            self._attack(search)
        ledger, fooled = search.ledger, _fooled(search)
        points = torch.where(fooled[:, None], ledger.point, search.threat.clean)
        probe.update(index=inputs.rows, labels=search.goal.labels, clean_scores=search.clean_scores)
        probe.update(scores=torch.where(fooled[:, None], ledger.scores, search.clean_scores))
        preparation = {"applied": engine.preparation.applied, "dropped": engine.preparation.dropped}
        return UnitOutput(
            _table(search, inputs, points, fooled),
            notes={"preparation": preparation | {"batch_size": engine.batch_size}},
            cost=Cost(forward=int(ledger.forward.sum()), backward=int(ledger.backward.sum())),
            examples=self._examples(search, inputs, points, fooled),
            whole=not any(ledger.errors),
        )

    def _begin(self, engine: Engine, subject: Subject, inputs: Inputs, clean: UnitOutput) -> Search:
        scores, errors = read_clean(clean, subject.device)
        # Without labels, the goal is to change the model's own answer.
        labels = scores.argmax(1) if inputs.labels is None else torch.tensor(inputs.labels, device=subject.device)
        threat = BALLS[self.norm](*inputs.packed(subject.device), self.eps, subject.setup.low, subject.setup.high)
        goal = Goal(labels, self.target)
        search = Search(engine, threat, goal, scores, ids=inputs.rows, seed=self.seed, lanes=subject.lanes)
        search.ledger.errors = errors
        return search

    def _attack(self, search: Search) -> None:
        ledger = search.ledger
        for attack in self.attacks if self.eps else ():
            unharmed = ledger.met.new_tensor([error is None for error in ledger.errors])
            samples = torch.where(unharmed & ~ledger.met)[0]
            errors = isolating(
                partial(search.let, attack.kind, attack.run), samples, passing=(PreparedModelDiffersError,)
            )
            for sample, error in errors.items():
                ledger.errors[sample] = None if ledger.met[sample] else f"{attack.kind}: {error}"

    def _examples(self, search: Search, inputs: Inputs, points: Tensor, fooled: Tensor) -> bytes | None:
        changed = search.threat.packing.unpack(points.cpu())
        examples = [
            Example(row, clean, point.numpy() if found else None)
            for row, clean, point, found in zip(inputs.rows, inputs.values, changed, fooled.tolist(), strict=True)
            if found or self.keep is None
        ][: self.keep]
        return encode_examples(examples) if examples else None


def _fooled(search: Search) -> Tensor:
    """Say which samples have an example: one that meets the goal, or that missed a target and is still wrong."""
    ledger, labels = search.ledger, search.goal.labels
    broken = ledger.met.new_tensor([attack is not None for attack in ledger.broken_by])
    return broken | ((predict(search.clean_scores) == labels) & (predict(ledger.scores) != labels))


def _table(search: Search, inputs: Inputs, points: Tensor, fooled: Tensor) -> pa.Table:
    ledger, labels = search.ledger, search.goal.labels
    evaluated = ledger.met.new_tensor([error is None for error in ledger.errors])
    clean_prediction = predict(search.clean_scores)
    prediction = torch.where(fooled, predict(ledger.scores), clean_prediction)
    change = points - search.threat.clean
    columns = {
        "label": labels if inputs.labels is not None else torch.full_like(labels, -1),
        "clean_prediction": clean_prediction,
        "prediction": prediction,
        "evaluated": evaluated,
        "correct": clean_prediction == labels,
        "robust": evaluated & (prediction == labels),
        "success": fooled & ledger.met,
        "clean_margin": -search.goal.lead(search.clean_scores),
        "margin": -ledger.lead,
        **{name: torch.linalg.vector_norm(change, order, dim=1, dtype=torch.float64) for name, order in NORMS.items()},
        "forward": ledger.forward,
        "backward": ledger.backward,
        "invalid_proposals": ledger.invalid,
        "had_gradient": ledger.guided,
        "nan_gradient": ledger.spoiled,
    }
    return pa.table(
        {
            "index": pa.array(inputs.rows, pa.int64()),
            "id": pa.array(inputs.ids, pa.string()),
            **{name: column.cpu().numpy() for name, column in columns.items()},
            "attack": pa.array(ledger.broken_by, pa.string()),
            "error": pa.array(ledger.errors, pa.string()),
        }
    )
