"""What a scenario takes from its config. It builds the user's own attack or trainer itself, as Armory does."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from stressmark.compat.armory import attacks, defenses, poisoning
from stressmark.compat.armory.blocks import Block
from stressmark.compat.armory.config import Config
from stressmark.compat.armory.flags import Flags
from stressmark.compat.armory.translation import Translation, translate
from stressmark.core.references import load_reference
from stressmark.core.results import Finding, warning
from stressmark.runner.plan import Plan
from stressmark.runner.validation import Location, dotted, validate

SHORTENED = ("max_iter", "max_iter_1", "max_iter_2", "max_epochs", "max_trials")
_ANY_BACKDOOR = {
    "module": "armory.art_experimental.attacks.poison_loader_dlbd",
    "name": "poison_loader_dlbd",
    "kwargs": {"poison_type": "pattern"},
}


@dataclass(frozen=True)
class Origin:
    """Where a config came from, and the flags that it is run with. `place` words a place in it."""

    flags: Flags = field(default_factory=Flags)
    folder: Path | None = None
    place: Callable[[Location], str] = dotted
    trust_pickle: bool = False


@dataclass(frozen=True)
class OwnPart:
    reference: str
    kwargs: dict[str, Any]

    def build(self, *first: Any) -> Any:
        return load_reference(self.reference)(*first, **self.kwargs)


@dataclass(frozen=True)
class Reading:
    """The plan is that of the built-in scenario. Unless it `has_attack`, its attack only stands in."""

    translation: Translation
    plan: Plan
    has_attack: bool
    attack: OwnPart | None
    trainer: OwnPart | None

    @property
    def config(self) -> Config:
        return self.translation.config

    @property
    def findings(self) -> list[Finding]:
        return self.translation.findings


def read(document: Mapping[str, Any], origin: Origin, *, checking: bool = False) -> Reading:
    document, flags = copy.deepcopy(dict(document)), origin.flags
    given = Config(document, flags, origin.place, origin.folder, checking=checking)
    is_poisoning, block = given.kind.task == "poisoning", given.attack
    known: Mapping[str, Any] = poisoning.ATTACKS if is_poisoning else attacks.ATTACKS
    has_attack = block.values.get("type") == "preloaded" or bool(block.values and given.part(block, known, "attack"))
    attack = trainer = None
    if not has_attack and given.kind.variety == "baddet":
        raise given.root.fault(
            "attack", "a detector is poisoned by poison_loader_obj_det. Name it, and put yours in by load_poisoner."
        )
    if not has_attack:
        kwargs = block.block("kwargs").values
        kwargs |= {key: 1 for key in SHORTENED if key in kwargs and given.flags.check}
        attack = OwnPart(given.code(block), kwargs) if block.values else None
        document = copy.deepcopy(document) | {"attack": _ANY_BACKDOOR if is_poisoning else None}
        flags = flags if is_poisoning else flags.model_copy(update={"skip_attack": True, "skip_benign": False})
    if given.defense.values.get("type") == "Trainer" and not given.part(given.defense, defenses.TRAINERS, "trainer"):
        defenses.find_augmentation(given, arguments := given.defense.block("kwargs"))
        trainer = OwnPart(given.code(given.defense), arguments.values)
        document = document | {"defense": None}
    config = Config(document, flags, origin.place, origin.folder, checking=checking)
    for own, key, message in (one for one in given.missing if one[0] is not given.scenario):
        config.lacks(Block({}, own.at, config.remarks), key, message)
    translation = translate(config)
    kept = [
        one
        for one in translation.findings
        if has_attack or one.code == "absent" or not one.message.startswith("attack")
    ]
    if attack and block.values.get("type") == "sweep":
        message = "attack.sweep_params: Your attack runs once, with its kwargs, unless your scenario sweeps it."
        kept.append(warning("setting_ignored", message))
    plan = validate(Plan, translation.plan, origin.folder, translation.place)
    return Reading(replace(translation, findings=kept), plan, has_attack, attack, trainer)
