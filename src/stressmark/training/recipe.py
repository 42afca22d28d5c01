"""How a network is trained: the optimiser, its schedule, and what is done to each batch."""

import bisect
import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import BeforeValidator, Field, model_validator
from torch import nn

from stressmark.core.errors import InputError, listed
from stressmark.core.settings import (
    Count,
    NonNegative,
    Number,
    Positive,
    Settings,
    Whole,
    as_items,
    fault_at,
    fold_case,
)
from stressmark.training.differential import Differential, check_private

Share = Annotated[Number, Field(ge=0, lt=1)]

# The learning rate and the weight decay that suit each optimiser.
USUAL = {"sgd": (0.1, 5e-4), "adam": (1e-3, 0.0), "adamw": (3e-3, 1e-2), "rmsprop": (1e-3, 0.0), "own": (0.0, 0.0)}
# One cycle rises from the first of these shares of the rate, for the second share of training.
CYCLE_START, CYCLE_RISE = 0.04, 0.3
_SCHEDULES = {"multistep": "multi-step", "onecycle": "one-cycle", "cosineannealing": "cosine", "none": "constant"}
_APPLIES = {
    "momentum": ("optimizer", "sgd", "rmsprop"),
    "nesterov": ("optimizer", "sgd"),
    "alpha": ("optimizer", "rmsprop"),
    "step_size": ("schedule", "step"),
    "milestones": ("schedule", "multi-step"),
    "gamma": ("schedule", "step", "multi-step"),
}


def _schedule_name(given: object) -> str:
    """Take PyTorch's names too, such as MultiStepLR."""
    name = "".join(filter(str.isalpha, str(given).lower())).removesuffix("lr")
    return _SCHEDULES.get(name, name)


def cleared_by(chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults of the settings that do not go with the optimiser or the schedule in `chosen`."""
    spelling = {"optimizer": fold_case, "schedule": _schedule_name}
    return {
        name: Recipe.model_fields[name].default
        for name, (choice, *fitting) in _APPLIES.items()
        if chosen.get(choice) is not None and spelling[choice](chosen[choice]) not in fitting
    }


class Adversary(Settings, frozen=True):
    """Train on the worst points that PGD finds (Madry et al., 2018, arXiv:1706.06083)."""

    norm: Annotated[Literal["linf", "l2"], BeforeValidator(fold_case)] = Field(
        "linf", description="That of the budget."
    )
    eps: Positive = Field(description="The budget, in the input's own units.")
    steps: Count = Field(3, description="PGD steps for each batch.")
    warm_up: Annotated[Number, Field(ge=0, le=1)] = Field(0.3, description="The share of training in which eps grows.")


class Mixing(Settings, frozen=True):
    """Train on mixtures of records and their labels, with Laplace noise (Borgnia et al., 2021, arXiv:2103.02079)."""

    count: Annotated[Count, Field(ge=2)] = Field(2, description="Records in each mixture.")
    noise: NonNegative = Field(0.03, description="The noise's scale, in the input's units.")


class Recipe(Settings, frozen=True):
    """How a model is trained."""

    epochs: Count = Field(10, description="Passes over the training data.")
    batch_size: Count = Field(64, description="Samples in each step.")
    optimizer: Annotated[Literal["sgd", "adam", "adamw", "rmsprop", "own"], BeforeValidator(fold_case)] = Field(
        "adamw", description="The update rule. With own, it is the model's attribute optimizer."
    )
    learning_rate: Positive | None = Field(
        None, description="The highest rate. By default one that suits the optimiser."
    )
    weight_decay: NonNegative | None = Field(None, description="Likewise.")
    momentum: Share | None = Field(None, description="By default 0.9 for sgd, and 0 for rmsprop.")
    nesterov: bool | None = Field(None, description="Use Nesterov's momentum, with sgd.")
    alpha: Share | None = Field(None, description="RMSprop's smoothing, by default 0.99.")
    schedule: Annotated[
        Literal["constant", "step", "multi-step", "cosine", "one-cycle"], BeforeValidator(_schedule_name)
    ] = Field("one-cycle", description="How the learning rate changes.")
    step_size: Count | None = Field(None, description="Epochs between two cuts of the rate.")
    milestones: Annotated[tuple[Count, ...], BeforeValidator(as_items)] = Field(
        (), description="Epochs after which it is cut."
    )
    gamma: Positive | None = Field(None, description="What a cut multiplies the rate by, by default 0.1.")
    crop: Whole = Field(0, description="Pad images by this many pixels, and crop them at random.")
    flip: bool = Field(False, description="Mirror half of the images.")
    noise: NonNegative = Field(0.0, description="Add Gaussian noise of this sigma, in the input's units.")
    adversary: Adversary | None = Field(None, description="Train on adversarial examples.")
    mixing: Mixing | None = Field(None, description="Train on mixtures of records.")
    privacy: Differential | None = Field(None, description="Train by DP-SGD.")
    mixed_precision: bool = Field(True, description="On a GPU. A CPU always trains in float32.")

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        for name, (choice, *fitting) in _APPLIES.items():
            if getattr(self, name) and getattr(self, choice) not in fitting:
                raise fault_at(
                    name, f"this goes with the {choice} {' or '.join(fitting)}. Set that, or leave {name} out."
                )
        for schedule, name in (("step", "step_size"), ("multi-step", "milestones")):
            if self.schedule == schedule and not getattr(self, name):
                raise fault_at(name, f"the schedule {schedule} needs {name}, in epochs.")
        if self.optimizer == "own" and self.weight_decay is not None:
            raise fault_at("weight_decay", "the model's own optimizer has its own. Leave it out.")
        if self.mixing and self.privacy:
            raise fault_at("mixing", "this mixes records, which DP-SGD must keep apart. Leave one of the two out.")
        if self.nesterov and self.momentum == 0:
            raise fault_at("nesterov", "this needs a momentum above 0.")
        return self

    def check_fit(self, shape: tuple[int, ...], width: float, network: nn.Module) -> None:
        """Refuse what does not go with this network, or with samples of this shape and width of range."""
        if (self.crop or self.flip) and len(shape) != 3:
            raise InputError("crop and flip are for images, but the samples are vectors. Leave them out.")
        if self.adversary and self.adversary.norm == "linf" and self.adversary.eps >= width / 2:
            raise InputError(
                f"adversary.eps {self.adversary.eps:g} can turn any input grey. For grey levels, write N/255."
            )
        if self.optimizer == "own" and not isinstance(getattr(network, "optimizer", None), torch.optim.Optimizer):
            raise InputError("The optimizer is own, but the model has none as its attribute optimizer. Give it one.")
        if self.privacy:
            check_private(network)

    def recorded(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(Recipe.model_fields), exclude_defaults=True)

    def course(self) -> dict[str, Any]:
        """Return what decides each epoch. Where their number does not, a finished training can be made longer."""
        paced = self.schedule in ("cosine", "one-cycle") or (self.adversary and self.adversary.warm_up) or self.privacy
        idle = {*(() if paced else ("epochs",)), *(() if self.mixing else ("mixing",))}
        return self.model_dump(mode="json", include=Recipe.model_fields.keys() - idle)

    def rate_at(self, epoch: int, progress: float, own_rate: float | None = None) -> float:
        """`epoch` counts from 0, and `progress` is the share of all steps that is done."""
        top = self.learning_rate or own_rate or USUAL[self.optimizer][0]
        if self.schedule == "cosine":
            return top * _falling(progress)
        if self.schedule == "one-cycle":
            rising = 1 - (1 - CYCLE_START) * _falling(progress / CYCLE_RISE)
            return top * (rising if progress < CYCLE_RISE else _falling((progress - CYCLE_RISE) / (1 - CYCLE_RISE)))
        cuts = epoch // self.step_size if self.step_size else bisect.bisect_right(sorted(self.milestones), epoch)
        return top * (self.gamma or 0.1) ** cuts

    def idle_cuts(self) -> str | None:
        """Name the cuts of the learning rate that would come after the last epoch."""
        if self.step_size and self.step_size >= self.epochs:
            return f"step_size {self.step_size}"
        late = [one for one in self.milestones if one >= self.epochs]
        return f"milestones {listed(late)}" if late else None

    def optimizer_for(self, weights: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        decay = USUAL[self.optimizer][1] if self.weight_decay is None else self.weight_decay
        if self.optimizer == "rmsprop":
            alpha = 0.99 if self.alpha is None else self.alpha
            return torch.optim.RMSprop(
                weights, alpha=alpha, momentum=self.momentum or 0, weight_decay=decay, foreach=True
            )
        if self.optimizer == "sgd":
            momentum = 0.9 if self.momentum is None else self.momentum
            return torch.optim.SGD(
                weights, momentum=momentum, nesterov=bool(self.nesterov), weight_decay=decay, fused=True
            )
        kind = torch.optim.Adam if self.optimizer == "adam" else torch.optim.AdamW
        return kind(weights, weight_decay=decay, fused=True)


def _falling(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2
