"""The pruning of Fine-Pruning (Liu et al., 2018, arXiv:1805.12185)."""

import torch
from torch import Tensor, nn

from stressmark.core.errors import InputError
from stressmark.models.layers import CONVOLUTIONS, calls_of

# The paper stops when accuracy has fallen by this much.
TOLERATED_LOSS = 0.04
ROUNDS = 20
SCORED_AT_ONCE = 256


def prunable(model: nn.Module, samples: Tensor) -> list[nn.Module]:
    """Return the last convolution, or else the last hidden layer, with the batch norm that follows it."""
    calls = calls_of(model, samples)
    hidden = [at for at, layer in enumerate(calls) if isinstance(layer, (nn.Linear, *CONVOLUTIONS))][:-1]
    if not hidden:
        raise InputError("Fine-pruning needs a hidden Linear or Conv layer of torch's. Choose another defence.")
    at = next((at for at in reversed(hidden) if isinstance(calls[at], CONVOLUTIONS)), hidden[-1])
    is_normed = isinstance(calls[at + 1], nn.BatchNorm1d | nn.BatchNorm2d) and calls[at + 1].affine
    return calls[at : at + 1 + bool(is_normed)]


@torch.no_grad()
def prune(model: nn.Module, inputs: Tensor, labels: Tensor) -> float:
    """Silence the channels that clean inputs use least, for as long as accuracy holds. Return their share."""

    def accuracy() -> float:
        return float(
            (torch.cat([model(some) for some in inputs.split(SCORED_AT_ONCE)]).argmax(1) == labels).float().mean()
        )

    layers, sums = prunable(model, inputs[:2]), list[Tensor]()
    with layers[-1].register_forward_hook(lambda _, __, out: sums.append(out.relu().transpose(0, 1).flatten(1).sum(1))):
        least = accuracy() - TOLERATED_LOSS
    order, pruned = torch.stack(sums).sum(0).argsort(), 0
    weights = [one for layer in layers for one in layer.parameters(recurse=False)]
    for channels in order.tensor_split(min(ROUNDS, len(order)))[:-1]:
        before = [one[channels].clone() for one in weights]
        for one in weights:
            one[channels] = 0
        if accuracy() < least:
            for one, values in zip(weights, before, strict=True):
                one[channels] = values
            break
        pruned += len(channels)
    return pruned / len(order)
