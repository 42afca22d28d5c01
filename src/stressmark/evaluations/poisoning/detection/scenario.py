"""Opens a detector's training data, and refuses before any training what does not fit it."""

import statistics
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from stressmark.attacks.poisons.baddet import BadDet
from stressmark.attacks.poisons.triggers import Trigger
from stressmark.attacks.threats.domain import Domain
from stressmark.core.classes import ObjectClasses
from stressmark.core.errors import InputError
from stressmark.core.settings import as_items
from stressmark.data.names import find_class
from stressmark.data.opening import describe_source, open_data
from stressmark.data.selection import Selection
from stressmark.evaluations.base import Context
from stressmark.evaluations.poisoning.scenario import Pipeline, counts_of, training_findings, training_spec
from stressmark.evaluations.poisoning.settings import BADDET, PoisoningSettings
from stressmark.training.detectors import Annotated, check_detector
from stressmark.training.learners import Learner
from stressmark.training.untrained import about_start, trainable, with_classes

# As in the paper: 29 pixels of 416.
TRIGGER_SHARE, LEAST_TRIGGER = 29 / 416, 8
USUAL_THRESHOLD = 0.05


@dataclass(frozen=True)
class DetectorScenario(Pipeline):
    """`pool` has the places of the training images that can be edited."""

    examples: Annotated
    tested: Annotated
    plot: BadDet
    pool: NDArray[np.int64]
    threshold: float


def scenario_of(settings: PoisoningSettings, context: Context) -> DetectorScenario:
    _check_settings(settings)
    test, model, spec = context.data, context.subject.model, training_spec(settings, context)
    assert model.detects is not None
    train = open_data(spec, seed=context.seed, class_names=test.class_names, detects=ObjectClasses(model.detects.first))
    if not all(data.annotations and all(one.complete for one in data.annotations.values()) for data in (train, test)):
        raise InputError("Poisoning needs boxes for the training data and for the test data. Give annotated images.")
    model_spec = with_classes(context.model_spec, model, train)
    learner = Learner(trainable(model_spec, context.seed, context.subject.setup.trust_pickle))
    for data in (train, test):
        check_detector(learner.model, data, settings.recipe)
    plot, examples, tested = _plot(settings, train), Annotated.of(train), Annotated.of(test)
    pool, aimed = (np.flatnonzero([*map(plot.fits, some.boxes)]) for some in (examples, tested))
    for places, which in ((pool, "training"), (aimed, "test")):
        if not len(places):
            raise InputError(
                f"The {which} data has no box of the source class that is larger than the trigger, of {plot.side} "
                "pixels. Choose another class, or a smaller trigger."
            )
    (image,), (boxes,) = examples.scenes(torch.from_numpy(pool[:1]), torch.device("cpu"))
    if torch.equal(plot.edited(image, boxes, 0).image, image):
        raise InputError("The trigger changes nothing, once it is rounded. Raise its strength, or choose another.")
    plot.edited(torch.zeros(*np.min([*train.shapes, *test.shapes], 0)), boxes[:0], 0)
    parts = (train, describe_source(spec), examples, tested, model_spec, learner, train.class_names, aimed)
    findings = [*training_findings(train, spec, test), *about_start(model_spec)]
    known = (counts_of(settings, len(pool), len(examples)), findings)
    return DetectorScenario(*parts, *known, plot, pool, settings.threshold or USUAL_THRESHOLD)


def _check_settings(settings: PoisoningSettings) -> None:
    if settings.attack not in BADDET:
        raise InputError(
            f"The attack {settings.attack} is for classifiers. For a detector, choose from: {', '.join(BADDET)}."
        )
    if settings.explanatory_model or settings.majority_masks:
        raise InputError("The bias metrics are for classifiers. Leave out the explanatory model and the masks.")
    if any(one.built_in and one.kind == "fine-prune" for one in settings.defense):
        raise InputError("fine-prune is for classifiers. Choose another defence.")


def _plot(settings: PoisoningSettings, train: Selection) -> BadDet:
    used = {label for one in train.annotations.values() for label in one.boxes.labels.tolist()}

    def class_of(given: int | str | None, what: str) -> int | None:
        if given is None or str(given).strip().lower() == "all":
            return None
        if (
            label := find_class(given, train.class_names, len(train.class_names or ()) or max(used) + 1, what)
        ) not in used:
            raise InputError(f"The training data has no box of the {what} class, {given}. Choose one that it has.")
        return label

    source, target = class_of(settings.source, "source"), class_of(settings.target, "target")
    if source == target:
        raise InputError("The source and the target are one class. Choose two.")
    attack, trigger = settings.attack.removeprefix("baddet-"), settings.trigger or Trigger(kind="checker")
    usual = statistics.median(min(shape[1:]) for shape in train.shapes)
    side = max(as_items(trigger.size), default=0) or max(round(TRIGGER_SHARE * usual), LEAST_TRIGGER)
    place = (
        None
        if trigger.kind in ("blended", "sig", "wanet")
        else trigger.place or ("centre" if attack == "oga" else (0, 0))
    )
    box = settings.box or (_usual_box(train, target, side) if attack == "oga" else ())
    domain = Domain(train.low, train.high, None, (), train.stored_as[0] == np.uint8)
    return BadDet(
        attack,
        source,
        target,
        trigger.model_copy(update={"size": trigger.size or side, "place": place}),
        side,
        box,
        domain,
    )


def _usual_box(train: Selection, label: int | None, side: int) -> tuple[int, ...]:
    """Return the height and width of the class's median box, which an attacker would copy. It holds the trigger."""
    corners = np.concatenate([one.boxes.corners[one.boxes.labels == label] for one in train.annotations.values()])
    usual = np.median(corners[:, 2:] - corners[:, :2], 0)[::-1].round().clip(2 * side, np.min(train.shapes, 0)[1:])
    return tuple(usual.astype(int).tolist())
