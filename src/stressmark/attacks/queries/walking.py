"""Greedy random search on scores: propose a change, and keep it unless the goal has moved further away."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from stressmark.attacks.search import Search
from stressmark.attacks.threats.ball import Ball

ROLLS_AHEAD = 64
# After this many steps the samples that are left are dealt out again, since a lane's batch shrinks as they break.
LEG_STEPS = 128


class Dice:
    """Uniform numbers from each row's own stream, drawn ahead so that a roll costs no call for each row."""

    def __init__(self, streams: Sequence[np.random.Generator], device: torch.device) -> None:
        self.streams, self._device = streams, device
        self._ahead: list[Tensor] = []

    def roll(self, count: int) -> Tensor:
        """Return (rows, count) numbers. `count` must be the same each time."""
        if not self._ahead:
            drawn = np.stack([stream.random((ROLLS_AHEAD, count), dtype=np.float32) for stream in self.streams], axis=1)
            self._ahead = list(torch.from_numpy(drawn).to(self._device))
        return self._ahead.pop()

    def take(self, rows: Tensor) -> "Dice":
        part = Dice([self.streams[row] for row in rows.tolist()], self._device)
        part._ahead = [numbers[rows] for numbers in self._ahead]
        return part

    @staticmethod
    def joined(parts: Sequence["Dice"]) -> "Dice":
        """Put together parts that were rolled equally often."""
        whole = Dice([stream for part in parts for stream in part.streams], parts[0]._device)
        whole._ahead = [torch.cat(numbers) for numbers in zip(*(part._ahead for part in parts), strict=True)]
        return whole


@dataclass(frozen=True)
class Party:
    """Samples of one shape that have walked equally far. `dice` has a row for each of a step's proposals."""

    samples: Tensor
    last_age: Tensor
    dice: Dice
    age: int

    def take(self, rows: Tensor) -> "Party":
        proposals = torch.arange(len(self.dice.streams), device=rows.device).view(len(self.samples), -1)
        return Party(self.samples[rows], self.last_age[rows], self.dice.take(proposals[rows].flatten()), self.age)

    def split(self, count: int) -> list["Party"]:
        return [*map(self.take, torch.arange(len(self.samples), device=self.samples.device).tensor_split(count))]

    @staticmethod
    def joined(parts: Sequence["Party"]) -> "Party":
        samples, last_age = torch.cat([one.samples for one in parts]), torch.cat([one.last_age for one in parts])
        return Party(samples, last_age, Dice.joined([one.dice for one in parts]), parts[0].age)


class Moves(ABC):
    """Proposals for samples of one shape, seen as (channels, height, width). A vector is one row of one channel."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.height, self.width = (1, *shape)[-2:]
        self.channels, self.size = math.prod(shape[:-2]), math.prod(shape)

    @abstractmethod
    def start(self, threat: Ball, dice: Dice) -> Tensor: ...

    @abstractmethod
    def change(self, threat: Ball, points: Tensor, age: int, dice: Dice) -> Tensor:
        """Return a proposal near each point. `age` counts the queries so far, and makes the changes smaller."""

    def planes(self, points: Tensor) -> Tensor:
        """View packed rows as (N, channels, pixels)."""
        return points[:, : self.size].view(len(points), self.channels, -1)


class Walk:
    """It can be run again on any of its samples, and goes on where it stopped."""

    def __init__(self, search: Search, moves: type[Moves], name: str) -> None:
        self.search, self.moves, self.name = search, moves, name
        self.point = search.threat.clean.clone()
        self.lead = torch.full_like(search.enough, -math.inf)
        self.age = torch.zeros_like(search.goal.labels)

    def resume_from(self, samples: Tensor, points: Tensor, lead: Tensor, age: int) -> None:
        self.point[samples], self.lead[samples], self.age[samples] = points, lead, age

    def run(self, samples: Tensor, queries: int, *, breadth: int = 1, pace: float = 1.0) -> None:
        """Spend `queries` on each sample, `breadth` at a time. `pace` scales the age that the moves are told."""
        search, packing = self.search, self.search.threat.packing
        if not len(samples):
            return
        search.check_time()
        kinds = packing.shape_of_row[samples]
        parties = [self._party(samples[kinds == kind], queries, breadth) for kind in kinds.unique()]
        while parties:
            # A step of a walk holds Python's lock for half as long as a gradient step does.
            dealt = [one.split(min(search.lanes_for(2 * len(one.dice.streams)), len(one.samples))) for one in parties]
            walked = iter(search.spread(lambda part: self._leg(part, breadth, pace), [*itertools.chain(*dealt)]))
            left = ([part for part in itertools.islice(walked, len(parts)) if part] for parts in dealt)
            parties = [Party.joined(parts) for parts in left if parts]
        samples = samples[self.lead[samples] > -math.inf]
        shown, lead = search.threat.take(samples).shown(self.point[samples]), self.lead[samples]
        search.note_misses(samples, shown, lead)
        if (through := lead > 0).any():
            search.propose(samples[through], shown[through], lead[through])

    def moves_scores(self, samples: Tensor) -> Tensor:
        """Say where the scores have guided the walk. Those that are flat near a few samples may move further out."""
        moving = self.search.progress(self.lead)[samples].abs() > 1e-6
        standing = self.lead[samples] <= 0
        return moving | (2 * (moving & standing).sum() > standing.sum())

    def _party(self, samples: Tensor, queries: int, breadth: int) -> Party:
        search, age = self.search, int(self.age[samples].min())
        dice = Dice(search.streams(samples.repeat_interleave(breadth), self.name, age), samples.device)
        return Party(samples, age + search.questions_left(samples, queries) - breadth, dice, age)

    def _leg(self, party: Party, breadth: int, pace: float) -> Party | None:
        """Walk for `LEG_STEPS`, and return those that have further to go."""
        search, packing, end = self.search, self.search.threat.packing, party.age + LEG_STEPS * breadth
        moves = self.moves(packing.shapes[int(packing.shape_of_row[party.samples[0]])])
        while True:
            going = (party.age <= party.last_age) & (self.lead[party.samples] <= search.enough[party.samples])
            if not going.any() or (party.age and search.access.late):
                return None
            if (party := party.take(torch.where(going)[0])).age >= end:
                return party
            ages = range(party.age, min(int(party.last_age.min()) + 1, end), breadth)
            party = replace(party, age=self._stretch(moves, party.samples, party.dice, ages, pace))
            self.age[party.samples] = party.age

    def _stretch(self, moves: Moves, samples: Tensor, dice: Dice, ages: range, pace: float) -> int:
        """Walk until a sample is through, and return the age reached. All that can be is looked up only once."""
        search, breadth, rows = self.search, ages.step, samples.repeat_interleave(ages.step)
        threat, goal, enough = search.threat.take(rows), search.goal.take(rows), search.enough[samples]
        point, lead, age = self.point[samples], self.lead[samples], ages.start
        try:
            with search.asking(rows) as ask:
                for age in ages:
                    here = point.clone() if breadth == 1 else point.repeat_interleave(breadth, 0)
                    points = moves.change(threat, here, int(age * pace), dice) if age else moves.start(threat, dice)
                    leads = goal.lead(ask(threat.shown(points)))
                    # No answer is a wrong one, but never the target.
                    leads.nan_to_num_(nan=goal.sign * math.inf, posinf=math.inf)
                    if breadth > 1:
                        leads, best = leads.view(-1, breadth).max(1)
                        points = points[torch.arange(0, len(rows), breadth, device=rows.device) + best]
                    # Ties are kept too, which carries the walk across the flat steps of a model that rounds.
                    if len(better := torch.where(leads >= lead)[0]):
                        point[better], lead = points[better], lead.maximum(leads)
                    if (lead > enough).any() or search.access.late:
                        break
        finally:
            self.point[samples], self.lead[samples] = point, lead
        return age + breadth
