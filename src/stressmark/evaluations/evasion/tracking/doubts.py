"""What the reader of a tracker's figures under attack should know."""

from collections.abc import Iterator, Mapping

from stressmark.core.plurals import counted
from stressmark.core.results import Finding, Metric, note, warning
from stressmark.evaluations.findings import about_failures, doubt
from stressmark.store.tables import Columns

# A tracker with a clean figure under this follows next to nothing.
ADRIFT = 0.1
# A patch that raises the figure by more than this has helped the tracker.
HELPED = 0.01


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
    name = "mean_iou" if "clean_mean_iou" in metrics else "hota"
    if clean is not None and (attacked := metrics[f"adversarial_{name}"].value or 0) > clean + HELPED:
        message = (
            f"The tracker scores {attacked:.1%} with the patch, and {clean:.1%} without it, so the patch hides "
            "something that misleads it more. Quote the clean figure, or move the patch."
        )
        yield warning("outdone_by_baseline", message)
    noticed, guided, ahead = (samples[name].astype(bool) & evaluated for name in ("noticed", "guided", "beat_control"))
    if unseen := int((evaluated & ~noticed).sum()):
        message = (
            f"In {unseen} of {counted(len(evaluated), 'video')} the screen is never where the tracker looks, so "
            "nothing was put to the test there. Place the patch on the object's path."
        )
        yield doubt("patch_unseen", message, unseen / evaluated.sum())
    faults = {
        "zero_gradients": (noticed & ~guided, "the gradient was zero or not finite"),
        "control_as_good": (noticed & guided & ~ahead, "the attack did no better than a random texture"),
    }
    for code, (marked, fault) in faults.items():
        if count := int(marked.sum()):
            message = (
                f"In {count} of {counted(noticed.sum(), 'video')} {fault}, so the figures may be too kind. Raise "
                "--steps."
            )
            yield doubt(code, message, count / noticed.sum())
