"""From the per-video table to metrics. A video that was not evaluated has no tracks under attack."""

from collections.abc import Mapping
from typing import Any

from stressmark.core.intervals import median
from stressmark.core.results import Bound, Metric
from stressmark.core.tracks import Tracks
from stressmark.store.tables import Columns
from stressmark.store.tracks import tracks_in
from stressmark.tasks.tracking import figures

VERSIONS = ("clean", "adversarial", "control")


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
