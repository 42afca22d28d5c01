"""From the videos that a reader found to a selection with one row for each."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stressmark.core.classes import ClassNames, ObjectClasses
from stressmark.core.errors import InputError, listed
from stressmark.core.hashing import digest
from stressmark.core.references import is_reference
from stressmark.core.results import Finding, note, warning
from stressmark.data.armory.sets import set_name
from stressmark.data.detection.classes import Matching, match_classes
from stressmark.data.names import NameIndex
from stressmark.data.samples import Samples
from stressmark.data.selection import Selection
from stressmark.data.source import Source
from stressmark.data.spec import NAMED_SETS, DataSpec
from stressmark.data.tracking.layouts import FOOTAGE, video_files
from stressmark.data.tracking.surveying import Surveyed, survey
from stressmark.data.tracking.track_files import Truth, about_truths, read_truth
from stressmark.data.tracking.videos import TRACKED_RATE, Video, Videos

_REMARKS = {
    "resized": (note, "The frames of {} were resized, with their boxes and screens."),
    "mixed_sizes": (note, "The frames of {} differ in size, and were brought to that of the first."),
    "late_start": (note, "The first frames of {} have no true box, so tracking starts at the first that has one."),
    "short_truth": (warning, "The truth of {} ends before the video does. The later frames are not scored."),
    "screen_gaps": (warning, "In some frames of {}, the screen is out of sight, so they show no patch."),
    "assumed_rate": (
        note,
        f"{{}} states no frame rate, so {TRACKED_RATE:g} was assumed. Give frameRate in seqinfo.ini.",
    ),
}


class FirstFrames(Samples):
    """Black for a video with a fault."""

    def __init__(self, videos: Videos, surveyed: Mapping[int, Surveyed]) -> None:
        self._videos, self._surveyed = videos, surveyed

    def __len__(self) -> int:
        return len(self._videos)

    def sample_id(self, row: int) -> str:
        return self._videos.sample_id(int(row))

    def read(self, rows: Sequence[int]) -> list[Tensor]:
        return [
            torch.zeros(3, *one.sides) if one.fault else torch.from_numpy(one.footage(1).frames.image(0))
            for one in (self._surveyed[int(row)] for row in rows)
        ]


def as_footage(spec: DataSpec, *, follows: bool) -> DataSpec:
    """Whatever a single-object tracker is given is footage, and so are a detector's video files."""
    if set_name(source := spec.source):
        return spec
    is_path = isinstance(source, str | Path) and source not in NAMED_SETS and not is_reference(str(source))
    with suppress(OSError):  # The readers say why a path cannot be read.
        follows = follows or (is_path and not spec.reader and bool(video_files(Path(source))))
    if not follows:
        return spec
    if not is_path:
        raise InputError("The model follows an object through videos. Give a video or a folder of frames as the data.")
    return spec.model_copy(update={"reader": FOOTAGE})


def refuse_tracking(source: Source, spec: DataSpec) -> None:
    """Refuse tracking data, and its settings, for a model that neither detects nor follows."""
    if isinstance(source.inputs, Videos):
        raise InputError("these are videos for tracking. Give a detector or a tracker, or data with classes.")
    if spec.corners:
        raise InputError("corners is for a detector or a tracker. Leave it out, and give the patch a size.")


def select_videos(
    source: Source,
    spec: DataSpec,
    rows: NDArray[np.int64],
    class_names: ClassNames | None,
    detects: ObjectClasses | None,
) -> Selection:
    """The videos are for a detector if it `detects`, and else for a single-object tracker."""
    videos = source.inputs
    assert isinstance(videos, Videos)
    for key in (key for key in ("range", "layout", "modality") if getattr(spec, key) is not None):
        raise InputError(f"{key} does not apply to videos for tracking. Leave it out.")
    drawn = {row: videos.videos[row] for row in rows.tolist()}
    truths = {row: _truth(video, spec, single=detects is None) for row, video in drawn.items()}
    known = [one for one in truths.values() if one]
    matching = _matching(known, class_names, detects, spec.class_offset) if detects else Matching({0: 0}, None)
    surveyed = {row: survey(drawn[row], one and _relabelled(one, matching.labels), spec) for row, one in truths.items()}
    if len(faults := {row: one.fault for row, one in surveyed.items() if one.fault}) == len(surveyed):
        raise InputError(f"no video can be used. {next(iter(faults.values()))}.")
    digests = [surveyed[row].digest for row in rows.tolist()]
    return Selection(
        samples=FirstFrames(videos, surveyed),
        rows=rows,
        labels=None,
        shapes=[(3, *surveyed[row].sides) for row in rows.tolist()],
        low=0.0,
        high=1.0,
        digests=digests,
        hash=digest(rows.tolist(), digests),
        class_names=matching.names,
        findings=[*source.findings, *matching.findings, *_findings([*surveyed.values()], known)],
        faults=faults,
        footage={row: one.footage for row, one in surveyed.items()},
    )


def _truth(video: Video, spec: DataSpec, *, single: bool) -> Truth | None:
    if video.truth is None:
        if single:
            raise InputError(
                f"{video.name} has no true box, and the tracker starts from one. Give --labels FILE, or put a "
                "groundtruth_rect.txt beside the frames, with left, top, width, height on a line for each frame."
            )
        return None
    table = video.table(video.truth, "the ground truth")
    truth = read_truth(table, spec.box_format, classes=video.classes, video=video.name)
    if truth.single and not single:
        raise InputError(
            f"{video.truth} follows one object, but the model is a detector. Give a single-object tracker."
        )
    if single and not truth.single:
        raise InputError(
            f"{video.truth} is not the track of one object, which the model follows. Give left, top, width, height on "
            "a line for each frame, or give a detector."
        )
    return truth


def _matching(truths: list[Truth], model: ClassNames | None, detects: ObjectClasses, offset: int | None) -> Matching:
    names = {label: name for one in truths for label, name in one.names.items()}
    if any(one.names[label] != names[label] for one in truths for label in one.names):
        raise InputError("the videos number their classes differently. Give them all the same labels.txt.")
    if model and (index := NameIndex(model)).candidates("person") and not index.candidates("pedestrian"):
        names = {label: "person" if name == "pedestrian" else name for label, name in names.items()}
    used = sorted({label for one in truths for boxes in one.tracks.boxes for label in boxes.labels.tolist()})
    return match_classes(used, names, model, detects, offset, True)


def _relabelled(truth: Truth, labels: Mapping[int, int]) -> Truth:
    boxes = [
        replace(one, labels=np.array([labels[label] for label in one.labels.tolist()], np.int64))
        for one in truth.tracks.boxes
    ]
    return replace(truth, tracks=replace(truth.tracks, boxes=boxes))


def _findings(surveyed: list[Surveyed], truths: list[Truth]) -> list[Finding]:
    findings = [
        kind(code, message.format(listed(names)))
        for code, (kind, message) in _REMARKS.items()
        if (names := [one.video.name for one in surveyed if code in one.remarks])
    ]
    if bare := [one.video.name for one in surveyed if one.truth is None]:
        findings.append(note("no_annotations", f"No true tracks were found for {listed(bare)}."))
    return [*findings, *about_truths(truths)]
