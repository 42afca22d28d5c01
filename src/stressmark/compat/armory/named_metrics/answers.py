"""Metrics of a classifier's or a recogniser's answers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stressmark.compat.armory.results.tasks import RELATIONS, relation_counts
from stressmark.core.errors import InputError
from stressmark.core.metric_names import aggregator, elementwise, map_to_aggregator, populationwise
from stressmark.core.plain import as_array, strict
from stressmark.tasks.transcription import meaning
from stressmark.tasks.transcription.text import word_count, word_edits


@elementwise
def categorical_accuracy(y: ArrayLike, y_pred: ArrayLike) -> float:
    """Each may be a class or a row of scores. Scores with NaN are wrong."""
    return float(_class_of(y) == _class_of(y_pred) >= 0)


@elementwise
def top_n_categorical_accuracy(y: ArrayLike, y_pred: ArrayLike, *, n: int = 5) -> float:
    """A tie counts against the model, unless it is for the first place."""
    scores = np.asarray(as_array(y_pred), float)
    is_within = not np.isnan(scores).any() and (scores >= scores[_class_of(y)]).sum() <= n
    return max(float(is_within), categorical_accuracy(y, scores))


@elementwise
def top_5_categorical_accuracy(y: ArrayLike, y_pred: ArrayLike) -> float:
    return top_n_categorical_accuracy(y, y_pred)


@elementwise
def abstains(y: ArrayLike, y_pred: ArrayLike) -> int:
    return int(not np.any(as_array(y_pred)))


@populationwise
def per_class_accuracy(y: Sequence[Any], y_pred: Sequence[Any]) -> dict[int, list[float]]:
    found: dict[int, list[float]] = {label: [] for label in range(len(y_pred[0]))}
    for label, scores in zip(y, y_pred, strict=True):
        found.setdefault(_class_of(label), []).append(categorical_accuracy(label, scores))
    return found


@populationwise
def per_class_mean_accuracy(y: Sequence[Any], y_pred: Sequence[Any]) -> dict[int, float]:
    return {label: float(np.mean(own)) if own else math.nan for label, own in per_class_accuracy(y, y_pred).items()}


@elementwise
def word_error_rate(y: str | bytes, y_pred: str | bytes) -> tuple[int, int]:
    """Return the edits and the reference's words, whatever the case and the punctuation."""
    return word_edits(strict(y), strict(y_pred)), word_count(strict(y))


@aggregator
def total_wer(pairs: Sequence[Sequence[int]]) -> tuple[float, tuple[int, int]]:
    edits, words = (int(sum(pair[at] for pair in pairs)) for at in (0, 1))
    return edits / words if words else math.nan, (edits, words)


@elementwise
def entailment(y: str | bytes, y_pred: str | bytes, model_name: str = meaning.DEFAULT_MODEL) -> str:
    """Say whether the transcript follows from the reference, is neutral to it, or contradicts it."""
    return meaning.relation(model_name, strict(y), strict(y_pred))


@aggregator
def total_entailment(relations: Sequence[str]) -> dict[str, int]:
    for one in (one for one in relations if one not in RELATIONS):
        raise InputError(f"{one!r:.60} is no result of entailment. Give {', '.join(RELATIONS)}.")
    return relation_counts(relations)


map_to_aggregator("word_error_rate", "total_wer")
map_to_aggregator("entailment", "total_entailment")


def _class_of(given: ArrayLike) -> int:
    values = np.asarray(as_array(given))
    if np.isnan(values).any():
        return -1
    if values.size > 1:
        return int(values.argmax())
    # The highest of one value would always be class 0, for the truth and the answer alike.
    if values.item() % 1:
        raise InputError(f"{values.item():g} is no class. Give a whole number, or a score for each class.")
    return int(values.item())
