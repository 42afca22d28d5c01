"""The unit that scores a block's unchanged samples. Evaluations of the same model and data share it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import torch
from torch import Tensor

from stressmark.core.hashing import digest
from stressmark.core.results import Cost
from stressmark.evaluations.base import Context, Unit
from stressmark.evaluations.blocks import Block, Inputs
from stressmark.evaluations.isolation import isolating
from stressmark.evaluations.subject import Subject
from stressmark.store.units import UnitOutput

VERSION = 1


@dataclass(frozen=True)
class ScoreClean:
    def run(self, subject: Subject, inputs: Inputs, needed: Sequence[UnitOutput]) -> UnitOutput:
        points, packing = inputs.packed(subject.device)
        scores = points.new_full((len(points), subject.classes), math.nan)

        def score(samples: Tensor) -> None:
            scores[samples] = subject.original.scores(points[samples], packing.take(samples))

        errors = isolating(score, torch.arange(len(points), device=subject.device))
        for sample in torch.where(scores.isnan().any(1))[0].tolist():
            errors.setdefault(sample, "the model returned NaN")
        table = pa.table(
            {
                "scores": pa.FixedSizeListArray.from_arrays(scores.flatten().cpu().numpy(), subject.classes),
                "error": pa.array([errors.get(sample) for sample in range(len(points))], pa.string()),
            }
        )
        return UnitOutput(table, cost=Cost(forward=len(points)), whole=not errors)


def clean_unit(block: Block, context: Context) -> Unit:
    model = context.subject.model
    key = digest("clean", VERSION, model.hash, block.digest(), context.seed)
    return Unit(key, ScoreClean(), block.load, reusable=model.reusable)


def read_clean(output: UnitOutput, device: torch.device) -> tuple[Tensor, list[str | None]]:
    """Return the scores, and each sample's error if it had one."""
    scores = output.table["scores"].combine_chunks().flatten().to_numpy().reshape(len(output.table), -1)
    return torch.tensor(scores, device=device), output.table["error"].to_pylist()
