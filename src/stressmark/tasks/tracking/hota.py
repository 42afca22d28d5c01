"""HOTA (Luiten et al., 2021, arXiv:2009.07736), from sums that add up over videos."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stressmark.core.boxes import Floats, overlaps
from stressmark.core.tracks import Tracks

ALPHAS = np.arange(0.05, 0.99, 0.05)
DISTRACTOR_IOU = 0.5
# As in TrackEval, so that an IoU which is at a threshold but for round-off reaches it.
SLACK = float(np.finfo(float).eps)
# Of the counts for each threshold: hits, their association, objects and reported boxes.
OBJECTS = 2


class _Frame(NamedTuple):
    objects: NDArray[np.int64]
    tracks: NDArray[np.int64]
    ious: Floats


def sums(truth: Tracks, predicted: Tracks, label: int) -> Floats:
    """Return (4, 19): for each of `ALPHAS`, the hits, their summed association, and the true and the tracked boxes."""
    from scipy.optimize import linear_sum_assignment

    frames = _numbered(_frames(truth, predicted, label))
    lives = np.bincount(np.concatenate([one.objects for one in frames]))
    lengths = np.bincount(np.concatenate([one.tracks for one in frames]))
    together = np.zeros((len(lives), len(lengths)))
    for objects, tracks, ious in frames:
        rivals = ious.sum(0) + ious.sum(1, keepdims=True) - ious
        together[np.ix_(objects, tracks)] += np.divide(ious, rivals, out=np.zeros_like(ious), where=rivals > SLACK)
    spans = lives[:, None] + lengths
    alignment, pairs, closeness = together / (spans - together), [], []
    for objects, tracks, ious in frames:
        rows, columns = linear_sum_assignment(-alignment[np.ix_(objects, tracks)] * ious)
        pairs.append(objects[rows] * len(lengths) + tracks[columns])
        closeness.append(ious[rows, columns])
    matched, matched_ious, result = np.concatenate(pairs), np.concatenate(closeness), np.zeros((4, len(ALPHAS)))
    for at, alpha in enumerate(ALPHAS):
        pair, hits = np.unique(matched[matched_ious >= alpha - SLACK], return_counts=True)
        result[:, at] = hits.sum(), (hits**2 / (spans.ravel()[pair] - hits)).sum(), lives.sum(), lengths.sum()
    return result


def scores(by_class: Floats) -> Floats:
    """Return HOTA, DetA and AssA from the sums (classes, 4, 19): means over the classes that have true boxes."""
    hits, association, objects, reported = by_class[by_class[:, OBJECTS, 0] > 0].transpose(1, 0, 2)
    if not len(hits):
        return np.full(3, np.nan)
    detection, linking = hits / (objects + reported - hits), association / np.maximum(hits, 1)
    return np.array([np.sqrt(detection * linking).mean(), detection.mean(), linking.mean()])


def _frames(truth: Tracks, predicted: Tracks, label: int) -> list[_Frame]:
    """Return one class of each frame, without the distractors and the tracks that are on them."""
    from scipy.optimize import linear_sum_assignment

    length, frames = max(len(truth), len(predicted), 1), []
    truth, predicted = truth.span(0, length), predicted.span(0, length)
    for true, objects, found, tracks in zip(truth.boxes, truth.ids, predicted.boxes, predicted.ids, strict=True):
        is_true, is_found = true.labels == label, found.labels == label
        ious, crowd = np.nan_to_num(overlaps(true.corners[is_true], found.corners[is_found])), true.crowd[is_true]
        counts = np.ones(ious.shape[1], bool)
        if (excuses := crowd & (true.scores[is_true] > 0)).any():
            close = np.where(ious >= DISTRACTOR_IOU - SLACK, ious, 0)
            rows, columns = linear_sum_assignment(-close)
            counts[columns[excuses[rows] & (close[rows, columns] > 0)]] = False
        frames.append(_Frame(objects[is_true][~crowd], tracks[is_found][counts], ious[~crowd][:, counts]))
    return frames


def _numbered(frames: list[_Frame]) -> list[_Frame]:
    objects = np.unique(np.concatenate([one.objects for one in frames]))
    tracks = np.unique(np.concatenate([one.tracks for one in frames]))
    return [_Frame(objects.searchsorted(one.objects), tracks.searchsorted(one.tracks), one.ious) for one in frames]
