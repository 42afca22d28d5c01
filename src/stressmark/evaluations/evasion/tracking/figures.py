"""From the per-video table to metrics. A video that was not evaluated has no tracks under attack."""

from collections.abc import Iterator, Mapping
from typing import Any

from stressmark.core.intervals import median
from stressmark.core.plurals import counted
from stressmark.core.results import Bound, Finding, Level, Metric, note, warning
from stressmark.core.tracks import Tracks
from stressmark.evaluations.evasion.detection.doubts import DOUBTFUL_SHARE
from stressmark.evaluations.findings import about_failures
from stressmark.store.tables import Columns
from stressmark.store.tracks import tracks_in
from stressmark.tasks.tracking import figures

VERSIONS = ("clean", "adversarial", "control")
# A tracker with a clean figure under this follows next to nothing.
ADRIFT = 0.1


def no_metrics(reason: str, single: bool) -> dict[str, Metric]:
    return {
        f"{version}_{name}": one for version in VERSIONS for name, one in figures.no_metrics(reason, single).items()
    }


def figures_of(samples: Columns, facts: Mapping[str, Any]) -> tuple[dict[str, Metric], dict[str, Any]]:
    single, truth, metrics = facts["single"], _truths(samples, facts["single"]), dict[str, Metric]()
    steady, videos = (
        not facts["threat"]["random"] and samples["evaluated"].all(),
        [{"id": name} for name in samples["id"]],
    )
    for version in VERSIONS:
        found = [*map(tracks_in, samples[version])]
        bound: Bound = "upper" if steady and version == "adversarial" else "neither"
        own = (figures.single_object_metrics if single else figures.tracking_metrics)(truth, found, bound=bound)
        if version == "clean" and not samples["labelled"].all():
            own = figures.no_metrics("there is no truth, so the clean tracks stand in for it", single, len(truth))
        metrics |= {f"{version}_{name}": metric for name, metric in own.items()}
        for video, some in zip(videos, figures.by_video(truth, found, single), strict=True):
            video |= {f"{version}_{name}": figure for name, figure in some.items()}
    shares = samples["patch_share"][samples["evaluated"]]
    return metrics | {"patch_share": median(shares, better="neither", if_empty="no video was evaluated")}, {
        "videos": videos
    }


def _truths(samples: Columns, single: bool) -> list[Tracks]:
    """An unreadable video without a truth has no clean tracks either. So as to count, it misses all of the fullest."""
    truths = [*map(tracks_in, samples["truth"])]
    counts = [sum(int((~one.crowd).sum()) for one in truth.boxes) for truth in truths]
    fullest = truths[counts.index(max(counts))]
    rows = zip(truths, counts, map(tracks_in, samples["clean"]), strict=True)
    return [fullest if count <= single and not len(clean) else truth for truth, count, clean in rows]


def doubts(samples: Columns, metrics: Mapping[str, Metric]) -> Iterator[Finding]:
    yield from about_failures(evaluated := samples["evaluated"], samples["error"])
    if not (labelled := samples["labelled"].astype(bool)[evaluated]).all():
        message = "Where there is no truth, the clean tracks stand in, so the figures show how far they move."
        mixed = " That is kinder than the truth of the other videos. Choose one kind with --subset."
        yield warning("unlabelled", message + mixed) if labelled.any() else note("unlabelled", message)
    if evaluated.any() and all(one.value is None for name, one in metrics.items() if name.startswith("adversarial_")):
        message = "No video has a box to score, so nothing was put to the test. Check the truth, or give more --frames."
        yield Finding(level="error", code="nothing_to_follow", message=message)
        return
    if (clean := next(iter(metrics.values())).value) is not None and clean < ADRIFT:
        message = f"With no attack the tracker scores only {clean:.1%}. Check its weights, classes and truth."
        yield warning("near_chance", message)
    noticed, guided, ahead = (samples[name].astype(bool) & evaluated for name in ("noticed", "guided", "beat_control"))
    if unseen := int((evaluated & ~noticed).sum()):
        message = (
            f"In {unseen} of {counted(len(evaluated), 'video')} the screen is never where the tracker looks, so "
            "nothing was put to the test there. Place the patch on the object's path."
        )
        yield Finding(level="warning" if noticed.any() else "error", code="patch_unseen", message=message)
    faults = {
        "zero_gradients": (noticed & ~guided, "the gradient was zero or not finite"),
        "control_as_good": (noticed & guided & ~ahead, "the attack did no better than a random texture"),
    }
    for code, (marked, fault) in faults.items():
        if count := int(marked.sum()):
            level: Level = "error" if count > DOUBTFUL_SHARE * noticed.sum() else "warning"
            message = (
                f"In {count} of {counted(noticed.sum(), 'video')} {fault}, so the figures may be too kind. Raise "
                "--steps."
            )
            yield Finding(level=level, code=code, message=message)
