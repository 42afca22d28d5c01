"""Reasons to distrust an audit's figure. A finding of level "error" makes it inconclusive."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from stressmark.core.plurals import counted
from stressmark.core.results import Finding, Metric, note, warning
from stressmark.evaluations.findings import about_accuracy
from stressmark.evaluations.privacy.controls import OFF_CHANCE
from stressmark.evaluations.privacy.figures import LEVELS
from stressmark.evaluations.privacy.roc import Roc

# A shift voids the audit if the blind baseline reaches this AUC, and this share of the attack's lead over chance.
LARGE_SHIFT, EXPLAINED_SHARE = 0.6, 0.5
SIZE_RATIO, ACCURACY_GAP = 1.5, 0.1
FEW_RECORDS = 100
TIED_SHARE = 0.05
COMPARED = {"tpr_at_1_fpr": "{:.1%} of members at 1% FPR", "auc": "an AUC of {:.3f}"}


def about_result(roc: Roc, auc: float, controls: Mapping[str, Any], *, own_scores: bool) -> Iterator[Finding]:
    blind, null = controls["blind"], controls["null"]
    if auc < 0.5 - OFF_CHANCE * roc.chance_spread:
        cause = (
            "Higher scores must mean member: negate a loss."
            if own_scores
            else "Check that the two sets are not swapped."
        )
        message = f"The AUC is {auc:.3f}, clearly below chance, so the leak is larger than it reads. {cause}"
        yield Finding(level="error", code="reversed_scores", message=message)
    if blind and not blind["passed"] and (shift := blind["auc"]["value"]) > 0.5:
        message = (
            f"Members can be told from non-members without the model, at an AUC of {shift:.3f}, so the two sets are "
            "shifted and the figures do not measure a leak. Use a random split of one pool, prepared in one way."
        )
        void = shift >= LARGE_SHIFT and shift - 0.5 >= EXPLAINED_SHARE * abs(auc - 0.5)
        yield Finding(level="error" if void else "warning", code="distribution_shift", message=message)
    if null and not null["passed"]:
        message = (
            f"The null test ({null['method']}) gives an AUC of {null['auc']['value']:.3f}, where there is nothing to "
            "find. The two sets differ in more than membership. Use a random split of one pool."
        )
        yield warning("null_test_failed", message)
    if blind is None:
        yield note(
            "no_blind_baseline",
            "A shift between members and non-members could not be looked for: that needs the records, or at least "
            "their labels.",
        )
    if (fewest := min(len(roc.members), len(roc.others))) < FEW_RECORDS:
        yield warning(
            "few_records",
            f"With {counted(fewest, 'record')} on one side, even a large leak may go unseen. Use 1,000 or more of "
            "each.",
        )


def about_noise(draws: int) -> Finding:
    message = (
        f"The model is random, and each record's scores come from only {counted(draws, 'answer')}. An attacker who "
        "asks more often averages the noise away, and may find far more. Audit the model without its noise."
    )
    return warning("noisy_scores", message)


def about_failed_comparisons(kinds: Iterable[str]) -> Iterator[Finding]:
    for kind in kinds:
        yield warning("comparison_failed", f"{kind}, which may find more than this attack, failed. Mend that first.")


def about_strength(
    kind: str, metrics: Mapping[str, Metric], others: Mapping[str, Mapping[str, Metric]], *, calibrated: bool
) -> Iterator[Finding]:
    """`others` are the attacks added for comparison, and `calibrated` says that some attack had references."""
    for other, theirs in sorted(others.items(), key=lambda one: [-(one[1][name].value or 0) for name in COMPARED]):
        above = [name for name in COMPARED if (theirs[name].value or 0) > (metrics[name].high or 1)]
        if ahead := [name for name in above if (theirs[name].low or 0) > (metrics[name].high or 1)]:
            message = (
                f"{other} finds clearly more than {kind} ({COMPARED[ahead[0]].format(theirs[ahead[0]].value)}), so "
                "this attack's figures are too low. Quote that one's."
            )
            yield warning("outdone_by_baseline", message)
        elif above:
            # With few non-members, the intervals of a TPR overlap even where one is several times the other.
            message = (
                f"{other} finds more than {kind} ({COMPARED[above[0]].format(theirs[above[0]].value)}), so this "
                "attack's figures may be too low. Quote both, or settle it with more records."
            )
            yield warning("baseline_higher", message)
    if not calibrated and kind != "scores":
        message = (
            "Without reference models, an attack misses most of the records that can be identified with confidence. "
            "For RMIA, give --population and the model's recipe."
        )
        yield warning("weak_attack", message)
    yield note(
        "lower_bound",
        "Each figure is a lower bound on the leak. A stronger attack may find more, so a low one does not show "
        "privacy.",
    )


def about_ties(roc: Roc, metrics: Mapping[str, Metric]) -> Iterator[Finding]:
    """For scores that would all differ, had they not been rounded or clipped."""
    for name, level in LEVELS.items():
        if (found := metrics[name].value) is not None and (tied := roc.tied_at(level)) > max(found, TIED_SHARE):
            message = (
                f"{tied:.0%} of the members tie with non-members at the threshold of {name}, and do not count as "
                "found. If the outputs were rounded or clipped, that hides a leak: use them in full, or the logits."
            )
            yield warning("tied_scores", message)
            return


def about_untrained(accuracy: float, classes: int, of_model: Iterable[Finding] = ()) -> Iterator[Finding]:
    """`accuracy` is on the members. With many classes, a model may be near chance and still have learnt something."""
    lacks_weights = any(finding.code == "no_weights" for finding in of_model)
    if any(about_accuracy(accuracy, classes)) and (lacks_weights or accuracy < 2 / classes):
        advice = (
            "Give --weights." if lacks_weights else "Check its input, and that each output has its own record's label."
        )
        message = (
            f"The model gets only {accuracy:.1%} of its own members right. It seems untrained, and then has nothing to "
            f"leak, so it meets no requirement. {advice}"
        )
        yield warning("model_untrained", message)


def about_claim(claim: Mapping[str, float] | None, measured: float, highest: float) -> Iterator[Finding]:
    if claim and measured > claim["epsilon"]:
        message = (
            f"The measured lower bound on ε, {measured:.3g}, is above the claimed {claim['epsilon']:.3g}. Unless the "
            "two sets are shifted, the training does not give the privacy that it claims."
        )
        yield warning("claim_refuted", message)
    elif claim and highest < claim["epsilon"]:
        yield note(
            "claim_untestable",
            f"So few records could show no ε above {highest:.3g}, and so could never refute the claimed "
            f"{claim['epsilon']:.3g}.",
        )


def about_references(
    references: Mapping[str, Any], training_size: int, metrics: Mapping[str, Metric]
) -> Iterator[Finding]:
    if not references.get("recipe_known", True):
        yield warning(
            "recipe_unknown",
            "The model's recipe is not known, so reference models got the default one. Give --recipe: unlike "
            "references hide a leak.",
        )
    if until := references.get("stopped_after"):
        message = (
            f"The model's weights are those after epoch {until} of {references['recipe']['epochs']}, so the reference "
            "models stopped there too."
        )
        yield note("references_stopped", message)
    if training_size and not 1 / SIZE_RATIO <= references["records_each"] / training_size <= SIZE_RATIO:
        fix = (
            "Give a larger population."
            if references["records_each"] < training_size
            else "Give no more non-members than members."
        )
        yield warning(
            "reference_size",
            f"Each reference model had {counted(references['records_each'], 'record')}, and the model "
            f"{training_size:,}, which weakens the attack. {fix}",
        )
    own, theirs = (
        [source[name] for name in ("member_accuracy", "non_member_accuracy")]
        for source in ({name: one.value or 0 for name, one in metrics.items()}, references)
    )
    if max(abs(first - second) for first, second in zip(own, theirs, strict=True)) > ACCURACY_GAP:
        message = (
            "The reference models are unlike the model: right on {:.0%} of their training records and {:.0%} of "
            "others, "
            "against its {:.0%} and {:.0%}. That weakens the attack. Check the recipe."
        )
        yield warning("references_differ", message.format(*theirs, *own))
