"""What is known about each sample of a block. Only the judge's verdicts are entered as outcomes."""

import torch
from torch import Tensor

from stressmark.attacks.judge import Verdict
from stressmark.tasks.classification.goal import Goal


class Ledger:
    """For each sample, the valid point that came nearest to the goal, with the user's model's scores there."""

    def __init__(self, clean: Tensor, clean_scores: Tensor, goal: Goal) -> None:
        self.goal = goal
        self.point, self.scores = clean.clone(), clean_scores.clone()
        self.lead = goal.lead(clean_scores)
        self.met = goal.met(clean_scores)
        self.broken_by: list[str | None] = [None] * len(clean)
        self.errors: list[str | None] = [None] * len(clean)
        self.forward, self.backward, self.invalid = (torch.zeros_like(goal.labels) for _ in range(3))
        self.guided, self.spoiled = (torch.zeros_like(self.met) for _ in range(2))

    def enter(self, samples: Tensor, points: Tensor, verdict: Verdict, attack: str) -> None:
        """Record verdicts on distinct `samples`. A sample that is broken stays broken, so attacks add up by sample."""
        lead = self.goal.take(samples).lead(verdict.scores)
        better = verdict.valid & ~self.met[samples] & (verdict.success | (lead > self.lead[samples]))
        changed = samples[better]
        self.point[changed], self.scores[changed] = points[better], verdict.scores[better]
        self.lead[changed], self.met[changed] = lead[better], verdict.success[better]
        self.forward[samples] += 1
        self.invalid[samples] += ~verdict.valid
        for sample in changed[verdict.success[better]].tolist():
            self.broken_by[sample] = attack

    def share_passes(self, samples: Tensor, forward: int, backward: int) -> None:
        """Spread passes that were counted for a whole batch over its samples."""
        position = torch.arange(len(samples), device=samples.device)
        for counts, total in ((self.forward, forward), (self.backward, backward)):
            counts[samples] += total // len(samples) + (position < total % len(samples))
