"""The training that a plan asks for: checked first, and then run or resumed in a run folder."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from stressmark.core.errors import InputError, describe, listed
from stressmark.core.hashing import digest
from stressmark.core.memory import about_halving
from stressmark.core.plurals import counted
from stressmark.core.progress import ProgressBar
from stressmark.core.results import Cost, Finding, Training
from stressmark.core.threads import using_threads
from stressmark.data.corrupted_sets import corrupted_set_around
from stressmark.data.opening import describe_source, open_data
from stressmark.data.selection import Selection
from stressmark.data.source import note, warning
from stressmark.models.spec import ModelSpec
from stressmark.training.batches import Labelled
from stressmark.training.checkpoints import read_checkpoint, restore, save_checkpoint, save_weights
from stressmark.training.detectors import Annotated, check_detector, trainer_for
from stressmark.training.differential import about_promise
from stressmark.training.files import TrainingFiles
from stressmark.training.overlap import Overlap
from stressmark.training.recipe import Recipe
from stressmark.training.settings import TrainingSettings
from stressmark.training.trainer import DivergedError, Trainer
from stressmark.training.untrained import about_keras, trainable, with_classes

VERSION = 1


@dataclass(frozen=True)
class Trained:
    """What an evaluation may know of a plan's training: on which samples, how, and from which model it `start`s."""

    members: Selection
    source: str
    recipe: Recipe
    start: ModelSpec


class TrainingJob:
    """The constructor refuses what cannot be trained. `spec` is the model with the classes that the data has."""

    def __init__(
        self, settings: TrainingSettings, spec: ModelSpec, folder: Path, *, seed: int, trust_pickle: bool
    ) -> None:
        self.settings, self.seed, self.files = settings, seed, TrainingFiles(settings, folder, spec.weights)
        self.best, self.checkpoint = self.files.best, self.files.checkpoint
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
        self.spec, self.findings = fitted, [*self.data.findings, *about_keras(self.model)]
        self._check_model()
        settings.check_fit(self.data.shapes[0], self.data.high - self.data.low, self.model.classifier.module)
        if settings.privacy:
            settings.privacy.noise(len(self.data.rows) - self.held_out, settings.batch_size, settings.epochs)
        self.course = settings.course() | settings.model_dump(include={"validation", "validate_every"})
        self.course |= {"model": self.model.hash, "data": self.data.hash, "seed": seed, "version": VERSION}
        self.key = digest(self.course)

    @property
    def trained(self) -> Trained:
        members = self.data.take(range(self.held_out, len(self.data.rows)))
        return Trained(members, describe_source(self.settings.data), Recipe(**self.settings.recorded()), self.spec)

    def best_model(self) -> ModelSpec:
        return self.spec.model_copy(update={"weights": self.best})

    def check_apart(self, tested: Iterable[Selection]) -> None:
        """Refuse to evaluate on the training data, and warn of samples that are in both."""
        overlap = Overlap(self.data, describe_source(self.settings.data))
        for data in {data.hash: data for data in tested}.values():
            self.findings += [finding for finding in overlap.check(data) if finding not in self.findings]

    def run(self, device: torch.device, threads: int, progress: ProgressBar) -> Training:
        started = time.perf_counter()
        with using_threads(threads), self.model.importable(), torch.inference_mode(False):
            trainer = self._trainer(device)
            done, count = len(trainer.history), len(trainer.examples)
            with progress("training", (self.settings.epochs - done) * count, done * count) as advance:
                failure = self._go_on(trainer, advance)
        return self._recorded(trainer, failure, done, time.perf_counter() - started)

    def _trainer(self, device: torch.device) -> Trainer:
        # The rows are in a seeded order already, so the first of them are a random split.
        everything = Annotated.of(self.data) if self.model.detector else Labelled.read(self.data)
        validation, examples = everything.part(slice(self.held_out)), everything.part(slice(self.held_out, None))
        trainer = trainer_for(
            self.model, examples, self.settings, seed=self.seed, device=device, validation=validation or None
        )
        saved = read_checkpoint(self.checkpoint)
        if not (reason := self._why_anew(saved.record if saved else None)):
            assert saved is not None
            restore(trainer, saved)
            self._save_best(trainer)
        elif aside := self.files.set_aside():
            message = f"Training began anew, since {reason}. The earlier files are now in {aside}."
            self.findings.append(note("trained_anew", message))
        self.files.claim(self.key)
        return trainer

    def _why_anew(self, record: dict[str, Any] | None) -> str | None:
        """Say why training cannot go on from the checkpoint that has this record."""
        if record is None:
            return f"the checkpoint was {'damaged' if self.checkpoint.exists() else 'missing'}"
        if "history" not in record:
            return f"{self.checkpoint.name} held only weights, and not a training's state"
        if record["key"] != self.key:
            before = record.get("course", self.course)
            changed = [key for key, value in self.course.items() if before.get(key, value) != value]
            return f"{listed(changed) or 'the version'} changed"
        if len(record["history"]) > self.settings.epochs:
            return f"the checkpoint was after epoch {len(record['history'])} already"
        return None if self.model.reusable else "a change to this model's code could not be ruled out"

    def _go_on(self, trainer: Trainer, advance: Callable[[int], None]) -> Finding | None:
        for epoch in range(len(trainer.history) + 1, self.settings.epochs + 1):
            try:
                trainer.run_epoch(
                    advance, validate=epoch % self.settings.validate_every == 0 or epoch == self.settings.epochs
                )
            except Exception as error:
                diverged = isinstance(error, DivergedError)
                cause = str(error) if diverged else f"Training failed in epoch {epoch} with {describe(error)}."
                kept = f" The state after epoch {epoch - 1} is kept in {self.checkpoint}." if epoch > 1 else ""
                return Finding(level="error", code="diverged" if diverged else "failed", message=cause + kept)
            save_checkpoint(self.checkpoint, trainer, self._record(trainer) | {"epoch": epoch})
            if trainer.best_epoch == epoch:
                self._save_best(trainer)
        return None

    def _save_best(self, trainer: Trainer) -> None:
        save_weights(self.best, trainer.best, self._record(trainer) | {"epoch": trainer.best_epoch})

    def _record(self, trainer: Trainer) -> dict[str, Any]:
        model = self.spec.recorded()
        names = self.model.class_names and self.model.class_names.aliases
        return {
            "key": self.key,
            "course": self.course,
            "model": {key: model[key] for key in ("source", "args", "mean", "std")},
            "class_names": names,
            "recipe": self.settings.recorded(),
            "samples": {"trained": len(trainer.examples), "held_out": self.held_out},
            # Of all epochs, since the choice of the best one depends on them all.
            "privacy": trainer.private and trainer.private.spent(self.settings.epochs),
        }

    def _recorded(self, trainer: Trainer, failure: Finding | None, done: int, seconds: float) -> Training:
        data, findings = self.data, [*filter(None, [failure]), *self.findings]
        if len(data.rows) + len(data.faults) < len(data.pool):
            message = (
                f"A limit left only {len(data.rows):,} of the {counted(len(data.pool), 'sample')} for training and "
                "validation."
            )
            findings.append(warning("training_limited", message))
        findings += [about_halving(trainer.at_once)] if trainer.at_once else []
        if not self.held_out:
            findings.append(note("no_validation", "Nothing was held out for validation, so the last epoch was taken."))
        if idle := self.settings.idle_cuts():
            message = f"{idle} had no effect on the learning rate: training ends with epoch {self.settings.epochs}."
            findings.append(note("setting_ignored", message))
        if privacy := self.settings.privacy:
            findings += about_promise(privacy, len(trainer.examples), pretrained=bool(self.spec.weights))
        return Training(
            status="failed" if failure else "done",
            reused=done == self.settings.epochs,
            settings=self.settings.model_dump(mode="json", exclude={"data"}),
            data={"source": describe_source(self.settings.data), "hash": data.hash, "size": len(data.samples)},
            samples=len(trainer.examples),
            validation_samples=self.held_out,
            precision=str(trainer.precision).removeprefix("torch."),
            measure=trainer.measure,
            epochs=trainer.history,
            best_epoch=trainer.best_epoch or None,
            privacy=trainer.private and trainer.private.spent(len(trainer.history)),
            cost=trainer.cost + Cost(seconds=round(seconds, 3)),
            findings=findings,
        )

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
