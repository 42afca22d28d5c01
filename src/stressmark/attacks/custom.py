"""A user's own attack: a function from a model and a batch to proposals."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from stressmark.attacks.base import Attack
from stressmark.attacks.search import Search
from stressmark.core.errors import InputError
from stressmark.core.packing import pack
from stressmark.core.registry import ATTACKS

THREAT_ARGUMENTS = ("eps", "norm", "target", "low", "high")


class _Counted(nn.Module):
    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.classifier, self.training = classifier, False
        self.forward_passes = self.backward_passes = 0

    def forward(self, batch: Tensor) -> Tensor:
        scores: Tensor = self.classifier(batch)
        self.forward_passes += len(batch)
        if scores.requires_grad:
            scores.register_hook(self._count_backward)
        return scores

    def train(self, mode: bool = True) -> "_Counted":
        # Attack libraries switch modes, which must not reach the model under test.
        return self

    def _count_backward(self, gradient: Tensor) -> None:
        self.backward_passes += len(gradient)


class Custom(Attack, frozen=True):
    """Calls `function(model, x, y)`, with those of `eps`, `norm`, `target`, `low` and `high` that it names."""

    needs: ClassVar[frozenset[str]] = frozenset()
    fingerprinted: ClassVar[bool] = False

    args: dict[str, Any] = Field({}, description="Further keyword arguments for the function.")
    function: Callable[..., Any] | None = Field(None, exclude=True, description="In Python, the function itself.")

    def check(self) -> None:
        function = self._function()
        try:
            inspect.signature(function).bind(None, None, None, **_wanted(function, {}), **self.args)
        except TypeError as error:
            raise InputError(
                f'The attack "{self.kind}" cannot be called: {error}. It must take (model, x, y), and may take '
                f"{', '.join(THREAT_ARGUMENTS)} and the keys of its args."
            ) from error

    def run(self, search: Search) -> None:
        function, ball, samples = self._function(), search.threat, search.standing()
        threat = {"eps": ball.eps, "norm": ball.name, "target": search.goal.target, "low": ball.low, "high": ball.high}
        arguments = _wanted(function, threat) | self.args
        for rows, inputs in ball.packing.take(samples).groups(ball.clean[samples]):
            size = search.model.batch_size
            for owners, batch in zip(samples[rows].split(size), inputs.split(size), strict=True):
                model = _Counted(search.model.classifier)
                with torch.enable_grad():
                    returned = function(model, batch.clone(), search.goal.labels[owners], **arguments)
                proposed = torch.as_tensor(returned).detach().to(batch)
                if proposed.shape != batch.shape:
                    raise ValueError(f"it returned the shape {tuple(proposed.shape)} for {tuple(batch.shape)}")
                points = torch.zeros_like(ball.clean[owners])
                points[:, : batch[0].numel()] = pack(proposed.unbind(), batch.device)[0]
                search.ledger.share_passes(owners, model.forward_passes, model.backward_passes)
                search.propose(owners, points)

    def effort(self, classes: int, targeted: bool) -> str:
        return "The user's own attack."

    def _function(self) -> Callable[..., Any]:
        function: Callable[..., Any] = self.function or ATTACKS.get(self.kind)
        return function


def _wanted(function: Callable[..., Any], threat: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: threat.get(name) for name in THREAT_ARGUMENTS if takes_any or name in parameters}
