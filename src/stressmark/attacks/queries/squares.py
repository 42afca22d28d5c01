"""The proposals of the Square attack (Andriushchenko et al., 2020, arXiv:1912.00049)."""

import bisect
import functools
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stressmark.attacks.queries.walking import Dice, Moves
from stressmark.attacks.threats.ball import TINY, Ball

FIRST_SHARE = 0.8
HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)


def share_at(age: int) -> float:
    """Return the share of the input that a proposal changes."""
    return FIRST_SHARE * 0.5 ** bisect.bisect_left(HALVINGS, age)


@dataclass(frozen=True)
class _Field:
    """Where windows may lie: a box of one size, whose top left corner is at the pixel `first` of each row."""

    height: int
    width: int
    first: Tensor | int = 0


class _Windows(Moves):
    _known: tuple[Ball, _Field] | None = None

    def field(self, threat: Ball) -> _Field:
        """Return the whole input, or the box around a mask, outside which a window would waste its query."""
        if threat.free is None:
            return _Field(self.height, self.width)
        if (known := self._known) is None or known[0] is not threat:
            free = self.planes(threat.free).any(1).unflatten(1, (self.height, self.width))
            (top, height), (left, width) = _span(free.any(2)), _span(free.any(1))
            self._known = known = threat, _Field(height, width, top * self.width + left)
        return known[1]

    def window(self, field: _Field, age: int, *, odd: bool = False) -> tuple[int, int]:
        area = share_at(age) * field.height * field.width
        side = round(math.sqrt(area) if field.height > 1 else area)
        side = max(side | 1, 3) if odd else max(side, 1)
        return (min(side, field.height, field.width),) * 2 if field.height > 1 else (1, min(side, field.width))

    def cells(self, field: _Field, window: tuple[int, int], down: Tensor, across: Tensor) -> Tensor:
        """Return the positions, (N, channels, area), of a window that two uniform numbers place."""
        top, left = (down * (field.height - window[0] + 1)).long(), (across * (field.width - window[1] + 1)).long()
        corners = left.add_(top, alpha=self.width).add_(field.first)
        return (corners.view(-1, 1, 1) + _offsets(window, self.width, down.device)).expand(-1, self.channels, -1)


class CornerSquares(_Windows):
    """For L-infinity. A proposal that would change nothing takes the opposite signs, and so wastes no query."""

    def start(self, threat: Ball, dice: Dice) -> Tensor:
        stripes = np.stack([stream.integers(2, size=(self.channels, 1, self.width)) for stream in dice.streams])
        signs = torch.from_numpy(2 * stripes - 1).to(threat.clean).expand(-1, -1, self.height, -1)
        points = threat.clean.clone()
        points[:, : self.size] += threat.eps * signs.flatten(1)
        return threat.project(points)

    def change(self, threat: Ball, points: Tensor, age: int, dice: Dice) -> Tensor:
        numbers, field = dice.roll(2 + self.channels), self.field(threat)
        cells = self.cells(field, self.window(field, age), numbers[:, 0], numbers[:, 1])
        lower, upper, now = (self.planes(part).gather(2, cells) for part in (threat.lower, threat.upper, points))
        up = numbers[:, 2:, None] > 0.5
        unchanged = (torch.where(up, upper, lower) == now).all((1, 2), keepdim=True)
        self.planes(points).scatter_(2, cells, torch.where(up ^ unchanged, upper, lower))
        return points


class BumpSquares(_Windows):
    """For L2 and L1: the budget of one window, and any that is unused, moves into a bump on another."""

    def start(self, threat: Ball, dice: Dice) -> Tensor:
        side = max(min(self.height, self.width) // 5 if self.height > 1 else self.width // 5, 1)
        tile = (side if self.height > 1 else 1, side)
        down, across = self.height // tile[0], self.width // tile[1]
        drawn = np.stack([stream.integers(2, size=(self.channels + 1, down, 1, across, 1)) for stream in dice.streams])
        choices, (bump, turned) = torch.from_numpy(drawn).to(threat.clean), _bumps(tile, threat.order).to(threat.clean)
        tiles = torch.lerp(bump[:, None], turned[:, None], choices[:, :1]) * (2 * choices[:, 1:] - 1)
        change = torch.zeros_like(threat.clean)
        top, left = self.height % tile[0] // 2, self.width % tile[1] // 2
        image = self.planes(change).unflatten(2, (self.height, self.width))
        image[:, :, top : top + down * tile[0], left : left + across * tile[1]] = tiles.flatten(4, 5).flatten(2, 3)
        return _filling(threat, change)

    def change(self, threat: Ball, points: Tensor, age: int, dice: Dice) -> Tensor:
        numbers, field, order = dice.roll(5 + self.channels), self.field(threat), threat.order
        window = self.window(field, age, odd=True)
        filled, emptied = (self.cells(field, window, numbers[:, at], numbers[:, at + 1]) for at in (0, 2))
        change = points - threat.clean
        planes = self.planes(change)
        old = planes.gather(2, filled)
        unused = (threat.eps**order - change.abs().pow(order).sum(1)).clamp_(min=0)[:, None, None] / self.channels
        mass = old.abs().pow(order).sum(2, keepdim=True) + unused
        mass += planes.scatter_(2, filled, 0).gather(2, emptied).abs().pow(order).sum(2, keepdim=True)
        bump = _bumps(window, order).to(points).flatten(1)[numbers[:, 4].round().long()][:, None]
        fresh = _unit(bump * (2 * numbers[:, 5:, None].round() - 1) + _unit(old, order), order) * mass.pow(1 / order)
        planes.scatter_(2, emptied, 0).scatter_(2, filled, fresh * (self.channels if order == 1 else 1))
        return _filling(threat, change)


class Nudges(Moves):
    """For small inputs in L2 and L1, where windows are too coarse: one value moves, by a step of random size."""

    def start(self, threat: Ball, dice: Dice) -> Tensor:
        return threat.random(dice.streams, on_edge=True)

    def change(self, threat: Ball, points: Tensor, age: int, dice: Dice) -> Tensor:
        place, sign, size = dice.roll(3).T
        step = (2 * sign.round() - 1) * 4 * threat.eps * 0.002**size
        return _filling(
            threat, (points - threat.clean).scatter_add(1, (place * self.size).long()[:, None], step[:, None])
        )


def _span(free: Tensor) -> tuple[Tensor, int]:
    """Return each row's start, and the one length, of stretches that hold all that is free."""
    first, beyond = free.byte().argmax(1), free.shape[1] - free.flip(1).byte().argmax(1)
    length = int((beyond - first).max())
    return first.clamp(max=free.shape[1] - length), length


@functools.lru_cache(maxsize=64)
def _offsets(window: tuple[int, int], width: int, device: torch.device) -> Tensor:
    rows, columns = (torch.arange(side, device=device) for side in window)
    return (rows[:, None] * width + columns).flatten()


def _filling(threat: Ball, change: Tensor) -> Tensor:
    if threat.order == 1:
        grown = (threat.eps / change.abs().sum(1, keepdim=True).clamp_(min=TINY)).clamp_(min=1)
        return threat.project(threat.clean + change * grown)
    return (threat.clean + 0.999999 * threat.eps * _unit(change, 2)).clamp_(threat.lower, threat.upper)


def _unit(values: Tensor, order: float) -> Tensor:
    unit: Tensor = values / torch.linalg.vector_norm(values, order, dim=-1, keepdim=True).clamp_(min=1e-20)
    return unit


@functools.lru_cache(maxsize=64)
def _bumps(window: tuple[int, int], order: float) -> Tensor:
    """Return two hills of opposite sign side by side, and the same turned by a quarter where the window is square."""
    height, width = window

    def hill(across: int) -> Tensor:
        rings = torch.maximum(
            *torch.meshgrid(*((torch.arange(n) - n // 2).abs() for n in (height, across)), indexing="ij")
        )
        weights = torch.arange(1.0, max(height, across) // 2 + 2) ** (-2 if order == 2 else -4)
        return _unit(weights.flip(0).cumsum(0).flip(0)[rings].flatten(), order).view(height, across)

    bump = torch.cat([hill(width // 2), -hill(width - width // 2)], dim=1) if width > 1 else hill(1)
    bump = _unit(bump.flatten(), order).view(window)
    return torch.stack([bump, bump.T if height == width else bump])
