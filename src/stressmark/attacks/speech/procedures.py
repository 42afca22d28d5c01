"""What the attacks' names mean for speech recognition."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from stressmark.attacks.base import Attack, Scene
from stressmark.attacks.optimisers.quieting import EvenedSteps, ShrinkingSteps, TighteningSteps
from stressmark.attacks.optimisers.rules import AnnealedSteps, FixedSteps, Rule
from stressmark.attacks.queries.moves import full_noise
from stressmark.attacks.speech.attempt import LEVEL, Attempt
from stressmark.attacks.speech.kenansville import Kenansville
from stressmark.core.plurals import counted

BLIND_QUERIES = 200
NOISE_DRAWS = 10
# A search without gradients changes this share of a clip at a time.
PIECE_SHARE = 0.15
# Flat scores make every frame count, where sharp ones reward only being surer of the first few errors.
FLATTENED = 0.27


@dataclass(frozen=True)
class Procedure:
    """`defaults` replace the attack's own, which are for images."""

    run: Callable[[Any, Attempt], None]
    effort: str = ""
    defaults: dict[str, Any] = field(default_factory=dict)


def for_speech(attack: Attack) -> Attack:
    defaults = PROCEDURES[attack.kind].defaults
    return attack.model_copy(update={key: defaults[key] for key in defaults.keys() - attack.model_fields_set})


def effort_of(attack: Attack, scene: Scene) -> str:
    if attack.thorough and scene.access.knowledge == "labels":
        return f"Up to {counted(scene.access.queries or 0, 'query', 'queries')} for a transcript, in a random search."
    units = {"steps": "gradient step", "restarts": "time", "queries": "draw"}
    counts = {name: counted(count, units[name]) for name, count in attack if name in units and count is not None}
    return PROCEDURES[attack.kind].effort.format(**counts) or attack.effort(scene)


def _ascend(attempt: Attempt, rule: Rule, start: Tensor | None = None, *, early: bool = True, **hearing: Any) -> None:
    attempt.propose(points := attempt.climb(rule, start, early=early, **hearing).point)
    if not attempt.quietest:
        attempt.compare_with_noise(points, **hearing)
        if not attempt.targeted and rule.steps > 1:
            attempt.check_slope(**hearing)


def _fgsm(attack: Any, attempt: Attempt) -> None:
    _ascend(attempt, FixedSteps(1, attempt.threat.eps))


def _bim(attack: Any, attempt: Attempt) -> None:
    rule = FixedSteps(attack.steps, _length(attack, attempt, max(0.1, 1.25 / attack.steps)))
    _ascend(attempt, rule, early=attack.early_exit)


def _pgd(attack: Any, attempt: Attempt) -> None:
    rule = FixedSteps(attack.steps, _length(attack, attempt, 2.5 / attack.steps))
    for restart in range(attack.restarts):
        if attempt.targeted and not (attempt := attempt.take(attempt.where(met=False))).standings:
            return
        start = attempt.threat.random(attempt.streams("pgd", restart))
        _ascend(attempt, rule, start, early=attack.early_exit)


def _length(attack: Any, attempt: Attempt, share: float) -> float:
    return float(attack.step_size or attempt.threat.eps * (attack.step_share or share))


def _carlini_wagner(attack: Any, attempt: Attempt) -> None:
    rule = ShrinkingSteps(attack.steps, attack.learning_rate, attempt.first_bound, attack.weight)
    attempt.propose(attempt.climb(rule).point)


def _nearest(attack: Any, attempt: Attempt) -> None:
    attempt.propose(attempt.climb(TighteningSteps(attack.steps), spread=_spread(attempt)).point)


def _auto(attack: Any, attempt: Attempt) -> None:
    if attempt.attacked is None:
        _blindly(attempt)
    elif attempt.targeted:
        _ascend(attempt, EvenedSteps(attack.steps, 0.2), spread=_spread(attempt))
    else:
        _ascend(attempt, AnnealedSteps(attack.steps, 1.0), spread=_spread(attempt))


def _spread(attempt: Attempt) -> float:
    """Fix the scale of the scores, so that the model's own cannot hide its gradient."""
    assert attempt.attacked is not None
    return attempt.attacked.recogniser.usual_spread * (1 if attempt.targeted else FLATTENED)


def _blindly(attempt: Attempt) -> None:
    """Start from Kenansville or from noise, and keep each piece of fresh noise that does no less harm."""
    threat, streams = attempt.threat, attempt.streams("blindly")
    for query in range((attempt.access.queries or BLIND_QUERIES) // attempt.model.repeats):
        if query and attempt.access.late:
            return
        points = full_noise(threat, streams)
        if query == 0 and threat.order == 2:
            points = Kenansville(kind="kenansville").points(threat, streams)
        elif query > NOISE_DRAWS:
            starts = torch.tensor([draws.uniform(-PIECE_SHARE, 1) for draws in streams]).to(points)[:, None]
            places = torch.arange(points.shape[1], device=points.device) / threat.packing.sizes()[:, None] - starts
            points = threat.project(torch.where((places >= 0) & (places < PIECE_SHARE), points, attempt.points()))
        _ask(attempt, points)


def _noise(attack: Any, attempt: Attempt) -> None:
    streams = attempt.streams("noise")
    for _ in range(_noise_draws(attack, attempt)):
        _ask(attempt, full_noise(attempt.threat, streams))


def _noise_draws(attack: Any, attempt: Attempt) -> int:
    """A random model is asked several times about each draw, and each time is a query."""
    wanted: int = attack.queries or NOISE_DRAWS
    return min(wanted, attempt.access.queries // attempt.model.repeats) if attempt.access.queries else wanted


def _ask(attempt: Attempt, points: Tensor) -> None:
    attempt.propose(attempt.threat.shown(points))
    for one in attempt.standings:
        one.queries += attempt.model.repeats


def _kenansville(attack: Any, attempt: Attempt) -> None:
    attempt.propose(attack.points(attempt.threat, attempt.streams(attack.kind)))


PROCEDURES = {
    "auto": Procedure(_auto, "Up to {steps} with momentum.", {"steps": 100}),
    "nearest": Procedure(_nearest, "{steps} towards the least peak.", {"steps": 500}),
    "fgsm": Procedure(_fgsm, "One gradient step."),
    "bim": Procedure(_bim, "{steps} from the clean clip.", {"steps": 13}),
    "pgd": Procedure(_pgd, "{steps} from a random start, {restarts}."),
    "cw": Procedure(
        _carlini_wagner,
        "{steps} under a shrinking bound.",
        {"steps": 5000, "learning_rate": 10 * LEVEL, "weight": 1.0, "searches": 1},
    ),
    "noise": Procedure(_noise, "{queries} of noise.", {"queries": NOISE_DRAWS}),
    "kenansville": Procedure(_kenansville),
    **dict.fromkeys(("imperceptible", "robust"), Procedure(lambda attack, attempt: attack.listen(attempt))),
}
