"""Changes to a `Program` that make it faster and should leave its outputs and input gradients as they were."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from stressmark.models.prepared.convolution import Convolution, FusedConvolution, Pair
from stressmark.models.prepared.linear import PackedLinear
from stressmark.models.prepared.packed_layers import has_bfloat16
from stressmark.models.prepared.program import Program, Slot, Step

# A smaller layer does not repay the call, or the two conversions around a product in bfloat16.
LEAST_LINEAR_WEIGHTS, LEAST_NARROWED_CHANNELS = 2**12, 16
LEAST_WINOGRAD_CHANNELS = 64
# Its kernels take 32 bytes for each weight.
MOST_WINOGRAD_WEIGHTS = 40_000_000


def fold_batch_norm(program: Program) -> Program:
    steps = _with_convolutions(program)
    only_reader = _only_readers(steps, program.output)
    for step in list(steps):
        if isinstance(plain := step.function, Convolution) and (norm := only_reader.get(step.outputs[0])):
            affine = _batch_norm_affine(norm)
            if affine is not None:
                scale, shift = affine
                weight = (plain.weight * scale.view(-1, 1, 1, 1)).to(plain.weight.dtype)
                bias = (shift if plain.bias is None else shift + plain.bias * scale).to(plain.weight.dtype)
                folded = replace(plain, weight=weight, bias=bias)
                steps[steps.index(step)] = replace(step, function=folded, outputs=norm.outputs)
                steps.remove(norm)
    return program if len(steps) == len(program.steps) else Program(tuple(steps), program.output)


def channels_last(program: Program) -> Program:
    steps = _with_convolutions(program)
    if not any(isinstance(step.function, Convolution) for step in steps):
        return program
    for at, step in enumerate(steps):
        if isinstance(plain := step.function, Convolution):
            weight = plain.weight.contiguous(memory_format=torch.channels_last)
            steps[at] = replace(step, function=replace(plain, weight=weight, channels_last=True))
        elif step.name == "view" and not isinstance(step.args[-1], torch.dtype):
            # A view that flattens channels needs them first in memory.
            steps[at] = replace(step, function=Tensor.reshape)
    return Program(tuple(steps), program.output)


def fuse_convolutions(program: Program) -> Program:
    steps = _with_convolutions(program)
    only_reader = _only_readers(steps, program.output)
    fusable = [(step, step.function) for step in steps if _runs_on_onednn(step.function)]
    # From the end: where two branches meet, the later one takes the sum, so nothing moves past the other branch.
    for step, plain in reversed(fusable):
        assert isinstance(plain, Convolution)
        chain, args = [step], step.args
        follower = only_reader.get(step.outputs[0])
        if follower in steps and follower and (shortcut := _shortcut(step, follower, steps)):
            chain, args = [step, follower], (*args, shortcut)
            follower = only_reader.get(follower.outputs[0])
        relu = follower is not None and follower in steps and follower.name == "relu"
        fused = Step(
            FusedConvolution(plain, relu=relu), args, {}, (follower if relu and follower else chain[-1]).outputs
        )
        steps[steps.index(chain[-1])] = fused
        steps = [kept for kept in steps if kept not in chain and not (relu and kept is follower)]
    return Program(tuple(steps), program.output) if fusable else program


def use_winograd(program: Program) -> Program:
    layers = [step.function for step in program.steps if isinstance(step.function, FusedConvolution)]
    wide = [layer for layer in layers if _suits_winograd(layer.plain)]
    # Wider vector units make direct convolution cheaper and leave the memory as it is, which moves the balance.
    measured = torch.backends.cpu.get_cpu_capability() == "AVX2"
    if not wide or not measured or sum(layer.plain.weight.numel() for layer in wide) > MOST_WINOGRAD_WEIGHTS:
        return program
    return _swapped(program, {layer: replace(layer, winograd=True) for layer in wide})


def pack_linear_layers(program: Program) -> Program:
    steps = list(program.steps)
    for at, step in enumerate(steps):
        if step.name == "linear" and step.args and step.inputs == list(step.args[:1]):
            given = step.bind("input", "weight", "bias")
            weight = given["weight"]
            if _suits_onednn(weight) and weight.ndim == 2 and weight.numel() >= LEAST_LINEAR_WEIGHTS:
                steps[at] = Step(PackedLinear(weight), (step.args[0], given.get("bias")), {}, step.outputs)
    return program if tuple(steps) == program.steps else Program(tuple(steps), program.output)


def narrow_gradients(program: Program) -> Program:
    """Take the backward products in bfloat16. The scores, and so each ReLU's state, stay exact."""
    kinds = FusedConvolution, PackedLinear
    products = [step.function for step in program.steps if isinstance(step.function, kinds) or step.name == "linear"]
    # In the last layer a margin's gradient is the difference of two rows, which may be much alike.
    layers = [one for one in products[:-1] if isinstance(one, kinds) and _gains_by_narrowing(one)]
    if not layers or not has_bfloat16():
        return program
    return _swapped(program, {layer: replace(layer, gradient_precision=torch.bfloat16) for layer in layers})


REWRITES: dict[str, Callable[[Program], Program]] = {
    "batch_norm_folded": fold_batch_norm,
    "channels_last": channels_last,
    "convolutions_fused": fuse_convolutions,
    "winograd": use_winograd,
    "linear_layers_packed": pack_linear_layers,
}


def _swapped(program: Program, layers: dict[Any, Any]) -> Program:
    steps = (replace(step, function=layers.get(step.function, step.function)) for step in program.steps)
    return Program(tuple(steps), program.output)


def _with_convolutions(program: Program) -> list[Step]:
    """Return the steps, with each call of `conv2d` on constant weights as a `Convolution`."""
    steps = list(program.steps)
    for at, step in enumerate(steps):
        if step.name != "conv2d" or step.inputs != list(step.args[:1]):
            continue
        given = step.bind("input", "weight", "bias", "stride", "padding", "dilation", "groups")
        if not isinstance(given.get("padding"), str):
            stride, padding = _pair(given.get("stride", 1)), _pair(given.get("padding", 0))
            dilation, groups = _pair(given.get("dilation", 1)), given.get("groups", 1)
            plain = Convolution(given["weight"], given.get("bias"), stride, padding, dilation, groups)
            steps[at] = Step(plain, step.args[:1], {}, step.outputs)
    return steps


def _pair(value: Any) -> Pair:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


def _only_readers(steps: list[Step], output: Slot) -> dict[Slot, Step]:
    """Map each slot that is read exactly once to the step that reads it."""
    reads = Counter([output, *(slot for step in steps for slot in step.inputs)])
    return {slot: step for step in steps for slot in step.inputs if reads[slot] == 1}


def _batch_norm_affine(step: Step) -> tuple[Tensor, Tensor] | None:
    """Return the scale and shift of a batch norm that uses stored statistics."""
    if step.name != "batch_norm" or len(step.inputs) != 1:
        return None
    statistics, affine = ("running_mean", "running_var"), ("weight", "bias")
    order = (*statistics, *affine) if step.function is functional.batch_norm else (*affine, *statistics)
    given = step.bind("input", *order, "training", "momentum", "eps")
    if given.get("training") or given["running_mean"] is None:
        return None
    scale = (given["running_var"].double() + given.get("eps", 1e-5)).rsqrt()
    scale = scale if given.get("weight") is None else scale * given["weight"]
    shift = -given["running_mean"] * scale
    return scale, shift if given.get("bias") is None else shift + given["bias"]


def _runs_on_onednn(function: object) -> bool:
    return isinstance(function, Convolution) and _suits_onednn(function.weight)


def _suits_onednn(weight: Tensor) -> bool:
    return bool(torch.backends.mkldnn.is_available()) and weight.is_cpu and weight.dtype == torch.float32


def _gains_by_narrowing(layer: FusedConvolution | PackedLinear) -> bool:
    if isinstance(layer, PackedLinear):
        return True
    return layer.plain.groups == 1 and len(layer.plain.weight) >= LEAST_NARROWED_CHANNELS


def _suits_winograd(plain: Convolution) -> bool:
    geometry = (plain.weight.shape[2:], plain.stride, plain.padding, plain.dilation, plain.groups)
    return geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and min(plain.weight.shape[:2]) >= LEAST_WINOGRAD_CHANNELS


def _shortcut(convolution: Step, step: Step, steps: list[Step]) -> Slot | None:
    """Return what `step` adds to the convolution's output, if the convolution can wait until then and do the sum."""
    if step.name not in ("add", "iadd") or len(step.inputs) != 2 or len(step.args) != 2 or step.kwargs:
        return None
    between = steps[steps.index(convolution) + 1 : steps.index(step)]
    if any(other.overwrites for other in between) or set(step.overwrites) - set(convolution.outputs):
        return None
    return next(slot for slot in step.inputs if slot not in convolution.outputs)
