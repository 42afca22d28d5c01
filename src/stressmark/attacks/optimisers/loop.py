"""The one gradient loop."""

import math
import threading
from dataclasses import dataclass, fields
from typing import Protocol, Self

import torch
from torch import Tensor

from stressmark.attacks.optimisers.rules import Position, Rule, State
from stressmark.attacks.threats.balls import Ball
from stressmark.core.packing import Rows
from stressmark.models.prepared.engine import Engine

# Looking for finished rows makes the host wait for a GPU, so it is not done there at each step.
GPU_STEPS_BETWEEN_LOOKS = 4
# A first step looks sure to break a sample if the gradient promises this many times the gain that is needed.
SURE_GAIN = 2.0


class Objective(Protocol):
    def take(self, rows: Rows) -> Self: ...

    def value(self, scores: Tensor) -> Tensor:
        """What the loop raises. It passes zero near where the goal is met."""

    def lead(self, scores: Tensor) -> Tensor:
        """By how much the goal is met: negative while the model holds."""


@dataclass
class Ascent:
    """For each attempt: its best point, what the model said there, and what it cost."""

    point: Tensor
    value: Tensor
    lead: Tensor
    scores: Tensor
    forward: Tensor
    backward: Tensor
    guided: Tensor
    spoiled: Tensor
    unscored: Tensor

    def take(self, rows: Rows) -> "Ascent":
        return Ascent(*(getattr(self, field.name)[rows] for field in fields(self)))

    def put(self, rows: Rows, part: "Ascent") -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(part, field.name)

    @staticmethod
    def join(parts: list["Ascent"]) -> "Ascent":
        return Ascent(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(Ascent)))


def ascend(
    model: Engine,
    objective: Objective,
    threat: Ball,
    start: Tensor,
    rule: Rule,
    *,
    owners: Tensor | None = None,
    enough: Tensor | None = None,
    hasty: bool = False,
    stop: threading.Event | None = None,
) -> Ascent:
    """Return each row's best visited point: the one furthest past the goal, or else the one of highest value.

    A row ends once its lead is above `enough`, and so do the rows with the same number in `owners`. The model's
    batches are cut anew from the rows that remain, so they stay full. `guided` says that a row ever had a gradient
    to follow, and `spoiled` that one held NaN or infinity.

    If `hasty`, a row whose first step looks sure to succeed ends there `unscored`: the judge scores it anyway.
    """
    rows, point = torch.arange(len(start), device=start.device), start
    owners = rows if owners is None else owners
    state: State = {}
    for step in range(rule.steps + 1):
        if stop is not None and stop.is_set():
            raise InterruptedError
        last = step == rule.steps
        scores, gradient = (
            (model.scores(point, threat.packing), None) if last else _ask(model, objective, threat, point)
        )
        if step == 0:
            result, best = _nothing_yet(start, scores), _nothing_yet(start, scores)
        value = objective.value(scores)
        _keep_better(best, point, value, objective.lead(scores), scores)
        best.forward += 1
        if gradient is None:
            break
        _inspect(best, gradient)
        at = Position(step, point, value, gradient, best.point)
        point = rule.advance(at, threat, state)
        if enough is not None and (point.is_cpu or step % GPU_STEPS_BETWEEN_LOOKS == 0):
            through = best.lead > enough
            if hasty and step == 0:
                best.unscored = ~through & (((point - at.point) * gradient).sum(1) > SURE_GAIN * value.abs())
                best.point[best.unscored], best.lead[best.unscored] = point[best.unscored], math.inf
                through |= best.unscored
            if through.any():
                ended = torch.isin(owners, owners[through])
                if ended.all():
                    break
                result.put(rows[ended], best.take(ended))
                going = torch.where(~ended)[0]
                rows, owners, enough, point = rows[going], owners[going], enough[going], point[going]
                best, objective, threat = best.take(going), objective.take(going), threat.take(going)
                state = {name: tensor[going] for name, tensor in state.items()}
    result.put(rows, best)
    return result


def _ask(model: Engine, objective: Objective, threat: Ball, point: Tensor) -> tuple[Tensor, Tensor]:
    return model.gradients(point, threat.packing, lambda scores, rows: objective.take(rows).value(scores))


def _nothing_yet(start: Tensor, scores: Tensor) -> Ascent:
    lowest, never = start.new_full((len(start),), -math.inf), start.new_zeros(len(start), dtype=torch.bool)
    counts, flags = (never.long() for _ in range(2)), (never.clone() for _ in range(3))
    return Ascent(start.clone(), lowest, lowest.clone(), scores.clone(), *counts, *flags)


def _keep_better(best: Ascent, point: Tensor, value: Tensor, lead: Tensor, scores: Tensor) -> None:
    # A point where the model gives NaN is for the judge to see, so it counts as past the goal.
    lead = lead.nan_to_num(nan=math.inf, posinf=math.inf)
    better = torch.where((lead >= 0) | (best.lead >= 0), lead > best.lead, value > best.value)
    best.value, best.lead = torch.where(better, value, best.value), torch.where(better, lead, best.lead)
    best.scores = torch.where(better[:, None], scores, best.scores)
    # Weights of exactly 0 and 1 make this a choice, which is several times faster than `where` on a CPU.
    best.point.lerp_(point, better[:, None].to(point.dtype))


def _inspect(best: Ascent, gradient: Tensor) -> None:
    """Count the gradient, note whether it can be followed, and zero its entries that are not finite."""
    size = gradient.abs().amax(1)
    best.backward += 1
    best.spoiled |= ~size.isfinite()
    best.guided |= size > 0
    gradient.nan_to_num_(0.0, 0.0, 0.0)
