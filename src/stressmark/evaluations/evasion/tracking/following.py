"""The tracks that figures are made of: from the user's own model, behind its defence, a few frames at a time."""

import io
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from stressmark.attacks.threats.display import Display
from stressmark.core.errors import StressmarkError, describe
from stressmark.core.memory import raise_if_halving_helps
from stressmark.core.results import Cost
from stressmark.core.seeds import seeded_globals
from stressmark.core.tracks import Footage, Tracks
from stressmark.data.images import as_picture
from stressmark.evaluations.blocks import Inputs
from stressmark.evaluations.clean import Defended
from stressmark.evaluations.subject import Subject
from stressmark.store.tracks import TRACKS, tracks_cell
from stressmark.store.units import UnitOutput
from stressmark.tasks.tracking.bytetrack import ByteTrack

# A defence gets so many frames as one video, as a camera's encoder starts afresh about once a second.
SEGMENT = 24
PREVIEWS, PREVIEW_SIDE = 40, 360


@dataclass
class Followed:
    """`film` has some of the frames as small JPEG files. `share` is the patch's mean share of a frame."""

    tracks: Tracks = field(default_factory=lambda: Tracks([], []))
    film: list[bytes] = field(default_factory=list)
    share: float = 0.0
    # The sizes of the change to the whole video.
    l0: float = 0.0
    l1: float = 0.0
    l2: float = 0.0
    linf: float = 0.0

    def add_change(self, change: Tensor) -> None:
        sizes = change.abs().double()
        self.l0, self.l1 = self.l0 + float(sizes.count_nonzero()), self.l1 + float(sizes.sum())
        self.l2, self.linf = math.hypot(self.l2, float(sizes.norm())), max(self.linf, float(sizes.max()))


class Following:
    """A random model gets one draw for each video, which depends on the `purpose`, and not on the texture."""

    def __init__(self, subject: Subject, model: Defended, linking: ByteTrack, seed: int) -> None:
        self.subject, self.front, self.linking, self.seed = subject, model.front(subject), linking, seed
        self.passes = 0

    def of(
        self, footage: Footage, row: int, shown: tuple[Display, Tensor] | None = None, purpose: str = "figures"
    ) -> Followed:
        followed, (tracker, detector) = Followed(), (self.subject.model.tracker, self.subject.model.detector)
        self.passes += len(footage.frames)
        with torch.no_grad(), seeded_globals(self.seed, purpose, row):
            frames = self._defended(self._frames(footage, shown, followed))
            if detector:
                batches = iter(lambda: list(itertools.islice(frames, self.subject.original.batch_size)), [])
                # A benchmark of people does not label cars, so tracks of other classes would only fill the table.
                boxes = footage.truth.boxes if footage.truth and not footage.several_classes else ()
                known = [label for one in boxes for label in one.labels[~one.crowd]]
                every, classes = (one for batch in batches for one in detector.detect(batch)), np.unique(known)
                found = (one[np.isin(one.labels, classes)] if known else one for one in every)
                followed.tracks = self.linking.follow(found, footage.rate)
            elif tracker and footage.truth:
                path = footage.truth.path()
                first = int(np.isfinite(path[:, 0]).argmax())
                rest = tracker.follow(itertools.islice(frames, first, None), torch.from_numpy(path[first]).float())
                followed.tracks = Tracks.single(np.vstack([np.full((first, 4), np.nan), rest]))
        return followed

    def _frames(self, footage: Footage, shown: tuple[Display, Tensor] | None, record: Followed) -> Iterator[Tensor]:
        count = len(footage.frames)
        for at in range(count):
            if shown is None:
                frame = torch.from_numpy(footage.frames.image(at)).to(self.subject.device)
            else:
                view = shown[0].view(at)
                if not view.admits(frame := shown[0].painted(view, shown[1])):
                    raise StressmarkError(f"frame {at + 1} changed outside the screen, or left the range")
                record.share += view.share / count
                if view.is_open:
                    record.add_change(frame[:, *view.window] - view.clean[:, *view.window])
            record.film += [_preview(frame)] if at % preview_stride(count) == 0 else []
            yield frame

    def _defended(self, frames: Iterator[Tensor]) -> Iterator[Tensor]:
        if self.front is None:
            yield from frames
        while self.front and (segment := list(itertools.islice(frames, SEGMENT))):
            yield from self.front(torch.stack(segment)[None])[0]


@dataclass(frozen=True)
class FollowClean:
    model: Defended
    linking: ByteTrack
    seed: int

    def run(self, subject: Subject, inputs: Inputs, needed: Sequence[UnitOutput]) -> UnitOutput:
        following, followed, error = (
            Following(subject, self.model, self.linking, self.seed),
            Followed(),
            inputs.faults.get(0),
        )
        try:
            followed = followed if error else following.of(inputs.footage[0], inputs.rows[0])
        except Exception as fault:
            raise_if_halving_helps(fault)
            error = describe(fault)
        columns = {"tracks": pa.array([tracks_cell(followed.tracks)], TRACKS), "error": pa.array([error], pa.string())}
        table = pa.table(columns | {"film": pa.array([followed.film], pa.list_(pa.binary()))})
        notes = {"defense_seconds": following.front.seconds if following.front else 0.0}
        return UnitOutput(table, notes, Cost(forward=following.passes), whole=error == inputs.faults.get(0))


def preview_stride(frames: int) -> int:
    return -(-frames // PREVIEWS)


def _preview(frame: Tensor) -> bytes:
    picture, file = as_picture(frame.cpu().numpy()), io.BytesIO()
    picture.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    picture.save(file, "jpeg", quality=85)
    return file.getvalue()
