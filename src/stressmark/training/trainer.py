"""The one training loop."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from stressmark.attacks.optimisers.loop import ascend
from stressmark.attacks.optimisers.rules import FixedSteps
from stressmark.attacks.threats.balls import BALLS
from stressmark.attacks.threats.domain import Domain
from stressmark.core.errors import StressmarkError
from stressmark.core.heap import keeping_freed_memory
from stressmark.core.memory import halving
from stressmark.core.packing import pack
from stressmark.core.results import Cost, Epoch
from stressmark.core.seeds import seeded_globals, stream
from stressmark.models.calibration import Reading
from stressmark.models.classifier import Classifier
from stressmark.models.cudnn import exact_cudnn
from stressmark.models.prepared.engine import Engine
from stressmark.tasks.classification.goal import Goal
from stressmark.tasks.classification.objectives import Objective, cross_entropy
from stressmark.training.batches import Labelled, augmented, mixed
from stressmark.training.differential import PrivateSteps
from stressmark.training.recipe import Recipe

# Reading the loss makes the host wait for a GPU, so it is not done there at each step.
GPU_STEPS_BETWEEN_LOOKS = 50


class DivergedError(StressmarkError):
    """The loss or a weight is no longer finite."""


class Trainer:
    """Trains a classifier's module in place. An epoch depends on the seed and the state before it, and on nothing else.

    `best` has the weights of `best_epoch`: the one of highest validation accuracy, or without validation the last.
    """

    measure = "accuracy"

    def __init__(
        self,
        classifier: Classifier,
        examples: Labelled,
        recipe: Recipe,
        *,
        seed: int = 0,
        device: torch.device | None = None,
        validation: Labelled | None = None,
    ) -> None:
        self.device = device or examples.inputs.device
        self.classifier, self.network, self.recipe, self.seed = (
            classifier.to(self.device),
            classifier.module,
            recipe,
            seed,
        )
        self.examples, self.validation = examples.near(self.device), validation and validation.near(self.device)
        self.history: list[Epoch] = []
        self.best: dict[str, Tensor] = {}
        self.best_epoch, self.cost = 0, Cost()
        # Set once memory has run out: how many samples of a batch pass the model together.
        self.at_once: int | None = None
        self.precision = _precision(recipe, self.device)
        self._layout = self._fastest_layout()
        weights = [one for one in self.network.parameters() if one.requires_grad]
        own: Any = self.network.optimizer if recipe.optimizer == "own" else None
        self.optimizer: torch.optim.Optimizer = own or recipe.optimizer_for(weights)
        self._own_rates = [group["lr"] for group in own.param_groups] if own else []
        self.private: PrivateSteps | None = None
        if recipe.privacy:
            sizes = len(examples), recipe.batch_size, recipe.epochs
            self.private = PrivateSteps(recipe.privacy, self.network, self.optimizer, *sizes)
            self.optimizer = self.private.optimizer
        self.scaler = torch.GradScaler(self.device.type, enabled=self.precision == torch.float16)

    def run_epoch(self, advance: Callable[[int], None] = lambda count: None, *, validate: bool = True) -> None:
        started, epoch, recipe = time.perf_counter(), len(self.history), self.recipe
        draws = stream(self.seed, "shuffle", epoch)
        if self.private:
            batches = [rows.to(self.examples.inputs.device) for rows in self.private.batches(draws)]
        else:
            batches = self._batches(self.examples, torch.from_numpy(draws.permutation(len(self.examples))))
        totals, rates = torch.zeros(2, device=self.device), []
        with self._working("epoch", epoch):
            for number, rows in enumerate(batches):
                progress = (epoch + number / len(batches)) / recipe.epochs
                rates.append(recipe.rate_at(epoch, progress, max(self._own_rates, default=None)))
                totals += self._step(rows, rates[-1], progress, (epoch, number))
                if (totals.is_cpu or number % GPU_STEPS_BETWEEN_LOOKS == 0) and not totals[0].isfinite():
                    break
                advance(len(rows))
        loss, accuracy = (totals / max(sum(map(len, batches)), 1)).tolist()
        tensors = [one for one in self.network.state_dict().values() if isinstance(one, Tensor)]
        finite = math.isfinite(loss) and not any(one.isnan().any() for one in tensors)
        validated = self._validate() if finite and validate and self.validation else (None, None)
        if not finite or not math.isfinite(validated[0] or 0):
            raise DivergedError(f"The loss is not finite in epoch {epoch + 1}. Lower the learning rate.")
        figures = dict(zip(("validation_loss", "validation_accuracy"), validated, strict=True))
        figures["accuracy"] = accuracy if self.measure == "accuracy" else None
        seconds = round(time.perf_counter() - started, 3)
        self.history.append(Epoch(epoch=epoch + 1, learning_rate=rates[0], loss=loss, seconds=seconds, **figures))
        self._keep_if_best()

    def scores(self, examples: Labelled, rows: Tensor) -> Tensor:
        self.network.eval()
        with torch.no_grad():
            scores: Tensor = self.classifier(
                examples.batch(rows, self.device)[0].contiguous(memory_format=self._layout)
            )
        return scores

    def weights(self) -> dict[str, Tensor]:
        state = self.network.state_dict()
        return {name: one.to("cpu", copy=True, memory_format=torch.contiguous_format) for name, one in state.items()}

    def _step(self, rows: Tensor, rate: float, progress: float, draw: tuple[int, int]) -> Tensor:
        accumulate = partial(self._accumulate, rows, progress, draw)
        # DP-SGD clips and adds noise for a whole batch.
        totals = accumulate(None) if self.private else halving(accumulate, min(self.at_once or len(rows), len(rows)))
        for at, group in enumerate(self.optimizer.param_groups):
            group["lr"] = rate * self._own_rates[at] / max(self._own_rates) if any(self._own_rates) else rate
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.cost += Cost(backward=len(rows))
        return totals

    def _accumulate(self, rows: Tensor, progress: float, draw: tuple[int, int], at_once: int | None) -> Tensor:
        """Add up a batch's gradient, from parts if the whole does not fit in memory."""
        if at_once and at_once < len(rows):
            self.at_once, totals = at_once, torch.zeros(2, device=self.device)
            self.optimizer.zero_grad()
            for part in rows.tensor_split(math.ceil(len(rows) / at_once)):
                loss, own = self._learned(part, progress, draw)
                self.scaler.scale(loss * len(part) / len(rows)).backward()
                totals += own
            return totals
        # A batch of DP-SGD may be empty, and must get its noise all the same.
        loss, totals = self._learned(rows if len(rows) else rows.new_zeros(1), progress, draw)
        self.scaler.scale(loss if len(rows) else 0 * loss).backward()
        return totals * bool(len(rows))

    def _learned(self, rows: Tensor, progress: float, draw: tuple[int, int]) -> tuple[Tensor, Tensor]:
        inputs, labels = self.examples.batch(rows, self.device)
        inputs = self._hardened(augmented(inputs, self.recipe, self.examples.low), labels, progress, draw)
        if mixing := self.recipe.mixing:
            classes = self.classifier.classes or int(self.examples.labels.max()) + 1
            inputs, labels = mixed(inputs, labels, mixing, classes, (self.examples.low, self.examples.high))
        self.network.train()
        return self._judged(inputs, labels)

    def _judged(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean loss, and the summed loss beside the number of right answers."""
        with self._autocast():
            scores = self.classifier(inputs.contiguous(memory_format=self._layout)).float()
        loss = functional.cross_entropy(scores, labels)
        self.cost += Cost(forward=len(labels))
        right = scores.argmax(1) == (labels if labels.ndim == 1 else labels.argmax(1))
        return loss, torch.stack([loss.detach() * len(labels), right.sum()])

    def _hardened(self, inputs: Tensor, labels: Tensor, progress: float, draw: tuple[int, int]) -> Tensor:
        if adversary := self.recipe.adversary:
            eps = adversary.eps * (min(1.0, progress / adversary.warm_up) if adversary.warm_up else 1.0)
            threat = BALLS[adversary.norm](
                *pack(inputs.unbind(), self.device), eps, Domain(self.examples.low, self.examples.high)
            )
            start = threat.random([stream(self.seed, "adversary", *draw)] * len(inputs))
            rule, goal = FixedSteps(adversary.steps, eps * min(1.25, 2.5 / adversary.steps)), Goal(labels)
            self.network.eval()
            paused = self.private.paused() if self.private else nullcontext()
            with self._autocast(), exact_cudnn(self.network, self.device), paused:
                ascent = ascend(
                    Engine(self.classifier, len(inputs)), Objective(goal, cross_entropy), threat, start, rule
                )
            inputs = ascent.point.view_as(inputs)
            self.cost += Cost(forward=(rule.steps + 1) * len(inputs), backward=rule.steps * len(inputs))
        return inputs.add(torch.randn_like(inputs), alpha=self.recipe.noise) if self.recipe.noise else inputs

    def _validate(self) -> tuple[float, float]:
        """Score under the adversary and the noise that are trained for, or an early and weak epoch would win."""
        assert self.validation is not None
        totals = torch.zeros(2, device=self.device)
        self.network.eval()
        with self._working("validation"), torch.no_grad():
            for number, rows in enumerate(self._validation_batches()):
                inputs, labels = self.validation.batch(rows, self.device)
                totals += self._judged(self._hardened(inputs, labels, 1.0, (2**31, number)), labels)[1]
        loss, correct = totals.tolist()
        return loss / len(self.validation), correct / len(self.validation)

    def _keep_if_best(self) -> None:
        def merit(epoch: Epoch) -> tuple[float, float]:
            return epoch.validation_accuracy or 0, -(epoch.validation_loss or 0)

        latest, best = self.history[-1], self.history[self.best_epoch - 1]
        if best.validation_loss is None or (latest.validation_loss is not None and merit(latest) >= merit(best)):
            self.best, self.best_epoch = self.weights(), latest.epoch

    def _batches(self, examples: Labelled, order: Tensor) -> list[Tensor]:
        batches = list(order.to(examples.inputs.device).split(self.recipe.batch_size))
        # Batch norm cannot train on a single sample, so one that is left over joins the batch before it.
        return [*batches[:-2], torch.cat(batches[-2:])] if len(batches[-1]) == 1 < self.recipe.batch_size else batches

    def _validation_batches(self) -> list[Tensor]:
        assert self.validation is not None
        batches = self._batches(self.validation, torch.arange(len(self.validation)))
        return [part for rows in batches for part in rows.split(self.at_once or len(rows))]

    def _fastest_layout(self) -> torch.memory_format:
        """Convolutions are faster with channels last, but a model that calls `view` may not take that."""
        if self.examples.inputs.ndim != 4 or self.recipe.privacy:
            return torch.contiguous_format
        inputs, _ = self.examples.batch(
            torch.zeros(2, dtype=torch.long, device=self.examples.inputs.device), self.device
        )
        for layout in (torch.channels_last, torch.contiguous_format):
            self.network.eval().to(memory_format=layout)
            try:
                with self._working("layout"):
                    probe = inputs.contiguous(memory_format=layout).requires_grad_()
                    torch.autograd.grad(self.classifier(probe).sum(), probe, allow_unused=True)
                break
            except RuntimeError:
                continue
        return layout

    def _autocast(self) -> torch.autocast:
        is_mixed = self.precision != torch.float32
        # Inside another autocast block, even one that is off, the cache would keep the first step's weights for good.
        precision = self.precision if is_mixed else None
        return torch.autocast(self.device.type, precision, enabled=is_mixed, cache_enabled=False)

    @contextmanager
    def _working(self, *purpose: str | int) -> Iterator[None]:
        exact = torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=True)
        with (
            seeded_globals(self.seed, "training", *purpose),
            torch.enable_grad(),
            keeping_freed_memory(),
            exact,
            warnings.catch_warnings(),
        ):
            # Opacus's hooks set this off on the first layer, where it means nothing.
            warnings.filterwarnings("ignore", "Full backward hook is firing")
            yield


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
    with seeded_globals(seed, "training"):
        classifier = Classifier(build())
    classifier.reading = Reading("logits")
    trainer = Trainer(classifier, Labelled(inputs, labels), recipe, seed=seed)
    for _ in range(recipe.epochs):
        trainer.run_epoch()
        if on_epoch:
            on_epoch(trainer.history[-1].loss)
    network: nn.Module = trainer.network.eval().to(memory_format=torch.contiguous_format)
    return network


def _precision(recipe: Recipe, device: torch.device) -> torch.dtype:
    if device.type != "cuda" or not recipe.mixed_precision or recipe.privacy:
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
