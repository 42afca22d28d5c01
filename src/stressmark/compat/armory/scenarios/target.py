"""A scenario's model, in the form that Armory's code expects, and in the form that our attacks and trainer take."""

import importlib.util
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stressmark.compat.armory.own_models import network_of
from stressmark.compat.armory.own_parts import estimator_of
from stressmark.compat.armory.scenarios.batches import as_labelled, as_samples
from stressmark.compat.armory.scenarios.reading import Reading
from stressmark.compat.armory.tracks import as_labels
from stressmark.core.errors import InputError
from stressmark.core.probes import get_hub
from stressmark.core.tracks import Tracks
from stressmark.data.opening import open_data
from stressmark.data.selection import Selection
from stressmark.data.spec import DataSpec
from stressmark.evaluations.base import Context
from stressmark.evaluations.clean import Defended
from stressmark.evaluations.evasion.evaluation import Evasion
from stressmark.evaluations.replaying import as_dict
from stressmark.evaluations.subject import Subject
from stressmark.models.loading import Model, load_model
from stressmark.models.spec import ModelSpec
from stressmark.runner.staging import choose_hardware, subject_for
from stressmark.training.batches import Labelled
from stressmark.training.learners import Learner
from stressmark.training.recipe import Recipe
from stressmark.transforms.defenses import Defense


class Fronted(nn.Module):
    def __init__(self, front: Defense | None, model: nn.Module) -> None:
        super().__init__()
        self.front, self.network = front, model

    def forward(self, batch: Tensor) -> Any:
        return self.network(self.front(batch) if self.front and not self.training else batch)


class Target:
    """`chain` has the stages of a defence and of a channel, which come before the model."""

    def __init__(self, reading: Reading, spec: ModelSpec, chain: Sequence[Any], seed: int, trust_pickle: bool) -> None:
        self.reading, self.spec, self.chain, self.seed, self.trust_pickle = reading, spec, chain, seed, trust_pickle
        self.hardware = choose_hardware(reading.plan.device)
        self.loaded: Model = load_model(spec, seed=seed, trust_pickle=trust_pickle)

    @staticmethod
    def spec_of(estimator: Any, name: str, like: ModelSpec | None) -> ModelSpec:
        """Return the spec of an estimator that the user's code has made."""
        outputs = like.outputs if like else "auto"
        network = network_of(estimator, name, channels_last=True, detects=outputs in ("boxes", "track"))
        return ModelSpec(source=network, outputs=outputs)

    def of(self, estimator: Any) -> "Target":
        """Return the target of what the scenario has put in this model's place."""
        outputs = "boxes" if self.loaded.detector else "track" if self.loaded.follows else self.spec.outputs
        spec = Target.spec_of(estimator, "self.model", self.spec.model_copy(update={"outputs": outputs}))
        return Target(self.reading, spec, (), self.seed, self.trust_pickle)

    @property
    def fresh(self) -> ModelSpec:
        """The spec from which another model of the config's kind is built."""
        return self.spec if isinstance(self.spec.source, str) else self.reading.plan.model or self.spec

    def open(self, spec: DataSpec) -> Selection:
        model, seed = self.loaded, self.reading.plan.seed
        task: dict[str, Any] = {"hearing": model.hearing, "detects": model.detects, "follows": model.follows}
        return open_data(spec, seed=seed, class_names=model.class_names, **task)

    def labels_of(self, tracks: Tracks) -> Any:
        coco_format = bool(self.reading.config.dataset.values.get("coco_format"))
        return as_labels(tracks, single=self.loaded.follows, coco_format=coco_format)

    def context(self, data: Selection, seed: int) -> Context:
        assert self.reading.plan.data is not None
        return Context(self.subject, data, seed, "all", self.fresh, self.reading.plan.data)

    def evasion(self, settings: Any, data: Selection) -> Any:
        """Return the built-in evaluation of this model on `data`."""
        settings = settings if self.chain else settings.model_copy(update={"defense": (), "channel": None})
        context = Context(self.subject, data, self.seed, "all", self.spec, self.reading.plan.data_for(settings))
        with get_hub().listening(()):
            return Evasion.for_model(settings, context)

    @cached_property
    def tested(self) -> Selection:
        assert self.reading.plan.data is not None
        return self.open(self.reading.plan.data)

    @cached_property
    def subject(self) -> Subject:
        with get_hub().listening(()):
            return subject_for(self.loaded, self.tested, self.hardware, self.seed, self.trust_pickle)

    @cached_property
    def front(self) -> Defense | None:
        return Defended.of(self.subject, self.chain, 2).front(self.subject)

    def estimator(self, recipe: Recipe | None) -> Any:
        """Return one of ART's classifiers where ART is installed, and else an object with `predict`."""
        like, module = self.subject.some_samples(), self.loaded.classifier.to(self.hardware.device).eval()
        if self.loaded.detector or self.loaded.recogniser:
            return Predictor(self)
        weights, more = [one for one in module.parameters() if one.requires_grad], {}
        if recipe and weights:
            own = getattr(module.module, "optimizer", None) if recipe.optimizer == "own" else None
            more["optimizer"] = own or recipe.optimizer_for(weights)
            for group in () if own else more["optimizer"].param_groups:
                group["lr"] = recipe.rate_at(0, 0.0, None)
        bounds = self.tested.low, self.tested.high
        made = estimator_of(Fronted(self.front, module).eval(), like, self.subject.classes, bounds, **more)
        if recipe and not importlib.util.find_spec("art"):

            def fit(x: Any, y: Any, batch_size: int = 128, nb_epochs: int = 10, **_: Any) -> None:
                own = recipe.model_copy(update={"batch_size": batch_size, "epochs": nb_epochs})
                self.fit(as_labelled([(x, y)], self.tested), own)

            made.fit = fit
        return made

    def fit(self, examples: Labelled, recipe: Recipe) -> None:
        learner, device = Learner(self.loaded), self.hardware.device
        learner.check_fit(recipe, tuple(examples.inputs.shape[1:]), examples.high - examples.low)
        with torch.enable_grad():
            learner.fit(examples, recipe, self.seed, device)
        self.loaded.classifier.to(device)


class Predictor:
    """A recogniser gives an array of texts, and a detector a dict of boxes, labels and scores for each image."""

    def __init__(self, target: Target) -> None:
        self.target, self.model = target, target.loaded.classifier.module

    def predict(self, x: Any, **_: Any) -> Any:
        target, loaded = self.target, self.target.loaded
        with torch.no_grad():
            samples = [one.to(target.hardware.device) for one in as_samples(x)]
            shown = [target.front(one[None])[0] if target.front else one for one in samples]
            if loaded.recogniser:
                return np.array([loaded.recogniser.transcribe(one).text for one in shown])
            if loaded.detector is None:
                raise InputError("The model neither transcribes nor detects.")
            return [as_dict(one, predicted=True) for one in loaded.detector.detect(shown)]
