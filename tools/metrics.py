"""The metrics of each kind and task, as its settings class gives them for settings that switch everything on."""

from collections.abc import Callable, Iterator
from operator import methodcaller
from typing import Any

from stressmark.core.registry import EVALUATIONS
from stressmark.evaluations.evasion import gates

Metrics = dict[str, bool]
ALL_GATES = methodcaller("gated_metrics")


def metric_groups() -> Iterator[tuple[str, str, Metrics]]:
    """Yield a title, the page that defines them, and of each metric whether it is a rate."""
    classifying = [{"eps": 1, "certify": 1, "curve": True}, {"eps": 1, "target": 0}]
    hearing = [{"eps": 1, "entailment": True}, {"target": "A PHRASE"}]
    detecting = [{"patch": "5%", "goal": goal} for goal in ("degrade", "vanish", "fabricate", "mislabel")]
    detecting += [{"patch": "5%", "target": 1}, {"eps": 1, "target": 1}]
    backdoors = [{"attack": one, "defense": "spectral", "majority_masks": "-"} for one in ("dlbd", "witches-brew")]
    of_detector = _of("corruption", [{}], methodcaller("gates_of_detector"))
    of_classifier = {name: rate for name, rate in _of("corruption", [{}]).items() if name not in of_detector}
    yield "Evasion: classifiers", "evasion.md#figures", _of("evasion", classifying, gates.of_classifier)
    yield "Evasion: speech recognisers", "speech.md#figures", _of("evasion", hearing, gates.of_recogniser)
    yield "Evasion: detectors and trackers", "detection.md#attacks", _of("evasion", detecting, gates.of_detector)
    yield "Corruption: classifiers", "corruption.md#figures", of_classifier
    yield "Corruption: detectors", "detection.md#corruptions", of_detector
    yield "Poisoning: classifiers", "poisoning.md#figures", _of("poisoning", backdoors, target=0)
    baddet = _of("poisoning", [{"attack": "baddet-rma", "defense": "spectral"}], target=0)
    yield "Poisoning: detectors", "detection.md#baddet", baddet
    yield "Privacy", "privacy.md#figures", _of("privacy", [{}])
    copying = _of("extraction", [{"pool": "-", "substitute": "-"}]) | _of("inversion", [{}])
    yield "Extraction and inversion", "privacy.md#extraction-and-inversion", copying
    saved = {"predictions": "-", "truth": "-"}
    yield "Saved detections", "detection-metrics.md#definitions", _of("score", [{"task": "detection"}], **saved)
    yield "Saved tracks", "tracking-data.md#figures", _of("score", [{"task": "tracking"}], **saved)
    transcripts = _of("score", [{"task": "transcription", "entailment": True}], **saved)
    yield "Saved transcripts", "speech.md#scoring-saved-transcripts", transcripts


def _of(kind: str, blocks: list[dict[str, Any]], of: Callable[[Any], Metrics] = ALL_GATES, **shared: Any) -> Metrics:
    settings = (EVALUATIONS.get(kind).settings_class.model_validate(block | shared) for block in blocks)
    return {name: is_rate for one in settings for name, is_rate in of(one).items()}
