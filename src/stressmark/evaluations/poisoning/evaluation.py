"""The poisoning of a classifier."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import scipy
import torch

from stressmark.core.errors import InputError, listed
from stressmark.core.hashing import digest
from stressmark.core.registry import EVALUATIONS
from stressmark.core.results import Finding, Metric, warning
from stressmark.evaluations.base import Context, Evaluation, Figures, Unit, Work
from stressmark.evaluations.poisoning.asking import Ask, Tested
from stressmark.evaluations.poisoning.bias import FindMajorities, Flags, parities, perplexity, read_masks
from stressmark.evaluations.poisoning.detection.evaluation import DetectorPoisoning
from stressmark.evaluations.poisoning.doubts import about_learning
from stressmark.evaluations.poisoning.figures import figures_of
from stressmark.evaluations.poisoning.graph import VERSION, Graph
from stressmark.evaluations.poisoning.grid import Grid, Outputs
from stressmark.evaluations.poisoning.planting import Plant, Show
from stressmark.evaluations.poisoning.scenario import Scenario, scenario_of
from stressmark.evaluations.poisoning.settings import BADDET, PoisoningSettings
from stressmark.evaluations.poisoning.victims import Victim
from stressmark.evaluations.subject import Companion
from stressmark.store.tables import as_columns


class ClassifierGraph(Graph):
    scenario: Scenario

    def _planted(self, count: int, number: int) -> list[Unit]:
        scenario, plot = self.scenario, self.scenario.plot
        seed, surrogate, is_brew = self._victim(number).seed, self._victim(number + 1), plot.attack == "witches-brew"
        if hardening := self.settings.hardening:
            surrogate = replace(surrogate, recipe=surrogate.recipe.model_copy(update={"adversary": hardening}))
        needs = [] if plot.attack == "dlbd" or not count else [self._trained(surrogate)]
        chosen = scenario.tested.batch(torch.from_numpy(scenario.aimed), torch.device("cpu"))[0] if is_brew else None
        method, weight = [self._plot, count, seed, is_brew and self._aimed], 3 * count * plot.steps * len(needs)
        unit = self._unit(Plant(plot, count, seed, surrogate), method, needs, weight)
        return [*needs, replace(unit, load_inputs=lambda: (scenario.examples, scenario.train.rows, chosen))]

    def explaining(self) -> list[Unit]:
        """Return the units that split each class by the features of a clean model that no entry evaluates."""
        trained = self._trained(victim := self._victim(self.settings.seeds))
        unit, scenario = self._unit(FindMajorities(victim), self.context.data.hash, [trained], 0), self.scenario
        return [trained, replace(unit, load_inputs=lambda: (scenario.examples, scenario.tested))]

    def _showing(self, keep: int) -> Work:
        return Show(keep)

    def _asked(self, victim: Victim, trained: Unit) -> Unit:
        return replace(self._unit(Ask(victim), self._aimed, [trained], 0), load_inputs=lambda: self._tested)

    @cached_property
    def _tested(self) -> Tested:
        scenario, cpu = self.scenario, torch.device("cpu")
        aimed = scenario.tested.batch(torch.from_numpy(scenario.aimed), cpu)[0]
        # Past the training set's rows, so that a random place is not that of the record in the same row.
        triggered = scenario.plot.stamped(
            aimed, (self.context.data.rows[scenario.aimed] + len(scenario.train.samples)).tolist()
        )
        return Tested(
            scenario.tested,
            np.asarray(scenario.aimed),
            replace(scenario.tested, inputs=triggered, labels=scenario.tested.labels[scenario.aimed]),
        )


@EVALUATIONS.register("poisoning")
class Poisoning(Grid):
    """Can bad training records plant a behaviour, and do defences remove it?"""

    scenario: Scenario

    def __init__(self, settings: PoisoningSettings, context: Context) -> None:
        if settings.attack in BADDET:
            raise InputError(f"{settings.attack} is for detectors, and this is a classifier. Use dlbd.")
        scenario, file = scenario_of(settings, context), settings.majority_masks
        super().__init__(settings, context, graph := ClassifierGraph(settings, scenario, context, scenario.plot))
        self.masks = read_masks(file, scenario.train, context.data) if file else None
        if settings.explanatory_model == "control":
            self.first_units = graph.explaining()
        elif settings.explanatory_model:
            model = context.subject.companion(companion := Companion.of(settings.explanatory_model)).model
            if any(finding.code == "no_weights" for finding in model.findings):
                message = (
                    "The explanatory model has no weights. Unless its code loads its own, the sub-populations and so "
                    "the bias metrics mean nothing: pass --explanatory-weights FILE."
                )
                self.findings.append(warning("explanatory_untrained", message))
            key = digest("majorities", VERSION, model.hash, scenario.train.hash, context.data.hash)
            sets = scenario.examples, scenario.tested
            self.first_units = [
                Unit(key, FindMajorities(companion), lambda: sets, reusable=model.reusable, witnessed=False)
            ]

    @classmethod
    def for_model(cls, settings: Any, context: Context) -> Evaluation:
        return (
            DetectorPoisoning(settings, context)
            if context.subject.model.detector
            else super().for_model(settings, context)
        )

    def _measured(self, outputs: Outputs, facts: dict[str, Any]) -> tuple[pa.Table, dict[str, Metric], dict[str, Any]]:
        scenario, data = self.scenario, self.context.data
        explained = [outputs.cache.load(unit.key).table["majority"].to_numpy() for unit in self.first_units[-1:]]
        majority = explained[0] if explained else self.masks
        columns: dict[str, Any] = {
            "index": data.rows,
            "id": [*map(data.samples.sample_id, data.rows)],
            "label": data.labels,
        }
        evaluated = np.all([column.to_numpy() >= 0 for one in outputs.asked for column in one.table.columns], 0)
        columns |= {"aimed": np.isin(np.arange(len(data.rows)), scenario.aimed), "evaluated": evaluated}
        for (prefix, seeds), (infix, name) in itertools.product(
            (("", outputs.asked), ("control_", outputs.controls)), (("", "clean"), ("triggered_", "triggered"))
        ):
            columns[f"{prefix}{infix}prediction"] = list(np.stack([one.table[name].to_numpy() for one in seeds], 1))
        if scenario.plot.targets:
            columns["target"] = np.full(len(data.rows), -1)
            columns["target"][scenario.aimed] = scenario.plot.targets
        columns |= {} if majority is None else {"majority": majority[len(scenario.examples) :]}
        if outputs.sifted:
            facts["filter"] |= self._sifting(outputs, majority)
        table = pa.table(columns).sort_by("index")
        return table, *figures_of(as_columns(table), facts)

    def _about_learning(self, figures: Figures) -> Iterator[Finding]:
        return about_learning(figures)

    def _own_facts(self) -> dict[str, Any]:
        plot = self.scenario.plot
        several = {"names": {"source": None, "target": listed(sorted({*plot.targets}), most=12)}}
        return {
            **(several if plot.targets[1:] else {}),
            "by_class": self.scenario.examples.labels.bincount().tolist(),
            "eps": None if plot.attack == "dlbd" else plot.eps,
            "pool": len(plot.pool(self.scenario.examples.labels)),
        }

    def _sifting(self, outputs: Outputs, majority: Flags | None) -> dict[str, Any]:
        labels, planted, removed = self.scenario.examples.labels.numpy(), outputs.is_planted, outputs.removed
        # Among the records that bear the target's label, since scores of different classes do not compare.
        rivals = ~planted & np.isin(labels, self.scenario.plot.targets or self.scenario.plot.target)
        scores = [one.table["score"].to_numpy() for one in outputs.sifted if "score" in one.table.column_names]
        pairs = [
            (score[bad], score[good])
            for score, bad, good in zip(scores, planted, rivals, strict=False)
            if good.any() and bad.any()
        ]
        ever_clean, kept = ~planted.all(0), (~removed & ~planted).sum(0) / (~planted).sum(0).clip(1)
        groups = None if majority is None else majority[: len(labels)][ever_clean]
        return {
            "filter_auc": [
                float(scipy.stats.mannwhitneyu(*pair).statistic) / len(pair[0]) / len(pair[1]) for pair in pairs
            ],
            "filter_auc_pairs": min((len(side) for pair in pairs for side in pair), default=0),
            "filter_perplexity": [
                perplexity(labels[~bad], gone[~bad])
                for bad, gone in zip(planted, removed, strict=True)
                if not bad.all()
            ],
            "filter_bias": None
            if groups is None
            else parities("filter_bias", labels[ever_clean], groups, kept[ever_clean]),
            "removed_by_class": (np.bincount(labels, removed.sum(0)) / len(removed)).tolist(),
        }
