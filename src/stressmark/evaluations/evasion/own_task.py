"""What an evasion evaluation refuses and reports where the task is the user's own."""

from collections.abc import Iterator

from stressmark.core.errors import InputError, listed
from stressmark.core.results import Finding, warning
from stressmark.evaluations.evasion.settings import OF_SPEECH, EvasionSettings
from stressmark.evaluations.findings import about_failures
from stressmark.evaluations.subject import Subject
from stressmark.models.own_task import Tasked
from stressmark.store.tables import Columns

# The others rank or aim at classes, or call the model on batches whose rows cannot be traced to their truth.
FITTING_ATTACKS = ("auto", "fgsm", "bim", "pgd", "apgd", "nearest", "square")
UNFITTING_KEYS = ("target", "targeter", "certify", "surrogate", "keep_scores", "meters", *OF_SPEECH)


def check_for_task(settings: EvasionSettings, subject: Subject, model: Tasked) -> None:
    for key in UNFITTING_KEYS:
        if getattr(settings, key) != EvasionSettings.model_fields[key].default:
            raise InputError(f"{key} does not work with a task of your own. Leave it out.")
    for one in (one for one in settings.attack if one.kind not in FITTING_ATTACKS or not one.built_in):
        raise InputError(f"{one.kind} does not work with a task of your own. Use {listed(FITTING_ATTACKS, most=7)}.")
    if settings.knowledge == "labels":
        raise InputError("With a task of your own, the model gives no labels. Use --knowledge scores.")
    if subject.behaviour.differentiable and not model.margins_have_gradient and settings.knowledge != "scores":
        raise InputError(
            f"The task {model.task.source} cuts its margins off from the model's gradient, so the figure would be too "
            "high. Compute them without argmax or detach, or state a weaker attacker with --knowledge scores."
        )


def about_margins(samples: Columns) -> Iterator[Finding]:
    yield from about_failures(samples["evaluated"], samples["error"])
    if samples["evaluated"].any() and not samples["correct"].any():
        message = (
            "Every sample has a negative margin with no change. Check the task's sign, the truth, the normalisation "
            "(--mean, --std) and the weights (--weights)."
        )
        yield warning("near_chance", message)
