"""Training a Keras model with the optimiser and the loss that it was compiled with."""

import warnings
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from stressmark.core.errors import StressmarkError
from stressmark.models.classifier import Classifier
from stressmark.models.foreign.keras_fingerprint import ConfigWalk
from stressmark.models.foreign.keras_model import KerasModel


def compiled_as(adapter: KerasModel) -> Any:
    return ConfigWalk().plain(adapter.model.get_compile_config() or None)


def fit_keras(classifier: Classifier, inputs: Tensor, targets: Tensor, epochs: int, batch_size: int) -> None:
    """`targets` are class ids or probabilities. They are put in the form that the model's loss takes."""
    adapter = classifier.module
    assert isinstance(adapter, KerasModel)
    assert classifier.reading is not None
    model, losses = adapter.model, adapter.keras.losses
    with torch.no_grad():
        arranged = adapter.layout.arrange(classifier.preprocessing(inputs))
        is_binary = adapter(classifier.preprocessing(inputs[:1])).numel() == 1
    # Keras would put the optimiser's state on a GPU, if there is one, wherever the weights are.
    beside_weights = partial(adapter.keras.device, str(model.weights[0].value.device))
    if not model.compiled:
        loss = losses.BinaryCrossentropy if is_binary else losses.CategoricalCrossentropy
        with beside_weights():
            model.compile(optimizer="adam", loss=loss(from_logits=classifier.reading.scale == "logits"))
    shares = targets if targets.ndim == 2 else functional.one_hot(targets, classifier.classes).float()
    is_sparse = "sparse" in str(getattr(model.loss, "name", getattr(model.loss, "__name__", model.loss))).lower()
    wanted = shares.argmax(1) if is_sparse else shares[:, 1] if is_binary else shares
    # Keras's own calls of NumPy warn of deprecations that a user can do nothing about.
    with beside_weights(), torch.enable_grad(), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        model.fit(arranged.cpu().numpy(), wanted.cpu().numpy(), epochs=epochs, batch_size=batch_size, verbose=0)
    if any(weight.value.isnan().any() for weight in model.weights):
        raise StressmarkError("Training a Keras model made its weights NaN. Lower the learning rate.")
