"""Tests of whether a figure differs between two models that met the same samples."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from stressmark.core.intervals import NORMAL_END, TAIL, mean_ratio
from stressmark.core.results import Better, Metric
from stressmark.core.seeds import stream
from stressmark.evaluations.privacy.roc import placements

Floats = NDArray[np.float64]

FLIPS = 9999


@dataclass(frozen=True)
class Change:
    """A figure in both runs, with the 95% interval of B less A. Without a `p`, the interval alone is the test."""

    metric: str
    better: Better
    a: float
    b: float
    low: float | None
    high: float | None
    p: float | None
    test: str

    @property
    def difference(self) -> float:
        return self.b - self.a

    @property
    def verdict(self) -> str:
        """Say "better" or "worse" of B only if neither the interval nor the test leaves room for chance."""
        if self.low is None or self.high is None or self.low <= 0 <= self.high or (self.p or 0) >= 2 * TAIL:
            return "unclear"
        return "better" if (self.difference > 0) == (self.better == "higher") else "worse"


def of_shares(metric: str, better: Better, a: NDArray[Any], b: NDArray[Any]) -> Change:
    """Each sample has a value from 0 to 1."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    if not np.isin([a, b], (0, 1)).all():
        return _within_one(of_ratios(metric, better, a, b, np.ones(len(a))))
    gained, lost, n = int((b > a).sum()), int((b < a).sum()), len(a)
    p = min(1.0, 2 * float(special.bdtr(min(gained, lost), gained + lost, 0.5))) if gained + lost else 1.0
    # Bonett and Price (2012): Wald's interval, with one more sample of each kind that differs.
    up, down = (gained + 1) / (n + 2), (lost + 1) / (n + 2)
    reach = NORMAL_END * ((up + down - (up - down) ** 2) / (n + 2)) ** 0.5
    ends = up - down - reach, up - down + reach
    return _within_one(Change(metric, better, float(a.mean()), float(b.mean()), *ends, p, "exact McNemar"))


def of_ratios(metric: str, better: Better, a: Floats, b: Floats, wholes: Floats) -> Change:
    """The figure is a sum over samples, divided by that of `wholes`."""
    mean, total = mean_ratio(b - a, wholes, better), max(float(wholes.sum()), 1)
    ends = mean.low, mean.high
    if mean.value is not None and mean.low is not None and mean.high is not None:
        # Samples that happen to agree show no spread. One more, unlike them, would move the figure this far.
        least = float(np.abs(b - a).max() or wholes.mean()) / total
        ends = min(mean.low, mean.value - least), max(mean.high, mean.value + least)
    return Change(metric, better, a.sum() / total, b.sum() / total, *ends, _flipped(b - a), "paired permutation")


def of_seeds(metric: str, better: Better, a: NDArray[Any], b: NDArray[Any]) -> Change:
    """Take (samples, seeds) values from 0 to 1. Two trainings differ by chance, so the seeds must agree too."""
    within, runs = of_shares(metric, better, a.mean(1), b.mean(1)), (b.mean(0), a.mean(0))
    if min(map(len, runs)) < 2 or within.low is None or within.high is None:
        return Change(metric, better, within.a, within.b, None, None, None, "none: it needs 2 seeds in each run")
    low, high, p = within.low, within.high, within.p or 0.0
    if any(map(np.ptp, runs)):
        parts = [one.var(ddof=1) / len(one) for one in runs]
        freedom = sum(parts) ** 2 / sum(part**2 / (len(one) - 1) for part, one in zip(parts, runs, strict=True))
        across = stats.t(freedom, within.difference, sum(parts) ** 0.5)
        low, high = min(low, across.ppf(TAIL)), max(high, across.isf(TAIL))
        p = max(p, 2 * min(across.cdf(0), across.sf(0)))
    return _within_one(Change(metric, better, within.a, within.b, low, high, p, f"Welch over seeds, and {within.test}"))


def of_aucs(a: Floats, b: Floats, member: NDArray[np.bool_]) -> Change:
    """DeLong, DeLong and Clarke-Pearson (1988)."""
    before, after = (placements(scores[member], scores[~member]) for scores in (a, b))
    first, second = float(before[0].mean()), float(after[0].mean())
    moved = [new - old for old, new in zip(before, after, strict=True)]
    if min(map(len, moved)) < 2:
        return Change("auc", "lower", first, second, None, None, None, "none: it needs 2 records of each side")
    spread = sum(side.var(ddof=1) / len(side) for side in moved) ** 0.5
    spread = max(spread, 1 / (len(moved[0]) * len(moved[1])))
    p, reach = 2 * float(special.ndtr(-abs(second - first) / spread)), NORMAL_END * spread
    return _within_one(
        Change("auc", "lower", first, second, second - first - reach, second - first + reach, p, "DeLong")
    )


def of_estimates(metric: str, a: Metric, b: Metric) -> Change:
    """Join two figures' own intervals. It leaves out the pairing, and so errs towards unclear."""
    assert a.value is not None
    assert b.value is not None
    (a_down, a_up), (b_down, b_up) = (
        (value - (one.low or 0), (one.high or 1) - value) for one, value in ((a, a.value), (b, b.value))
    )
    ends = b.value - a.value - math.hypot(b_down, a_up), b.value - a.value + math.hypot(b_up, a_down)
    return _within_one(Change(metric, a.better, a.value, b.value, *ends, None, "its interval"))


def _flipped(changes: Floats) -> float:
    """Return how often chance, swapping each sample's two outcomes or not, gives a sum as far from 0."""
    changes = changes[changes != 0]
    if 2 ** len(changes) <= FLIPS:
        signs = 1 - 2 * (np.arange(2 ** len(changes))[:, None] >> np.arange(len(changes)) & 1)
        return float((np.abs(signs @ changes) >= abs(changes.sum()) * (1 - 1e-9) - 1e-12).mean())
    # Equal changes are flipped together, so a large set costs no more than its few distinct values.
    sizes, counts = np.unique(np.abs(changes).round(9), return_counts=True)
    draws, sums = stream(0, "flips"), np.zeros(FLIPS)
    for size, count in zip(sizes, counts, strict=True):
        sums += size * (2 * draws.binomial(count, 0.5, FLIPS) - count)
    return float((1 + (np.abs(sums) >= abs(changes.sum()) - 1e-9 * len(changes)).sum()) / (1 + FLIPS))


def _within_one(change: Change) -> Change:
    low, high = (None if end is None else float(np.clip(end, -1, 1)) for end in (change.low, change.high))
    return replace(change, low=low, high=high)
