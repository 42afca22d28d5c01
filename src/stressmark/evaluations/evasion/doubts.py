"""Reasons to distrust an evasion figure. A finding of level "error" makes the evaluation inconclusive."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stressmark.core.results import Finding
from stressmark.evaluations.evasion.figures import Columns
from stressmark.models.behaviour import Behaviour

# Survivors that no attack could really work on may make up this share of the samples before the figure is void.
UNTESTED_SHARE = 0.01
# Accuracy is near chance until it has covered this share of the way from chance to 100%.
NEAR_CHANCE = 0.15


def doubts_about_model(behaviour: Behaviour) -> Iterator[Finding]:
    if behaviour.random:
        message = (
            "The model gives different outputs for the same input. The attacks do not average over its noise, and a "
            "verdict rests on one draw, so the figures may be too high or too low. Evaluate it with the noise off."
        )
        yield Finding(level="error", code="random_model", message=message)
    if behaviour.batch_dependent:
        message = (
            "A sample's outputs depend on the others in its batch, as with batch norm that keeps no statistics, so a "
            "verdict holds only for one batch. Evaluate the model in the form that is deployed."
        )
        yield Finding(level="error", code="batch_dependent", message=message)


def doubts_about_samples(samples: Columns, *, classes: int, labelled: bool, used_gradients: bool) -> Iterator[Finding]:
    count, failed = len(samples["correct"]), ~samples["evaluated"]
    if failed.any():
        cause = Counter(samples["error"][failed]).most_common(1)[0][0]
        message = (
            f"{failed.sum()} of {count} samples could not be evaluated, and count against the model. The commonest "
            f"cause was: {cause}. Each sample's own is in the table's error column."
        )
        yield Finding(level="warning", code="not_evaluated", message=message)
    accuracy, chance = samples["correct"].mean(), 1 / classes
    if labelled and not failed.all() and accuracy < chance + NEAR_CHANCE * (1 - chance):
        message = (
            f"Clean accuracy is {accuracy:.1%}, and guessing gives {chance:.1%}. The likely causes are missing or "
            "wrong normalisation (--mean, --std), a label order that is not the model's (--class-names), and weights "
            "that were not loaded (--weights)."
        )
        yield Finding(level="warning", code="near_chance", message=message)
    yield from _doubts_about_survivors(samples, used_gradients)


def _doubts_about_survivors(samples: Columns, used_gradients: bool) -> Iterator[Finding]:
    survivors = samples["evaluated"] & ~samples["success"] & (samples["margin"] >= 0)
    spoiled = survivors & samples["nan_gradient"]
    blind = survivors & ~samples["had_gradient"]
    if spoiled.any():
        message = (
            f"The gradient held NaN or infinity for {spoiled.sum()} surviving samples, so they were not fully "
            "attacked. Look for a square root, logarithm or division at zero in the model."
        )
        yield _by_share(spoiled, "nan_gradients", message)
    if used_gradients and (flat := blind & ~spoiled).any():
        message = (
            f"The gradient was zero wherever it was taken for {flat.sum()} surviving samples, so the attack had "
            "nothing to follow, which is no sign of robustness. Look for rounding, detach(), no_grad() or a saturated "
            "output in the model, and evaluate it without that step."
        )
        yield _by_share(flat, "zero_gradients", message)
    if (invalid := samples["invalid_proposals"] > 0).any():
        message = (
            f"{samples['invalid_proposals'].sum()} proposals were beyond the budget, out of range or not finite, and "
            "did not count. Make the attack clip to eps and to the input's range."
        )
        yield _by_share(blind & invalid, "invalid_examples", message)


def _by_share(untested: NDArray[np.bool_], code: str, message: str) -> Finding:
    return Finding(level="error" if untested.mean() > UNTESTED_SHARE else "warning", code=code, message=message)
