"""Classifiers and detectors that follow MAITE's protocols: a sequence of images in, and a result for each out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stressmark.core.classes import ObjectClasses
from stressmark.core.errors import InputError
from stressmark.core.maite import is_box_target, stated_labels, stated_names
from stressmark.core.memory import probing
from stressmark.models.function import Function
from stressmark.models.lending import lend
from stressmark.models.reach import reachable
from stressmark.models.source import Source
from stressmark.models.spec import ModelSpec

_PROBE = (3, 224, 224)


class MaiteModel(Function):
    """It is given tensors, so that gradients pass through a model that keeps them, or else NumPy arrays."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        # The wrapper often comes from an installed package, whose objects are otherwise not looked into.
        held = reachable(getattr(model, "__dict__", {}))
        self.used.extend(one for one in held if isinstance(one, nn.Module) and one not in self.used)

    @property
    def network(self) -> nn.Module:
        """The module that weights are for: the model itself, or the one that it wraps."""
        inner = {part for one in self.used for part in one.modules() if part is not one}
        if len(outer := [one for one in self.used if one not in inner]) != 1:
            raise InputError(f"The model holds {len(outer)} torch modules. Load its weights in its own code.")
        return outer[0]

    def results(self, batch: Any) -> Sequence[Any]:
        returned: Sequence[Any] = self.function(list(batch))
        if not isinstance(returned, list | tuple | Tensor | np.ndarray) or len(returned) != len(batch):
            raise InputError(
                f"For {len(batch)} images, the model returned a {type(returned).__name__} that does not hold one "
                "result for each. MAITE's protocols ask for a sequence of them."
            )
        return returned


class MaiteClassifier(MaiteModel):
    def forward(self, x: Tensor, *others: Tensor) -> Any:
        rows = self.results(x)
        if is_box_target(rows[0]):
            raise InputError("The model returns boxes. Say that it is a detector: --outputs boxes.")
        if isinstance(rows, Tensor):
            return rows
        return torch.stack(list(rows)) if isinstance(rows[0], Tensor) else np.stack([np.asarray(row) for row in rows])


class MaiteDetector(MaiteModel):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        labels = stated_labels(model)
        self.object_classes = ObjectClasses(min(*labels, 1), max(labels) + 1) if labels else ObjectClasses()

    def forward(self, x: Tensor, *others: Tensor) -> Any:
        return [self._as_dict(target) for target in self.results(x)]

    def _as_dict(self, target: Any) -> dict[str, Tensor]:
        if not (is_box_target(target) and hasattr(target, "scores")):
            raise InputError(f"The detector returned a {type(target).__name__}. Give it boxes, labels and scores.")
        boxes, labels, scores = (_tensor(part) for part in (target.boxes, target.labels, target.scores))
        if scores.ndim == 2:
            first, count = self.object_classes.first, self.object_classes.count
            # There is a column for each class, and perhaps none for the background.
            places = labels.long() - (0 if count is None or scores.shape[1] >= count else first)
            scores = scores[torch.arange(len(scores)), places]
        return {"boxes": boxes, "labels": labels, "scores": scores}


def from_maite(model: Any, description: str, spec: ModelSpec) -> Source:
    detects = spec.outputs == "boxes" or (spec.outputs == "auto" and _returns_boxes(MaiteModel(model)))
    module = MaiteDetector(model) if detects else MaiteClassifier(model)
    return Source(module, description, class_names=stated_names(model), reusable=False)


def _returns_boxes(model: MaiteModel) -> bool:
    """The two protocols differ only in what is returned. A detector takes any size, so a failure means a classifier."""
    for blank in (torch.zeros(1, *_PROBE), np.zeros((1, *_PROBE), np.float32)):
        with probing(), torch.no_grad(), lend(model, torch.device("cpu")):
            return is_box_target(model.results(blank)[0])
    return False


def _tensor(values: Any) -> Tensor:
    return values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
