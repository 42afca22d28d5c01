"""What the reader of a detector's figures under attack should know."""

from collections.abc import Iterator, Mapping

from stressmark.core.plurals import agreeing, counted
from stressmark.core.results import Finding, Metric, note
from stressmark.evaluations.detecting import about_truth
from stressmark.evaluations.evasion.detection.scenes import Goal
from stressmark.evaluations.findings import about_detections, about_failures, about_threshold, doubt
from stressmark.store.tables import Columns
from stressmark.tasks.detection.goal import AIMED_AT


def doubts(samples: Columns, metrics: Mapping[str, Metric], goal: Goal, eps: float | None) -> Iterator[Finding]:
    yield from about_failures(samples["evaluated"], samples["error"])
    # A detector that sees nothing mistakes nothing, so for these figures blindness would pass for robustness.
    flatters = goal.kind in ("fabricate", "mislabel") or eps is None
    for blind in about_detections(metrics["adversarial_map_50" if eps is None else "clean_map_50"]):
        yield blind.model_copy(update={"level": "error"}) if flatters else blind
    if eps is not None:
        yield from about_threshold(metrics["clean_true_positive_rate"], goal.threshold)
    yield from about_truth(samples)
    if hidden := int((samples["patch_share"] == 0).sum()):
        total = len(samples["index"])
        message = (
            f"In {hidden} of {counted(total, 'image')} no part of the screen can be seen, so "
            f"{agreeing(hidden, 'it was', 'they were')} not attacked."
        )
        yield doubt("screen_hidden", message, hidden / total)
    if goal.kind != "degrade":
        message = f"The attack's goal was {goal.kind}, so mAP falls only by the way. For the lowest mAP, use degrade."
        yield note("targeted", message)
    attacked = samples["attacked"]
    faults = {
        "zero_gradients": (~samples["guided"], "the gradient was zero or not finite"),
        "control_as_good": (
            samples["guided"] & ~samples["beat_control"],
            "the attack did no better than a random change",
        ),
    }
    for code, (marked, fault) in faults.items():
        if count := int((marked & attacked & ~samples["goal_met"]).sum()):
            message = (
                f"On {count} of {counted(attacked.sum(), 'image')} {fault}, so the figures may be too kind. Make any "
                "step of the model that has no gradient a --defense, which attacks see through, or attack a "
                "--surrogate."
            )
            yield doubt(code, message, count / attacked.sum())


def beats_control(metrics: Mapping[str, Metric], goal: Goal) -> bool:
    """Say whether any figure that the goal presses on is worse under attack than under a random change."""
    for name in AIMED_AT[goal.kind]:
        own, control = (metrics.get(f"{version}_{name}") for version in ("adversarial", "control"))
        if own is None or control is None or own.value is None or control.value is None:
            continue
        if own.value < control.value if own.better == "higher" else own.value > control.value:
            return True
    return False
