"""Word error rates with their intervals. The clip is the unit that is drawn at random."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stressmark.core.intervals import mean_ratio, rate
from stressmark.core.results import Better, Bound, Metric


def error_rates(name: str, edits: NDArray[Any], words: NDArray[Any], better: Better, bound: Bound) -> dict[str, Metric]:
    """Return all errors over all words, and as `mean_` the mean over clips. A clip with NaN is left out."""
    known = ~np.isnan(edits)
    edits, words = edits[known], words[known].astype(np.float64)
    # With no words to get right, any word is one whole error.
    shares = np.where(words > 0, edits / np.maximum(words, 1), edits > 0)
    pairs = {name: (edits, words), f"mean_{name}": (shares, np.ones_like(shares))}
    return {key: _covering(mean_ratio(*pair, better, bound), words.sum()) for key, pair in pairs.items()}


def _covering(metric: Metric, words: float) -> Metric:
    """Clips that happen to agree show no spread, so the interval is at least that of independent words."""
    if metric.value is None or metric.low is None or metric.high is None:
        return metric
    least = rate(metric.value * words, int(words), better=metric.better) if metric.value <= 1 and words else metric
    ends = {"low": max(min(metric.low, least.low or 0), 0.0), "high": max(metric.high, least.high or 0)}
    return metric.model_copy(update=ends)


def edits_at_worst(edits: NDArray[Any], words: NDArray[Any]) -> NDArray[np.float64]:
    """Give a clip with no transcript, NaN, the worst rate of any other. That is 1 at least, and can be far more."""
    known, words = ~np.isnan(edits), np.maximum(words, 1)
    return np.where(known, edits, np.ceil(words * (edits / words)[known].max(initial=1.0) - 1e-9))
