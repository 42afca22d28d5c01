"""Reasons to distrust a recogniser's figures. A finding of level "error" makes the evaluation inconclusive."""

from collections.abc import Iterator

import numpy as np

from stressmark.core.plurals import agreeing, counted
from stressmark.core.results import Finding, Level, note, warning
from stressmark.evaluations.evasion.arms import Arm
from stressmark.evaluations.findings import about_failures
from stressmark.store.tables import Columns
from stressmark.tasks.transcription.text import word_edits

# A model that gets this share of clean words wrong is likely not given its audio as it expects.
BROKEN_WER = 0.7
# Noise that does more harm than the attack voids its figure if it does so on two clips, and on this share of them.
OUTDONE_SHARE = 0.25


def doubts(samples: Columns, arm: Arm, *, targeted: bool, unbounded: bool) -> Iterator[Finding]:
    evaluated = samples["evaluated"]
    yield from about_failures(evaluated, samples["error"])
    yield from _about_transcripts(samples)
    survivors = evaluated & ~samples["success"]
    for column, fault in (
        ("nan_gradient", "held NaN or infinity"),
        ("zero_gradient", "was zero wherever it was taken"),
    ):
        if (affected := samples[column]).any():
            # Without a target there is always more harm to do, so no clip's figure stands.
            level: Level = "error" if (affected & survivors).any() or not targeted else "warning"
            message = (
                f"The gradient {fault} for {counted(affected.sum(), 'clip')}, which is no sign of robustness. Look "
                "for rounding, or a root or logarithm at zero, in the model. A defence belongs in --defense, which "
                "sees through it."
            )
            yield Finding(level=level, code=f"{column}s", message=message)
    if misled := int(samples["misled"].sum()):
        message = (
            f"On {misled} of {counted(evaluated.sum(), 'clip')} the gradient led no further than random noise does, so "
            "the figures may be too kind. Raise --steps, make any step of the model that spoils its gradient a "
            "--defense, or attack a --surrogate."
        )
        level = "error" if misled > OUTDONE_SHARE * evaluated.sum() else "warning"
        yield Finding(level=level, code="control_as_good", message=message)
    if invalid := samples["invalid_proposals"].sum():
        message = (
            f"{counted(invalid, 'proposal was', 'proposals were')} beyond the budget or out of range, and did not "
            "count."
        )
        yield Finding(level="error", code="invalid_examples", message=message)
    if transferred := arm.attacks and (samples["success"] & (samples["attack"] == "transferred")).sum():
        message = (
            f"On {counted(transferred, 'clip')}, the undefended model's example did better than the adaptive one, and "
            "counts."
        )
        yield note("transfer_better", message)
    if not targeted and np.nansum(samples["edits_vs_reference"] - samples["clean_edits"]) < 0:
        message = (
            "The changes mended more words than they spoilt, so the rate against the reference is below that of doing "
            "nothing. Use --against reference."
        )
        yield warning("outdone_by_baseline", message)
    if targeted and arm.model.draws == 1 and _further_than_clean(samples):
        message = (
            "The attack's misses are further from the target than the clean clips, so the WER against it is too high."
        )
        yield warning("further_than_clean", message)
    if unbounded and arm.attacks and 2 * survivors.sum() > len(survivors):
        message = (
            f"{survivors.sum()} of {counted(len(survivors), 'clip')} stood with no budget, so the attack failed. "
            "Raise --steps."
        )
        yield Finding(level="error", code="no_example", message=message)
    elif targeted and survivors.any() and arm.attacks:
        yield _unreached(samples, survivors, arm)
    elif not targeted and any(one.checked for one in arm.attacks) and not arm.minimal:
        yield from _against_noise(samples, arm)


def is_idle(samples: Columns, *, targeted: bool) -> bool:
    """Say whether the attack reached no target, or did no more harm than noise."""
    return (
        not samples["success"].any()
        if targeted
        else bool(np.nansum(samples["edits_vs_clean"] - samples["noise_edits"]) <= 0)
    )


def _further_than_clean(samples: Columns) -> bool:
    target, clean, edits = (samples[name][samples["evaluated"]] for name in ("target", "clean_text", "edits_vs_target"))
    return bool(edits.sum() > sum(map(word_edits, target, clean)))


def _about_transcripts(samples: Columns) -> Iterator[Finding]:
    heard = ~np.isnan(samples["clean_words"])
    compared = heard & ~np.isnan(samples["reference_words"])
    edits, words = (samples[name][compared].sum() for name in ("clean_edits", "reference_words"))
    if heard.any() and (edits > BROKEN_WER * words or not samples["clean_words"][heard].any()):
        message = (
            "Most of the clean transcripts are wrong or empty. The likely causes are another rate (--sample-rate), a "
            "vocabulary in another order, another language, and weights that were not loaded (--weights)."
        )
        # Nothing can be spoilt in a transcript that is empty.
        level: Level = "warning" if samples["clean_words"][heard].any() else "error"
        yield Finding(level=level, code="near_chance", message=message)
    if 0 < (lacking := np.isnan(samples["reference_words"]).sum()) < len(heard):
        message = (
            f"{lacking} of {counted(len(heard), 'clip')} {agreeing(lacking, 'has', 'have')} no transcript, and "
            f"{agreeing(lacking, 'is', 'are')} not in the figures against the reference."
        )
        yield warning("transcripts_missing", message)


def _unreached(samples: Columns, survivors: np.ndarray, arm: Arm) -> Finding:
    if arm.access.knowledge == "labels":
        message = (
            f"{counted(survivors.sum(), 'clip')} did not reach {agreeing(survivors.sum(), 'its', 'their')} target, "
            "but a search on transcripts alone hardly ever does. Give a model with gradients, or attack a "
            "--surrogate."
        )
        return Finding(level="error", code="nothing_to_follow", message=message)
    # Any one word, or none, is a word away from a target of one.
    near = ((samples["edits_vs_target"] <= 1) & (samples["target_words"] > 1))[survivors].sum()
    nearly = f", and {near} of them came within a word" if near else ""
    message = (
        f"{counted(survivors.sum(), 'clip')} did not reach {agreeing(survivors.sum(), 'its', 'their')} target{nearly}. "
        "An attack on a phrase keeps gaining with more steps, so the success rate is likely too low. Raise --steps."
    )
    return warning("unfinished", message)


def _against_noise(samples: Columns, arm: Arm) -> Iterator[Finding]:
    gaps = (samples["noise_edits"] - samples["edits_vs_clean"])[samples["evaluated"]]
    if gaps.sum() > 0:
        message = (
            f"Random noise of the same size did more harm than the attack on {(gaps > 0).sum()} of "
            f"{counted(len(gaps), 'clip')}, so the attack failed. "
            f"{'Raise --steps, or attack a --surrogate.' if arm.thorough else 'Use auto.'}"
        )
        is_clear = (gaps > 0).sum() >= max(2, OUTDONE_SHARE * len(gaps))
        yield Finding(level="error" if is_clear else "warning", code="outdone_by_baseline", message=message)
