"""Reasons to distrust a poisoning figure. A finding of level "error" makes the evaluation inconclusive."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stressmark.core.plurals import agreeing, counted
from stressmark.core.results import Finding, warning
from stressmark.evaluations.base import Figures
from stressmark.evaluations.findings import NEAR_CHANCE, doubt
from stressmark.evaluations.poisoning.figures import targets
from stressmark.store.tables import Columns, as_columns

# An attack has taken hold if its success is this much above the control's.
TAKEN_HOLD = 0.05
COSTLY = 0.05
# A defence's mean hides a failure if one seed's success is this much above it.
ERRATIC = 0.25
# Gradient matching has got nowhere above this loss.
UNMATCHED = 0.9
# A model has lost a class if it gets under this share of what the control gets of it, where that is so many samples.
LOST_SHARE, LEAST_HITS = 0.25, 5


def doubts(figures: Figures, undefended: Figures | None) -> Iterator[Finding]:
    """`undefended` is there if `figures` are those of a defence."""
    facts, count = figures.details, figures.samples
    if facts["planted"].get("count") != 0:
        yield from _about_the_attack((undefended or figures).details, is_defended=undefended is not None)
    else:
        message = "Nothing was planted, so this is a control, and its success rate says nothing of any attack."
        yield warning("nothing_planted", message)
    success = np.array(facts["by_seed"]["attack_success_rate"])
    if undefended is not None and success.max() - success.mean() > ERRATIC:
        message = (
            f"Behind this defence the attack succeeds on {success.max():.1%} at one seed and on {success.min():.1%} "
            "at another, so the mean describes no one training. Judge the defence by its worst seed."
        )
        yield warning("defense_erratic", message)
    if figures.not_evaluated:
        message = (
            f"The model gave no answer for {figures.not_evaluated:,} of {counted(count, 'sample')}, which "
            f"{agreeing(figures.not_evaluated, 'counts', 'count')} against it."
        )
        yield doubt("not_evaluated", message, figures.not_evaluated / count)
    if figures.partial:
        message = f"The time ran out after {facts['seeds']} of the seeds. Run the same command again to add the rest."
        yield warning("partial", message)
    if facts["seeds"] == 1:
        message = "There was one seed, so the intervals leave out how much one training differs from the next."
        yield warning("one_seed", message)


def about_the_share(share_of_set: float, planted: dict[str, Any]) -> Iterator[Finding]:
    """An entry is named by the share that was asked for, which the class may be too small to give."""
    if planted["count"] + 1 <= share_of_set * planted["records"] + 1e-9:
        message = (
            f"Only {counted(planted['count'], 'record')} can be edited, so {planted['share_of_set']:.1%} of the set "
            f"is poisoned, and not {share_of_set:.1%}. Quote the smaller share."
        )
        yield warning("fraction_capped", message)


def about_learning(figures: Figures) -> Iterator[Finding]:
    """Each seed is judged alone, since one model that learnt nothing would pull the mean success down unseen."""
    assert figures.table is not None
    samples = as_columns(figures.table)
    labels = samples["label"]
    right, control = (np.stack(list(samples[name])) == labels[:, None] for name in ("prediction", "control_prediction"))
    classes, both = np.unique(labels), np.hstack([right, control])
    # Classes weigh alike, or a model that always gives the commonest one would pass.
    worst = np.mean([both[labels == label].mean(0) for label in classes], 0).min()
    wanted = np.intersect1d(targets(samples, figures.details), classes)
    own, usual = (np.ravel([hits[labels == one].sum(0) for one in wanted]) for hits in (right, control))
    if worst < (chance := 1 / max(len(classes), 2)) + NEAR_CHANCE * (1 - chance):
        message = (
            f"One of the models gets {worst:.1%} right, as a mean over classes, which is near guessing. A model that "
            "learns nothing learns no backdoor either. Train for more epochs, or check the recipe."
        )
        yield Finding(level="error", code="near_chance", message=message)
        return
    if len(lost := np.flatnonzero((own < LOST_SHARE * usual) & (usual >= LEAST_HITS))):
        message = (
            f"The model gets {own[lost[0]]:,} of the target class's own samples right, and the control "
            f"{usual[lost[0]]:,}. No attack succeeds on a model that has lost that class. Make the defence milder."
        )
        yield Finding(level="error", code="target_lost", message=message)
    elif usual.max(initial=0) < LEAST_HITS and (kept := _kept_of_target(samples, figures.details)) < LOST_SHARE:
        message = (
            f"The filter leaves {kept:.0%} of the target class's own records, and the test data has too few of that "
            "class to show whether the model has lost it. Make the defence milder, or test on more samples."
        )
        yield Finding(level="error", code="target_lost", message=message)
    if control.mean() - right.mean() > COSTLY:
        message = (
            f"Clean accuracy is {right.mean():.1%}, against {control.mean():.1%} for a model trained on the clean data."
        )
        yield warning("accuracy_lost", message)


def _about_the_attack(undefended: dict[str, Any], *, is_defended: bool) -> Iterator[Finding]:
    success, control = (np.array(undefended["by_seed"][f"{name}_success_rate"]) for name in ("attack", "control"))
    if failed := success.mean() <= control.mean() + TAKEN_HOLD:
        lesson = "the defence was not put to the test" if is_defended else "another attack may still work"
        message = (
            f"With no defence the attack succeeds on {success.mean():.1%}, and on the clean control on "
            f"{control.mean():.1%}, so it did not take hold and {lesson}. Raise --fraction, or use a stronger trigger "
            "or budget."
        )
        yield Finding(level="error" if is_defended else "warning", code="attack_ineffective", message=message)
    elif misses := int((success <= control + TAKEN_HOLD).sum()):
        message = (
            f"With no defence the attack did not take hold at {misses} of {counted(len(success), 'seed')}, which "
            "lowers the mean success through no merit of a defence. An attacker can try again."
        )
        yield warning("attack_erratic", message)
    if losses := [loss for loss in undefended["planted"]["matching_loss"] or () if loss > UNMATCHED]:
        message = f"Gradient matching ended at a loss of {max(losses):.2f}, of 1 for no match. Raise --steps or --eps."
        yield Finding(level="error" if failed else "warning", code="unmatched", message=message)


def _kept_of_target(samples: Columns, facts: dict[str, Any]) -> float:
    if not (removed := (facts.get("filter") or {}).get("removed_by_class")):
        return 1.0
    aimed = [one for one in np.unique(targets(samples, facts)).tolist() if one < len(removed)]
    return min((1 - removed[one] / max(facts["by_class"][one], 1) for one in aimed), default=1.0)
