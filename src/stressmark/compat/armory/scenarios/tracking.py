"""A tracker behind Armory's `predict`, and its attack behind `generate`. A video is (F, H, W, 3)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from stressmark.attacks.threats.display import Display
from stressmark.compat.armory.scenarios.attacking import Attack
from stressmark.compat.armory.scenarios.batches import as_selection, as_videos
from stressmark.compat.armory.scenarios.judging import Step
from stressmark.compat.armory.scenarios.target import Target
from stressmark.compat.armory.tracks import as_tracks
from stressmark.core.boxes import Screen
from stressmark.core.errors import InputError
from stressmark.core.tracks import Footage, Frames, Tracks
from stressmark.data.selection import Selection
from stressmark.evaluations.evasion.tracking.doubts import doubts
from stressmark.evaluations.evasion.tracking.evaluation import TrackingEvasion
from stressmark.evaluations.evasion.tracking.figures import figures_of
from stressmark.evaluations.evasion.tracking.following import Following
from stressmark.evaluations.replaying import channels_last
from stressmark.store.tables import as_columns
from stressmark.store.units import UnitCache


@dataclass(frozen=True, eq=False)
class HeldFrames(Frames):
    """A video as the scenario holds it, with the screens of the one that it was read `like`."""

    video: Any
    like: Frames | None = None

    def __len__(self) -> int:
        return len(self.video)

    def image(self, at: int) -> NDArray[np.float32]:
        return np.array(np.moveaxis(self.video[at], -1, 0), np.float32, order="C")

    def screen(self, at: int) -> Screen | None:
        return self.like.screen(at) if self.like else None


class Tracker:
    """The model behind the config's defence, and for many objects, ByteTrack."""

    def __init__(self, target: Target) -> None:
        self.target, self.model = target, target.loaded.classifier.module

    def predict(self, x: Any, y_init: Any = None, **_: Any) -> Any:
        """A tracker of one object takes each video's first box as `y_init`."""
        target, single = self.target, self.target.loaded.follows
        if single and np.shape(y_init) != (len(x), 4):
            raise InputError("This tracker follows one object. Give predict each video's first box as y_init, (N, 4).")
        following, rate = self._following
        firsts = [Tracks.single(box) for box in y_init] if single else [None] * len(x)
        with target.subject.in_use():
            found = [following.of(Footage(HeldFrames(one), own, rate), 0) for one, own in zip(x, firsts, strict=True)]
        return as_videos([target.labels_of(one.tracks) for one in found])

    @cached_property
    def _following(self) -> tuple[Following, float]:
        target, data, evaluation = self.target, self.target.tested, _evaluation(self.target)
        following = Following(target.subject, evaluation.graphs[0].arm.model, evaluation.linking, target.seed)
        return following, data.footage[int(data.rows[0])]().rate


class TextureAttack(Attack):
    """Paints the texture that our attack fits on each video's screen. Its doubts are of all videos together."""

    @cached_property
    def _tables(self) -> dict[int, pa.Table]:
        return {}

    def _selection(self, x: Any, y: Any, rows: list[int]) -> Selection:
        if y is None:
            raise InputError("A tracker's attack works against the truth. Give generate the labels as y.")
        like, footage = self.target.tested, dict[int, Callable[[], Footage]]()
        for row, video, labels in zip(rows, x, y, strict=True):
            truth = as_tracks(labels).span(0, len(video))
            footage[row] = partial(replace, _footage(like, row, video), truth=truth)
        return replace(as_selection(like, [video[0] for video in x], None, rows), footage=footage)

    def _read(self, evaluation: Any, cache: UnitCache) -> dict[int, tuple[Any, bool]]:
        figures, data, examples = evaluation.reduce(cache, set())[0], evaluation.context.data, {}
        for block in evaluation.graphs[0].blocks:
            table = cache.load(block.attacked.key).table
            row, texture = table["index"][0].as_py(), table["point"][0]
            self._tables[row] = table.drop_columns(["point", "patch", "clean_film", "adversarial_film"])
            if texture.is_valid:
                display = _display(evaluation, data.footage[row]().frames, row)
                point = torch.tensor(texture.values.to_numpy()).to(display.device)
                frames = (display.painted(display.view(at), point) for at in range(len(display.frames)))
                examples[row] = np.stack(list(map(channels_last, frames))), False
        samples = as_columns(pa.concat_tables(self._tables.values()))
        self.doubts = {one.code: one for one in doubts(samples, figures_of(samples, figures.details)[0])}
        for error in filter(None, samples["error"]):
            self._failed(error)
        return examples


def within_screens(target: Target, step: Step) -> list[bool]:
    """Say of each example whether it changes only what can be seen of the screen, and keeps to the range."""
    evaluation, valid = _evaluation(target), []
    for row, video, example in zip(step.rows, step.x, step.x_adv, strict=True):
        display, changed = _display(evaluation, _footage(target.tested, row, video).frames, row), HeldFrames(example)
        frames = (torch.from_numpy(changed.image(at)).to(display.device) for at in range(len(changed)))
        valid.append(all(display.view(at).admits(frame) for at, frame in enumerate(frames)))
    return valid


def _evaluation(target: Target) -> TrackingEvasion:
    evaluation: TrackingEvasion = target.evasion(target.reading.plan.evaluations[0], target.tested)
    return evaluation


def _display(evaluation: TrackingEvasion, frames: Frames, row: int) -> Display:
    return Display(frames, evaluation.region, row, evaluation.context.subject.device, physical=evaluation.physical)


def _footage(like: Selection, row: int, video: Any) -> Footage:
    read = like.footage[row]() if row in like.footage else None
    if read is None or len(video) > len(read.frames) or np.shape(video)[1:3] != read.frames.image(0).shape[1:]:
        raise InputError(
            "The screen of this video is not known. Keep the config's videos and their size, with no added frames."
        )
    return replace(read, frames=HeldFrames(video, read.frames))
