"""A user's own attack: a function from a model and a batch to proposals."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from stressmark.attacks.access import OutOfQueriesError
from stressmark.attacks.base import Attack, Scene
from stressmark.attacks.search import Search
from stressmark.core.errors import InputError
from stressmark.core.packing import Packing, pack
from stressmark.core.registry import ATTACKS
from stressmark.core.results import Finding, warning

THREAT_ARGUMENTS = ("eps", "norm", "target", "low", "high")


class CountedModel(nn.Module):
    """The model as a user's attack sees it. Only `answer` leads to the real one."""

    def __init__(self, answer: Callable[[Tensor], Tensor], classes: int, most: int | None) -> None:
        super().__init__()
        self._answer, self.classes, self._most, self.training = answer, classes, most, False
        self.forward_passes = self.backward_passes = 0

    def forward(self, batch: Tensor) -> Tensor:
        if self._most is not None and self.forward_passes + len(batch) > self._most:
            raise OutOfQueriesError("it asked for more than the query budget. Raise --queries, or shorten the attack")
        scores = self._answer(batch)
        self.forward_passes += len(batch)
        if scores.requires_grad:
            scores.register_hook(self._count_backward)
        return scores

    def train(self, mode: bool = True) -> "CountedModel":
        # Attack libraries switch modes, which must not reach the model under test.
        return self

    def _count_backward(self, gradient: Tensor) -> None:
        self.backward_passes += len(gradient)


class Custom(Attack, frozen=True):
    """Calls `function(model, x, y)`, with those of `eps`, `norm`, `target`, `low` and `high` that it names."""

    needs: ClassVar[frozenset[str]] = frozenset()
    built_in: ClassVar[bool] = False

    args: dict[str, Any] = Field({}, description="Further keyword arguments for the function.")
    function: Callable[..., Any] | None = Field(None, exclude=True, description="In Python, the function itself.")
    unbounded: bool = Field(False, description="Run it once, with no budget, and measure the changes that it makes.")

    @property
    def minimal(self) -> bool:  # type: ignore[override]
        return self.unbounded

    def check(self, scene: Scene) -> None:
        function = self._function()
        try:
            inspect.signature(function).bind(None, None, None, **_wanted(function, {}), **self.args)
        except TypeError as error:
            raise InputError(
                f'The attack "{self.kind}" cannot be called: {error}. It must take (model, x, y), and may take '
                f"{', '.join(THREAT_ARGUMENTS)} and the keys of its args."
            ) from error

    def run(self, search: Search) -> None:
        ball, samples = search.threat, search.standing()
        threat = {"eps": ball.eps, "norm": ball.name}
        threat |= {"low": ball.domain.low, "high": ball.domain.high}
        size = self.batch_size(search)
        for rows, inputs in ball.packing.take(samples).groups(ball.clean[samples]):
            for owners, batch in zip(samples[rows].split(size), inputs.split(size), strict=True):
                if search.access.late and search.ledger.proposed.any():
                    return
                model = _counted(search, owners)
                try:
                    with torch.enable_grad():
                        aim = {"target": search.goal.take(owners).target}
                        proposed = self.proposals(search, owners, model, batch, threat | aim)
                finally:
                    queries = 0 if model.backward_passes else model.forward_passes
                    search.ledger.share_passes(owners, model.forward_passes, model.backward_passes, queries)
                verdict = search.propose(owners, _as_points(search, owners, proposed))
                search.ledger.searched_outside[owners] |= verdict.valid

    def batch_size(self, search: Search) -> int:
        return search.batch_size

    def proposals(
        self, search: Search, owners: Tensor, model: CountedModel, batch: Tensor, threat: dict[str, Any]
    ) -> Tensor:
        returned = self.propose(model, batch.clone(), search.goal.labels[owners], threat)
        proposed = torch.as_tensor(returned).detach().to(batch)
        if proposed.shape != batch.shape:
            raise ValueError(f"it returned the shape {tuple(proposed.shape)} for {tuple(batch.shape)}")
        return proposed

    def propose(self, model: CountedModel, batch: Tensor, labels: Tensor, threat: dict[str, Any]) -> Any:
        function = self._function()
        return function(model, batch, labels, **_wanted(function, threat) | self.args)

    def effort(self, scene: Scene) -> str:
        return "The user's own attack."

    def doubts(self, scene: Scene) -> list[Finding]:
        if not scene.targeted or self._knows_target():
            return []
        message = (
            f"{self.kind} has no parameter named target, so it was not told the class to reach, and the figure is "
            "probably too high. Add that parameter, and aim at it."
        )
        return [warning("target_unknown", message)]

    def _knows_target(self) -> bool:
        return "target" in _wanted(self._function(), {})

    def _function(self) -> Callable[..., Any]:
        function: Callable[..., Any] = self.function or ATTACKS.get(self.kind)
        return function


def _counted(search: Search, owners: Tensor) -> CountedModel:
    """An attack's rows cannot be traced to samples, so a batch shares its samples' query budgets."""

    def answer(batch: Tensor) -> Tensor:
        packing = Packing((tuple(batch.shape[1:]),), owners.new_zeros(len(batch)))
        return search.answer(batch.to(search.threat.clean).flatten(1), packing)

    budget = search.access.queries
    most = None if budget is None else int((budget - search.ledger.queries[owners]).sum())
    return CountedModel(answer, search.clean_scores.shape[1], most)


def _as_points(search: Search, owners: Tensor, proposed: Tensor) -> Tensor:
    threat = search.threat.take(owners)
    points = torch.zeros_like(threat.clean)
    points[:, : proposed[0].numel()] = pack(proposed.unbind(), proposed.device)[0]
    if not threat.domain.quantized:
        return points
    # Rounded for the attack, but only where that hides no cheating from the judge.
    exact = type(threat)(threat.clean, threat.packing, threat.eps, replace(threat.domain, quantized=False), threat.free)
    return torch.where(exact.contains(points)[:, None], threat.rounded(points), points)


def _wanted(function: Callable[..., Any], threat: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: threat.get(name) for name in THREAT_ARGUMENTS if takes_any or name in parameters}
