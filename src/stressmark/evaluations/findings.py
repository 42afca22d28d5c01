"""Findings that every kind of evaluation makes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from numpy.typing import NDArray

from stressmark.core.plurals import agreeing, counted
from stressmark.core.results import Finding, Metric, Status, warning
from stressmark.models.behaviour import Behaviour

# With a larger share of the samples in doubt, the figure says more about the fault than about the model.
DOUBTFUL_SHARE = 0.25
# Accuracy is near chance until it has covered this share of the way from chance to 100%.
NEAR_CHANCE = 0.15
# A detector with less mAP than this sees next to nothing.
BLIND = 0.05


def status_of(findings: Iterable[Finding]) -> Status:
    return "inconclusive" if any(finding.level == "error" for finding in findings) else "done"


def doubt(code: str, message: str, share: float) -> Finding:
    """Warn of a fault in a `share` of the samples, or void the figure if that is large."""
    return Finding(level="error" if share > DOUBTFUL_SHARE else "warning", code=code, message=message)


def about_failures(evaluated: NDArray[Any], errors: NDArray[Any]) -> Iterator[Finding]:
    if (failed := ~evaluated).any():
        cause = Counter(errors[failed]).most_common(1)[0][0]
        message = (
            f"{failed.sum()} of {counted(len(failed), 'sample')} could not be evaluated, and "
            f"{agreeing(failed.sum(), 'counts', 'count')} against the model. The commonest cause was: {cause}. Each "
            "sample's own is in the table's error column."
        )
        yield doubt("not_evaluated", message, failed.mean())


def about_accuracy(accuracy: float, classes: int, what: str = "Clean accuracy") -> Iterator[Finding]:
    if accuracy < (chance := 1 / classes) + NEAR_CHANCE * (1 - chance):
        message = (
            f"{what} is {accuracy:.1%}, and guessing gives {chance:.1%}. The likely causes are missing or "
            "wrong normalisation (--mean, --std), a label order that is not the model's (--class-names), and "
            "weights that were not loaded (--weights)."
        )
        yield warning("near_chance", message)


def about_detections(precision: Metric) -> Iterator[Finding]:
    if precision.value is not None and precision.value < BLIND:
        message = (
            f"Clean mAP at IoU 0.5 is {precision.value:.1%}. The likely causes are boxes in another convention "
            "(--box-format), class ids that are not the model's (--class-offset, --class-names), and weights that "
            "were not loaded (--weights)."
        )
        yield warning("near_chance", message)


def about_threshold(found: Metric, threshold: float) -> Iterator[Finding]:
    """`found` is the true-positive rate on clean images. mAP heeds no threshold, and so does not show this."""
    if found.value is not None and found.value < BLIND:
        message = (
            f"Only {found.value:.1%} of the objects have a right box above the threshold of {threshold:g}. A detector "
            "that says nothing makes no mistakes, so those figures mean little. Check --threshold."
        )
        yield warning("blind_at_threshold", message)


def about_batches(behaviour: Behaviour) -> Iterator[Finding]:
    if behaviour.batch_dependent:
        message = (
            "A sample's outputs depend on the others in its batch, as with batch norm that keeps no statistics, so a "
            "verdict holds only for one batch. Evaluate the model in the form that is deployed."
        )
        yield Finding(level="error", code="batch_dependent", message=message)
