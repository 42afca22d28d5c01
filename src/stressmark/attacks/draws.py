"""How a random model is asked while an attack runs. Its final figures come from fresh draws."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import torch
from torch import Tensor

from stressmark.core.packing import Packing

Lead = Callable[[Tensor], Tensor]


class Scorer(Protocol):
    """A model as attacks call it. `take` narrows it to some rows, for one that knows something of each.

    One whose draws depend on how often it was called keeps that count as `calls`, which a checkpoint then holds.
    """

    @property
    def draws(self) -> int: ...

    def take(self, rows: Tensor) -> "Scorer": ...

    def scores(self, points: Tensor, packing: Packing) -> Tensor: ...

    def gradients(
        self, points: Tensor, packing: Packing, objective: Callable[[Tensor, slice], Tensor]
    ) -> tuple[Tensor, Tensor]: ...


def cautious(draws: Sequence[Tensor], lead: Lead) -> Tensor:
    """Return the scores of the draw that is worst for the attacker, moved as far again from the mean.

    With ten draws that is about three standard deviations, so an attack is not content with a lucky draw, and goes on
    until the model is wrong nearly every time.
    """
    if len(draws) == 1:
        return draws[0]
    stacked, leads = torch.stack(list(draws)), torch.stack([lead(scores) for scores in draws])
    # NaN counts as a break, and would end the attack. Neither one such draw nor a masked class may give it.
    worst = stacked[leads.nan_to_num(math.inf).argmin(0), torch.arange(stacked.shape[1], device=stacked.device)]
    moved = 2 * worst - stacked.nanmean(0)
    return torch.where(moved.isfinite(), moved, worst)


def cautious_scores(model: Scorer, points: Tensor, packing: Packing, lead: Lead) -> Tensor:
    return cautious([model.scores(points, packing) for _ in range(model.draws)], lead)
