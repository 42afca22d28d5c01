"""Reads one video once, to check its frames, its truth and its screens against one another."""

import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from stressmark.core.boxes import Screen
from stressmark.core.errors import InputError
from stressmark.core.hashing import digest
from stressmark.core.tracks import Footage, Frames, Tracks
from stressmark.data.corners import is_in_view, read_corners, refuse_unseen
from stressmark.data.detection.screens import screen_from
from stressmark.data.reading_errors import reading
from stressmark.data.source import Shape
from stressmark.data.spec import DataSpec
from stressmark.data.tracking.frames import EncodedFrames, Unreadable
from stressmark.data.tracking.track_files import Truth
from stressmark.data.tracking.video_files import inspect_file, refuse_long
from stressmark.data.tracking.videos import TRACKED_RATE, Video
from stressmark.data.video.decoding import UnusableVideoError, read_header

# Those of a video whose frames cannot be read.
UNKNOWN_SIDES = (64, 64)


@dataclass(frozen=True)
class Surveyed:
    """The `span` of a video that is evaluated, with its truth and screens in the pixels of `sides`.

    `remarks` are the codes of what a reader of the figures should be told.
    """

    video: Video
    span: slice
    sides: Shape
    truth: Tracks | None
    screens: Sequence[Screen | None] = ()
    contents: str = ""
    fault: str | None = None
    remarks: set[str] = field(default_factory=set)
    several_classes: bool = False

    @property
    def digest(self) -> str:
        truth = self.truth and [[one.listed() for one in self.truth.boxes], [one.tolist() for one in self.truth.ids]]
        screens = [one and one.corners.tolist() for one in self.screens]
        return digest(self.contents, self.sides, truth, screens, self.video.rate, self.fault, self.several_classes)[:32]

    def footage(self, count: int | None = None) -> Footage:
        """Read the files, of the first `count` frames only if that is given."""
        frames: Frames = Unreadable(self.span.stop - self.span.start, self.fault or "")
        if not self.fault:
            span = slice(self.span.start, self.span.start + count) if count else self.span
            masks = self.video.mask_images(span) if self.video.masks else None
            frames = EncodedFrames(self.video.images(span), self.sides, self.screens, masks)
        return Footage(frames, self.truth, self.video.rate or TRACKED_RATE, self.several_classes)


def survey(video: Video, truth: Truth | None, spec: DataSpec) -> Surveyed:
    """Frames that are missing or unreadable are the video's fault. A misfit in what the user typed is refused."""
    video = replace(video, masks=()) if spec.corners else video
    video, fault = _with_header(video, spec.frames)
    start = _first_labelled(video, truth.tracks) if truth and truth.single else 0
    whole = max(len(video.frames), video.length or 0, _labelled_length(truth))
    span = slice(start, min(whole, start + (spec.frames or whole)))
    tracks = truth.tracks.span(span.start, span.stop) if truth else None
    if fault:
        return Surveyed(video, span, UNKNOWN_SIDES, tracks, fault=fault)
    try:
        _check_complete(video, truth, span)
        shapes, contents = inspect_file(video.file, span) if video.file else _inspected(video, span)
        screens = [] if spec.corners else _own_screens(video, span)
    except InputError as error:
        return Surveyed(video, span, UNKNOWN_SIDES, tracks, fault=str(error).rstrip("."))
    screens = _given_screens(video, span, shapes, spec.corners) if spec.corners else screens
    screens = [one if is_in_view(one, shape) else None for one, shape in zip(screens, shapes, strict=True)]
    sides = tuple(round(spec.size * side / min(shapes[0])) for side in shapes[0]) if spec.size else shapes[0]
    scales = [(sides[1] / width, sides[0] / height) for height, width in shapes]
    remarks = {
        "mixed_sizes": len(set(shapes)) > 1,
        "resized": sides != shapes[0],
        "late_start": start > 0,
        "short_truth": truth is not None and truth.single and start + 1 < len(truth.tracks) < span.stop,
        "screen_gaps": bool(spec.corners or video.screens) and not all(screens),
        "assumed_rate": not (video.rate or (truth and truth.single)),
    }
    if tracks:
        tracks = replace(tracks, boxes=[one.scaled(*scale) for one, scale in zip(tracks.boxes, scales, strict=True)])
    screens = [one and replace(one, corners=one.corners * scale) for one, scale in zip(screens, scales, strict=True)]
    codes, several_classes = {code for code in remarks if remarks[code]}, bool(truth and len(truth.names) > 1)
    return Surveyed(video, span, sides, tracks, screens, contents, None, codes, several_classes)


def _with_header(video: Video, most: int | None) -> tuple[Video, str | None]:
    """Let a video file stand for each of its frames, or else say why it cannot be used."""
    if not video.file:
        return video, None
    try:
        header = read_header(video.file)
    except UnusableVideoError as error:
        return video, str(error)
    refuse_long(video.file, header, min(header.frames, most or header.frames))
    return replace(video, frames=[video.file] * header.frames, rate=header.rate), None


def _labelled_length(truth: Truth | None) -> int:
    return max((at for at, one in enumerate(truth.tracks.boxes, 1) if len(one)), default=0) if truth else 0


def _first_labelled(video: Video, tracks: Tracks) -> int:
    if (first := next((at for at, one in enumerate(tracks.boxes) if len(one)), None)) is None:
        raise InputError(f"{video.truth}: it has no box, and a tracker starts from one. Give left, top, width, height.")
    return first


def _check_complete(video: Video, truth: Truth | None, span: slice) -> None:
    """After a missing file, each frame would be scored against the truth of another."""
    present, labelled = len(video.frames), _labelled_length(truth)
    if present >= max(video.length or 0, labelled):
        return
    numbers = [int(["0", *re.findall(r"\d+", one.stem)][-1]) for one in video.frames]
    gaps = (at for at, (one, following) in enumerate(itertools.pairwise(numbers), 1) if following != one + 1)
    sound = present if video.file else 0 if numbers[0] > 1 else next(gaps, present)
    if span.stop > sound:
        stated = f"{video.truth} goes up to {labelled}" if labelled > present else f"seqinfo.ini says {video.length}"
        where = "at the end" if video.file else f"after {video.frames[sound - 1].name}" if sound else "before the first"
        raise InputError(
            f"{video.file or video.frames[0].parent} has {present} frames, but {stated}, so one is missing {where}. "
            "Restore the frames, or give --frames to stop before that."
        )


def _inspected(video: Video, span: slice) -> tuple[list[Shape], str]:
    """Return each frame's height and width, and a digest of the frames and their masks."""
    found = [images.inspect(row, None) for images in video.pictures(span) for row in range(len(images))]
    return [one.shape[:2] for one in found[: span.stop - span.start]], digest([one.digest for one in found])


def _given_screens(
    video: Video, span: slice, shapes: list[Shape], corners: tuple[float, ...] | Path
) -> list[Screen | None]:
    screens = read_corners(corners)
    if len(screens) > 1 and len(screens) not in (span.stop, len(video.frames)):
        raise InputError(
            f"{corners} has {len(screens)} rows, but {video.name} has {len(video.frames)} frames. Give one row for "
            "each frame, with NaN where the patch is out of sight."
        )
    screens = screens[span] if len(screens) > 1 else screens * len(shapes)
    refuse_unseen(screens, shapes, video.name)
    return screens


def _own_screens(video: Video, span: slice) -> list[Screen | None]:
    count = span.stop - span.start
    if video.screens is None:
        return [None] * count
    files = [video.screens] if isinstance(video.screens, Path) else video.screens[span]
    with reading(files[0]):
        numbers = np.concatenate([video.table(file, "the screen's corners").values.ravel() for file in files])
    if len(numbers) != 8 * (len(video.frames) if isinstance(video.screens, Path) else count):
        raise InputError(f"{files[0]}: there are not four corners for each frame of {video.name}. Restore the files.")
    rows = numbers.reshape(-1, 8)
    screens: list[Screen | None] = [None] * count
    for at, row in enumerate(rows[span] if isinstance(video.screens, Path) else rows):
        with suppress(InputError):  # The corners of a screen that has left the frame enclose nothing.
            screens[at] = screen_from(row, files[0])
    return screens
