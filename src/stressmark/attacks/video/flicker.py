"""The flickering attack."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from stressmark.attacks.base import Attack, Scene
from stressmark.attacks.climbing import climb
from stressmark.attacks.optimisers.rules import Position, Rule, State
from stressmark.attacks.search import Search
from stressmark.attacks.threats.ball import Ball
from stressmark.attacks.threats.flickering import Flickers
from stressmark.core.plurals import counted
from stressmark.core.registry import ATTACKS
from stressmark.core.results import Finding, warning
from stressmark.core.settings import Count, NonNegative, Positive
from stressmark.tasks.classification.goal import Goal
from stressmark.tasks.classification.objectives import cross_entropy

PUBLISHED_STEP = 0.01


@dataclass(frozen=True)
class FlickerSteps(Rule):
    """Sign steps on the offsets, against a penalty on their `thickness` and on their `roughness` in time."""

    length: float
    thickness: float
    roughness: float

    def advance(self, at: Position, threat: Ball, state: State) -> Tensor:
        assert isinstance(threat, Flickers)
        moved = []
        for row, (clean, gradient) in enumerate(zip(*map(threat.planes, (threat.clean, at.gradient)), strict=True)):
            offsets = state["offsets"][row, : len(clean)] if state else clean.new_zeros(clean.shape[:2])
            lit = clean + offsets[..., None]
            slope = (gradient * ((lit >= threat.domain.low) & (lit <= threat.domain.high))).sum(2)
            step = self.length * (slope - self._penalty_slope(offsets)).sign()
            moved.append((offsets + step).clamp_(-threat.eps, threat.eps))
        state["offsets"] = pad_sequence(moved, batch_first=True)
        return threat.lit(moved)

    def _penalty_slope(self, offsets: Tensor) -> Tensor:
        """The penalty is the mean square of the offsets, and of their first and second differences round the loop."""
        bends = _bends(offsets)
        return 2 * (self.thickness * offsets + self.roughness * (bends + _bends(bends))) / offsets.numel()


@ATTACKS.register("flicker")
class Flicker(Attack, frozen=True):
    """One colour offset for each frame of a video (Pony et al., 2021, arXiv:2002.05123).

    It stops at its first success. Within a budget, there is no penalty unless `beta_0` is given.
    """

    norms: ClassVar[tuple[str, ...]] = ("linf",)
    checked: ClassVar[bool] = False
    confined: ClassVar[bool] = True

    steps: Count = Field(100, description="Gradient steps.")
    step_size: Positive | None = Field(None, description="By default 0.01, or at most eps / 8.")
    beta_0: NonNegative | None = Field(None, description="The penalty's weight: by default 1, or 0 within a budget.")
    beta_1: NonNegative = Field(0.5, description="Within the penalty, the weight of the offsets' size.")
    beta_2: NonNegative = Field(0.5, description="Likewise, of their change from frame to frame.")
    loss_margin: Positive = Field(0.05, description="The lead in probability that is aimed at.")

    def run(self, search: Search) -> None:
        eps, weight = search.threat.eps, self._weight(search.threat.eps)
        rule = FlickerSteps(self.steps, self._length(eps), weight * self.beta_1, weight * self.beta_2)
        # Without a penalty to balance, the loss may be one that does not vanish on a confident model.
        climb(search, search.standing(), partial(_hinge, self.loss_margin) if weight else cross_entropy, rule)

    def effort(self, scene: Scene) -> str:
        eps = scene.eps or 1.0
        penalty = f", against a penalty of weight {self._weight(eps):g}" if self._weight(eps) else ""
        return f"{counted(self.steps, 'step')} of {self._length(eps):.3g} on each frame's colour offset{penalty}."

    def doubts(self, scene: Scene) -> list[Finding]:
        eps = scene.eps or 1.0
        # The whole range stands for no budget.
        short = self.about_reach(self.steps, self._length(eps), eps, "Raise step_size") if eps < 1 else []
        if not self._weight(eps):
            return short
        message = (
            "flicker: its penalty holds the offsets back, most of all on a confident model, so a survivor may fall to "
            "another flicker of the same size. For a figure at a stated size, give --eps and no beta_0."
        )
        return [*short, warning("penalised", message)]

    def _weight(self, eps: float) -> float:
        return float(eps >= 1) if self.beta_0 is None else self.beta_0

    def _length(self, eps: float) -> float:
        return self.step_size or min(PUBLISHED_STEP, eps / 8)


def _hinge(margin: float, scores: Tensor, goal: Goal, rivals: Tensor | None) -> Tensor:
    short = functional.relu(margin - goal.lead(scores.softmax(1)))
    return -torch.minimum(short.square() / margin, short)


def _bends(offsets: Tensor) -> Tensor:
    return 2 * offsets - offsets.roll(1, 0) - offsets.roll(-1, 0)
