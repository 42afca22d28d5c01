"""An evaluation lists its units, and reduces their outputs to figures. Running and storing them is not its job."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Protocol

import pyarrow as pa
from pydantic import BeforeValidator, Field, PrivateAttr, ValidationInfo, field_validator

from stressmark.core.errors import InputError
from stressmark.core.meters import parse_argument
from stressmark.core.references import is_reference, resolve_reference
from stressmark.core.results import Cost, Finding, Metric, Status
from stressmark.core.settings import Settings
from stressmark.data.selection import Selection
from stressmark.data.spec import DataSpec
from stressmark.evaluations.subject import Subject
from stressmark.models.spec import ModelSpec
from stressmark.store.units import UnitCache, UnitOutput
from stressmark.training.planned import Trained

KeepExamples = Literal["auto", "all", "none"] | int
_SHARED_READING = (
    *("range", "size", "layout", "data_dir", "sample_rate", "max_seconds", "label_by"),
    *("box_format", "class_offset", "modality"),
)


def _as_text(value: object) -> object:
    return value if value is None or isinstance(value, dict | list) else str(value)


class MeterSettings(Settings, frozen=True):
    """Records `function(*values)` each time that all of `probes` have published a value."""

    name: Annotated[str, BeforeValidator(_as_text)]
    function: str | Callable[..., Any] = Field(description="file.py:name or package.module:name.")
    probes: tuple[str, ...] = Field(
        min_length=1, description="Names such as my_model.features, or my_model.features[benign]."
    )

    @field_validator("probes")
    @classmethod
    def _check_probes(cls, probes: tuple[str, ...]) -> tuple[str, ...]:
        for probe in probes:
            parse_argument(probe)
        return probes

    @field_validator("function")
    @classmethod
    def _resolve(cls, function: Any, info: ValidationInfo) -> Any:
        if isinstance(function, str) and not is_reference(function):
            raise ValueError("write file.py:name or package.module:name")
        return resolve_reference(function, info) if isinstance(function, str) else function


class EvaluationSettings(Settings, frozen=True):
    kind: str
    name: Annotated[str | None, BeforeValidator(_as_text)] = Field(None, description="Any text.")
    model: ModelSpec | None = Field(None, description="Overrides the plan's model.")
    data: DataSpec | None = Field(None, description="Overrides the plan's data.")
    meters: tuple[MeterSettings, ...] = Field((), description="What to record from probes.")
    tags: dict[str, Annotated[str, BeforeValidator(_as_text)]] = Field(
        {}, description="Any text, shown beside the name."
    )

    # What the translation of another tool's file found.
    _findings: list[Finding] = PrivateAttr([])

    @property
    def title(self) -> str:
        return self.name or self.kind

    @property
    def needs_model(self) -> bool:
        """False if it works on saved outputs, and so needs neither a model nor data."""
        return True

    def caution(self, metric: str, comparison: str) -> str | None:
        """Say why meeting a requirement of this kind may mean little."""
        return None

    def compared_on_same_model(self) -> bool:
        """Say whether what is added for comparison is a further attack on the model, whose find breaks a limit too."""
        return False

    def variants(self) -> list[dict[str, Any]]:
        """Return the variants that are asked for."""
        return [{}]

    def gated_metrics(self) -> dict[str, bool]:
        """Return the metrics that a requirement may name, and of each whether it is a rate."""
        return {}

    def other_inputs(self) -> list[Any]:
        """Return the settings that may name files: further models, data or paths."""
        return []

    def references(self) -> list[str]:
        """Return the users' code that these settings name, other than the model and the data."""
        return [meter.function for meter in self.meters if isinstance(meter.function, str)]

    def method(self) -> dict[str, Any]:
        """Return the settings that decide the result, as JSON can hold them."""
        return self.model_dump(mode="json", exclude=set(EvaluationSettings.model_fields), fallback=repr)


class Work(Protocol):
    """A pure function, which can be sent to a worker."""

    def run(self, subject: Subject, inputs: Any, needed: Sequence[UnitOutput]) -> UnitOutput: ...


@dataclass(frozen=True)
class Unit:
    """`needs` are the keys of units listed before this one. `weight` is its share of the progress bar and the time.

    An `optional` unit is skipped once the time budget is used up. One that is not `witnessed` does not run the model
    under test, so it can be reused for another. Units of one `lineage` differ only in their budgets or in what they
    store, so they share checkpoints and random draws. `stored_values` counts the values of its examples.
    """

    key: str
    work: Work
    load_inputs: Callable[[], Any]
    needs: tuple[str, ...] = ()
    weight: int = 0
    reusable: bool = True
    optional: bool = False
    witnessed: bool = True
    lineage: str | None = None
    stored_values: int = 0

    @property
    def lineage_key(self) -> str:
        """A unit that names no lineage is the only one of its own."""
        return self.lineage or self.key


@dataclass(frozen=True)
class Figures:
    """One variant's outcome, before it is given a place in the run folder.

    `costs` has its share of each unit that it rests on. What no variant claims is counted with the first.
    """

    variant: dict[str, Any]
    status: Status
    samples: int
    not_evaluated: int
    metrics: dict[str, Metric]
    findings: list[Finding]
    details: dict[str, Any] = field(default_factory=dict)
    table: pa.Table | None = None
    example_files: Sequence[Path] = ()
    partial: bool = False
    baseline: bool = False
    costs: Mapping[str, Cost] = field(default_factory=dict)
    # PNG files, by the row of the sample that each was made for.
    patches: Mapping[str, bytes] = field(default_factory=dict)
    meters: dict[str, list[Any]] = field(default_factory=dict)
    # The units that, if they ran, took this variant from the cache.
    restored: Set[str] = frozenset()


@dataclass(frozen=True)
class Context:
    """`trained` is there if the plan trains the model first."""

    subject: Subject
    data: Selection
    seed: int
    keep_examples: KeepExamples
    model_spec: ModelSpec
    data_spec: DataSpec
    trained: Trained | None = None

    def read_alike(self, spec: DataSpec) -> DataSpec:
        """Have a further set read as the evaluation's data is, unless it says otherwise."""
        shared = {key: getattr(self.data_spec, key) for key in _SHARED_READING if getattr(spec, key) is None}
        return spec.model_copy(update=shared)


class Evaluation(ABC):
    """The constructor refuses settings that do not fit the model or the data, and does no other work."""

    settings_class: ClassVar[type[EvaluationSettings]]
    takes_corrupted_data: ClassVar[bool] = False
    # True if it follows objects through videos. Any other would see only their first frames.
    takes_footage: ClassVar[bool] = False
    # True if it serves a model with a task of the user's own.
    takes_own_task: ClassVar[bool] = False
    # True if it trains the model anew, which then needs no weights, and has no order of classes yet.
    trains_model: ClassVar[bool] = False

    # Set before `reduce` for one that needs no model of the plan's, in case it loads its own.
    trust_pickle = False
    # The passes that `reduce` itself has made.
    spent = Cost()

    def __init__(self, settings: EvaluationSettings, context: Context) -> None:
        self.context = context

    @classmethod
    def for_model(cls, settings: Any, context: Context) -> "Evaluation":
        """Return the evaluation for the model's task."""
        if (model := context.subject.model).recogniser or model.detector or model.tracker:
            task = "detects objects" if model.detector else "follows an object" if model.tracker else "transcribes"
            raise InputError(f"An evaluation of the kind {settings.kind} is for classifiers, and this model {task}.")
        if context.data.frame_rate:
            raise InputError(f"An evaluation of the kind {settings.kind} is not for videos. Use attack or corrupt.")
        context.data.refuse_faults()
        return cls(settings, context)

    @classmethod
    def from_saved(cls, settings: Any, seed: int) -> "Evaluation":
        """Return the evaluation for settings that need no model. It has no context, and gives its own `identity`."""
        raise NotImplementedError

    def identity(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return what an evaluation of saved outputs records as its model and its data."""
        raise NotImplementedError

    @property
    def data_hash(self) -> str:
        return self.context.data.hash

    def method(self, settings: EvaluationSettings) -> dict[str, Any]:
        """Return the settings that decide the result, with the defaults that depend on the model."""
        return settings.method()

    def check_gate(self, metric: str) -> None:
        """Refuse a requirement on a figure that only another task gives."""
        return

    def tested_on(self) -> list[Selection]:
        return [self.context.data]

    @abstractmethod
    def units(self) -> list[Unit]: ...

    @abstractmethod
    def reduce(self, cache: UnitCache, skipped: Set[str]) -> list[Figures]:
        """Return the figures of each variant, from the stored outputs of the units that were not `skipped`."""

    @abstractmethod
    def failure(self, finding: Finding) -> list[Figures]:
        """Return each variant as failed."""


def least_prepared(notes: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the preparation to report for several units: that of the one which fell back furthest."""
    preparations: list[dict[str, Any]] = [one["preparation"] for one in notes]
    return min(preparations, key=lambda one: len(one["applied"]))
