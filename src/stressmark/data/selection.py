"""The samples of one evaluation: drawn, checked, and labelled with the model's class ids."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stressmark.core.boxes import Annotation
from stressmark.core.classes import ClassNames
from stressmark.core.errors import InputError
from stressmark.core.hashing import digest
from stressmark.core.results import Finding
from stressmark.core.tracks import Footage
from stressmark.data.samples import CheckedSamples, Samples
from stressmark.data.source import Cells, Layout

WITHOUT_LABELS = "If the model lacks these classes, give --unlabelled, which counts changed answers."


@dataclass(frozen=True)
class LabelSpan:
    """The extreme labels of a whole data set, since a small draw can miss the one that shows a misfit."""

    lowest: int
    highest: int
    highest_sample: str


@dataclass(frozen=True)
class Selection:
    """`rows` start one seeded permutation of the data. `labels`, `shapes` and `digests` are aligned with them.

    `stored_as` is the type and the layout in which to write images like these: no layout means no axis for channels.
    """

    samples: Samples
    rows: NDArray[np.int64]
    labels: NDArray[np.int64] | None
    shapes: list[tuple[int, ...]]
    low: float
    high: float
    digests: list[str]
    hash: str
    class_names: ClassNames | None
    findings: list[Finding]
    label_span: LabelSpan | None = None
    ordered_by: Path | None = None
    ranges: tuple[tuple[float, float], ...] | None = None
    cells: Cells | None = None
    # Set where the class ids are the ranks of the data's own sorted names.
    named_by_us: bool = False
    stored_as: tuple[np.dtype[Any], Layout | None] = field(default_factory=lambda: (np.dtype(np.float32), "nchw"))
    # The rows that could be drawn, where those are not all of the source's.
    offered: NDArray[np.int64] | None = None
    # For video: the frames in a second.
    frame_rate: float | None = None
    # For audio: its rate, and by row, what is said. For both, why a clip cannot be used.
    rate: int | None = None
    transcripts: Mapping[int, str] = field(default_factory=dict)
    faults: Mapping[int, str] = field(default_factory=dict)
    # By row, the class that an attack aims at, where each sample has its own.
    targets: Mapping[int, int] = field(default_factory=dict)
    # For a task of the user's own: by row, the label as it was given. `digests` and `hash` cover it.
    truth: Mapping[int, NDArray[Any]] = field(default_factory=dict)
    # For a detector: by row, the objects, labelled with the model's class ids. `digests` and `hash` cover them.
    annotations: Mapping[int, Annotation] = field(default_factory=dict)
    # For tracking: by row, what reads the video, of which `samples` has the first frame. The digests cover all of it.
    footage: Mapping[int, Callable[[], Footage]] = field(default_factory=dict)
    # The channels of each sensor, such as sar and eo, or rgb and depth.
    modalities: Mapping[str, tuple[int, ...]] = field(default_factory=dict)

    @property
    def pool(self) -> NDArray[np.int64]:
        """The rows that would be taken without a limit."""
        return np.arange(len(self.samples)) if self.offered is None else self.offered

    @property
    def usable_shapes(self) -> list[tuple[int, ...]]:
        return [shape for row, shape in zip(self.rows.tolist(), self.shapes, strict=True) if row not in self.faults]

    def cell(self, name: str, severity: int) -> "Selection":
        """Return the same rows of one cell of a corrupted set. The digests stay those of this one."""
        assert self.cells is not None
        assert isinstance(self.samples, CheckedSamples)
        return replace(self, samples=self.samples.of(self.cells.cell(name, severity)))

    def take(self, positions: Iterable[int]) -> "Selection":
        kept = list(positions)
        if len(kept) == len(self.rows):
            return self
        return replace(
            self,
            rows=self.rows[kept],
            labels=None if self.labels is None else self.labels[kept],
            shapes=[self.shapes[at] for at in kept],
            digests=[self.digests[at] for at in kept],
            hash=digest(self.hash, kept),
        )

    def refuse_corrupted(self, purpose: str) -> None:
        if self.cells:
            raise InputError(
                f"{self.cells.path} is a corrupted test set, and {purpose} needs clean data. Give it to `corrupt` as "
                "--data."
            )

    def refuse_faults(self) -> None:
        for row in (row for row in self.rows.tolist() if row in self.faults):
            raise InputError(f"{self.samples.sample_id(row)} cannot be used: {self.faults[row]}. Mend or remove it.")

    def check_classes(self, count: int) -> None:
        """Refuse labels that do not fit a model with `count` classes."""
        if self.ordered_by and self.class_names and len(self.class_names) != count:
            raise InputError(
                f"{self.ordered_by} lists {len(self.class_names)} classes, but the model has {count}, so its lines "
                "are not the model's class ids. Give --class-names FILE, with all of the model's classes in order."
                + (f" {WITHOUT_LABELS}" if self.frame_rate else "")
            )
        span = self.label_span
        if span is None or span.highest < count:
            return
        if span.lowest >= 1 and span.highest == count:
            fix = "The labels seem to count from 1: subtract 1 from each."
        else:
            fix = "Check that the data and the model belong together."
        raise InputError(
            f"Sample {span.highest_sample} has label {span.highest}, but the model has {count} classes, "
            f"0 to {count - 1}. {fix}"
        )

    def names_for(self, count: int) -> ClassNames | None:
        """Return the class names if they can be those of a model with `count` classes."""
        return self.class_names if self.class_names and len(self.class_names) == count else None
