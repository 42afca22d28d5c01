"""The model under test, on its device, in this process or in a worker."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stressmark.attacks.lanes import Lanes
from stressmark.core.errors import InputError
from stressmark.core.heap import keeping_freed_memory
from stressmark.core.memory import is_out_of_memory
from stressmark.core.probes import get_hub
from stressmark.core.seeds import seeded_globals
from stressmark.core.threads import using_threads
from stressmark.models.behaviour import Behaviour, observe
from stressmark.models.detection import detecting
from stressmark.models.loading import Model, load_model
from stressmark.models.own_task import Tasked
from stressmark.models.prepared.engine import Engine, choose_batch_size, prepared_engine
from stressmark.models.prepared.packed_layers import PackedLayers, pack_layers
from stressmark.models.prepared.preparing import Preparation
from stressmark.models.spec import ModelSpec
from stressmark.models.tracking import tracking


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    threads: int
    batch_size: int | None = None


@dataclass(frozen=True)
class Setup:
    """What a process needs beside the model to reach the same state. `samples` are the first few that were drawn."""

    samples: list[NDArray[np.float32]]
    low: float
    high: float
    hardware: Hardware
    labelled_classes: int = 0
    seed: int = 0
    trust_pickle: bool = False
    rate: int | None = None
    ranges: tuple[tuple[float, float], ...] | None = None
    # For a task of the user's own, that of each of the samples.
    truth: tuple[NDArray[Any], ...] = ()


@dataclass(frozen=True)
class Companion:
    """A second model, such as a surrogate. Each process loads it once, and knows it again by `name`."""

    name: str
    spec: ModelSpec

    @staticmethod
    def of(spec: ModelSpec) -> "Companion":
        return Companion(str(id(spec)), spec)


class Subject:
    """`deadline` is the `time.time()` by which the unit that is running should end."""

    lanes: Lanes
    behaviour: Behaviour
    original: Engine
    classes: int
    deadline = math.inf

    def __init__(self, model: Model, setup: Setup) -> None:
        self.model, self.setup, self.device = model, setup, setup.hardware.device
        self.given_setup = setup
        self._prepared: Engine | None = None
        self._packed: PackedLayers | None = None
        self._companions: dict[str, Subject] = {}
        try:
            self._observe()
        except Exception as error:
            if is_out_of_memory(error):
                raise InputError(
                    "Memory ran out as the model was tried on a few samples. Free some, or give a smaller --size or "
                    "another --device."
                ) from error
            raise
        self.chosen_batch_size = self.original.batch_size

    def _observe(self) -> None:
        model, setup = self.model, self.setup
        with self.in_use():
            alike = self.some_samples()
            if model.recogniser:
                self.classes, self.behaviour = 0, model.recogniser.observe(alike[0])
                self.original = Engine(model.classifier, setup.hardware.batch_size or 1)
                return
            if model.tracker:
                self.classes, self.behaviour = 0, tracking.observe(model.tracker, alike[0])
                self.original = Engine(model.classifier, setup.hardware.batch_size or tracking.frames_at_once(alike[0]))
                return
            if model.detector:
                self.classes, samples = model.detector.classes.count or 0, self._samples()
                self.behaviour = detecting.observe(model.detector, samples)
                fitting = min(detecting.images_at_once(model.detector, one) for one in samples)
                self.original = Engine(model.classifier, setup.hardware.batch_size or fitting)
                return
            is_cut = False
            if alike.ndim == 5:
                length = model.classifier.find_viewing(alike[0]).telling_frames
                self.setup = replace(setup, samples=[sample[:length] for sample in setup.samples])
                is_cut, alike = any(len(sample) > (length or math.inf) for sample in setup.samples), self.some_samples()
            if isinstance(model.classifier, Tasked):
                self.classes = model.classifier.try_on(alike, self._some_truth())
            else:
                self.classes = model.classifier.calibrate(alike, setup.labelled_classes)
            self.behaviour = observe(model.classifier, alike, setup.low, setup.high)
            if model.task:  # A bypass finds its way round a cut by the classes that come out.
                self.behaviour = replace(self.behaviour, bypassable=False)
            # The pieces of one video fill a batch.
            batch_size = setup.hardware.batch_size or (1 if is_cut else choose_batch_size(model.classifier, alike[0]))
            self.original = Engine(model.classifier, batch_size, differentiable=self.behaviour.differentiable)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Borrow the model and the cores. Both, and the global random state, are as before afterwards."""
        self.lanes = Lanes(self.setup.hardware.threads)
        try:
            with (
                using_threads(self.setup.hardware.threads),
                torch.inference_mode(False),
                torch.autocast(self.device.type, enabled=False),
                # Other libraries, such as ART, put their tensors on the current GPU.
                torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext(),
                self.model.in_use(self.device),
                seeded_globals(0, "subject"),
                keeping_freed_memory(),
                closing(self.lanes),
            ):
                yield
        finally:
            self._prepared = self._packed = None

    def use_batch_size(self, size: int) -> None:
        """Take smaller batches than were chosen, for want of memory, or go back to larger ones."""
        self.original = replace(self.original, batch_size=min(size, self.chosen_batch_size))
        self._prepared = self._prepared and replace(self._prepared, batch_size=self.original.batch_size)
        for other in self._companions.values():
            other.use_batch_size(size if size < self.chosen_batch_size else other.chosen_batch_size)

    def prepared(self) -> Engine:
        if get_hub().hears_model():
            return self.unprepared("a meter listens to it")
        if self._prepared is None:
            if self.behaviour.random or self.behaviour.draws or self.behaviour.batch_dependent:
                self._prepared = self.unprepared("it is random, or its outputs depend on the batch")
            elif not self.behaviour.differentiable:
                self._prepared = self.unprepared("it has no gradient")
            else:
                self._prepared = prepared_engine(self.original, self._samples())
        return self._prepared

    def packed_layers(self) -> PackedLayers:
        """Return what a recogniser or a detector is attacked through, as a classifier is through its prepared copy."""
        if get_hub().hears_model():
            return PackedLayers()
        recogniser, detector = self.model.recogniser, self.model.detector
        slope = recogniser.slope if recogniser else partial(detecting.slope, detector) if detector else None
        if self._packed is None and slope and self.behaviour.differentiable and not self.behaviour.random:
            self._packed = pack_layers(self.model.classifier.module, partial(slope, self._samples()[0]))
        return self._packed or PackedLayers()

    def unprepared(self, reason: str) -> Engine:
        return replace(self.original, preparation=Preparation(dropped={"traced": reason}))

    def companion(self, other: Companion) -> "Subject":
        """Return another model on the same samples and hardware."""
        if other.spec.task:
            raise InputError("Only the model under test can have a task of your own. Leave the other's task out.")
        if other.name not in self._companions:
            model = load_model(other.spec, seed=self.setup.seed, trust_pickle=self.setup.trust_pickle)
            self._companions[other.name] = Subject(model, self.given_setup)
        return self._companions[other.name]

    @contextmanager
    def beside(self, other: Companion | None) -> Iterator["Subject"]:
        """Borrow another model too, and yield it. Without one, yield this."""
        subject = self.companion(other) if other else self
        with subject.model.in_use(self.device) if other else nullcontext():
            yield subject

    def some_samples(self) -> torch.Tensor:
        samples = self._samples()
        return torch.stack([sample for sample in samples if sample.shape == samples[0].shape])

    def _some_truth(self) -> torch.Tensor:
        pairs = zip(self.setup.samples, self.setup.truth, strict=True)
        truth = np.stack([one for sample, one in pairs if sample.shape == self.setup.samples[0].shape])
        return torch.from_numpy(truth).to(self.device)

    def _samples(self) -> list[torch.Tensor]:
        return [torch.from_numpy(sample).to(self.device) for sample in self.setup.samples]
