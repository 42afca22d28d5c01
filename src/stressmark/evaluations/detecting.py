"""The detections that figures are made of: from the user's own model, behind its defence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from stressmark.core.boxes import Annotation, Boxes, overlaps
from stressmark.core.plurals import agreeing, counted
from stressmark.core.results import Cost, Finding, note, warning
from stressmark.core.seeds import seeded_globals
from stressmark.evaluations.blocks import Inputs
from stressmark.evaluations.clean import Defended
from stressmark.evaluations.isolation import isolating
from stressmark.evaluations.subject import Subject
from stressmark.store.boxes import BOXES, boxes_in
from stressmark.store.tables import Columns
from stressmark.store.units import UnitOutput
from stressmark.tasks.detection.figures import about_rare_classes

CLEAR_SCORE, SCORE_SLACK = 0.1, 0.02
UNLABELLED = note(
    "unlabelled",
    "The objects have no labels, so the model's confident detections on the clean images stand in for them. The "
    "figures show how far its answers move, and not how right they are.",
)


class Looking:
    """A random model gets one draw for each image, which depends on the `purpose`, and not on the image's version."""

    def __init__(self, subject: Subject, model: Defended, seed: int) -> None:
        assert subject.model.detector is not None
        self.detector, self.front, self.seed = subject.model.detector, model.front(subject), seed
        self.random, self.passes = model.draws > 1, 0
        self.batch_size = 1 if self.random else subject.original.batch_size

    def at(self, images: Sequence[Tensor], rows: Sequence[int], purpose: str = "figures") -> list[Boxes | str]:
        """Return each image's detections, or the error that it raised."""
        found: dict[int, Boxes | str] = {}

        def look(places: Tensor) -> None:
            with torch.no_grad(), seeded_globals(self.seed, purpose, rows[int(places[0])]):
                shown = [self.front(images[at][None])[0] if self.front else images[at] for at in places.tolist()]
                found.update(zip(places.tolist(), self.detector.detect(shown), strict=True))

        for places in torch.arange(len(images)).split(self.batch_size):
            found.update(isolating(look, places))
        self.passes += len(images)
        return [found[at] for at in range(len(images))]


@dataclass(frozen=True)
class DetectClean:
    model: Defended
    seed: int

    def run(self, subject: Subject, inputs: Inputs, needed: Sequence[UnitOutput]) -> UnitOutput:
        looking = Looking(subject, self.model, self.seed)
        found = looking.at([torch.from_numpy(one).to(subject.device) for one in inputs.values], inputs.rows)
        notes = {"defense_seconds": looking.front.seconds if looking.front else 0.0}
        table = pa.table({"boxes": boxes_column(found), "error": errors_column(found)})
        return UnitOutput(table, notes, Cost(forward=looking.passes), whole=table["error"].null_count == len(found))


def truth_of(annotation: Annotation | None, clean: Boxes, threshold: float) -> Boxes:
    """Without labels, what the model sees on the clean image stands in for the truth."""
    if annotation and annotation.complete:
        return annotation.boxes
    seen = clean[clean.scores > threshold]
    return Boxes.of(seen.corners, seen.labels)


def scenes_in(samples: Columns) -> list[str] | None:
    """Return the groups of images that an interval must keep together, if any images share a scene."""
    return [one or f"image {at}" for at, one in enumerate(samples["scene"])] if any(samples["scene"]) else None


def about_truth(samples: Columns) -> list[Finding]:
    truths = [*map(boxes_in, samples["truth"])]
    if samples["labelled"].all():
        return about_rare_classes(truths)
    unknown = (~samples["labelled"] & ~samples["evaluated"] & np.array([not len(one) for one in truths])).sum()
    message = (
        f"{counted(unknown, 'image')} that could not be evaluated {agreeing(unknown, 'has', 'have')} no known objects "
        "to miss, so mAP is after all that of the others, may be too high, and meets no requirement. Give labels, or "
        "mend the cause."
    )
    return [UNLABELLED, *[warning("objects_unknown", message)] * bool(unknown)]


def unlike_detections(recorded: Boxes, found: Boxes | str) -> bool:
    """Say whether they differ by more than round-off, which moves scores a little and can swap boxes that overlap."""

    def lacking(some: Boxes, others: Boxes) -> bool:
        some = some[some.scores > max(CLEAR_SCORE, SCORE_SLACK + others.scores.min(initial=1) * (len(others) >= 100))]
        alike = (some.labels[:, None] == others.labels) & (np.abs(some.scores[:, None] - others.scores) <= SCORE_SLACK)
        near = (overlaps(some.corners, others.corners) > 0.3) | np.isclose(
            some.corners[:, None], others.corners, atol=1
        ).all(2)
        return not (alike & near).any(1).all()

    return isinstance(found, str) or lacking(recorded, found) or lacking(found, recorded)


def boxes_column(found: Sequence[Boxes | str | None]) -> pa.Array:
    return pa.array([one.listed() if isinstance(one, Boxes) else None for one in found], BOXES)


def errors_column(found: Sequence[Boxes | str]) -> pa.Array:
    return pa.array([one if isinstance(one, str) else None for one in found], pa.string())
