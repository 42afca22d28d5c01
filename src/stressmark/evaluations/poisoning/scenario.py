"""Opens the training data, and refuses before any training what does not fit it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from stressmark.attacks.poisons.triggers import Trigger
from stressmark.attacks.threats.domain import Domain
from stressmark.attacks.threats.loudness import SIXTEEN_BITS
from stressmark.core.classes import ClassNames
from stressmark.core.errors import InputError, listed
from stressmark.core.references import load_reference
from stressmark.core.results import Finding
from stressmark.data.audio import Hearing
from stressmark.data.names import find_class
from stressmark.data.opening import describe_source, open_data
from stressmark.data.selection import Selection
from stressmark.data.spec import DataSpec
from stressmark.evaluations.base import Context
from stressmark.evaluations.poisoning.planting import Plot
from stressmark.evaluations.poisoning.settings import Aim, PoisoningSettings
from stressmark.models.layers import hidden_features
from stressmark.models.spec import ModelSpec
from stressmark.training.batches import Labelled
from stressmark.training.learners import Learner
from stressmark.training.overlap import Overlap
from stressmark.training.pruning import prunable
from stressmark.training.untrained import about_framework, about_start, trainable, with_classes
from stressmark.transforms.sifting import FILTERS

USUAL_EPS, USUAL_AUDIO_EPS = 16 / 255, 0.005


@dataclass(frozen=True)
class Pipeline:
    """`aimed` are the places of the test samples that are to be misread, and `counts` has each fraction's records."""

    train: Selection
    source: str
    examples: Labelled
    tested: Labelled
    spec: ModelSpec
    learner: Learner
    names: ClassNames | None
    aimed: NDArray[np.int64]
    counts: dict[float, int]
    findings: list[Finding]


@dataclass(frozen=True)
class Scenario(Pipeline):
    plot: Plot


def training_spec(settings: PoisoningSettings, context: Context) -> DataSpec:
    given = context.data_spec
    spec = settings.train or given.model_copy(update={"split": "train"} | dict.fromkeys(("limit", "rows", "first")))
    spec = context.read_alike(spec)
    return spec if "split" in spec.model_fields_set else spec.model_copy(update={"split": "train"})


def training_findings(train: Selection, spec: DataSpec, test: Selection) -> list[Finding]:
    return [*_of_training(train.findings, test.findings), *Overlap(train, describe_source(spec)).check(test)]


def scenario_of(settings: PoisoningSettings, context: Context) -> Scenario:
    test, subject, spec = context.data, context.subject, training_spec(settings, context)
    train = open_data(spec, seed=context.seed, class_names=test.class_names, hearing=Hearing(test.rate))
    train.refuse_corrupted("training")
    train.refuse_faults()
    if train.labels is None or test.labels is None:
        raise InputError("Poisoning needs labels for the training data and for the test data. Give labelled data.")
    if not test.rate and len({*train.shapes, *test.shapes}) > 1:
        raise InputError("The images have several sizes, and training needs one. Give --size, such as 48.")
    findings = training_findings(train, spec, test)
    examples = Labelled.read(train)
    tested = Labelled.read(test, examples.inputs.shape[1:])
    model_spec = with_classes(context.model_spec, subject.model, train)
    learner = Learner(trainable(model_spec, context.seed, subject.setup.trust_pickle))
    findings += [*about_framework(learner.model), *about_start(model_spec)]
    classes = _checked_classes(learner, settings, examples)
    for data in (train, test):
        data.check_classes(classes)
    plot = plot_of(settings, train, examples, train.names_for(classes), classes)
    counts = counts_of(settings, len(plot.pool(examples.labels)), len(examples))
    _check_trigger(plot, examples)
    aimed = _aimed(settings, plot, test, tested)
    parts = (train, describe_source(spec), examples, tested, model_spec, learner, train.names_for(classes))
    return Scenario(*parts, aimed, counts, findings, plot)


def _of_training(findings: list[Finding], of_test: list[Finding]) -> list[Finding]:
    """A code of their own keeps them from being merged with the test data's."""
    return [
        Finding(level=one.level, code=f"train_{one.code}", message=f"In the training data: {one.message}")
        for one in findings
        if one not in of_test
    ]


def _checked_classes(learner: Learner, settings: PoisoningSettings, examples: Labelled) -> int:
    samples, model = (
        examples.batch(torch.arange(min(3, len(examples))), torch.device("cpu"))[0],
        learner.model.classifier,
    )
    with learner.model.in_use(torch.device("cpu")):
        classes = model.calibrate(samples)
        if model.gives_labels:
            raise InputError("The model returns labels, so it has no loss to train on. Make it return logits.")
        if any(one.kind in FILTERS or not one.built_in for one in settings.defense):
            hidden_features(model, [samples])
        if any(one.kind == "fine-prune" for one in settings.defense):
            prunable(model, samples)
    for one in settings.defense:
        if not (one.built_in or one.function or callable(load_reference(one.kind))):
            raise InputError(f"{one.kind} is no function. A filter takes features and labels, and returns booleans.")
    learner.check_fit(settings.recipe, samples.shape[1:], examples.high - examples.low)
    if settings.recipe.privacy and any(one.kind == "instahide" for one in settings.defense):
        raise InputError("instahide mixes records, which DP-SGD must keep apart. Leave one of the two out.")
    return classes


def plot_of(
    settings: PoisoningSettings, train: Selection, examples: Labelled, names: ClassNames | None, classes: int
) -> Plot:
    attack, is_everyone = settings.attack, settings.source is None or str(settings.source).strip().lower() == "all"
    source = None if is_everyone or settings.source is None else find_class(settings.source, names, classes, "source")
    targets = tuple(aim.target for aim in settings.aims)
    wanted = targets[0] if targets else settings.target
    assert wanted is not None
    if (target := find_class(wanted, names, classes, "target")) == source:
        raise InputError("The source and the target are one class. Choose two.")
    for what, label in (("source", source), *(("target", one) for one in (target, *targets))):
        if label is not None and not (examples.labels == label).any():
            raise InputError(f"The training data has no record of the {what} class, {label}. Choose one that it has.")
    usual = {"kind": "patch", "place": "random"} if attack == "sleeper-agent" else {"kind": "checker"}
    trigger = settings.trigger or Trigger.model_validate("tone" if train.rate else usual)
    domain = (
        SIXTEEN_BITS
        if train.rate
        else Domain(train.low, train.high, train.ranges, (), examples.inputs.dtype == torch.uint8)
    )
    eps = settings.eps or (USUAL_AUDIO_EPS if train.rate else USUAL_EPS * domain.width)
    if (eps > domain.width and settings.norm != "l2") or (domain.quantized and eps < domain.level * (1 - 1e-6)):
        raise InputError(f"eps {eps:g} is not between one level and the whole range. For grey levels, write N/255.")
    crafting = (eps, settings.steps or (40 if attack == "clbd" else 250), settings.restarts or 1)
    by_gradient = attack == "sleeper-agent" and settings.selection != "random"
    chosen = None if attack == "witches-brew" else trigger
    plot = Plot(attack, source, target, chosen, domain, train.rate, *crafting, by_gradient, settings.retrainings or 0)
    return replace(plot, norm=settings.norm or "linf", targets=targets)


def counts_of(settings: PoisoningSettings, pool: int, records: int) -> dict[float, int]:
    whole = records if settings.fraction_of else pool
    counts = {fraction: min(math.floor(fraction * whole + 1e-9), pool) for fraction in settings.fraction}
    for fraction in (fraction for fraction, count in counts.items() if fraction and not count):
        raise InputError(
            f"A fraction of {fraction:g} of {whole:,} records is none. Give at least {1 / max(whole, 1):.3g}."
        )
    return counts


def _check_trigger(plot: Plot, examples: Labelled) -> None:
    samples, _ = examples.batch(plot.aimed_at(examples.labels)[:16], torch.device("cpu"))
    if plot.trigger and torch.equal(plot.stamped(samples, range(len(samples))), samples):
        raise InputError("The trigger changes nothing, once it is rounded. Raise its strength, or choose another.")


def _each_aimed(aims: Sequence[Aim], test: Selection) -> NDArray[np.int64]:
    """The test samples are in a seeded order, so the first of a class is a random one."""
    places: list[int] = []
    for aim in aims:
        free = ~np.isin(test.rows, [one.row for one in aims if one.row is not None])
        fits = (free if aim.row is None else test.rows == aim.row) & (test.labels != aim.target)
        fits &= True if aim.source is None else test.labels == aim.source
        if (place := next((at for at in np.flatnonzero(fits).tolist() if at not in places), None)) is None:
            wanted = ", ".join(f"{key} {value}" for key, value in aim if value is not None)
            raise InputError(f"No test sample is left for the aim with {wanted}. Check its class and its row.")
        places.append(place)
    return np.array(places)


def _aimed(settings: PoisoningSettings, plot: Plot, test: Selection, tested: Labelled) -> NDArray[np.int64]:
    if settings.aims:
        return _each_aimed(settings.aims, test)
    places: NDArray[np.int64] = plot.aimed_at(tested.labels).numpy()
    if not len(places):
        raise InputError("The test data has no sample of the source class. Raise --limit, or choose another class.")
    if plot.attack != "witches-brew":
        return places
    if others := sorted({*settings.trigger_images} - {*test.rows[places].tolist()}):
        raise InputError(
            f"The rows {listed(others)} are not among the test samples of the source class. Choose others."
        )
    return places[np.isin(test.rows[places], settings.trigger_images)] if settings.trigger_images else places[:1]
