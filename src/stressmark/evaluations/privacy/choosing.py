"""Which attacks an audit runs, given what it has."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

from stressmark.core.errors import InputError
from stressmark.core.registry import AUDITS
from stressmark.core.results import Finding, warning
from stressmark.evaluations.privacy.attacks import Audit
from stressmark.evaluations.privacy.settings import EVERY_ATTACK, PrivacySettings

STRONGEST_FIRST = ("rmia", "lira", "calibrated-loss", "loss", "label-only")
WAYS_TO_GET = {
    "scores": "the model's scores, and it gives only labels. Use label-only",
    "references": "reference models. Give a model with --population, or their outputs in the predictions",
    "population": "a population: records that the model never saw. Give --population, or mark them in the predictions",
    "online": "reference models that saw the audited records. Leave --offline out, or use lira-offline",
    "known": "other records whose membership the attacker knows. Give known_members and known_non_members",
    "model": "the model itself, and not its saved outputs. Give --model",
}


@dataclass(frozen=True)
class Chosen:
    """A `baseline` is added for comparison."""

    attack: Audit
    baseline: bool = False


def choose_attacks(settings: PrivacySettings, offered: Set[str]) -> list[Chosen]:
    known = [AUDITS.get(name)(kind=name) for name in dict.fromkeys((*STRONGEST_FIRST, *AUDITS.names()))]
    possible = [attack for attack in known if attack.needs <= offered]
    asked = (
        possible
        if settings.attack == EVERY_ATTACK
        else [one for one in settings.attack if isinstance(one, Audit)] or possible[:1]
    )
    for attack in asked:
        if lacking := [need for need in WAYS_TO_GET if need in attack.needs - offered]:
            raise InputError(f"{attack.kind} needs {WAYS_TO_GET[lacking[0]]}.")
    # They cost nothing, and show up an attack that has failed.
    free = [
        one
        for one in possible
        if one.kind in (possible[0].kind, "loss" if "scores" in offered else "gap") and one.cheap
    ]
    # With a model, references would have to be trained. Saved ones are there already.
    if "model" in offered and not any("references" in one.needs for one in asked):
        free = [one for one in free if "references" not in one.needs]
    return [
        *map(Chosen, asked),
        *(Chosen(one, baseline=True) for one in free if one.kind not in {other.kind for other in asked}),
    ]


def about_unused(settings: PrivacySettings, attacks: Sequence[Chosen]) -> Iterator[Finding]:
    needs = {need for chosen in attacks for need in chosen.attack.needs}
    for name, need, user in (("population", "references", "rmia"), ("known_members", "known", "learned")):
        if getattr(settings, name) and need not in needs:
            yield warning("setting_ignored", f"{name} had no effect: no attack that ran uses it. Ask for {user}.")
