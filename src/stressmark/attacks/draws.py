"""How a random model is asked while an attack runs. Its final figures come from fresh draws."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from stressmark.core.packing import Packing
from stressmark.models.prepared.engine import Engine

Lead = Callable[[Tensor], Tensor]


def cautious(draws: Sequence[Tensor], lead: Lead) -> Tensor:
    """Return the scores of the draw that is worst for the attacker, moved as far again from the mean.

    With ten draws that is about three standard deviations, so an attack is not content with a lucky draw, and goes on
    until the model is wrong nearly every time.
    """
    if len(draws) == 1:
        return draws[0]
    stacked, leads = torch.stack(list(draws)), torch.stack([lead(scores) for scores in draws])
    worst = stacked[leads.argmin(0), torch.arange(stacked.shape[1], device=stacked.device)]
    return 2 * worst - stacked.mean(0)


def cautious_scores(model: Engine, points: Tensor, packing: Packing, lead: Lead) -> Tensor:
    return cautious([model.scores(points, packing) for _ in range(model.draws)], lead)
