"""The task metrics of classifiers, recognisers and trackers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stressmark.compat.armory.metrics import RANKING, Wanted
from stressmark.compat.armory.results.records import Records
from stressmark.compat.armory.results.samples import Sample, Samples
from stressmark.core.tracks import Tracks
from stressmark.store.tracks import tracks_in
from stressmark.tasks.tracking.figures import by_video, tracking_metrics
from stressmark.tasks.transcription.wer import edits_at_worst

RELATIONS = ("contradiction", "neutral", "entailment")


def record_classes(records: Records, samples: Samples, prefix: str) -> None:
    rows, target = samples.rows, samples.entries[0].details["threat"]["target"]
    if prefix == "targeted_" and target is None:
        return
    labels = np.array([row.get("target", target) if prefix == "targeted_" else row["label"] for row in rows])
    share = {"benign_": "clean_share", "adversarial_": "robust_share", "targeted_": "goal_share"}[prefix]
    # A sample that could not be evaluated counts against the model.
    is_lost = np.array([prefix != "benign_" and not row["evaluated"] for row in rows])
    right = np.where(is_lost, float(prefix == "targeted_"), [row[share] for row in rows])
    scores = np.array([row.get("clean_scores" if prefix == "benign_" else "scores") for row in rows], float)
    for wanted in records.metrics.tasks:
        if wanted.own:
            records.own(prefix, wanted, labels, scores)  # type: ignore[arg-type]
        elif wanted.name in RANKING:
            # A tie counts against the model.
            places = (scores >= scores[np.arange(len(rows)), labels, None]).sum(1)
            inside = (places <= wanted.kwargs.get("n", 5)) & ~np.isnan(scores).any(1)
            records.each(prefix, wanted.name, np.where(is_lost, right, np.maximum(inside, right)).tolist())
        elif wanted.name.startswith("per_class"):
            by_class = {label: right[labels == label].tolist() for label in range(scores.shape[1])}
            means = {label: np.mean(own) if own else None for label, own in by_class.items()}
            records.final(f"{prefix}{wanted.name}", means if "mean" in wanted.name else by_class)
        else:
            values = ~scores.any(1) if wanted.name == "abstains" else right
            records.each(prefix, wanted.name, values.astype(float).tolist())


def record_transcripts(records: Records, samples: Samples, prefix: str) -> None:
    rows, base = samples.rows, "target" if prefix == "targeted_" else "reference"
    if all(row[base] is None for row in rows):
        return
    for wanted in records.metrics.tasks:
        if wanted.own:
            heard = [row["clean_text" if prefix == "benign_" else "text"] or "" for row in rows]
            records.own(prefix, wanted, [row[base] or "" for row in rows], heard)
        elif wanted.name == "word_error_rate":
            pairs = list(_word_errors(rows, prefix, base))
            edits, words = map(sum, zip(*pairs, strict=True))
            records.final(f"{prefix}total_wer", [edits / words if words else None, [edits, words]])
            _per_sample(records, prefix, wanted, pairs)
        elif prefix != "targeted_":
            relations = [row["clean_relation" if prefix == "benign_" else "relation"] or RELATIONS[0] for row in rows]
            records.final(f"{prefix}total_entailment", relation_counts(relations))
            _per_sample(records, prefix, wanted, relations)


def relation_counts(relations: Sequence[str]) -> dict[str, int]:
    return {name: Counter(relations)[name] for name in RELATIONS}


def _word_errors(rows: Sequence[Sample], prefix: str, base: str) -> Iterator[list[float]]:
    """Where there is no transcript, every word counts as the attacker would have it."""
    words = np.array([int(row[f"{base}_words"] or 0) for row in rows])
    edits = np.array([row["clean_edits" if prefix == "benign_" else f"edits_vs_{base}"] for row in rows], float)
    edits = np.nan_to_num(edits) if base == "target" else edits_at_worst(edits, words)
    for own, count in zip(edits.tolist(), words.tolist(), strict=True):
        yield [int(own) if own == int(own) else own, count]


def _per_sample(records: Records, prefix: str, wanted: Wanted, values: Sequence[Any]) -> None:
    if records.metrics.per_sample:
        records.batches(f"{prefix}{wanted.name}", values)


def record_tracks(records: Records, samples: Samples, prefix: str) -> None:
    if prefix == "targeted_":
        return
    single, names = samples.entries[0].details["single"], [wanted.name for wanted in records.metrics.tasks]
    version = "clean" if prefix == "benign_" else "adversarial"
    truth, found = ([tracks_in(row[column]) for row in samples.rows] for column in ("truth", version))
    if single:
        videos = by_video(truth, found, single)
        for name in names:
            records.each(prefix, name, [video[name.removeprefix("video_tracking_")] for video in videos])
        return
    shown = {"means": records.metrics.means, "per_sample": records.metrics.per_sample}
    records.final(f"{prefix}hota_metrics", hota_results(truth, found, names, **shown))


def hota_results(
    truth: Sequence[Tracks], found: Sequence[Tracks], names: Sequence[str], *, means: bool, per_sample: bool
) -> dict[str, Any]:
    whole, videos = tracking_metrics(truth, found), by_video(truth, found, False)
    each = {name: [video[name] for video in videos] for name in names if per_sample or not means}
    return {f"mean_{name}": whole[name].value for name in names if means} | each
