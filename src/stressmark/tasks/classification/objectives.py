"""The values that attacks on a classifier raise, one for each sample."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from stressmark.core.packing import Rows
from stressmark.tasks.classification.goal import Goal, score_of, without

Loss = Callable[[Tensor, Goal, Tensor | None], Tensor]

ANY_RIVAL = -1
_TINY = 1e-12


def margin(scores: Tensor, goal: Goal, rivals: Tensor | None) -> Tensor:
    """The rival's score over the label's (Carlini and Wagner, 2017). Without a rival, the goal's own lead."""
    if rivals is None or goal.target is not None:
        return goal.lead(scores)
    return score_of(scores, rivals) - score_of(scores, goal.labels)


def cross_entropy(scores: Tensor, goal: Goal, rivals: Tensor | None) -> Tensor:
    """The log-odds against the label, or for the target.

    It rises with cross-entropy and its gradient points the same way, but it does not vanish on a confident model.
    """
    return goal.sign * (without(scores, goal.pivot).logsumexp(1) - score_of(scores, goal.pivot))


def margin_or_cross_entropy(scores: Tensor, goal: Goal, rivals: Tensor | None) -> Tensor:
    """The margin towards each attempt's rival, and cross-entropy where that is `ANY_RIVAL`."""
    assert rivals is not None
    aimed = margin(scores, goal, rivals.clamp(min=0))
    return torch.where(rivals == ANY_RIVAL, cross_entropy(scores, goal, None), aimed)


def logit_ratio(scores: Tensor, goal: Goal, rivals: Tensor | None) -> Tensor:
    """DLR (Croce and Hein, 2020). It needs 3 classes, or 4 when aimed at a class; with fewer it is the margin."""
    aimed = rivals is not None or goal.target is not None
    difference = margin(scores, goal, rivals)
    if scores.shape[1] < classes_for_logit_ratio(aimed):
        return difference
    top = scores.topk(classes_for_logit_ratio(aimed)).values
    return difference / (top[:, 0] - top[:, 2:].mean(1) + _TINY)


def classes_for_logit_ratio(aimed: bool) -> int:
    return 4 if aimed else 3


@dataclass(frozen=True)
class Objective:
    """A loss towards a goal, for a list of attempts. `rivals` gives each attempt one class to aim at."""

    goal: Goal
    loss: Loss
    rivals: Tensor | None = None

    def take(self, rows: Rows) -> "Objective":
        return Objective(self.goal.take(rows), self.loss, None if self.rivals is None else self.rivals[rows])

    def value(self, scores: Tensor) -> Tensor:
        return self.loss(scores, self.goal, self.rivals)

    def lead(self, scores: Tensor) -> Tensor:
        return self.goal.lead(scores)

    def towards(self, scores: Tensor, rank: int) -> "Objective":
        return Objective(self.goal, margin, self.goal.rivals(scores, rank + 1)[:, -1])
