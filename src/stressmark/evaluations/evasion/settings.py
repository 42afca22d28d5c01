"""The settings of an evasion evaluation."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from stressmark.attacks.access import OFFERS, Knowledge
from stressmark.attacks.base import Attack
from stressmark.attacks.choosing import as_list, choose_attack, fitting_attacks
from stressmark.attacks.escalation import LABEL_ATTACKS
from stressmark.attacks.nearest import Nearest
from stressmark.attacks.threats.regions import Place
from stressmark.attacks.video.flicker import Flicker
from stressmark.core.errors import listed
from stressmark.core.references import is_reference
from stressmark.core.settings import (
    Count,
    NonNegative,
    Number,
    PlanPath,
    Positive,
    Whole,
    as_items,
    as_numbers,
    as_place,
    fault_at,
    fold_case,
    parse_number,
    resolve_path,
)
from stressmark.evaluations.base import EvaluationSettings
from stressmark.evaluations.evasion.gates import GATES
from stressmark.evaluations.evasion.targeting import Targeter
from stressmark.models.spec import ModelSpec
from stressmark.tasks.detection.goal import Kind as DetectorGoal
from stressmark.tasks.tracking.bytetrack import ByteTrack
from stressmark.transforms.defenses import Chain, Chains, label_of

ChosenAttack = Annotated[SerializeAsAny[Attack], BeforeValidator(choose_attack)]
SHARED_WITH_ATTACKS = ("steps", "step_size", "restarts")
OF_SPEECH = ("targets", "match_length", "goal", "against", "entailment", "nli_model", "channel")
OF_SCORES = ("targeter", "keep_scores", "smoke_test")
OF_PATCHES = ("patch", "place", "only_channels")
OF_DETECTORS = ("physical", "depth_metres", "threshold", "bytetrack")
NO_BUDGET = "this is required. Give a budget such as 8/255, or ask auto for the whole curve."


def _norm_name(given: object) -> str:
    name = str(given).strip().lower().replace("∞", "inf").replace("_", "").replace("-", "")
    return "snr" if name in ("snr", "snrdb") else name if name.startswith("l") else f"l{name}"


def _budgets(given: Any) -> float | tuple[float, ...] | None:
    if given is None:
        return None
    budgets = tuple(dict.fromkeys(parse_number(item) for item in as_numbers(given)))
    if not budgets or min(budgets) < 0:
        raise ValueError("give one or more budgets of at least 0, such as 8/255 or 2/255,4/255")
    return budgets if len(budgets) > 1 else budgets[0]


def _patch(given: Any, info: ValidationInfo) -> float | tuple[int, ...] | str | Path | None:
    text = "x".join(map(str, given)) if isinstance(given, list | tuple) else str(given).strip().lower()
    if given is None or text == "screen":
        return given and text
    if sides := re.fullmatch(r"([1-9]\d*)(?:\s*[x\u00d7,]\s*([1-9]\d*))?", text):
        return int(sides[1]), int(sides[2] or sides[1])
    if re.search(r"\.[a-z]\w*$", text):
        return resolve_path(Path(given), info)
    with suppress(ValueError):
        if 0 < (share := parse_number(text.rstrip("% ")) / (100 if text.endswith("%") else 1)) <= 1:
            return share
    raise ValueError("give a share of the image such as 5%, pixels such as 40x60, a mask's picture, or screen")


def _channel_names(given: Any) -> list[str]:
    return [str(one).strip().lower() for one in as_items(given)]


class EvasionSettings(EvaluationSettings, frozen=True):
    """Look for inputs within `eps` of each sample that the model gets wrong."""

    kind: str = "evasion"
    norm: Annotated[Literal["linf", "l2", "l1", "l0", "snr"], BeforeValidator(_norm_name)] = Field(
        "linf", description="How the size of a change is measured. For audio, l2 is an RMS, and snr a floor in dB."
    )
    eps: Annotated[float | tuple[float, ...] | None, BeforeValidator(_budgets)] = Field(
        None, description="One budget or several, in the input's own units, such as 8/255."
    )
    attack: Annotated[tuple[ChosenAttack, ...], BeforeValidator(as_list)] = Field(
        "auto", validate_default=True, min_length=1, description="One attack, or several that run in turn."
    )
    steps: Count | None = Field(None, description="Gradient steps, for each attack that does not set its own.")
    step_size: Positive | None = Field(None, description="Likewise, the step length.")
    restarts: Count | None = Field(None, description="Likewise, the number of runs.")
    target: int | str | None = Field(None, description="The class to reach, by number or name, or a phrase.")
    targeter: Targeter | None = Field(None, description="In its place, what gives each sample a class to reach.")
    knowledge: Annotated[Knowledge | None, BeforeValidator(fold_case)] = Field(
        None, description="What the attacker has. By default, the most that the model gives."
    )
    queries: Count | None = Field(None, description="For each sample. 5,000 with knowledge of scores or labels.")
    surrogate: ModelSpec | None = Field(None, description="The model on which a transfer attack works.")
    defense: Chains = Field((), description="Defences to compare, each a stage or a chain of stages.")
    draws: Count = Field(10, description="Calls of a random model behind each gradient.")
    quantize: bool = Field(False, description="Allow only examples that 8 bits can hold.")
    frozen: Annotated[
        tuple[Whole, ...], BeforeValidator(as_items), AfterValidator(lambda at: tuple(sorted(set(at))))
    ] = Field((), description="The features of a vector that must not change, counted from 0.")
    curve: bool = Field(False, description="Look for each sample's smallest example, which answers every budget.")
    certify: Positive | None = Field(None, description="Certify the model smoothed by this sigma.")
    certify_draws: Annotated[Count, Field(ge=10)] = Field(1000, description="Noisy copies behind each certificate.")
    smoke_test: bool = Field(False, description="Leave out a classifier's self-checks. No requirement is then met.")
    keep_scores: bool = Field(False, description="Put a classifier's scores in the table, clean and attacked.")
    whole_clip: bool = Field(False, description="For audio in l2: eps is the change's length, and not its RMS.")
    targets: tuple[str, ...] | PlanPath | None = Field(
        None, description="Phrases that the clips take in turn: a list, or a file with one on each line."
    )
    match_length: bool = Field(False, description="Give each clip the phrase that is nearest in length to its words.")
    goal: Annotated[Literal["contradiction"] | DetectorGoal | None, BeforeValidator(fold_case)] = Field(
        None, description="For speech, the opposite of what is said. For a detector, by default degrade."
    )
    against: Annotated[Literal["clean", "reference"] | None, BeforeValidator(fold_case)] = Field(
        None, description="The transcript that an attack without a target moves away from. By default the clean one."
    )
    entailment: bool = Field(False, description="Rate whether transcripts keep the meaning.")
    nli_model: str | None = Field(None, description="The Hugging Face model that rates it.")
    channel: Chain | None = Field(None, description="What every clip passes before any defence, such as room.")
    patch: Annotated[float | tuple[int, ...] | str | Path | None, BeforeValidator(_patch)] = Field(
        None, description="Change only this: a share of the area, height x width, a mask's picture, or screen."
    )
    place: Annotated[Place | None, BeforeValidator(as_place)] = Field(
        None, description="Of the patch: random, centre, corner, border, or its top row and left column."
    )
    only_channels: Annotated[tuple[str, ...], BeforeValidator(_channel_names)] = Field(
        (), description="Change only these, by number or as sar, eo, rgb or depth."
    )
    physical: bool | None = Field(
        None, description="Render a detector's patch into the scene. By default, on a screen."
    )
    depth_metres: NonNegative | None = Field(
        None, description="How far depth may move. By default what the data says, or 3."
    )
    threshold: Annotated[Number, Field(gt=0, lt=1)] | None = Field(
        None, description="The score above which a box is confident. By default 0.5."
    )
    bytetrack: ByteTrack | None = Field(None, description="How a detector's boxes in a video are linked into tracks.")

    @field_validator("target", mode="before")
    @classmethod
    def _check_target(cls, target: object) -> object:
        if isinstance(target, bool | float | list | dict):
            raise ValueError("give one class, by its number or its name, or one phrase. For several, use targets")
        return target

    @model_validator(mode="after")
    def _check_attacks(self) -> Self:
        for name in SHARED_WITH_ATTACKS:
            if getattr(self, name) is not None and not any(name in type(one).model_fields for one in self.attack):
                kinds = " or ".join(one.kind for one in self.attack)
                raise fault_at(name, f"{kinds} has no {name} to set. Leave it out, or choose an attack such as pgd.")
        for one in self.attack:
            if self.ball_norm not in (*one.norms, *one.speech_norms):
                norms = " or ".join(one.norms or one.speech_norms)
                message = f"{one.kind} does not work in {self.norm}. Set the norm to {norms}, or use auto."
                raise fault_at("attack", message)
            if self.knowledge and (lacking := one.needs - OFFERS[self.knowledge]):
                raise fault_at(
                    "attack",
                    f"{one.kind} needs {min(lacking)}, which the knowledge {self.knowledge} does not give. Try "
                    f"{fitting_attacks(self.ball_norm, OFFERS[self.knowledge])}.",
                )
        if (
            self.knowledge == "labels"
            and self.ball_norm not in LABEL_ATTACKS
            and any(one.thorough for one in self.attack)
        ):
            raise fault_at("knowledge", f"no attack works in {self.norm} on labels alone. Use linf or l2, or noise.")
        if (self.surrogate is None) == (self.knowledge == "transfer") and self.knowledge is not None:
            raise fault_at(
                "surrogate", "a surrogate goes with the knowledge transfer. Give both, or the surrogate alone."
            )
        if len({label_of(chain) for chain in self.defense}) < len(self.defense):
            raise fault_at("defense", f"two defences have one name: {listed(map(label_of, self.defense))}. Rename one.")
        return self

    @model_validator(mode="after")
    def _check_budgets(self) -> Self:
        may_be_speech = self.phrased and all(one.minimal or one.thorough for one in self.attack)
        if not self.budgets and self.norm == "snr":
            raise fault_at("eps", "this is required. Give the least SNR in dB, such as 30.")
        if not (
            self.budgets or self.measures_smallest or may_be_speech or self.patch or self.precomputed or self.flickers
        ):
            raise fault_at("eps", NO_BUDGET)
        if self.norm == "l0" and any(eps != int(eps) for eps in self.budgets):
            raise fault_at("eps", "in l0, a budget is a whole number of values that may change, such as 10.")
        return self

    @model_validator(mode="after")
    def _check_goal(self) -> Self:
        if self.target is not None and (self.targets or self.goal == "contradiction"):
            raise fault_at("target", "this is one phrase for all clips. Leave it out, or leave out targets and goal.")
        if self.targeter and (self.target is not None or self.targets or self.goal):
            raise fault_at("targeter", "it gives each sample its target. Leave out target, targets and goal.")
        if self.targeter and any(one.kind in ("universal", "adversarial-patch") for one in self.attack):
            raise fault_at("targeter", "one change for all samples has one target. Give that as target.")
        if self.whole_clip and self.norm != "l2":
            raise fault_at("whole_clip", "this goes with the norm l2. Set that, or leave it out.")
        if self.match_length and (self.goal or not self.targets):
            raise fault_at("match_length", "it chooses among the targets. Give those, and no goal.")
        if self.against and self.targeted:
            raise fault_at("against", "an attack with a target moves away from nothing. Leave it out.")
        return self

    @model_validator(mode="after")
    def _check_patch(self) -> Self:
        if self.patch is None:
            for key in (key for key in ("place", "physical") if getattr(self, key) is not None):
                raise fault_at(key, "this goes with a patch. Give one, such as 5%, or leave this out.")
            for one in (
                one for one in self.attack if one.kind in ("dpatch", "adversarial-patch", "adversarial-texture")
            ):
                raise fault_at("patch", f"{one.kind} needs a patch. Give one, such as 5%.")
        elif self.norm != "linf" and not self.budgets and not self.measures_smallest:
            raise fault_at(
                "eps", f"a patch in {self.norm} needs a budget. For a patch of any values, leave the norm out."
            )
        if self.place is not None and not isinstance(self.patch, float | tuple):
            raise fault_at("place", "a screen or a mask has a place of its own. Leave this out.")
        if self.place == "border" and not isinstance(self.patch, float):
            raise fault_at("place", "a border is a share of the area. Give the patch as one, such as 10%.")
        if self.flickers and (self.attack[1:] or self.patch or self.only_channels or self.curve or self.certify):
            raise fault_at(
                "attack",
                "flicker is a threat of its own. Leave out other attacks, patch, only_channels, curve and certify.",
            )
        if isinstance(self.place, tuple) and (len(self.place) != 2 or min(self.place) < 0):
            raise fault_at("place", "give the top row and the left column, such as 10,20.")
        if self.certify and (self.patch or self.only_channels):
            raise fault_at("certify", "certificates are for changes to the whole input. Leave it out.")
        if self.precomputed and (self.budgets or self.patch or self.attack[1:] or self.goal or self.target is not None):
            raise fault_at(
                "attack", "precomputed changes no image. Leave out eps, patch, goal, target and other attacks."
            )
        return self

    @property
    def precomputed(self) -> bool:
        return any(one.kind == "precomputed" for one in self.attack)

    @property
    def flickers(self) -> bool:
        return any(isinstance(one, Flicker) for one in self.attack)

    @property
    def targeted(self) -> bool:
        return self.target is not None or bool(self.targets or self.goal or self.targeter)

    @property
    def phrased(self) -> bool:
        """True if the target may be a phrase."""
        is_text = isinstance(self.target, str) and not self.target.strip().isdecimal()
        return bool(self.targets) or self.goal == "contradiction" or is_text

    @property
    def measures_smallest(self) -> bool:
        return all(one.minimal or (self.curve and one.thorough) for one in self.attack)

    @property
    def ball_norm(self) -> str:
        return "l2" if self.norm == "snr" else self.norm

    @property
    def title(self) -> str:
        return self.name or ("patch" if self.patch or self.precomputed else "flicker" if self.flickers else self.norm)

    @property
    def budgets(self) -> tuple[float, ...]:
        return () if self.eps is None else self.eps if isinstance(self.eps, tuple) else (self.eps,)

    def attacks(self) -> list[Attack]:
        """Return the attacks, with the shared settings filled in, and the one that a curve needs."""
        shared = {name: value for name in SHARED_WITH_ATTACKS if (value := getattr(self, name)) is not None}
        attacks: list[Attack] = []
        for one in self.attack:
            unset = type(one).model_fields.keys() - one.model_fields_set
            attacks.append(one.model_copy(update={name: shared[name] for name in shared.keys() & unset}))
        return (
            [Nearest(kind="nearest"), *attacks] if self.curve and not any(one.minimal for one in attacks) else attacks
        )

    def variants(self) -> list[dict[str, Any]]:
        defenses = [{"defense": label_of(chain)} for chain in self.defense] or [{}]
        return [{"eps": eps} | defense for defense in defenses for eps in self.budgets or (None,)]

    def gated_metrics(self) -> dict[str, bool]:
        if self.smoke_test:
            return {}
        return {name: is_rate for gates in GATES.values() for name, is_rate in gates(self).items()}

    def caution(self, metric: str, comparison: str) -> str | None:
        return (
            "AssA counts only the boxes that are left, and no attack aims at it"
            if metric == "adversarial_assa"
            else None
        )

    def references(self) -> list[str]:
        parts: list[Any] = [*self.attack, *(stage for chain in (*self.defense, self.channel or ()) for stage in chain)]
        parts += [self.targeter] if self.targeter else []
        return [*super().references(), *(part.kind for part in parts if is_reference(part.kind))]

    def other_inputs(self) -> list[Any]:
        return [self.surrogate, self.targets, self.patch, *(getattr(one, "examples", None) for one in self.attack)]

    def method(self) -> dict[str, Any]:
        attacks = [one.model_dump(mode="json", fallback=repr) for one in self.attacks()]
        left_out = {*EvaluationSettings.model_fields, *SHARED_WITH_ATTACKS, "surrogate"}
        left_out |= {key for key in (*OF_SPEECH, *OF_PATCHES, *OF_SCORES, "whole_clip") if not getattr(self, key)}
        left_out |= {key for key in OF_DETECTORS if getattr(self, key) is None}
        surrogate = self.surrogate and self.surrogate.recorded()
        return self.model_dump(mode="json", exclude=left_out, fallback=repr) | {
            "attack": attacks,
            "surrogate": surrogate,
        }
