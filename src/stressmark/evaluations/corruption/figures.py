"""From the per-image table to metrics. An image that was not evaluated counts as an error."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stressmark.core.corruption_names import COMMON, SEVERITIES, group_of
from stressmark.core.errors import listed
from stressmark.core.intervals import rate, undefined
from stressmark.core.resampling import LEAST_RESAMPLED, Means, Resampling
from stressmark.core.results import Metric
from stressmark.store.tables import Columns

CONTRACT = ("clean_accuracy", "mce", "corruption_accuracy", "normalized_mce", "relative_mce")
NO_CLEAN = "the clean images were not given: add --clean-data"
NO_LABELS = "the data has no labels: see flip_rate"


def subset_of(names: Sequence[str], severities: Sequence[int]) -> str | None:
    """Say in a few words how the cells of the mean fall short of the benchmark's 75."""
    count = sum(name in COMMON for name in names)
    parts = [f"{count} of {len(COMMON)} corruptions"] if count < len(COMMON) else []
    parts += [f"severity {listed(severities)}"] if tuple(severities) != SEVERITIES else []
    return " at ".join(parts) or None


def no_metrics(reason: str) -> dict[str, Metric]:
    return {name: undefined(reason, better="higher" if name.endswith("accuracy") else "lower") for name in CONTRACT}


@dataclass(frozen=True)
class Tally:
    """All figures come from the table and these few facts, so that `verify` can make them again.

    `clean` says whether the clean images are `paired` with the rows, and else has their `correct` and `samples`.
    `failed` counts those with no answer, and older runs lack it.
    Without labels, an answer counts as wrong if it is not the one on the clean image.
    """

    samples: Columns
    names: Sequence[str]
    severities: Sequence[int]
    labelled: bool
    clean: Mapping[str, Any]
    baseline: Mapping[str, Any] | None
    class_names: Sequence[str] | None
    # Off to verify a run from before the intervals of a few errors were widened.
    widened: bool = True

    @cached_property
    def common(self) -> list[str]:
        return [name for name in self.names if name in COMMON]

    def error_shares(self) -> NDArray[np.float64]:
        """Return each image's share of wrong answers: in the cells of the mean, or in all if the mean has none."""
        return self._shares(self.common or self.names)

    def metrics(self) -> dict[str, Metric]:
        metrics = no_metrics(NO_LABELS)
        if self.labelled:
            metrics = no_metrics("none of the benchmark's 15 corruptions was asked for: see extra_error")
            metrics |= self._means() if self.common else {}
            metrics["clean_accuracy"] = self._clean_accuracy()
            metrics["worst_cell_error"] = self._error(
                lambda means: np.max([means[cell] for cell in self._cells(self.common or self.names)], 0)
            )
            if extras := [name for name in self.names if name not in COMMON]:
                metrics["extra_error"] = self._mean_error(extras)
        if self.clean["paired"]:
            metrics["flip_rate"] = self._error(lambda means: means["flips"])
        own = {f"{name}_error": self._mean_error([name]) for name in self.names if self.labelled}
        metrics |= own
        for name in metrics.keys() - {"clean_accuracy"}:
            # The error of one corruption, or of the extras, falls short only in its severities.
            subset = subset_of(COMMON if name in (*own, "extra_error") else self.names, self.severities)
            if subset and metrics[name].value is not None:
                reasons = filter(None, (f"for a subset, {subset}: not the benchmark's figure", metrics[name].reason))
                metrics[name] = metrics[name].model_copy(update={"reason": "; ".join(reasons)})
        return metrics

    def details(self) -> dict[str, Any]:
        scored = self.common or self.names
        cells = [(name, severity) for name in scored for severity in self.severities]
        worst = max(cells, key=lambda cell: self._wrong["{}_{}".format(*cell)].sum())
        by_severity = {one: self._mean_error(scored, [one]) for one in self.severities}
        return {
            "subset": subset_of(self.names, self.severities),
            "corruptions": [self._corruption(name) for name in self.names],
            "severities": [{"severity": one, "error": error.model_dump()} for one, error in by_severity.items()],
            "worst_cell": {"corruption": worst[0], "severity": worst[1]},
            "per_class": self._per_class() if self.labelled else [],
            **({"widened_intervals": True} if self.widened else {}),
        }

    @cached_property
    def _wrong(self) -> dict[str, NDArray[np.bool_]]:
        return self._unlike(self.samples["label" if self.labelled else "clean_prediction"])

    def _unlike(self, answers: NDArray[Any]) -> dict[str, NDArray[np.bool_]]:
        return {cell: (self.samples[cell] != answers) | (self.samples[cell] < 0) for cell in self._cells(self.names)}

    def _cells(self, names: Sequence[str], severities: Sequence[int] | None = None) -> list[str]:
        return [f"{name}_{severity}" for name in names for severity in severities or self.severities]

    def _shares(
        self, names: Sequence[str], wrong: Mapping[str, NDArray[np.bool_]] | None = None
    ) -> NDArray[np.float64]:
        shares: NDArray[np.float64] = np.mean([(wrong or self._wrong)[cell] for cell in self._cells(names)], 0)
        return shares

    @cached_property
    def _clean_mistakes(self) -> NDArray[np.bool_]:
        """These are subtracted from the errors, so a clean image with no answer must not be one."""
        answers = self.samples["clean_prediction"]
        mistakes: NDArray[np.bool_] = answers != self.samples["label"]
        return mistakes & (answers >= 0) if "failed" in self.clean else mistakes

    @cached_property
    def _resampling(self) -> Resampling:
        samples, columns = self.samples, dict[str, NDArray[Any]](self._wrong)
        if self.clean["paired"]:
            columns["clean"] = self._clean_mistakes
            columns["flips"] = self._shares(self.common or self.names, self._unlike(samples["clean_prediction"]))
        fixed = {f"baseline_{name}": error for name, error in self.baseline["errors"].items()} if self.baseline else {}
        resampling = Resampling(columns | {name: samples[name] for name in fixed if name in samples})
        if count := self.clean.get("samples"):
            resampling.add_rate("clean", count - self.clean["correct"] - self.clean.get("failed", 0), count)
        resampling.means = {name: np.array(error) for name, error in fixed.items()} | resampling.means
        return resampling

    def _error(self, figure: Callable[[Means], NDArray[np.float64]]) -> Metric:
        return self._resampling.share(figure, better="lower", widened=self.widened)

    def _mean(self, means: Means, names: Sequence[str], severities: Sequence[int] | None = None) -> NDArray[np.float64]:
        mean: NDArray[np.float64] = np.mean([means[cell] for cell in self._cells(names, severities)], 0)
        return mean

    def _mean_error(self, names: Sequence[str], severities: Sequence[int] | None = None) -> Metric:
        return self._error(partial(self._mean, names=names, severities=severities))

    def _means(self) -> dict[str, Metric]:
        return {
            "mce": self._mean_error(self.common),
            "corruption_accuracy": self._resampling.share(
                lambda means: 1 - self._mean(means, self.common), better="higher", widened=self.widened
            ),
            "normalized_mce": self._against_baseline(self.common, relative=False),
            "relative_mce": self._against_baseline(self.common, relative=True),
        }

    def _against_baseline(self, names: Sequence[str], *, relative: bool) -> Metric:
        """Return the mean over corruptions of a ratio of means over severities."""
        known = self._resampling.means
        if self.baseline is None:
            return undefined("there is no baseline: give --baseline a run, or alexnet for ImageNet", better="lower")
        if relative and not {"clean", "baseline_clean"} <= known.keys():
            return undefined(NO_CLEAN if "clean" not in known else "the baseline has no clean error", better="lower")

        def figure(means: Means) -> NDArray[np.float64]:
            own, other = (means[name] if relative else 0 for name in ("clean", "baseline_clean"))
            ratios = []
            for name in names:
                divisor = means[f"baseline_{name}"] - other
                ratios.append((self._mean(means, [name]) - own) / np.where(divisor > 1e-7, divisor, np.nan))
            # Round-off must not put a model just ahead of a baseline that it equals.
            mean: NDArray[np.float64] = np.mean(ratios, 0).round(12)
            return mean

        fault = "no more errors under a corruption than on clean images" if relative else "no error under a corruption"
        extremes = self._extremes(names, relative=relative)
        return self._resampling.figure(
            figure, better="lower", if_undefined=f"the baseline makes {fault}", extremes=extremes
        )

    def _extremes(self, names: Sequence[str], *, relative: bool) -> list[Means]:
        """Return the model's errors at the ends of their exact intervals, where there are too few to resample."""
        error, extremes = self._mean_error(names), list[Means]()
        assert error.value is not None
        assert error.low is not None
        assert error.high is not None
        if error.interval != "bootstrap":
            cells = {cell: self._resampling.means[cell][:1] for cell in self._cells(names)}
            # Each cell moves by one share of its way to 0, or to 1, so that their mean is at that end.
            down = error.low / error.value if error.value else 0
            up = (1 - error.high) / (1 - error.value) if error.value < 1 else 0
            extremes += [{cell: one * down for cell, one in cells.items()}]
            extremes += [{cell: 1 - (1 - one) * up for cell, one in cells.items()}]
        if relative and (clean := self._clean_accuracy()).n < LEAST_RESAMPLED:
            right = round((clean.value or 0) * clean.n) + self.clean.get("failed", 0)
            clean = rate(right, clean.n, better="higher")
            extremes += [{"clean": np.array([1 - end])} for end in (clean.low, clean.high) if end is not None]
        return extremes

    def _clean_accuracy(self, members: NDArray[np.bool_] | slice = slice(None)) -> Metric:
        if self.clean["paired"]:
            correct = (self.samples["clean_prediction"] == self.samples["label"])[members]
            return rate(int(correct.sum()), len(correct), better="higher")
        return rate(self.clean.get("correct", 0), self.clean.get("samples", 0), better="higher", if_empty=NO_CLEAN)

    def _corruption(self, name: str) -> dict[str, Any]:
        wrong = [self._wrong[cell] for cell in self._cells([name])]
        cells = [rate(int(cell.sum()), len(cell), better="lower").model_dump() for cell in wrong]
        compared = {}
        if self.baseline and name in COMMON:
            compared = {
                key: self._against_baseline([name], relative=key != "ce").model_dump() for key in ("ce", "relative_ce")
            }
        return {
            "name": name,
            "group": group_of(name),
            "in_mean": name in COMMON,
            "error": self._mean_error([name]).model_dump(),
            "by_severity": [{"severity": one, **cell} for one, cell in zip(self.severities, cells, strict=True)],
            **compared,
        }

    def _per_class(self) -> list[dict[str, Any]]:
        shares, classes = self.error_shares(), []
        by_corruption = {name: self._shares([name]) for name in self.common or self.names}
        for label in np.unique(self.samples["label"]).tolist():
            members = self.samples["label"] == label
            error = rate(float(shares[members].sum()), int(members.sum()), better="lower")
            if error.n >= LEAST_RESAMPLED:
                error = Resampling({"error": shares[members]}).share(
                    lambda means: means["error"], better="lower", widened=self.widened
                )
            classes.append(
                {
                    "label": label,
                    "name": self.class_names[label] if self.class_names else str(label),
                    "clean_accuracy": self._clean_accuracy(members).model_dump() if self.clean["paired"] else None,
                    "error": error.model_dump(),
                    "worst_corruption": max(by_corruption, key=lambda name: by_corruption[name][members].sum()),
                }
            )
        return classes
