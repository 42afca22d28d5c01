"""Builds the fast copy step by step, and drops each step that changes the outputs or the input gradients."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor
from torch.nn import functional

from stressmark.core.errors import describe
from stressmark.models.prepared.program import Program
from stressmark.models.prepared.rewrites import REWRITES, narrow_gradients
from stressmark.models.prepared.tracing import NotTraceableError, trace

Forward = Callable[[Tensor], Tensor]
Responses = list[tuple[Tensor, Tensor]]

OUTPUT_TOLERANCE = 1e-3
# Round-off flips the odd ReLU, which moves a gradient far more than it moves an output.
GRADIENT_TOLERANCE = 0.03
NARROWED = "gradients_in_bfloat16"
# What a step along a rounded gradient may lose of the exact one's gain, in L-infinity and in L2.
GAIN_TOLERANCE = 1e-4


@dataclass
class Preparation:
    """The program, if there is one, with the steps that applied and the reason for each that was dropped."""

    program: Program | None = None
    applied: list[str] = field(default_factory=list)
    dropped: dict[str, str] = field(default_factory=dict)


def prepare(model: Forward, samples: Tensor) -> Preparation:
    """Prepare a deterministic, frozen `model` for inputs shaped like `samples`, of which there must be three."""
    batches = [samples[:1], samples[1:]]
    try:
        traced = trace(model, samples[1:], samples)
        expected = [respond(model, batch) for batch in batches]
    except Exception as error:
        return Preparation(dropped={"traced": str(error) if isinstance(error, NotTraceableError) else describe(error)})

    def attempt(names: Iterable[str]) -> Preparation | str:
        program, applied = traced, ["traced"]
        try:
            for name in names:
                if (rewritten := REWRITES[name](program)) is not program:
                    program, applied = rewritten, [*applied, name]
            return _difference(expected, [respond(program, batch) for batch in batches]) or Preparation(
                program, applied
            )
        except Exception as error:
            return describe(error)

    if isinstance(everything := attempt(REWRITES), Preparation):
        return _narrowed(everything, samples)
    if isinstance(kept := attempt([]), str):
        return Preparation(dropped={"traced": kept})
    dropped = {}
    for name in REWRITES:
        if isinstance(outcome := attempt([*kept.applied[1:], name]), str):
            dropped[name] = outcome
        else:
            kept = outcome
    return _narrowed(Preparation(kept.program, kept.applied, dropped), samples)


def respond(model: Forward, batch: Tensor) -> tuple[Tensor, Tensor]:
    """Return the outputs, and the input gradient of a fixed random mix of them (zeros if there is no gradient)."""
    with torch.enable_grad():
        batch = batch.detach().clone().requires_grad_()
        outputs = model(batch.clone())
        mix = torch.randn(outputs.shape[1:], generator=torch.Generator().manual_seed(0)).to(outputs)
        gradient = input_gradient((outputs * mix).sum(), batch)
    return outputs.detach(), gradient


def input_gradient(value: Tensor, batch: Tensor) -> Tensor:
    """Return the gradient of `value`, or zeros where the model has cut it off from its input."""
    if not value.requires_grad:
        return torch.zeros_like(batch)
    return torch.autograd.grad(value, batch, materialize_grads=True)[0]


def _narrowed(exact: Preparation, samples: Tensor) -> Preparation:
    """Both programs have the same forward pass, so this check can be far stricter than that of the other steps."""
    assert exact.program is not None
    if (program := narrow_gradients(exact.program)) is exact.program:
        return exact
    try:
        gradient, rounded = (respond(one, samples)[1].flatten(1).double() for one in (exact.program, program))
    except Exception as error:
        return replace(exact, dropped=exact.dropped | {NARROWED: describe(error)})
    for direction, dual in ((rounded.sign(), 1), (functional.normalize(rounded, eps=1e-300), 2)):
        if not ((gradient * direction).sum(1) >= (1 - GAIN_TOLERANCE) * gradient.norm(dual, dim=1)).all():
            return replace(exact, dropped=exact.dropped | {NARROWED: "its steps would gain less"})
    return Preparation(program, [*exact.applied, NARROWED], exact.dropped)


def _difference(expected: Responses, found: Responses) -> str | None:
    for (outputs, gradient), (new_outputs, new_gradient) in zip(expected, found, strict=True):
        if outputs.shape != new_outputs.shape or not _close(outputs, new_outputs, OUTPUT_TOLERANCE):
            return "it changed the outputs"
        if not _close(gradient, new_gradient, GRADIENT_TOLERANCE):
            return "it changed the input gradients"
    return None


def _close(expected: Tensor, found: Tensor, tolerance: float) -> bool:
    error, size = (found - expected).flatten(1).norm(dim=1), expected.flatten(1).norm(dim=1)
    return bool((error <= tolerance * size).all())
