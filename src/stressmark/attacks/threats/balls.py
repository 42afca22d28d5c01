"""Norm balls around clean samples, cut off at the range of valid inputs. Points are packed rows, (N, D)."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from stressmark.core.packing import Packing, Rows

ROUND_OFF = torch.finfo(torch.float32).eps


class Ball(ABC):
    """All inputs within `eps` of a clean sample and between `low` and `high`."""

    name: ClassVar[str]
    order: ClassVar[float]

    def __init__(self, clean: Tensor, packing: Packing, eps: float, low: float = 0.0, high: float = 1.0) -> None:
        self.clean, self.packing, self.eps, self.low, self.high = clean, packing, eps, low, high
        self.lower, self.upper = (clean - eps).clamp_(min=low), (clean + eps).clamp_(max=high)
        if len(packing.shapes) > 1:
            padding = self._padding()
            self.lower.masked_fill_(padding, 0)
            self.upper.masked_fill_(padding, 0)

    def take(self, rows: Rows) -> Self:
        part = copy.copy(self)
        part.clean, part.lower, part.upper = self.clean[rows], self.lower[rows], self.upper[rows]
        part.packing = self.packing.take(rows)
        return part

    @abstractmethod
    def project(self, points: Tensor) -> Tensor:
        """Return the nearest allowed points."""

    @abstractmethod
    def steepest(self, gradient: Tensor) -> Tensor:
        """Return the direction of norm 1 in which a linear function with this gradient rises most."""

    def feasible(self, gradient: Tensor, points: Tensor) -> Tensor:
        """Return the gradient without the parts that would use up a step's length on leaving the range."""
        return gradient

    def random(self, streams: Sequence[np.random.Generator]) -> Tensor:
        """Return a random allowed point for each sample, drawn from that sample's own stream."""
        noise = np.zeros(self.clean.shape, dtype=np.float32)
        for row, size, generator in zip(noise, self.packing.sizes().tolist(), streams, strict=True):
            row[:size] = self._draw(generator, size)
        return self.project(self.clean + self.eps * torch.from_numpy(noise).to(self.clean.device))

    def distance(self, points: Tensor) -> Tensor:
        distance: Tensor = torch.linalg.vector_norm(points.double() - self.clean, self.order, dim=1)
        return distance

    def contains(self, points: Tensor) -> Tensor:
        """Say which points are finite, in range and within the budget. Only float32's round-off is forgiven.

        This shares nothing with `project`, so that a fault in one is caught by the other.
        """
        slack = ROUND_OFF * max(abs(self.low), abs(self.high))
        in_range = (points >= self.low - slack) & (points <= self.high + slack)
        if len(self.packing.shapes) > 1:
            in_range = torch.where(self._padding(), points == 0, in_range)
        allowed = self.eps + slack * self.packing.sizes().double() ** (1 / self.order) if self.eps else 0.0
        return in_range.all(1) & (self.distance(points) <= allowed)

    @classmethod
    def widest(cls, size: int, low: float, high: float) -> float:
        """Return the budget that reaches every input from every other."""
        return float((high - low) * size ** (1 / cls.order))

    @abstractmethod
    def _draw(self, generator: np.random.Generator, size: int) -> np.ndarray: ...

    def _padding(self) -> Tensor:
        return torch.arange(self.clean.shape[1], device=self.clean.device) >= self.packing.sizes()[:, None]


class Linf(Ball):
    name, order = "linf", math.inf

    def project(self, points: Tensor) -> Tensor:
        return points.clamp(self.lower, self.upper)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def _draw(self, generator: np.random.Generator, size: int) -> np.ndarray:
        return generator.random(size, dtype=np.float32) * 2 - 1


class L2(Ball):
    name, order = "l2", 2.0

    def project(self, points: Tensor) -> Tensor:
        """Project onto the ball and the range together. Scaling and then clipping would give up part of the budget.

        The answer is `clip(t * change)` for the largest t <= 1 that fits. Its squared norm is concave in t squared, so
        Newton's method from below reaches that t without ever leaving the ball.
        """
        change = points - self.clean
        wanted, room = change.square(), (points.clamp(self.lower, self.upper) - self.clean).square_()
        budget = (self.eps * (1 - 4 * ROUND_OFF)) ** 2
        scale = (budget / wanted.sum(1, keepdim=True).clamp_(min=1e-30)).clamp_(max=1)
        for _ in range(30):
            scaled = wanted * scale
            unused = budget - torch.minimum(scaled, room).sum(1, keepdim=True)
            slope = (room - scaled).sign_().clamp_(min=0).mul_(wanted).sum(1, keepdim=True)
            short = (unused > 1e-5 * budget) & (scale < 1)
            if not short.any():
                break
            scale = torch.where(short, (scale + unused / slope).clamp_(max=1), scale)
        return torch.addcmul(self.clean, change, scale.sqrt()).clamp_(self.lower, self.upper)

    def steepest(self, gradient: Tensor) -> Tensor:
        # Scaled first: the squares of a very small or very large gradient do not fit float32.
        gradient = gradient / gradient.abs().amax(1, keepdim=True).clamp_(min=torch.finfo(torch.float32).tiny)
        direction: Tensor = gradient / gradient.norm(dim=1, keepdim=True).clamp_(min=1)
        return direction

    def feasible(self, gradient: Tensor, points: Tensor) -> Tensor:
        room = (points + gradient.sign()).clamp_(self.lower, self.upper).sub_(points)
        return gradient * room.sign_().abs_()

    def _draw(self, generator: np.random.Generator, size: int) -> np.ndarray:
        direction = generator.standard_normal(size, dtype=np.float32)
        point: np.ndarray = direction * (generator.random() ** (1 / size) / np.linalg.norm(direction))
        return point


BALLS: dict[str, type[Ball]] = {ball.name: ball for ball in (Linf, L2)}
