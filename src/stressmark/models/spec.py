"""The `model` block of a plan."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from stressmark.core.references import is_reference, resolve_reference
from stressmark.core.settings import Count, Numbers, PlanPath, Settings, Whole, fault_at, fold_case, resolve_path

SCHEMES = ("builtin", "timm", "torchvision", "hf")
# As class names: those of the data, in the order of text.
SORTED = "sorted"
OF_BUILT_IN_TASKS = ("outputs", "class_names", "video_input", "vocabulary", "blank", "language", "input_size")

Outputs = Literal["auto", "logits", "probabilities", "labels", "text", "boxes", "track"]


def keeps_track(model: object) -> bool:
    """Say whether it is a tracker with a state, which need not be callable."""
    return all(callable(getattr(model, name, None)) for name in ("init", "update"))


class ModelSpec(Settings, frozen=True):
    """Where the model is, and what surrounds it."""

    source: Any = Field(description="file.py:factory, module:factory, builtin:, timm:, torchvision:, hf: or a file.")
    weights: PlanPath | None = Field(None, description="A .safetensors, .pt or .pth file, or Keras's .h5 or .keras.")
    new_head: bool | None = Field(
        None, description="For training: layers whose shape differs from the file's start anew."
    )
    args: dict[str, Any] = Field({}, description="Keyword arguments for the factory.")
    mean: Numbers | None = Field(None, description="Subtracted from each channel, inside the model.")
    std: Numbers | None = Field(None, description="Divides each channel, inside the model.")
    class_names: Literal["sorted"] | tuple[str, ...] | PlanPath | None = Field(
        None,
        union_mode="left_to_right",
        description="The classes in the order of the outputs: a list, a file with one on each line, or sorted.",
    )
    outputs: Annotated[Outputs, BeforeValidator(fold_case)] = Field("auto", description="What the model returns.")
    output_key: str | None = Field(None, description="Which entry of a dict or object holds the scores.")
    video_input: Annotated[Literal["ntchw", "ncthw", "frames"] | None, BeforeValidator(fold_case)] = Field(
        None, description="The axes in which it takes videos, or frames for an image classifier. By default found out."
    )
    vocabulary: tuple[str, ...] | PlanPath | None = Field(
        None, description="A CTC module's symbols in order: a list, or a file with one on each line."
    )
    blank: Whole | None = Field(None, description="The place of its blank, where its name does not show it.")
    language: str | None = Field(None, description="For Whisper, a code such as de. By default en.")
    input_size: Count | None = Field(
        None, description="The shorter side to which a hub's detector resizes. By default the data's size, or its own."
    )
    task: str | Callable[..., Any] | None = Field(
        None, description="For a task of your own, file.py:name of the function from outputs and truth to margins."
    )

    def recorded(self) -> dict[str, Any]:
        """Return the block as JSON can hold it, with no source for an object in memory."""
        source = self.source if isinstance(self.source, str) else None
        task = {"task": self.task if isinstance(self.task, str) else None} if self.task else {}
        return {"source": source} | self.model_dump(mode="json", exclude={"source", "task"}, fallback=repr) | task

    @model_validator(mode="before")
    @classmethod
    def _accept_a_bare_source(cls, value: Any) -> Any:
        return value if isinstance(value, dict | ModelSpec) else {"source": value}

    @field_validator("source")
    @classmethod
    def _resolve_source(cls, source: Any, info: ValidationInfo) -> Any:
        if callable(source) or keeps_track(source):
            return source
        if methods := [name for name in ("predict_proba", "decision_function", "predict") if hasattr(source, name)]:
            raise ValueError(f"pass the method that scores a batch, such as model.{methods[0]}")
        if not isinstance(source, str | Path) or not str(source).strip():
            raise ValueError("give file.py:factory, a hub model such as timm:resnet18, or a model file")
        if isinstance(source, str) and source.startswith("hf:") and (name := source.removeprefix("hf:")):
            folder = resolve_path(name, info)
            return f"hf:{folder}" if name.startswith((".", "~")) or folder.is_dir() else source
        if isinstance(source, str) and source.partition(":")[0] in SCHEMES:
            return source
        if isinstance(source, str) and is_reference(source):
            return resolve_reference(source, info)
        return str(resolve_path(source, info))

    @field_validator("task", mode="before")
    @classmethod
    def _resolve_task(cls, task: Any, info: ValidationInfo) -> Any:
        if task is None or callable(task):
            return task
        if not isinstance(task, str) or not is_reference(task):
            raise ValueError("write file.py:name or package.module:name. A built-in task needs no such key")
        return resolve_reference(task, info)

    @model_validator(mode="after")
    def _check_task(self) -> Self:
        for key in OF_BUILT_IN_TASKS if self.task else ():
            if getattr(self, key) != ModelSpec.model_fields[key].default:
                raise fault_at(key, "with a task of your own, only that reads the outputs. Leave this out.")
        return self

    @field_validator("std")
    @classmethod
    def _check_std(cls, std: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if std is not None and (not std or min(std) <= 0):
            raise ValueError("each standard deviation must be above 0")
        return std
