"""A poisoned set, as a few records laid over the clean one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import pyarrow as pa
import torch
from torch import Tensor

from stressmark.evaluations.clean import read_scores
from stressmark.store.tables import matrix_column
from stressmark.store.units import UnitOutput
from stressmark.training.batches import Labelled

# From the output of the unit that plants records, and the clean set, to the poisoned set.
Planting = Callable[[UnitOutput, Labelled], Labelled]


@dataclass(frozen=True)
class Overlay:
    """The records that take the place of those at `positions` of the training set."""

    positions: Tensor
    values: Tensor
    labels: Tensor

    @staticmethod
    def read(output: UnitOutput) -> "Overlay":
        positions, labels = (torch.tensor(output.table[name].to_numpy()) for name in ("position", "label"))
        return Overlay(positions, torch.tensor(read_scores(output, "values")), labels)

    def table(self) -> pa.Table:
        values = matrix_column(self.values.flatten(1).cpu().numpy())
        return pa.table(
            {"position": self.positions.cpu().numpy(), "label": self.labels.cpu().numpy(), "values": values}
        )

    def on(self, clean: Labelled) -> Labelled:
        values = self.values.cpu().view(-1, *clean.inputs.shape[1:])
        values = (values * 255).round().byte() if clean.inputs.dtype == torch.uint8 else values
        positions = self.positions.cpu()
        sources = torch.arange(len(clean)).index_copy(0, positions, -1 - torch.arange(len(positions)))
        labels = clean.labels.index_copy(0, positions, self.labels.cpu())
        return Overlaid(clean.inputs, labels, clean.low, clean.high, sources=sources, planted=values)


@dataclass(frozen=True, kw_only=True)
class Overlaid(Labelled):
    """A poisoned set that shares the clean `inputs`. A record's source is its row there, or `~row` in `planted`."""

    sources: Tensor
    planted: Tensor

    def part(self, rows: slice | Tensor) -> "Overlaid":
        return replace(self, sources=self.sources[rows], labels=self.labels[rows])

    def near(self, device: torch.device) -> "Overlaid":
        moved = Labelled(self.inputs, self.labels).near(device)
        sources, planted = (one.to(moved.inputs.device) for one in (self.sources, self.planted))
        return replace(self, inputs=moved.inputs, labels=moved.labels, sources=sources, planted=planted)

    def batch(self, rows: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        sources = self.sources[rows]
        inputs = self.inputs.index_select(0, sources.clamp(min=0))
        if (is_planted := sources < 0).any():
            inputs[is_planted] = self.planted[~sources[is_planted]]
        return Labelled(inputs, self.labels[rows]).batch(torch.arange(len(rows), device=rows.device), device)


def overlaid(planted: UnitOutput, clean: Labelled) -> Labelled:
    return Overlay.read(planted).on(clean) if len(planted.table) else clean
