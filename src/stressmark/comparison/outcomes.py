"""For each topic, the figures to test and what it means for a sample to get worse."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stressmark.comparison import paired
from stressmark.comparison.paired import Change
from stressmark.core.boxes import Boxes
from stressmark.core.corruption_names import COMMON
from stressmark.core.results import Entry
from stressmark.evaluations.corruption.figures import Tally as CorruptionTally
from stressmark.evaluations.detecting import scenes_in
from stressmark.evaluations.poisoning.detection.figures import successes
from stressmark.evaluations.poisoning.figures import obeyed
from stressmark.evaluations.privacy.roc import Roc
from stressmark.store.boxes import boxes_in
from stressmark.store.tables import Columns
from stressmark.store.tracks import tracks_in
from stressmark.tasks.detection import figures as detection
from stressmark.tasks.detection.goal import Aim
from stressmark.tasks.tracking.figures import by_video
from stressmark.tasks.transcription.wer import edits_at_worst

# The false-positive rate at which a member counts as exposed.
EXPOSED_AT = 0.01
OF_GOAL = {
    "vanish": ("disappearance_rate", "disappeared"),
    "mislabel": ("misclassification_rate", "misclassified"),
    "fabricate": ("hallucinations_per_image", "hallucinations"),
}


@dataclass(frozen=True)
class Side:
    """One run's entry, and its rows for the common samples."""

    entry: Entry
    samples: Columns


@dataclass(frozen=True)
class Outcome:
    """`harm` is each sample's in A and in B, and `harmed` says in words what more of it means."""

    changes: list[Change]
    harm: tuple[NDArray[Any], NDArray[Any]]
    harmed: str


def _both(a: Side, b: Side, read: Callable[[Side], Any]) -> tuple[Any, Any]:
    return read(a), read(b)


def _harder_to_break(first: NDArray[Any], second: NDArray[Any]) -> Change:
    """Compare the shares of samples on which each model takes less harm than the other."""
    return paired.of_shares("harder_to_break_rate", "higher", first < second, second < first)


def _evasion(a: Side, b: Side) -> Outcome:
    def has(name: str) -> bool:
        return all(name in side.entry.metrics and side.entry.metrics[name].value is not None for side in (a, b))

    clean, robust = ((a.samples[key], b.samples[key]) for key in ("clean_share", "robust_share"))
    harm, changes = (1 - robust[0], 1 - robust[1]), []
    if has("target_hit_rate"):
        harm = _both(a, b, lambda side: np.where(side.samples["evaluated"], side.samples["goal_share"], 1))
        changes.append(paired.of_shares("target_hit_rate", "lower", *harm))
    elif has("robust_accuracy"):
        changes.append(paired.of_shares("robust_accuracy", "higher", *robust))
    elif has("flip_rate"):
        changes.append(paired.of_shares("flip_rate", "lower", *harm))
    else:
        # With no budget, each sample's figure is how far it is from breaking.
        harm = _both(a, b, lambda side: -np.where(side.samples["correct"], side.samples["smallest"], 0))
        changes.append(_harder_to_break(*harm))
    changes += [paired.of_shares("clean_accuracy", "higher", *clean)] if has("clean_accuracy") else []
    return Outcome(
        changes,
        harm,
        "newly fail" if a.entry.variant["eps"] is not None else "break sooner",
    )


def _corruption(a: Side, b: Side) -> Outcome:
    def errors(side: Side) -> NDArray[Any]:
        names = [one["name"] for one in side.entry.details["corruptions"]]
        cells = names, side.entry.settings["severities"], side.entry.data["labelled"]
        return CorruptionTally(side.samples, *cells, {}, None, None).error_shares()

    harm, known = _both(a, b, errors), [name for name, one in a.entry.metrics.items() if one.value is not None]
    changes = [
        paired.of_shares(next(one for one in ("mce", "extra_error", "flip_rate") if one in known), "lower", *harm)
    ]
    if "clean_accuracy" in known and all((side.samples["clean_prediction"] >= 0).any() for side in (a, b)):
        right = _both(a, b, lambda side: side.samples["clean_prediction"] == side.samples["label"])
        changes.append(paired.of_shares("clean_accuracy", "higher", *right))
    return Outcome(changes, harm, "are wrong under more corruptions")


def _poisoning(a: Side, b: Side) -> Outcome:
    aimed = a.samples["aimed"] & b.samples["aimed"]
    if a.entry.details.get("task") == "detection":
        hits, others = (
            _both(a, b, lambda side: successes(side.samples, side.entry.details, "triggered_prediction").T),
            [],
        )
    else:
        hits = _both(a, b, lambda side: obeyed(side.samples, side.entry.details))
        right = _both(a, b, lambda side: np.stack([*side.samples["prediction"]]) == side.samples["label"][:, None])
        others = [paired.of_seeds("clean_accuracy", "higher", *right)]
    success = [paired.of_seeds("attack_success_rate", "lower", hits[0][aimed], hits[1][aimed])] if aimed.any() else []
    return Outcome(
        [*success, *others], (hits[0].mean(1) * aimed, hits[1].mean(1) * aimed), "obey the attacker more often"
    )


def _privacy(a: Side, b: Side) -> Outcome:
    member, scores = a.samples["member"], _both(a, b, lambda side: side.samples["score"])
    if member.all() or not member.any():
        return Outcome([], (member, member), "are exposed")
    allowed = int(EXPOSED_AT * (~member).sum())
    first, second = (member & (one > np.sort(one[~member])[-1 - allowed]) for one in scores)
    rates = [Roc.of(one, member).tpr_at(EXPOSED_AT) for one in scores]
    # A leak of a few records can grow while the AUC falls.
    tail = [] if rates[0].value is None else [paired.of_estimates("tpr_at_1_fpr", *rates)]
    return Outcome(
        [paired.of_aucs(*scores, member), *tail],
        (first, second),
        "are newly identified as members at 1% FPR",
    )


def _word_errors(a: Side, b: Side, name: str, edits: str, words: str) -> Change:
    counts = np.nan_to_num(np.fmax(a.samples[words], b.samples[words]).astype(np.float64))
    first, second = (edits_at_worst(side.samples[edits].astype(np.float64), counts) for side in (a, b))
    return paired.of_ratios(name, "lower", first, second, counts)


def _quietness(side: Side) -> NDArray[Any]:
    """A clip that stood has no example at any loudness, and one that failed or needed no change has the quietest."""
    samples = side.samples
    broken = np.where(samples["success"], np.nan_to_num(-samples["peak_db"].astype(float), nan=np.inf), -np.inf)
    return np.where(samples["evaluated"], broken, np.inf)


def _speech(a: Side, b: Side) -> Outcome:
    changes, has_references = [], all(side.entry.metrics["clean_wer"].value is not None for side in (a, b))
    if a.entry.variant["eps"] is None:
        harm, harmed = _both(a, b, _quietness), "break under a quieter change"
        changes.append(_harder_to_break(*harm))
    elif a.entry.details["threat"]["goal"] not in ("clean", "reference"):
        harm = _both(a, b, lambda side: np.where(side.samples["evaluated"], side.samples["goal_share"], 1))
        changes.append(paired.of_shares("attack_success_rate", "lower", *harm))
        harmed = "newly read as the target"
    else:
        base, harmed = "reference" if has_references else "clean", "have more word errors under attack"
        harm = _both(a, b, lambda side: np.nan_to_num(side.samples[f"edits_vs_{base}"].astype(float), nan=np.inf))
        changes.append(_word_errors(a, b, f"wer_vs_{base}", f"edits_vs_{base}", f"{base}_words"))
    changes += [_word_errors(a, b, "clean_wer", "clean_edits", "reference_words")] if has_references else []
    return Outcome(changes, harm, harmed)


def _boxes(side: Side, column: str) -> list[Boxes]:
    return [*map(boxes_in, side.samples[column])]


def _precision(a: Side, b: Side, name: str, columns: Sequence[str]) -> list[Change]:
    """Return the change in mAP at IoU 0.5, as a mean over `columns` of predictions."""
    sets = [(_boxes(side, "truth"), [_boxes(side, column) for column in columns]) for side in (a, b)]
    if not (found := detection.paired_change(*sets, groups=scenes_in(a.samples))):
        return []
    before, after, metric = found
    return [Change(name, "higher", before, after, metric.low, metric.high, None, "half-samples")]


def _detection(a: Side, b: Side, figures: dict[str, list[str]]) -> Outcome:
    """`figures` has the columns of predictions behind each, the main one first."""

    def mistakes(side: Side) -> NDArray[Any]:
        threshold = side.entry.details.get("threat", side.entry.details).get("threshold", 0.5)
        each = (detection.image_counts(_boxes(side, "truth"), _boxes(side, column), threshold) for column in columns)
        counts: NDArray[Any] = np.sum([one["objects"] - one["found"] + one["hallucinations"] for one in each], 0)
        return counts

    columns = next(iter(figures.values()))
    known = [name for name in figures if all(side.entry.metrics[name].value is not None for side in (a, b))]
    changes = [change for name in known for change in _precision(a, b, name, figures[name])]
    return Outcome(changes, _both(a, b, mistakes), "have more objects missed or made up")


def _goal_counts(side: Side) -> tuple[str, NDArray[Any], NDArray[Any]]:
    """Return the figure that a goal other than degrade presses on, and each image's hits and chances."""
    threat, truth, found = side.entry.details["threat"], _boxes(side, "truth"), _boxes(side, "adversarial")
    if any(wanted := _boxes(side, "wanted")) or threat["target"] is not None:
        pairs = zip(truth, wanted, strict=True)
        aims = [Aim(threat["goal"], one, threat["target"], box or None, threat["threshold"]) for one, box in pairs]
        chances = np.array([len(aim.victims) if aim.kind == "mislabel" else 1 for aim in aims])
        hits = np.where(side.samples["evaluated"], np.minimum([*map(Aim.hits, aims, found)], chances), chances)
        return "target_success" if any(wanted) else "target_hit_rate", hits, chances
    counts, (name, column) = detection.image_counts(truth, found, threat["threshold"]), OF_GOAL[threat["goal"]]
    hits, evaluated, objects = counts[column], side.samples["evaluated"], counts["objects"]
    if threat["goal"] == "fabricate":
        return name, np.where(evaluated, hits, max(hits.max(), 1)), np.ones(len(truth))
    # These rates are means over the images that have objects.
    return name, np.where(evaluated, hits, objects) / objects.clip(1), objects > 0


def _detector(a: Side, b: Side) -> Outcome:
    outcome = _detection(a, b, {f"{version}_map_50": [version] for version in ("adversarial", "clean")})
    if any(side.entry.details["threat"]["goal"] == "degrade" for side in (a, b)):
        return outcome
    (name, first, chances), (other, second, _) = _both(a, b, _goal_counts)
    if name != other or not chances.any():
        return outcome
    # The views of one scene share their patch, so they are one sample of the test.
    scenes = np.unique(scenes_in(a.samples) or range(len(chances)), return_inverse=True)[1]
    sums = (np.bincount(scenes, one).astype(np.float64) for one in (first, second, chances))
    change = paired.of_ratios(f"adversarial_{name}", "lower", *sums)
    return Outcome([change, *outcome.changes], (first, second), "meet the attacker's goal more often")


def _detector_corruption(a: Side, b: Side) -> Outcome:
    names = [name for name in a.entry.details["names"] if name in COMMON] or a.entry.details["names"]
    cells = [f"{name}_{level}" for name in names for level in a.entry.details["levels"]]
    return _detection(a, b, {"corruption_map_50": cells, "clean_map_50": ["clean"]})


def _of_videos(side: Side, column: str, name: str) -> list[float | None]:
    truth, found = ([*map(tracks_in, side.samples[one])] for one in ("truth", column))
    figures = [video[name] for video in by_video(truth, found, side.entry.details["single"])]
    # A video that failed may have no truth to miss, since the clean tracks were to stand in.
    failed = ~side.samples["evaluated"] if column == "adversarial" else np.zeros(len(figures), bool)
    return [figure or 0.0 if fault else figure for figure, fault in zip(figures, failed, strict=True)]


def _tracks(a: Side, b: Side, versions: dict[str, str]) -> Outcome:
    """Videos weigh alike here, since each is one sample of the test."""
    single, changes, harms = a.entry.details["single"], [], []
    name = "mean_iou" if single else "hota"
    for prefix, column in versions.items():
        values = np.array([_of_videos(side, column, name) for side in (a, b)], np.float64)
        harms.append(-np.nan_to_num(values))
        if (known := np.isfinite(values).all(0)).any():
            changes.append(
                paired.of_shares(f"{prefix}{'' if single else 'per_video_'}{name}", "higher", *values[:, known])
            )
    return Outcome(changes, (harms[0][0], harms[0][1]), "are tracked less well")


def _tracker(a: Side, b: Side) -> Outcome:
    labelled = a.samples["labelled"].all()
    return _tracks(a, b, {"adversarial_": "adversarial"} | ({"clean_": "clean"} if labelled else {}))


def _score(a: Side, b: Side) -> Outcome:
    if a.entry.details["task"] == "detection":
        return _detection(a, b, {"map_50": ["predicted"]})
    if a.entry.details["task"] == "tracking":
        return _tracks(a, b, {"": "predicted"})
    harm = _both(a, b, lambda side: side.samples["edits"])
    return Outcome([_word_errors(a, b, "wer", "edits", "words")], harm, "have more word errors")


OUTCOMES: dict[str, Callable[[Side, Side], Outcome]] = {
    "evasion": _evasion,
    "corruption": _corruption,
    "poisoning": _poisoning,
    "baddet": _poisoning,
    "privacy": _privacy,
    "speech": _speech,
    "detector": _detector,
    "detector_corruption": _detector_corruption,
    "tracker": _tracker,
    "score": _score,
}
