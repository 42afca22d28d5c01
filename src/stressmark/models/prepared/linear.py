"""Linear layers with frozen weights on a CPU, which oneDNN runs faster than the BLAS once it has laid them out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

USUAL_ROWS = 256


@dataclass(frozen=True, eq=False)
class PackedLinear:
    """Only the products are taken in the two precisions. What comes in and goes out is float32."""

    weight: Tensor
    precision: torch.dtype = torch.float32
    gradient_precision: torch.dtype = torch.float32

    def __call__(self, rows: Tensor, bias: Tensor | None) -> Tensor:
        if not torch.is_grad_enabled():
            return self.forward(rows, bias)
        output: Tensor = _Differentiable.apply(rows, bias, self)
        return output

    def forward(self, rows: Tensor, bias: Tensor | None) -> Tensor:
        if bias is None or self.precision == torch.float32:
            return _times(rows, self._packed, bias)
        return _times(rows, self._packed).add_(bias)

    def input_gradient(self, gradient: Tensor) -> Tensor:
        return _times(gradient, self._transposed)

    @cached_property
    def _packed(self) -> Tensor:
        return _pack(self.weight, self.precision)

    @cached_property
    def _transposed(self) -> Tensor:
        return _pack(self.weight.T, self.gradient_precision)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, bias: Tensor | None, layer: PackedLinear) -> Tensor:
        ctx.layer = layer
        # Autograd forbids later writes to a view that was made here, and the kernel returns one for three axes.
        return layer.forward(rows, bias).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.layer.input_gradient(gradient), None, None


def _pack(weight: Tensor, precision: torch.dtype) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.detach().to(precision).contiguous(), USUAL_ROWS)
    return packed


def _times(rows: Tensor, packed: Tensor, bias: Tensor | None = None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(
        rows.to(packed.dtype).contiguous(), packed, bias, "none", [], ""
    )
    return product.float()
