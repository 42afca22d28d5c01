"""Deciding what a model's outputs are.

Real samples alone cannot tell: logits may happen to lie in [0, 1] on all of them. So the decision rests on the
operation that made the output, and on inputs far outside the data's range.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from stressmark.core.errors import InputError
from stressmark.core.memory import halving, probing
from stressmark.core.results import Finding, note
from stressmark.core.seeds import stream
from stressmark.models.outputs import Scale, in_unit_range, sums_to_one
from stressmark.models.squashing import Squashed

_PROBE_SPREADS = (1.0, 30.0, 1000.0)


@dataclass(frozen=True)
class Reading:
    """How to read a model's output. With `watched`, the logits are taken from before its softmax or sigmoid."""

    scale: Scale = "logits"
    watched: bool = False


def decide(
    rows: Tensor, squashed: Squashed | None, declared: str, batch: Tensor, run: Callable[[Tensor], Tensor]
) -> Reading:
    """Decide from the output `rows` on a real `batch`, and from what `run` returns on probes."""
    rows = rows[~rows.isnan().any(1)]
    if declared == "labels" or (declared == "auto" and rows.shape[1] == 1 and not rows.is_floating_point()):
        if rows.shape[1] != 1 or (rows != rows.long()).any():
            raise InputError("model.outputs is labels, but the model returns more than one whole number for a sample.")
        return Reading("labels")
    if declared == "logits" or not rows.is_floating_point():
        return Reading()
    if squashed is not None:
        return Reading("log_probabilities" if squashed.logged else "probabilities", watched=True)
    if declared == "probabilities":
        if not in_unit_range(rows):
            raise InputError(
                f"model.outputs is probabilities, but the model returns values from {rows.min():.3g} to "
                f"{rows.max():.3g}. Set it to logits or auto."
            )
        return Reading("probabilities")
    single = rows.shape[1] == 1
    if single and rows.max() > 1 and (rows == rows.round()).all() and _always_whole(batch, run):
        return Reading("labels")
    if not single and sums_to_one(rows.exp()):
        return Reading("log_probabilities" if rows.isinf().any() else "logits")
    if not in_unit_range(rows) or not (single or sums_to_one(rows)):
        return Reading()
    rows = torch.cat([rows, *_probe(batch, run)])
    if not in_unit_range(rows) or not (single or sums_to_one(rows)):
        return Reading()
    if single and not rows.min() < 0.5 < rows.max():
        raise InputError(
            f"The model returns one value, which stayed between {rows.min():.3g} and {rows.max():.3g} on every input "
            "tried. It may be a logit (class 1 above 0) or a probability (class 1 above 0.5). "
            "Set model.outputs to logits or probabilities."
        )
    return Reading("probabilities")


def _always_whole(batch: Tensor, run: Callable[[Tensor], Tensor]) -> bool:
    return all(((rows == rows.round()) & (rows >= 0)).all() for rows in _probe(batch, run))


def _probe(batch: Tensor, run: Callable[[Tensor], Tensor]) -> Iterator[Tensor]:
    generator = stream(0, "output probes")
    size = max(1.0, float(batch.abs().max()))
    for spread in _PROBE_SPREADS:
        noise = torch.from_numpy(generator.standard_normal((8, *batch.shape[1:]))).to(batch)
        for probe in (noise, -noise, torch.cat([noise[:4].abs(), -noise[4:].abs()])):
            if (rows := _answers(probe * spread * size, run)) is not None:
                yield rows[~rows.isnan().any(1)]


def _answers(probe: Tensor, run: Callable[[Tensor], Tensor]) -> Tensor | None:
    with probing():  # A model may refuse inputs that are out of range.
        return halving(lambda size: torch.cat([run(part) for part in probe.split(size)]), len(probe))
    return None


def explain(reading: Reading, width: int, declared: str) -> list[Finding]:
    """Return what the reader of a report should know about a decision."""
    if reading.scale == "labels":
        message = (
            "The model returns labels. Without class names, those beyond the data's are counted as one class. With "
            "them, one that has no name is no answer."
        )
        return [note("label_outputs", message)]
    findings = []
    if width == 1:
        kind, threshold = ("logit", 0) if reading.scale == "logits" else ("probability", 0.5)
        guessed = declared == "auto" and reading.scale != "logits" and not reading.watched
        message = f"The model returns one value. It is read as a {kind}: class 1 above {threshold}, else class 0."
        if guessed:
            message += " That is inferred from its range alone. Set model.outputs to confirm it, or to logits."
        findings.append(Finding(level="warning" if guessed else "note", code="single_output", message=message))
    if reading.scale != "logits":
        method = (
            "Attacks use the logits from before its final softmax or sigmoid, whose gradients do not saturate."
            if reading.watched
            else "Attacks use them on a log scale, which has no gradient where they saturate. Return logits if you can."
        )
        message = f"The model returns {reading.scale.replace('_', '-')}. {method}"
        findings.append(note("probability_outputs", message))
    return findings
