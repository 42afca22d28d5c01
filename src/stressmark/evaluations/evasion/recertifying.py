"""Makes some of a run's certificates again, on the noise that the run drew."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from stressmark.attacks.certificates import certified_radius, in_norm, votes_again
from stressmark.core.results import Entry
from stressmark.core.seeds import stream
from stressmark.models.prepared.engine import Engine
from stressmark.store.examples import Example
from stressmark.store.tables import Columns

# Each costs as much as it did in the run.
MOST_CHECKED = 100
# The share of the votes that may fall otherwise at another batch size or on another device.
TIED_SHARE = 0.002


@dataclass
class Recertifying:
    """`tables` are those of an arm's budgets, which hold the same certificates. `checked` counts those made again."""

    entry: Entry
    tables: Sequence[Columns]
    model: Engine
    seed: int
    checked: int = 0
    altered: list[str] = field(default_factory=list)

    def _claimed(self) -> dict[int, float]:
        """Return, by row, the largest radius that any table gives."""
        radii = dict[int, float]()
        for table in self.tables:
            for row, radius in zip(table["index"].tolist(), table["certified_radius"].tolist(), strict=True):
                radii[row] = max(radius, radii.get(row, radius))
        return {row: radius for row, radius in radii.items() if radius >= 0}

    def take(self, examples: Callable[[], Iterator[Example]], device: torch.device) -> None:
        radii, table = self._claimed(), self.tables[0]
        stored = radii.keys() & {one.index for one in examples()}
        # Not by the run's seed, or whoever altered the run would know which to leave alone.
        chosen = set(np.random.default_rng().permutation(sorted(stored))[:MOST_CHECKED].tolist())
        places = {row: place for place, row in enumerate(table["index"].tolist())}
        for example in (one for one in examples() if one.index in chosen and one.index in places):
            self.checked, place = self.checked + 1, places[example.index]
            if radii[example.index] > self._largest(example, table["label"][place], device):
                self.altered.append(f"sample {table['id'][place]}: the model's votes do not give its certified radius")

    def _largest(self, example: Example, label: Any, device: torch.device) -> float:
        settings, threat = self.entry.settings, self.entry.details["threat"]
        sigma, draws = settings["certify"], settings["certify_draws"]
        sample, noise = torch.tensor(example.clean, device=device), stream(self.seed, "certify", example.index)
        # A random model's own noise is not the run's, so two counts differ by up to sqrt(draws / 2) as a rule.
        slack = 4 * math.sqrt(draws) if threat["random"] else TIED_SHARE * draws
        votes = votes_again(self.model, sample, sigma, draws, noise)
        # Without labels the run certified an answer of the model's, which for a random one is not the recorded one.
        claimed = int(label if self.entry.data["labelled"] else votes.mode().values)
        hits = min(int((votes == claimed).sum()) + math.ceil(slack), draws)
        radius = certified_radius(hits, draws, sigma) * (1 + 1e-9)
        return in_norm(radius, threat["norm"], sample.numel(), threat["high"] - threat["low"])
