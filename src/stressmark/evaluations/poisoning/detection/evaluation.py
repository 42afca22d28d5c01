"""The poisoning of a detector. The grid of fractions, defences and seeds is that of a classifier's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from stressmark.core.results import Finding, Metric, warning
from stressmark.evaluations.base import Context, Figures, Unit, Work
from stressmark.evaluations.detecting import boxes_column
from stressmark.evaluations.findings import BLIND
from stressmark.evaluations.poisoning.detection.figures import figures_of
from stressmark.evaluations.poisoning.detection.scenario import DetectorScenario, scenario_of
from stressmark.evaluations.poisoning.detection.units import (
    AskDetector,
    Backdooring,
    Choose,
    Probes,
    ShowEdits,
    SiftBoxes,
)
from stressmark.evaluations.poisoning.doubts import COSTLY, LOST_SHARE
from stressmark.evaluations.poisoning.graph import Graph
from stressmark.evaluations.poisoning.grid import Grid, Outputs
from stressmark.evaluations.poisoning.settings import PoisoningSettings
from stressmark.evaluations.poisoning.victims import Victim
from stressmark.store.boxes import BOXES
from stressmark.store.tables import as_columns

# A detector with less clean mAP than this has not learnt enough for a backdoor to show.
LEARNT = 2 * BLIND


class DetectorGraph(Graph):
    scenario: DetectorScenario
    sift = SiftBoxes

    def __init__(self, settings: PoisoningSettings, scenario: DetectorScenario, context: Context) -> None:
        super().__init__(settings, scenario, context, scenario.plot)
        self.planting = Backdooring(scenario.plot)

    @cached_property
    def probes(self) -> Probes:
        # Past the training set's rows, so that a random place is not that of the record in the same row.
        scenario, rows = self.scenario, (self.context.data.rows + len(self.scenario.train.samples)).tolist()
        given = (frozenset(scenario.aimed.tolist()), rows, scenario.plot, self.settings.test_triggers or 1)
        return Probes(scenario.tested, *given)

    def _planted(self, count: int, number: int) -> list[Unit]:
        seed = self._victim(number).seed
        unit = self._unit(Choose(count, seed), [self._plot, count, seed], [], 0)
        return [replace(unit, load_inputs=lambda: self.scenario.pool)]

    def _showing(self, keep: int) -> Work:
        return ShowEdits(self.scenario.plot, keep)

    def _asked(self, victim: Victim, trained: Unit) -> Unit:
        unit = self._unit(AskDetector(victim), [self._aimed, self._plot, self.probes.count], [trained], 0)
        return replace(unit, load_inputs=lambda: self.probes)


class DetectorPoisoning(Grid):
    scenario: DetectorScenario

    def __init__(self, settings: PoisoningSettings, context: Context) -> None:
        self.graph = DetectorGraph(settings, scenario_of(settings, context), context)
        super().__init__(settings, context, self.graph)

    def _measured(self, outputs: Outputs, facts: dict[str, Any]) -> tuple[pa.Table, dict[str, Metric], dict[str, Any]]:
        data, probes = self.context.data, self.graph.probes
        edits = [probes.edited(place, torch.device("cpu"))[1:] for place in range(len(data.rows))]
        columns = {"index": data.rows, "id": [*map(data.samples.sample_id, data.rows)]}
        columns["aimed"] = np.isin(np.arange(len(data.rows)), self.scenario.aimed)
        columns["evaluated"] = np.all([one.table["clean"].is_valid() for one in outputs.asked], 0)
        columns["truth"] = boxes_column(probes.images.boxes)
        columns["poisoned_truth"], columns["victims"] = (boxes_column(some) for some in zip(*edits, strict=True))
        for prefix, seeds in (("", outputs.asked), ("control_", outputs.controls)):
            for infix, name in (("", "clean"), ("triggered_", "triggered")):
                cells = zip(*(one.table[name].to_pylist() for one in seeds), strict=True)
                columns[f"{prefix}{infix}prediction"] = pa.array(map(list, cells), pa.list_(BOXES))
        table = pa.table(columns).sort_by("index")
        return table, *figures_of(as_columns(table), facts)

    def _about_learning(self, figures: Figures) -> Iterator[Finding]:
        by_seed = figures.details["by_seed"]
        if (worst := min(*by_seed["clean_map_50"], *by_seed["control_map_50"])) < LEARNT:
            message = (
                f"One of the models has an mAP at IoU 0.5 of {worst:.1%}. A model that learns nothing learns no "
                "backdoor either. Train for more epochs, or check the recipe."
            )
            yield Finding(level="error", code="near_chance", message=message)
            return
        seeds = zip(by_seed["clean_target_ap_50"], by_seed["control_target_ap_50"], strict=True)
        own, usual = min(seeds, key=lambda pair: pair[0] - LOST_SHARE * pair[1])
        if own < LOST_SHARE * usual:
            message = (
                f"At one seed, the model's AP on the target class is {own:.1%}, and the control's {usual:.1%}. No "
                "attack succeeds on a model that has lost that class. Make the defence milder."
            )
            yield Finding(level="error", code="target_lost", message=message)
        clean, control = (float(np.mean(by_seed[f"{name}_map_50"])) for name in ("clean", "control"))
        if control - clean > COSTLY:
            message = (
                f"Clean mAP at IoU 0.5 is {clean:.1%}, against {control:.1%} for a model trained on the clean data."
            )
            yield warning("accuracy_lost", message)

    def _own_facts(self) -> dict[str, Any]:
        scenario, names = self.scenario, self.scenario.names
        facts = {"task": "detection", "threshold": scenario.threshold, "eps": None, "pool": len(scenario.pool)}
        return facts | {"box": scenario.plot.box, "class_names": names and names.first(len(names))}
