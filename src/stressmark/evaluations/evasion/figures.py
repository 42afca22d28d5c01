"""From the per-sample table to metrics. A sample that was not evaluated stays in n and counts against the model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stressmark.core.intervals import median, rate, undefined
from stressmark.core.results import Better, Bound, Metric
from stressmark.evaluations.evasion.frames import BUDGET_USED
from stressmark.evaluations.evasion.gates import SIZES
from stressmark.store.tables import Columns

CONTRACT = ("clean_accuracy", "robust_accuracy", "attack_success_rate", "target_hit_rate")
CURVE_POINTS = 40


@dataclass(frozen=True)
class Tally:
    """All figures come from the table and these few facts, so that `verify` can make them again.

    `steady` says that the model gives one answer for one input, and `minimal` that smallest examples were looked for.
    """

    samples: Columns
    eps: float | None
    target: int | None
    labelled: bool
    steady: bool
    minimal: bool
    class_names: list[str] | None
    # Without a budget, the success rate is that at any distance. The first runs had none.
    any_distance: bool = True

    def metrics(self) -> dict[str, Metric]:
        samples, found = self.samples, self.samples["success"]
        metrics = self._rates()
        if self.minimal:
            distances = np.where(samples["evaluated"], samples["smallest"], 0)[self._at_stake]
            metrics["median_distance"] = median(distances, better="higher", bound=self._bound("upper"))
        if "control_share" in samples:
            own = "control_accuracy" if self.labelled else "control_agreement_rate"
            metrics[own] = _share(samples["control_share"], "higher")
            if self.target is not None:
                metrics["control_hit_rate"] = _share(samples["control_goal_share"], "lower")
        if "clean_top5" in samples:
            metrics["clean_top5_accuracy"] = _share(samples["clean_top5"], "higher")
            metrics["adversarial_top5_accuracy"] = _share(samples["adversarial_top5"], "higher", self._bound("upper"))
        for size in (*SIZES, *(name for name in samples if name.partition("_")[2] in SIZES or name in BUDGET_USED)):
            metrics[f"median_{size}"] = median(samples[size][found], better="neither", if_empty="no example was found")
        if saved := [works for works in samples["works_when_saved"].tolist() if works is not None]:
            metrics["saved_success_rate"] = rate(sum(saved), len(saved), better="neither")
        if (radii := samples.get("certified_radius")) is not None:
            metrics["smoothed_accuracy"] = _share(radii >= 0, "higher", "lower")
            if self.eps is not None:
                metrics["certified_accuracy"] = _share(radii >= self.eps, "higher", "lower")
        return metrics

    def details(self) -> dict[str, Any]:
        found = self.samples["success"]
        sizes = {size: self.samples[size][found] for size in SIZES if size != "snr_db"}
        return {
            "largest_change": {size: float(values.max()) if len(values) else None for size, values in sizes.items()},
            "per_class": self._per_class() if self.labelled else [],
            "accuracy_by_passes": self._by_passes(),
            "accuracy_by_budget": self._by_budget() if self.minimal else None,
        }

    @property
    def _at_stake(self) -> NDArray[np.bool_]:
        at_stake: NDArray[np.bool_] = self.samples["correct"] | ~self.samples["evaluated"]
        return at_stake

    def _bound(self, bound: Bound) -> Bound:
        """Return `bound` if a stronger attack is the only thing that could change a figure."""
        return bound if self.steady and self.samples["evaluated"].all() else "neither"

    def _rates(self) -> dict[str, Metric]:
        samples, upper, lower = self.samples, self._bound("upper"), self._bound("lower")
        stakes, met = (np.where(samples["evaluated"], samples[name], 1.0) for name in ("clean_share", "goal_share"))
        reason = (
            "no budget was given: see median_distance" if self.labelled else "the data has no labels: see flip_rate"
        )
        rates = no_metrics(reason) | {"target_hit_rate": undefined("the attack had no target", better="lower")}
        if self.labelled:
            rates["clean_accuracy"] = _share(samples["clean_share"], "higher")
        if self.labelled and (self.eps is not None or self.any_distance):
            count, empty = round(stakes.sum()), "no sample was correct"
            broken = (stakes * met).sum() * (count / stakes.sum() if count else 0)
            rates["attack_success_rate"] = rate(min(broken, count), count, better="lower", bound=lower, if_empty=empty)
        if self.eps is None:
            return rates
        if self.labelled:
            rates["robust_accuracy"] = _share(samples["robust_share"], "higher", upper)
        else:
            rates["flip_rate"] = _share(1 - samples["robust_share"], "lower", lower)
        if self.target is not None:
            rates["target_hit_rate"] = _share(met, "lower", lower)
        return rates

    def _per_class(self) -> list[dict[str, Any]]:
        samples, classes = self.samples, []
        for label in np.unique(samples["label"]).tolist():
            members = samples["label"] == label
            classes.append(
                {
                    "label": label,
                    "name": self.class_names[label] if self.class_names else str(label),
                    "clean_accuracy": _share(samples["clean_share"][members], "higher").model_dump(),
                    "robust_accuracy": _share(
                        samples["robust_share"][members], "higher", self._bound("upper")
                    ).model_dump(),
                }
            )
        return classes

    def _by_passes(self) -> dict[str, list[float]]:
        """Return the share of samples that stands if the attacker may call the model only so often for each."""
        samples, passes = self.samples, self.samples["passes_to_break"]
        most = max(int(samples["forward"].max()), int(passes.max()), 1)
        limits = np.unique([0, *np.geomspace(1, most, CURVE_POINTS).round()])
        standing = [(self._standing() | (samples["success"] & (passes > limit))).mean() for limit in limits]
        return {"passes": limits.tolist(), "accuracy": np.array(standing).tolist()}

    def _standing(self) -> NDArray[np.bool_]:
        standing: NDArray[np.bool_] = self.samples["evaluated"] & (self.samples["goal_share"] < 0.5)
        return standing & ~self.samples["success"]

    def _by_budget(self) -> dict[str, list[Any]]:
        distances = np.where(self.samples["evaluated"], self.samples["smallest"], 0)
        known = distances[np.isfinite(distances) & (distances > 0)]
        budgets = np.unique(
            [0, *(np.quantile(known, np.linspace(0, 1, CURVE_POINTS), method="lower") if len(known) else ())]
        )
        shares = [_share(distances > eps, "higher") for eps in budgets]
        ends = {"low": [share.low for share in shares], "high": [share.high for share in shares]}
        return {"eps": budgets.tolist(), "accuracy": [share.value for share in shares], **ends}


def no_metrics(reason: str) -> dict[str, Metric]:
    return {name: undefined(reason, better="higher" if name.endswith("accuracy") else "lower") for name in CONTRACT}


def _share(hits: NDArray[Any], better: Better, bound: Bound = "neither") -> Metric:
    return rate(float(hits.sum()), len(hits), better=better, bound=bound)
