"""The metrics that a requirement may name for each kind of model, and of each whether it is a rate."""

from typing import TYPE_CHECKING

from stressmark.core.errors import InputError
from stressmark.evaluations.evasion.frames import BUDGET_USED
from stressmark.tasks.detection.figures import METRICS, PATCH_METRICS
from stressmark.tasks.detection.goal import AIMED_AT
from stressmark.tasks.tracking.figures import METRICS as OF_MANY
from stressmark.tasks.tracking.figures import SINGLE_METRICS

if TYPE_CHECKING:
    from stressmark.evaluations.evasion.settings import EvasionSettings

SIZES = ("l0", "l1", "l2", "linf", "snr_db", "wasserstein")


def of_detector(settings: "EvasionSettings") -> dict[str, bool]:
    # An attack with one goal says little about the other figures, so they must not pass a gate.
    usual = "degrade" if settings.target is None else "fabricate" if settings.patch else "mislabel"
    names = [*METRICS, *PATCH_METRICS] if settings.precomputed else AIMED_AT.get(settings.goal or usual, ())
    if settings.target is not None:
        names = (
            ["target_success", "patch_ap"] if settings.patch and settings.goal != "mislabel" else ["target_hit_rate"]
        )
    gated = [*(f"clean_{name}" for name in METRICS), *(f"adversarial_{name}" for name in names)]
    # A tracker is attacked only by a patch.
    gated += [
        f"{one}_{name}" for one in ("clean", "adversarial") for name in (*OF_MANY, *SINGLE_METRICS) if settings.patch
    ]
    return {name: not name.endswith("_per_image") for name in gated}


def of_recogniser(settings: "EvasionSettings") -> dict[str, bool]:
    # An attack that aims at a phrase does not try for errors, so their number must not pass a gate.
    errors = ["clean_wer", *(["wer_vs_target"] if settings.targeted else ["wer_vs_clean", "wer_vs_reference"])]
    only_quietest = not settings.budgets or all(one.minimal for one in settings.attacks())
    # Nor does one that stops at the first wrong word.
    errors = ["clean_wer"] if only_quietest and not settings.targeted else errors
    others = [*errors, *(f"mean_{name}" for name in errors)]
    # Within a budget, a change is as loud as that allows, which says nothing of the model.
    others += (
        ["peak_db", "rms_db", "snr_db"] if only_quietest or (settings.targeted and settings.measures_smallest) else []
    )
    meanings = (
        ["entailment_rate", "contradiction_rate"] if settings.entailment or settings.nli_model or settings.goal else []
    )
    return dict.fromkeys(others, False) | dict.fromkeys(["attack_success_rate", *meanings], True)


def of_classifier(settings: "EvasionSettings") -> dict[str, bool]:
    rates = [
        "clean_accuracy",
        "clean_top5_accuracy",
        *(["certified_accuracy"] if settings.certify and settings.budgets else []),
        *(["smoothed_accuracy"] if settings.certify else []),
    ]
    if settings.budgets or settings.flickers or (settings.patch and not settings.measures_smallest):
        # An attack that aims at one class says little about the others, so its accuracy must not pass a gate.
        pressed = ["target_hit_rate"] if settings.targeted else ["robust_accuracy", "flip_rate"]
        rates += ["attack_success_rate", *pressed]
    sizes = [*SIZES, *BUDGET_USED, *(["distance"] if any(one.minimal for one in settings.attacks()) else [])]
    return dict.fromkeys([*rates, "saved_success_rate"], True) | {f"median_{size}": False for size in sizes}


GATES = {"classifier": of_classifier, "speech recogniser": of_recogniser, "detector": of_detector}


def check_owner(metric: str, settings: "EvasionSettings", model: str) -> None:
    """Refuse a requirement on a metric that only another kind of model has."""
    owners = [kind for kind, gates in GATES.items() if metric in gates(settings)]
    if model not in owners:
        raise InputError(f"{metric} is a {owners[0]}'s figure, and this is a {model}. Mend the requirement.")
