"""RayS (Chen and Gu, 2020, arXiv:2006.12792): a search over the corners of the L-infinity ball, on labels alone."""

import itertools
import math

import torch
from torch import Tensor

from stressmark.attacks.queries.boundary import Boundary
from stressmark.attacks.search import Search

# A flip is kept if it crosses this much nearer. How much nearer is then found by steps that double.
LEAST_GAIN = 2e-3


def search_rays(search: Search, samples: Tensor, queries: int) -> None:
    boundary = Boundary(search, queries)
    clean, lower, upper = boundary.space.clean, boundary.space.lower, boundary.space.upper
    signs, sizes = torch.ones_like(clean), boundary.space.packing.sizes()
    radius = torch.full_like(clean[:, 0], boundary.space.eps / (1 - LEAST_GAIN))
    places = (torch.arange(clean.shape[1], device=clean.device) + 0.5) / sizes[:, None]

    def crosses(rows: Tensor, directions: Tensor, lengths: Tensor) -> Tensor:
        return boundary.crosses(rows, (clean[rows] + lengths[:, None] * directions).clamp_(lower[rows], upper[rows]))

    depths = range(math.ceil(math.log2(int(sizes.max()))) + 1)
    blocks = itertools.cycle(
        (block / 2**depth, (block + 1) / 2**depth) for depth in depths for block in range(2**depth)
    )
    going, stale = samples, torch.zeros_like(sizes)
    while len(going := boundary.going(going[stale[going] < 2 ** len(depths)])):
        first, end = next(blocks)
        flipped = torch.where((places[going] >= first) & (places[going] < end), -signs[going], signs[going])
        nearer = crosses(going, flipped, radius[going] * (1 - LEAST_GAIN))
        rows = going[nearer]
        stale[going] += 1
        signs[rows], radius[rows], stale[rows] = flipped[nearer], radius[rows] * (1 - LEAST_GAIN), 0
        gain = torch.full_like(radius[rows], 4 * LEAST_GAIN)
        while len(rows):
            nearer = crosses(rows, signs[rows], radius[rows] * (1 - gain))
            radius[rows[nearer]] *= 1 - gain[nearer]
            gain = torch.where(nearer, (2 * gain).clamp(max=0.5), gain / 4)
            more = (gain >= 2 * LEAST_GAIN) & (radius[rows] > max(search.near_enough / 2, 1e-6 * boundary.space.eps))
            rows, gain = rows[more], gain[more]
    boundary.propose(samples)
