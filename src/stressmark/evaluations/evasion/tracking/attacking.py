"""The unit that fits one texture to a video, and has the judge pick the worst outcome."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from stressmark.attacks.base import Attack
from stressmark.attacks.detection.procedures import PROCEDURES, Attempt
from stressmark.attacks.threats.display import Display
from stressmark.attacks.threats.regions import Region
from stressmark.attacks.tracking.reel import Astray, Reel, Undetected
from stressmark.core.errors import describe
from stressmark.core.memory import raise_if_halving_helps
from stressmark.core.probes import get_hub
from stressmark.core.results import Cost
from stressmark.core.seeds import stream
from stressmark.core.tracks import Footage, Tracks
from stressmark.evaluations.blocks import Inputs
from stressmark.evaluations.evasion.arms import Arm
from stressmark.evaluations.evasion.detection.recording import CONTROL
from stressmark.evaluations.evasion.tracking.following import Followed, Following
from stressmark.evaluations.subject import Subject
from stressmark.models.detection.detecting import ways_to_a_gradient
from stressmark.models.prepared.packed_layers import PackedLayers
from stressmark.store.tracks import TRACKS, tracks_cell, tracks_in
from stressmark.store.units import UnitOutput
from stressmark.tasks.tracking.bytetrack import ByteTrack
from stressmark.tasks.tracking.figures import by_video

SIZES = ("l0", "l1", "l2", "linf")
SCHEMA = pa.schema(
    {
        **dict.fromkeys(("index", "frames", "clips", "width", "forward", "backward"), pa.int64()),
        **dict.fromkeys(("id", "attack", "error"), pa.string()),
        **dict.fromkeys(("evaluated", "labelled", "noticed", "guided", "beat_control"), pa.bool_()),
        **dict.fromkeys(("truth", "clean", "adversarial", "control"), TRACKS),
        **dict.fromkeys(("rate", "patch_share", *SIZES), pa.float64()),
        **dict.fromkeys(("clean_film", "adversarial_film"), pa.list_(pa.binary())),
        "patch": pa.binary(),
        "point": pa.large_list(pa.float32()),
    }
)


class Outcome(NamedTuple):
    """`figure` is the video's own HOTA or mean IoU."""

    figure: float
    name: str
    texture: Tensor
    followed: Followed


@dataclass(frozen=True)
class AttackVideo:
    """Its block is one video. With `films`, its row holds previews. One that is `idle` has a budget of 0."""

    arm: Arm
    region: Region
    physical: bool
    linking: ByteTrack
    seed: int
    films: bool
    idle: bool = False

    def run(self, subject: Subject, inputs: Inputs, needed: Sequence[UnitOutput]) -> UnitOutput:
        started, footage, (clean,) = time.time(), inputs.footage[0], needed[0].table.to_pylist()
        truth = _truth(footage, tracks_in(clean["tracks"]), single=subject.model.follows)
        row: dict[str, Any] = {"index": inputs.rows[0], "id": inputs.ids[0], "frames": len(footage.frames)}
        row |= {"width": inputs.values[0].shape[2], "labelled": truth is footage.truth, "truth": tracks_cell(truth)}
        row |= {"rate": footage.rate, "clean": clean["tracks"], "error": clean["error"], "forward": 0, "backward": 0}
        following, preparation = Following(subject, self.arm.model, self.linking, self.seed), PackedLayers().described()
        try:
            if self.idle:
                row |= dict.fromkeys(("adversarial", "control"), clean["tracks"]) | dict.fromkeys(
                    ("patch_share", *SIZES), 0
                )
                row |= dict.fromkeys(("noticed", "guided", "beat_control"), True)
            elif not row["error"]:
                get_hub().set_context(stage="attack")
                with subject.beside(self.arm.surrogate) as attacked:
                    video = _Video(self, subject, attacked, following, footage, truth, inputs.rows[0])
                    row |= video.attacked(needed[1].table["point"][0] if needed[1:] else None)
                    row["clean_film"] = clean["film"] if self.films else None
                    preparation = attacked.packed_layers().described() if self.arm.attacks else preparation
        except Exception as error:
            raise_if_halving_helps(error)
            row["error"] = describe(error)
        late = time.time() > subject.deadline
        cost = Cost(forward=following.passes + row["forward"], backward=row["backward"])
        notes = {"costs": [(cost + Cost(seconds=time.time() - started)).model_dump()], "partial": late}
        table = pa.Table.from_pylist([row | {"evaluated": not row["error"]}], SCHEMA)
        return UnitOutput(
            table, notes | {"preparation": preparation}, cost, whole=not late and row["error"] == inputs.faults.get(0)
        )


class _Video:
    def __init__(
        self,
        work: AttackVideo,
        subject: Subject,
        attacked: Subject,
        following: Following,
        footage: Footage,
        truth: Tracks,
        row: int,
    ) -> None:
        self.work, self.subject, self.model, self.following = work, subject, attacked, following
        self.footage, self.truth, self.row = footage, truth, row
        self.display = Display(footage.frames, work.region, row, subject.device, physical=work.physical)
        self.ball, self.noticed, self.guided, self.passes = self.display.ball(), True, False, 0
        self.clips = 0

    def attacked(self, handed: pa.Scalar | None) -> dict[str, Any]:
        control = self._judged(
            CONTROL, self.ball.shown(self.ball.anywhere([stream(self.work.seed, CONTROL, self.row)]))[0]
        )
        own = [self._judged(name, texture) for name, texture in self._textures(control.texture)]
        others = (
            [self._judged("transferred", torch.tensor(handed.values.to_numpy()).to(control.texture))]
            if handed and handed.is_valid
            else []
        )
        worst = min([*own, *others, control], key=lambda one: one.figure)
        beaten = not own or min(one.figure for one in own) < control.figure or not control.figure
        if self.work.arm.model.draws > 1:
            # The draw on which an outcome was chosen was a lucky one, so the figures come from another.
            worst, control = (self._judged(one.name, one.texture, "figures") for one in (worst, control))
        return {
            "adversarial": tracks_cell(worst.followed.tracks),
            "control": tracks_cell(control.followed.tracks),
            "adversarial_film": worst.followed.film if self.work.films else None,
            "attack": worst.name,
            "patch": self.display.picture(worst.texture),
            "point": worst.texture.cpu().numpy(),
            "patch_share": worst.followed.share,
            **{name: getattr(worst.followed, name) for name in SIZES},
            "clips": self.clips,
            "noticed": self.noticed,
            "guided": self.guided or not own,
            "beat_control": beaten,
            "forward": self.passes,
            "backward": self.passes,
        }

    def _judged(self, name: str, texture: Tensor, purpose: str = "judging") -> Outcome:
        if not self.ball.contains(texture[None]):
            raise ValueError(f"{name} proposed a texture that is not a picture of 8 bits")
        followed = self.following.of(self.footage, self.row, (self.display, texture), purpose)
        figure, *_ = by_video([self.truth], [followed.tracks], self.subject.model.follows)[0].values()
        return Outcome(figure or 0.0, name, texture, followed)

    def _textures(self, noise: Tensor) -> Iterator[tuple[str, Tensor]]:
        reels = [reel for reel in self._reels(noise) if reel.clips] if self.work.arm.attacks else []
        for attack in self.work.arm.attacks if reels else ():
            attempt = Attempt(reels, self.ball, self.work.seed, self.subject.deadline)
            self.clips = len(reels[0].clips)
            for ascent, _ in PROCEDURES[attack.kind](in_steps(attack, self.clips), attempt):
                self.guided |= bool(ascent.guided[0] and not ascent.spoiled[0])
                self.passes += int(ascent.backward[0]) * sum(map(len, reels[0].clips)) // len(reels[0].clips)
                yield attack.kind, ascent.point[0]

    def _reels(self, noise: Tensor) -> list[Reel]:
        arm, (tracker, detector) = self.work.arm, (self.model.model.tracker, self.model.model.detector)
        given = [self.row], self.work.seed, arm.model.front(self.subject), arm.model.draws
        if detector:
            ways = ways_to_a_gradient(detector, [self.display.view(0).clean]) or [False]
            values = [
                Undetected(detector, self.truth.boxes, self.model.packed_layers(), way, self.work.linking)
                for way in ways
            ]
            shown = [clip for clip in values[0].clips() if any(self.display.view(at).is_open for at in clip)]
            self.noticed = bool(shown)
            return [Reel(self.display, shown, value, *given) for value in values]
        assert tracker is not None
        reel = Reel(self.display, (astray := Astray(tracker, self.truth.path())).clips(), astray, *given)
        # A tracker looks only round its object, so the clips in which it cannot see the screen are left out.
        with torch.no_grad():
            seen = [clip for clip in reel.clips if reel.of_clip(noise, clip) != reel.of_clip(self.ball.clean[0], clip)]
        self.noticed = bool(seen)
        return [replace(reel, clips=seen)]


def in_steps(attack: Attack, clips: int) -> Attack:
    """Its `steps` count passes over a video, each with a step on every clip."""
    return attack.model_copy(update={"steps": getattr(attack, "steps", 1) * clips})


def _truth(footage: Footage, clean: Tracks, *, single: bool) -> Tracks:
    """Where there is no truth, or only a single object's first box, the clean tracks stand in."""
    labelled = sum(bool(len(one)) for one in footage.truth.boxes) if footage.truth else 0
    if footage.truth and (not single or labelled > 1 or len(footage.frames) == 1 or not len(clean)):
        return footage.truth
    return Tracks([replace(one, scores=np.ones(len(one))) for one in clean.boxes], clean.ids)
