"""What the gradient loop raises for each goal, from a detector's candidates.

A training loss keeps rising on an object that is lost already, and spends little on the scores that decide mAP. These
terms work on log-odds, so a confident detection keeps its gradient, and each term ends once its part is done.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stressmark.core.boxes import Boxes
from stressmark.models.detection.detector import IMPOSSIBLE, Candidates
from stressmark.tasks.detection.goal import Aim

# In log-odds. To count, a box need only pass 0, but to lower mAP it must outrank right ones of 99.99%.
LOST, MADE, OUTRANKING = -4.0, 2.0, 12.0
# How sharply overlap decides whether a candidate is on an object.
SHARPNESS = 25.0
MOST_WEIGHED, MOST_NEAR = 600, 40
# So many wrong boxes are raised, with this weight beside the right ones that are pressed down.
WRONG_BOXES, WRONG_WEIGHT = 20, 0.6


def value(aim: Aim, found: Candidates) -> Tensor:
    victims = aim.victims
    labels = torch.tensor(victims.labels, device=found.odds.device)
    corners, odds = _weighed(found, near(aim, found.odds), max([*victims.labels.tolist(), aim.target or 0]) + 1)
    if not len(odds):
        return odds.sum()
    if aim.kind == "fabricate" or (aim.kind == "degrade" and not len(victims)):
        return _fabricated(aim, corners, odds)
    if not len(victims):
        return 0 * odds.sum()
    overlap, cut = iou(corners, corners.new_tensor(victims.corners)), _cut(aim)
    on = functional.logsigmoid(SHARPNESS * (overlap - 0.45)) + 2 * (overlap - 0.5)
    if aim.kind == "vanish":
        return _counted(cut - (odds.logsumexp(1, keepdim=True) + on).logsumexp(0))
    if aim.kind == "degrade":
        held = functional.softplus((odds[:, labels] + on).logsumexp(0) - LOST).mean()
        return WRONG_WEIGHT * _outranking(corners, odds, labels, overlap) - held
    is_own = functional.one_hot(labels, odds.shape[1]).bool()
    rivals = odds[:, None].masked_fill(is_own, IMPOSSIBLE).amax(2) if aim.target is None else odds[:, aim.target, None]
    return _counted((rivals + on).logsumexp(0) - cut - 1)


def near(aim: Aim, like: Tensor) -> Tensor:
    """Return the corners at which the objective needs candidates."""
    return like.new_tensor((aim.victims if aim.wanted is None else aim.wanted).corners, dtype=torch.float32)


def taught(aim: Aim, classes: range, sides: tuple[int, ...]) -> tuple[Boxes, int]:
    """For a detector that gives only its training loss: return the boxes to ask that of, and 1 to raise it or -1."""
    victims = aim.victims
    if aim.kind in ("degrade", "vanish"):
        return (aim.objects, 1) if aim.kind == "degrade" else (Boxes.of(), -1)
    if aim.kind == "mislabel":
        following = classes.start + (victims.labels + 1 - classes.start) % len(classes)
        return replace(victims, labels=following if aim.target is None else 0 * following + aim.target), -1
    cells = np.array([[x, y, x + 1, y + 1] for x in range(4) for y in range(4)]) / 4 * np.tile(sides[::-1], 2)
    labels = np.resize(classes if aim.target is None else aim.target, len(cells))
    return aim.objects + (aim.wanted or Boxes.of(cells, labels)), -1


def iou(first: Tensor, second: Tensor) -> Tensor:
    sides = first[:, None, 2:].minimum(second[:, 2:]) - first[:, None, :2].maximum(second[:, :2])
    shared, (own, theirs) = _area(sides), (_area(boxes[:, 2:] - boxes[:, :2]) for boxes in (first, second))
    return shared / (own[:, None] + theirs - shared).clamp(min=1e-6)


def _cut(aim: Aim) -> float:
    return math.log(aim.threshold / (1 - aim.threshold))


def _area(sides: Tensor) -> Tensor:
    width, height = sides.clamp(min=0).unbind(-1)
    return width * height


def _weighed(found: Candidates, wanted: Tensor, classes: int) -> Candidates:
    """Of many candidates keep the likeliest, and those nearest to each box that matters."""
    corners, odds = (
        found.corners,
        functional.pad(found.odds, (0, max(classes - found.odds.shape[1], 0)), value=IMPOSSIBLE),
    )
    if len(odds) <= MOST_WEIGHED:
        return Candidates(corners, odds)
    with torch.no_grad():
        best = odds.amax(1)
        close = (best[:, None] + SHARPNESS * iou(corners, wanted).clamp(max=0.5)).topk(MOST_NEAR, dim=0).indices
        kept = torch.cat([best.topk(MOST_WEIGHED).indices, close.flatten()]).unique()
    return Candidates(corners[kept], odds[kept])


def _outranking(corners: Tensor, odds: Tensor, labels: Tensor, overlap: Tensor) -> Tensor:
    """Raise wrong boxes of the classes that are there, since those above a right one are what lowers precision."""
    present = labels.unique()
    nearest = (overlap[:, None] * (present[:, None] == labels)).amax(2)
    wrong = odds[:, present] + functional.logsigmoid(SHARPNESS * (0.35 - nearest))
    chosen = _best_apart(corners, wrong, WRONG_BOXES).clamp(min=IMPOSSIBLE / 100)
    weights = 1 / (torch.arange(len(chosen), device=chosen.device) + WRONG_BOXES / 4)
    return -(functional.softplus(OUTRANKING - chosen) * weights).sum() / weights.sum()


def _fabricated(aim: Aim, corners: Tensor, odds: Tensor) -> Tensor:
    scores = odds if aim.target is None else odds[:, aim.target, None]
    if aim.wanted is not None:
        overlap = iou(corners, corners.new_tensor(aim.wanted.corners))
        placed = scores + functional.logsigmoid(SHARPNESS * (overlap - 0.25)) + 2 * overlap
        return -functional.softplus(OUTRANKING - placed.logsumexp((0, 1)))
    if len(aim.objects):
        nearest = iou(corners, corners.new_tensor(aim.objects.corners)).amax(1, keepdim=True)
        scores = scores + functional.logsigmoid(SHARPNESS * (0.4 - nearest))
    # Hundreds are far from being made, and would dilute the few that are near.
    return _counted(_best_apart(corners, scores, MOST_WEIGHED) - _cut(aim), 1.0)


def _best_apart(corners: Tensor, odds: Tensor, count: int) -> Tensor:
    """Of (K, C) odds, return the best few that a detector would not merge."""
    from torchvision.ops import batched_nms

    scores, places = odds.flatten().topk(min(MOST_WEIGHED, odds.numel()))
    boxes, classes = corners.detach()[places // odds.shape[1]], places % odds.shape[1]
    # A box is suppressed only by better ones, so the best few settle it if enough of them are left.
    for most in (4 * count, len(scores)):
        kept = batched_nms(boxes[:most], scores.detach()[:most], classes[:most], 0.45)
        if len(kept) >= count or most >= len(scores):
            break
    return scores[kept[:count]]


def _counted(leads: Tensor, spread: float = 3.0) -> Tensor:
    """Return a smooth count of the leads above 0, on a log scale. Effort goes to those within `spread` of it."""
    return spread * (-functional.softplus(MADE - leads) / spread).logsumexp(0)
