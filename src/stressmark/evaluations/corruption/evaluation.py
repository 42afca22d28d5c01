"""The corruption evaluation: one entry, made from a unit for each block and corruption."""

import math
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from stressmark.core.corruption_names import ALL, COMMON
from stressmark.core.errors import InputError
from stressmark.core.hashing import digest
from stressmark.core.plurals import counted
from stressmark.core.registry import EVALUATIONS
from stressmark.core.results import Cost, Finding
from stressmark.data.likeness import mild_cell
from stressmark.data.selection import Selection
from stressmark.data.source import note, warning
from stressmark.evaluations.base import Context, Evaluation, Figures, Unit
from stressmark.evaluations.blocks import Block, Inputs, split_into_blocks
from stressmark.evaluations.corruption.baselines import Baseline, alexnet, from_run
from stressmark.evaluations.corruption.detection import DetectorCorruption
from stressmark.evaluations.corruption.doubts import IMAGENET_CLASSES, about_baseline, about_images
from stressmark.evaluations.corruption.figures import Tally, no_metrics, subset_of
from stressmark.evaluations.corruption.images import cell_digests, cells_hash, deciding, images_for
from stressmark.evaluations.corruption.scoring import ScoreImages
from stressmark.evaluations.corruption.settings import ALEXNET, NO_BASELINE, CorruptionSettings
from stressmark.evaluations.findings import about_accuracy, about_batches, about_failures, status_of
from stressmark.store.tables import Columns, as_columns, first_errors
from stressmark.store.units import UnitCache
from stressmark.tasks.classification.goal import NO_PREDICTION
from stressmark.transforms.corruptions import corrupter

VERSION = 2
# By default, so many images are stored with all their corruptions, or fewer if they hold more than so many values.
KEPT_IMAGES, KEPT_VALUES = 8, 2**17
# A video is stored once for each cell, so by default none is above this size.
LARGEST_KEPT_VIDEO = 2**21


@dataclass(frozen=True)
class BlockUnits:
    """`clean` is there where the clean images are those of the block."""

    block: Block
    clean: list[Unit]
    corrupted: list[Unit]

    def __iter__(self) -> Iterator[Unit]:
        return iter((*self.clean, *self.corrupted))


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
        self.class_names = [names.name(label) for label in range(classes)] if names else None
        self.settings, self.images, self.labelled = settings, images_for(settings, context), data.labels is not None
        if not self.labelled and self.images.clean is None:
            raise InputError(
                "The images have no labels, so only changed answers can be counted. That needs --clean-data."
            )
        self.names = [corrupter.short_name(name) for name in settings.chosen]
        self.baseline = self._baseline()
        self.blocks = split_into_blocks(self.images.data, range(len(data.rows)), context.subject.device)
        # The units of a block follow one another, so it is read once for them all.
        self._load = lru_cache(1)(lambda number: [self.blocks[number].load()])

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
        wholes = [whole for whole, _ in self._contents.values()]
        return cells_hash(data, settings.chosen, settings.severities, wholes) if data.cells else data.hash

    def tested_on(self) -> list[Selection]:
        data, clean = self.context.data, self.images.clean
        if clean is None or not data.cells:
            return [data]
        # Where no cell can be compared with the training images, the originals stand in.
        return [clean] if self.images.paired and not mild_cell(data) else [data, clean]

    def units(self) -> list[Unit]:
        return [*self._other_clean, *(unit for block in self._graph for unit in block)]

    def reduce(self, cache: UnitCache, skipped: Set[str]) -> list[Figures]:
        blocks = [block for block in self._graph if skipped.isdisjoint(unit.key for unit in block)]
        parts, preparations = zip(*(self._read(block, cache) for block in blocks), strict=True)
        table, is_partial = pa.concat_tables(parts).sort_by("index"), len(blocks) < len(self._graph)
        table, paired = self._with_baseline(table)
        clean = self._clean(cache)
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
        details |= tally.details() | {"preparation": min(preparations, key=lambda one: len(one["applied"]))}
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

    @cached_property
    def _graph(self) -> list[BlockUnits]:
        images, graph, room = self.images, [], self._kept()
        for number, block in enumerate(self.blocks):
            usable = sum(row not in images.data.faults for row in block.rows())
            keep, room, contents = min(room, usable), max(room - usable, 0), block.digest()
            clean, corrupted = [], []
            if images.clean and images.paired:
                own = Block(images.clean, block.positions)
                load = partial(self._load, number) if images.corrupter else partial(_load_as, own, block)
                clean = [self._unit(None, own.digest(), load, block, keep)]
            for name in self.settings.chosen:
                stored = self._contents[name][1][number] if self._contents else None
                load = partial(self._load, number) if images.corrupter else partial(self._load_cells, name, block)
                corrupted.append(self._unit(name, stored or contents, load, block, keep))
            clean, corrupted = ([replace(unit, optional=bool(number)) for unit in some] for some in (clean, corrupted))
            graph.append(BlockUnits(block, clean, corrupted))
        return graph

    @cached_property
    def _other_clean(self) -> list[Unit]:
        """The units of a clean set that is not the one that was corrupted."""
        if (clean := self.images.clean) is None or self.images.paired:
            return []
        blocks = split_into_blocks(clean, range(len(clean.rows)), self.context.subject.device)
        return [self._unit(None, block.digest(), partial(_load_as, block, block), block, 0) for block in blocks]

    def _unit(self, name: str | None, contents: str, load: Any, block: Block, keep: int) -> Unit:
        images, model, subject = self.images, self.context.subject.model, self.context.subject
        severities, sized = (self.settings.severities, images.sized) if name else ((0,), images.clean_sized)
        work = ScoreImages(name, severities, images.corrupter if name else None, sized, keep)
        recipe = work.corrupter and [corrupter.VERSION, *deciding(images.origin, name)]
        key = digest(
            "corruption",
            VERSION,
            model.hash,
            subject.classes,
            self.context.seed,
            contents,
            name,
            severities,
            recipe,
            sized,
            keep,
        )
        # No key covers the code of a user's own corruption.
        reusable = model.reusable and (work.corrupter is None or name in ALL)
        return Unit(key, work, load, weight=len(block.positions) * len(severities), reusable=reusable)

    def _kept(self) -> int:
        wish, data = self.context.keep_examples, self.images.data
        size = max(map(math.prod, data.shapes if data.frame_rate else data.shapes[:1]))
        if wish == "auto" and data.frame_rate and size > LARGEST_KEPT_VIDEO:
            return 0
        wishes = {"all": len(self.context.data.rows), "none": 0, "auto": min(max(KEPT_VALUES // size, 1), KEPT_IMAGES)}
        return wish if isinstance(wish, int) else wishes[wish]

    @cached_property
    def _contents(self) -> dict[str, tuple[str, list[str]]]:
        """For each corruption of a set that comes corrupted, a digest of all its images, and one for each block."""
        contents = {}
        for name in self.settings.chosen if self.context.data.cells else ():
            digests = cell_digests(self.context.data, name, self.settings.severities)
            contents[name] = digest(digests), [digest([digests[at] for at in one.positions]) for one in self.blocks]
        return contents

    def _load_cells(self, name: str, block: Block) -> list[Inputs]:
        cells = (self.context.data.cell(corrupter.short_name(name), one) for one in self.settings.severities)
        return [Block(cell, block.positions).load() for cell in cells]

    def _read(self, units: BlockUnits, cache: UnitCache) -> tuple[pa.Table, dict[str, Any]]:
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
        return pa.table(columns), min(
            (one.notes["preparation"] for one in outputs), key=lambda one: len(one["applied"])
        )

    def _clean(self, cache: UnitCache) -> dict[str, Any]:
        if not self._other_clean or self.images.clean is None:
            return {"paired": self.images.paired}
        answers = np.concatenate([cache.load(unit.key).table["clean_prediction"] for unit in self._other_clean])
        return {"paired": False, "correct": int((answers == self.images.clean.labels).sum()), "samples": len(answers)}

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
            yield from about_accuracy(*self._best_accuracy(samples))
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


def _load_as(block: Block, other: Block) -> list[Inputs]:
    """Read a block, with its images under the row numbers of another."""
    return [replace(block.load(), rows=other.rows())]
