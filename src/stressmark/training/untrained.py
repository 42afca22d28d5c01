"""The model that a training starts from: one that can be trained, with the classes that the data has."""

import inspect
from collections.abc import Iterator
from typing import Any

from stressmark.core.errors import InputError
from stressmark.core.registry import MODELS
from stressmark.core.results import Finding
from stressmark.data.selection import Selection
from stressmark.data.source import note
from stressmark.models.foreign.adapter import Adapter
from stressmark.models.foreign.keras_model import KerasModel
from stressmark.models.loading import Model, load_model
from stressmark.models.spec import ModelSpec


def trainable(spec: ModelSpec, seed: int, trust_pickle: bool) -> Model:
    model = load_model(spec, seed=seed, trust_pickle=trust_pickle)
    module = model.classifier.module
    if isinstance(module, Adapter) and not isinstance(module, KerasModel):
        raise InputError(f"{model.description}: an ONNX model cannot be trained. Give the torch or Keras model.")
    if model.task:
        raise InputError("The trainer is for classifiers and detectors, and not for a task of your own.")
    if model.recogniser:
        raise InputError(f"{model.description} transcribes, and the trainer is for classifiers and detectors.")
    if not model.own:
        raise InputError("Training would change this model, which is yours. Give the function or class that builds it.")
    if isinstance(module, KerasModel):
        module.open()
    if not any(weight.requires_grad for weight in module.parameters()):
        raise InputError(f"{model.description} has no weights to train. Give a torch.nn.Module that has.")
    return model


def about_keras(model: Model) -> Iterator[Finding]:
    if isinstance(model.classifier.module, KerasModel):
        message = (
            "The Keras model is trained by the recipe, on cross-entropy. Its compiled optimiser and loss, and its "
            "layers' regularisers and constraints, are not used."
        )
        yield note("keras_by_recipe", message)


def takes_classes(spec: ModelSpec) -> bool:
    scheme, _, name = spec.source.partition(":") if isinstance(spec.source, str) else ("", "", "")
    return scheme == "builtin" and "classes" in inspect.signature(MODELS.get(name)).parameters


def with_classes(spec: ModelSpec, model: Model, data: Selection) -> ModelSpec:
    """Give a built-in architecture as many outputs as the data has classes, and the model the names that it lacks."""
    highest, changes = data.label_span.highest if data.label_span else 0, dict[str, Any]()
    count = len(data.class_names) if data.class_names else max(highest + 1, 2)
    if takes_classes(spec) and not spec.weights and "classes" not in spec.args:
        changes["args"] = spec.args | {"classes": count}
    if data.class_names and not model.class_names and data.named_by_us:
        changes["class_names"] = tuple(data.class_names.name(label) for label in range(count))
    return spec.model_copy(update=changes) if changes else spec
