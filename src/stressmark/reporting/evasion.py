"""What the report shows of one evasion evaluation, beyond the entry's own figures."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stressmark.core.results import Entry, Metric
from stressmark.reporting import curves, evasion_words, pictures, plots
from stressmark.reporting.room import Room, StoredExamples, worst_and_first
from stressmark.reporting.sounds import Sound, sounds
from stressmark.store.folder import RunFolder
from stressmark.store.tables import as_columns

SHOWN_VIDEOS, SHOWN_FEATURES = 2, 5


@dataclass(frozen=True)
class Shown:
    """An example: pictures of an image, sounds of a clip, or the most changed features."""

    id: str
    is_worst: bool
    before: str
    after: str
    size: float
    pictures: pictures.Triptych | None
    features: list[tuple[int, float, float]]
    sounds: list[Sound]


@dataclass(frozen=True)
class EvasionSection:
    effort_plot: str | None = None
    margin_plot: str | None = None
    classes: list[dict[str, Any]] = field(default_factory=list)
    examples: list[Shown] = field(default_factory=list)
    patches: list[str] = field(default_factory=list)


def evasion_section(folder: RunFolder, entry: Entry, anchor: str, room: Room) -> EvasionSection:
    samples = as_columns(folder.read_table(entry))
    broken = samples["success"]
    survivors = samples["evaluated"] & ~broken & (samples["clean_margin"] > 0) & ~np.isnan(samples["margin"])
    effort_plot = margin_plot = None
    # A transfer attack shows the model one point, so it has no curve.
    if (
        samples["forward"].any()
        and entry.variant["eps"] is not None
        and entry.details["threat"]["knowledge"] != "transfer"
    ):
        effort_plot = plots.accuracy_by_passes(f"{anchor}-effort", **entry.details["accuracy_by_passes"])
    if survivors.any() and entry.variant["eps"] and entry.details["threat"]["knowledge"] != "labels":
        left = samples["margin"][survivors] / samples["clean_margin"][survivors]
        margin_plot = plots.margin_left(f"{anchor}-margin", np.nan_to_num(left, nan=1.0))
    examples, patches = _examples(folder, entry, samples, room), pictures.patch_urls(folder, entry, room.examples)
    return EvasionSection(effort_plot, margin_plot, _classes(entry), examples, patches)


def budget_plot(folder: RunFolder, entries: list[Entry], anchor: str) -> str | None:
    certified = {evasion_words.arm(entry): entry for entry in entries if "smoothed_accuracy" in entry.metrics}
    radii = {arm: folder.read_table(entry)["certified_radius"].to_numpy() for arm, entry in certified.items()}
    return curves.accuracy_by_budget(f"{anchor}-budget", entries, radii)


def _classes(entry: Entry) -> list[dict[str, Any]]:
    classes = [
        {"name": one["name"], "clean": Metric(**one["clean_accuracy"]), "robust": Metric(**one["robust_accuracy"])}
        for one in entry.details["per_class"]
    ]
    # Among equals, the interval puts a class with many samples before one with a single unlucky one.
    return sorted(classes, key=lambda one: (one["robust"].value, one["robust"].high, one["clean"].value))


def _chosen(entry: Entry, samples: dict[str, Any], stored: StoredExamples, room: Room) -> tuple[list[int], list[int]]:
    """The worst broke under the smallest change, where that was looked for, and else were the model's surest."""
    kept = samples["success"] & (samples["example"] >= 0) & np.isin(samples["index"], list(stored.indices))
    harm = samples["smallest"] if entry.details["accuracy_by_budget"] else -samples["clean_margin"]
    worst_first: list[int] = samples["index"][kept][np.argsort(harm[kept], kind="stable")].tolist()
    broken = set(worst_first)
    count = min(room.examples, SHOWN_VIDEOS) if "frame_rate" in entry.data else room.examples
    return worst_and_first(worst_first, [index for index in stored.indices if index in broken], count)


def _examples(folder: RunFolder, entry: Entry, samples: dict[str, Any], room: Room) -> list[Shown]:
    threat, names = entry.details["threat"], entry.details["class_names"]

    def name_of(label: int) -> str:
        return "no answer" if label < 0 else names[label] if names else f"class {label}"

    worst, first = _chosen(entry, samples, stored := StoredExamples(folder, entry), room)
    shown, frame_rate, seconds = [], entry.data.get("frame_rate"), room.seconds
    for example in stored.read([*worst, *first]):
        row = int(np.searchsorted(samples["index"], example.index))
        clean, changed = example.clean, example.changed[samples["example"][row]]
        triptych, features, played = None, [], []
        if rate := entry.data.get("sample_rate"):
            if len(clean) / rate > seconds:
                continue
            played, seconds = sounds(clean, changed, rate), seconds - len(clean) / rate
        elif frame_rate:
            triptych = pictures.filmed(clean, changed, frame_rate)
        elif pictures.is_picture(clean):
            # Of many channels, show three from the first that changed.
            start = min(int((changed != clean).any((1, 2)).argmax()), len(clean) - 3) if len(clean) > 4 else 0
            ends = np.array(threat["ranges"] or [(threat["low"], threat["high"])], np.float32).T[:, :, None, None]
            unit = [((one - ends[0]) / np.maximum(ends[1] - ends[0], 1e-30))[start:] for one in (clean, changed)]
            triptych = pictures.triptych(unit[0], unit[1], 0, 1)
        else:
            largest = np.argsort(-np.abs(changed - clean).ravel(), kind="stable")[:SHOWN_FEATURES]
            features = [(int(at), float(clean.flat[at]), float(changed.flat[at])) for at in largest]
        before, after = name_of(samples["clean_prediction"][row]), name_of(samples["prediction"][row])
        if "task" in entry.model:
            before, after = (f"margin {samples[name][row]:.3g}" for name in ("clean_margin", "margin"))
        size = float(samples["snr_db" if rate else threat["norm"]][row])
        shown.append(Shown(samples["id"][row], example.index in worst, before, after, size, triptych, features, played))
    return shown
