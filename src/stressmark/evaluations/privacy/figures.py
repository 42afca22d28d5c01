"""From the per-record table to metrics. A threshold is always chosen on other records than it is scored on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stressmark.core.intervals import TAIL, least_share, rate, undefined
from stressmark.core.results import Metric
from stressmark.core.seeds import stream
from stressmark.evaluations.privacy.roc import Roc
from stressmark.evaluations.privacy.signals import Flags, Floats
from stressmark.store.tables import Columns

CONTRACT = ("auc", "tpr_at_1_fpr", "tpr_at_0.1_fpr", "epsilon_lower_bound")
LEVELS = {"tpr_at_1_fpr": 0.01, "tpr_at_0.1_fpr": 0.001}
MOST_EXPOSED = 10
MOST_THRESHOLDS = 2000
# More caution in the choice of a threshold passes over those that were only lucky.
CHOOSING_TAIL = 1e-3

Counts = NDArray[np.int64]


def no_metrics(reason: str) -> dict[str, Metric]:
    return {name: undefined(reason, better="lower") for name in CONTRACT}


def epsilon_bound(hits: ArrayLike, members: int, alarms: ArrayLike, others: int, delta: float) -> Floats:
    """Return the least ε that allows so many true and false positives, from the cautious ends of their intervals."""
    bound: Floats = np.log(np.maximum(_odds(hits, members, alarms, others, delta, TAIL).max(0), 1))
    return bound


def _odds(hits: ArrayLike, members: int, alarms: ArrayLike, others: int, delta: float, tail: float) -> Floats:
    """Return two bounds on exp(ε): from the members that are found, and from the non-members that are cleared."""
    found, cleared = least_share(hits, members, tail), least_share(others - np.asarray(alarms), others, tail)
    return np.array([(found - delta) / (1 - cleared), (cleared - delta) / (1 - found)])


@dataclass(frozen=True)
class Tally:
    """All figures come from the table and these few facts, so that `verify` can make them again."""

    samples: Columns
    delta: float
    class_names: Sequence[str] | None

    @cached_property
    def roc(self) -> Roc:
        return Roc.of(self.samples["score"], self.samples["member"])

    def metrics(self) -> dict[str, Metric]:
        member, roc = self.samples["member"], self.roc
        metrics = {"auc": roc.auc()} | {name: roc.tpr_at(level) for name, level in LEVELS.items()}
        metrics |= {
            "epsilon_lower_bound": self._epsilon(),
            "advantage": roc.advantage(),
            **self._at_threshold(slice(None)),
        }
        for name, side in (
            (("member_accuracy", member), ("non_member_accuracy", ~member)) if "correct" in self.samples else ()
        ):
            metrics[name] = rate(int(self.samples["correct"][side].sum()), int(side.sum()), better="neither")
        return metrics

    def details(self) -> dict[str, Any]:
        ones, zeros = len(self.roc.members), len(self.roc.others)
        return {
            "members": ones,
            "non_members": zeros,
            "roc": self.roc.curve(),
            "highest_measurable_epsilon": float(epsilon_bound(ones, ones, 0, zeros, self.delta)),
            "most_exposed": self._most_exposed(),
            "per_class": self._per_class(),
        }

    def counts_above(self, threshold: float | None, label: int | None = None) -> dict[str, int]:
        """Without a threshold, each half of the records gets the one that suits the other half."""
        chosen = slice(None) if label is None else self.samples["label"] == label
        flagged = (self._called_members if threshold is None else self.samples["score"] > threshold)[chosen]
        member = self.samples["member"][chosen]
        cells = {"tp": flagged & member, "fp": flagged & ~member, "tn": ~flagged & ~member, "fn": ~flagged & member}
        return {name: int(cell.sum()) for name, cell in cells.items()}

    def _epsilon(self) -> Metric:
        """Take each end of the curve on its own: halves that chose opposite ends would dilute each other's counts.

        With both rates at their cautious ends, either bound errs at most about as often as one of them does.
        """
        member = self.samples["member"]

        def odds_at(end: int) -> float:
            choosing = partial(_odds, delta=self.delta, tail=CHOOSING_TAIL)
            flagged = self._flagged(lambda *counts: choosing(*counts)[end])
            counts = flagged[member].sum(), int(member.sum()), flagged[~member].sum(), int((~member).sum())
            return float(_odds(*counts, self.delta, TAIL)[end])

        bound, reason = np.log(max(odds_at(0), odds_at(1), 1)), "a 95% bound itself"
        return Metric(
            value=float(bound), n=len(member), interval="clopper-pearson", better="lower", bound="lower", reason=reason
        )

    @cached_property
    def _called_members(self) -> Flags:
        return self._flagged(lambda hits, members, alarms, others: hits / members - alarms / others)

    def _flagged(self, merit: Callable[[Counts, int, Counts, int], Floats]) -> Flags:
        """Judge each half of the records by the threshold that does best on the other half."""
        scores, member = self.samples["score"], self.samples["member"]
        first, flagged = np.zeros_like(member), np.zeros_like(member)
        for side in (member, ~member):
            first[side] = stream(0, "halves").permutation(int(side.sum())) % 2 == 0
        for half in (first, ~first):
            roc = Roc.of(scores[~half], member[~half])
            thresholds, hits, alarms = roc.steps()
            # Only the last step before another non-member can be the best.
            corners = np.flatnonzero(np.append(np.diff(alarms) > 0, True))
            from_end = np.geomspace(1, len(corners), MOST_THRESHOLDS).round().astype(int)
            corners = (
                corners[np.unique([*(from_end - 1), *(len(corners) - from_end)])]
                if len(corners) > MOST_THRESHOLDS
                else corners
            )
            best = corners[merit(hits[corners], len(roc.members), alarms[corners], len(roc.others)).argmax()]
            below = thresholds[min(best + 1, len(thresholds) - 1)]
            flagged[half] = scores[half] >= max(thresholds[best] / 2 + below / 2, np.nextafter(below, thresholds[best]))
        return flagged

    def _at_threshold(self, chosen: Flags | slice) -> dict[str, Metric]:
        """Precision is for even odds of membership, so that it does not depend on the sizes of the two sets."""
        flagged, member = self._called_members[chosen], self.samples["member"][chosen]
        recall, alarms = (rate(int(flagged[side].sum()), int(side.sum()), better="lower") for side in (member, ~member))
        if not flagged.any() or recall.value is None or alarms.value is None:
            reason = "no record was called a member" if not flagged.any() else "it needs members and non-members"
            return {"precision": undefined(reason, better="lower"), "recall": recall}
        pairs = ((recall.value, alarms.value), (recall.low, alarms.high), (recall.high, alarms.low))
        value, low, high = ((true or 0) / ((true or 0) + (false or 0)) for true, false in pairs)
        return {
            "precision": Metric(
                value=value, low=low, high=high, n=int(flagged.sum()), interval="clopper-pearson", better="lower"
            ),
            "recall": recall,
        }

    def _most_exposed(self) -> list[dict[str, Any]]:
        samples, others = self.samples, self.roc.others
        members = np.flatnonzero(samples["member"] & samples["evaluated"])
        highest = members[np.argsort(-samples["score"][members], kind="stable")[:MOST_EXPOSED]]
        return [
            {
                "index": int(samples["index"][at]),
                "score": float(samples["score"][at]),
                "non_members_as_high": int(len(others) - np.searchsorted(others, samples["score"][at])),
            }
            for at in highest
        ]

    def _per_class(self) -> list[dict[str, Any]]:
        samples, classes = self.samples, []
        for label in np.unique(samples["label"][samples["label"] >= 0]).tolist():
            chosen = samples["label"] == label
            roc = Roc.of(samples["score"][chosen], samples["member"][chosen])
            auc = (
                roc.auc()
                if len(roc.members) and len(roc.others)
                else undefined("it needs members and non-members", better="lower")
            )
            figures = {
                name: metric.model_dump() for name, metric in ({"auc": auc} | self._at_threshold(chosen)).items()
            }
            name = self.class_names[label] if self.class_names else str(label)
            classes.append(
                {"label": label, "name": name, "members": len(roc.members), "non_members": len(roc.others), **figures}
            )
        return classes
