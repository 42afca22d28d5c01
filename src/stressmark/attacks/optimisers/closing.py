"""The step rules of `nearest`: slide along the boundary towards the clean input, at any scale of distance."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from stressmark.attacks.optimisers.rules import Position, Rule, State
from stressmark.attacks.threats.ball import TINY, Ball, unit_length
from stressmark.attacks.threats.balls import L1, largest
from stressmark.attacks.threats.domain import Domain
from stressmark.attacks.threats.planes import shortest_move

# The radius aims this far beyond the boundary, at the first step and at the last.
OVERSHOOT = (0.04, 2e-4)
# A gradient may be nearly zero, so one step changes the radius by no more than these shares.
GROWTH = (-0.3, 2.0)
# A short run, and the first steps of a longer one, look for the values that matter before any is dropped.
LEAST_PRUNING_RUN, UNPRUNED_SHARE = 8, 0.2
PRUNED_SHARE, BOOST = 0.1, 1.3


@dataclass(frozen=True)
class ClosingSteps(Rule):
    """Each step turns the change towards the gradient, and sets its size by Newton's method on the margin.

    `first` and `last` are the length of the turn, as a share of the change's own size.
    """

    first: float = 0.7
    last: float = 0.0
    memory: float = 0.4

    def advance(self, at: Position, threat: Ball, state: State) -> Tensor:
        gradient = state["mean"] = at.gradient.lerp(state.get("mean", at.gradient), self.memory)
        change, gap = at.point - threat.clean, 2 * (at.value - at.lead).clamp(min=0) - at.value
        size = torch.linalg.vector_norm(change, threat.order, dim=1)
        if not size.any():
            return threat.project(at.point + shortest_move(threat, at.point, gradient, gap))
        slope, stride = _slope_and_stride(threat, at.point, gradient, size)
        growth = (gap / (slope * size).clamp(min=TINY)).clamp(*GROWTH)
        radius = size * (1 + growth + self.cosine(at.step + 1, *OVERSHOOT))
        turned = change + self.cosine(at.step + 1, self.first, self.last) * stride
        if threat.order == 1:
            point = threat.project(threat.clean + turned, radius)
            turned = point - threat.clean
            turned += shortest_move(threat, point, gradient, (radius - turned.abs().sum(1)).clamp(min=0) * slope)
        else:
            # Stretched, so that the projection fills the radius even where the range cuts the change short.
            turned *= ((2 if threat.order == 2 else 1) * radius / size.clamp(min=TINY))[:, None]
        return threat.project(threat.clean + turned, radius)


@dataclass(frozen=True)
class SparseClosingSteps(ClosingSteps):
    """For L0. It works in L1 on the share of its room that each value uses, and keeps fewer values than the best."""

    first: float = 1.2
    last: float = 0.8
    memory: float = 0.55

    def advance(self, at: Position, threat: Ball, state: State) -> Tensor:
        change = at.point - threat.clean
        room = threat.room(torch.where(change == 0, at.gradient, change), threat.clean)
        shares, relaxed = change / room.clamp(min=TINY), L1(change * 0, threat.packing, threat.eps, Domain(-1, 1))
        relaxed.lower, relaxed.upper = (threat.lower - threat.clean).sign(), (threat.upper - threat.clean).sign()
        pruning = self.steps >= LEAST_PRUNING_RUN and at.step >= UNPRUNED_SHARE * self.steps
        # A value that has changed already is paid for, so more of it comes cheaper.
        gradient = at.gradient * room * (1 + pruning * self.cosine(at.step, 0, 1) * shares.abs())
        moved = super().advance(replace(at, point=shares, gradient=gradient), relaxed, state)
        if pruning:
            count = (at.best.distance * (1 - PRUNED_SHARE)).floor().clamp(1, threat.eps)
            kept = moved * largest(moved.abs(), count[:, None])
            moved = kept * (BOOST * moved.abs().sum(1) / kept.abs().sum(1).clamp(min=TINY))[:, None]
        return (threat.clean + moved * threat.room(moved, threat.clean)).clamp_(threat.lower, threat.upper)


def _slope_and_stride(threat: Ball, point: Tensor, gradient: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """Return what the margin gains for each unit of radius, and a step along the gradient as large as the change."""
    if threat.order == math.inf:
        free = threat.room(gradient, threat.clean) > size[:, None]
        return (gradient.abs() * free).sum(1), size[:, None] * gradient.sign()
    free = gradient * threat.room(gradient, point).sign_()
    if threat.order == 2:
        return free.norm(dim=1), size[:, None] * unit_length(free)
    slope = free.abs().amax(1).clamp_(min=TINY)
    return slope, (point - threat.clean).abs().amax(1, keepdim=True) * (gradient / slope[:, None]).clamp_(-1e3, 1e3)
