"""ART's and Foolbox's evasion attacks as proposers."""

import inspect
import logging
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stressmark.attacks.access import OutOfQueriesError
from stressmark.attacks.base import Scene
from stressmark.attacks.custom import CountedModel, Custom
from stressmark.attacks.search import Search
from stressmark.core.errors import InputError, import_extra, suggest
from stressmark.tasks.classification.goal import Goal

ORDERS = {"linf": math.inf, "l2": 2, "l1": 1, "l0": 0}


class _Nearest:
    """The nearest input that met the goal, of those that an attack on one sample asked about."""

    def __init__(self, clean: Tensor, goal: Goal, order: float) -> None:
        self.clean, self.goal, self.order = clean, goal, order
        self.point, self.distance = clean, math.inf

    def see(self, batch: Tensor, scores: Tensor) -> None:
        distances = torch.linalg.vector_norm((batch.to(self.clean) - self.clean).flatten(1), self.order, dim=1)
        distance, row = distances.masked_fill(~self.goal.met(scores), math.inf).min(0)
        if distance < self.distance:
            self.point, self.distance = batch[row][None].to(self.clean, copy=True), float(distance)


class _Bridge(Custom, frozen=True):
    """`args` go to the class's constructor."""

    def check(self, scene: Scene) -> None:
        parameters = inspect.signature(self._class()).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            for key in self.args.keys() - parameters.keys():
                raise InputError(f'{self.kind} has no argument "{key}". {suggest(key, parameters)}')
        if self._needs_gradients() and not scene.offers("gradients"):
            raise InputError(f"{self.kind} needs gradients, which this model or knowledge does not give. Try auto.")

    def batch_size(self, search: Search) -> int:
        """Under a query budget each sample runs alone, so that its queries are known to be its own."""
        return search.batch_size if search.access.queries is None else 1

    def proposals(
        self, search: Search, owners: Tensor, model: CountedModel, batch: Tensor, threat: dict[str, Any]
    ) -> Tensor:
        ball = search.threat.take(owners)
        nearest = _Nearest(batch, search.goal.take(owners), ball.order)
        if search.access.queries is not None:
            model.register_forward_hook(lambda _, inputs, scores: nearest.see(inputs[0].detach(), scores))
        try:
            proposed = super().proposals(search, owners, model, batch, threat)
        except OutOfQueriesError:
            # These libraries know no budget, so running out is the end of the attack and no fault.
            padded = functional.pad(nearest.point.flatten(1), (0, ball.clean.shape[1] - batch[0].numel()))
            return ball.project(padded)[:, : batch[0].numel()].view_as(batch)
        # Nor do they know each feature's own range, or that some are frozen.
        return proposed.clamp(*ball.domain.box(batch)) if ball.domain.ranges or ball.domain.frozen else proposed

    def effort(self, scene: Scene) -> str:
        return f"With {', '.join(f'{key}={value}' for key, value in self.args.items()) or 'its defaults'}."

    def _class(self) -> Any:
        name, module = self.kind.partition(":")[2], self._module()
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        if name not in classes:
            raise InputError(f'{module.__name__} has no attack "{name}". {suggest(name, classes)}')
        return getattr(module, name)

    def _module(self) -> Any:
        raise NotImplementedError

    def _needs_gradients(self) -> bool:
        raise NotImplementedError


class ArtAttack(_Bridge, frozen=True):
    def propose(self, model: CountedModel, batch: Tensor, labels: Tensor, threat: dict[str, Any]) -> Any:
        from art.estimators.classification import PyTorchClassifier

        attack, target, eps = self._class(), threat["target"], threat["eps"]
        shape, bounds = tuple(batch.shape[1:]), (threat["low"], threat["high"])
        device = "gpu" if batch.is_cuda else "cpu"
        estimator = PyTorchClassifier(
            model, nn.CrossEntropyLoss(), shape, model.classes, clip_values=bounds, device_type=device
        )
        offered = {"eps": eps, "eps_step": eps / 4, "norm": ORDERS[threat["norm"]], "targeted": target is not None}
        offered |= {"batch_size": len(batch), "verbose": False}
        settings = {key: value for key, value in offered.items() if key in inspect.signature(attack).parameters}
        wanted = labels if target is None else torch.full_like(labels, target)
        one_hot = np.eye(model.classes, dtype=np.float32)[wanted.cpu().numpy()]
        return attack(estimator, **settings | self.args).generate(batch.cpu().numpy(), y=one_hot)

    def _module(self) -> Any:
        logging.getLogger("art").setLevel(logging.ERROR)
        return import_extra("art.attacks.evasion", extra="bridges", needed_for=self.kind)

    def _needs_gradients(self) -> bool:
        return "GradientsMixin" in str(self._class()._estimator_requirements)


class FoolboxAttack(_Bridge, frozen=True):
    def propose(self, model: CountedModel, batch: Tensor, labels: Tensor, threat: dict[str, Any]) -> Any:
        import foolbox

        wrapped = foolbox.PyTorchModel(model, bounds=(threat["low"], threat["high"]), device=batch.device)
        target = threat["target"]
        criterion = labels if target is None else foolbox.TargetedMisclassification(torch.full_like(labels, target))
        # The second result is clipped to the budget, so a minimum-norm attack is scored against it.
        return self._class()(**self.args)(wrapped, batch, criterion, epsilons=threat["eps"])[1]

    def _module(self) -> Any:
        return import_extra("foolbox.attacks", extra="bridges", needed_for=self.kind)

    def _needs_gradients(self) -> bool:
        sources = (inspect.getsource(base) for base in self._class().__mro__ if base.__module__.startswith("foolbox."))
        return any("value_and_grad" in source or "_get_loss_fn" in source for source in sources)


BRIDGES: dict[str, type[Custom]] = {"art": ArtAttack, "foolbox": FoolboxAttack}
