"""Scores saved tracks."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from stressmark.core.errors import InputError, listed
from stressmark.core.hashing import digest
from stressmark.core.plurals import agreeing, counted
from stressmark.core.results import Finding, Metric, warning
from stressmark.core.tracks import Tracks
from stressmark.data.tracking.saved import find_pairs
from stressmark.data.tracking.track_files import Truth, about_truths, read_predicted, read_truth
from stressmark.data.tracking.videos import Video
from stressmark.evaluations.base import Figures
from stressmark.evaluations.findings import about_failures, status_of
from stressmark.evaluations.scoring.settings import ScoreSettings
from stressmark.store.tables import Columns, as_columns
from stressmark.store.tracks import TRACKS, tracks_cell, tracks_in
from stressmark.tasks.tracking import figures

# How many times as high a figure must be with another reading of the boxes, and by how much, to cast doubt on this one.
SUSPECT_RATIO, SUSPECT_GAIN = 2, 0.1


class SavedTracks:
    def __init__(self, settings: ScoreSettings) -> None:
        assert settings.truth is not None
        self.settings, self.pairs = settings, find_pairs(settings.truth, settings.predictions)
        videos, self.count = self.pairs.videos, len(self.pairs.videos)
        self.truths = [
            read_truth(one.truth, settings.box_format, classes=one.classes, video=one.name)
            for one in videos
            if one.truth
        ]
        if len(kinds := {one.single for one in self.truths if len(one.tracks)}) > 1:
            raise InputError(f"{settings.truth}: some files follow one object, and some many. Score each kind alone.")
        if not any(not boxes.crowd.all() for one in self.truths for boxes in one.tracks.boxes):
            raise InputError(f"{settings.truth}: there is no true box to score. Check the files' flags and classes.")
        self.single = kinds.pop()
        self.truths = [replace(one, single=self.single) for one in self.truths]
        self.predicted = [self._read(*pair) for pair in zip(videos, self.truths, strict=True)]

    def truth_identity(self) -> Any:
        tracks = (*(one.tracks for one in self.truths), *self.predicted)
        return [[one.name for one in self.pairs.videos], [digest(tracks_cell(one)) for one in tracks]]

    def figures(self) -> Figures:
        names = [one.name for one in self.pairs.videos]
        table = pa.table(
            {
                "index": range(self.count),
                "id": names,
                "evaluated": [name in self.pairs.outputs for name in names],
                "error": ["" if name in self.pairs.outputs else f"there is no file {name}.txt" for name in names],
                "truth": pa.array([tracks_cell(one.tracks) for one in self.truths], TRACKS),
                "predicted": pa.array(map(tracks_cell, self.predicted), TRACKS),
            }
        )
        metrics, details = track_scores(samples := as_columns(table), self.facts())
        for name in metrics:
            table = table.append_column(name, pa.array([row[name] for row in details["videos"]], pa.float64()))
        findings = [*about_failures(samples["evaluated"], samples["error"]), *self.pairs.findings]
        findings += [*about_truths(self.truths), *self._doubts(next(iter(metrics.values())).value or 0)]
        status = status_of(findings)
        lacking = self.count - len(self.pairs.outputs)
        return Figures({}, status, self.count, lacking, metrics, findings, self.facts() | details, table)

    def undefined(self, reason: str) -> dict[str, Metric]:
        return figures.no_metrics(reason, self.single)

    def facts(self) -> dict[str, Any]:
        return {"task": "tracking", "single": self.single}

    def _read(self, video: Video, truth: Truth) -> Tracks:
        if (file := self.pairs.outputs.get(video.name)) is None:
            return Tracks([], [])
        found = read_predicted(file, truth, self.settings.predicted_box_format)
        if len(found) > (video.length or len(found)):
            raise InputError(
                f"{file} goes up to frame {len(found)}, but {video.name} has {video.length}. Check the file."
            )
        return found

    def _doubts(self, headline: float) -> Iterator[Finding]:
        paired = zip(self.pairs.videos, self.truths, self.predicted, strict=True)
        pairs = {video.name: (true.tracks, found) for video, true, found in paired if video.name in self.pairs.outputs}
        if bare := [name for name, (true, _) in pairs.items() if sum(map(len, true.boxes)) <= self.single]:
            yield warning("empty_truth", f"The truth of {listed(bare)} has no box to score. Check that it is whole.")
        if empty := [name for name, (_, found) in pairs.items() if not any(map(len, found.boxes))]:
            yield warning("no_tracks", f"The tracker gave no box in {listed(empty)}, so every object there is missed.")
        known = list({label for one in self.truths for label in one.names})
        others = sum(int((~np.isin(one.labels, known)).sum()) for found in self.predicted for one in found.boxes)
        if others and not self.single:
            message = (
                f"{counted(others, 'predicted box has', 'predicted boxes have')} a class that the truth lacks, and "
                f"{agreeing(others, 'is', 'are')} not scored."
            )
            yield warning("unscored_predictions", f"{message} A row's eighth number is its class.")
        if self.single and (unlike := [name for name, (true, found) in pairs.items() if len(true) != len(found)]):
            message = f"The truth and the prediction differ in length for {listed(unlike)}."
            yield warning("track_length", f"{message} Each needs a line for every frame, the first too.")
        if all(np.array_equal(_corners(true), _corners(found)) for true, found in pairs.values()):
            yield warning("same_tracks", "Every predicted box is a true one. Check that they are not the same files.")
        if self.settings.predicted_box_format is None and headline < 1 / SUSPECT_RATIO:
            corners = [_as_corners(one) for one in self.predicted]
            other = next(iter(_metrics([one.tracks for one in self.truths], corners, self.single).values())).value or 0
            if other > max(SUSPECT_RATIO * headline, headline + SUSPECT_GAIN):
                message = "The predicted boxes were read as xywh, but fit far better as corners."
                yield warning("box_format", f"{message} If they are, give --predicted-box-format xyxy.")


def track_scores(samples: Columns, facts: Mapping[str, Any]) -> tuple[dict[str, Metric], dict[str, Any]]:
    truth, predicted = ([tracks_in(cell) for cell in samples[column]] for column in ("truth", "predicted"))
    own = figures.by_video(truth, predicted, facts["single"])
    videos = [
        {"name": name, "frames": max(len(true), len(found)), **row}
        for name, true, found, row in zip(samples["id"], truth, predicted, own, strict=True)
    ]
    return _metrics(truth, predicted, facts["single"]), {"videos": videos}


def _metrics(truth: list[Tracks], predicted: list[Tracks], single: bool) -> dict[str, Metric]:
    return (figures.single_object_metrics if single else figures.tracking_metrics)(truth, predicted)


def _corners(tracks: Tracks) -> list[list[float]]:
    return [box for one in tracks.boxes for box in one.corners.tolist()]


def _as_corners(tracks: Tracks) -> Tracks:
    """Undo the reading of the last two numbers as a width and a height."""
    boxes = [replace(one, corners=one.corners - one.corners[:, [0, 1, 0, 1]] * [0, 0, 1, 1]) for one in tracks.boxes]
    return replace(tracks, boxes=boxes)
