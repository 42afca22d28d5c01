"""Runs a model's large frozen layers on packed CPU kernels, without tracing it, so that inputs may have any length."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from stressmark.core.errors import describe
from stressmark.models.prepared.linear import PackedLinear

# A smaller layer gains nothing.
LEAST_WEIGHTS, LEAST_CHANNELS = 2**17, 32
# Noise of two 16-bit levels turns wav2vec2's gradient much further than this.
LEAST_COSINE, LOSS_TOLERANCE = 0.8, 0.05


def has_bfloat16() -> bool:
    """Without instructions of its own, bfloat16 is emulated, and slower."""
    return bool(torch.cpu._is_avx512_bf16_supported())


class _Kernels(TorchFunctionMode):
    """Only products are taken in `precision`. All else, and the waveform above all, stays float32."""

    def __init__(self, precision: torch.dtype) -> None:
        super().__init__()
        self.precision, self.weights = precision, dict[Tensor, Tensor]()
        self.linears: dict[Tensor, PackedLinear] = {}

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func is functional.conv2d and not kwargs and len(args) > 2 and _is_wide(args[1]):
            return self._convolved(*args)
        if func not in (functional.linear, functional.conv1d) or kwargs or len(args) < 3 or not _is_large(args[1]):
            return func(*args, **(kwargs or {}))
        inputs, weight, bias, *geometry = args
        if func is functional.conv1d:
            product = functional.conv1d(inputs.to(self.precision), weight.to(self.precision), None, *geometry).float()
            return product if bias is None else product + bias[:, None]
        if not isinstance(weight, nn.Parameter):  # One that is worked out anew on each call would be packed anew.
            return func(*args)
        if weight not in self.linears:
            self.linears[weight] = PackedLinear(weight, self.precision, self.precision)
        return self.linears[weight](inputs, bias)

    def _convolved(self, images: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
        if weight not in self.weights:
            self.weights[weight] = weight.detach().to(self.precision, memory_format=torch.channels_last)
        images = images.to(self.precision, memory_format=torch.channels_last)
        shift = bias if bias is None else bias.to(images)
        return functional.conv2d(images, self.weights[weight], shift, *geometry).float()


def _is_wide(weight: Tensor) -> bool:
    """The first layer, which sees the small change itself, is never."""
    is_plain = isinstance(weight, nn.Parameter) and not weight.requires_grad and weight.dtype == torch.float32
    return is_plain and weight.is_cpu and weight.shape[1] >= LEAST_CHANNELS


def _is_large(weight: Tensor) -> bool:
    is_plain = not weight.requires_grad and weight.dtype == torch.float32 and weight.is_cpu
    return is_plain and weight.numel() >= LEAST_WEIGHTS


@dataclass(frozen=True)
class PackedLayers:
    """With no `kernels`, the model runs as it is. `dropped` has the reason for each precision that was given up."""

    kernels: _Kernels | None = None
    dropped: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def applied(self) -> Iterator[None]:
        if self.kernels is None:
            yield
            return
        with self.kernels:
            yield

    def described(self) -> dict[str, Any]:
        applied = [_name(self.kernels.precision)] if self.kernels else []
        return {"applied": applied, "dropped": self.dropped}


def pack_layers(module: nn.Module, slope: Callable[[], tuple[Tensor, Tensor]]) -> PackedLayers:
    """Take the lowest precision at which `slope`, a loss and its input gradient, stays the model's own."""
    if not (
        torch.backends.mkldnn.is_available()
        and any(_is_large(one) or (one.ndim == 4 and _is_wide(one)) for one in module.parameters())
    ):
        return PackedLayers()
    (loss, gradient), dropped = slope(), dict[str, str]()
    for precision in (torch.bfloat16, torch.float32)[not has_bfloat16() :]:
        layers = PackedLayers(_Kernels(precision), dropped)
        try:
            with layers.applied():
                new_loss, new_gradient = slope()
        except Exception as error:
            dropped[_name(precision)] = describe(error)
            continue
        cosine = functional.cosine_similarity(gradient.double(), new_gradient.double(), 0, 1e-300)
        if cosine >= LEAST_COSINE and (new_loss - loss).abs() <= LOSS_TOLERANCE * loss.abs():
            return layers
        dropped[_name(precision)] = "it changed the loss or the input gradient"
    return PackedLayers(None, dropped)


def _name(precision: torch.dtype) -> str:
    return f"packed_in_{str(precision).removeprefix('torch.')}"
