"""An attack's view of a block of clips at one budget, and its way to the judge."""

import operator
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stressmark.attacks.access import Access
from stressmark.attacks.judge import admitted
from stressmark.attacks.optimisers.ascent import Ascent
from stressmark.attacks.optimisers.loop import Columns, Ending, ascend
from stressmark.attacks.optimisers.rules import Rule
from stressmark.attacks.queries.moves import full_noise
from stressmark.attacks.speech.listener import Listener
from stressmark.attacks.threats.ball import Ball
from stressmark.core.checkpoints import next_bookmark
from stressmark.core.seeds import seeded_globals, stream
from stressmark.data.audio import FULL_SCALE
from stressmark.models.prepared.packed_layers import PackedLayers
from stressmark.tasks.transcription.goal import Aim

LEVEL = 1 / FULL_SCALE
FIRST_BOUND = 2000 * LEVEL
# A share of the budget. Over a tenth of it, the loss of wav2vec2 hardly follows its gradient.
PROBING_STEP = 0.02


@dataclass
class Standing:
    """One clip's best point so far, with a transcript for each draw, and what was spent on it."""

    point: Tensor
    texts: list[str]
    attack: str | None = None
    forward: int = 0
    backward: int = 0
    queries: int = 0
    seconds: float = 0.0
    invalid: int = 0
    climbed: bool = False
    guided: bool = False
    spoiled: bool = False
    # Whether an ascent that left the clip standing did more for its goal than noise does. None if there was none.
    ahead: bool | None = None
    # Whether the loss rose along the gradient, where that was tried.
    sloped: bool = True
    # How far the change lies above the masking threshold, before and after an attack worked on that.
    audibility: list[float] = field(default_factory=list)

    @property
    def blind(self) -> bool:
        return self.climbed and not self.guided

    def carried(self) -> "Standing":
        """Return the standing that a larger budget starts from, on which nothing is spent yet."""
        return replace(self, forward=0, backward=0, queries=0, seconds=0.0, invalid=0)

    def add_costs(self, other: "Standing") -> None:
        for name in ("forward", "backward", "queries", "seconds", "invalid"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.climbed, self.guided, self.spoiled = other.climbed, other.guided, other.spoiled


@dataclass
class Attempt:
    """`model` is the user's own, which judges. `attacked` is the one whose gradients the attacker has, if any.

    With `quietest`, a smaller success is better than one with more errors.
    """

    model: Listener
    attacked: Listener | None
    threat: Ball
    standings: list[Standing]
    ids: Sequence[int]
    seed: int
    rate: int
    access: Access
    quietest: bool = False
    name: str = ""

    @property
    def aims(self) -> Sequence[Aim]:
        return self.model.aims

    @property
    def targeted(self) -> bool:
        return self.aims[0].targeted

    @property
    def transferring(self) -> bool:
        return self.access.knowledge == "transfer"

    @property
    def first_bound(self) -> float:
        """Where a shrinking bound starts: at the budget, or with none, where Carlini and Wagner's does."""
        return self.threat.eps if self.threat.eps < self.threat.domain.width else FIRST_BOUND

    def take(self, rows: Tensor) -> "Attempt":
        """Return the attempt on some of the clips. It shares their standings."""
        chosen = rows.tolist()
        return replace(
            self,
            model=self.model.take(rows),
            attacked=self.attacked and self.attacked.take(rows),
            threat=self.threat.take(rows),
            standings=[self.standings[at] for at in chosen],
            ids=[self.ids[at] for at in chosen],
        )

    def where(self, *, met: bool) -> Tensor:
        pairs = zip(self.aims, self.standings, strict=True)
        rows = [at for at, (aim, one) in enumerate(pairs) if all(map(aim.met, one.texts)) == met]
        return torch.tensor(rows, dtype=torch.long, device=self.threat.clean.device)

    def points(self) -> Tensor:
        return torch.stack([one.point for one in self.standings])

    def streams(self, *names: int | str) -> list[np.random.Generator]:
        return [stream(self.seed, *names, row) for row in self.ids]

    def climb(
        self, rule: Rule, start: Tensor | None = None, *, threat: Ball | None = None, early: bool = True, **hearing: Any
    ) -> Ascent:
        """Run the loop. A target ends it where one success is all that counts. `hearing` changes the listener."""
        assert self.attacked is not None
        listener, threat = (
            replace(self.attacked, confirming=self.targeted or self.quietest, **hearing),
            threat or self.threat,
        )
        early = early and self.targeted and not (self.quietest or self.transferring or listener.repeats > 1)
        ending = Ending(early, 0.0 if self.quietest else None, deadline=self.access.deadline, blind=rule.steps == 1)
        start = threat.clean if start is None else start
        found = ascend(listener, Columns(), threat, start, rule, ending, bookmark=next_bookmark())
        counts = (part.tolist() for part in (found.forward, found.backward, found.guided, found.spoiled))
        for one, forward, backward, guided, spoiled in zip(self.standings, *counts, strict=True):
            one.forward, one.backward = (
                one.forward + forward * listener.repeats,
                one.backward + backward * listener.repeats,
            )
            one.climbed, one.guided, one.spoiled = True, one.guided or guided, one.spoiled or spoiled
        return found

    def compare_with_noise(self, points: Tensor, **hearing: Any) -> None:
        """Check the gradient on the clips that still stand: `points` must beat noise, under the same draws."""
        if self.attacked is None or not len(rows := self.where(met=False)):
            return
        standing, values = self.take(rows), list[Tensor]()
        listener, threat = replace(self.attacked.take(rows), **hearing), standing.threat
        for some in (points[rows], threat.shown(full_noise(threat, standing.streams("control")))):
            with seeded_globals(self.seed, "comparing"):
                values.append(listener.scores(some, threat.packing)[:, 0])
        moved = (points[rows] != threat.clean).any(1)
        for one, ahead in zip(standing.standings, (moved & (values[0] > values[1])).tolist(), strict=True):
            one.forward, one.ahead = one.forward + 2 * listener.repeats, one.ahead or ahead

    def check_slope(self, **hearing: Any) -> None:
        """Check the gradient on the clips that have an error: a short step along it must beat one against it.

        The best of many useless steps finds a wrong word too, and beats one draw of noise. A useless gradient
        fails on half of the clips. That of a defence is only an estimate, and is not held to so short a step.
        """
        if self.attacked is None or self.attacked.front or not len(rows := self.where(met=True)):
            return
        broken, listener = self.take(rows), replace(self.attacked.take(rows), layers=PackedLayers(), **hearing)
        threat, values = broken.threat, list[Tensor]()
        with seeded_globals(self.seed, "comparing"):
            gradient = listener.gradients(threat.clean, threat.packing, lambda scores, _: scores[:, 0])[1]
        step = PROBING_STEP * threat.eps * threat.steepest(gradient.nan_to_num(0.0, 0.0, 0.0))
        for points in (threat.clean + step, threat.clean - step):
            with seeded_globals(self.seed, "comparing"):
                values.append(listener.scores(threat.project(points), threat.packing)[:, 0])
        for one, rises in zip(broken.standings, (values[0] >= values[1]).tolist(), strict=True):
            one.forward, one.backward = one.forward + 3 * listener.repeats, one.backward + listener.repeats
            one.sloped = rises

    def propose(self, points: Tensor, *, preferred: bool = False, ties: bool = True) -> Tensor:
        """Have the judge decide on a point for each clip, and say which became the best.

        One that is `preferred` needs only to meet the goal as often as the best so far.
        Without `ties`, a point must do better than that.
        """
        valid, points = admitted(self.threat, points)
        distances = torch.stack([self.threat.distance(some) for some in (points, self.points())], 1).tolist()
        kept, clips = list[bool](), self.threat.packing.unpack(points)
        for at, (one, aim, (new, old)) in enumerate(zip(self.standings, self.aims, distances, strict=True)):
            one.invalid += not valid[at]
            is_new = bool(valid[at]) and not torch.equal(points[at], one.point)
            texts = transcripts(self.model, clips[at]) if is_new else []
            one.forward += len(texts)
            # A miss is recorded too, as the published tables do, though the clean clip may be nearer to the phrase.
            compared = 1 if preferred or (aim.targeted and one.attack is None) else None
            merits = (self._merit(aim, *pair)[:compared] for pair in ((texts, new), (one.texts, old)))
            kept.append(is_new and (operator.ge if ties else operator.gt)(*merits))
            if kept[-1]:
                one.point, one.texts, one.attack = points[at], texts, self.name
        return torch.tensor(kept, device=points.device)

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Share out the time among the clips, by the passes that each has had and by its length."""
        started, before = time.perf_counter(), [one.forward + one.backward for one in self.standings]
        yield
        passes = np.array([one.forward + one.backward for one in self.standings]) - before
        work = passes * self.threat.packing.sizes().cpu().numpy() + 1e-9
        for one, share in zip(self.standings, work / work.sum(), strict=True):
            one.seconds += float(share * (time.perf_counter() - started))

    def _merit(self, aim: Aim, texts: Sequence[str], distance: float) -> tuple[float, ...]:
        share = fmean(map(aim.met, texts))
        return share, -distance if self.quietest and share else 0, fmean(map(aim.lead, texts))


def transcripts(model: Listener, clip: Tensor) -> list[str]:
    """Ask the user's own model about one clip alone, once for each draw."""
    with torch.no_grad():
        played = (model.front(clip[None])[0] if model.front else clip for _ in range(model.repeats))
        return [model.recogniser.transcribe(one).text for one in played]
