"""The plan: what every command and every Python call is turned into."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from stressmark.core.errors import InputError
from stressmark.core.references import is_reference, reference_file, resolve_reference
from stressmark.core.registry import EVALUATIONS
from stressmark.core.results import Finding
from stressmark.core.settings import Count, Duration, PlanPath, Settings, Whole, fault_at, tidy_keys
from stressmark.core.user_init import UserInit
from stressmark.data.spec import DataSpec
from stressmark.evaluations.base import EvaluationSettings, KeepExamples
from stressmark.models.spec import ModelSpec
from stressmark.runner.requirements import Requirement, parse_requirement
from stressmark.training.settings import TrainingSettings

PLAN_FORMAT = 1
AUDIO_SNR = 40
RAY_ADDRESS = re.compile(r"(ray://)?(?P<host>[\w.-]+|\[[0-9a-fA-F:]+\]):(?P<port>[0-9]{1,5})")
# Keys that decide where a plan runs, and no figure.
OF_THE_PLACE = ("ray", "send", "hang_timeout", "workers")
# What the training data takes from the plan's: always, and if it names no source of its own.
_OF_ANY_SOURCE = ("range", "size", "data_dir", "sample_rate", "max_seconds", "label_by", "modality", "frames")
_OF_ONE_SOURCE = ("source", "args", "layout", "reader", "subset", "armory", "box_format", "class_offset")


def _choose_evaluation(given: Any, info: ValidationInfo) -> EvaluationSettings:
    if isinstance(given, EvaluationSettings):
        return given
    if not isinstance(given, dict):
        raise ValueError("an evaluation is a block such as {kind: evasion, eps: 8/255}")
    block = tidy_keys(given)
    if not isinstance(block.get("kind"), str):
        raise fault_at("kind", f"say which kind of evaluation this is. Choose from: {', '.join(EVALUATIONS.names())}.")
    kind = resolve_reference(block["kind"].strip(), info)
    try:
        settings_class: type[EvaluationSettings] = EVALUATIONS.get(kind).settings_class
    except InputError as error:
        raise fault_at("kind", str(error)) from None
    kind = kind if is_reference(kind) else kind.lower()
    return settings_class.model_validate(block | {"kind": kind}, context=info.context)


def _as_list(given: Any) -> Any:
    return [] if given is None else [given] if isinstance(given, str | dict) else given


def _keep_examples(given: object) -> KeepExamples:
    text = str(given).strip().lower()
    if text in ("auto", "all", "none"):
        return text  # type: ignore[return-value]
    if not text.isdecimal():
        raise ValueError(f'"{given}" is not all, none, auto or a number of examples')
    return int(text)


def _device(given: object) -> str:
    text = str(given).strip().lower().replace("gpu", "cuda")
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", text):
        raise ValueError(f'"{given}" is not a device that Stressmark runs on. Use auto, cpu, cuda or cuda:N')
    return text


def _ray_address(given: object) -> str | None:
    text = str(given).strip()
    if given is None or text.lower() == "auto":
        return None if given is None else "auto"
    if not (match := RAY_ADDRESS.fullmatch(text)) or not 0 < int(match["port"]) < 2**16:
        raise ValueError(
            f'"{given}" is not the address of a Ray cluster. Stressmark joins one that is running, and never starts '
            "one. Give HOST:PORT, ray://HOST:PORT or auto, or use --workers on one machine"
        )
    return text


Device = Annotated[str, BeforeValidator(_device)]
ChosenEvaluation = Annotated[SerializeAsAny[EvaluationSettings], BeforeValidator(_choose_evaluation)]


class Plan(Settings, frozen=True):
    """Paths are relative to the plan's file."""

    format: Literal[1] = Field(1, description="The version of the plan format.")
    model: ModelSpec | None = Field(None, description="The model, for each evaluation that names none.")
    data: DataSpec | None = Field(None, description="The data, likewise.")
    training: TrainingSettings | None = Field(None, description="How to train the model before it is evaluated.")
    evaluations: Annotated[tuple[ChosenEvaluation, ...], BeforeValidator(_as_list)] = Field(description="What to run.")
    require: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = Field((), description="Limits on the figures.")
    user_init: UserInit | None = Field(
        None, description="Your code, run before anything is loaded, on each worker too."
    )
    seed: Whole = Field(0, description="Decides the samples that are drawn, and each random start.")
    out: PlanPath | None = Field(None, description="The run folder.")
    keep_examples: Annotated[KeepExamples, BeforeValidator(_keep_examples)] = Field(
        "auto", description="all, none, or a number. By default, all up to 200 million input values."
    )
    device: Device = Field("auto", description="cpu, cuda or cuda:N.")
    threads: Count | None = Field(None, description="CPU threads in each worker. By default the cores are shared out.")
    batch_size: Count | None = Field(None, description="Samples in each call of the model. By default it is chosen.")
    workers: Count | None = Field(None, description="Processes side by side. By default 1, or all of a cluster.")
    ray: Annotated[str | None, BeforeValidator(_ray_address)] = Field(
        None, description="A running Ray cluster: HOST:PORT, ray://HOST:PORT, or auto."
    )
    send: Annotated[tuple[PlanPath, ...], BeforeValidator(_as_list)] = Field(
        (), description="Files and folders that your code opens itself, for a cluster's workers."
    )
    hang_timeout: Duration = Field(1800.0, description="A worker that stays in one call for so long is replaced.")
    time_budget: Duration | None = Field(None, description="Such as 5m. What is cut short is marked as partial.")

    # The file that it was read from, and what its translation found.
    _file: Path | None = PrivateAttr(None)
    _findings: list[Finding] = PrivateAttr([])
    # True if its file is edited and run again in one folder, as a runner file of PePR's is.
    _named_by_file: bool = PrivateAttr(False)
    # Set for one of Armory's configs, which says what is written beside the results.
    _translation: Any = PrivateAttr(None)
    # Refuses what can be known only once `user_init` has run.
    _check_after_init: Callable[[], None] | None = PrivateAttr(None)

    @model_validator(mode="before")
    @classmethod
    def _complete_overrides(cls, given: Any) -> Any:
        """Let an evaluation change part of the plan's model or data, as in `data: {limit: 100}`."""
        if not isinstance(given, dict):
            return given
        plan = tidy_keys(given)
        if isinstance(plan.get("training"), dict):
            plan["training"] = _with_data(tidy_keys(plan["training"]), plan.get("data"))
            plan["evaluations"] = plan.get("evaluations") or [{"kind": "corruption"}]
        if isinstance(evaluations := _as_list(plan.get("evaluations", ())), list):
            plan["evaluations"] = [_completed(one, plan) if isinstance(one, dict) else one for one in evaluations]
        return plan

    @field_validator("format", mode="before")
    @classmethod
    def _check_format(cls, given: object) -> object:
        if isinstance(given, int) and given > PLAN_FORMAT:
            raise ValueError(f"the plan has format {given}. Upgrade Stressmark to run it")
        return given

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if not self.evaluations:
            raise fault_at("evaluations", "list at least one evaluation, such as {kind: evasion, eps: 8/255}.")
        for part in ("model", "data"):
            if getattr(self, part) is None and any(
                getattr(one, part) is None and one.needs_model for one in self.evaluations
            ):
                raise fault_at(part, f"the plan names no {part}. Add {part}: {{source: ...}}.")
        if self.training and self.model is None:
            raise fault_at("model", "the plan names no model to train. Add model: {source: ...}.")
        for position, text in enumerate(self.require):
            try:
                self._requirement(text)
            except InputError as error:
                raise fault_at(("require", position), str(error)) from None
        return self

    def model_for(self, evaluation: EvaluationSettings) -> ModelSpec:
        spec = evaluation.model or self.model
        assert spec is not None
        return spec

    def data_for(self, evaluation: EvaluationSettings) -> DataSpec:
        spec = evaluation.data or self.data
        assert spec is not None
        return spec

    def for_audio(self) -> "Plan":
        """Corruptions are for images, so where they are only a training's default, an attack takes their place."""
        first, *others = self.evaluations
        if others or first.kind != "corruption" or first.data or first.model_fields_set - {"kind", "data"}:
            return self
        attack = EVALUATIONS.get("evasion").settings_class(norm="snr", eps=AUDIO_SNR)
        return self.model_copy(update={"evaluations": (attack,)})

    def requirements(self) -> list[Requirement]:
        return [self._requirement(text) for text in self.require]

    def paths(self) -> list[Path]:
        """Return the files and folders that the plan reads."""
        parts = [
            part
            for one in self.evaluations
            for part in (one.model or self.model, one.data or self.data, *one.other_inputs())
        ]
        parts += [self.training.data] if self.training else []
        pairs = (pair for part in parts for pair in (part if isinstance(part, Settings) else [("", part)]))
        named = [value for key, value in pairs if key != "data_dir"]
        return list(dict.fromkeys(path for value in named if (path := _path_in(value))))

    def _requirement(self, text: str) -> Requirement:
        return parse_requirement(text, self.evaluations)


def _completed(evaluation: dict[Any, Any], plan: dict[str, Any]) -> dict[str, Any]:
    evaluation = tidy_keys(evaluation)
    for part in ("model", "data"):
        override, base = evaluation.get(part), plan.get(part)
        if isinstance(override, dict) and "source" not in tidy_keys(override) and base is not None:
            evaluation[part] = (tidy_keys(base) if isinstance(base, dict) else {"source": base}) | tidy_keys(override)
    return evaluation


def _with_data(training: dict[str, Any], tested: Any) -> dict[str, Any]:
    """Complete the training data: the train split, read as the plan's own data is."""
    own, base = (
        tidy_keys(one) if isinstance(one, dict) else {} if one is None else {"source": one}
        for one in (training.get("data"), tested)
    )
    shared = _OF_ANY_SOURCE if "source" in own else (*_OF_ANY_SOURCE, *_OF_ONE_SOURCE)
    return training | {"data": {key: base[key] for key in shared if key in base} | {"split": "train"} | own}


def _path_in(value: object) -> Path | None:
    if isinstance(value, str) and Path(value).is_absolute():
        return reference_file(value) or Path(value)
    return value if isinstance(value, Path) else None
