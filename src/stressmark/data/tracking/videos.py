"""Videos as a reader finds them: where their files are, with nothing read yet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stressmark.core.files import require_file
from stressmark.data.images import ImageFiles
from stressmark.data.source import Inputs, Item
from stressmark.data.tracking.frames import HeldImages
from stressmark.data.tracking.numbers import Table, read_table
from stressmark.data.tracking.video_files import hold_file
from stressmark.data.video.decoding import is_video_name

TRACKED_RATE = 30.0


@dataclass(frozen=True)
class Video:
    """`length` is the number of frames that the layout states. `screens` is one file for all frames, or one for each.

    With `classes`, the truth is CARLA's, and only those are tracked. `frames` may be one video file.
    """

    name: str
    frames: Sequence[Path]
    truth: Path | None = None
    rate: float | None = None
    length: int | None = None
    screens: Path | Sequence[Path] | None = None
    masks: Sequence[Path] = ()
    classes: Mapping[int, str] = field(default_factory=dict)

    @property
    def file(self) -> Path | None:
        return next((one for one in self.frames[:1] if is_video_name(one.name)), None)

    def images(self, span: slice) -> HeldImages:
        return hold_file(self.file, span) if self.file else held(self.frames[span], "the frame")

    def mask_images(self, span: slice) -> HeldImages:
        return held(self.masks[span], "the mask")

    def pictures(self, span: slice) -> list[ImageFiles]:
        """Return the frames and the masks, without holding them where that can be done."""
        return [ImageFiles(Path(), list(map(str, files[span])), grey=False) for files in (self.frames, self.masks)]

    def table(self, path: Path, what: str) -> Table:
        """Read `truth`, or a file of `screens`."""
        return read_table(path, what)


class Videos(Inputs):
    """A video's item is its first frame."""

    def __init__(self, videos: Sequence[Video]) -> None:
        self.videos = videos

    def __len__(self) -> int:
        return len(self.videos)

    def sample_id(self, row: int) -> str:
        return self.videos[row].name

    def item(self, row: int) -> Item:
        return self.videos[row].images(slice(0, 1)).item(0)


def held(files: Sequence[Path], what: str) -> HeldImages:
    return HeldImages(list(map(str, files)), [require_file(file, what).read_bytes() for file in files])
