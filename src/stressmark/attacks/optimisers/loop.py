"""The one gradient loop."""

import math
import threading
import time
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import torch
from torch import Tensor

from stressmark.attacks.draws import Scorer, cautious, cautious_scores
from stressmark.attacks.optimisers.ascent import Ascent
from stressmark.attacks.optimisers.course import Course, Keeper
from stressmark.attacks.optimisers.rules import Position, Rule
from stressmark.attacks.threats.ball import Ball
from stressmark.core.checkpoints import Bookmark
from stressmark.core.packing import Rows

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

    def towards(self, scores: Tensor, rank: int) -> Self:
        """The objective of the way to the goal that ranks so by `scores`."""


class Columns:
    """The objective of a scorer that works out the value and the lead itself."""

    def take(self, rows: Rows) -> Self:
        return self

    def value(self, scores: Tensor) -> Tensor:
        return scores[:, 0]

    def lead(self, scores: Tensor) -> Tensor:
        return scores[:, 1]

    def towards(self, scores: Tensor, rank: int) -> Self:
        return self


@dataclass(frozen=True)
class Ending:
    """When rows end before their last step.

    If `early`, a row ends once it is clearly past the goal. With `smallest`, the loop keeps the smallest such point,
    and a row ends only within that distance. If `hasty`, a row whose first step looks sure to succeed ends there
    unscored, since the judge scores it anyway. After `deadline` every row ends, once it has taken a step.
    If `blind`, every row ends at its last point, which is left for the judge to score.
    """

    early: bool = False
    smallest: float | None = None
    hasty: bool = False
    deadline: float = math.inf
    stop: threading.Event | None = None
    blind: bool = False


class _Seen(NamedTuple):
    scores: Tensor
    value: Tensor
    lead: Tensor


@dataclass
class _Rows:
    """The attempts that are still going."""

    model: Scorer
    objective: Objective
    threat: Ball
    enough: Tensor
    measured: bool
    best: Ascent | None = None

    def take(self, rows: Tensor) -> "_Rows":
        best = self.best and self.best.take(rows)
        return _Rows(
            self.model.take(rows),
            self.objective.take(rows),
            self.threat.take(rows),
            self.enough[rows],
            self.measured,
            best,
        )

    def look(self, points: Tensor) -> Tensor:
        shown = self.threat.shown(points)
        scores = cautious_scores(self.model, shown, self.threat.packing, self.objective.lead)
        return self._record(shown, scores).lead

    def slope(self, points: Tensor, objective: Objective) -> tuple[_Seen, Tensor]:
        """Return what the model said, and the gradient as a mean over the draws of a random model."""
        shown, draws, total = self.threat.shown(points), [], None
        for _ in range(self.model.draws):
            scores, gradient = self.model.gradients(
                shown, self.threat.packing, lambda s, at: objective.take(at).value(s)
            )
            draws.append(scores)
            total = gradient if total is None else total.lerp_(gradient, 1 / len(draws))
        seen = self._record(shown, cautious(draws, objective.lead))
        assert total is not None
        assert self.best is not None
        self.best.backward += self.model.draws
        if frozen := self.threat.domain.frozen:
            total[:, frozen] = 0
        if self.threat.free is not None:
            total.masked_fill_(~self.threat.free, 0)
        self.best.inspect(total)
        return seen, total

    def slope_towards(self, points: Tensor, scores: Tensor, rank: int) -> tuple[Tensor, Tensor]:
        objective = self.objective.towards(scores, rank)
        seen, gradient = self.slope(points, objective)
        return objective.value(seen.scores), gradient

    def _record(self, shown: Tensor, scores: Tensor) -> _Seen:
        self.best = self.best or Ascent.before(shown, scores)
        value, lead = self.objective.value(scores), self.objective.lead(scores)
        distance = self.threat.distance(shown).masked_fill_(lead <= self.enough, math.inf) if self.measured else None
        if self.model.draws > 1:
            # The highest of noisy values is mostly the luckiest, so short of the goal the latest point is kept.
            self.best.value = torch.full_like(lead, -math.inf)
        self.best.keep_better(shown, value, lead, scores, distance)
        self.best.forward += self.model.draws
        return _Seen(scores, value, lead)


def ascend(
    model: Scorer,
    objective: Objective,
    threat: Ball,
    start: Tensor,
    rule: Rule,
    ending: Ending | None = None,
    *,
    owners: Tensor | None = None,
    enough: Tensor | None = None,
    bookmark: Bookmark | None = None,
) -> Ascent:
    """Return each row's best visited point: the one furthest past the goal, or else the one of highest value.

    A row is clearly past the goal when its lead is above `enough`. When it ends, so do the rows with the same number
    in `owners`. The model's batches are cut anew from the rows that remain, so they stay full. With a `bookmark`,
    the loop goes on from where it was interrupted.
    """
    ending, course = ending or Ending(), Course(0, start, torch.arange(len(start), device=start.device))
    owners = course.positions if owners is None else owners
    enough = start.new_zeros(len(start)) if enough is None else enough
    rows, keeper = _Rows(model, objective, threat, enough, ending.smallest is not None), None
    if bookmark:
        settings = repr((rule, threat.eps, replace(ending, stop=None), model.draws))
        calls: Any = getattr(model, "calls", Counter())
        keeper = Keeper(bookmark, settings, (start, threat.clean, owners), calls)
        course = keeper.restored() or course
        if course.is_over:
            return course.outcome()
        if course.ended:
            rows = rows.take(course.positions)
        rows.best = course.best
    while not course.is_over:
        if ending.stop is not None and ending.stop.is_set():
            raise InterruptedError
        rows = _step(course, rows, rule, ending, owners)
        course.best = rows.best
        if keeper:
            keeper.offer(course)
    return course.outcome()


def _step(course: Course, rows: _Rows, rule: Rule, ending: Ending, owners: Tensor) -> _Rows:
    """Move the course on by one step, and return the rows that are still going."""
    step, point = course.step, course.point
    if step == rule.steps or (step and time.time() > ending.deadline):
        if ending.blind and rows.best:
            rows.best.point = rows.threat.shown(point)
        else:
            rows.look(point)
        course.is_over = True
        return rows
    seen, gradient = rows.slope(point, rows.objective)
    assert rows.best is not None
    at = Position(step, point, seen.value, seen.lead - rows.enough, seen.scores, gradient, rows.best, rows)
    course.step, course.point = step + 1, rule.advance(at, rows.threat, course.state)
    if not (ending.early and (point.is_cpu or step % GPU_STEPS_BETWEEN_LOOKS == 0)):
        return rows
    if not (through := _through(at, course.point, rows, ending)).any():
        return rows
    owners = owners[course.positions]
    ended = torch.isin(owners, owners[through])
    course.is_over = bool(ended.all())
    if course.is_over:
        return rows
    course.ended.append((course.positions[ended], rows.best.take(ended)))
    going = torch.where(~ended)[0]
    course.positions, course.point = course.positions[going], course.point[going]
    course.state = {name: tensor[going] for name, tensor in course.state.items()}
    return rows.take(going)


def _through(at: Position, following: Tensor, rows: _Rows, ending: Ending) -> Tensor:
    best = at.best
    if ending.smallest is not None:
        return best.distance.isfinite() & (best.distance <= ending.smallest)
    if ending.hasty and at.step == 0:
        following = rows.threat.shown(following)
        promised = ((following - at.point) * at.gradient).sum(1)
        best.unscored = (best.lead <= rows.enough) & (promised > SURE_GAIN * at.value.abs())
        best.point[best.unscored], best.lead[best.unscored] = following[best.unscored], math.inf
    return best.lead > rows.enough
