"""What `verify` asks of any evaluation: that its figures follow from its table, and its answers from the model."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from stressmark.core.results import Entry, Metric
from stressmark.core.scores import scale_of
from stressmark.evaluations.findings import status_of
from stressmark.store.tables import Columns
from stressmark.tasks.classification.goal import predict

# Another device or batch size moves scores by up to this share, which can flip an answer on the very boundary.
BORDERLINE = 1e-3
RECOMPUTED = ("value", "low", "high", "n", "bound", "better")
# An older run may lack these without having been altered.
ADDED_LATER = {"control_confusion_rate"}


def unlike_figures(
    entry: Entry, samples: Columns, metrics: Mapping[str, Metric], details: Mapping[str, Any]
) -> Iterator[str]:
    """Compare an entry with the `metrics` and `details` that its table gives."""
    for name in sorted((metrics.keys() - ADDED_LATER) | entry.metrics.keys()):
        stored, fresh = (
            [getattr(one.get(name), part, None) for part in RECOMPUTED] for one in (entry.metrics, metrics)
        )
        if not _alike(stored, fresh):
            yield (
                f"{name} is stored as {stored[0]} (n = {stored[3]}), but the table gives {fresh[0]} (n = {fresh[3]}), "
                "or another interval"
            )
    for name, detail in details.items():
        if not _alike(entry.details[name], detail):
            yield f"{name} does not follow from the table"
    if (entry.samples, entry.not_evaluated) != (len(samples["index"]), (~samples["evaluated"]).sum()):
        yield "the number of samples is not the table's"
    if entry.status == "done" != status_of(entry.findings):
        yield "the status is done, but a finding makes it inconclusive"


def unlike_answers(scores: Tensor, recorded: Tensor) -> tuple[Tensor, Tensor]:
    """Say where the recorded class is not the model's answer, and where it is as good as tied with that."""
    gap = scores.amax(1) - scores.gather(1, recorded.long().clamp(0, scores.shape[1] - 1)[:, None])[:, 0]
    return predict(scores) != recorded, gap <= BORDERLINE * scale_of(scores)


def _alike(stored: Any, fresh: Any) -> bool:
    if isinstance(stored, dict) and isinstance(fresh, dict):
        return stored.keys() == fresh.keys() and all(_alike(stored[key], fresh[key]) for key in stored)
    if isinstance(stored, list) and isinstance(fresh, list):
        return len(stored) == len(fresh) and all(map(_alike, stored, fresh))
    if isinstance(stored, int | float) and isinstance(fresh, int | float):
        return math.isclose(stored, fresh, rel_tol=1e-7, abs_tol=1e-12)
    return bool(stored == fresh)
