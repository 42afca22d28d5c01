"""Intervals for figures that are made from several means over the same samples."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stressmark.core.intervals import TAIL, exact_ends, rate, undefined
from stressmark.core.results import Better, Metric
from stressmark.core.seeds import stream

RESAMPLES = 2000
# With fewer samples, resampling gives intervals that are too narrow.
LEAST_RESAMPLED = 30
WEIGHTS_AT_ONCE = 2**20

Means = Mapping[str, NDArray[np.float64]]


class Resampling:
    """Draws whole samples with replacement, so that a sample's values in all columns stay together."""

    def __init__(self, columns: Mapping[str, NDArray[Any]]) -> None:
        values = np.stack(list(columns.values()), 1, dtype=np.float32)
        self.n, self._draws = len(values), stream(0, "resampling")
        size, sums = max(WEIGHTS_AT_ONCE // self.n, 1), []
        for done in range(0, RESAMPLES, size):
            picks = self._draws.integers(self.n, size=(min(size, RESAMPLES - done), self.n))
            picks += self.n * np.arange(len(picks))[:, None]
            sums.append(
                np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(np.float32) @ values
            )
        resampled = np.concatenate(sums, dtype=np.float64).T / self.n
        # The first of each is the mean of the samples themselves.
        self.means = {
            name: np.append(np.mean(columns[name]), row) for name, row in zip(columns, resampled, strict=True)
        }

    def add_rate(self, name: str, hits: int, n: int) -> None:
        """Add a rate that was measured on other samples."""
        self.means[name] = np.append(hits, self._draws.binomial(n, hits / n, RESAMPLES)) / n

    def share(self, figure: Callable[[Means], NDArray[np.float64]], *, better: Better, widened: bool = True) -> Metric:
        """Return a figure from 0 to 1. Where resampling cannot tell, it gets the cautious interval of a rate."""
        metric = self.figure(figure, better=better)
        assert metric.value is not None
        if self.n < LEAST_RESAMPLED or metric.low is None or min(metric.value, 1 - metric.value) * self.n < 1:
            return rate(min(metric.value, 1) * self.n, self.n, better=better).model_copy(update={"value": metric.value})
        assert metric.high is not None
        # So many plain trials would vary as much (Korn and Graubard, 1998).
        trials = metric.value * (1 - metric.value) / figure(self.means)[1:].var()
        if not widened or trials * min(metric.value, 1 - metric.value) >= LEAST_RESAMPLED:
            return metric
        # A few errors are skewed, and resampling them falls short on the side of more.
        low, high = exact_ends(metric.value * trials, trials)
        ends = {"low": min(low, metric.low), "high": max(high, metric.high)}
        return metric.model_copy(update=ends | {"interval": "bootstrap and clopper-pearson"})

    def figure(
        self,
        figure: Callable[[Means], NDArray[np.float64]],
        *,
        better: Better,
        if_undefined: str = "",
        extremes: Sequence[Means] = (),
    ) -> Metric:
        """`figure` gives NaN where it is not defined.

        The interval also covers each of `extremes`: values that some of the means may have, and resampling would miss.
        """
        values = figure(self.means)
        if not np.isfinite(values[0]):
            return undefined(if_undefined, better=better, n=self.n)
        value, known = float(values[0]), values[1:][np.isfinite(values[1:])]
        if len(known) < (1 - TAIL) * RESAMPLES:
            return Metric(value=value, n=self.n, better=better, reason="it is undefined for too many resamples")
        low, high = np.quantile(known, [TAIL, 1 - TAIL]).tolist()
        measured = {name: np.ravel(means)[:1] for name, means in self.means.items()}
        ends = [figure({**measured, **extreme}).item() for extreme in extremes]
        low, high = min(low, value, *ends), max(high, value, *ends)
        if high - low < 1e-6:
            return Metric(value=value, n=self.n, better=better, reason="it is the same for every resample")
        method = "bootstrap and clopper-pearson" if extremes else "bootstrap"
        return Metric(value=value, low=low, high=high, n=self.n, interval=method, better=better)
