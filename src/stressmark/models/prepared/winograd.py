"""3 x 3 convolutions by Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, 2016, arXiv:1509.09308).

It needs a quarter of the multiplications and several more passes over memory, so it pays only on wide layers.
"""

import torch
from torch import Tensor
from torch.nn import functional

TILE, SPAN = 4, 6
POINTS = (0.0, 1.0, -1.0, 2.0, -2.0)


def _powers(count: int) -> Tensor:
    """Return the matrix that evaluates a polynomial of `count` coefficients at `POINTS` and at infinity."""
    finite = torch.tensor(POINTS, dtype=torch.float64)[:, None] ** torch.arange(count)
    return torch.cat([finite, torch.eye(count, dtype=torch.float64)[-1:]])


_KERNEL, _OUTPUT, _INPUT = _powers(3).float(), _powers(TILE).T.float(), _powers(SPAN).inverse().T.float()


class Winograd:
    """A convolution of stride 1 and padding 1. Batches come out channels last."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        kernels = torch.kron(_KERNEL, _KERNEL) @ weight.permute(2, 3, 1, 0).reshape(9, -1)
        self.kernels, self.bias = kernels.view(SPAN * SPAN, weight.shape[1], weight.shape[0]), bias

    def __call__(self, batch: Tensor, shortcut: Tensor | None = None, relu: bool = False) -> Tensor:
        count, channels, height, width = batch.shape
        down, across = -(-height // TILE), -(-width // TILE)
        padded = functional.pad(
            batch.permute(0, 2, 3, 1), (0, 0, 1, TILE * across + 1 - width, 1, TILE * down + 1 - height)
        )
        tiles = padded.unfold(1, SPAN, TILE).unfold(2, SPAN, TILE).permute(4, 5, 0, 1, 2, 3).reshape(SPAN, -1)
        spectrum = _INPUT @ (_INPUT @ tiles).view(SPAN, SPAN, -1)
        products = torch.bmm(spectrum.view(SPAN * SPAN, -1, channels), self.kernels)
        if self.bias is not None:
            # Every output takes the product at the point (1, 1) exactly once.
            products[SPAN + 1] += self.bias
        pixels = _OUTPUT @ (_OUTPUT @ products.view(SPAN, -1)).view(TILE, SPAN, -1)
        output = pixels.view(TILE, TILE, count, down, across, -1).permute(2, 3, 0, 4, 1, 5)
        output = output.reshape(count, TILE * down, TILE * across, -1)[:, :height, :width].permute(0, 3, 1, 2)
        # Each branch makes a tensor of its own, since autograd forbids later writes to a view made here.
        if shortcut is not None:
            return (output + shortcut).relu_() if relu else output + shortcut
        return output.relu() if relu else output.clone()
