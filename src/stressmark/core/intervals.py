"""Figures with their 95% intervals."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from stressmark.core.results import Better, Bound, Metric

TAIL = 0.025
NORMAL_END = float(special.ndtri(1 - TAIL))


def undefined(reason: str, *, better: Better, n: int = 0) -> Metric:
    return Metric(value=None, n=n, better=better, reason=reason)


def least_share(hits: ArrayLike, n: float, tail: float = TAIL) -> NDArray[np.float64]:
    """Return Clopper and Pearson's lower end, below which the true share lies with a chance of `tail`."""
    counts = np.asarray(hits, np.float64)
    return np.where(counts > 0, special.betaincinv(np.where(counts > 0, counts, 1), n - counts + 1, tail), 0.0)


def exact_ends(hits: float, n: float) -> tuple[float, float]:
    """Return the Clopper-Pearson interval. Neither number need be whole."""
    high = float(special.betaincinv(hits + 1, n - hits, 1 - TAIL)) if hits < n else 1.0
    return float(least_share(hits, n)), high


def student_end(n: int) -> float:
    """Return what takes the place of `NORMAL_END` where the variance is itself estimated, from `n` values."""
    return float(special.stdtrit(n - 1, 1 - TAIL))


def unseen_share(n: float) -> float:
    """Return the share of a population that could be unlike any of `n` draws from it."""
    return float(1 - TAIL ** (1 / n))


def rate(hits: float, n: int, *, better: Better, bound: Bound = "neither", if_empty: str = "no samples") -> Metric:
    """Return `hits` of `n` with the exact (Clopper-Pearson) interval.

    A sample may count in part, as a random model's does. Shares vary less than hits, so the interval is then cautious.
    """
    if not 0 <= hits <= n:
        raise ValueError(f"{hits} of {n} is not a rate")
    if n == 0:
        return undefined(if_empty, better=better)
    low, high = exact_ends(hits, n)
    return Metric(value=hits / n, low=low, high=high, n=n, interval="clopper-pearson", better=better, bound=bound)


def median(values: ArrayLike, *, better: Better, bound: Bound = "neither", if_empty: str = "no samples") -> Metric:
    """Return the median, with the interval between two order statistics, which assumes no distribution."""
    ordered = np.sort(np.asarray(values, dtype=np.float64))
    n = len(ordered)
    if n == 0:
        return undefined(if_empty, better=better)
    value = float(np.median(ordered))
    if not np.isfinite(value):
        return undefined("it is infinite for half of the samples or more", better=better, n=n)
    rank = int(np.count_nonzero(special.bdtr(np.arange(n), n, 0.5) <= TAIL))
    if rank == 0 or not np.isfinite(ordered[[rank - 1, n - rank]]).all():
        return Metric(
            value=value,
            n=n,
            better=better,
            bound=bound,
            reason="an interval needs at least 6 values" if rank == 0 else "its interval has no end",
        )
    low, high = float(ordered[rank - 1]), float(ordered[n - rank])
    return Metric(value=value, low=low, high=high, n=n, interval="order-statistics", better=better, bound=bound)


def mean_ratio(parts: NDArray[Any], wholes: NDArray[Any], better: Better, bound: Bound = "neither") -> Metric:
    """Return the ratio of two sums, with Student's interval from the residuals."""
    if not wholes.sum():
        return undefined("there is nothing to compare", better=better, n=len(parts))
    value, n = float(parts.sum() / wholes.sum()), len(parts)
    if n < 2:
        return Metric(value=value, n=n, better=better, bound=bound, reason="an interval needs at least 2 values")
    spread = float(np.std(parts - value * wholes, ddof=1) / np.sqrt(n) / wholes.mean())
    reach = student_end(n) * spread
    return Metric(
        value=value, low=value - reach, high=value + reach, n=n, interval="student", better=better, bound=bound
    )
