"""Data as a reader finds it: not yet checked, scaled or matched to a model."""

import bisect
import hashlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from stressmark.core.boxes import Annotation
from stressmark.core.classes import ClassNames
from stressmark.core.errors import InputError
from stressmark.core.results import Finding

Layout = Literal["nchw", "nhwc"]
Shape = tuple[int, ...]
UPRIGHT = 1


class Item(NamedTuple):
    """One sample as stored. `layout` is set where the format fixes it, and `label` where it comes with the sample."""

    values: NDArray[Any]
    layout: Layout | None = None
    label: Any = None


class Inspection(NamedTuple):
    """What the checks need to know of one sample. `remark` says what reading it changes."""

    digest: str
    shape: Shape
    dtype: str
    layout: Layout | None
    lowest: float
    highest: float
    label: Any = None
    remark: str | None = None


class Inputs(ABC):
    """Samples as stored, read one at a time."""

    runs_user_code = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def item(self, row: int) -> Item: ...

    def sample_id(self, row: int) -> str:
        return str(row)

    def orientation(self, row: int) -> int:
        """Return the EXIF orientation by which an image is turned upright."""
        return UPRIGHT

    def inspect(self, row: int, layout: Layout | None) -> Inspection:
        """Describe one sample, which is in `layout` unless its format says otherwise."""
        item = self.item(row)
        values = item.values
        if values.dtype.kind not in "buif" or not values.size:
            raise InputError(
                f"sample {self.sample_id(row)} holds {values.size} values of type {values.dtype}. "
                "Give each sample as an array of real numbers."
            )
        lowest, highest = float(values.min()), float(values.max())
        digest = digest_item(item, layout)
        return Inspection(digest, values.shape, values.dtype.str, item.layout or layout, lowest, highest, item.label)


class Joined(Inputs):
    """Several parts, one after another."""

    def __init__(self, parts: Sequence[Inputs]) -> None:
        self._parts = parts
        self._starts = list(itertools.accumulate(map(len, parts), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def item(self, row: int) -> Item:
        part = bisect.bisect_right(self._starts, row) - 1
        return self._parts[part].item(row - self._starts[part])


class Cells(ABC):
    """The same images under several corruptions and severities. `record` is there if Stressmark generated them."""

    path: Path
    record: dict[str, Any] | None

    @abstractmethod
    def cell(self, name: str, severity: int) -> Inputs:
        """Return one cell's images, or refuse, naming the file."""

    @abstractmethod
    def digests(self, name: str, severities: Sequence[int], rows: Sequence[int]) -> list[str]:
        """Return a digest for each row, of its images at all of `severities`."""


@dataclass(frozen=True)
class Objects:
    """An annotation for each row, in the data's own class ids, which `names` explains.

    `sizes` are the heights and widths that the files state. With `in_fractions`, corners are shares of the image.
    """

    annotations: Sequence[Annotation]
    names: Mapping[int, str]
    sizes: Sequence[tuple[int, int] | None] = ()
    in_fractions: bool = False
    # False where the files have only names, so that the ids mean nothing to a model.
    is_numbered: bool = True


@dataclass
class Source:
    """Inputs, and whatever came with them."""

    inputs: Inputs
    labels: NDArray[Any] | None = None
    # What the data's own label numbers stand for.
    class_names: ClassNames | None = None
    # Set where those numbers only count the class folders that happen to be present.
    numbered_by_folder: bool = False
    # Where to look for classes.txt, nearest first.
    folders: list[Path] = field(default_factory=list)
    # A list of the classes that the layout has under another name.
    class_file: Path | None = None
    findings: list[Finding] = field(default_factory=list)
    # Set for a test set that comes corrupted. `inputs` is then one of its cells.
    cells: Cells | None = None
    # For audio: what is said in each clip, or None, and which clips are for testing where no folder says so.
    transcripts: NDArray[Any] | None = None
    in_test: NDArray[Any] | None = None
    objects: Objects | None = None
    # Why boxes that stand beside the labels were not read. It refuses the data for a detector.
    unread_boxes: str | None = None
    # Set by a reader that has applied `subset`.
    has_subsets: bool = False
    # Likewise for `armory`.
    from_armory: bool = False
    # What the layout says of the values: the range of all, that of each channel, and the channels' groups.
    bounds: tuple[float, float] | None = None
    ranges: tuple[tuple[float, float], ...] | None = None
    modalities: Mapping[str, tuple[int, ...]] = field(default_factory=dict)


def digest_item(item: Item, layout: Layout | None) -> str:
    values = item.values
    return digest_content(f"{values.dtype.str} {values.shape} {item.layout or layout}", values.tobytes())


def digest_content(form: str, content: bytes) -> str:
    hashed = hashlib.sha256(form.encode() + b"\0")
    hashed.update(content)
    return hashed.hexdigest()[:32]
