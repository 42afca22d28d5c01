"""The settings of a poisoning evaluation."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from stressmark.attacks.poisons.triggers import Trigger
from stressmark.core.errors import suggest
from stressmark.core.references import is_reference, resolve_reference
from stressmark.core.settings import (
    Count,
    Number,
    PlanPath,
    Positive,
    Settings,
    Whole,
    as_items,
    as_numbers,
    fault_at,
    tidy_key,
)
from stressmark.data.spec import DataSpec
from stressmark.evaluations.base import EvaluationSettings
from stressmark.models.spec import ModelSpec
from stressmark.training.recipe import Adversary, Recipe

Share = Annotated[Number, Field(gt=0, le=1)]
Attack = Literal[
    "dlbd", "clbd", "witches-brew", "sleeper-agent", "baddet-rma", "baddet-gma", "baddet-oda", "baddet-oga"
]
# Each defence with the default of its one setting.
POISON_DEFENSES = {
    "spectral": 0.1,
    "activation": 0.1,
    "spectre": 0.1,
    "random": 0.3,
    "perfect": None,
    "instahide": 0.03,
    "fine-prune": 0.05,
}
# The settings of each attack, beyond those that all have.
OF_ATTACK = {
    "dlbd": ("trigger",),
    "clbd": ("trigger", "eps", "steps", "norm", "hardening"),
    "witches-brew": ("eps", "steps", "restarts", "trigger_images", "aims"),
    "sleeper-agent": ("trigger", "eps", "steps", "restarts", "selection", "retrainings"),
    "baddet-rma": ("trigger", "threshold"),
    "baddet-gma": ("trigger", "threshold"),
    "baddet-oda": ("trigger", "threshold"),
    "baddet-oga": ("trigger", "threshold", "box", "test_triggers"),
}
BADDET = tuple(name for name in OF_ATTACK if name.startswith("baddet"))
LONG_NAMES = {"regional": "rma", "global": "gma", "disappearance": "oda", "generation": "oga"}
RATES = (
    "clean_accuracy",
    "attack_success_rate",
    "control_success_rate",
    "control_accuracy",
    "accuracy_on_benign_test_data_all_classes",
)
OF_BACKDOOR = (
    "accuracy_on_benign_test_data_source_class",
    "accuracy_on_poisoned_test_data_all_classes",
    "triggered_accuracy",
    "control_confusion_rate",
)
OF_BREW = ("accuracy_on_trigger_images", "accuracy_on_non_trigger_images")
OF_FILTER = ("poison_recall", "clean_data_lost", "fraction_data_removed")


def _dashed(given: object) -> object:
    return tidy_key(given).replace("_", "-").replace(" ", "-").replace("'", "") if isinstance(given, str) else given


def _attack_name(given: object) -> object:
    """BadDet's attacks also go by their letters alone, and by a word."""
    bare = (
        str(name := _dashed(given)).removeprefix("baddet-").removeprefix("object-").removesuffix("-misclassification")
    )
    return full if (full := f"baddet-{LONG_NAMES.get(bare, bare)}") in BADDET else name


def _sides(given: Any) -> Any:
    return given and as_items(given.lower().replace("x", ",") if isinstance(given, str) else given)


class Defense(Settings, frozen=True):
    """`name`, `name:value`, or a filter of the user's, from features and labels to the records to remove."""

    kind: str
    value: Share | None = Field(
        None, description="The share of a class expected or removed, the noise, or the clean share."
    )
    args: dict[str, Any] = Field({}, description="Further keyword arguments for a filter of your own.")
    function: Callable[..., Any] | None = Field(None, exclude=True, description="In Python, the filter itself.")

    @model_validator(mode="before")
    @classmethod
    def _accept_a_name(cls, given: Any, info: ValidationInfo) -> Any:
        if callable(given):
            return {"kind": getattr(given, "__name__", type(given).__name__), "function": given}
        block = dict(given) if isinstance(given, dict) else {"kind": given}
        if isinstance(given, Defense) or block.get("function"):
            return given
        name, _, value = str(block.get("kind")).partition(":")
        if _dashed(name) in POISON_DEFENSES:
            return block | {"kind": _dashed(name)} | ({"value": value} if value else {})
        if not is_reference(str(block.get("kind"))):
            raise ValueError(f'there is no defence "{name}". {suggest(name, POISON_DEFENSES)}')
        return block | {"kind": resolve_reference(block["kind"], info)}

    @model_validator(mode="after")
    def _check_value(self) -> Self:
        if self.value and not POISON_DEFENSES.get(self.kind):
            raise fault_at("value", f"{self.kind} has no setting. Leave it out.")
        if self.args and self.built_in:
            raise fault_at("args", f"{self.kind} has only its value. Leave args out.")
        return self

    def __hash__(self) -> int:
        return hash((self.kind, self.value))

    @property
    def amount(self) -> float:
        return self.value or POISON_DEFENSES.get(self.kind) or 0.0

    @property
    def built_in(self) -> bool:
        return self.kind in POISON_DEFENSES and self.function is None

    @property
    def filters(self) -> bool:
        return not self.built_in or self.kind not in ("instahide", "fine-prune")

    @property
    def label(self) -> str:
        return self.kind.rpartition(":")[2] + (f":{self.value:g}" if self.value else "")


class Aim(Settings, frozen=True):
    """A test image that Witches' Brew is to have misread."""

    target: Whole
    source: Whole | None = Field(None, description="Its class. Without a row, an image of it is drawn.")
    row: Whole | None = Field(None, description="Its row in the test data.")

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if self.source is None and self.row is None:
            raise fault_at("source", "give the image's class, its row, or both.")
        if self.source == self.target:
            raise fault_at("source", "the source and the target are one class. Choose two.")
        return self


def _distinct(items: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(items))


def _defenses(given: Any) -> list[Any]:
    return [one.strip() if isinstance(one, str) else one for one in as_items(given) if _dashed(one) != "none"]


class PoisoningSettings(EvaluationSettings, frozen=True):
    """Plant bad records in `train`, train the model anew, and test it on the evaluation's data."""

    kind: str = "poisoning"
    train: DataSpec | None = Field(None, description="The training data. By default the train split of the data.")
    attack: Annotated[Attack, BeforeValidator(_attack_name)] = Field("dlbd", description="How the records are made.")
    source: int | str | None = Field(None, description="The class that is to be misread. By default, all others.")
    target: int | str | None = Field(None, description="The class that it is to be read as. baddet-oda has none.")
    fraction: Annotated[
        tuple[Annotated[Number, Field(ge=0, le=1)], ...], BeforeValidator(as_numbers), AfterValidator(_distinct)
    ] = Field(
        (0.1,), min_length=1, description="Of the class that is edited: the source for dlbd, and else the target."
    )
    fraction_of: Literal["set"] | None = Field(
        None, description="With set, it is a share of all records, and at most the whole class is edited."
    )
    trigger: Trigger | None = Field(
        None, description="By default a checker, for sleeper-agent a patch, for audio a tone."
    )
    defense: Annotated[tuple[Defense, ...], BeforeValidator(_defenses)] = Field((), description="Defences to compare.")
    recipe: Recipe = Field(Recipe(), description="How the model is trained.")
    seeds: Count = Field(3, description="How often all is done, with other records and another training.")
    eps: Positive | None = Field(None, description="Of a clean-label change. By default 16/255.")
    steps: Count | None = Field(None, description="Of its crafting. By default 250, and 40 for clbd.")
    restarts: Count | None = Field(None, description="Of gradient matching.")
    selection: Annotated[Literal["gradient", "random"] | None, BeforeValidator(_dashed)] = Field(
        None, description="Which records Sleeper Agent edits. By default those of the largest gradient."
    )
    retrainings: Whole | None = Field(None, description="How often it trains its surrogate on the records so far.")
    trigger_images: Annotated[tuple[Whole, ...], BeforeValidator(as_items), AfterValidator(_distinct)] = Field(
        (), description="The rows of the test images that Witches' Brew aims at. By default one of the source class."
    )
    aims: tuple[Aim, ...] = Field((), description="In place of those, source and target: each image with its own.")
    hardening: Adversary | None = Field(None, description="The adversary that clbd's surrogate is trained against.")
    norm: Literal["linf", "l2"] | None = Field(None, description="In which clbd's eps is measured. By default linf.")
    explanatory_model: Literal["control"] | ModelSpec | None = Field(
        None, description="A trained model whose features split each class, or control for one trained on clean data."
    )
    majority_masks: PlanPath | None = Field(None, description="In its place, an .npz file with train and test.")
    box: Annotated[tuple[Count, Count] | None, BeforeValidator(_sides)] = Field(
        None, description="The height and width of the box that baddet-oga makes up."
    )
    test_triggers: Count | None = Field(None, description="How many of those each test image gets. By default 1.")
    threshold: Annotated[Number, Field(gt=0, lt=1)] | None = Field(
        None, description="The score above which a box counts for BadDet's success. By default 0.05."
    )

    @model_validator(mode="after")
    def _check_attack(self) -> Self:
        for name in {name for names in OF_ATTACK.values() for name in names} - {*OF_ATTACK[self.attack]}:
            if getattr(self, name) not in (None, ()):
                raise fault_at(name, f"{self.attack} has no {name}. Leave it out.")
        if self.aims and (self.source is not None or self.target is not None or self.trigger_images):
            raise fault_at("aims", "these take the place of source, target and trigger_images. Leave those out.")
        if (self.target is None and not self.aims) != (self.attack == "baddet-oda"):
            hint = "this is required. Name a class." if self.target is None else "baddet-oda has none. Name its source."
            raise fault_at("target", hint)
        if self.attack == "baddet-oda" and self.source is None:
            raise fault_at("source", "name the class that is to disappear.")
        if self.attack in ("baddet-gma", "baddet-oga") and self.source is not None:
            raise fault_at("source", f"{self.attack} has no source. Leave it out.")
        if self.source == self.target and not self.aims:
            raise fault_at("source", "the source and the target are one class. Choose two.")
        if self.explanatory_model and self.majority_masks:
            raise fault_at("majority_masks", "these take the place of the explanatory model. Give one of the two.")
        if len({one.label for one in self.defense}) < len(self.defense):
            raise fault_at("defense", "two defences have one name. Remove or rename one.")
        return self

    @property
    def title(self) -> str:
        return self.name or self.attack

    def variants(self) -> list[dict[str, Any]]:
        labels = [one and one.label for one in self.defense or (None,)]
        return [{"fraction": fraction, "defense": label} for fraction in self.fraction for label in labels]

    def gated_metrics(self) -> dict[str, bool]:
        own = OF_BREW if self.attack == "witches-brew" else OF_BACKDOOR
        filtered = OF_FILTER if any(one.filters for one in self.defense) else ()
        if self.attack in BADDET:
            precisions = (f"{one}_{name}" for one in ("clean", "triggered", "control") for name in ("map", "map_50"))
            return dict.fromkeys(("attack_success_rate", "control_success_rate", *precisions, *filtered), True)
        biases = ("model_bias", "filter_bias") if self.explanatory_model or self.majority_masks else ()
        return dict.fromkeys((*RATES, *own, *filtered, *biases), True)

    def caution(self, metric: str, comparison: str) -> str | None:
        is_cap = metric == "attack_success_rate" and comparison.startswith("<")
        return "it holds for this attack and trigger only" if is_cap else None

    def other_inputs(self) -> list[Any]:
        return [self.train, self.trigger, self.explanatory_model, self.majority_masks]

    def references(self) -> list[str]:
        return [*super().references(), *(one.kind for one in self.defense if is_reference(one.kind))]

    def method(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={*EvaluationSettings.model_fields, "train"}, fallback=repr)
