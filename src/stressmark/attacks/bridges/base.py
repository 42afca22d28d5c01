"""What the bridges to ART and to Foolbox have in common."""

import math
import sys
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from stressmark.attacks.access import OutOfQueriesError
from stressmark.attacks.base import Scene
from stressmark.attacks.bridges.arguments import Arguments, check_arguments, contents, loaded
from stressmark.attacks.custom import CountedModel, Custom
from stressmark.attacks.search import Search
from stressmark.core.errors import InputError, suggest
from stressmark.core.hashing import digest
from stressmark.tasks.classification.goal import Goal

ORDERS = {"linf": math.inf, "l2": 2, "l1": 1, "l0": 0}
ROUND_OFF = 2e-7


class _Nearest:
    """The nearest input that met the goal, of those that an attack on one sample asked about."""

    def __init__(self, clean: Tensor, goal: Goal, order: float) -> None:
        self.clean, self.goal, self.order = clean, goal, order
        self.point, self.distance = clean, math.inf

    def see(self, batch: Tensor, scores: Tensor) -> None:
        distances = torch.linalg.vector_norm((batch.to(self.clean) - self.clean).flatten(1), self.order, dim=1)
        distance, row = distances.masked_fill(~self.goal.met(scores), math.inf).min(0)
        if distance < self.distance:
            self.point, self.distance = batch[row][None].to(self.clean, copy=True), float(distance)


class Bridge(Custom, frozen=True):
    # Words in the names of attacks that make one kind of change only, and so may well find nothing.
    narrow: ClassVar[tuple[str, ...]]

    args: Arguments = Field({}, description="For the class's constructor.")
    call_args: Arguments = Field({}, description="For the call that runs it.")

    @property
    def name(self) -> str:
        return self.kind.partition(":")[2]

    @property
    def confined(self) -> bool:  # type: ignore[override]
        return any(word in self.name for word in self.narrow)

    @property
    def checked(self) -> bool:  # type: ignore[override]
        return not self.confined

    def code(self) -> tuple[str, bool]:
        library = sys.modules[self._module().__name__.partition(".")[0]]
        try:
            return digest(library.__version__, contents(self._given())), True
        except TypeError:
            return "", False

    def check(self, scene: Scene) -> None:
        check_arguments(self._class(), self.args)
        if self._needs_gradients() and not scene.offers("gradients"):
            raise InputError(f"{self.kind} needs gradients, which this model or knowledge does not give. Try auto.")

    def batch_size(self, search: Search) -> int:
        """Under a query budget each sample runs alone, so that its queries are known to be its own."""
        return search.batch_size if search.access.queries is None else 1

    def proposals(
        self, search: Search, owners: Tensor, model: CountedModel, batch: Tensor, threat: dict[str, Any]
    ) -> Tensor:
        ball, goal = search.threat.take(owners), search.goal.take(owners)
        nearest = _Nearest(batch, goal, ball.order)
        if search.access.queries is not None:
            model.register_forward_hook(lambda _, inputs, scores: nearest.see(inputs[0].detach(), scores))
        samples = {"rows": [search.ids[at] for at in owners.tolist()]}
        rivals = {"rivals": goal.rivals(search.clean_scores[owners], 1)[:, 0]}
        try:
            proposed = super().proposals(search, owners, model, batch, threat | samples | rivals)
        except OutOfQueriesError:
            # These libraries know no budget, so running out is the end of the attack and no fault.
            padded = functional.pad(nearest.point.flatten(1), (0, ball.clean.shape[1] - batch[0].numel()))
            return ball.project(padded)[:, : batch[0].numel()].view_as(batch)
        # Nor do they know each feature's own range, or that some are frozen, and some step out of the range.
        proposed = proposed.flatten(1).clamp(*ball.domain.box(batch.flatten(1))).view_as(batch)
        # Round-off from a change of scale would count as a change in L0.
        return torch.where((proposed - batch).abs() < ROUND_OFF * ball.domain.width, batch, proposed)

    def effort(self, scene: Scene) -> str:
        shown = (f"{key}={str(value)[:60]}" for key, value in (self.args | self.call_args).items())
        return f"With {', '.join(shown) or 'its defaults'}."

    def _knows_target(self) -> bool:
        return True

    def _given(self) -> list[Any]:
        return [loaded(self.args), loaded(self.call_args)]

    def _class(self) -> Any:
        module = self._module()
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        if self.name not in classes:
            raise InputError(f'{module.__name__} has no attack "{self.name}". {suggest(self.name, classes)}')
        return getattr(module, self.name)

    def _module(self) -> Any:
        raise NotImplementedError

    def _needs_gradients(self) -> bool:
        raise NotImplementedError
