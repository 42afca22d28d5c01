"""What an attack on a detector wants of one image, and how far a list of detections meets that."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from stressmark.core.boxes import Boxes, Floats, overlaps

Kind = Literal["degrade", "vanish", "fabricate", "mislabel"]

IOU = 0.5
# A detection counts as one of the patch from this overlap on.
PATCH_IOU = 0.1
# The figures that each goal presses on, and that only a stronger attack could move.
AIMED_AT = {
    "degrade": ("map", "map_50", "map_75", "map_11_point", "true_positive_rate"),
    "vanish": ("disappearance_rate", "true_positive_rate"),
    "fabricate": ("hallucinations_per_image", "patch_ap", "target_success", "target_hit_rate"),
    "mislabel": ("misclassification_rate", "target_hit_rate"),
}


@dataclass(frozen=True)
class Aim:
    """`objects` are the true boxes, or without labels what the model saw before. `wanted` is a box to be made up.

    A detection counts as made if it scores above `threshold`.
    """

    kind: Kind
    objects: Boxes
    target: int | None = None
    wanted: Boxes | None = None
    threshold: float = 0.5

    @cached_property
    def victims(self) -> Boxes:
        """The objects that the attack works on."""
        spared = self.objects.crowd | (self.kind == "mislabel") & (self.objects.labels == self.target)
        return self.objects[~spared]

    def moved(self, scale: Floats, shift: Floats) -> "Aim":
        """Return the aim in an image whose point (x, y) has gone to `scale @ (x, y) + shift`."""

        def carried(boxes: Boxes) -> Boxes:
            ends = boxes.corners.reshape(-1, 2, 2) @ scale.T + shift
            return replace(boxes, corners=np.hstack([ends.min(1), ends.max(1)]))

        return replace(self, objects=carried(self.objects), wanted=self.wanted and carried(self.wanted))

    def hits(self, found: Boxes) -> int:
        """Count what the attack has to show: objects that are lost or misread, and boxes that are made up."""
        right, wrong, made_up = (scores > self.threshold for scores in self._scores(found))
        counts = {
            "degrade": (~right).sum() + made_up.sum(),
            "vanish": (~right & ~wrong).sum(),
            "fabricate": made_up.sum(),
            "mislabel": wrong.sum(),
        }
        return int(counts[self.kind])

    def is_met(self, found: Boxes) -> bool:
        """Say whether no attack could do more. Boxes that are made up anywhere have no such end."""
        if self.kind == "fabricate":
            return self.wanted is not None and self.hits(found) > 0
        if self.kind == "degrade":
            return len(self.victims) > 0 and not self._precision(found)
        return self.hits(found) == len(self.victims)

    def harm(self, found: Boxes) -> float:
        """Return a number by which the judge picks the worst of several outcomes for one image."""
        right, wrong, made_up = self._scores(found)
        if self.kind == "degrade":
            count = max(len(right), 1)
            return float(-self._precision(found) - right.sum() / count / 4 + np.sort(made_up)[-10:].sum() / 40)
        close = {
            "vanish": -np.maximum(right, wrong).sum(),
            "fabricate": made_up.sum(),
            "mislabel": (wrong - right).sum(),
        }
        return float(self.hits(found) + np.tanh(close[self.kind] / 100) / 2)

    def _scores(self, found: Boxes) -> tuple[Floats, Floats, Floats]:
        """Return each victim's best score as itself and as another class, and the scores of made-up boxes."""
        victims, as_wished = self.victims, (found.labels == self.target) | (self.target is None)
        on, same = overlaps(victims.corners, found.corners) > IOU, victims.labels[:, None] == found.labels
        right, wrong = ((found.scores * some).max(1, initial=0) for some in (on & same, on & ~same & as_wished))
        if self.wanted is not None:
            placed = as_wished & (overlaps(self.wanted.corners, found.corners) > PATCH_IOU).any(0)
            return right, wrong, found.scores[placed].max(initial=0, keepdims=True)
        return right, wrong, found.scores[as_wished & ~(overlaps(self.objects.corners, found.corners) > IOU).any(0)]

    def _precision(self, found: Boxes) -> float:
        """Return this image's own mean average precision."""
        victims, by_class = self.victims, []
        for label in np.unique(victims.labels):
            mine = found[found.labels == label]
            ranked = mine.corners[np.argsort(-mine.scores)]
            on = overlaps(victims.corners[victims.labels == label], ranked) >= IOU
            ranks = np.unique([row.argmax() + 1 for row in on if row.any()])
            by_class.append((np.arange(1, len(ranks) + 1) / np.maximum(ranks, 1)).sum() / len(on))
        return float(np.mean(by_class)) if by_class else 0.0
