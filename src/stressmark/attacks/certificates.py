"""Randomized smoothing (Cohen et al., 2019, arXiv:1902.02918).

The certificate is for the smoothed model, which answers with the class that is likeliest under Gaussian noise.
"""

import math

import numpy as np
import torch
from scipy import special
from torch import Tensor

from stressmark.core.intervals import least_share
from stressmark.core.packing import Packing
from stressmark.models.prepared.engine import Engine
from stressmark.tasks.classification.goal import predict

CHOOSING_DRAWS = 100
RISK = 0.001
NOT_CERTIFIED = -1.0


def certify(
    model: Engine, sample: Tensor, label: int, sigma: float, draws: int, stream: np.random.Generator
) -> tuple[float, int]:
    """Return the L2 radius within which the smoothed model answers `label`, and the passes that it took."""
    if int(_votes(model, sample, sigma, CHOOSING_DRAWS, stream).mode().values) != label:
        return NOT_CERTIFIED, CHOOSING_DRAWS
    # On fresh draws: those that chose the class would count in its favour.
    hits = int((_votes(model, sample, sigma, draws, stream) == label).sum())
    return certified_radius(hits, draws, sigma), CHOOSING_DRAWS + draws


def votes_again(model: Engine, sample: Tensor, sigma: float, draws: int, stream: np.random.Generator) -> Tensor:
    """Return the votes that `certify` counts, on the same noise and in the same batches."""
    _votes(model, sample, sigma, CHOOSING_DRAWS, stream)
    return _votes(model, sample, sigma, draws, stream)


def certified_radius(hits: int, draws: int, sigma: float) -> float:
    share = float(least_share(hits, draws, RISK))
    return sigma * float(special.ndtri(share)) if share > 0.5 else NOT_CERTIFIED


def in_norm(radius: float, norm: str, size: int, width: float) -> float:
    """Return the largest budget in `norm` whose ball lies within an L2 `radius`."""
    if radius < 0 or norm in ("l2", "l1"):
        return radius
    return radius / math.sqrt(size) if norm == "linf" else math.floor((radius / width) ** 2)


def _votes(model: Engine, sample: Tensor, sigma: float, draws: int, stream: np.random.Generator) -> Tensor:
    votes = []
    for first in range(0, draws, model.batch_size):
        noise = stream.standard_normal((min(model.batch_size, draws - first), sample.numel()), dtype=np.float32)
        points = sample.flatten() + sigma * torch.from_numpy(noise).to(sample)
        packing = Packing((tuple(sample.shape),), sample.new_zeros(len(points), dtype=torch.long))
        votes.append(predict(model.scores(points, packing)))
    return torch.cat(votes)
