"""One perturbation for all inputs."""

from collections.abc import Iterator
from statistics import fmean
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from stressmark.attacks.base import Attack, Scene
from stressmark.attacks.optimisers.rules import cosine_decay
from stressmark.attacks.search import Search
from stressmark.attacks.threats.ball import unit_length
from stressmark.attacks.threats.domain import Domain
from stressmark.core.plurals import counted
from stressmark.core.registry import ATTACKS
from stressmark.core.results import Finding
from stressmark.core.seeds import stream
from stressmark.core.settings import Count
from stressmark.tasks.classification.objectives import Objective, cross_entropy

FITTED_AT_ONCE = 64
MEMORY = 0.7


@ATTACKS.register("universal")
class Universal(Attack, frozen=True):
    """One perturbation, fitted on some samples and scored on the others (Shafahi et al., 2020, arXiv:1811.11304)."""

    norms: ClassVar[tuple[str, ...]] = ("linf", "l2")
    checked: ClassVar[bool] = False

    steps: Count = Field(100, description="Gradient steps, each on up to 64 of the fitting samples.")

    def fit(self, search: Search) -> Tensor:
        threat, draws = search.threat, stream(search.seed, "universal")
        change, mean = torch.zeros_like(threat.clean[:1]), torch.zeros_like(threat.clean[:1])
        domain = Domain(-threat.domain.width, threat.domain.width, frozen=threat.domain.frozen)
        ball = type(threat)(change, threat.packing.take(slice(1)), threat.eps, domain)
        for step, rows in self._batches(search, draws) if threat.eps else ():
            some = threat.take(rows)
            gradients = self._gradients(search, rows, (some.clean + change).clamp_(some.lower, some.upper))
            mean = MEMORY * mean + unit_length(
                (gradients if some.free is None else gradients * some.free).sum(0, keepdim=True)
            )
            change = ball.project(change + self.length(step, threat.eps) * ball.steepest(mean))
        return change[0]

    def run(self, search: Search) -> None:
        assert search.fitted is not None
        samples = search.standing()
        threat = search.threat.take(samples)
        search.propose(samples, threat.shown((threat.clean + search.fitted).clamp_(threat.lower, threat.upper)))

    def effort(self, scene: Scene) -> str:
        return f"One perturbation, fitted in {counted(self.steps, 'step')} on other samples."

    def doubts(self, scene: Scene) -> list[Finding]:
        if not scene.eps:
            return []
        length = fmean(self.length(step, scene.eps) for step in range(self.steps))
        return self.about_reach(self.steps, length, scene.eps, "Leave steps out")

    def length(self, step: int, eps: float) -> float:
        return cosine_decay(step, self.steps, eps / 2)

    def _batches(self, search: Search, draws: np.random.Generator) -> Iterator[tuple[int, Tensor]]:
        """Yield each step with its samples, until the time is up."""
        samples = search.standing()
        for step in range(self.steps if len(samples) else 0):
            if step and search.access.late:
                return
            yield step, samples[draws.permutation(len(samples))[:FITTED_AT_ONCE]]

    def _gradients(self, search: Search, rows: Tensor, points: Tensor) -> Tensor:
        threat, objective = search.threat.take(rows), Objective(search.goal.take(rows), cross_entropy)
        scores, gradient = search.model.gradients(points, threat.packing, lambda s, at: objective.take(at).value(s))
        ledger, size = search.ledger, (gradient if threat.free is None else gradient * threat.free).abs().amax(1)
        ledger.share_passes(rows, len(rows), len(rows))
        ledger.probed[rows] = True
        ledger.guided[rows[size > 0]] = True
        ledger.spoiled[rows[~size.isfinite()]] = True
        # Samples that are well past the goal count for little, so that the others decide.
        values = objective.value(scores).nan_to_num(0.0, 0.0, 0.0)
        weights = torch.sigmoid(-3 * values / values.abs().mean().clamp(min=1e-30))
        return weights[:, None] * gradient.nan_to_num(0.0, 0.0, 0.0)
