"""The training that a plan asks for: its model and data, checked against each other."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from stressmark.core.errors import InputError
from stressmark.core.hashing import digest
from stressmark.core.plurals import counted
from stressmark.core.results import warning
from stressmark.data.corrupted_sets import corrupted_set_around
from stressmark.data.opening import describe_source, open_data
from stressmark.data.selection import Selection
from stressmark.models.spec import ModelSpec
from stressmark.training.detectors import check_detector
from stressmark.training.overlap import Overlap
from stressmark.training.recipe import Recipe
from stressmark.training.settings import TrainingSettings
from stressmark.training.untrained import about_framework, held_back, trainable, with_classes

VERSION = 1


@dataclass(frozen=True)
class Trained:
    """What an evaluation may know of a plan's training: on which samples, how, and from which model it `start`s."""

    members: Selection
    source: str
    recipe: Recipe
    start: ModelSpec


class PlannedTraining:
    """The constructor refuses what cannot be trained. `spec` is the model with the classes that the data has."""

    def __init__(self, settings: TrainingSettings, spec: ModelSpec, *, seed: int, trust_pickle: bool) -> None:
        self.settings, self.seed = settings, seed
        self._refuse_corrupted()
        self.model = trainable(spec, seed, trust_pickle)
        spec = spec.model_copy(update=self.model.implied)
        names, task = self.model.class_names, dict[str, Any](hearing=self.model.hearing, detects=self.model.detects)
        data = open_data(settings.data, seed=seed, class_names=names, name_classes=True, **task)
        if data.frame_rate and not (settings.data.frames and self.model.classifier.viewing):
            raise InputError(
                "A classifier of video is trained from a plan, in which data.frames gives the videos one length and "
                "model.video_input says how the model takes them. Set both."
            )
        self.data = _without_faults(data)
        self.held_out = max(round(settings.validation * len(self.data.rows)), 1) if settings.validation else 0
        self._check_data()
        if (fitted := with_classes(spec, self.model, self.data)) is not spec:
            self.model = trainable(fitted, seed, trust_pickle)
        self.spec, self.findings = fitted, [*self.data.findings, *about_framework(self.model)]
        self._check_model()
        settings.check_fit(self.data.shapes[0], self.data.high - self.data.low, self.model.classifier.module)
        if settings.privacy:
            settings.privacy.noise(len(self.data.rows) - self.held_out, settings.batch_size, settings.epochs)
        self.course = settings.course() | settings.model_dump(include={"validation", "validate_every"})
        self.course |= {"model": self.model.hash, "data": self.data.hash, "seed": seed, "version": VERSION}
        self.key = digest(self.course)
        # Apart from the key, so that a checkpoint that does not record it still resumes.
        self.course["frozen"] = held_back(self.model)

    @property
    def trained(self) -> Trained:
        members = self.data.take(range(self.held_out, len(self.data.rows)))
        return Trained(members, describe_source(self.settings.data), Recipe(**self.settings.recorded()), self.spec)

    def check_apart(self, tested: Iterable[Selection]) -> None:
        """Refuse to evaluate on the training data, and warn of samples that are in both."""
        overlap = Overlap(self.data, describe_source(self.settings.data))
        for data in {data.hash: data for data in tested}.values():
            self.findings += [finding for finding in overlap.check(data) if finding not in self.findings]

    def _refuse_corrupted(self) -> None:
        source = self.settings.data.source
        if isinstance(source, str) and (corrupted := corrupted_set_around(Path(source))):
            raise InputError(
                f"{corrupted} is a corrupted test set. A model that is trained on it would make mCE meaningless. Train "
                "on clean data: give --train, or training.data."
            )

    def _check_model(self) -> None:
        if self.model.detector:
            check_detector(self.model, self.data, self.settings)
            return
        samples = torch.stack(self.data.samples.read(self.data.rows[: 1 if self.data.rate else 3].tolist()))
        with self.model.in_use(torch.device("cpu")):
            self.data.check_classes(self.model.classifier.calibrate(samples))
        if self.model.classifier.gives_labels:
            raise InputError("The model returns labels, so it has no loss to train on. Make it return logits.")

    def _check_data(self) -> None:
        data, where = self.data, describe_source(self.settings.data)
        if data.labels is None and not data.annotations:
            raise InputError(f"{where} has no labels, and training needs them. Give labelled data.")
        if len(shapes := set(data.shapes)) > 1 and not (data.rate or data.annotations):
            raise InputError(
                f"{where} has images of {len(shapes)} sizes, and a batch needs one. Give --size, such as 224."
            )
        if len(data.rows) - self.held_out < 2:
            raise InputError(
                f"{where}: too few samples are left for training. Give more, or a smaller validation share."
            )


def _without_faults(data: Selection) -> Selection:
    if not data.faults:
        return data
    row, fault = next(iter(data.faults.items()))
    message = (
        f"{counted(len(data.faults), 'clip was', 'clips were')} not trained on. For {data.samples.sample_id(row)}, "
        f"{fault}."
    )
    kept = data.take(at for at, row in enumerate(data.rows.tolist()) if row not in data.faults)
    return replace(kept, findings=[*data.findings, warning("unusable_clips", message)])
