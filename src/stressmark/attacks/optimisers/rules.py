"""Step rules. Each turns a gradient into the next point, and keeps its own state for each row."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from stressmark.attacks.threats.balls import Ball

State = dict[str, Tensor]


@dataclass(frozen=True)
class Position:
    """Where the loop stands at one step. `best` is each row's best point so far."""

    step: int
    point: Tensor
    value: Tensor
    gradient: Tensor
    best: Tensor


@dataclass(frozen=True)
class Rule(ABC):
    steps: int

    @abstractmethod
    def advance(self, at: Position, threat: Ball, state: State) -> Tensor:
        """Return the next point. `state` starts empty, and the loop drops the rows of finished samples from it."""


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
        size = at.gradient.abs().sum(1, keepdim=True).clamp_(min=torch.finfo(torch.float32).tiny)
        direction = at.gradient / size
        state["mean"] = direction.add_(state["mean"], alpha=self.memory) if state else direction
        length = self.first * threat.eps * (1 + math.cos(math.pi * at.step / self.steps)) / 2
        return threat.project(at.point.add(threat.steepest(threat.feasible(state["mean"], at.point)), alpha=length))
