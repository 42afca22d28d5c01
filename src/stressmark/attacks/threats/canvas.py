"""What an attack on a scene sets, and how that becomes the scene's images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from stressmark.attacks.threats.ball import Ball
from stressmark.attacks.threats.balls import BALLS
from stressmark.attacks.threats.depth import DepthLimit, is_log
from stressmark.attacks.threats.domain import Domain
from stressmark.attacks.threats.regions import Window, any_along, as_png, window_of
from stressmark.attacks.threats.rendering import Renderer
from stressmark.core.packing import pack


@dataclass(frozen=True)
class View:
    """One image, and the values that are `free` in it. With `metres`, its last three channels are depth.

    With a `renderer`, colour comes from a texture. Without, it is within `eps` of the clean image.
    """

    clean: Tensor
    free: Tensor
    norm: str
    eps: float
    domain: Domain
    metres: float | None = None
    renderer: Renderer | None = None

    @cached_property
    def area(self) -> Tensor:
        """The pixels with a free value."""
        return any_along(self.free, 0)

    @cached_property
    def window(self) -> Window:
        return window_of(self.area)

    @property
    def is_open(self) -> bool:
        """Whether anything may change."""
        return bool(self.window[0].stop)

    @property
    def share(self) -> float:
        return int(self.area.count_nonzero()) / self.area.numel()

    @property
    def colours(self) -> int:
        return len(self.clean) - 3 * (self.metres is not None)

    @cached_property
    def depth(self) -> DepthLimit | None:
        """The limit within the window, if depth may change at all."""
        if self.metres is None or not self.free[-3:].any():
            return None
        return DepthLimit(self.clean[-3:, *self.window], self.metres, is_log(self.clean[-3:]))

    def admits(self, image: Tensor) -> bool:
        """The judge's check: nothing changed outside the mask, and all else is valid and within its budget."""
        if image.shape != self.clean.shape or not (self.free | (image == self.clean)).all():
            return False
        if self.depth and not self.depth.holds(image[-3:, *self.window]):
            return False
        if not self.colours:
            return True
        ball = BALLS[self.norm](*pack([self.clean[: self.colours]], image.device), self.eps, self.domain)
        return bool(ball.contains(image[: self.colours].reshape(1, -1)))

    def painted(self, colour: Tensor | None, depth: Tensor | None) -> Tensor:
        before = self.clean[:, *self.window]
        parts = [before[: self.colours] if colour is None else colour]
        parts.append(self.depth.settled(depth) if self.depth and depth is not None else before[self.colours :])
        image = self.clean.clone()
        image[:, *self.window] = torch.where(self.free[:, *self.window], torch.cat(parts), before)
        return image


class Canvas:
    """The views of a scene, as one vector: a texture that they share, or the one view's own pixels, and then depth.

    Depth is scaled so that its limits lie `eps` apart from their middle, and so one step length suits all values.
    """

    def __init__(self, views: Sequence[View]) -> None:
        self.views, first = views, views[0]
        self.rendered, self.reach = first.renderer is not None, min(first.eps, first.domain.width / 2)
        if self.rendered:
            sides = [max(view.renderer.sides[axis] for view in views if view.renderer) for axis in (0, 1)]
            colour = first.clean.new_full((first.colours, *sides), 0.5)
            free = first.free[: first.colours].any(2).any(1)[:, None, None].expand_as(colour)
        else:
            colour, free = (one[: first.colours, *first.window] for one in (first.clean, first.free))
        self._boxes = [view.depth.box() for view in views if view.depth]
        self.shapes = [colour.shape, *(lower.shape for lower, _ in self._boxes)]
        self.start = torch.cat([colour.flatten(), *(one.flatten() for one in self._clean_depths())])
        self.free = torch.cat(
            [free.flatten(), *(view.free[-3:, *view.window].flatten() for view in views if view.depth)]
        )

    def images(self, point: Tensor) -> list[Tensor]:
        (colour, *depths), boxes, images = self._parts(point), iter(self._boxes), []
        for view in self.views:
            depth = torch.lerp(*next(boxes), self._share(depths.pop(0))) if view.depth else None
            seen = view.renderer(colour) if view.renderer and len(colour) and view.is_open else None
            if seen is not None and view.domain.quantized:
                seen = view.domain.from_levels(view.domain.to_levels(seen.detach()).round()) + (seen - seen.detach())
            images.append(view.painted(seen if self.rendered else colour, depth) if view.is_open else view.clean)
        return images

    def printable(self, point: Tensor) -> Tensor:
        """Round colours that have no budget to 8 bits, so that the patch which is judged is the one in the PNG."""
        first, count = self.views[0], math.prod(self.shapes[0])
        if first.norm != "linf" or first.eps < first.domain.width or first.domain.ranges:
            return point
        colour = point[:count]
        rounded = first.domain.from_levels(first.domain.to_levels(colour).round())
        return torch.cat([rounded.where(self.free[:count], colour), point[count:]])

    def picture(self, point: Tensor) -> bytes | None:
        """Return the patch as a PNG: the texture to print, or the pixels that were set."""
        colour, first = self._parts(point)[0], self.views[0]
        if not colour.numel() or not first.free[: first.colours].any():
            return None
        area = first.renderer.cut_out(colour.shape[1:]) if first.renderer else first.area[first.window]
        return as_png((colour - first.domain.low) / first.domain.width, area.to(colour.device))

    def _parts(self, point: Tensor) -> list[Tensor]:
        sizes = [math.prod(shape) for shape in self.shapes]
        return [part.view(shape) for part, shape in zip(point[: sum(sizes)].split(sizes), self.shapes, strict=True)]

    def _share(self, values: Tensor) -> Tensor:
        return ((values - 0.5) / max(2 * self.reach, 1e-30) + 0.5).clamp(0, 1)

    def _clean_depths(self) -> list[Tensor]:
        limits = [view.depth for view in self.views if view.depth]
        shares = (
            (one.clean - low) / (high - low).clamp(min=1e-12)
            for one, (low, high) in zip(limits, self._boxes, strict=True)
        )
        return [0.5 + 2 * self.reach * (share - 0.5) for share in shares]


def ball_of(canvases: Sequence[Canvas]) -> Ball:
    """Return the points that an attack may try. The judge does not rely on it, and looks at the images."""
    first, device = canvases[0].views[0], canvases[0].start.device
    exact = first.renderer is not None or first.depth is not None
    domain = replace(first.domain, quantized=first.domain.quantized and not exact)
    points, packing = pack([canvas.start for canvas in canvases], device)
    ball = BALLS[first.norm](points, packing, first.eps, domain, pack([canvas.free for canvas in canvases], device)[0])
    for canvas, lower, upper in zip(canvases, ball.lower, ball.upper, strict=True):
        depth = slice(math.prod(canvas.shapes[0]), len(canvas.start))
        lower[depth], upper[depth] = 0.5 - canvas.reach, 0.5 + canvas.reach
    return ball
