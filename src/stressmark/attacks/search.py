"""An attack's view of a block of samples: it runs the loop, and takes what the loop finds to the judge."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from stressmark.attacks.judge import Verdict, judge
from stressmark.attacks.lanes import Lanes
from stressmark.attacks.ledger import Ledger
from stressmark.attacks.optimisers.loop import Ascent, ascend
from stressmark.attacks.optimisers.rules import Rule
from stressmark.attacks.threats.balls import Ball
from stressmark.core.seeds import stream
from stressmark.models.prepared.engine import Engine
from stressmark.tasks.classification.goal import Goal
from stressmark.tasks.classification.objectives import Loss, Objective

# An example on the very boundary stops working at another batch size, so it must clear it by this share of the scores.
CLEAR_LEAD = 1e-4
# The prepared copy may differ from the user's model by this share of the scores before it is distrusted.
AGREEMENT = 1e-2
RETURNS = 3
# A hasty step that the judge refuses wastes what this many good ones save.
MISS_COST = 2
# Attempts that run in step with one another hold a few matrices of this many values.
WAVE_VALUES = {"cpu": 2**20, "cuda": 2**26}


class PreparedModelDiffersError(Exception):
    """The prepared copy and the user's model disagree on a point that an attack visited."""


class Search:
    """`ids` are the samples' rows in the data, from which their random draws come."""

    def __init__(
        self, model: Engine, threat: Ball, goal: Goal, clean_scores: Tensor, *, ids: list[int], seed: int, lanes: Lanes
    ) -> None:
        self.model, self.threat, self.goal, self.clean_scores = model, threat, goal, clean_scores
        self.ids, self.seed = ids, seed
        self.ledger = Ledger(threat.clean, clean_scores, goal)
        self._attack, self._haste_pays = "", 0
        self._open = torch.ones_like(self.ledger.met)
        self._lanes = lanes if model.runs_in_parallel(threat.clean, threat.packing) else None
        self._scale = clean_scores.nan_to_num(0.0, 0.0, 0.0).abs().amax(1)
        self._enough = CLEAR_LEAD * self._scale
        self._nearest, self._nearest_lead = threat.clean.clone(), torch.full_like(self._scale, -math.inf)

    def let(self, name: str, attack: Callable[["Search"], None], samples: Tensor) -> None:
        """Run an attack on those of `samples` that still stand."""
        self._attack, self._open = name, torch.zeros_like(self._open).index_fill(0, samples, True)
        if len(self.standing()):
            attack(self)
            self._conclude()

    def standing(self) -> Tensor:
        """Return the samples that are still to be broken."""
        return torch.where(self._open & ~self.ledger.met)[0]

    def random_points(self, samples: Tensor, *names: int | str) -> Tensor:
        """Return a random start for each of `samples`. One that is listed again gets its stream's next draw."""
        return self.threat.take(samples).random(self._streams(samples, *names))

    def shaken(self, samples: Tensor, points: Tensor, share: float, *names: int | str) -> Tensor:
        """Return `points` with a random `share` of their values drawn anew."""
        if share == 0:
            return points
        streams = self._streams(samples, "shake", *names)
        redrawn = np.stack([generator.random(points.shape[1], dtype=np.float32) < share for generator in streams])
        mixed = torch.where(torch.from_numpy(redrawn).to(points.device), self.random_points(samples, *names), points)
        return self.threat.take(samples).project(mixed)

    def climb(
        self,
        samples: Tensor,
        loss: Loss,
        rule: Rule,
        *,
        start: Tensor | None = None,
        rivals: Tensor | None = None,
        early_exit: bool = True,
    ) -> Ascent:
        """Make one attempt for each entry of `samples`, which is sorted and may list a sample several times."""
        objective = Objective(self.goal.take(samples), loss, rivals)
        start = self.threat.clean[samples] if start is None else start
        ascent = self._ascend(samples, objective, start, rule, early_exit, hasty=self._haste_pays >= 0)
        if len(again := torch.where(torch.isin(samples, self._judge_unscored(samples, ascent)))[0]):
            ascent.put(again, self._ascend(samples[again], objective.take(again), start[again], rule, early_exit))
        for _ in range(RETURNS):
            refused = self._judge_breaks(samples, ascent)
            again = torch.where(torch.isin(samples, refused))[0]
            if not len(again) or not early_exit:
                break
            ascent.put(again, self._ascend(samples[again], objective.take(again), start[again], rule, early_exit))
        else:
            self._judge_breaks(samples, ascent)
        return ascent

    def propose(self, samples: Tensor, points: Tensor) -> Verdict:
        """Have the judge decide on one point for each of `samples`."""
        verdict = judge(self.model, self.goal.take(samples), self.threat.take(samples), points)
        self.ledger.enter(samples, points, verdict, self._attack)
        return verdict

    def _conclude(self) -> None:
        """Have the judge look at each survivor's nearest miss too, which also checks the prepared copy."""
        samples = self.standing()
        samples = samples[self._nearest_lead[samples] > self.ledger.lead[samples]]
        if len(samples):
            self._compare(samples, self._nearest_lead[samples], self.propose(samples, self._nearest[samples]))
        self._nearest_lead[samples] = -math.inf

    def _streams(self, samples: Tensor, *names: int | str) -> list[np.random.Generator]:
        streams = {sample: stream(self.seed, *names, self.ids[sample]) for sample in set(samples.tolist())}
        return [streams[sample] for sample in samples.tolist()]

    def _ascend(
        self, samples: Tensor, objective: Objective, start: Tensor, rule: Rule, early_exit: bool, *, hasty: bool = False
    ) -> Ascent:
        def run(wave: slice) -> Ascent:
            owners, stop = samples[wave], self._lanes.stop if self._lanes else None
            enough = self._enough[owners] if early_exit else None
            given = (self.model, objective.take(wave), self.threat.take(owners), start[wave], rule)
            return ascend(*given, owners=owners, enough=enough, hasty=hasty, stop=stop)

        ascent = Ascent.join(self._spread(run, self._waves(len(samples))))
        self.ledger.forward.index_add_(0, samples, ascent.forward)
        self.ledger.backward.index_add_(0, samples, ascent.backward)
        self.ledger.guided[samples[ascent.guided]] = True
        self.ledger.spoiled[samples[ascent.spoiled]] = True
        return ascent

    def _waves(self, count: int) -> list[slice]:
        lanes = self._lanes.count if self._lanes else 1
        clean, batch = self.threat.clean, self.model.batch_size
        largest = max(WAVE_VALUES.get(clean.device.type, 2**20) // clean.shape[1] // batch, 2) * batch
        size = math.ceil(count / (lanes * math.ceil(count / largest / lanes)))
        return [slice(first, first + size) for first in range(0, count, size)]

    def _spread(self, run: Callable[[slice], Ascent], waves: list[slice]) -> list[Ascent]:
        return self._lanes.map(run, waves) if self._lanes else [run(wave) for wave in waves]

    def _judge_unscored(self, samples: Tensor, ascent: Ascent) -> Tensor:
        """Judge the steps that looked sure to succeed, and return the samples on which they did not clearly do so."""
        attempts = best_of_each(samples, ascent.unscored.float())
        attempts = attempts[ascent.unscored[attempts]]
        owners, points = samples[attempts], ascent.point[attempts]
        if not len(owners):
            return owners
        goal = self.goal.take(owners)
        verdict = judge(self.model, goal, self.threat.take(owners), points)
        clear = verdict.success & (goal.lead(verdict.scores) > self._enough[owners])
        self.ledger.enter(owners[clear], points[clear], verdict.take(clear), self._attack)
        self.ledger.forward[owners[~clear]] += 1
        ascent.scores[attempts] = verdict.scores
        self._haste_pays += int(clear.sum()) - MISS_COST * int((~clear).sum())
        return owners[~clear]

    def _judge_breaks(self, samples: Tensor, ascent: Ascent) -> Tensor:
        """Judge each sample's best attempt if it looks broken, and return the samples that the judge refused."""
        attempts = best_of_each(samples, ascent.lead)
        attempts = attempts[~self.ledger.met[samples[attempts]]]
        owners, lead = samples[attempts], ascent.lead[attempts]
        nearer, through = lead > self._nearest_lead[owners], lead > self._enough[owners]
        self._nearest[owners[nearer]], self._nearest_lead[owners[nearer]] = ascent.point[attempts[nearer]], lead[nearer]
        owners, lead = owners[through], lead[through]
        if not len(owners):
            return owners
        verdict = self.propose(owners, ascent.point[attempts[through]])
        self._compare(owners, lead, verdict)
        refused = ~verdict.success
        self._enough[owners[refused]] = 4 * lead[refused]
        return owners[refused]

    def _compare(self, samples: Tensor, lead: Tensor, verdict: Verdict) -> None:
        if self.model.preparation.program is None:
            return
        scale = torch.maximum(self._scale[samples], verdict.scores.nan_to_num(0.0, 0.0, 0.0).abs().amax(1))
        differs = (self.goal.take(samples).lead(verdict.scores) - lead).abs() > AGREEMENT * scale
        if (differs & verdict.valid).any():
            raise PreparedModelDiffersError


def best_of_each(owners: Tensor, values: Tensor) -> Tensor:
    """Return, for each distinct owner in ascending order, the position of its highest value."""
    return torch.where(rank_within(owners, values) == 0)[0]


def rank_within(owners: Tensor, values: Tensor) -> Tensor:
    """Return each value's rank, 0 for the highest, among those of its owner. `owners` is sorted."""
    order = values.argsort(descending=True, stable=True)
    order = order[owners[order].argsort(stable=True)]
    ranks = torch.empty_like(order)
    ranks[order] = torch.arange(len(order), device=order.device) - torch.searchsorted(owners, owners)
    return ranks
