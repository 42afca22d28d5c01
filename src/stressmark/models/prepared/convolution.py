"""2-D convolutions with frozen weights, and a CPU form that is packed once and fused with what follows it."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Pair = tuple[int, int]

# A CPU kernel fills 16 output channels at once, so a gradient with 1 or 3 channels would leave most of it idle.
_KERNEL_WIDTH = 16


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
        output: Tensor
        if shortcut is None:
            activation = "relu" if relu else "none"
            output = ops._convolution_pointwise.default(batch, self.weight, bias, *self.geometry, activation, [], "")
        else:
            after: tuple[Any, ...] = ("add", None, "relu" if relu else None, [], None)
            shortcut = _channels_last(shortcut)
            output = ops._convolution_pointwise.binary(batch, shortcut, self.weight, bias, *self.geometry, *after)
        return output


class _TiledGradient:
    """A convolution's input gradient, computed as a forward convolution that gives a tile of pixels as its channels.

    Input pixel `tile * m + r` hears output pixel `(tile / stride) * m + d` through tap `r + padding - stride * d`.
    """

    def __init__(self, plain: Convolution, tile: int) -> None:
        outputs, self.channels, size, _ = plain.weight.shape
        stride, padding = plain.stride[0], plain.padding[0]
        first, last = min(0, -((size - 1 - padding) // stride)), (tile - 1 + padding) // stride
        taps = torch.arange(tile)[:, None] + padding - stride * torch.arange(first, last + 1)
        taps = taps.where((taps >= 0) & (taps < size), size)
        spread = functional.pad(plain.weight, (0, 1, 0, 1))[:, :, taps][..., taps]
        weight = spread.permute(2, 4, 1, 0, 3, 5).reshape(tile * tile * self.channels, outputs, *[taps.shape[1]] * 2)
        self.tile, self.hop, self.margin, self.span = tile, tile // stride, -first, taps.shape[1]
        self.packed = _Packed(Convolution(weight, None, (self.hop, self.hop), (self.margin, self.margin)))

    def __call__(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        height, width = shape[2:]
        reach = [(-(-side // self.tile) - 1) * self.hop + self.span - 2 * self.margin for side in (height, width)]
        below, right = (max(0, needed - side) for needed, side in zip(reach, gradient.shape[2:], strict=True))
        if below or right:
            gradient = functional.pad(gradient, (0, right, 0, below))
        tiles = self.packed(gradient)
        if self.tile > 1:
            tiles = tiles.unflatten(1, (self.tile, self.tile, self.channels)).permute(0, 4, 1, 5, 2, 3)
            tiles = tiles.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
        return tiles[:, :, :height, :width]


class FusedConvolution:
    """`relu(convolution(batch) + shortcut)` in one pass over memory. The shortcut and the ReLU are optional."""

    def __init__(self, plain: Convolution, *, relu: bool) -> None:
        self.plain, self.relu = plain, relu
        self.packed = _Packed(plain)
        tile = _tile_for(plain)
        self.tiled = _TiledGradient(plain, tile) if tile else None

    def __call__(self, batch: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if not torch.is_grad_enabled():
            return self.packed(batch, shortcut, self.relu)
        output: Tensor = _Differentiable.apply(batch, shortcut, self)
        return output

    def input_gradient(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        if self.tiled:
            return self.tiled(gradient, shape)
        plain, like_input = self.plain, torch.empty(shape, memory_format=torch.channels_last)
        geometry = (plain.stride, plain.padding, plain.dilation, False, (0, 0), plain.groups)
        gradients: tuple[Tensor, ...] = torch.ops.aten.convolution_backward.default(
            gradient, like_input, plain.weight, None, *geometry, (True, False, False)
        )
        return gradients[0]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, batch: Tensor, shortcut: Tensor | None, layer: FusedConvolution) -> Tensor:
        output = layer.packed(batch, shortcut, layer.relu)
        ctx.layer, ctx.shape = layer, batch.shape
        if layer.relu:
            ctx.save_for_backward(output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        gradient = _channels_last(gradient)
        if ctx.layer.relu:
            gradient = torch.ops.aten.threshold_backward.default(gradient, ctx.saved_tensors[0], 0)
        return ctx.layer.input_gradient(gradient, ctx.shape), gradient if ctx.needs_input_grad[1] else None, None


def _tile_for(plain: Convolution) -> int | None:
    """Return the side of the tile that suits a convolution's gradient, or None where torch's own kernel is as good."""
    _, channels, height, width = plain.weight.shape
    square = height == width and len(set(plain.stride)) == len(set(plain.padding)) == 1
    if not square or plain.groups != 1 or plain.dilation != (1, 1):
        return None
    stride = plain.stride[0]
    if channels * 4 <= _KERNEL_WIDTH and height > stride:
        return max(stride, int((_KERNEL_WIDTH / channels) ** 0.5) // stride * stride)
    return 1 if stride == 1 else None


def _channels_last(batch: Tensor) -> Tensor:
    if batch.shape[1] == 1:
        # One channel counts as contiguous both ways, and kernels pick their output's layout by the strides.
        return batch.contiguous().view(len(batch), *batch.shape[2:], 1).permute(0, 3, 1, 2)
    return batch.contiguous(memory_format=torch.channels_last)
