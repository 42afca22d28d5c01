"""The one form in which every evaluation sees an object detector."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from stressmark.core.boxes import Boxes
from stressmark.core.classes import ObjectClasses
from stressmark.core.errors import InputError, describe
from stressmark.core.memory import raise_if_out_of_memory
from stressmark.models.detection.feature_maps import feature_maps, pooled
from stressmark.models.preprocessing import Preprocessing

# The log-odds of a class that a candidate cannot have.
IMPOSSIBLE = -1e4
KEYS = ("boxes", "labels", "scores")

Result = TypeVar("Result")


class Candidates(NamedTuple):
    """What a detector weighs in one image, before its cut-offs: corners (K, 4), and each class's log-odds (K, C)."""

    corners: Tensor
    odds: Tensor


class Detector:
    """As it is, for a module that keeps torchvision's convention, or a function that does.

    Images are (C, H, W) in raw units, of any sizes. Only those of one size share a call, since padding would make an
    image's boxes depend on its company.
    """

    classes = ObjectClasses()
    # The shorter side to which a hub's model resizes, where that can be set.
    side: int | None = None
    # The score of a box that is as likely to hold an object as not.
    even_score = 0.5

    def __init__(self, module: nn.Module, preprocessing: Preprocessing) -> None:
        self.module, self.preprocessing = module, preprocessing
        self.classes = getattr(module, "object_classes", self.classes)
        self._form: Callable[[Tensor], Any] | None = None

    def identity(self) -> list[Any]:
        return [type(self).__name__, self.side]

    def detect(self, images: Sequence[Tensor]) -> list[Boxes]:
        """Ask the user's own model."""
        with torch.no_grad():
            found = by_size(images, lambda batch, _: self._outputs(batch))
        for one in found:
            if not (one["boxes"].isfinite().all() and one["scores"].isfinite().all()):
                raise FloatingPointError("the model returned NaN")
        return [Boxes.of(*(one[key].detach().double().cpu().numpy() for key in KEYS)) for one in found]

    def candidates(self, images: Sequence[Tensor], near: Sequence[Tensor]) -> list[Candidates]:
        """Each is differentiable in its image. Where not all can be had, those `near` these corners are among them."""
        return by_size(images, lambda batch, places: self._candidates(batch, [near[at] for at in places]))

    def loss(self, images: Sequence[Tensor], truth: Sequence[Boxes]) -> Tensor:
        """Return the training loss of a batch. The module must be in train mode, or in `giving_loss`."""
        ready = [self.preprocessing(image[None])[0] for image in images]
        losses = self.module(ready, [as_target(boxes, images[0]) for boxes in truth])
        total: Tensor = torch.stack([*losses.values()]).sum() if isinstance(losses, Mapping) else losses
        return total

    @contextmanager
    def giving_loss(self) -> Iterator[None]:
        """Switch to train mode only the parts that choose between loss and boxes: no batch norm, and no dropout."""
        choosing = [
            part
            for part in self.module.modules()
            if not part.training and (part is self.module or (any(part.children()) and not _keeps_statistics(part)))
        ]
        try:
            for part in choosing:
                part.training = True
            yield
        finally:
            for part in choosing:
                part.training = False

    def box_features(self, images: Sequence[Tensor], corners: Sequence[Tensor]) -> list[Tensor]:
        """Return what the hidden layers make of each box, as (K, D) for each image."""

        def of_batch(batch: Tensor, places: list[int]) -> list[Tensor]:
            maps = feature_maps(self.module, lambda: self._outputs(batch))
            return [
                pooled([one[row] for one in maps], corners[at] / corner_scale(batch)) for row, at in enumerate(places)
            ]

        with torch.no_grad():
            return by_size(images, of_batch)

    def _candidates(self, batch: Tensor, near: Sequence[Tensor]) -> list[Candidates]:
        if own := getattr(self.module, "candidates", None):
            return [Candidates(*pair) for pair in zip(*own(self.preprocessing(batch)), strict=True)]
        found = []
        for one in self._outputs(batch):
            labels, odds = one["labels"].long()[:, None], one["scores"].float().logit(1e-6)[:, None]
            width = max(int(labels.max()) + 1 if len(labels) else 1, self.classes.count or 0)
            everything = odds.new_full((len(odds), width), IMPOSSIBLE).scatter(1, labels, odds)
            found.append(Candidates(one["boxes"].float(), everything))
        return found

    def _outputs(self, batch: Tensor) -> list[dict[str, Tensor]]:
        returned = self._called(self.preprocessing(batch))
        # TorchScript's detectors return their losses too.
        returned = returned[1] if isinstance(returned, tuple) and len(returned) == 2 and not returned[0] else returned
        if not isinstance(returned, Sequence) or len(returned) != len(batch) or not all(map(_has_boxes, returned)):
            raise InputError(
                "A detector must return a list with a dict for each image: boxes (K, 4) as x1, y1, x2, y2 in the "
                f"image's pixels, labels (K,) and scores (K,). This one returned a {type(returned).__name__}."
            )
        found = [{key: torch.as_tensor(one[key], device=batch.device) for key in KEYS} for one in returned]
        return [one | {"boxes": one["boxes"].reshape(-1, 4)} for one in found]

    def _called(self, ready: Tensor) -> Any:
        if self._form:
            return self.module(self._form(ready))
        errors = []
        for form in (lambda batch: batch, list, lambda batch: batch.detach().cpu().numpy()):
            try:
                returned, self._form = self.module(form(ready.clone())), form
            except Exception as error:
                raise_if_out_of_memory(error)
                errors.append(error)
            else:
                return returned
        raise errors[0]


def by_size(images: Sequence[Tensor], work: Callable[[Tensor, list[int]], Sequence[Result]]) -> list[Result]:
    """Call `work` on a batch of each size, with the places of its images, and return the results in their order."""
    alike: dict[torch.Size, list[int]] = {}
    for at, image in enumerate(images):
        alike.setdefault(image.shape, []).append(at)
    results: dict[int, Result] = {}
    for places in alike.values():
        results.update(zip(places, work(torch.stack([images[at] for at in places]), places), strict=True))
    return [results[at] for at in range(len(images))]


def corner_scale(batch: Tensor) -> Tensor:
    """Return what turns corners that are shares of the images' sides into pixels."""
    return batch.new_tensor([batch.shape[3], batch.shape[2]] * 2)


def as_target(boxes: Boxes, like: Tensor) -> dict[str, Tensor]:
    """A crowd is no one object, and a box without area cannot be learnt."""
    kept = boxes[~boxes.crowd & (boxes.corners[:, 2:] - boxes.corners[:, :2] > 1e-2).all(1)]
    corners = torch.tensor(kept.corners, dtype=torch.float32, device=like.device)
    return {"boxes": corners, "labels": torch.tensor(kept.labels, device=like.device)}


def odds_of_softmax(logits: Tensor) -> Tensor:
    """Return each class's log-odds, in a form whose gradient does not vanish as its probability nears 1."""
    logits = logits.float()
    is_top = functional.one_hot(logits.argmax(-1), logits.shape[-1]).bool()
    others = logits.log_softmax(-1).masked_fill(is_top, IMPOSSIBLE)
    of_top = logits - logits.masked_fill(is_top, -torch.inf).logsumexp(-1, keepdim=True)
    return torch.where(is_top, of_top, others - torch.log1p(-others.exp()))


def failure_on(image: Tensor, error: Exception) -> InputError:
    return InputError(
        f"The detector failed on an image of the shape {tuple(image.shape)} with {describe(error)}. Check that the "
        "data has the channels that it was built for."
    )


def _keeps_statistics(part: nn.Module) -> bool:
    return any("running" in name for name, _ in part.named_buffers(recurse=False))


def _has_boxes(returned: Any) -> bool:
    with suppress(Exception):
        return len({len(returned[key]) for key in KEYS}) == 1
    return False
