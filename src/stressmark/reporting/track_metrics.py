"""The figures of a tracker in words. A name may begin with one of the prefixes that a detector's may have."""

from stressmark.reporting import box_metrics

_WORDS = {
    "hota": ("HOTA", "The geometric mean of DetA and AssA, as a mean over IoU from 0.05 to 0.95."),
    "deta": ("DetA", "Detection: boxes that match an object, over those plus the missed and the false ones."),
    "assa": ("AssA", "Association: how far a matched box's track and its object go together through the video."),
    "mean_iou": ("mean IoU", "The overlap with the true box in the frames after the first. Videos weigh alike."),
    "mean_success_rate": ("mean success rate", "Frames with an IoU above a threshold, as a mean over 0 to 0.95."),
}
LABELS = {name: label for name, (label, _) in _WORDS.items()}
MEANINGS = {name: meaning for name, (_, meaning) in _WORDS.items()}


def label(name: str) -> str:
    return box_metrics.label(name, LABELS)


def meaning(name: str) -> str:
    return MEANINGS.get(box_metrics.split(name)[1], "")
