"""Why a figure that lies within a limit may still not meet it."""

from fnmatch import fnmatchcase

from stressmark.core.results import Entry

# A warning of these kinds says that no figure of its entry can be relied on to be the model's worst.
UNFIT = (
    "budget_out_of_reach",
    "outdone_by_baseline",
    "model_untrained",
    "members_untrained",
    "objects_unknown",
    "noisy_scores",
    "comparison_failed",
    "constant_answers",
)
# These say so of some figures only.
UNFIT_FOR = {
    "weak_attack": ("agreement_rate", "copy_accuracy"),
    "near_chance": ("relative_mce", "flip_rate"),
    "baseline_near_chance": ("normalized_mce", "relative_mce"),
    "tied_scores": ("tpr_*",),
    "not_evaluated": ("*assa",),
    "final_boxes_only": ("adversarial_*",),
    "blind_at_threshold": ("*misclassification_rate", "*hallucinations_per_image", "*target_*"),
    "further_than_clean": ("*wer_vs_target",),
    "unlabelled_certificates": ("certified_accuracy", "smoothed_accuracy"),
}
MOVED_BY_ATTACKS = ("robust_accuracy", "attack_success_rate", "flip_rate", "target_hit_rate", "median_distance")


def unfit_warning(entry: Entry, metric: str = "") -> str | None:
    """Return the code of a warning against all of the entry's figures, or against `metric`."""
    for code in (one.code for one in entry.findings if one.level != "note"):
        if code in UNFIT or any(fnmatchcase(metric, pattern) for pattern in UNFIT_FOR.get(code, ())):
            return code
    return None


def is_beaten(entry: Entry) -> bool:
    return any(one.code == "attack_outdone" for one in entry.findings)


def against_meeting(entry: Entry, metric: str, limit: float, *, is_floor: bool) -> str | None:
    """Say why keeping to one side of a limit shows nothing. A limit on the other side still holds."""
    # By `better`, since a figure is marked as no bound where a sample failed or the model is random.
    is_kind_side = entry.metrics[metric].better == ("higher" if is_floor else "lower")
    if metric in MOVED_BY_ATTACKS and is_kind_side and is_beaten(entry):
        return "short attacks broke some of the survivors: see attack_outdone"
    if metric == "epsilon_lower_bound" and is_kind_side and limit >= entry.details["highest_measurable_epsilon"]:
        return f"so few records could show no ε above {entry.details['highest_measurable_epsilon']:.3g}"
    are_smallest = entry.details.get("accuracy_by_budget") is not None
    if entry.kind == "evasion" and metric.startswith("median_") and is_floor and not are_smallest:
        return "the attack did not look for small examples: use --curve"
    if metric == "saved_success_rate" and not is_floor and are_smallest:
        return "the smallest examples are the first to be lost in saving"
    return None
