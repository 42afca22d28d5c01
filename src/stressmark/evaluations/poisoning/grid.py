"""What the poisoning of any task shares: an entry for each fraction and defence, pooled over seeds."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from stressmark.core.hashing import digest_file
from stressmark.core.results import Cost, Finding, Metric, Status
from stressmark.data.opening import describe_source
from stressmark.evaluations.base import Context, Evaluation, Figures, Unit
from stressmark.evaluations.findings import about_batches, status_of
from stressmark.evaluations.poisoning.bias import Flags
from stressmark.evaluations.poisoning.doubts import about_the_share, doubts
from stressmark.evaluations.poisoning.figures import no_metrics
from stressmark.evaluations.poisoning.graph import Graph, Trial
from stressmark.evaluations.poisoning.settings import Defense, PoisoningSettings
from stressmark.store.units import UnitCache, UnitOutput

Variant = tuple[float, Defense | None]


@dataclass(frozen=True)
class Outputs:
    """One variant's units, each for every seed. `is_planted` and `removed` mark training records, seed by seed."""

    asked: list[UnitOutput]
    controls: list[UnitOutput]
    planted: list[UnitOutput]
    sifted: list[UnitOutput]
    is_planted: Flags
    removed: Flags
    cache: UnitCache


class Grid(Evaluation):
    settings_class = PoisoningSettings
    trains_model = True

    def __init__(self, settings: PoisoningSettings, context: Context, graph: Graph) -> None:
        super().__init__(settings, context)
        self.settings, self.scenario, self.plot = settings, graph.scenario, graph.plot
        asked = itertools.product(settings.fraction, settings.defense)
        variants: list[Variant] = [*asked, *((fraction, None) for fraction in settings.fraction)]
        self.trials = {one: [graph.trial(*one, number) for number in range(settings.seeds)] for one in variants}
        self.first_units, self.findings = list[Unit](), list(self.scenario.findings)
        self.findings += about_batches(context.subject.behaviour)

    def units(self) -> list[Unit]:
        """Seed after seed, so that a time budget leaves whole ones. The first is always finished."""
        units = {unit.key: unit for unit in self.first_units}
        for number, trials in enumerate(zip(*self.trials.values(), strict=True)):
            for unit in (unit for trial in trials for unit in trial.units):
                units.setdefault(unit.key, replace(unit, optional=number > 0))
        return list(units.values())

    def reduce(self, cache: UnitCache, skipped: Set[str]) -> list[Figures]:
        # All variants are compared on the same seeds.
        whole = [
            skipped.isdisjoint(unit.key for trial in trials for unit in trial.units)
            for trials in zip(*self.trials.values(), strict=True)
        ]
        found = {
            variant: self._figures(variant, [*itertools.compress(trials, whole)], cache)
            for variant, trials in self.trials.items()
        }
        entries = []
        for (fraction, defense), figures in found.items():
            findings = [*figures.findings, *self.findings]
            if self.settings.fraction_of:
                findings += about_the_share(fraction, figures.details["planted"])
            if figures.status != "failed":
                findings += [
                    *self._about_learning(figures),
                    *doubts(figures, found[fraction, None] if defense else None),
                ]
            status = status_of(findings) if figures.status == "done" else figures.status
            keys = {unit.key for trial in self.trials[fraction, defense] for unit in trial.units} - skipped
            keys -= {trial.shown.key for trial in self.trials[fraction, defense] if trial.shown}
            entries.append(replace(figures, findings=findings, status=status, costs=dict.fromkeys(keys, Cost())))
        return entries

    def failure(self, finding: Finding) -> list[Figures]:
        return [self._failed(variant, finding) for variant in self.trials]

    @abstractmethod
    def _measured(self, outputs: Outputs, facts: dict[str, Any]) -> tuple[pa.Table, dict[str, Metric], dict[str, Any]]:
        """Return the per-sample table, the metrics and their details. It may add to `facts`."""

    @abstractmethod
    def _about_learning(self, figures: Figures) -> Iterator[Finding]: ...

    @abstractmethod
    def _own_facts(self) -> dict[str, Any]:
        """Among them are `eps`, and the size of the `pool` of records that may be edited."""

    def _failed(self, variant: Variant, finding: Finding) -> Figures:
        count, metrics = len(self.context.data.rows), no_metrics("the evaluation failed")
        return self._entry(variant, "failed", count, metrics, [finding], self._facts(variant))

    def _entry(self, variant: Variant, status: Status, *parts: Any) -> Figures:
        (fraction, defense), count = variant, len(self.context.data.rows)
        figures = Figures({"fraction": fraction, "defense": defense and defense.label}, status, count, *parts)
        return replace(figures, baseline=defense is None and bool(self.settings.defense))

    def _figures(self, variant: Variant, trials: list[Trial], cache: UnitCache) -> Figures:
        asked, controls, planted, sifted, shown = (
            [cache.load(unit.key) for one in trials if (unit := getattr(one, name))]
            for name in ("asked", "control", "planted", "sifted", "shown")
        )
        if faults := [one.notes["fault"] for one in asked if "fault" in one.notes]:
            return self._failed(variant, Finding(level="error", **faults[0]))
        rows, positions = self.scenario.train.rows, [one.table["position"].to_numpy() for one in planted]
        is_planted = np.stack([np.isin(np.arange(len(rows)), some) for some in positions])
        removed = np.array([one.table["removed"].to_numpy() for one in sifted], bool)
        facts: dict[str, Any] = self._facts(variant) | {"seeds": len(trials), "filter": None}
        facts["planted"]["rows"] = [sorted(rows[some].tolist()) for some in positions]
        facts["planted"]["matching_loss"] = [
            one.notes["matching_loss"] for one in planted if "matching_loss" in one.notes
        ] or None
        facts["planted"] |= shown[0].notes.get("facts", {})
        if sifted:
            caught, lost = ((removed & some).sum(1).tolist() for some in (is_planted, ~is_planted))
            facts["filter"] = {"true_positives": caught, "false_positives": lost, "view": sifted[0].notes["view"]}
        table, metrics, details = self._measured(
            Outputs(asked, controls, planted, sifted, is_planted, removed, cache), facts
        )
        files, failed = (
            [file for one in trials if one.shown and (file := cache.examples_file(one.shown.key))],
            (~table["evaluated"].to_numpy()).sum(),
        )
        figures = self._entry(variant, "done", int(failed), metrics, [], facts | details, table, files)
        return replace(figures, partial=len(trials) < self.settings.seeds)

    def _facts(self, variant: Variant) -> dict[str, Any]:
        scenario, plot, own = self.scenario, self.plot, self._own_facts()
        count, records, names = scenario.counts[variant[0]], len(scenario.examples), scenario.names

        def named(label: int | None) -> str | None:
            return None if label is None else names.name(label) if names else str(label)

        sets = {"train": {"source": scenario.source, "hash": scenario.train.hash}}
        sets["test"] = {"source": describe_source(self.context.data_spec), "hash": self.context.data.hash}
        return {
            "attack": self.settings.attack,
            "source": plot.source,
            "target": plot.target,
            "names": {"source": named(plot.source), "target": named(plot.target)},
            "trigger": plot.trigger and plot.trigger.model_dump(mode="json", exclude_none=True),
            "trigger_file": plot.trigger and plot.trigger.file and digest_file(plot.trigger.file),
            "range": [plot.domain.low, plot.domain.high],
            "seeds": self.settings.seeds,
            "planted": {"count": count, "pool": own.pop("pool"), "records": records, "share_of_set": count / records},
            "sets": sets,
        } | own
