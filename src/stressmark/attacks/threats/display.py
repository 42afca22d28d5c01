"""One texture on the screen of every frame of a video."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from stressmark.attacks.threats.ball import Ball
from stressmark.attacks.threats.balls import Linf
from stressmark.attacks.threats.canvas import View
from stressmark.attacks.threats.domain import Domain
from stressmark.attacks.threats.regions import Region, as_png
from stressmark.attacks.threats.rendering import OUTLINES, Renderer, inside
from stressmark.core.boxes import Screen
from stressmark.core.packing import pack
from stressmark.core.tracks import Frames

# Frames are kept decoded up to so many bytes. The rest are decoded at each use, so memory does not grow with length.
KEPT_BYTES = 2**26
GREY = 128 / 255


class Display:
    """The texture has the size of the screen where that is largest. Without a screen, the `region` stays put."""

    def __init__(self, frames: Frames, region: Region, row: int, device: torch.device, *, physical: bool) -> None:
        self.frames, self.region, self.device, self.physical = frames, region, device, physical
        self._views: dict[int, View] = {}
        shape = frames.image(0).shape
        self._fixed = None if region.screen else region.hung(shape, row) if physical else region.upright(shape, row)
        extent, self._shape = np.ones(2), "rect"
        for screen in filter(None, map(self._screen, range(len(frames)))):
            extent, self._shape = np.maximum(extent, np.ptp(screen.corners, axis=0)), screen.shape
        self.sides: tuple[int, ...] = tuple(np.minimum(extent[::-1].round(), shape[1:]).astype(int).tolist())

    def ball(self) -> Ball:
        """Return all textures of 8 bits, so that the PNG is exactly what was judged."""
        return Linf(*pack([torch.full((3, *self.sides), GREY)], self.device), 1.0, Domain(quantized=True))

    def view(self, at: int) -> View:
        if at in self._views:
            return self._views[at]
        clean = torch.from_numpy(self.frames.image(at)).to(self.device)
        # A region that stays put is not lit by the scene, so one renderer serves all frames.
        alike = next(iter(self._views.values()), None) if self._fixed else None
        view = replace(alike, clean=clean) if alike else self._view_of(clean, self._screen(at))
        if 2 * clean.nbytes * len(self._views) < KEPT_BYTES:
            self._views[at] = view
        return view

    def painted(self, view: View, texture: Tensor) -> Tensor:
        """`texture` is flat."""
        if view.renderer is None or not view.is_open:
            return view.clean
        return view.painted(view.renderer(texture.view(3, *self.sides)), None)

    def picture(self, texture: Tensor) -> bytes:
        outline = np.array(OUTLINES[self._shape]) * self.sides[::-1]
        return as_png(texture.view(3, *self.sides).cpu(), inside(outline, *self.sides))

    def _view_of(self, clean: Tensor, screen: Screen | None) -> View:
        renderer = Renderer(screen, clean, lit=self.physical and self.region.screen) if screen else None
        area = renderer.area if renderer else torch.zeros_like(clean[0], dtype=torch.bool)
        return View(clean, self.region.on_channels(area, clean.shape), "linf", 1.0, Domain(), None, renderer)

    def _screen(self, at: int) -> Screen | None:
        return self._fixed or self.frames.screen(at)
