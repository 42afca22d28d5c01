"""2-D convolutions with frozen weights, and a CPU form that is packed once and fused with what follows it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from stressmark.models.prepared.winograd import Winograd

Pair = tuple[int, int]
Kernels = tuple[Callable[..., Tensor], Callable[[Tensor], Tensor]]

# A CPU kernel fills 16 output channels at once, so a gradient with 1 or 3 channels would leave most of it idle.
_KERNEL_WIDTH = 16
# A smaller image has too few tiles to repay reading Winograd's larger kernels.
_LEAST_WINOGRAD_SIDE = 12


@dataclass(frozen=True, eq=False)
class Convolution:
    weight: Tensor
    bias: Tensor | None
    stride: Pair
    padding: Pair
    dilation: Pair = (1, 1)
    groups: int = 1
    channels_last: bool = False

    def __call__(self, batch: Tensor) -> Tensor:
        batch = _channels_last(batch) if self.channels_last else batch
        return functional.conv2d(batch, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)


class _Packed:
    """A convolution whose weights oneDNN has laid out for its kernel, which it would otherwise do on each call."""

    def __init__(self, plain: Convolution) -> None:
        self.plain = plain
        self.geometry = (list(plain.padding), list(plain.stride), list(plain.dilation), plain.groups)
        self.weight: Tensor | None = None

    def __call__(self, batch: Tensor, shortcut: Tensor | None = None, relu: bool = False) -> Tensor:
        batch, ops, bias = _channels_last(batch), torch.ops.mkldnn, self.plain.bias
        if self.weight is None:
            weight = _channels_last(self.plain.weight)
            self.weight = ops._reorder_convolution_weight(weight, *self.geometry, list(batch.shape))
        after: tuple[Any, ...]
        if shortcut is None:
            kernel, inputs, after = ops._convolution_pointwise.default, [batch], ("relu" if relu else "none", [], "")
        else:
            kernel, inputs = ops._convolution_pointwise.binary, [batch, _channels_last(shortcut)]
            after = ("add", None, "relu" if relu else None, [], None)
        output: Tensor = kernel(*inputs, self.weight, bias, *self.geometry, *after)
        return output


class _TiledGradient:
    """A convolution's input gradient, computed as a forward convolution that gives a tile of pixels as its channels.

    Input pixel `tile * m + r` hears output pixel `(tile / stride) * m + d` through tap `r + padding - stride * d`.
    """

    def __init__(self, plain: Convolution, tile: int, sides: Sequence[int]) -> None:
        outputs, self.channels, size, _ = plain.weight.shape
        stride, padding = plain.stride[0], plain.padding[0]
        first, last = min(0, -((size - 1 - padding) // stride)), (tile - 1 + padding) // stride
        taps = torch.arange(tile)[:, None] + padding - stride * torch.arange(first, last + 1)
        taps = taps.where((taps >= 0) & (taps < size), size)
        spread = functional.pad(plain.weight, (0, 1, 0, 1))[:, :, taps][..., taps]
        weight = spread.permute(2, 4, 1, 0, 3, 5).reshape(tile * tile * self.channels, outputs, *[taps.shape[1]] * 2)
        hop = tile // stride
        # Padding is the same on both sides, so where the far side needs more, whole tiles are added and cropped.
        short = max(
            (math.ceil(side / tile) - 1) * hop + last + first + 1 - ((side + 2 * padding - size) // stride + 1)
            for side in sides
        )
        added = max(0, math.ceil(short / hop))
        self.tile, self.sides, self.start = tile, sides, added * tile
        self.packed = _Packed(Convolution(weight, None, (hop, hop), (added * hop - first,) * 2))

    def __call__(self, gradient: Tensor) -> Tensor:
        tiles = self.packed(gradient.to(self.packed.plain.weight)).float()
        if self.tile > 1:
            tiles = tiles.unflatten(1, (self.tile, self.tile, self.channels)).permute(0, 4, 1, 5, 2, 3)
            tiles = tiles.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
        return tiles[:, :, self.start : self.start + self.sides[0], self.start : self.start + self.sides[1]]


class _SpreadGradient:
    """The input gradient of a 1 x 1 convolution with a stride, which is zero at the pixels that it skips."""

    def __init__(self, plain: Convolution, sides: Sequence[int]) -> None:
        self.stride, self.sides = plain.stride, sides
        self.packed = _Packed(Convolution(plain.weight.transpose(0, 1), None, (1, 1), (0, 0)))

    def __call__(self, gradient: Tensor) -> Tensor:
        heard = self.packed(gradient.to(self.packed.plain.weight))
        spread = gradient.new_zeros(len(heard), *self.sides, heard.shape[1]).permute(0, 3, 1, 2)
        spread[:, :, :: self.stride[0], :: self.stride[1]] = heard
        return spread


@dataclass(frozen=True, eq=False)
class FusedConvolution:
    """`relu(convolution(batch) + shortcut)` in one pass over memory. The shortcut and the ReLU are optional."""

    plain: Convolution
    relu: bool
    winograd: bool = False
    gradient_precision: torch.dtype = torch.float32
    _kernels: dict[torch.Size, Kernels] = field(default_factory=dict, init=False)

    def __call__(self, batch: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if not torch.is_grad_enabled():
            return self.kernels(batch)[0](batch, shortcut, self.relu)
        output: Tensor = _Differentiable.apply(batch, shortcut, self)
        return output

    def kernels(self, batch: Tensor) -> Kernels:
        """Return the forward pass and the input gradient that suit images of this size."""
        plain, sides = self.plain, batch.shape[2:]
        if sides not in self._kernels:
            narrow = replace(plain, weight=plain.weight.to(self.gradient_precision))
            if self.winograd and min(sides) >= _LEAST_WINOGRAD_SIDE:
                flipped = plain.weight.flip(2, 3).transpose(0, 1)
                self._kernels[sides] = Winograd(plain.weight, plain.bias), Winograd(flipped, None)
            elif tile := _tile_for(plain):
                self._kernels[sides] = _Packed(plain), _TiledGradient(narrow, tile, sides)
            elif plain.weight.shape[2:] == (1, 1) and plain.padding == (0, 0) and plain.groups == 1:
                self._kernels[sides] = _Packed(plain), _SpreadGradient(narrow, sides)
            else:
                self._kernels[sides] = _Packed(plain), partial(_stock_gradient, narrow, batch.shape[1:])
        return self._kernels[sides]


def _stock_gradient(plain: Convolution, shape: torch.Size, gradient: Tensor) -> Tensor:
    like_input = torch.empty((len(gradient), *shape), dtype=plain.weight.dtype, memory_format=torch.channels_last)
    geometry = (plain.stride, plain.padding, plain.dilation, False, (0, 0), plain.groups)
    gradients: tuple[Tensor, ...] = torch.ops.aten.convolution_backward.default(
        gradient.to(like_input), like_input, plain.weight, None, *geometry, (True, False, False)
    )
    return gradients[0].float()


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, batch: Tensor, shortcut: Tensor | None, layer: FusedConvolution) -> Tensor:
        forward, ctx.input_gradient = layer.kernels(batch)
        output, ctx.relu = forward(batch, shortcut, layer.relu), layer.relu
        if layer.relu:
            ctx.save_for_backward(output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        gradient = _channels_last(gradient)
        if ctx.relu:
            gradient = torch.ops.aten.threshold_backward.default(gradient, ctx.saved_tensors[0], 0)
        return ctx.input_gradient(gradient), gradient if ctx.needs_input_grad[1] else None, None


def _tile_for(plain: Convolution) -> int | None:
    """Return the side of the tile that suits a convolution's gradient, or None where torch's own kernel is as good."""
    _, channels, height, width = plain.weight.shape
    square = height == width and len(set(plain.stride)) == len(set(plain.padding)) == 1
    if not square or plain.groups != 1 or plain.dilation != (1, 1):
        return None
    stride = plain.stride[0]
    if channels * 4 <= _KERNEL_WIDTH and height > stride:
        return max(stride, int((_KERNEL_WIDTH / channels) ** 0.5) // stride * stride)
    # Otherwise a tile's kernels would be largely zeros.
    return stride if height % stride == 0 else None


def _channels_last(batch: Tensor) -> Tensor:
    if batch.shape[1] == 1:
        # One channel counts as contiguous both ways, and kernels pick their output's layout by the strides.
        return batch.contiguous().view(len(batch), *batch.shape[2:], 1).permute(0, 3, 1, 2)
    return batch.contiguous(memory_format=torch.channels_last)
