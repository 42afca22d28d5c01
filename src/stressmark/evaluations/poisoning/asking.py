"""The unit that asks a trained model about the test samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from stressmark.core.results import Cost
from stressmark.evaluations.isolation import isolating
from stressmark.evaluations.poisoning.victims import SCORED_AT_ONCE, Victim
from stressmark.evaluations.subject import Subject
from stressmark.evaluations.weights import weights_in
from stressmark.store.units import UnitOutput
from stressmark.training.batches import Labelled


@dataclass(frozen=True)
class Tested:
    """The test samples, and those at `aimed` as the attacker would present them."""

    clean: Labelled
    aimed: NDArray[np.int64]
    triggered: Labelled


@dataclass(frozen=True)
class Ask:
    """A sample for which the model raises or gives NaN gets the answer -1. A fault is passed on."""

    victim: Victim

    def run(self, subject: Subject, inputs: Tested, needed: Sequence[UnitOutput]) -> UnitOutput:
        if "fault" in needed[0].notes:
            return needed[0]
        with self.victim.loaded(subject, weights_in(needed[0])) as learner:
            clean, aimed = (
                _answers(learner.model.classifier, some, subject.device) for some in (inputs.clean, inputs.triggered)
            )
        (triggered := clean.copy())[inputs.aimed] = aimed
        return UnitOutput(
            pa.table({"clean": clean, "triggered": triggered}), cost=Cost(forward=len(clean) + len(aimed))
        )


@torch.no_grad()
def _answers(model: nn.Module, samples: Labelled, device: torch.device) -> NDArray[Any]:
    answers = np.full(len(samples), -1)

    def answer(rows: Tensor) -> None:
        scores = model(samples.batch(rows, device)[0]).cpu()
        answers[rows.numpy()] = scores.argmax(1).masked_fill(scores.isnan().any(1), -1).numpy()

    for rows in torch.arange(len(samples)).split(SCORED_AT_ONCE):
        isolating(answer, rows)
    return answers
