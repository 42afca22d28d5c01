"""Fresh models that an evaluation trains for its own use: by the trainer, or a Keras model as it is compiled."""

from dataclasses import dataclass

import torch
from safetensors.torch import load, save
from torch import Tensor

from stressmark.core.checkpoints import next_bookmark
from stressmark.core.errors import InputError
from stressmark.core.hashing import digest
from stressmark.core.results import Cost
from stressmark.core.seeds import seeded_globals
from stressmark.models.foreign.keras_model import KerasModel
from stressmark.models.foreign.keras_training import compiled_as, fit_keras
from stressmark.models.loading import Model, load_model
from stressmark.models.spec import ModelSpec
from stressmark.training.batches import Labelled
from stressmark.training.checkpoints import restore, state_of
from stressmark.training.detectors import trainer_for
from stressmark.training.recipe import Recipe
from stressmark.training.untrained import held_back, trainable

BEYOND_KERAS = ("crop", "flip", "noise", "adversary", "mixing", "privacy")


@dataclass(frozen=True)
class Learner:
    model: Model

    @staticmethod
    def build(spec: ModelSpec, seed: int, *, trust_pickle: bool = False, as_compiled: bool = True) -> "Learner":
        """Unless `as_compiled`, a Keras model too is trained by the trainer."""
        if as_compiled:
            model = load_model(spec, seed=seed, trust_pickle=trust_pickle)
            if isinstance(model.classifier.module, KerasModel) and model.own:
                return Learner(model)
        return Learner(trainable(spec, seed, trust_pickle))

    @property
    def keras(self) -> KerasModel | None:
        """Return the model, if it is Keras that trains it."""
        module = self.model.classifier.module
        return module if isinstance(module, KerasModel) and not module.is_open else None

    @property
    def hash(self) -> str:
        return digest(self.model.hash, self.keras and [compiled_as(self.keras)], *filter(None, [held_back(self.model)]))

    def check_fit(self, recipe: Recipe, shape: tuple[int, ...], width: float) -> None:
        if self.keras and (beyond := [name for name in BEYOND_KERAS if getattr(recipe, name)]):
            raise InputError(f"A Keras model trains as it is compiled, so the recipe's {beyond[0]} cannot apply to it.")
        recipe.check_fit(shape, width, self.model.classifier.module)

    def fit(
        self, examples: Labelled, recipe: Recipe, seed: int, device: torch.device, until: int | None = None
    ) -> Cost:
        """Of a recipe, a Keras model takes the epochs and the batch size. `until` is the last epoch to run."""
        classifier, cpu, epochs = self.model.classifier, torch.device("cpu"), until or recipe.epochs
        with self.model.importable():
            if not self.model.detector:
                classifier.calibrate(examples.batch(torch.arange(min(len(examples), 3)), cpu)[0])
            if self.keras:
                inputs, labels = examples.batch(torch.arange(len(examples)), cpu)
                with seeded_globals(seed, "training"):
                    fit_keras(classifier, inputs, labels, epochs, recipe.batch_size)
                return Cost(forward=epochs * len(labels), backward=epochs * len(labels))
            trainer = trainer_for(self.model, examples, recipe, seed=seed, device=device)
            if (bookmark := next_bookmark(portable=True)) and (saved := bookmark.read()):
                restore(trainer, saved)
            while len(trainer.history) < epochs:
                trainer.run_epoch()
                if bookmark and bookmark.is_due():
                    bookmark.write((state := state_of(trainer)).tensors, state.record)
        classifier.to(cpu, memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
        return trainer.cost

    def weights(self) -> bytes:
        return save({name: tensor.detach().cpu().contiguous().clone() for name, tensor in self._tensors().items()})

    def load_weights(self, weights: bytes) -> None:
        stored = load(weights)
        with torch.no_grad():
            for name, tensor in self._tensors().items():
                tensor.copy_(stored[name])

    def _tensors(self) -> dict[str, Tensor]:
        if self.keras:
            return {str(at): weight.value for at, weight in enumerate(self.keras.model.weights)}
        state = self.model.classifier.module.state_dict()
        return {name: tensor for name, tensor in state.items() if isinstance(tensor, Tensor)}
