"""DP-SGD (Abadi et al., 2016, arXiv:1607.00133), through Opacus."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from stressmark.core.errors import InputError, import_extra
from stressmark.core.plurals import counted
from stressmark.core.results import Finding, note, warning
from stressmark.core.settings import Number, Positive, Settings, fault_at
from stressmark.models.foreign.adapter import Adapter


class Differential(Settings, frozen=True):
    """Clip each record's gradient, and add noise to their sum."""

    epsilon: Positive | None = Field(None, description="What all of the training may spend. The noise is set to fit.")
    noise_multiplier: Positive | None = Field(None, description="Or the noise itself, in clipping norms.")
    delta: Annotated[Number, Field(gt=0, lt=1)] = Field(1e-5, description="The chance with which the promise may fail.")
    max_grad_norm: Positive = Field(1.0, description="The norm to which each record's gradient is clipped.")

    @model_validator(mode="after")
    def _check_noise(self) -> Self:
        if (self.epsilon is None) == (self.noise_multiplier is None):
            raise fault_at("epsilon", "give either epsilon or noise_multiplier.")
        return self

    def noise(self, records: int, batch_size: int, epochs: int) -> float:
        """Return the noise multiplier for such a training, or refuse an ε that none can give."""
        from opacus.accountants.utils import get_noise_multiplier

        steps = _steps(records, batch_size)
        try:
            with warnings.catch_warnings(action="ignore"):  # Of the orders that it tries on the way.
                noise: float = self.noise_multiplier or get_noise_multiplier(
                    target_epsilon=self.epsilon, target_delta=self.delta, sample_rate=1 / steps, steps=epochs * steps
                )
        except ValueError as error:
            raise InputError(
                f"The accounting can show no ε as low as {self.epsilon:g} at δ = {self.delta:g}, whatever the noise. "
                "Raise privacy.epsilon."
            ) from error
        return noise


def _steps(records: int, batch_size: int) -> int:
    return max(round(records / batch_size), 1)


def about_promise(settings: Differential, records: int, *, pretrained: bool) -> Iterator[Finding]:
    if settings.delta >= 1 / records:
        message = (
            f"With δ = {settings.delta:g} and {counted(records, 'record')}, the claimed ε would hold even if some were "
            f"published whole. Set delta well below {1 / records:.2g}."
        )
        yield warning("delta_too_large", message)
    if pretrained:
        message = (
            "The claimed ε covers this training only. It does not hold for a record that the starting weights were "
            "trained on too."
        )
        yield warning("claim_partial", message)
    yield note(
        "claim_conditions",
        "The claimed ε does not cover the validation split, and holds only against someone who does not know the run's "
        "seed, from which the noise is drawn.",
    )


def check_private(network: nn.Module) -> None:
    if isinstance(network, Adapter):
        raise InputError("DP-SGD needs torch's own layers, and this is a Keras or ONNX model. Leave privacy out.")
    validators = import_extra("opacus.validators", extra="privacy", needed_for="DP-SGD")
    was_training = network.training
    faults = validators.ModuleValidator.validate(network.train(), strict=False)
    network.train(was_training)
    if faults:
        raise InputError(
            f"DP-SGD cannot train this model ({str(faults[0]).partition('. ')[0]}). Batch norm mixes records: use "
            "group norm in its place, or a network without it, such as builtin:cifar_cnn."
        )


class PrivateSteps:
    """Makes a network and its optimiser private, for `epochs` of `steps` batches that each record joins by chance."""

    def __init__(
        self,
        settings: Differential,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        records: int,
        batch_size: int,
        epochs: int,
    ) -> None:
        check_private(network)
        import opacus

        self.settings, self.records, self.steps = settings, records, _steps(records, batch_size)
        self.noise = settings.noise(records, batch_size, epochs)
        for part in network.modules():
            # The hooks that collect each record's gradient cannot see through a step that is done in place.
            if getattr(part, "inplace", None) is True:
                part.inplace = False  # type: ignore[assignment]
        self._hooked = opacus.GradSampleModule(network)
        self.optimizer: torch.optim.Optimizer = opacus.optimizers.DPOptimizer(
            optimizer,
            noise_multiplier=self.noise,
            max_grad_norm=settings.max_grad_norm,
            expected_batch_size=records / self.steps,
        )

    def batches(self, draws: np.random.Generator) -> list[Tensor]:
        """The accounting holds only for batches that are drawn so, and not for a shuffle."""
        sizes = draws.binomial(self.records, 1 / self.steps, self.steps)
        return [torch.from_numpy(draws.choice(self.records, size, replace=False)) for size in sizes]

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For backward passes that are no training step, such as an adversary's."""
        self._hooked.disable_hooks()
        try:
            yield
        finally:
            self._hooked.enable_hooks()

    def spent(self, epochs: int) -> dict[str, Any]:
        from opacus.accountants import RDPAccountant

        accountant = RDPAccountant()
        accountant.history = [(self.noise, 1 / self.steps, epochs * self.steps)] if epochs else []
        with warnings.catch_warnings(action="ignore"):
            epsilon = float(accountant.get_epsilon(self.settings.delta))
        return {"epsilon": epsilon, "delta": self.settings.delta, "noise_multiplier": self.noise}
