"""A corruption evaluation in words."""

from stressmark.core.corruption_names import COMMON
from stressmark.core.errors import listed
from stressmark.core.plurals import counted
from stressmark.core.results import Entry
from stressmark.evaluations.corruption.doubts import BENCHMARKS
from stressmark.reporting.figures import percent, value

QUESTION = "Does the model hold up under noise, blur, weather and compression?"
HEADLINES = ("mce", "extra_error", "flip_rate")
INCONCLUSIVE = "Inconclusive: the model could not be scored reliably. Do not quote these figures."
MEANINGS = {
    "clean_accuracy": "Classified correctly with no corruption.",
    "mce": "The plain mean of the errors over corruptions and severities, as is usual for CIFAR-C.",
    "corruption_accuracy": "One minus that mean.",
    "normalized_mce": "The mean over corruptions of the error as a share of the baseline's, as is usual for "
    "ImageNet-C.",
    "relative_mce": "The same for the rise over the clean error.",
    "worst_cell_error": "The error under the worst corruption and severity.",
    "extra_error": "The mean error under the corruptions that are outside mCE.",
    "flip_rate": "Answers that are not the one on the clean image, in the mean over corruptions and severities.",
}
LABELS = {
    "mce": "mCE",
    "corruption_accuracy": "corruption accuracy (RA)",
    "normalized_mce": "normalised mCE",
    "relative_mce": "relative mCE",
}


def label(entry: Entry, name: str) -> str:
    if name in LABELS and entry.details["subset"]:
        return f"{LABELS[name].replace('mCE', 'mean error').removesuffix(' (RA)')} on a subset"
    if name == "worst_cell_error" and entry.details["subset"]:
        return "worst cell error on a subset"
    return "mCE (mean error)" if name == "mce" else LABELS.get(name, name.replace("_", " "))


def variant(entry: Entry) -> str:
    subset = entry.details["subset"]
    return f"{f'subset: {subset}' if subset else f'{len(COMMON)} corruptions'}, {entry.details['images']['source']}"


def outcome(entry: Entry, name: str) -> str:
    share, worst = value(name, entry.metrics[name]), entry.details["worst_cell"]
    cell = f"{worst['corruption'].replace('_', ' ')} at severity {worst['severity']}"
    if name == "flip_rate":
        return (
            f"Corruption changes {share} of the answers on {counted(entry.samples, 'image')}, and {cell} the most. "
            "The data has no labels, so the error is unknown."
        )
    accuracy = entry.metrics["clean_accuracy"].value
    clean = "" if accuracy is None else f", against {percent(1 - accuracy)} when they are clean"
    return (
        f"Under corruption the model gets {share} of {counted(entry.samples, 'image')} wrong{clean}. The worst is "
        f"{cell}, with {value(name, entry.metrics['worst_cell_error'])}."
    )


def conditions(entry: Entry) -> str:
    images, names, severities = entry.details["images"], entry.settings["corruptions"], entry.settings["severities"]
    common = [name.replace("_", " ") for name in names if name in COMMON]
    which = f"the benchmark's {len(COMMON)} corruptions" if len(common) == len(COMMON) else listed(common, most=15)
    extra = f"{len(names) - len(common)} that stay outside the mean" if len(common) < len(names) else ""
    shown = (
        f"Each image is shown under {', and '.join(filter(None, (which, extra)))}, at severity {listed(severities)}."
    )
    if images["source"] == "published":
        return f"{shown} The images are a published set's."
    frost = f", and frost from {images['frost']} textures" if images["frost"] else ""
    return f"{shown} The images were generated, with the constants of {BENCHMARKS[images['constants']]}{frost}."
