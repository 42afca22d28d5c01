"""Checks stored evasion results against their own tables, and against the model. Nothing is attacked."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from torch import Tensor

from stressmark.attacks.threats.ball import Ball
from stressmark.attacks.threats.domain import Domain
from stressmark.core.packing import pack
from stressmark.core.results import Entry
from stressmark.core.scores import scale_of
from stressmark.evaluations.evasion.arms import Threat
from stressmark.evaluations.evasion.figures import Tally
from stressmark.evaluations.evasion.frames import in_top_five
from stressmark.evaluations.evasion.outcomes import FRESH_DRAWS, Outcome, sizes_of
from stressmark.evaluations.evasion.patching import region_in
from stressmark.evaluations.evasion.recording import NO_EXAMPLE
from stressmark.evaluations.rechecking import BORDERLINE, unlike_answers, unlike_figures
from stressmark.models.prepared.engine import Engine
from stressmark.store.examples import Example
from stressmark.store.tables import Columns
from stressmark.tasks.classification.goal import Goal

# Two sets of a random model's draws differ by chance unless they are less likely than this.
CHANCE = 1e-7


def threat_in(entry: Entry) -> Threat:
    threat = entry.details["threat"]
    ranges = threat["ranges"] and tuple((low, high) for low, high in threat["ranges"])
    grid = threat["quantized"], threat.get("levels", Domain.levels)
    domain = Domain(threat["low"], threat["high"], ranges, tuple(threat["frozen"]), *grid)
    relative = threat.get("relative")
    return Threat(
        "l2" if relative else threat["norm"],
        (),
        domain,
        threat.get("target"),
        relative,
        region_in(threat.get("region")),
        flicker=threat.get("flicker", False),
    )


def altered_figures(entry: Entry, samples: Columns) -> Iterator[str]:
    """Yield each figure that does not follow from the per-sample table."""
    threat, details = entry.details["threat"], entry.details
    facts = (
        entry.data["labelled"],
        not threat["random"] and all(finding.code != "batch_dependent" for finding in entry.findings),
        details["accuracy_by_budget"] is not None,
        details["class_names"],
        details.get("any_distance", False),
    )
    tally = Tally(samples, threat["eps"], threat["target"], *facts)
    metrics = tally.metrics()
    if "certified_accuracy" in entry.metrics and "smoothed_accuracy" in metrics:
        # An older run without a budget has this for a radius of 0.
        metrics.setdefault("certified_accuracy", metrics["smoothed_accuracy"])
    own_task: dict[str, Any] = {"per_class": []} if details.get("task") == "own" else {}
    yield from unlike_figures(entry, samples, metrics, tally.details() | own_task)
    yield from altered_conditions(entry)
    if not threat["random"]:
        yield from _contradictions(samples, samples.get("target", threat["target"]), entry.data["labelled"])


def altered_conditions(entry: Entry) -> Iterator[str]:
    threat, details = entry.details["threat"], entry.details
    asked = entry.settings["eps"] if isinstance(entry.settings["eps"], list) else [entry.settings["eps"]]
    if entry.variant["eps"] != threat["eps"] or threat["eps"] not in asked or entry.settings["norm"] != threat["norm"]:
        yield "the stated budget or norm is not the one that was attacked"
    if entry.variant.get("defense") != (details["defense"] or {}).get("name"):
        yield "the stated defence is not the one that was attacked"


def alike_by_chance(fresh: Any, stored: Any) -> Any:
    """Say where two shares of a random model's draws may be of one input."""
    now, then = (np.round(FRESH_DRAWS * share) for share in (fresh, stored))
    return scipy.stats.hypergeom.cdf(np.minimum(now, then), 2 * FRESH_DRAWS, now + then, FRESH_DRAWS) > CHANCE


def _contradictions(samples: Columns, target: Any, labelled: bool) -> Iterator[str]:
    labels = samples["label"] if labelled else samples["clean_prediction"]
    before, after = (
        (answer != labels if target is None else answer == target)
        for answer in (samples["clean_prediction"], samples["prediction"])
    )
    correct, robust = samples["clean_prediction"] == labels, samples["evaluated"] & (samples["prediction"] == labels)
    implied = {"correct": correct, "clean_share": correct, "robust": robust, "robust_share": robust}
    for name, column in (implied | {"goal_share": after, "success": after & ~before}).items():
        if (wrong := (samples[name] != column) & samples["evaluated"]).any():
            yield f"sample {samples['id'][wrong][0]}: {name} contradicts its predictions"


@dataclass
class Rejudging:
    """Takes one entry's stored samples, a batch at a time. `counts` has how many `samples` and `examples` it saw.

    `truth` is by row in the data, for a task of the user's own.
    """

    entry: Entry
    samples: Columns
    model: Engine
    truth: Mapping[int, NDArray[Any]]
    altered: list[str] = field(default_factory=list)
    borderline: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def take(self, examples: Sequence[Example], device: torch.device) -> None:
        rows = np.searchsorted(self.samples["index"], [example.index for example in examples])
        kept = [(row, one) for row, one in zip(rows, examples, strict=True) if self._is_listed(row, one)]
        if not kept:
            return
        rows, examples = np.array([row for row, _ in kept]), [one for _, one in kept]
        places = self.samples["example"][rows]
        ball, points = self._packed(examples, places, device)
        self.counts.update(samples=len(rows), examples=int((places != NO_EXAMPLE).sum()))
        self._note(rows, ~(valid := ball.contains(points)), "its example is beyond the budget or the range")
        points = torch.where(valid[:, None], points, ball.clean)
        for name, size in sizes_of(ball, points).items():
            differs = ~torch.isclose(size, self._column(name, rows, size), rtol=1e-4, atol=1e-6, equal_nan=True)
            self._note(rows, differs & valid, f"its example's {name} is not the recorded one")
        self._compare(rows, ball, ball.clean, "clean_prediction", "clean_share")
        self._compare(rows, ball, points, "prediction", "robust_share")
        for place in range(max(len(one.changed) for one in examples) if self.model.draws == 1 else 0):
            self._look_for_hidden(rows, examples, place, device)

    def _is_listed(self, row: int, example: Example) -> bool:
        index = self.samples["index"]
        if row >= len(index) or index[row] != example.index or self.samples["example"][row] >= len(example.changed):
            self.altered.append(f"the stored sample at row {example.index} does not match the table")
            return False
        return bool(self.samples["evaluated"][row])

    def _packed(self, examples: Sequence[Example], places: Any, device: torch.device) -> tuple[Ball, Tensor]:
        chosen = [
            one.clean if place == NO_EXAMPLE else one.changed[place]
            for one, place in zip(examples, places, strict=True)
        ]
        clean, packing = pack([torch.tensor(one.clean) for one in examples], device)
        if self.truth:
            truth = np.stack([self.truth[one.index] for one in examples])
            packing = replace(packing, truth=torch.tensor(truth, device=device))
        ball = threat_in(self.entry).ball(
            clean, packing, self.entry.details["threat"]["eps"], [one.index for one in examples]
        )
        return ball, pack([torch.tensor(values) for values in chosen], device)[0]

    def _goal(self, rows: Any, like: Tensor) -> Goal:
        return Goal(self._column("label" if self.entry.data["labelled"] else "clean_prediction", rows, like))

    def _compare(self, rows: Any, ball: Ball, points: Tensor, answer: str, share: str) -> None:
        what = "on the clean input" if answer == "clean_prediction" else "on its example"
        if self.model.draws > 1:
            goal = self._goal(rows, points)
            fresh = (
                Outcome.on_fresh_draws(self.model, ball, points, goal, goal.labels < 0, int(rows[0]))
                .robust_share.cpu()
                .numpy()
            )
            stored = self.samples[share][rows]
            differs, near = torch.tensor((fresh > 0.5) != (stored > 0.5)), torch.tensor(alike_by_chance(fresh, stored))
            if not self.entry.data["labelled"]:
                # The shares are then those of an answer that most draws did not give, and which is not recorded.
                near |= torch.tensor(np.maximum(stored, self.samples["clean_share"][rows]) <= 0.5)
        else:
            scores = self.model.scores(points, ball.packing)
            differs, near = unlike_answers(scores, self._column(answer, rows, points))
            if (top := "clean_top5" if answer == "clean_prediction" else "adversarial_top5") in self.samples:
                labels, slack = self._goal(rows, points).labels, BORDERLINE * scale_of(scores)[:, None]
                inside = in_top_five(scores.scatter_add(1, labels[:, None], slack), labels)
                self._note(rows, self._column(top, rows, points) & ~inside, f"its label is not in the top five {what}")
        self._note(rows, differs & ~near, f"the model's answer {what} is not the recorded one")
        self.borderline += [
            f"sample {name}: the answer {what} is on the boundary" for name in self._ids(rows, differs & near)
        ]

    def _look_for_hidden(self, rows: Any, examples: Sequence[Example], place: int, device: torch.device) -> None:
        """A sample that is recorded as robust must have no stored example within the budget."""
        hiding = [
            at for at, one in enumerate(examples) if place < len(one.changed) and self.samples["robust"][rows[at]]
        ]
        if not hiding:
            return
        rows = rows[hiding]
        ball, points = self._packed([examples[at] for at in hiding], [place] * len(hiding), device)
        if len(inside := torch.where(ball.contains(points))[0]):
            scores, rows = self.model.scores(points[inside], ball.packing.take(inside)), rows[inside.cpu().numpy()]
            works = self._goal(rows, points).lead(scores) > BORDERLINE * scale_of(scores)
            self._note(rows, works, "it is recorded as robust, but a stored example breaks it")

    def _column(self, name: str, rows: Any, like: Tensor) -> Tensor:
        return torch.tensor(self.samples[name][rows], device=like.device)

    def _ids(self, rows: Any, marked: Tensor) -> list[str]:
        return list(self.samples["id"][rows[marked.cpu().numpy()]])

    def _note(self, rows: Any, marked: Tensor, fault: str) -> None:
        self.altered += [f"sample {name}: {fault}" for name in self._ids(rows, marked)]
