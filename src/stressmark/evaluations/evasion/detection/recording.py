"""What is kept of an attack on each image."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from stressmark.attacks.detection.watcher import Scene
from stressmark.attacks.threats.canvas import View
from stressmark.core.boxes import Boxes
from stressmark.evaluations.evasion.detection.scenes import Image
from stressmark.evaluations.evasion.recording import NO_EXAMPLE
from stressmark.store.boxes import BOXES
from stressmark.store.examples import Values

CONTROL = "control"
SIZES = ("l0", "l1", "l2", "linf", "depth_metres")
MARKS = ("success", "goal_met", "attacked", "guided", "beat_control")
SCHEMA = pa.schema(
    {
        "index": pa.int64(),
        **dict.fromkeys(("id", "scene", "attack", "error"), pa.string()),
        **dict.fromkeys(("evaluated", "labelled", *MARKS), pa.bool_()),
        **dict.fromkeys(("truth", "wanted", "clean", "adversarial", "control"), BOXES),
        **dict.fromkeys((*SIZES, "patch_share", "allowed_metres"), pa.float64()),
        **dict.fromkeys(("forward", "backward", "example"), pa.int64()),
        "outline": pa.list_(pa.list_(pa.float64())),
        # The values that were free to change, one bit each. It is empty where all were.
        "mask": pa.binary(),
        "patch": pa.binary(),
    }
)


@dataclass(frozen=True)
class Outcome:
    """A proposal that the judge admitted: its views, and what the model found in them. No `name` is no change."""

    name: str | None
    point: Tensor
    images: list[Tensor]
    found: list[Boxes]


@dataclass
class Standing:
    """A scene at one budget. It is `guided` if an attack had a gradient, and `ahead` if that beat chance."""

    places: list[int]
    scene: Scene
    best: Outcome | None
    control: Outcome | None = None
    guided: bool = False
    ahead: bool = False
    forward: int = 0
    backward: int = 0

    def offer(self, outcome: Outcome) -> None:
        """An attack wins a tie, and the control does not."""
        gain = self._harm(outcome) - self._harm(self.best) if self.best else math.inf
        if gain > 0 or (gain == 0 and outcome.name != CONTROL):
            self.best = outcome

    def _harm(self, outcome: Outcome) -> float:
        return sum(aim.harm(found) for aim, found in zip(self.scene.aims, outcome.found, strict=True))


def row_of(image: Image, seen: tuple[Standing, int] | None, examples: list[Values]) -> dict[str, Any]:
    """A changed image is added to `examples`. One that could not be evaluated has no detections under attack."""
    aim, row = image.aim, _unattacked(image)
    if image.error:
        return row
    if seen is None:
        return row | {"adversarial": row["clean"], "control": row["clean"], **dict.fromkeys(SIZES, 0.0)}
    (standing, view), canvas = seen, seen[0].scene.canvas
    assert standing.best is not None
    assert standing.control is not None
    best, found = standing.best, standing.best.found[view]
    if not torch.equal(best.images[view], image.clean):
        if not (examples and np.array_equal(examples[-1], best.images[view].cpu().numpy())):
            examples.append(best.images[view].cpu().numpy())
        row |= {"example": len(examples) - 1, "attack": best.name, "success": aim.hits(found) > aim.hits(image.before)}
        row["patch"] = canvas.picture(best.point) if image.is_patch and not view else None
    has_work = aim.kind in ("degrade", "fabricate") or aim.hits(image.before) < len(aim.victims)
    row |= {"attacked": bool(standing.backward) and has_work, "guided": standing.guided, "beat_control": standing.ahead}
    row |= {"adversarial": found.listed(), "control": standing.control.found[view].listed()}
    row |= {"goal_met": aim.is_met(found), "forward": standing.forward, "backward": standing.backward}
    return row | sizes(canvas.views[view], best.images[view])


def _unattacked(image: Image) -> dict[str, Any]:
    wanted, outline = image.aim.wanted, image.outline()
    return {
        **dict.fromkeys(MARKS, False),
        "index": image.row,
        "id": image.id,
        "scene": image.scene,
        "error": image.error,
        "evaluated": not image.error,
        "labelled": image.labelled,
        "truth": image.truth.listed(),
        "wanted": None if wanted is None else wanted.listed(),
        "clean": image.before.listed(),
        "allowed_metres": image.metres,
        "outline": None if outline is None else outline.tolist(),
        "mask": None if image.free.all() else np.packbits(image.free.cpu().numpy()).tobytes(),
        "patch_share": image.view(0).share if image.is_patch else None,
        "example": NO_EXAMPLE,
        "forward": 0,
        "backward": 0,
    }


def sizes(view: View, image: Tensor) -> dict[str, float]:
    """Norms are of the channels that are not depth, which is measured in metres."""
    change = (image - view.clean)[: view.colours].flatten().double()
    orders = {"l0": 0, "l1": 1, "l2": 2, "linf": torch.inf}
    norms = {
        name: float(torch.linalg.vector_norm(change, order)) if len(change) else 0.0 for name, order in orders.items()
    }
    return norms | {"depth_metres": float(view.depth.moved(image[-3:, *view.window]).max()) if view.depth else 0.0}
