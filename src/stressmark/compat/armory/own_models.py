"""Models from a function of Armory's form, and models with the defences that Armory builds into them."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from stressmark.compat.armory.own_parts import as_array, built, channels_last, estimator_of, through, trainer_for
from stressmark.core.errors import InputError
from stressmark.core.memory import probing
from stressmark.core.references import load_reference
from stressmark.core.seeds import seeded_globals
from stressmark.data.opening import open_data
from stressmark.data.spec import DataSpec
from stressmark.models.foreign.keras_backend import is_keras
from stressmark.models.loading import load_model
from stressmark.models.spec import ModelSpec
from stressmark.training.batches import Labelled
from stressmark.training.recipe import Recipe
from stressmark.transforms.defenses import Chain, Defense, build_defense


class Estimated(nn.Module):
    """An estimator's network, between the stages that the estimator puts round it."""

    def __init__(self, estimator: Any, network: nn.Module, takes_channels_last: bool) -> None:
        super().__init__()
        self.network, self.takes_channels_last = network, takes_channels_last
        self.before = [one for one in getattr(estimator, "preprocessing_operations", None) or () if not _is_idle(one)]
        self.after = list(getattr(estimator, "postprocessing_defences", None) or ())
        # The trainer's loss is cross-entropy, so with another one the optimiser is not offered.
        is_usual = isinstance(getattr(estimator, "loss", None), nn.CrossEntropyLoss | nn.NLLLoss)
        self.optimizer = getattr(estimator, "optimizer", None) if is_usual else None

    def forward(self, batch: Tensor) -> Any:
        batch = channels_last(batch).contiguous() if self.takes_channels_last else batch
        for stage in _acting(self.before, self.training):
            batch = through(stage, batch)
        scores = self.network(batch)
        for stage in _acting(self.after, self.training):
            scores = through(stage, scores)
        return scores


def _acting(stages: Sequence[Any], training: bool) -> list[Any]:
    return [stage for stage in stages if getattr(stage, "apply_fit" if training else "apply_predict", True)]


def _is_idle(stage: Any) -> bool:
    is_scaling = type(stage).__name__.startswith("StandardisationMeanStd")
    return is_scaling and not np.any(stage.mean) and bool(np.all(np.asarray(stage.std) == 1))


def model(
    function: str,
    model_kwargs: dict[str, Any],
    wrapper_kwargs: dict[str, Any],
    weights_path: Any = None,
    channels_last: bool = False,
    detects: bool = False,
    explains: bool = False,
) -> Any:
    """`channels_last` says that the data is one of Armory's sets, which reach a model so."""
    build = load_reference(function)
    made = build(weights_path, **model_kwargs) if explains else build(model_kwargs, wrapper_kwargs, weights_path)
    network = network_of(made, function, channels_last=channels_last, detects=detects)
    if isinstance(network, nn.Module):
        network.loads_weights = weights_path is not None  # type: ignore[assignment]
    return network


def network_of(made: Any, function: str, *, channels_last: bool, detects: bool) -> Any:
    """Return what we can run of the estimator that `function` has `made`."""
    network = made if isinstance(made, nn.Module) or is_keras(made) else getattr(made, "model", None)
    if not isinstance(network, nn.Module) and not is_keras(network):
        if not callable(getattr(made, "predict", None)):
            raise InputError(f"{function} returned a {type(made).__name__}. Make it return an estimator or a module.")
        return lambda batch: torch.as_tensor(made.predict(as_array(batch)))
    wrapped = Estimated(made, network, takes_channels_last=True) if isinstance(network, nn.Module) else None
    if wrapped is None or detects or hasattr(network, "vocabulary"):
        if not all(map(_is_idle, getattr(made, "preprocessing_operations", None) or ())):
            raise InputError(f"{function}: this estimator's preprocessing cannot be kept. Move it into the network.")
        if getattr(made, "postprocessing_defences", None):
            raise InputError(f"{function}: this estimator's postprocessing cannot be kept. Move it into the network.")
        return network
    _find_layout(wrapped, getattr(made, "input_shape", None), of_armory=channels_last)
    return wrapped


def _find_layout(wrapped: Estimated, shape: Sequence[int | None] | None, *, of_armory: bool) -> None:
    """Armory never reads the stated shape, and its own models misstate it, so the network is tried."""
    if not shape or len(shape) != 3 or None in shape:
        return
    sides = [int(side or 0) for side in shape]
    stated_first = sides[0] < sides[2]
    probe, was_training = torch.zeros(2, *(sides if stated_first else (sides[2], *sides[:2]))), wrapped.network.training
    usual = of_armory or not stated_first
    wrapped.eval()
    for wrapped.takes_channels_last in (usual, not usual):
        with probing(), torch.no_grad():
            wrapped(probe.to(next(wrapped.parameters(), probe).device))
            break
    else:
        wrapped.takes_channels_last = usual
    wrapped.train(was_training)


class Surrounded(nn.Module):
    def __init__(
        self, spec: ModelSpec, fitting: list[Any], predicting: list[Any], after: dict[str, Any] | None
    ) -> None:
        super().__init__()
        model = load_model(spec)
        classifier, self.loads_weights = model.classifier, all(one.code != "no_weights" for one in model.findings)
        self.preprocessing, self.network = classifier.preprocessing, classifier.module
        self.chains = {True: fitting, False: predicting}
        self.after = [built(after["defense"], after.get("args"), after.get("kwargs"))] if after else []
        self.optimizer = getattr(self.network, "optimizer", None)
        self.sample_rate = getattr(self.network, "sample_rate", None)

    def forward(self, batch: Tensor) -> Any:
        if chain := self.chains[self.training]:
            batch = _defense(json.dumps(chain), batch.shape[1:], batch.device, self.sample_rate)(batch)
        scores = self.network(self.preprocessing(batch))
        for stage in _acting(self.after, self.training):
            scores = through(stage, scores)
        return scores


@lru_cache(maxsize=8)
def _defense(chain: str, shape: torch.Size, device: torch.device, rate: int | None) -> Defense:
    with seeded_globals(0, "stages"):
        stages, probe = TypeAdapter(Chain).validate_json(chain), torch.rand(1, *shape, device=device)
        return build_defense(stages, probe, -1 if rate else 0, 1, rate)


def surrounded(
    model: dict[str, Any],
    fitting: Sequence[Any] = (),
    predicting: Sequence[Any] = (),
    after: dict[str, Any] | None = None,
) -> Surrounded:
    """Put stages before a classifier, in training and in testing, and a postprocessor `after` it."""
    return Surrounded(ModelSpec.model_validate(model), [*fitting], [*predicting], after)


def trained(
    model: dict[str, Any],
    trainer: dict[str, Any],
    data: dict[str, Any],
    recipe: dict[str, Any],
    fit_kwargs: dict[str, Any],
) -> nn.Module:
    """Have one of ART's kind of trainer fit the model. Its work cannot be cached, so it runs at each load."""
    module = surrounded(model)
    examples = Labelled.read(open_data(DataSpec.model_validate(data), seed=0, class_names=None, name_classes=True))
    inputs, labels = examples.batch(torch.arange(len(examples)), torch.device("cpu"))
    with torch.no_grad():
        classes = module.eval()(inputs[:2]).shape[1]
    own = recipe["optimizer"] == "own"
    optimizer = module.optimizer if own else Recipe.model_validate(recipe).optimizer_for(module.parameters())
    for group in () if own else optimizer.param_groups:  # type: ignore[union-attr]
        group["lr"] = recipe["learning_rate"]
    estimator = estimator_of(module, inputs[:1], classes, (examples.low, examples.high), optimizer=optimizer)
    fitter = trainer_for(estimator, trainer["defense"], trainer.get("kwargs", {}))
    with torch.enable_grad():
        fitter.fit(as_array(inputs), np.eye(classes, dtype=np.float32)[labels], **fit_kwargs)
    module.optimizer, module.loads_weights = None, True
    return module
