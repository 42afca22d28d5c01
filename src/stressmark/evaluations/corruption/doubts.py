"""What the reader of a corruption figure should know about the images and the baseline."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stressmark.core.results import Finding, note, warning
from stressmark.data.selection import Selection
from stressmark.evaluations.corruption.baselines import Baseline

BENCHMARKS = {"cifar": "CIFAR-C", "tiny-imagenet": "Tiny-ImageNet-C", "imagenet": "ImageNet-C"}
IMAGENET_CLASSES, IMAGENET_IMAGES = 1000, 50_000

ENOUGH_ANSWERS, ONE_ANSWER_SHARE = 20, 0.99


def about_images(origin: dict[str, Any], subset: str | None) -> Iterator[Finding]:
    if subset:
        message = (
            f"The mean is over a subset, {subset}. It is not the benchmark's figure, and cannot be compared with a "
            "published one."
        )
        yield warning("subset", message)
    if origin["source"] == "published":
        yield note("published_images", "The images are taken to be a published set's. Nothing was generated.")
        return
    benchmark = BENCHMARKS[origin["constants"]]
    message = f"The images were generated with the constants of {benchmark}, and are not its published files."
    if origin["constants"] != "cifar" and not origin["resaved"]:
        message += (
            " Those were also saved as JPEG, which changes the error, most of all under noise: --resave does that."
        )
    yield note("generated_images", message)
    if origin["frost"] == "generated":
        yield note("generated_frost", "Frost comes from generated textures. For the benchmark's own, give --frost-dir.")


def about_baseline(
    baseline: Baseline, origin: dict[str, Any], data: Selection, classes: int, *, paired: bool
) -> Iterator[Finding]:
    if baseline.entry and any(one.code == "near_chance" for one in baseline.entry.findings):
        message = "The baseline run's model is near chance, so any other looks good beside it. Mend that run."
        yield warning("baseline_near_chance", message)
    if baseline.entry is None and (origin["constants"], classes) != ("imagenet", IMAGENET_CLASSES):
        message = (
            "AlexNet's errors are those on ImageNet-C, and this is another task, so the normalised figures mean little."
        )
        yield warning("baseline_differs", message)
    elif baseline.entry is None and not (origin["source"] == "published" and _is_imagenets(data)):
        message = (
            "AlexNet's errors are those on ImageNet-C's own files. On other images, above all easier ones, the "
            "normalised figures cannot be compared with published ones. For a like comparison, give --baseline a run "
            "on these images."
        )
        yield warning("baseline_differs", message)
    elif baseline.entry is not None and not paired:
        message = (
            "The baseline run saw other images, or other corruptions of them, so the normalised figures also reflect "
            "that, and their intervals leave out its own uncertainty. Run both with the same data, limit and seed."
        )
        yield warning("baseline_differs", message)


def about_sameness(answers: NDArray[Any]) -> Iterator[Finding]:
    """Without labels, nothing else shows a model that is given its input in a wrong form."""
    answers = answers[answers >= 0]
    if len(answers) >= ENOUGH_ANSWERS and np.bincount(answers).max() >= ONE_ANSWER_SHARE * len(answers):
        message = (
            "The model gives nearly every clean image one answer, and a constant answer never flips. Check --mean, "
            "--std and --weights, or give images of several classes."
        )
        yield warning("constant_answers", message)


def _is_imagenets(data: Selection) -> bool:
    span = data.label_span and (data.label_span.lowest, data.label_span.highest + 1)
    return (len(data.samples), span) == (IMAGENET_IMAGES, (0, IMAGENET_CLASSES))
