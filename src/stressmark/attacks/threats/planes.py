"""The shortest way to a linear boundary, inside the range."""

import torch
from torch import Tensor

from stressmark.attacks.threats.ball import TINY, Ball


def shortest_move(threat: Ball, points: Tensor, normal: Tensor, gap: Tensor) -> Tensor:
    """Return the least move that changes `normal @ point` by `gap`, or as near to that as the range allows."""
    scale = normal.abs().amax(1, keepdim=True).clamp_(min=TINY)
    normal, needed = normal * gap.sign()[:, None] / scale, gap.abs()[:, None] / scale
    weight, room = normal.abs(), threat.room(normal, points)
    if threat.order <= 1:
        order = (weight if threat.order else weight * room).argsort(dim=1, descending=True)
        weight, room = weight.gather(1, order), room.gather(1, order)
        gains = weight * room
        moved = ((needed - gains.cumsum(1) + gains) / weight.clamp(min=TINY)).clamp_(min=0).minimum(room)
        return torch.empty_like(moved).scatter_(1, order, moved) * normal.sign()
    # Each value moves at its own pace until it has no room left. The gain is concave in time: Newton's method is safe.
    pace, time = weight if threat.order == 2 else weight.sign(), torch.zeros_like(needed)
    moved = torch.zeros_like(points)
    for _ in range(20):
        missing = needed - (weight * moved).sum(1, keepdim=True)
        slope = (room - moved).sign_().mul_(weight).mul_(pace).sum(1, keepdim=True)
        short = (missing > 1e-5 * needed) & (slope > 0)
        if not short.any():
            break
        time = torch.where(short, time + missing / slope, time).clamp_(max=1e30)
        moved = (time * pace).minimum(room)
    return moved * normal.sign()
