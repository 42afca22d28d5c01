"""Scored predictions in words."""

from stressmark.core.plurals import counted
from stressmark.core.results import Entry
from stressmark.reporting import box_metrics, speech_words, track_metrics
from stressmark.reporting.figures import value

QUESTION = "How good are these saved predictions?"
HEADLINES = ("wer", "map", "hota", "mean_iou")
INCONCLUSIVE = "Inconclusive: too many samples have no prediction. Do not quote these figures."
MEANINGS = {
    "wer": "Substitutions, deletions and insertions, over all words of the references.",
    "mean_wer": "The same for each clip, as a mean over clips.",
    "sentence_error_rate": "Clips with any error.",
    "entailment_rate": "Transcripts that follow from the reference, by an NLI model.",
    **box_metrics.MEANINGS,
    **track_metrics.MEANINGS,
}


def of_boxes(entry: Entry) -> bool:
    return entry.details.get("task") == "detection"


def of_tracks(entry: Entry) -> bool:
    return entry.details.get("task") == "tracking"


def label(entry: Entry, name: str) -> str:
    if of_tracks(entry):
        return track_metrics.label(name)
    return box_metrics.label(name) if of_boxes(entry) else speech_words.label(entry, name)


def variant(entry: Entry) -> str:
    return "saved predictions"


def outcome(entry: Entry, name: str) -> str:
    if of_tracks(entry):
        count, found = entry.metrics[name].n, value(name, entry.metrics[name])
        return f"On {counted(count, 'video')}, {track_metrics.label(name)} is {found}."
    if of_boxes(entry):
        whole, loose = (value(one, entry.metrics[one]) for one in ("map", "map_50"))
        return f"On {counted(entry.samples, 'image')}, mAP is {whole}, and {loose} at IoU 0.5."
    return f"The word error rate on {counted(entry.samples, 'clip')} is {value(name, entry.metrics[name])}."


def conditions(entry: Entry) -> str:
    if of_tracks(entry) and entry.details["single"]:
        return "The first box and unlabelled frames are left out. A frame without a predicted box has an IoU of 0."
    if of_tracks(entry):
        return "Boxes are pooled over the videos, and classes weigh alike. A track on a distractor does not count."
    if of_boxes(entry):
        return (
            f"Every box counts in AP, and those with a confidence above {entry.details['threshold']:g} in the rates. "
            "Crowds are regions to ignore."
        )
    return f"Texts are compared in {entry.details['normalisation']}."
