"""What the trainer does otherwise for a tracker of the zoo: pairs of crops, made with GOTURN's random motion."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from stressmark.core.results import Cost
from stressmark.models.classifier import Classifier
from stressmark.models.tracking.crops import CONTEXT, crop, region_of
from stressmark.models.zoo.goturn import Regressor
from stressmark.training.batches import Labelled
from stressmark.training.recipe import Recipe
from stressmark.training.trainer import Trainer

# Laplace scales of the move from one frame to the next, in box sides, and of the logarithm of the change in size.
SHIFT, GROWTH = 0.08, 0.05
MOST_SHIFT = 0.35
# A tracker's own last box is off by about this many times as much, and it must learn to come back.
DRIFT = 1.5
# The share of objects that are cut out and put before another background, which stands still.
CUT_OUT = 0.4
NOISE, TINT = 0.015, 0.3
# Where the box is in a record, as shares of its side.
MIDDLE = (3 / 8, 3 / 8, 5 / 8, 5 / 8)


def surroundings(objects: Iterable[tuple[Tensor, Tensor]], side: int) -> Labelled:
    """Return a record for each box (K, 4) of each image (3, H, W): twice what a tracker with crops of `side` sees."""
    records = []
    for image, boxes in objects:
        origins, sides = region_of(boxes)
        wide = crop(image.expand(len(boxes), -1, -1, -1), torch.cat([origins, origins + sides], 1), CONTEXT * side)
        records.append((wide * 255).round().byte())
    inputs = torch.cat(records)
    return Labelled(inputs, torch.zeros(len(inputs), dtype=torch.long))


class TrackerTrainer(Trainer):
    """The loss is the L1 distance of the corners, as shares of the crop. The examples are `surroundings`."""

    measure = "loss"

    def __init__(self, tracker: Regressor, examples: Labelled, recipe: Recipe, **named: Any) -> None:
        self.tracker = tracker
        super().__init__(Classifier(tracker), examples, recipe, **named)

    def _learned(self, rows: Tensor, progress: float, draw: tuple[int, int]) -> tuple[Tensor, Tensor]:
        records, side = self.examples.batch(rows, self.device)[0], self.tracker.side
        middle = records.shape[-1] * records.new_tensor(MIDDLE).expand(len(rows), 4)
        before, behind = _moved(middle, DRIFT), _moved(middle, 4 * DRIFT)
        after = _moved(before, 1)
        records = records.flip(3) if draw[1] % 2 else records
        layers, ground = torch.cat([records, _outlines(records)], 1), crop(records, behind, side).roll(1, 0).flip(2)
        contrast, crops = torch.rand_like(records[:, :1, :1, :1]) * 0.8 + 0.25, []
        tint = torch.rand_like(records[:, :, :1, :1]) * (1.05 - contrast) * TINT
        for boxes in (before, after):
            front, cover = crop(layers, boxes, side).split(3, 1)
            scene = ground.lerp(front, cover) * contrast + tint
            crops.append(scene + NOISE * torch.rand_like(contrast) * torch.randn_like(scene))
        origins, sides = (part.repeat(1, 2) for part in region_of(after))
        self.network.train()
        with self._autocast():
            found = self.tracker.locate(*(one.contiguous(memory_format=self._layout) for one in crops))
        loss = functional.l1_loss(found.float(), (middle - origins) / sides)
        self.cost += Cost(forward=len(rows))
        return loss, torch.stack([loss.detach() * len(rows), loss.new_zeros(())])

    def _fastest_layout(self) -> torch.memory_format:
        self.network.to(memory_format=torch.channels_last)
        return torch.channels_last


def _moved(boxes: Tensor, strength: float) -> Tensor:
    draws = torch.distributions.Laplace(torch.zeros_like(boxes), strength).sample()
    sides = boxes[:, 2:] - boxes[:, :2]
    centres = boxes[:, :2] + sides * (0.5 + (SHIFT * draws[:, :2]).clamp(-MOST_SHIFT, MOST_SHIFT))
    halves = sides * (GROWTH * draws[:, 2:]).exp() / 2
    return torch.cat([centres - halves, centres + halves], 1)


def _outlines(records: Tensor) -> Tensor:
    """Return (N, 1, H, W): an ellipse in the box of each record that is cut out, and else all of the record."""
    places = torch.linspace(-1, 1, records.shape[-1]).to(records) / (MIDDLE[2] - MIDDLE[0])
    ellipse = (8 * (1.1 - places.hypot(places[:, None]))).clamp(0, 1)
    return torch.where(torch.rand_like(records[:, :1, :1, :1]) < CUT_OUT, ellipse, 1)
