"""The corruption evaluation: one entry, made from the units of its graph."""

import itertools
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from stressmark.core.corruption_names import COMMON
from stressmark.core.errors import InputError
from stressmark.core.plurals import counted
from stressmark.core.registry import EVALUATIONS
from stressmark.core.results import Cost, Finding, note, warning
from stressmark.data.likeness import mild_cell
from stressmark.data.selection import Selection
from stressmark.evaluations.base import Context, Evaluation, Figures, Unit, least_prepared
from stressmark.evaluations.corruption.baselines import Baseline, alexnet, from_run
from stressmark.evaluations.corruption.detection import DetectorCorruption
from stressmark.evaluations.corruption.doubts import IMAGENET_CLASSES, about_baseline, about_images, about_sameness
from stressmark.evaluations.corruption.figures import Tally, no_metrics, subset_of
from stressmark.evaluations.corruption.graph import BlockUnits, Graph
from stressmark.evaluations.corruption.images import cells_hash, images_for
from stressmark.evaluations.corruption.scoring import ScoreImages
from stressmark.evaluations.corruption.settings import ALEXNET, NO_BASELINE, CorruptionSettings
from stressmark.evaluations.findings import about_accuracy, about_batches, about_failures, status_of
from stressmark.store.tables import Columns, as_columns, first_errors
from stressmark.store.units import UnitCache
from stressmark.tasks.classification.goal import NO_PREDICTION
from stressmark.transforms.corruptions import corrupter


@EVALUATIONS.register("corruption")
class Corruption(Evaluation):
    """Does the model hold up under noise, blur, weather and compression?"""

    settings_class = CorruptionSettings
    takes_corrupted_data = True

    def __init__(self, settings: CorruptionSettings, context: Context) -> None:
        super().__init__(settings, context)
        data, classes = context.data, context.subject.classes
        data.check_classes(classes)
        names = data.names_for(classes)
        self.class_names = names.first(classes) if names else None
        self.settings, self.images, self.labelled = settings, images_for(settings, context), data.labels is not None
        if not self.labelled and self.images.clean is None:
            raise InputError(
                "The images have no labels, so only changed answers can be counted. That needs --clean-data."
            )
        self.names = [corrupter.short_name(name) for name in settings.chosen]
        self.baseline, self.graph = self._baseline(), Graph(settings, context, self.images)

    @classmethod
    def for_model(cls, settings: Any, context: Context) -> Evaluation:
        if context.data.frame_rate:
            return cls(settings, context)
        return (
            DetectorCorruption(settings, context)
            if context.subject.model.detector
            else super().for_model(settings, context)
        )

    def check_gate(self, metric: str) -> None:
        if metric in self.settings.gates_of_detector():
            raise InputError(f"{metric} is a detector's figure, and this is a classifier. Mend the requirement.")

    @property
    def data_hash(self) -> str:
        data, settings = self.context.data, self.settings
        wholes = [whole for whole, _ in self.graph.contents.values()]
        return cells_hash(data, settings.chosen, settings.severities, wholes) if data.cells else data.hash

    def tested_on(self) -> list[Selection]:
        data, clean = self.context.data, self.images.clean
        if clean is None or not data.cells:
            return [data]
        # Where no cell can be compared with the training images, the originals stand in.
        return [clean] if self.images.paired and not mild_cell(data) else [data, clean]

    def units(self) -> list[Unit]:
        return [*self.graph.other_clean, *(unit for block in self.graph.by_block for unit in block)]

    def reduce(self, cache: UnitCache, skipped: Set[str]) -> list[Figures]:
        blocks = [block for block in self.graph.by_block if skipped.isdisjoint(unit.key for unit in block)]
        parts, notes = zip(*(self._read(block, cache) for block in blocks), strict=True)
        table, is_partial = pa.concat_tables(parts).sort_by("index"), len(blocks) < len(self.graph.by_block)
        table, paired = self._with_baseline(table)
        clean = self._clean(cache, table)
        baseline = (
            {"name": self.baseline.name, "errors": self.baseline.errors, "paired": paired} if self.baseline else None
        )
        samples = as_columns(table)
        tally = Tally(samples, self.names, self.settings.severities, self.labelled, clean, baseline, self.class_names)
        findings = list(self._findings(tally, paired=paired, is_partial=is_partial))
        status = status_of(findings)
        answered = any((samples[f"{name}_{one}"] >= 0).any() for name in self.names for one in self.settings.severities)
        stored = [(unit, file) for block in blocks for unit in block if (file := cache.examples_file(unit.key))]
        details = self._details() | {"clean": clean, "baseline": baseline, "class_names": self.class_names}
        details |= tally.details() | {"preparation": least_prepared(itertools.chain(*notes))}
        details["stored"] = [unit.work.columns for unit, _ in stored if isinstance(unit.work, ScoreImages)]
        return [
            Figures(
                {},
                status if answered else "failed",
                len(table),
                int((~samples["evaluated"]).sum()),
                tally.metrics() if answered else no_metrics("no image could be scored"),
                findings,
                details,
                table.add_column(4, "error_share", pa.array(tally.error_shares())),
                [file for _, file in stored],
                is_partial,
                costs={unit.key: Cost() for unit in self.units()},
            )
        ]

    def failure(self, finding: Finding) -> list[Figures]:
        count = len(self.context.data.rows)
        return [Figures({}, "failed", count, count, no_metrics("the evaluation failed"), [finding], self._details())]

    def _details(self) -> dict[str, Any]:
        data, subset = self.images.data, subset_of(self.names, self.settings.severities)
        shape = data.shapes[0] if len(set(data.shapes)) == 1 else None
        facts = {"shape": shape, "low": data.low, "high": data.high, "sized": self.images.sized}
        return {"images": self.images.origin | facts | {"clean_sized": self.images.clean_sized}, "subset": subset}

    def _baseline(self) -> Baseline | None:
        settings, wanted = self.settings, self.settings.baseline
        if wanted not in (None, NO_BASELINE) and not (self.labelled and set(self.names) & set(COMMON)):
            raise InputError(
                "A baseline needs labels, and at least one of the benchmark's 15 corruptions. Leave it out."
            )
        if isinstance(wanted, Path):
            run = from_run(wanted, self.names, settings.severities)
            run.check_task(
                self.context.subject.classes, self.images.data.shapes[0][-3], self.images.origin["constants"]
            )
            return run
        is_imagenet = (self.images.origin["constants"], self.context.subject.classes) == ("imagenet", IMAGENET_CLASSES)
        return (
            alexnet(settings.severities)
            if wanted == ALEXNET or (not wanted and is_imagenet and self.labelled)
            else None
        )

    def _read(self, units: BlockUnits, cache: UnitCache) -> tuple[pa.Table, list[Mapping[str, Any]]]:
        outputs, block = [cache.load(unit.key) for unit in units], units.block
        rows, labels = block.rows(), block.labels()
        errors = first_errors(output.table for output in outputs)
        columns = {
            "index": pa.array(rows, pa.int64()),
            "id": pa.array([block.data.samples.sample_id(row) for row in rows], pa.string()),
            "label": np.full(len(rows), NO_PREDICTION) if labels is None else labels,
            "clean_prediction": np.full(len(rows), NO_PREDICTION, np.int32),
            "evaluated": [error is None for error in errors],
            "error": pa.array(errors, pa.string()),
        }
        columns |= {name: one.table[name] for one in outputs for name in one.table.column_names if name != "error"}
        return pa.table(columns), [one.notes for one in outputs]

    def _clean(self, cache: UnitCache, table: pa.Table) -> dict[str, Any]:
        if not self.graph.other_clean or self.images.clean is None:
            failed = int((table["clean_prediction"].to_numpy() < 0).sum()) if self.images.paired else 0
            return {"paired": self.images.paired, "failed": failed}
        answers = np.concatenate([cache.load(unit.key).table["clean_prediction"] for unit in self.graph.other_clean])
        counts = {"correct": int((answers == self.images.clean.labels).sum()), "failed": int((answers < 0).sum())}
        return {"paired": False, **counts, "samples": len(answers)}

    def _with_baseline(self, table: pa.Table) -> tuple[pa.Table, bool]:
        """Add the baseline's errors on each image, if it saw the same ones, so that both are resampled together."""
        baseline, index = self.baseline, table["index"].to_pylist()
        if not (baseline and baseline.saw(self.images.origin, self.data_hash, index, frost="frost" in self.names)):
            return table, False
        for name, shares in baseline.by_image.items():
            table = table.append_column(f"baseline_{name}", pa.array(shares))
        return table, True

    def _findings(self, tally: Tally, *, paired: bool, is_partial: bool) -> Iterator[Finding]:
        subject, samples = self.context.subject, tally.samples
        if is_partial:
            message = (
                f"The time budget ran out after {counted(len(samples['index']), 'image')}, so this figure meets no "
                "requirement. Run the same command with more time."
            )
            yield warning("partial", message)
        yield from about_failures(samples["evaluated"], samples["error"])
        yield from about_batches(subject.behaviour)
        if self.labelled and samples["evaluated"].any():
            doubted = [*about_accuracy(*self._best_accuracy(samples))]
            if count := not doubted and tally.clean.get("samples"):
                doubted += about_accuracy(tally.clean["correct"] / count, subject.classes)
            yield from doubted
        elif not self.labelled:
            yield from about_sameness(samples["clean_prediction"])
        if subject.behaviour.random:
            yield note(
                "random_model", "The model is random. It was asked once about each image, which gives its mean error."
            )
        yield from about_images(self.images.origin, subset_of(self.names, self.settings.severities))
        yield from self.images.findings
        if self.baseline:
            yield from about_baseline(
                self.baseline, self.images.origin, self.context.data, subject.classes, paired=paired
            )

    def _best_accuracy(self, samples: Columns) -> tuple[float, int, str]:
        cells = [f"{name}_{one}" for name in self.names for one in self.settings.severities]
        cells, what = (
            (["clean_prediction"], "Clean accuracy") if self.images.paired else (cells, "The best cell's accuracy")
        )
        return max((samples[cell] == samples["label"]).mean() for cell in cells), self.context.subject.classes, what
