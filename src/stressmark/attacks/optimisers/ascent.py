"""What the loop keeps for each attempt."""

import math
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from stressmark.core.packing import Rows


@dataclass
class Ascent:
    """For each attempt: its best point, what the model said there, and what it cost.

    `distance` is that of the smallest example, where one is looked for. `guided` says that the attempt ever had a
    gradient to follow, and `spoiled` that one held NaN or infinity. An `unscored` point was never shown to the model.
    """

    point: Tensor
    value: Tensor
    lead: Tensor
    distance: Tensor
    scores: Tensor
    forward: Tensor
    backward: Tensor
    guided: Tensor
    spoiled: Tensor
    unscored: Tensor

    @staticmethod
    def before(start: Tensor, scores: Tensor) -> "Ascent":
        lowest, never = start.new_full((len(start),), -math.inf), start.new_zeros(len(start), dtype=torch.bool)
        counts, flags = (never.long() for _ in range(2)), (never.clone() for _ in range(3))
        return Ascent(start.clone(), lowest, lowest.clone(), -lowest.double(), scores.clone(), *counts, *flags)

    def take(self, rows: Rows) -> "Ascent":
        return Ascent(*(getattr(self, field.name)[rows] for field in fields(self)))

    def put(self, rows: Rows, part: "Ascent") -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(part, field.name)

    @staticmethod
    def join(parts: list["Ascent"]) -> "Ascent":
        return Ascent(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(Ascent)))

    def keep_better(self, point: Tensor, value: Tensor, lead: Tensor, scores: Tensor, distance: Tensor | None) -> None:
        """`distance` is infinite for a point that is no example. Without it, the furthest past the goal is kept."""
        # A point where the model gives NaN is for the judge to see, so it counts as past the goal.
        lead = lead.nan_to_num(nan=math.inf, posinf=math.inf)
        better = torch.where((lead >= 0) | (self.lead >= 0), lead > self.lead, value > self.value)
        if distance is not None:
            better = torch.where(self.distance.isinf(), better, distance < self.distance)
            self.distance = self.distance.minimum(distance)
        self.value, self.lead = torch.where(better, value, self.value), torch.where(better, lead, self.lead)
        self.scores = torch.where(better[:, None], scores, self.scores)
        # Weights of exactly 0 and 1 make this a choice, which is several times faster than `where` on a CPU.
        self.point.lerp_(point, better[:, None].to(point.dtype))

    def inspect(self, gradient: Tensor) -> None:
        """Note whether the gradient can be followed, and zero its entries that are not finite."""
        size = gradient.abs().amax(1)
        self.spoiled |= ~size.isfinite()
        self.guided |= size > 0
        gradient.nan_to_num_(0.0, 0.0, 0.0)
