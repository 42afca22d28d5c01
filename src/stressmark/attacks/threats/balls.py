"""The four norms."""

import math

import numpy as np
import torch
from torch import Tensor

from stressmark.attacks.threats.ball import TINY, Ball, unit_length
from stressmark.attacks.threats.domain import ROUND_OFF


class Linf(Ball):
    name, order, dual_order = "linf", math.inf, 1.0

    def project(self, points: Tensor, radius: Tensor | None = None) -> Tensor:
        if radius is not None:
            points = points.clamp(self.clean - self._budget(radius), self.clean + self._budget(radius))
        return points.clamp(self.lower, self.upper)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def _draw(self, generator: np.random.Generator, size: int) -> np.ndarray:
        return generator.random(size, dtype=np.float32) * 2 - 1


class L2(Ball):
    name, order, dual_order = "l2", 2.0, 2.0

    def project(self, points: Tensor, radius: Tensor | None = None) -> Tensor:
        """Project onto the ball and the range together. Scaling and then clipping would give up part of the budget.

        The answer is `clip(t * change)` for the largest t <= 1 that fits. Its squared norm is concave in t squared, so
        Newton's method from below reaches that t without ever leaving the ball.
        """
        change = points - self.clean
        wanted, room = change.square(), (points.clamp(self.lower, self.upper) - self.clean).square_()
        budget = (self._budget(radius) * (1 - 4 * ROUND_OFF)) ** 2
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
        return unit_length(gradient)

    def feasible(self, gradient: Tensor, points: Tensor) -> Tensor:
        return gradient * self.room(gradient, points).sign_()

    def _draw(self, generator: np.random.Generator, size: int) -> np.ndarray:
        direction = generator.standard_normal(size, dtype=np.float32)
        point: np.ndarray = direction * (generator.random() ** (1 / size) / np.linalg.norm(direction))
        return point


class ClippedL2(L2):
    """Projects as AutoAttack does: onto the ball, and then onto the range."""

    def project(self, points: Tensor, radius: Tensor | None = None) -> Tensor:
        change = points - self.clean
        scale = self._budget(radius) * (1 - 4 * ROUND_OFF) / change.norm(dim=1, keepdim=True).clamp_(min=TINY)
        return torch.addcmul(self.clean, change, scale.clamp_(max=1)).clamp_(self.lower, self.upper)


class L1(Ball):
    name, order, dual_order = "l1", 1.0, math.inf

    def project(self, points: Tensor, radius: Tensor | None = None) -> Tensor:
        """Project onto the ball and the range together (Croce and Hein, 2021, arXiv:2103.01208).

        Every change is shortened by the least common amount that fits the budget, which bisection finds.
        """
        change, budget = points - self.clean, self._budget(radius) * (1 - 4 * ROUND_OFF)
        wanted, room = change.abs(), self.room(change, self.clean)

        def kept(cut: Tensor) -> Tensor:
            return (wanted - cut).clamp_(min=0).minimum(room)

        least, most = torch.zeros_like(budget), wanted.amax(1, keepdim=True)
        for _ in range(24):
            fits = kept(middle := (least + most) / 2).sum(1, keepdim=True) <= budget
            least, most = torch.where(fits, least, middle), torch.where(fits, middle, most)
        sizes = kept(least)
        sizes *= (budget / sizes.sum(1, keepdim=True).clamp_(min=TINY)).clamp_(max=1)
        return torch.addcmul(self.clean, change.sign(), sizes).clamp_(self.lower, self.upper)

    def steepest(self, gradient: Tensor) -> Tensor:
        """Spend the budget on the values with the largest gradient, each as far as its range allows."""
        order = gradient.abs().argsort(dim=1, descending=True)
        room = self.room(gradient, self.clean).gather(1, order)
        spent = (self.eps - room.cumsum(1) + room).clamp_(min=0).minimum(room)
        return torch.empty_like(spent).scatter_(1, order, spent) * gradient.sign() / self.eps

    def _draw(self, generator: np.random.Generator, size: int) -> np.ndarray:
        direction = generator.laplace(size=size)
        point: np.ndarray = direction * (generator.random() ** (1 / size) / np.abs(direction).sum())
        return point


class L0(Ball):
    """At most `eps` values change, each by any amount. A colour pixel is three values."""

    name, order, dual_order = "l0", 0.0, math.inf

    def project(self, points: Tensor, radius: Tensor | None = None) -> Tensor:
        clipped = points.clamp(self.lower, self.upper)
        gain = (clipped - self.clean) * (2 * points - clipped - self.clean)
        return torch.where(largest(gain, self._budget(radius)), clipped, self.clean)

    def steepest(self, gradient: Tensor) -> Tensor:
        moves = self.room(gradient, self.clean) * gradient.sign()
        return moves * largest(moves * gradient, self._budget(None)) / self.eps

    def _draw(self, generator: np.random.Generator, size: int) -> np.ndarray:
        return (generator.random(size, dtype=np.float32) * 2 - 1) * self.domain.width


def largest(values: Tensor, counts: Tensor) -> Tensor:
    """Mark each row's `counts` largest values."""
    most = int(counts.max().clamp(0, values.shape[1]))
    wanted = torch.arange(1, most + 1, device=values.device) <= counts
    return torch.zeros_like(values, dtype=torch.bool).scatter_(1, values.topk(most).indices, wanted)


BALLS: dict[str, type[Ball]] = {ball.name: ball for ball in (Linf, L2, L1, L0)}
