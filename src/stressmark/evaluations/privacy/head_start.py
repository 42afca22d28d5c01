"""What the weights that reference models start from know already, which an attack cannot see the target leak."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stressmark.core.memory import halving
from stressmark.core.results import Finding, warning
from stressmark.core.seeds import stream
from stressmark.data.selection import Selection
from stressmark.evaluations.privacy.records import Records
from stressmark.evaluations.privacy.roc import Roc
from stressmark.evaluations.privacy.signals import confidence
from stressmark.models.loading import Model
from stressmark.training.batches import Labelled

MOST_RECORDS, AT_ONCE = 1000, 128
# Of the way from guessing to always right (Cohen's kappa). Random weights stay below it on real data.
LEAST_SKILL = 0.2
# Standard deviations. Lower than the controls ask, since the loss shows only a little of what weights know.
SUSPECT_LEAD = 2.33


def about_head_start(start: Model, records: Records, device: torch.device) -> Iterator[Finding]:
    (logits, labels), others = (_asked(start, part.data, device) for part in records.parts[:2])
    answers = logits.argmax(1)
    shares = (np.bincount(some, minlength=logits.shape[1]) / len(some) for some in (answers, labels))
    right, guessing = float((answers == labels).mean()), float(np.dot(*shares))
    if right - guessing <= LEAST_SKILL * (1 - guessing):
        return
    roc = Roc(*(np.sort(np.nan_to_num(confidence(*side))) for side in ((logits, labels), others)))
    opening = f"The reference models start from weights that are right on {right:.0%} of the members already"
    fix = "Give --reference-model the model untrained, with the recipe of its whole training."
    if (auc := roc.auc().value or 0) > 0.5 + SUSPECT_LEAD * roc.chance_spread:
        message = f"{opening}, and that fit them better than the non-members (AUC {auc:.3f}). That hides the leak."
        yield Finding(level="error", code="references_know_members", message=f"{message} {fix}")
    else:
        message = f"{opening}, so only what later training adds is measured. If they saw the members, a leak is hidden."
        yield warning("references_pretrained", f"{message} {fix}")


def _asked(model: Model, data: Selection, device: torch.device) -> tuple[NDArray[Any], NDArray[Any]]:
    chosen = stream(0, "head start").permutation(len(data.rows))[:MOST_RECORDS]
    some = Labelled.read(data.take(sorted(chosen.tolist())))

    def logits(size: int) -> torch.Tensor:
        return torch.cat(
            [model.classifier(some.batch(rows, device)[0]) for rows in torch.arange(len(some)).split(size)]
        )

    with model.in_use(device), torch.no_grad():
        return halving(logits, AT_ONCE).cpu().numpy(), some.labels.numpy()
