"""One perturbation for all inputs."""

from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from statistics import fmean
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from stressmark.attacks.base import Attack, Scene
from stressmark.attacks.optimisers.rules import cosine_decay
from stressmark.attacks.search import Search
from stressmark.attacks.threats.ball import Ball, unit_length
from stressmark.attacks.threats.domain import Domain
from stressmark.core.plurals import counted
from stressmark.core.registry import ATTACKS
from stressmark.core.results import Finding
from stressmark.core.seeds import seeded_globals, stream
from stressmark.core.settings import Count
from stressmark.tasks.classification.goal import Goal
from stressmark.tasks.classification.objectives import Objective, cross_entropy, margin

FITTED_AT_ONCE, RANKED_ON = 64, 256
MEMORY = 0.7
AIMS = 10
# A trial takes a tenth of the steps.
TRIAL_DIVISOR = 10
# The slope is probed within this share of the widest budget, since a long step does harm in either direction.
PROBING_SHARE = 1 / 32


@ATTACKS.register("universal")
class Universal(Attack, frozen=True):
    """One perturbation, fitted on some samples and scored on the others (Shafahi et al., 2020, arXiv:1811.11304)."""

    version: ClassVar[int] = 2
    norms: ClassVar[tuple[str, ...]] = ("linf", "l2")
    checked: ClassVar[bool] = False

    steps: Count = Field(100, description="Gradient steps, each on up to 64 of the fitting samples.")

    def fit(self, search: Search) -> Tensor:
        """The best change often sends all samples to one class, so a second run starts from the best such trial."""
        start, draws = self.start(search.threat), stream(search.seed, "universal")
        if not search.threat.eps or not len(search.standing()):
            return start
        _check_slope(search)
        plain, harm = self.climb(search, search.goal, start, self.steps, draws), partial(self._harm, search)
        aims = takewhile(lambda _: not search.access.late, _aims(search) if self.steps >= TRIAL_DIVISOR else ())
        if not (trials := [self.climb(search, aim, start, self.steps // TRIAL_DIVISOR, draws) for aim in aims]):
            return plain
        best = max(trials, key=harm)
        return max(plain, self.climb(search, search.goal, best, self.steps, draws), best, key=harm)

    def start(self, threat: Ball) -> Tensor:
        return torch.zeros_like(threat.clean[0])

    def climb(self, search: Search, goal: Goal, start: Tensor, steps: int, draws: np.random.Generator) -> Tensor:
        threat, change, mean = search.threat, start[None], torch.zeros_like(start[None])
        domain = Domain(-threat.domain.width, threat.domain.width, frozen=threat.domain.frozen)
        ball = type(threat)(mean, threat.packing.take(slice(1)), threat.eps, domain)
        for step, rows in batches(search, steps, draws):
            some = threat.take(rows)
            gradients = weighted_gradients(search, goal, rows, self.applied(some, change[0]))
            mean = MEMORY * mean + unit_length(_within(some, gradients).sum(0, keepdim=True))
            change = ball.project(change + _length(step, steps, threat.eps) * ball.steepest(mean))
        return change[0]

    def applied(self, threat: Ball, fitted: Tensor) -> Tensor:
        return (threat.clean + fitted).clamp_(threat.lower, threat.upper)

    def run(self, search: Search) -> None:
        assert search.fitted is not None
        threat = search.threat.take(samples := search.standing())
        search.propose(samples, threat.shown(self.applied(threat, search.fitted)))

    def effort(self, scene: Scene) -> str:
        return f"One perturbation, fitted in {counted(self.steps, 'step')} on other samples{self.trials(scene)}."

    def trials(self, scene: Scene) -> str:
        if scene.targeted or self.steps < TRIAL_DIVISOR:
            return ""
        return ", and again from the best of some short trials that each aim at one class"

    def doubts(self, scene: Scene) -> list[Finding]:
        if not scene.eps:
            return []
        length = fmean(_length(step, self.steps, scene.eps) for step in range(self.steps))
        return self.about_reach(self.steps, length, scene.eps, "Leave steps out")

    def _harm(self, search: Search, fitted: Tensor) -> tuple[int, float]:
        """Return how many fitting samples it breaks and, for a tie, how near the others come."""
        rows = search.by_lot(search.standing(), RANKED_ON)
        leads = torch.zeros_like(search.enough)
        leads[rows] = _leads(search, rows, self.applied(search.threat.take(rows), fitted))
        progress = search.progress(leads)[rows]
        return int((progress > 1).sum()), float(progress.clamp(0, 1).sum())


def batches(search: Search, steps: int, draws: np.random.Generator) -> Iterator[tuple[int, Tensor]]:
    """Yield each step with its samples, until the time is up."""
    samples = search.standing()
    for step in range(steps):
        if step and search.access.late:
            return
        yield step, samples[draws.permutation(len(samples))[:FITTED_AT_ONCE]]


def weighted_gradients(search: Search, goal: Goal, rows: Tensor, points: Tensor) -> Tensor:
    """Return the gradients of a smooth count of the samples that meet `goal`.

    With more weight on those that are far from it, the classes would pull against each other and none would break.
    """
    values, gradients = _gradients(search, Objective(goal.take(rows), cross_entropy), rows, points)
    met = torch.sigmoid(2 * values / values.abs().mean().clamp(min=1e-30))
    return (met * (1 - met))[:, None] * gradients


def _gradients(search: Search, objective: Objective, rows: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    threat = search.threat.take(rows)
    scores, gradient = search.model.gradients(points, threat.packing, lambda s, at: objective.take(at).value(s))
    ledger, size = search.ledger, _within(threat, gradient).abs().amax(1)
    ledger.share_passes(rows, len(rows), len(rows))
    ledger.probed[rows] = True
    ledger.guided[rows[size > 0]] = True
    ledger.spoiled[rows[~size.isfinite()]] = True
    return objective.value(scores).nan_to_num(0.0, 0.0, 0.0), gradient.nan_to_num(0.0, 0.0, 0.0)


def _aims(search: Search) -> list[Goal]:
    """Return a goal for each of the classes that most often rank high among the wrong ones."""
    if search.goal.target is not None:
        return []
    rivals = search.goal.take(samples := search.standing()).rivals(search.clean_scores[samples], AIMS)
    classes, places = rivals.cpu().unique(return_inverse=True)
    votes = places.flatten().bincount((1 / torch.arange(1, rivals.shape[1] + 1)).repeat(len(rivals)))
    likeliest = classes[votes.argsort(descending=True, stable=True)[:AIMS]]
    return [Goal(search.goal.labels, aim) for aim in likeliest.tolist()]


def _check_slope(search: Search) -> None:
    """Count the samples on which a step against the gradient gains more than one along it. By chance, half do."""
    rows = search.by_lot(search.standing(), FITTED_AT_ONCE)
    threat, objective = search.threat.take(rows), Objective(search.goal.take(rows), margin)
    with seeded_globals(search.seed, "paired draws"):
        gradients = _gradients(search, objective, rows, threat.clean)[1]
    length = min(threat.eps, PROBING_SHARE * threat.widest(threat.clean.shape[1], threat.domain.width))
    step = length * threat.steepest(_within(threat, gradients))
    along, again, against = (_leads(search, rows, threat.project(threat.clean + sign * step)) for sign in (1, 1, -1))
    # A generator of the model's own cannot be made to repeat.
    noise = (along - again).nan_to_num(0.0, 0.0, 0.0).square().mean().sqrt()
    search.ledger.signals.update(slopes=len(rows), wrong_slopes=int((against > along + 2 * noise).sum()))


def _leads(search: Search, rows: Tensor, points: Tensor) -> Tensor:
    return search.paired_leads(search.model, rows, points, search.draws).mean(0)


def _within(threat: Ball, gradients: Tensor) -> Tensor:
    return gradients if threat.free is None else gradients * threat.free


def _length(step: int, steps: int, eps: float) -> float:
    return cosine_decay(step, steps, eps / 2)
