"""Models from Python: live objects, `file.py:factory`, `package.module:factory` and `builtin:NAME`."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from stressmark.core.errors import InputError, describe
from stressmark.core.maite import follows_maite
from stressmark.core.references import importable, load_reference, reference_file
from stressmark.core.registry import MODELS
from stressmark.core.results import Finding, note, warning
from stressmark.models.foreign.keras_backend import is_keras, keras_on_torch
from stressmark.models.foreign.keras_model import KerasModel
from stressmark.models.from_maite import from_maite
from stressmark.models.function import Function
from stressmark.models.hubs.heads import classes_from
from stressmark.models.local_imports import Neighbours, digest_sources
from stressmark.models.reach import module_file, reachable
from stressmark.models.source import Source
from stressmark.models.spec import ModelSpec, keeps_track
from stressmark.models.viewing import Viewing
from stressmark.models.weights import Checkpoint


def from_live(spec: ModelSpec) -> Source:
    name = f"live {getattr(spec.source, '__name__', type(spec.source).__name__)}"
    if not isinstance(spec.source, nn.Module) and _is_factory(spec.source, spec.args):
        return _built(spec.source, spec, name)
    if spec.weights is not None or spec.args:
        raise InputError(
            f"model.{'weights' if spec.weights else 'args'} cannot be applied to a {name}, which is used as it is and "
            "never changed. Load the weights yourself, or pass the class or function that builds the model."
        )
    source = _wrapped(spec.source, name, spec)
    source.own = False
    parts = [] if is_keras(spec.source) else reachable(source.module)  # Keras is told its mode on each call.
    if any(getattr(part, "training", False) for part in parts if isinstance(part, nn.Module)):
        message = "The model came in train mode. It is evaluated in eval mode, and handed back as it came."
        source.findings.append(note("train_mode", message))
    return source


def from_builtin(spec: ModelSpec, checkpoint: Checkpoint | None) -> Source:
    build = MODELS.get(spec.source.partition(":")[2])
    if checkpoint and "classes" not in spec.args and (classes := classes_in(checkpoint, build)):
        spec = spec.model_copy(update={"args": spec.args | {"classes": classes}})
    source = _built(build, spec, spec.source)
    if isinstance(viewing := getattr(source.module, "viewing", None), Viewing):
        source.viewing, source.geometry = viewing, getattr(source.module, "geometry", None)
    return source


def classes_in(checkpoint: Checkpoint, build: Callable[..., nn.Module]) -> int | None:
    """Return for how many classes the checkpoint has the last layer of one of our own architectures."""
    if not build.__module__.startswith("stressmark.") or "classes" not in inspect.signature(build).parameters:
        return None
    return classes_from(checkpoint, lambda count: build(classes=count))


def from_reference(spec: ModelSpec) -> Source:
    file = reference_file(spec.source)
    neighbours = Neighbours(file.parent) if file else None
    with neighbours.importable() if neighbours else importable(Path.cwd()), keras_on_torch():
        found = load_reference(spec.source)
        # A module object in a file is built anew by each load. One in a package is shared, and must not take weights.
        is_built = isinstance(found, nn.Module) or is_keras(found) or (keeps_track(found) and not callable(found))
        is_built |= follows_maite(found) and not isinstance(found, type)
        if is_built and not spec.args and (file or spec.weights is None):
            source = _wrapped(found, spec.source, spec)
            source.findings, source.own = _unless_weights(spec), bool(file)
        elif callable(found) and not isinstance(found, nn.Module):
            source = _built(found, spec, spec.source)
        else:
            raise InputError(
                f"{spec.source} is a {type(found).__name__} object. Name the function or class that builds the model."
            )
        code = file or module_file(sys.modules.get(spec.source.rpartition(":")[0]))
        source.identity += digest_sources(code) if code and code.is_file() else []
    source.neighbours = neighbours
    return source


def _is_factory(candidate: Callable[..., Any], args: dict[str, Any]) -> bool:
    """Tell a factory, which can be called with `args` alone, from a model, which needs an input."""
    if isinstance(candidate, type):
        return True
    try:
        signature = inspect.signature(candidate)
        signature.bind(**args)
    except (TypeError, ValueError):
        return False
    # A wrapper that takes *args says nothing of what it needs, and is most often a decorated forward.
    return all(parameter.kind != parameter.VAR_POSITIONAL for parameter in signature.parameters.values())


def _built(factory: Callable[..., Any], spec: ModelSpec, description: str) -> Source:
    try:
        with keras_on_torch():
            built = factory(**spec.args)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{description}: building the model failed with {describe(error)}. "
            "Mend that, or give the arguments that it needs in model.args."
        ) from error
    if not (callable(built) or keeps_track(built)) or isinstance(built, type):
        raise InputError(f"{description} returned a {type(built).__name__}. Make it return a torch or Keras model.")
    source = _wrapped(built, description, spec)
    source.findings += [] if getattr(built, "loads_weights", False) is True else _unless_weights(spec)
    return source


def _wrapped(model: Any, description: str, spec: ModelSpec) -> Source:
    if is_keras(model):
        return Source(KerasModel(model, description, spec.output_key), description)
    if follows_maite(model):
        return from_maite(model, description, spec)
    if isinstance(model, nn.Module):
        return Source(model, description)
    return Source(Function(model), description, reusable=False)


def _unless_weights(spec: ModelSpec) -> list[Finding]:
    if spec.weights is not None:
        return []
    message = "No weights were given. Unless the model's code loads its own, it is untrained: pass --weights FILE."
    return [warning("no_weights", message)]
