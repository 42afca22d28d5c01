"""The default attack: a cascade that spends its passes where a sample is nearest to breaking.

Short attempts come first. A (sample, rival class) pair gets longer ones if it is within reach, which means that the
largest gain that longer attempts have brought any pair of this block, with a margin, would break it. So a model on
which effort pays is given more of it. A few random samples get the full effort whatever their progress, which keeps
that estimate honest where no pair looks near.
"""

import itertools
import math

import torch
from pydantic import Field
from torch import Tensor

from stressmark.attacks.base import Attack
from stressmark.attacks.contests import Contests
from stressmark.attacks.optimisers.rules import AnnealedSteps
from stressmark.attacks.search import Search
from stressmark.core.registry import ATTACKS
from stressmark.core.seeds import stream
from stressmark.core.settings import Count
from stressmark.tasks.classification.objectives import ANY_RIVAL, cross_entropy, margin_or_cross_entropy

OPENING_STEPS = 4
SHORT_STEPS = 10
# Classes beyond the likeliest `rivals` that the opening attempt has raised most.
RISEN_RIVALS = 3
LONG_PAIRS = 3
MOST_ROUNDS = 30
AUDITED_SHARE, LEAST_AUDITED = 0.02, 2
# Reach is the largest gain seen, times CAUTION. After one step it is at least LEAST_REACH. After a short attempt it is
# at least LONG_SHARE of that, since a loss on which ten steps gain much over one has more to give.
CAUTION = 1.5
LEAST_REACH = 0.35
LONG_SHARE = 0.4
# The first step of an attempt, in budgets. An L2 step turns the change without replacing it, so it can be longer.
FIRST_STEP = {"linf": 2.0, "l2": 4.0}
# Long rounds take turns: the share of a pair's best point that is drawn anew, and the share of the first step taken.
RESTARTS = ((0.0, 1.0), (0.2, 0.5), (1.0, 0.5), (0.2, 0.5), (0.05, 0.25))


@ATTACKS.register("auto")
class Auto(Attack, frozen=True):
    """A cascade that works hardest on the samples nearest to breaking, for as long as that breaks any."""

    steps: Count = Field(30, description="Gradient steps in each long attempt.")
    rivals: Count = Field(9, description="How many of the likeliest wrong classes are tried.")
    patience: Count = Field(3, description="Rounds in a row that must break nothing before it stops.")

    def run(self, search: Search) -> None:
        samples = search.standing()
        opening = search.climb(samples, cross_entropy, _rule(search, OPENING_STEPS))
        survived = torch.where(~search.ledger.met[samples])[0]
        if len(survived):
            samples, opening = samples[survived], opening.take(survived)
            contests = Contests(search, samples, self._rivals(search, samples, opening.scores))
            contests.record(contests.all[contests.rivals == ANY_RIVAL], opening)
            _Cascade(self, contests).run()

    def effort(self, classes: int, targeted: bool) -> str:
        aims = "the target" if targeted else f"each of the {min(self.rivals, classes - 1)} likeliest wrong classes"
        return (
            f"At least {OPENING_STEPS} gradient steps on cross-entropy, one towards {aims}, and {SHORT_STEPS} more "
            "from a random start on the most promising of these. Samples within reach of breaking, and a random few, "
            f"got rounds of {self.steps} steps until {self.patience} rounds in a row broke none."
        )

    def _rivals(self, search: Search, samples: Tensor, opened_scores: Tensor) -> Tensor:
        goal = search.goal.take(samples)
        likeliest = goal.rivals(search.clean_scores[samples], self.rivals)
        rivals = goal.rivals(opened_scores.scatter(1, likeliest, math.inf), self.rivals + RISEN_RIVALS)
        return torch.cat([torch.full_like(rivals[:, :1], ANY_RIVAL), rivals], dim=1)


class _Cascade:
    def __init__(self, settings: Auto, contests: Contests) -> None:
        self.settings, self.contests, self.search = settings, contests, contests.search
        self.draws = itertools.count()
        self.rounds = torch.zeros_like(contests.samples)
        # Each pair's progress after its first step, and after its short attempt.
        self.scanned, self.tried = contests.unmarked(), contests.unmarked()

    def run(self) -> None:
        self._scan()
        audited, idle = self._draw_audited(), 0
        for number in range(MOST_ROUNDS):
            standing = len(self.search.standing())
            self._try_briefly(audited)
            self._try_at_length(audited & (self.rounds < self.settings.patience), number)
            idle = idle + 1 if len(self.search.standing()) == standing else 0
            if idle == self.settings.patience:
                break

    def _scan(self) -> None:
        contests = self.contests
        columns = contests.all.view(len(contests.samples.unique()), -1).T
        # Two columns at a time: batches stay full, and a sample that breaks is spared the rest.
        for some in columns[1:].split(2):
            pairs = some.flatten().sort().values
            self._climb(pairs[contests.standing()[pairs]], _rule(self.search, 1), None, keep_points=False)
        self.scanned = contests.progress.clone()

    def _draw_audited(self) -> Tensor:
        samples = self.search.standing()
        count = max(LEAST_AUDITED, math.ceil(AUDITED_SHARE * len(samples)))
        lots = [stream(self.search.seed, "audit", self.search.ids[sample]).random() for sample in samples.tolist()]
        return torch.isin(self.contests.samples, samples[torch.tensor(lots).argsort()[:count].to(samples.device)])

    def _try_briefly(self, audited: Tensor) -> None:
        contests = self.contests
        # Repeated, since what one set of pairs gains may bring more within reach.
        while True:
            near = contests.progress + self._reach(self.scanned, LEAST_REACH) >= 1
            due = (near | audited | (contests.ranks() == 0)) & contests.standing() & self.tried.isnan()
            if not len(pairs := contests.all[due]):
                return
            start = self.search.random_points(contests.samples[pairs], "auto", next(self.draws))
            self._climb(pairs, _rule(self.search, SHORT_STEPS), start)
            self.tried[pairs] = contests.progress[pairs]

    def _try_at_length(self, audited: Tensor, number: int) -> None:
        contests = self.contests
        near = contests.progress + self._reach(self.tried, LONG_SHARE * self._reach(self.scanned, LEAST_REACH)) >= 1
        due = (near | audited) & (contests.ranks() < LONG_PAIRS) & contests.standing() & ~self.tried.isnan()
        if len(pairs := contests.all[due]):
            redrawn, stride = RESTARTS[number % len(RESTARTS)]
            samples, points = contests.samples[pairs], contests.best_points(pairs)
            start = self.search.shaken(samples, points, redrawn, "auto", next(self.draws))
            self._climb(pairs, _rule(self.search, self.settings.steps, stride), start)
            self.rounds[pairs] += 1

    def _reach(self, earlier: Tensor, least: float) -> float:
        return max(least, CAUTION * self.contests.gain_since(earlier))

    def _climb(self, pairs: Tensor, rule: AnnealedSteps, start: Tensor | None, *, keep_points: bool = True) -> None:
        if len(pairs):
            samples, rivals = self.contests.samples[pairs], self.contests.rivals[pairs]
            ascent = self.search.climb(samples, margin_or_cross_entropy, rule, start=start, rivals=rivals)
            self.contests.record(pairs, ascent, keep_points=keep_points)


def _rule(search: Search, steps: int, stride: float = 1.0) -> AnnealedSteps:
    return AnnealedSteps(steps, first=stride * FIRST_STEP[search.threat.name])
