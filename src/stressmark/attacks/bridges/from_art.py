"""ART's evasion attacks."""

import inspect
import logging
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from stressmark.attacks.base import Scene
from stressmark.attacks.bridges.arguments import channels_first, loaded, settings_of
from stressmark.attacks.bridges.base import ORDERS, Bridge
from stressmark.attacks.custom import CountedModel
from stressmark.attacks.search import Search
from stressmark.core.errors import InputError, import_extra
from stressmark.core.results import Finding, note

ON_PROBABILITIES = ("NewtonFool", "SimBA", "VirtualAdversarialMethod", "ZooAttack")
# These fit one change to all the samples that they are given.
SHARED = ("UniversalPerturbation", "AdversarialPatch")
PATCH_SCALE = 0.3


def import_art(module: str, needed_for: str) -> Any:
    logging.getLogger("art").setLevel(logging.ERROR)
    return import_extra(f"art.{module}", extra="bridges", needed_for=needed_for)


def art_classifier(model: nn.Module, like: Tensor, classes: int, bounds: tuple[float, float], **more: Any) -> Any:
    """Wrap a model for samples `like` these."""
    from art.estimators.classification import PyTorchClassifier

    given = {"loss": nn.CrossEntropyLoss(), "input_shape": tuple(like.shape[1:]), "nb_classes": classes} | more
    return PyTorchClassifier(model, **given, clip_values=bounds, device_type="gpu" if like.is_cuda else "cpu")


class ArtAttack(Bridge, frozen=True):
    narrow: ClassVar[tuple[str, ...]] = (
        *SHARED,
        *("Spatial", "Pixel", "Threshold", "Saliency", "SimBA", "Zoo", "Virtual", "FeatureAdversaries"),
    )

    def check(self, scene: Scene) -> None:
        super().check(scene)
        can_aim = self._aims() or "targeted" in inspect.signature(self._class()).parameters
        if scene.targeted and not (can_aim and self.args.get("targeted", True)):
            raise InputError(
                f"{self.kind} does not aim at a target{' with targeted off' if can_aim else ''}, so its figure would "
                "be too high. Leave the target out, or use auto."
            )

    def batch_size(self, search: Search) -> int:
        is_shared = any(word in self.name for word in SHARED) and search.access.queries is None
        return len(search.ids) if is_shared else 1 if self.name == "SimBA" else super().batch_size(search)

    def doubts(self, scene: Scene) -> list[Finding]:
        if scene.targeted or not self._aims():
            return []
        message = f"{self.kind} is targeted, so it aimed at the likeliest wrong class. Any wrong answer counts."
        return [note("target_chosen", message)]

    def propose(self, model: CountedModel, batch: Tensor, labels: Tensor, threat: dict[str, Any]) -> Any:
        network = nn.Sequential(model, *([nn.Softmax(1)] if self.name in ON_PROBABILITIES else []))
        estimator = art_classifier(network, batch, model.classes, (threat["low"], threat["high"]))
        attack, inputs, called = self._built(estimator, batch, threat), batch.cpu().numpy(), loaded(self.call_args)
        if threat["target"] is not None:
            labels = torch.zeros_like(labels) + threat["target"]
        elif self._aims():
            rivals = threat["rivals"]
            labels = rivals.mode().values.expand_as(rivals) if any(word in self.name for word in SHARED) else rivals
        one_hot = np.eye(model.classes, dtype=np.float32)[labels.cpu().numpy()]
        if "AdversarialPatch" in self.name:
            return _patched(attack, inputs, one_hot, called)
        if "FeatureAdversaries" in self.name:
            # Its guide is the next sample of another class, or else noise.
            others = [np.roll(one_hot @ own == 0, -at).argmax() + at for at, own in enumerate(one_hot)]
            guides = inputs[np.array(others) % len(inputs)]
            one_hot = (
                guides if len(labels.unique()) > 1 else np.random.uniform(threat["low"], threat["high"], inputs.shape)
            )
        return attack.generate(inputs, y=one_hot.astype(np.float32), **called)

    def _aims(self) -> bool:
        return bool(self.args.get("targeted")) or self.name.startswith(("Targeted", "SaliencyMap"))

    def _built(self, estimator: Any, batch: Tensor, threat: dict[str, Any]) -> Any:
        attack, eps, given = self._class(), threat["eps"], loaded(self.args)
        offered: dict[str, Any] = {
            "norm": ORDERS[threat["norm"]],
            "targeted": threat["target"] is not None,
            "verbose": False,
        }
        offered |= {"batch_size": len(batch), "patch_shape": tuple(batch.shape[1:])}
        offered |= {} if self.unbounded else {"eps": eps, "eps_step": eps / 4}
        if "FeatureAdversaries" in self.name:
            offered |= {"delta": eps, "step_size": eps / 4, "layer": 0}
        if "patch_shape" in given:
            given["patch_shape"] = channels_first(np.empty(given["patch_shape"]), batch.shape[1:]).shape
        # Attacks that are arguments were built for another model.
        given = {key: _moved(value, estimator) for key, value in given.items()}
        return attack(estimator, **_taken(attack, offered) | given)

    def _module(self) -> Any:
        if "BrendelBethge" in self.name:
            import_extra("numba", extra="pepr", needed_for=self.kind)
        if self.name in ("PixelAttack", "ThresholdAttack") and not self.args.get("es", self.name == "PixelAttack"):
            import_extra("cma", extra="pepr", needed_for=self.kind)
        return import_art("attacks.evasion", self.kind)

    def _needs_gradients(self) -> bool:
        return "GradientsMixin" in str(self._class()._estimator_requirements)


def _taken(attack: type, settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key in inspect.signature(attack).parameters}


def _moved(value: Any, estimator: Any) -> Any:
    if isinstance(value, list):
        return [_moved(item, estimator) for item in value]
    if not hasattr(value, "attack_params"):
        return value
    return (
        value(estimator)
        if isinstance(value, type)
        else type(value)(estimator, **_taken(type(value), settings_of(value)))
    )


def _patched(attack: Any, inputs: NDArray[Any], labels: NDArray[Any], called: dict[str, Any]) -> Any:
    """`scale` and `patch_external` are for pasting the patch, `mask` for that too, and the rest for fitting it."""
    pasting = {"scale": called.pop("scale", PATCH_SCALE), "mask": called.get("mask")}
    if (external := called.pop("patch_external", None)) is not None:
        pasting["patch_external"] = channels_first(external, inputs.shape[1:])
    attack.generate(inputs, y=labels, **called)
    return attack.apply_patch(inputs, **pasting)
