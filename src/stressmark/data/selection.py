"""The samples of one evaluation: drawn, checked, and labelled with the model's class ids."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stressmark.core.classes import ClassNames
from stressmark.core.errors import InputError
from stressmark.core.results import Finding
from stressmark.data.samples import Samples


@dataclass(frozen=True)
class LabelSpan:
    """The extreme labels of a whole data set, since a small draw can miss the one that shows a misfit."""

    lowest: int
    highest: int
    highest_sample: str


@dataclass(frozen=True)
class Selection:
    """`rows` start one seeded permutation of the data. `labels`, `shapes` and `digests` are aligned with them."""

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

    def check_classes(self, count: int) -> None:
        """Refuse labels that do not fit a model with `count` classes."""
        if self.ordered_by and self.class_names and len(self.class_names) != count:
            raise InputError(
                f"{self.ordered_by} lists {len(self.class_names)} classes, but the model has {count}, so its lines "
                "are not the model's class ids. Give --class-names FILE, with all of the model's classes in order."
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
