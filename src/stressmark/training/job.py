"""Running or resuming a plan's training in a run folder."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from stressmark.core.errors import describe, listed
from stressmark.core.memory import about_halving
from stressmark.core.plurals import counted
from stressmark.core.progress import ProgressBar
from stressmark.core.results import Cost, Finding, Training, note, warning
from stressmark.core.threads import using_threads
from stressmark.data.opening import describe_source
from stressmark.models.foreign.onnx_training import TrainableOnnx
from stressmark.models.spec import ModelSpec
from stressmark.training.batches import Labelled
from stressmark.training.checkpoints import read_state, restore, save_checkpoint, save_graph, save_weights
from stressmark.training.detectors import Annotated, trainer_for
from stressmark.training.differential import about_promise
from stressmark.training.files import TrainingFiles
from stressmark.training.planned import PlannedTraining
from stressmark.training.settings import TrainingSettings
from stressmark.training.trainer import DivergedError, Trainer
from stressmark.training.untrained import comes_with_weights


class TrainingJob:
    def __init__(
        self, settings: TrainingSettings, spec: ModelSpec, folder: Path, *, seed: int, trust_pickle: bool
    ) -> None:
        self.settings, self.files = settings, TrainingFiles(settings, folder, spec)
        self.best, self.checkpoint = self.files.best, self.files.checkpoint
        self.planned = PlannedTraining(settings, spec, seed=seed, trust_pickle=trust_pickle)

    def best_model(self) -> ModelSpec:
        return self.planned.spec.model_copy(update={"weights": self.best})

    def run(self, device: torch.device, threads: int, progress: ProgressBar) -> Training:
        started = time.perf_counter()
        with using_threads(threads), self.planned.model.importable(), torch.inference_mode(False):
            trainer = self._trainer(device)
            done, count = len(trainer.history), len(trainer.examples)
            with progress("training", (self.settings.epochs - done) * count, done * count) as advance:
                failure = self._go_on(trainer, advance)
        return self._recorded(trainer, failure, done, time.perf_counter() - started)

    def _trainer(self, device: torch.device) -> Trainer:
        # The rows are in a seeded order already, so the first of them are a random split.
        everything = (
            Annotated.of(self.planned.data) if self.planned.model.detector else Labelled.read(self.planned.data)
        )
        validation, examples = (
            everything.part(slice(self.planned.held_out)),
            everything.part(slice(self.planned.held_out, None)),
        )
        trainer = trainer_for(
            self.planned.model,
            examples,
            self.settings,
            seed=self.planned.seed,
            device=device,
            validation=validation or None,
        )
        saved = read_state(self.checkpoint)
        if not (reason := self._why_anew(saved.record if saved else None)):
            assert saved is not None
            restore(trainer, saved)
            self._save_best(trainer)
        elif aside := self.files.set_aside():
            message = f"Training began anew, since {reason}. The earlier files are now in {aside}."
            self.planned.findings.append(note("trained_anew", message))
        self.files.claim(self.planned.key)
        return trainer

    def _why_anew(self, record: dict[str, Any] | None) -> str | None:
        """Say why training cannot go on from the checkpoint that has this record."""
        if record is None:
            return f"the checkpoint was {'damaged' if self.checkpoint.exists() else 'missing'}"
        if "history" not in record:
            return f"{self.checkpoint.name} held only weights, and not a training's state"
        before = record.get("course", self.planned.course)
        changed = [key for key, value in self.planned.course.items() if before.get(key, value) != value]
        if record["key"] != self.planned.key or "frozen" in changed:
            return f"{listed(changed) or 'the version'} changed"
        if len(record["history"]) > self.settings.epochs:
            return f"the checkpoint was after epoch {len(record['history'])} already"
        return None if self.planned.model.reusable else "a change to this model's code could not be ruled out"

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
        save_weights(self.best, trainer.best, record := self._record(trainer) | {"epoch": trainer.best_epoch})
        if isinstance(trainer.network, TrainableOnnx):
            save_graph(self.files.graph, trainer.network.graph, trainer.best, record)

    def _record(self, trainer: Trainer) -> dict[str, Any]:
        model = self.planned.spec.recorded()
        names = self.planned.model.class_names and self.planned.model.class_names.aliases
        return {
            "key": self.planned.key,
            "course": self.planned.course,
            "model": {key: model[key] for key in ("source", "args", "mean", "std")},
            "class_names": names,
            "recipe": self.settings.recorded(),
            "samples": {"trained": len(trainer.examples), "held_out": self.planned.held_out},
            # Of all epochs, since the choice of the best one depends on them all.
            "privacy": trainer.private and trainer.private.spent(self.settings.epochs),
        }

    def _recorded(self, trainer: Trainer, failure: Finding | None, done: int, seconds: float) -> Training:
        data, findings = self.planned.data, [*filter(None, [failure]), *self.planned.findings]
        if len(data.rows) + len(data.faults) < len(data.pool):
            message = (
                f"A limit left only {len(data.rows):,} of the {counted(len(data.pool), 'sample')} for training and "
                "validation."
            )
            findings.append(warning("training_limited", message))
        findings += [about_halving(trainer.at_once)] if trainer.at_once else []
        if not self.planned.held_out:
            findings.append(note("no_validation", "Nothing was held out for validation, so the last epoch was taken."))
        if idle := self.settings.idle_cuts():
            message = f"{idle} had no effect on the learning rate: training ends with epoch {self.settings.epochs}."
            findings.append(note("setting_ignored", message))
        if privacy := self.settings.privacy:
            findings += about_promise(privacy, len(trainer.examples), pretrained=comes_with_weights(self.planned.spec))
        return Training(
            status="failed" if failure else "done",
            reused=done == self.settings.epochs,
            settings=self.settings.model_dump(mode="json", exclude={"data"}),
            data={"source": describe_source(self.settings.data), "hash": data.hash, "size": len(data.samples)},
            samples=len(trainer.examples),
            validation_samples=self.planned.held_out,
            precision=str(trainer.precision).removeprefix("torch."),
            measure=trainer.measure,
            epochs=trainer.history,
            best_epoch=trainer.best_epoch or None,
            privacy=trainer.private and trainer.private.spent(len(trainer.history)),
            cost=trainer.cost + Cost(seconds=round(seconds, 3)),
            findings=findings,
        )
