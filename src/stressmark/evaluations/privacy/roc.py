"""How well scores tell members from non-members. Tied scores move together, and nothing is interpolated."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from stressmark.core.intervals import NORMAL_END, TAIL, rate, undefined
from stressmark.core.resampling import RESAMPLES
from stressmark.core.results import Metric
from stressmark.core.seeds import stream
from stressmark.evaluations.privacy.signals import Flags, Floats

CURVE_POINTS = 150
# A false-positive rate is steady once about so many non-members lie beyond its threshold.
STEADY_COUNT = 10


@dataclass(frozen=True)
class Roc:
    """`members` and `others` are the scores of each side, sorted."""

    members: Floats
    others: Floats

    @staticmethod
    def of(scores: Floats, member: Flags) -> "Roc":
        return Roc(np.sort(scores[member]), np.sort(scores[~member]))

    def steps(self) -> tuple[Floats, NDArray[np.int64], NDArray[np.int64]]:
        """Each distinct score from the highest down, with the members and the non-members that reach it."""
        thresholds = np.unique(np.concatenate([self.members, self.others]))[::-1]
        return thresholds, *(len(side) - np.searchsorted(side, thresholds) for side in (self.members, self.others))  # type: ignore[return-value]

    @property
    def chance_spread(self) -> float:
        """The standard deviation of the AUC where there is no leak."""
        ones, zeros = len(self.members), len(self.others)
        return math.sqrt((ones + zeros + 1) / (12 * ones * zeros))

    def auc(self) -> Metric:
        """With DeLong's variance, on the logit scale."""
        beaten, beating = _share_below(self.members, self.others), _share_below(self.others, self.members)
        value, smaller = float(beaten.mean()), min(len(beaten), len(beating))
        variance = beaten.var(ddof=1) / len(beaten) + beating.var(ddof=1) / len(beating) if smaller > 1 else 0
        if variance == 0 or smaller < STEADY_COUNT:
            # There is no spread to go by. Pairs that share no record are independent trials.
            metric = rate(value * smaller, smaller, better="lower", bound="lower")
            return metric.model_copy(update={"value": value, "n": self._n})
        reach = NORMAL_END * math.sqrt(variance) / (value * (1 - value))
        low, high = special.expit(special.logit(value) + np.array([-reach, reach])).tolist()
        return self._metric(value, low, high, "delong")

    def tpr_at(self, level: float) -> Metric:
        zeros, needed = len(self.others), math.ceil(1 / level - 1e-9)
        if zeros < needed:
            reason = f"not measurable: it needs at least {needed:,} non-members, and there are {zeros:,}"
            return undefined(reason, better="lower", n=len(self.members))
        allowed, ones, draws = math.floor(level * zeros + 1e-9), len(self.members), stream(0, "tpr")
        fixed = rate(int(self._above(self.others[zeros - 1 - allowed])), ones, better="lower", bound="lower")
        # The true threshold lies between two non-members, and the number of those above it is binomial.
        beyond, ranked = (
            draws.binomial(zeros, level, RESAMPLES),
            np.concatenate([[np.inf], self.others[::-1], [-np.inf]]),
        )
        low, high = (
            np.quantile(draws.binomial(ones, self._above(ranked[place]) / ones) / ones, tail)
            for place, tail in ((beyond, TAIL), (beyond + 1, 1 - TAIL))
        )
        assert fixed.low is not None
        assert fixed.high is not None
        reason = f"unsteady: {STEADY_COUNT * needed:,} non-members would settle it" if allowed < STEADY_COUNT else ""
        ends = {"low": min(float(low), fixed.low), "high": max(float(high), fixed.high)}
        return fixed.model_copy(update=ends | {"interval": "bootstrap", "reason": reason or None})

    def tied_at(self, level: float) -> float:
        """Return the share of members that are not found at this level only because they tie with its threshold."""
        threshold = self.others[len(self.others) - 1 - math.floor(level * len(self.others) + 1e-9)]
        return float((self.members == threshold).mean())

    def advantage(self) -> Metric:
        """The largest TPR - FPR. Its interval is a band that holds for all thresholds at once."""
        _, hits, alarms = self.steps()
        value = max(float((hits / len(self.members) - alarms / len(self.others)).max()), 0.0)
        reach = math.sqrt(-math.log(TAIL) / 2 * (1 / len(self.members) + 1 / len(self.others)))
        return self._metric(value, max(value - reach, 0.0), min(value + reach, 1.0), "kolmogorov-smirnov")

    def curve(self) -> dict[str, list[float]]:
        """Return points of the curve, closer together where the false-positive rate is low."""
        zeros = len(self.others)
        allowed = np.unique([0, *np.geomspace(1, zeros, CURVE_POINTS).round().astype(int)])[:-1]
        tpr = self._above(self.others[zeros - 1 - allowed]) / len(self.members)
        return {"fpr": [*(allowed / zeros).tolist(), 1.0], "tpr": [*tpr.tolist(), 1.0]}

    @property
    def _n(self) -> int:
        return len(self.members) + len(self.others)

    def _above(self, thresholds: Any) -> Any:
        return len(self.members) - np.searchsorted(self.members, thresholds, "right")

    def _metric(self, value: float, low: float, high: float, interval: str) -> Metric:
        return Metric(value=value, low=low, high=high, n=self._n, interval=interval, better="lower", bound="lower")


def placements(members: Floats, others: Floats) -> tuple[Floats, Floats]:
    """Return the share of the other side that each record scores above. A tie counts half."""
    return _share_below(members, np.sort(others)), _share_below(others, np.sort(members))


def _share_below(scores: Floats, ranked: Floats) -> Floats:
    share: Floats = (ranked.searchsorted(scores, "left") + ranked.searchsorted(scores, "right")) / (2 * len(ranked))
    return share
