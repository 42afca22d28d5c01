"""From a finished sweep to a unit's output: a row for each budget and sample, and a record for each budget."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from stressmark.attacks.judge import admitted
from stressmark.attacks.ledger import Ledger
from stressmark.attacks.threats.ball import Ball
from stressmark.attacks.threats.regions import as_png, window_of
from stressmark.core.packing import pack
from stressmark.core.probes import get_hub, get_probe
from stressmark.core.results import Cost
from stressmark.evaluations.blocks import Inputs
from stressmark.evaluations.evasion.frames import TOP, in_top_five
from stressmark.evaluations.evasion.outcomes import FRESH_DRAWS, Outcome, is_video, sizes_by_modality, table_of
from stressmark.evaluations.evasion.sweep import Sweep
from stressmark.evaluations.isolation import isolating
from stressmark.evaluations.replaying import Pair, replay
from stressmark.store.examples import Example, Values, encode_examples
from stressmark.store.units import UnitOutput

NO_EXAMPLE = -1
PICTURE_CHANNELS = (1, 2, 3, 4)

probe = get_probe("evasion")
BISECTIONS = 7


class Recorder:
    """`most_saved` is how many examples to try as 8-bit pictures, or None for all."""

    def __init__(self, sweep: Sweep, inputs: Inputs, most_saved: int | None, keep_scores: bool = False) -> None:
        self.keep_scores = keep_scores
        self.sweep, self.blank, self.inputs, self.most_saved = sweep, sweep.blank, inputs, most_saved
        self.found: list[list[Values]] = [[] for _ in inputs.rows]
        self.tables: dict[float | None, pa.Table] = {}
        self.records: dict[float | None, dict[str, Any]] = {}
        self._passes = 0
        self._smallest = self._distances(sweep.ledgers[None])
        is_patch = sweep.threat.region and sweep.threat.region.is_patch
        clean = attacked = self._outcome(self.blank.ledger)
        for eps in sorted(sweep.threat.budgets) or (None,):
            # The clean input and a smaller budget's example count here too. All meet the same draws.
            attacked = self._outcome(sweep.ledgers[eps]).or_worse(attacked)
            control = self._control(eps) if eps is not None and is_patch else None
            self._add(eps, clean, attacked := control.or_worse(attacked) if control else attacked, control)

    def output(self, keep: int | None) -> UnitOutput:
        """`keep` is how many examples to store. None stores every sample, which is what an export needs."""
        sweep, samples = self.sweep, zip(self.inputs.rows, self.inputs.values, self.found, strict=True)
        examples = [Example(row, clean, found) for row, clean, found in samples if found or keep is None][:keep]
        records = [self.records[eps] for eps in sweep.threat.entries]
        return UnitOutput(
            pa.concat_tables(self.tables[eps] for eps in sweep.threat.entries),
            notes={"budgets": records, "partial": sweep.cut_short},
            cost=sum((Cost(**record["cost"] | {"seconds": 0}) for record in records), Cost()),
            examples=encode_examples(examples) if examples else None,
            whole=not sweep.cut_short and not any(ledger.failed.any() for ledger in sweep.ledgers.values()),
        )

    def _add(self, eps: float | None, clean: Outcome, attacked: Outcome, control: Outcome | None) -> None:
        ledger, ball = self.sweep.ledgers[eps], self.blank.threat if eps is None else self.blank.threat.resized(eps)
        table = table_of(self.inputs, ball, ledger, clean, attacked)
        further = {
            "works_when_saved": pa.array(self._saved(ball, attacked.point, table["success"].to_numpy()), pa.bool_()),
            "smallest": pa.array(self._smallest.cpu().numpy()),
            "example": pa.array(self._filed(attacked.point), pa.int32()),
        }
        for name, sizes in sizes_by_modality(ball, attacked.point, self.sweep.threat.modalities).items():
            further[name] = pa.array(sizes.cpu().numpy())
        if self.inputs.targets:
            further["target"] = pa.array(self.inputs.targets, pa.int64())
        for name, outcome in (("clean_scores", clean), ("scores", attacked)) if self.keep_scores else ():
            further[name] = pa.array(list(outcome.scores.cpu().numpy()))
        if is_video(ball):
            further |= self._of_videos(clean, attacked, ledger)
        if control:
            further["control_share"] = pa.array(control.robust_share.cpu().numpy())
            further["control_goal_share"] = pa.array(control.goal_share.cpu().numpy())
            further["patch"] = pa.array(_patches(ball, attacked.point), pa.binary())
        self.tables[eps] = pa.table(dict(zip(table.column_names, table.columns, strict=True)) | further)
        # A survivor is stored as it was, but meters are to see how near the attack came.
        nearest = torch.where((attacked.goal_share > 0)[:, None], attacked.point, ledger.point)
        if get_hub().wants_replay():
            self._replay(ball, nearest, ledger, self.sweep.threat.entries.index(eps))
        forward, self._passes = int(ledger.forward.sum()) + self._passes, 0
        cost = Cost(seconds=self.sweep.seconds[eps], forward=forward, backward=int(ledger.backward.sum()))
        self.records[eps] = {"signals": dict(+ledger.signals), "cost": self.sweep.own_cost(eps, cost).model_dump()}
        self.records[eps]["restored"] = eps is not None and eps in self.sweep.restored
        with get_hub().within(budget=self.sweep.threat.entries.index(eps)):
            probe.update(index=self.inputs.rows, labels=ledger.goal.labels, clean_scores=clean.scores)
            probe.update(scores=attacked.scores)
            probe.update(ball.packing.unpack, examples=nearest)

    def _distances(self, ledger: Ledger) -> Tensor:
        """An attack goes on until a random model is nearly always wrong. Go back to where it is wrong half the time."""
        rows, distances = torch.where((ledger.distance > 0) & ~ledger.failed)[0], ledger.distance.clone()
        if self.blank.draws == 1 or not self.sweep.arm.minimal or not len(rows):
            return distances
        ball, goal, none = self.blank.threat.take(rows), ledger.goal.take(rows), ledger.failed[rows]
        change, share = ledger.point[rows] - ball.clean, ball.clean.new_ones(len(rows), 1)
        for step in range(BISECTIONS):
            points = ball.shown(ball.clean + share * change)
            outcome = Outcome.on_fresh_draws(
                self.blank.judged_model, ball, points, goal, none, self.blank.seed + step + 1
            )
            met = outcome.goal_share > 0.5
            distances[rows[met]] = ball.distance(points).minimum(distances[rows])[met]
            share = (share + torch.where(met, -1, 1)[:, None] / 2 ** (step + 1)).clamp(max=1)
        self._passes += BISECTIONS * FRESH_DRAWS * len(rows)
        return distances

    def _replay(self, ball: Ball, points: Tensor, ledger: Ledger, place: int) -> None:
        model, goal = self.blank.judged_model, ledger.goal
        targets = (
            [None] * len(points) if goal.target is None else torch.as_tensor(goal.target).expand(len(points)).tolist()
        )
        parts = self.inputs.rows, *map(ball.packing.unpack, (ball.clean, points)), goal.labels.tolist(), targets
        pairs = [Pair(*one) for *one, failed in zip(*parts, ledger.failed.tolist(), strict=True) if not failed]
        replay(
            pairs, lambda samples, _: model.scores(*pack(samples, points.device)).cpu().numpy(), place, model.batch_size
        )
        self._passes += 2 * len(pairs)

    def _of_videos(self, clean: Outcome, attacked: Outcome, ledger: Ledger) -> dict[str, pa.Array]:
        columns, model = {"frames": pa.array([len(video) for video in self.inputs.values])}, self.blank.judged_model
        # Votes and labels rank nothing below the winner.
        is_ranked = model.draws == 1 and not model.classifier.gives_labels
        if is_ranked and self.inputs.labels is not None and model.classifier.classes > TOP:
            before, after = (in_top_five(one.scores, ledger.goal.labels) for one in (clean, attacked))
            columns["clean_top5"] = pa.array(before.cpu().numpy())
            columns["adversarial_top5"] = pa.array((before & after & ~ledger.failed).cpu().numpy())
        return columns

    def _control(self, eps: float) -> Outcome:
        """Score a random patch under the same limits."""
        blank, ball = self.blank, self.blank.threat.resized(eps)
        streams, failed = blank.streams(torch.arange(len(ball.clean)), "control"), blank.ledger.failed
        points = admitted(ball, ball.shown(ball.anywhere(streams)))[1]
        if blank.draws > 1:
            self._passes += FRESH_DRAWS * int((~failed).sum())
            return Outcome.on_fresh_draws(
                blank.judged_model, ball, points, blank.goal, failed, blank.seed + blank.ids[0]
            )
        scores = torch.full_like(blank.clean_scores, torch.nan)

        def score(rows: Tensor) -> None:
            scores[rows] = blank.judged_model.scores(points[rows], ball.packing.take(rows))

        isolating(score, torch.where(~failed)[0])
        self._passes += int((~failed).sum())
        return Outcome.of(points, scores, blank.goal)

    def _outcome(self, ledger: Ledger) -> Outcome:
        blank = self.blank
        if blank.draws == 1:
            return Outcome.of(ledger.point, ledger.scores, ledger.goal)
        self._passes += FRESH_DRAWS * int((~blank.ledger.failed).sum())
        given = (blank.judged_model, blank.threat, ledger.point, ledger.goal, blank.ledger.failed)
        return Outcome.on_fresh_draws(*given, seed=blank.seed + blank.ids[0])

    def _saved(self, ball: Ball, points: Tensor, success: Any) -> list[bool | None]:
        """Say which examples meet the goal as the 8-bit pictures that an export writes, and None where not tried."""
        works: list[bool | None] = [None] * len(points)
        tried = torch.tensor(np.flatnonzero(success)[: self.most_saved], device=points.device)

        def try_out(some: Tensor) -> None:
            part, self._passes = ball.take(some), self._passes + len(some)
            scores = self.blank.judged_model.scores(part.rounded(points[some]), part.packing)
            for sample, met in zip(some.tolist(), self.blank.goal.take(some).met(scores).tolist(), strict=True):
                works[sample] = met

        if self.blank.draws == 1 and all(map(is_picture, ball.packing.shapes)):
            isolating(try_out, tried)
        return works

    def _filed(self, points: Tensor) -> list[int]:
        """Add each changed point to its sample's examples, unless it is the last of them, and return its place."""
        ball, places = self.blank.threat, []
        changed = (points != ball.clean).any(1).tolist()
        for examples, point, is_changed in zip(self.found, ball.packing.unpack(points.cpu()), changed, strict=True):
            if is_changed and not (examples and np.array_equal(examples[-1], point.numpy())):
                examples.append(point.numpy())
            places.append(len(examples) - 1 if is_changed else NO_EXAMPLE)
        return places


def _patches(ball: Ball, points: Tensor) -> list[bytes | None]:
    """Return the changed patches as pictures, of a video its first frame. Each channel is shown over its own range."""
    if ball.free is None:
        return [None] * len(points)
    floor, ceiling = ball.domain.box(ball.clean)
    shares, changed = (points - floor) / (ceiling - floor).clamp(min=1e-30), (points != ball.clean).any(1).tolist()
    pictures: list[bytes | None] = []
    for image, free, is_changed in zip(*map(ball.packing.unpack, (shares, ball.free)), changed, strict=True):
        image, free = (image[0], free[0]) if image.ndim == 4 else (image, free)
        window = window_of(area := free.any(0))
        pictures.append(as_png(image[free.any(2).any(1)][:, *window], area[window]) if is_changed else None)
    return pictures


def is_picture(shape: tuple[int, ...]) -> bool:
    """A video counts, as a picture for each frame."""
    return len(shape) >= 3 and shape[-3] in PICTURE_CHANNELS
