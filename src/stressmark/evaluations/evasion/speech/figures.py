"""From the per-clip table to metrics. A clip that was not evaluated stays in n and counts against the model."""

from functools import partial

import numpy as np

from stressmark.core.intervals import mean_ratio, rate, undefined
from stressmark.core.results import Better, Bound, Metric
from stressmark.store.tables import Columns
from stressmark.tasks.transcription.wer import edits_at_worst, error_rates

CONTRACT = (
    "clean_wer",
    "attack_success_rate",
    "wer_vs_clean",
    "wer_vs_reference",
    "wer_vs_target",
    "peak_db",
    "rms_db",
)


def no_metrics(reason: str) -> dict[str, Metric]:
    return {name: undefined(reason, better="lower") for name in CONTRACT}


def metrics_of(
    samples: Columns, *, targeted: bool, steady: bool, rated: bool, at_worst: bool = True
) -> dict[str, Metric]:
    """`steady` says that the model gives one transcript for one clip, and `rated` that meanings were rated.

    `at_worst` is off to verify an older run, in which a clip with no transcript had a rate of 1.
    """
    errors = partial(_errors, samples, at_worst=at_worst)
    evaluated, everything = samples["evaluated"], np.ones_like(samples["evaluated"])
    ends: tuple[Bound, Bound] = ("lower", "upper") if steady and evaluated.all() else ("neither", "neither")
    lower, upper = ends
    successes = float(np.where(evaluated, samples["goal_share"], 1.0).sum())
    metrics = {"attack_success_rate": rate(successes, len(evaluated), better="lower", bound=lower)}
    referenced = ~np.isnan(samples["reference_words"])
    # Only a stronger attack of the same kind is sure to move a figure one way.
    harm = "neither" if targeted else lower
    unreferenced = "the clips have no transcripts"
    metrics |= errors("clean_wer", "clean_edits", "reference", referenced, "lower", "neither", unreferenced)
    metrics |= errors("wer_vs_clean", "edits_vs_clean", "clean", everything, "lower", harm)
    metrics |= errors("wer_vs_reference", "edits_vs_reference", "reference", referenced, "lower", harm, unreferenced)
    aimed = everything & targeted
    metrics |= errors("wer_vs_target", "edits_vs_target", "target", aimed, "higher", upper, "there was no target")
    if not targeted:
        metrics |= errors("noise_wer", "noise_edits", "clean", evaluated, "lower", "neither")
    means = {"peak_db": samples["peak_db"], "rms_db": samples["rms_db"], "snr_db": -samples["rms_db"]}
    for name, values in (means | {"seconds_per_utterance": samples["seconds"]}).items():
        known = values[~np.isnan(values)]
        mean = mean_ratio(known, np.ones_like(known), "neither")
        metrics[name] = mean if len(known) else undefined("no clip was changed", better="neither")
    if (seconds := metrics["seconds_per_utterance"]).low is not None:
        metrics["seconds_per_utterance"] = seconds.model_copy(update={"low": max(seconds.low, 0.0)})
    if rated:
        kept, turned = samples["relation"] == "entailment", (samples["relation"] == "contradiction") | ~evaluated
        metrics["entailment_rate"] = rate(int(kept.sum()), len(kept), better="higher", bound=upper)
        metrics["contradiction_rate"] = rate(int(turned.sum()), len(kept), better="lower", bound=lower)
        before = (samples["clean_relation"] == "entailment")[referenced]
        metrics["clean_entailment_rate"] = rate(int(before.sum()), len(before), better="higher", if_empty=unreferenced)
    return metrics


def _errors(
    samples: Columns,
    name: str,
    column: str,
    base: str,
    chosen: np.ndarray,
    better: Better,
    bound: Bound,
    if_none: str = "",
    *,
    at_worst: bool,
) -> dict[str, Metric]:
    """Where there is no transcript, every word counts as the attacker would have it."""
    if not chosen.any():
        return dict.fromkeys((name, f"mean_{name}"), undefined(if_none or "no clip was evaluated", better=better))
    words = samples[f"{base}_words"]
    usual = np.nanmean(words).round() if not np.isnan(words).all() else 1
    words = np.where(np.isnan(words), usual, words)
    edits = np.where(np.isnan(samples[column]), np.maximum(words, 1) * (better == "lower"), samples[column])
    if at_worst and better == "lower":
        edits = edits_at_worst(samples[column], words)
    return error_rates(name, edits[chosen], words[chosen], better, bound)
