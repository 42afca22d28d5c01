"""The unit that makes the planted records."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from stressmark.attacks.optimisers.loop import Ending, ascend
from stressmark.attacks.optimisers.rules import AnnealedSteps
from stressmark.attacks.poisons.matching import Matcher, match, weight_gradient
from stressmark.attacks.poisons.triggers import Trigger
from stressmark.attacks.threats.ball import Ball
from stressmark.attacks.threats.balls import BALLS
from stressmark.attacks.threats.domain import Domain
from stressmark.core.checkpoints import next_bookmark
from stressmark.core.errors import StressmarkError
from stressmark.core.memory import halving
from stressmark.core.packing import pack
from stressmark.core.results import Cost
from stressmark.core.seeds import stream
from stressmark.evaluations.poisoning.overlay import Overlay
from stressmark.evaluations.poisoning.victims import NOTHING, SCORED_AT_ONCE, Victim
from stressmark.evaluations.subject import Subject
from stressmark.evaluations.weights import weights_in
from stressmark.models.classifier import Classifier
from stressmark.models.prepared.engine import Engine
from stressmark.store.examples import Example, encode_examples
from stressmark.store.units import UnitOutput
from stressmark.tasks.classification.goal import Goal
from stressmark.tasks.classification.objectives import Objective, cross_entropy
from stressmark.training.batches import Labelled, augmented

# Sleeper Agent's gradient comes from at most this many training samples with the trigger.
MOST_TRIGGERED = 1000


@dataclass(frozen=True)
class Plot:
    """What the attacker wants and may do. `domain` is quantized where the data is stored in 8 or 16 bits."""

    attack: str
    source: int | None
    target: int
    trigger: Trigger | None
    domain: Domain
    rate: int | None
    eps: float
    steps: int
    restarts: int
    by_gradient: bool
    retrainings: int
    norm: str = "linf"
    # Where each image that is aimed at has a target of its own. `target` is then the first.
    targets: tuple[int, ...] = ()

    def aimed_at(self, labels: Tensor) -> Tensor:
        return torch.where(labels != self.target if self.source is None else labels == self.source)[0]

    def pool(self, labels: Tensor) -> Tensor:
        """Return the records that may be edited."""
        if self.attack == "dlbd":
            return self.aimed_at(labels)
        return torch.where(torch.isin(labels, labels.new_tensor(self.targets or [self.target])))[0]

    def stamped(self, batch: Tensor, rows: Sequence[int]) -> Tensor:
        if self.trigger is None:
            return batch
        domain = self.domain
        stamped = self.trigger.stamped(batch, rows, (domain.low, domain.high), self.rate)
        if not domain.quantized:
            return stamped
        return torch.where(stamped == batch, batch, domain.from_levels(domain.to_levels(stamped).round()))


@dataclass(frozen=True)
class Plant:
    """Its inputs are the training set, its rows, and the images that Witches' Brew aims at.

    A clean-label attack needs a `surrogate`, trained on the clean set from another seed than the victim's.
    """

    plot: Plot
    count: int
    seed: int
    surrogate: Victim

    def run(
        self, subject: Subject, inputs: tuple[Labelled, NDArray[np.int64], Tensor | None], needed: Sequence[UnitOutput]
    ) -> UnitOutput:
        (examples, rows, chosen), plot, cost, notes = inputs, self.plot, Cost(), {}
        positions = torch.from_numpy(
            stream(self.seed, "planted").permutation(plot.pool(examples.labels).numpy())[: self.count]
        )
        if not self.count:
            return UnitOutput(pa.table({"position": positions.numpy()}))
        if plot.attack == "dlbd":
            values = plot.stamped(examples.batch(positions, subject.device)[0], rows[positions.numpy()].tolist())
        elif plot.attack == "clbd":
            values = plot.stamped(
                self._weakened(subject, examples, positions, weights_in(needed[0])), rows[positions.numpy()].tolist()
            )
            cost = Cost(forward=plot.steps * self.count, backward=plot.steps * self.count)
        else:
            if chosen is None:
                sources = plot.aimed_at(examples.labels)[:MOST_TRIGGERED]
                chosen = plot.stamped(examples.batch(sources, subject.device)[0], rows[sources.numpy()].tolist())
            positions, values, cosine, cost = self._matched(subject, examples, positions, chosen, weights_in(needed[0]))
            notes = {"matching_loss": 1 - cosine}
        labels = examples.labels[positions] if plot.targets else torch.full_like(positions, plot.target)
        return UnitOutput(Overlay(positions, values, labels).table(), notes, cost)

    def _weakened(self, subject: Subject, examples: Labelled, positions: Tensor, weights: bytes) -> Tensor:
        """Take from the records what tells their class, so that the victim has to learn the trigger instead."""
        clean, labels = examples.batch(positions, subject.device)
        with self.surrogate.loaded(subject, weights) as learner:
            model, threat = learner.model.classifier.requires_grad_(False), self._ball(clean)
            objective, rule = Objective(Goal(labels), cross_entropy), AnnealedSteps(self.plot.steps, 0.5)
            course = (objective, threat, threat.clean, rule, Ending())
            ascent = halving(
                lambda size: ascend(Engine(model, size), *course, bookmark=next_bookmark()), SCORED_AT_ONCE
            )
            return _checked(threat, ascent.point).view_as(clean)

    def _matched(
        self, subject: Subject, examples: Labelled, positions: Tensor, chosen: Tensor, weights: bytes
    ) -> tuple[Tensor, Tensor, float, Cost]:
        plot, cost, chosen = self.plot, Cost(), chosen.to(subject.device)
        steps, points = max(plot.steps // (plot.retrainings + 1), 1), None
        for phase in range(plot.retrainings + 1):
            with self.surrogate.loaded(subject, weights) as learner:
                model = learner.model.classifier
                if plot.by_gradient and not phase:
                    positions = _steepest(model, examples, plot.pool(examples.labels), subject.device)[: self.count]
                clean, labels = examples.batch(positions, subject.device)
                threat, augment = self._ball(clean), partial(augmented, recipe=self.surrogate.recipe, low=examples.low)
                wanted = weight_gradient(model, chosen, labels.new_tensor(plot.targets or [plot.target] * len(chosen)))
                draws = ([stream(self.seed, "matching", run)] * len(clean) for run in range(plot.restarts))
                starts = [*map(threat.random, draws)] if points is None else [points]
                points, cosine = match(Matcher(model, labels, wanted, augment), threat, starts, steps)
            cost += Cost(forward=len(starts) * steps * len(clean), backward=2 * len(starts) * steps * len(clean))
            if phase < plot.retrainings:
                poisoned = Overlay(positions, points, labels).on(examples)
                weights, spent = replace(self.surrogate, seed=self.surrogate.seed + phase + 1).trained(
                    subject, poisoned
                )
                cost += spent
        assert points is not None
        return positions, _checked(threat, points).view_as(clean), cosine, cost

    def _ball(self, clean: Tensor) -> Ball:
        return BALLS[self.plot.norm](*pack(clean.unbind(), clean.device), self.plot.eps, self.plot.domain)


@dataclass(frozen=True)
class Show:
    """Stores the first planted records as examples. Its inputs are the training set and its rows."""

    keep: int

    def run(
        self, subject: Subject, inputs: tuple[Labelled, NDArray[np.int64]], needed: Sequence[UnitOutput]
    ) -> UnitOutput:
        if not len(needed[0].table):
            return UnitOutput(NOTHING)
        (examples, rows), planted = inputs, Overlay.read(needed[0])
        clean, _ = examples.batch(planted.positions[: self.keep], torch.device("cpu"))
        pairs = zip(rows[planted.positions.numpy()].tolist(), clean, planted.values, strict=False)
        shown = [Example(row, before.numpy(), [after.view_as(before).numpy()]) for row, before, after in pairs]
        return UnitOutput(NOTHING, examples=encode_examples(shown) if shown else None)


def _steepest(model: Classifier, examples: Labelled, pool: Tensor, device: torch.device) -> Tensor:
    sizes = [weight_gradient(model, *examples.batch(position, device)).norm() for position in pool.split(1)]
    return pool[torch.stack(sizes).cpu().argsort(descending=True, stable=True)]


def _checked(threat: Ball, points: Tensor) -> Tensor:
    if not threat.contains(points).all():
        raise StressmarkError("A crafted record is beyond its budget or not finite")
    return points
