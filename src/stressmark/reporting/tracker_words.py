"""An attack on a tracker in words."""

from stressmark.core.results import Entry
from stressmark.reporting import evasion_words, track_metrics
from stressmark.reporting.figures import value

QUESTION = "Can a patch in the scene make the tracker lose its objects?"
INCONCLUSIVE = evasion_words.INCONCLUSIVE
HEADLINES = ("adversarial_hota", "adversarial_mean_iou")
MEANINGS = {"patch_share": "The patch's share of a frame, for the median video."}


def label(entry: Entry, name: str) -> str:
    return track_metrics.label(name)


def versions(entry: Entry) -> list[str]:
    return [
        one
        for one in ("clean", "control", "adversarial")
        if entry.metrics[f"{one}_{compared(entry)[0]}"].value is not None
    ]


def compared(entry: Entry) -> list[str]:
    return [name.removeprefix("adversarial_") for name in entry.metrics if name.startswith("adversarial_")]


def variant(entry: Entry) -> str:
    parts = (evasion_words.budget(entry), entry.details["threat"]["surrogate"] and "transfer", evasion_words.arm(entry))
    return ", ".join(part for part in parts if part)


def outcome(entry: Entry, name: str) -> str:
    metric, bare = entry.metrics[name], name.removeprefix("adversarial_")
    others = [
        f"{value(name, one)} with {what}"
        for version, what in (("clean", "no attack"), ("control", "a random texture"))
        if (one := entry.metrics[f"{version}_{bare}"]).value is not None
    ]
    videos, edge = (
        f"{entry.samples:,} video{'s' * (entry.samples > 1)}",
        "at most " * (metric.bound == "upper" and bool(metric.value)),
    )
    figure = f"{track_metrics.label(bare)} on {videos}"
    return f"Under attack, {figure} is {edge}{value(name, metric)}, against {' and '.join(others)}."


def conditions(entry: Entry) -> str:
    seen = " It is warped, lit and hidden as a print would be." if entry.details["threat"]["physical"] else ""
    linked = " Detections are linked by ByteTrack." * (not entry.details["single"])
    return (
        f"An attacker who {evasion_words.attacker(entry)} may change {evasion_words.change(entry)}, to make it lose "
        f"track. Each video has one texture, of 8 bits, for all its frames.{seen}{linked}"
    )
