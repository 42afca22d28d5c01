"""The one training loop."""

from collections.abc import Callable
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from stressmark.attacks.optimisers.loop import ascend
from stressmark.attacks.optimisers.rules import FixedSteps
from stressmark.attacks.threats.balls import BALLS
from stressmark.core.errors import StressmarkError
from stressmark.core.packing import pack
from stressmark.core.seeds import seeded_globals, stream
from stressmark.core.settings import Count, Number, Settings
from stressmark.models.classifier import Classifier
from stressmark.models.prepared.engine import Engine
from stressmark.tasks.classification.goal import Goal
from stressmark.tasks.classification.objectives import Objective, cross_entropy


class Adversary(Settings, frozen=True):
    """Train on the worst points that PGD finds (Madry et al., 2018, arXiv:1706.06083)."""

    norm: Literal["linf", "l2"] = "linf"
    eps: Annotated[Number, Field(gt=0)] = Field(description="The budget, for inputs in [0, 1].")
    steps: Count = Field(3, description="PGD steps for each batch.")
    warm_up: Annotated[Number, Field(ge=0, le=1)] = Field(0.3, description="The share of training in which eps grows.")


class Recipe(Settings, frozen=True):
    """AdamW, with a rate that rises and then falls in one cycle."""

    epochs: Count = 10
    batch_size: Count = 64
    learning_rate: Annotated[Number, Field(gt=0)] = Field(3e-3, description="The highest rate of the cycle.")
    weight_decay: Annotated[Number, Field(ge=0)] = 1e-2
    adversary: Adversary | None = None


def train(
    build: Callable[[], nn.Module],
    inputs: Tensor,
    labels: Tensor,
    recipe: Recipe,
    *,
    seed: int = 0,
    on_epoch: Callable[[float], None] | None = None,
) -> nn.Module:
    """Build a network that returns logits, train it on the device of `inputs`, and return it in eval mode.

    `on_epoch` gets each epoch's mean loss. The result depends on `seed` alone, not on the global random state.
    """
    with seeded_globals(seed, "training"), torch.enable_grad():
        network = build().to(inputs.device)
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=recipe.weight_decay)
        total = recipe.epochs * -(-len(inputs) // recipe.batch_size)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, recipe.learning_rate, total_steps=total)
        attacked = _as_engine(network, inputs, recipe) if recipe.adversary else None
        for epoch in range(recipe.epochs):
            order, summed = torch.from_numpy(stream(seed, "shuffle", epoch).permutation(len(inputs))), 0.0
            for rows in order.split(recipe.batch_size):
                batch, step = inputs[rows], schedule.last_epoch
                if attacked and recipe.adversary:
                    network.eval()
                    batch = _worst_points(attacked, batch, labels[rows], recipe.adversary, step / total, (seed, step))
                loss = functional.cross_entropy(network.train()(batch), labels[rows])
                if not loss.isfinite():
                    raise StressmarkError(f"The loss is not finite in epoch {epoch + 1}. Lower the learning rate.")
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                schedule.step()
                summed += loss.item() * len(rows)
            if on_epoch:
                on_epoch(summed / len(inputs))
        optimiser.zero_grad()
    return network.eval()


def _as_engine(network: nn.Module, inputs: Tensor, recipe: Recipe) -> Engine:
    classifier = Classifier(network.eval(), outputs="logits")
    classifier.calibrate(inputs[:2])
    return Engine(classifier, recipe.batch_size)


def _worst_points(
    model: Engine, batch: Tensor, labels: Tensor, adversary: Adversary, progress: float, draw: tuple[int, int]
) -> Tensor:
    eps = adversary.eps * (min(1.0, progress / adversary.warm_up) if adversary.warm_up else 1.0)
    threat = BALLS[adversary.norm](*pack(batch.unbind(), batch.device), eps)
    start = threat.random([stream(draw[0], "adversary", draw[1])] * len(batch))
    rule = FixedSteps(adversary.steps, eps * min(1.25, 2.5 / adversary.steps))
    return ascend(model, Objective(Goal(labels), cross_entropy), threat, start, rule).point.view_as(batch)
