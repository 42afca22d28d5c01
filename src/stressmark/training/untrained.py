"""The model that a training starts from: one that can be trained, with the classes that the data has."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from stressmark.core.errors import InputError
from stressmark.core.hashing import digest
from stressmark.core.references import is_reference
from stressmark.core.registry import MODELS
from stressmark.core.results import Finding, note
from stressmark.core.seeds import seeded_globals
from stressmark.data.selection import Selection
from stressmark.models.fingerprint import fingerprint
from stressmark.models.foreign.keras_model import KerasModel
from stressmark.models.foreign.onnx_model import OnnxModel
from stressmark.models.foreign.onnx_training import TrainableOnnx
from stressmark.models.hubs.loading import HUBS
from stressmark.models.loading import Model, load_model
from stressmark.models.spec import ModelSpec


def trainable(spec: ModelSpec, seed: int, trust_pickle: bool) -> Model:
    model = load_model(spec, seed=seed, trust_pickle=trust_pickle)
    module = model.classifier.module
    if model.task:
        raise InputError("The trainer is for classifiers and detectors, and not for a task of your own.")
    if model.recogniser:
        raise InputError(f"{model.description} transcribes, and the trainer is for classifiers and detectors.")
    if not model.own:
        raise InputError("Training would change this model, which is yours. Give the function or class that builds it.")
    if _is_exported(module):
        raise InputError(f"{model.description}: an exported program cannot be trained. Give the code that builds it.")
    if isinstance(module, KerasModel):
        module.open()
    elif isinstance(module, OnnxModel):
        if model.detector or model.tracker:
            raise InputError(f"{model.description}: an ONNX graph holds no loss for boxes. Give the torch model.")
        with seeded_globals(seed, "model"):
            module = model.classifier.module = TrainableOnnx(module.graph)
    if not any(weight.requires_grad for weight in module.parameters()):
        raise InputError(f"{model.description} has no weights to train. Give a torch.nn.Module that has.")
    return model


def _is_exported(module: nn.Module) -> bool:
    """The export fixed its mode, and put a refusal in the place of `train`."""
    return any(isinstance(part, torch.fx.GraphModule) and "train" in vars(part) for part in module.modules())


def about_framework(model: Model) -> Iterator[Finding]:
    """Say how the training of another framework's model differs from the one that its owner knows."""
    if isinstance(module := model.classifier.module, TrainableOnnx):
        trained = sum(one.numel() for one in module.tensors().values())
        message = (
            "The ONNX graph is trained in a conversion to torch that agrees with onnxruntime. All its layers' "
            f"{trained:,} values are trained, fixed filters included. It has no dropout, and no batch norm that the "
            "export folded away, so it may learn otherwise than the model that it came from."
        )
        yield note("onnx_as_exported", message)
    if isinstance(module, KerasModel):
        message = (
            "The Keras model is trained by the recipe, on cross-entropy. Its compiled optimiser and loss, and its "
            "layers' regularisers and constraints, are not used."
        )
        yield note("keras_by_recipe", message)


def comes_with_weights(spec: ModelSpec) -> bool:
    """Say whether a file or a hub gives the starting weights. Only code builds a model that is surely untrained."""
    if spec.weights or not isinstance(spec.source, str):
        return bool(spec.weights)
    scheme = spec.source.partition(":")[0]
    return scheme in HUBS or not (scheme == "builtin" or is_reference(spec.source))


def about_start(spec: ModelSpec) -> Iterator[Finding]:
    if comes_with_weights(spec):
        message = (
            "Every victim starts from the given weights. If those are trained already, the figures are for "
            "fine-tuning, and a model that is trained from nothing may take a poison more readily."
        )
        yield note("victims_fine_tuned", message)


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
        changes["class_names"] = tuple(data.class_names.first(count))
    return spec.model_copy(update=changes) if changes else spec


def held_back(model: Model) -> str:
    """Return a digest of the weights that are frozen or have hooks on their gradients, which the model's hash lacks."""
    unusual = {
        name: [weight.requires_grad, fingerprint([*(weight._backward_hooks or {}).values()])[0]]
        for name, weight in model.classifier.module.named_parameters()
        if weight._backward_hooks or not weight.requires_grad
    }
    return digest(unusual) if unusual else ""
