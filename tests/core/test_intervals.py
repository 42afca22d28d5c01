import numpy as np
import pytest
from scipy import stats

from stressmark.core.intervals import median, rate


@pytest.mark.parametrize(("hits", "n", "low", "high"), [(0, 20, 0.0, 0.168), (79, 100, 0.697, 0.865)])
def test_a_rate_has_the_worked_exact_interval(hits, n, low, high):
    metric = rate(hits, n, better="higher")
    assert (metric.value, metric.n) == (hits / n, n)
    assert (metric.low, metric.high) == pytest.approx((low, high), abs=5e-4)


@pytest.mark.parametrize(("hits", "n"), [(1, 1), (0, 1), (3, 7), (999, 1000), (301, 500)])
def test_a_rate_agrees_with_scipy(hits, n):
    metric, expected = rate(hits, n, better="higher"), stats.binomtest(hits, n).proportion_ci()
    assert (metric.low, metric.high) == pytest.approx(tuple(expected), abs=1e-9)


def test_a_rate_of_nothing_is_null_with_a_reason():
    metric = rate(0, 0, better="lower", if_empty="no sample was correct")
    assert (metric.value, metric.reason) == (None, "no sample was correct")


@pytest.mark.parametrize("hits", [-1, 5])
def test_a_rate_outside_zero_to_one_is_an_error(hits):
    with pytest.raises(ValueError, match="not a rate"):
        rate(hits, 4, better="higher")


def test_the_median_of_a_hundred_has_the_tabled_ranks():
    metric = median(np.arange(1, 101), better="neither")
    assert (metric.low, metric.value, metric.high) == (40, 50.5, 61)


def test_five_values_are_too_few_for_an_interval():
    metric = median([1, 2, 3, 4, 5], better="neither")
    assert (metric.value, metric.low) == (3, None)
    assert metric.reason
