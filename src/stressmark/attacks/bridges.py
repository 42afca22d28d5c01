"""ART's and Foolbox's evasion attacks as proposers."""

import inspect
import logging
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stressmark.attacks.base import Scene
from stressmark.attacks.custom import CountedModel, Custom
from stressmark.core.errors import InputError, import_extra, suggest

ORDERS = {"linf": math.inf, "l2": 2, "l1": 1, "l0": 0}


class _Bridge(Custom, frozen=True):
    """`args` go to the class's constructor."""

    def check(self, scene: Scene) -> None:
        parameters = inspect.signature(self._class()).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            for key in self.args.keys() - parameters.keys():
                raise InputError(f'{self.kind} has no argument "{key}". {suggest(key, parameters)}')
        if self._needs_gradients() and not scene.offers("gradients"):
            raise InputError(f"{self.kind} needs gradients, which this model or knowledge does not give. Try auto.")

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
