"""Models whose robust accuracy is known in advance."""

import numpy as np
import torch
from torch import nn

import stressmark

# The logits are the features, so a point flips once each feature has moved by half of their difference.
POINTS = np.array([[0.55, 0.45], [0.6, 0.4], [0.8, 0.2], [0.4, 0.6]], dtype=np.float32)
LABELS = np.zeros(4, dtype=np.int64)
ROBUST = {
    "linf": {0.0: 3 / 4, 0.04: 3 / 4, 0.07: 2 / 4, 0.15: 1 / 4, 0.35: 0.0},
    "l2": {0.07: 3 / 4, 0.1: 2 / 4, 0.2: 1 / 4, 0.43: 0.0},
}


class Wrapped(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, batch):
        return self.function(batch)


def attack_points(model=None, data=(POINTS, LABELS), *, eps=0.07, **settings):
    return stressmark.attack(nn.Identity() if model is None else model, data, eps=eps, quiet=True, **settings)


def value(run, metric="robust_accuracy"):
    return run.metrics[metric].value


def findings(run):
    return {finding.code: finding for finding in run.evaluations[0].findings}


def column(run, name):
    return run.samples()[name].to_pylist()


def linear_problem(classes, shape=(12,), count=40, seed=0):
    """Return a linear model and samples that it gets right, far enough from the range's ends for small budgets."""
    generator = torch.Generator().manual_seed(seed)
    inputs = 0.3 + 0.4 * torch.rand(count, *shape, generator=generator)
    layer = nn.utils.skip_init(nn.Linear, inputs[0].numel(), classes).requires_grad_(False)
    layer.weight.copy_(torch.randn(layer.weight.shape, generator=generator))
    layer.bias.copy_(-0.5 * layer.weight.sum(1))
    model = nn.Sequential(nn.Flatten(), layer).eval()
    return model, inputs, model(inputs).argmax(1)


def distances_to_boundary(model, inputs, labels, norm):
    """Return each sample's exact distance: the margin over the dual norm of the weights' difference."""
    weight, scores = model[1].weight.double(), model(inputs).double()
    margins = scores.gather(1, labels[:, None]) - scores
    lengths = torch.linalg.vector_norm(weight[labels][:, None] - weight, {"linf": 1, "l2": 2}[norm], dim=2)
    return (margins / lengths).scatter(1, labels[:, None], torch.inf).amin(1)


def budget_between(distances):
    """Return a budget in the widest gap near the median, so that no sample is borderline."""
    middle = distances.sort().values[len(distances) // 3 : 2 * len(distances) // 3]
    at = middle.diff().argmax()
    return float(middle[at : at + 2].mean())


def small_cnn(seed=0, classes=4):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        layers = [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.5), nn.Flatten()]
        return nn.Sequential(*layers, nn.Linear(8 * 8 * 8, classes)).eval()


def images_for(model, count=24, seed=0):
    """Return 8-bit images, as floats, with the model's own predictions as labels."""
    images = torch.randint(256, (count, 3, 8, 8), generator=torch.Generator().manual_seed(seed)) / 255
    with torch.no_grad():
        return images, model(images).argmax(1)


def exact_sparse_distances(model, inputs, labels, norm):
    """Return a two-class model's exact L1 or L0 distances: the best values are used up in turn, each to its end."""
    slopes = model[1].weight.double().diff(dim=0) * (1 - 2 * labels[:, None])
    needed, flat = model(inputs).double().diff(dim=1).abs(), inputs.flatten(1).double()
    room = torch.where(slopes > 0, 1 - flat, flat)
    order = (slopes.abs() * (room if norm == "l0" else 1)).argsort(1, descending=True)
    slopes, room = slopes.abs().gather(1, order), room.gather(1, order)
    moves = ((needed - (slopes * room).cumsum(1)) / slopes + room).clamp(min=0).minimum(room)
    return moves.sum(1) if norm == "l1" else (moves > 0).sum(1).double()
