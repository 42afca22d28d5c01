"""The cascade's bookkeeping: how near each (sample, rival class) pair is to breaking, and what effort has gained."""

import math

import torch
from torch import Tensor

from stressmark.attacks.climbing import rank_within
from stressmark.attacks.optimisers.ascent import Ascent
from stressmark.attacks.search import Search
from stressmark.tasks.classification.objectives import ANY_RIVAL, margin


class Contests:
    """One entry for each pair, sorted by sample.

    `progress` is the share of the clean margin that the pair's best attempt has removed: 0 at the clean input, and 1
    once it is broken. It has no unit, so it can be compared between samples and between models.
    """

    def __init__(self, search: Search, samples: Tensor, rivals: Tensor) -> None:
        """`rivals` has a row of classes for each of `samples`."""
        self.search = search
        self.samples, self.rivals = samples.repeat_interleave(rivals.shape[1]), rivals.flatten()
        self.all = torch.arange(len(self.samples), device=samples.device)
        self._clean_margin = self._margins(self.all, search.clean_scores[self.samples]).clamp(max=-1e-30)
        self.progress = torch.zeros_like(self._clean_margin)
        self._points: dict[int, Tensor] = {}

    def standing(self) -> Tensor:
        return ~self.search.ledger.settled[self.samples]

    def ranks(self) -> Tensor:
        """Return each pair's place among its sample's pairs, 0 for the nearest to breaking."""
        return rank_within(self.samples, self.progress)

    def record(self, pairs: Tensor, ascent: Ascent, *, keep_points: bool = True) -> None:
        progress = (1 - self._margins(pairs, ascent.scores) / self._clean_margin[pairs]).nan_to_num(0.0).clamp(0, 1)
        if keep_points:
            improved = (progress > self.progress[pairs]).tolist()
            for pair, point, better in zip(pairs.tolist(), ascent.point, improved, strict=True):
                if better or pair not in self._points:
                    self._points[pair] = point.clone()
        self.progress[pairs] = torch.maximum(self.progress[pairs], progress)

    def best_points(self, pairs: Tensor) -> Tensor:
        return torch.stack([self._points[pair] for pair in pairs.tolist()])

    def gain_since(self, earlier: Tensor) -> float:
        """Return the most that any pair has gained on `earlier`, in which NaN marks the pairs to leave out."""
        return float((self.progress - earlier).nan_to_num(nan=0.0).max())

    def unmarked(self) -> Tensor:
        return torch.full_like(self.progress, math.nan)

    def _margins(self, pairs: Tensor, scores: Tensor) -> Tensor:
        goal, rivals = self.search.goal.take(self.samples[pairs]), self.rivals[pairs]
        return torch.where(rivals == ANY_RIVAL, goal.lead(scores), margin(scores, goal, rivals.clamp(min=0)))
