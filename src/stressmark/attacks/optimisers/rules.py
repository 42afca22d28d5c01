"""Step rules. Each turns a gradient into the next point, and keeps its own state for each row."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from stressmark.attacks.optimisers.ascent import Ascent
from stressmark.attacks.threats.ball import TINY, Ball
from stressmark.core.seeds import stream

State = dict[str, Tensor]


class Lookout(Protocol):
    """Further passes, for a rule that needs more than one gradient. The loop counts them, and keeps what they find."""

    def look(self, points: Tensor) -> Tensor:
        """Return the lead."""

    def slope_towards(self, points: Tensor, scores: Tensor, rank: int) -> tuple[Tensor, Tensor]:
        """Return the value and the gradient of the way to the goal that ranks so by `scores`."""


@dataclass(frozen=True)
class Position:
    """Where the loop stands at one step. `lead` is above 0 where the point is clearly past the goal."""

    step: int
    point: Tensor
    value: Tensor
    lead: Tensor
    scores: Tensor
    gradient: Tensor
    best: Ascent
    lookout: Lookout


def cosine_decay(step: int, steps: int, first: float, last: float = 0.0) -> float:
    return last + (first - last) * (1 + math.cos(math.pi * step / steps)) / 2


@dataclass(frozen=True)
class Rule(ABC):
    steps: int

    @abstractmethod
    def advance(self, at: Position, threat: Ball, state: State) -> Tensor:
        """Return the next point. `state` starts empty, and the loop drops the rows of finished samples from it."""

    def cosine(self, step: int, first: float, last: float) -> float:
        return cosine_decay(step, self.steps, first, last)


@dataclass(frozen=True)
class FixedSteps(Rule):
    """Steepest ascent in steps of one length, in the input's units."""

    length: float

    def advance(self, at: Position, threat: Ball, state: State) -> Tensor:
        return threat.project(at.point.add(threat.steepest(at.gradient), alpha=self.length))


@dataclass(frozen=True)
class AnnealedSteps(Rule):
    """Steepest ascent on a running mean of gradients, in steps that shrink along a half cosine.

    `first` is the first step's length as a share of the budget. The mean evens out the jumps of a piecewise linear
    network's gradient, which make plain sign steps swing between two corners.
    """

    first: float = 2.0
    memory: float = 0.5

    def advance(self, at: Position, threat: Ball, state: State) -> Tensor:
        direction = threat.steepest(threat.feasible(running_mean(at.gradient, state, self.memory), at.point))
        return threat.project(at.point.add(direction, alpha=self.cosine(at.step, self.first * threat.eps, 0)))


@dataclass(frozen=True)
class SmoothedSteps(Rule):
    """Small steps on gradients that are taken at a noisy copy of the point, with noise that shrinks to nothing.

    They see past the flat spots and ripples of a model whose gradient at one point says little. All rows get the same
    noise, so that none depends on the others.
    """

    seed: int = 0
    first: float = 0.2
    noise: float = 1.0
    memory: float = 0.7

    def advance(self, at: Position, threat: Ball, state: State) -> Tensor:
        centre = state.get("centre", at.point)
        direction = threat.steepest(threat.feasible(running_mean(at.gradient, state, self.memory), centre))
        first = self.first * (1 if threat.order == math.inf else 4) * threat.eps
        state["centre"] = centre = threat.project(centre.add(direction, alpha=self.cosine(at.step, first, 0)))
        noise = torch.from_numpy(stream(self.seed, "smoothing", at.step).standard_normal(centre.shape[1], np.float32))
        spread = threat.eps / centre.shape[1] ** (1 / threat.order) if threat.order else threat.domain.width / 4
        return threat.project(centre.add(noise.to(centre), alpha=self.cosine(at.step + 1, self.noise * spread, 0)))


def running_mean(gradient: Tensor, state: State, memory: float) -> Tensor:
    direction = gradient / gradient.abs().sum(1, keepdim=True).clamp_(min=TINY)
    state["mean"] = direction.add_(state["mean"], alpha=memory) if "mean" in state else direction
    return state["mean"]


def adam_step(gradient: Tensor, state: State, count: int, memories: tuple[float, float] = (0.9, 0.999)) -> Tensor:
    """Return Adam's direction (Kingma and Ba, 2015) at its `count`-th step, from 1."""
    if count == 1:
        state["first"], state["second"] = gradient * 0, gradient * 0
    short, long = memories
    first, second = state["first"].lerp_(gradient, 1 - short), state["second"].lerp_(gradient.square(), 1 - long)
    return first / (1 - short**count) / (second / (1 - long**count)).sqrt_().add_(1e-8)
