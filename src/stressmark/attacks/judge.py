"""Attacks propose, and the judge decides."""

from dataclasses import dataclass

import torch
from torch import Tensor

from stressmark.attacks.draws import cautious_scores
from stressmark.attacks.threats.ball import Ball
from stressmark.models.prepared.engine import Engine
from stressmark.tasks.classification.goal import Goal


@dataclass(frozen=True)
class Verdict:
    """For each proposal. The scores of an invalid one are those of the clean sample."""

    valid: Tensor
    success: Tensor
    scores: Tensor
    distance: Tensor

    def take(self, rows: Tensor) -> "Verdict":
        return Verdict(self.valid[rows], self.success[rows], self.scores[rows], self.distance[rows])


def judge(model: Engine, goal: Goal, threat: Ball, proposals: Tensor) -> Verdict:
    """Check each proposal's budget, range and finiteness, and ask the user's own model, never the prepared copy."""
    valid = threat.contains(proposals)
    if not valid.all():
        proposals = torch.where(valid[:, None], proposals, threat.clean)
    scores = cautious_scores(model.original, proposals, threat.packing, goal.lead)
    return Verdict(valid, valid & goal.met(scores), scores, threat.distance(proposals))
