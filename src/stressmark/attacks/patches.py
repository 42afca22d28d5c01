"""The published patch attacks, and the entry for patches that are in the images already."""

from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import BeforeValidator, Field
from torch import Tensor
from torch.nn import functional

from stressmark.attacks.base import Attack, Scene
from stressmark.attacks.optimisers.rules import State, adam_step, cosine_decay
from stressmark.attacks.search import Search
from stressmark.attacks.threats.ball import Ball, unit_length
from stressmark.attacks.threats.regions import Window, window_of
from stressmark.attacks.universal import Universal, batches, weighted_gradients
from stressmark.core.plurals import counted
from stressmark.core.registry import ATTACKS
from stressmark.core.results import Finding
from stressmark.core.settings import Count, NonNegative, Positive, Whole, as_items
from stressmark.tasks.classification.goal import Goal


class ForDetectors(Attack, frozen=True):
    norms: ClassVar[tuple[str, ...]] = ("linf",)

    def run(self, search: Search) -> None:
        raise NotImplementedError


@ATTACKS.register("dpatch")
class RobustDPatch(ForDetectors, frozen=True):
    """Sign steps on a random patch, over random views of the image (Lee and Kolter, 2019, arXiv:1906.11897)."""

    steps: Count = Field(100, description="Gradient steps.")
    step_size: Positive | None = Field(None, description="By default it suits the patch's size, and falls to nothing.")
    views: Count = Field(1, description="Random views behind each step.")
    brightness: Annotated[tuple[Positive, Positive], BeforeValidator(as_items)] = Field(
        (1, 1), description="The least and the greatest factor on a view's brightness."
    )
    crop: Annotated[tuple[Whole, Whole], BeforeValidator(as_items)] = Field(
        (0, 0), description="The most rows and columns that a view loses at each edge."
    )
    turns: Annotated[tuple[NonNegative, NonNegative, NonNegative, NonNegative], BeforeValidator(as_items)] = Field(
        (1, 0, 0, 0), description="The weights of 0, 1, 2 and 3 quarter turns."
    )

    @property
    def varies(self) -> bool:
        return (self.brightness, self.crop) != ((1, 1), (0, 0)) or any(self.turns[1:])

    def effort(self, scene: Scene) -> str:
        views = f", each over {self.views} random views" if self.varies else ""
        return f"{counted(self.steps, 'sign step')} from a random patch{views}."


@ATTACKS.register("adversarial-texture")
class AdversarialTexture(ForDetectors, frozen=True):
    """Sign steps on a texture that starts grey (Wiyatno and Xu, 2019, arXiv:1904.11042)."""

    steps: Count = Field(100, description="Gradient steps.")
    step_size: Positive | None = Field(None, description="By default it suits the patch's size, and falls to nothing.")

    def effort(self, scene: Scene) -> str:
        return f"{counted(self.steps, 'sign step')}."


@ATTACKS.register("precomputed")
class Precomputed(ForDetectors, frozen=True):
    """No attack: the images hold printed patches already, as APRICOT's do."""

    needs: ClassVar[frozenset[str]] = frozenset()

    def effort(self, scene: Scene) -> str:
        return "The patches were printed and photographed, and were not made for this model."


@ATTACKS.register("adversarial-patch")
class AdversarialPatch(Universal, frozen=True):
    """A patch, by Adam (Brown et al., 2017, arXiv:1712.09665). A classifier gets one for all images, scored on others.

    That is fitted over the places of all samples, and is not turned or scaled. A detector gets one for each scene.
    """

    norms: ClassVar[tuple[str, ...]] = ("linf",)

    steps: Count = Field(100, description="Gradient steps, for a classifier each on up to 64 of the fitting samples.")
    step_size: Positive | None = Field(None, description="Adam's first rate. By default 10% to 40% of the range.")

    def doubts(self, scene: Scene) -> list[Finding]:
        return []

    def rate(self, step: int, width: float) -> float:
        return cosine_decay(step, self.steps, self.step_size or width / 5)

    def start(self, threat: Ball) -> Tensor:
        floor, ceiling = _limits(threat)
        return ((floor + ceiling) / 2).flatten()

    def climb(self, search: Search, goal: Goal, start: Tensor, steps: int, draws: np.random.Generator) -> Tensor:
        threat, state = search.threat, State()
        windows, (floor, ceiling) = _windows(threat), _limits(threat)
        patch = start.view_as(floor)
        for step, rows in batches(search, steps, draws):
            # Each image takes another's place, so that the patch does not learn the pairs.
            places = torch.from_numpy(draws.integers(len(windows), size=len(rows))).to(rows)
            chosen = [windows[at] for at in places.tolist()]
            assert threat.free is not None
            points = torch.where(threat.free[places], _pasted(threat.take(rows), patch, chosen), threat.clean[rows])
            gradients = weighted_gradients(search, goal, rows, points) * threat.free[places]
            gradient = _cut(threat, gradients, chosen).sum(0)
            move = adam_step(unit_length(gradient.view(1, -1)).view_as(patch), state, step + 1)
            patch = (patch + self.rate(step * self.steps // steps, threat.domain.width) * move).clamp(floor, ceiling)
        return patch.flatten()

    def applied(self, threat: Ball, fitted: Tensor) -> Tensor:
        return threat.project(_pasted(threat, fitted.view_as(_limits(threat)[0]), _windows(threat)))

    def effort(self, scene: Scene) -> str:
        return f"One patch, fitted in {counted(self.steps, 'step')} of Adam on other samples{self.trials(scene)}."


def _limits(threat: Ball) -> tuple[Tensor, Tensor]:
    """Return each channel's least and greatest value, in the shape of the patch."""
    lower, upper = (_cut(threat, end[:1], _windows(threat.take(slice(1))))[0] for end in (threat.lower, threat.upper))
    return lower.amin((1, 2), keepdim=True).expand_as(lower), upper.amax((1, 2), keepdim=True).expand_as(upper)


def _windows(threat: Ball) -> list[Window]:
    assert threat.free is not None
    return [window_of(free.any(0)) for free in threat.packing.unpack(threat.free)]


def _cut(threat: Ball, points: Tensor, windows: list[Window]) -> Tensor:
    images = points.view(-1, *threat.packing.shapes[0])
    return torch.stack([image[:, *window] for image, window in zip(images, windows, strict=True)])


def _pasted(threat: Ball, patch: Tensor, windows: list[Window]) -> Tensor:
    _, height, width = threat.packing.shapes[0]
    margins = ((across.start, width - across.stop, down.start, height - down.stop) for down, across in windows)
    return torch.stack([functional.pad(patch, one) for one in margins]).flatten(1)
