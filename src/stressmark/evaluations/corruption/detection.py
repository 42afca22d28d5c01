"""A detector under corruptions: mAP in each cell, and the mean (Michaelis et al., 2019, arXiv:1907.07484)."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import pyarrow as pa
import torch

from stressmark.core.boxes import Boxes
from stressmark.core.corruption_names import ALL, COMMON
from stressmark.core.errors import InputError
from stressmark.core.hashing import digest
from stressmark.core.intervals import undefined
from stressmark.core.plurals import counted
from stressmark.core.results import Cost, Finding, Metric, note, warning
from stressmark.evaluations.base import Context, Evaluation, Figures, Unit
from stressmark.evaluations.blocks import Inputs, split_into_blocks
from stressmark.evaluations.clean import Defended, clean_unit
from stressmark.evaluations.corruption.doubts import about_images
from stressmark.evaluations.corruption.figures import subset_of
from stressmark.evaluations.corruption.images import check_images, corrupter_for, deciding, origin_of
from stressmark.evaluations.corruption.settings import NO_BASELINE, CorruptionSettings
from stressmark.evaluations.detecting import (
    DetectClean,
    Looking,
    about_truth,
    boxes_column,
    errors_column,
    scenes_in,
    truth_of,
)
from stressmark.evaluations.findings import BLIND, about_batches, about_detections, about_failures, status_of
from stressmark.evaluations.subject import Subject
from stressmark.store.boxes import boxes_in
from stressmark.store.tables import Columns, as_columns, first_errors
from stressmark.store.units import UnitCache, UnitOutput
from stressmark.tasks.detection import figures
from stressmark.transforms.corruptions import corrupter
from stressmark.transforms.corruptions.corrupter import Corrupter, from_levels, short_name, to_levels

VERSION, IMAGES_IN_A_BLOCK, THRESHOLD = 1, 64, 0.5
FIGURES = ("clean_map", "clean_map_50", "corruption_map", "corruption_map_50", "relative_map")


@dataclass(frozen=True)
class DetectCorrupted:
    """Only colour is corrupted. Depth stays as it is."""

    corrupter: Corrupter
    name: str
    severities: tuple[int, ...]
    model: Defended

    def run(self, subject: Subject, inputs: Inputs, needed: Sequence[UnitOutput]) -> UnitOutput:
        looking, span = Looking(subject, self.model, self.corrupter.seed), (subject.setup.low, subject.setup.high)
        clean, cells = [torch.from_numpy(one).to(subject.device) for one in inputs.values], {}
        for severity in self.severities:
            levels = (
                self.corrupter(to_levels(one[None, :3], *span), self.name, severity, [row])
                for one, row in zip(clean, inputs.rows, strict=True)
            )
            images = [
                torch.cat([from_levels(colour[0], *span), one[3:]]) for colour, one in zip(levels, clean, strict=True)
            ]
            cells[f"{short_name(self.name)}_{severity}"] = looking.at(images, inputs.rows)
        faults = [
            next((one for one in some if isinstance(one, str)), some[0]) for some in zip(*cells.values(), strict=True)
        ]
        table = pa.table(
            {name: boxes_column(found) for name, found in cells.items()} | {"error": errors_column(faults)}
        )
        return UnitOutput(table, cost=Cost(forward=looking.passes), whole=table["error"].null_count == len(clean))


class DetectorCorruption(Evaluation):
    def __init__(self, settings: CorruptionSettings, context: Context) -> None:
        super().__init__(settings, context)
        figures.require_library()
        data = context.data
        if data.cells or settings.clean_data or settings.baseline not in (None, NO_BASELINE):
            raise InputError("For a detector, corruptions are generated from clean images, and there is no baseline.")
        if "rgb" not in data.modalities:
            check_images(data, is_depth="depth" in data.modalities)
        self.settings, self.corrupter = settings, corrupter_for(settings, data, context.seed)
        self.origin, self.model = origin_of(self.corrupter, settings), Defended.of(context.subject, (), 2)
        self.blocks = split_into_blocks(data, range(len(data.rows)), context.subject.device, IMAGES_IN_A_BLOCK)

    def check_gate(self, metric: str) -> None:
        if metric not in self.settings.gates_of_detector():
            raise InputError(f"{metric} is a classifier's figure. For a detector, require corruption_map.")

    def units(self) -> list[Unit]:
        return [unit for units in self._graph for unit in units]

    def reduce(self, cache: UnitCache, skipped: Set[str]) -> list[Figures]:
        done = [at for at, units in enumerate(self._graph) if skipped.isdisjoint(unit.key for unit in units)]
        table, facts = pa.concat_tables(self._read(at, cache) for at in done).sort_by("index"), self._facts()
        samples, is_partial = as_columns(table), len(done) < len(self.blocks)
        cleans = (cache.load(self._graph[at][0].key).table for at in done)
        facts["clean_failures"] = sum(len(one) - one["error"].null_count for one in cleans)
        metrics, details = figures_of(samples, facts)
        findings = [*about_failures(samples["evaluated"], samples["error"]), *about_detections(metrics["clean_map_50"])]
        findings += [*about_truth(samples), *about_batches(self.context.subject.behaviour)]
        findings += [one for one in about_images(self.origin, facts["subset"]) if one.code != "generated_images"]
        if "depth" in self.context.data.modalities:
            findings.append(note("depth_kept", "Only colour was corrupted, and not depth."))
        if is_partial:
            message = (
                f"The time budget ran out after {counted(len(table), 'image')}, so this figure meets no requirement. "
                "Run the same command with more time."
            )
            findings.append(warning("partial", message))
        status = status_of(findings)
        counts, costs = (len(table), int((~samples["evaluated"]).sum())), {unit.key: Cost() for unit in self.units()}
        return [
            Figures({}, status, *counts, metrics, findings, facts | details, table, partial=is_partial, costs=costs)
        ]

    def failure(self, finding: Finding) -> list[Figures]:
        count = len(self.context.data.rows)
        metrics = dict.fromkeys(FIGURES, undefined("the evaluation failed", better="higher"))
        return [Figures({}, "failed", count, count, metrics, [finding], self._facts())]

    def _facts(self) -> dict[str, Any]:
        names, severities = [*map(short_name, self.settings.chosen)], list(self.settings.severities)
        return {
            "task": "detection",
            "images": self.origin,
            "subset": subset_of(names, severities),
            "names": names,
            "levels": severities,
        }

    @cached_property
    def _graph(self) -> list[list[Unit]]:
        # The units of a block follow one another, so it is read once for them all.
        load, graph, severities = lru_cache(1)(lambda at: self.blocks[at].load()), [], self.settings.severities
        for at, block in enumerate(self.blocks):
            clean = clean_unit(block, self.model, self.context, DetectClean(self.model, self.context.seed))
            graph.append([Unit(clean.key, clean.work, partial(load, at), reusable=clean.reusable, optional=at > 0)])
            for name in self.settings.chosen:
                recipe = deciding(self.origin, name)
                key = digest("corrupted", VERSION, corrupter.VERSION, clean.key, name, severities, recipe)
                work = DetectCorrupted(self.corrupter, name, severities, self.model)
                # No key covers the code of a user's own corruption.
                weight, reusable = len(block.positions) * len(severities), clean.reusable and name in ALL
                graph[-1].append(Unit(key, work, partial(load, at), (), weight, reusable, optional=at > 0))
        return graph

    def _read(self, at: int, cache: UnitCache) -> pa.Table:
        clean, *others = (cache.load(unit.key).table for unit in self._graph[at])
        data, rows = self.context.data, self.blocks[at].rows()
        errors, known = first_errors([clean, *others]), [data.annotations.get(row) for row in rows]
        truth = [
            truth_of(one, boxes_in(cell), THRESHOLD)
            for one, cell in zip(known, clean["boxes"].to_pylist(), strict=True)
        ]
        columns = {"index": pa.array(rows, pa.int64()), "id": [*map(data.samples.sample_id, rows)]}
        columns |= {
            "scene": pa.array([one and one.scene for one in known], pa.string()),
            "labelled": [bool(one and one.complete) for one in known],
        }
        columns |= {"evaluated": [error is None for error in errors], "error": pa.array(errors, pa.string())}
        columns |= {"truth": boxes_column(truth), "clean": clean["boxes"]}
        return pa.table(columns | {name: one[name] for one in others for name in one.column_names if name != "error"})


def figures_of(samples: Columns, facts: Mapping[str, Any]) -> tuple[dict[str, Metric], dict[str, Any]]:
    """An image that could not be evaluated has no detections. The mean is over the benchmark's corruptions alone."""

    def found(column: str) -> list[Boxes]:
        return [boxes_in(cell) for cell in samples[column]]

    sets = figures.SetsOfPredictions(truth := found("truth"), scenes_in(samples))
    cells = {name: [sets.add(found(f"{name}_{one}")) for one in facts["levels"]] for name in facts["names"]}
    in_mean = [name for name in cells if name in COMMON] or list(cells)
    means = {
        "clean": sets.mean([sets.add(found("clean"))]),
        "corruption": sets.mean([at for name in in_mean for at in cells[name]]),
    }
    if not samples["labelled"].all():
        means["clean"] = dict.fromkeys(means["clean"], undefined("the objects have no labels", better="higher"))
    means |= {name: sets.mean(places) for name, places in cells.items()}
    metrics = {f"{prefix}_{name}": metric for prefix, some in means.items() for name, metric in some.items()}
    metrics["relative_map"] = _relative(metrics, len(truth))
    if facts.get("clean_failures"):
        metrics["relative_map"] = undefined("a clean image failed, which would raise this ratio", better="higher")
    rows = [
        {"name": name, "in_mean": name in in_mean}
        | {key: [sets.mean([at])[key].value for at in places] for key in ("map", "map_50")}
        for name, places in cells.items()
    ]
    return metrics, {"corruptions": rows}


def _relative(metrics: Mapping[str, Metric], count: int) -> Metric:
    """A detector that sees next to nothing has nothing to lose, and would keep all of it."""
    clean, loose, mean = (metrics[name].value for name in ("clean_map", "clean_map_50", "corruption_map"))
    if not clean or mean is None or (loose or 0) < BLIND:
        return undefined("there is next to no clean mAP to compare with", better="higher")
    return Metric(value=mean / clean, n=count, better="higher", reason="it is a ratio of two figures above")
