"""What the report shows of one corruption evaluation, beyond the entry's own figures."""

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from stressmark.core.results import Entry, Metric
from stressmark.reporting import pictures
from stressmark.reporting.plots import ATTACKED, CERTIFIED, INK, MARKERS, SERIES, drawing, legend_above
from stressmark.reporting.room import Room
from stressmark.store.folder import RunFolder
from stressmark.store.tables import Columns, as_columns

# The sheet's image is the worst of so many that were drawn first.
CANDIDATES = 8
THUMBNAIL_SIDE = 160


@dataclass(frozen=True)
class Thumbnail:
    picture: str
    caption: str
    answer: str
    right: bool


@dataclass(frozen=True)
class Sheet:
    """One image under each corruption. `strips` has a row of thumbnails for each, the clean image first."""

    id: str
    coarse: bool
    strips: dict[str, list[Thumbnail]]


@dataclass(frozen=True)
class CorruptionSection:
    curves: dict[str, str] = field(default_factory=dict)
    sheet: Sheet | None = None
    classes: list[dict[str, Any]] = field(default_factory=list)


def corruption_section(folder: RunFolder, entry: Entry, anchor: str, room: Room) -> CorruptionSection:
    groups = itertools.groupby(
        entry.details["corruptions"] if len(entry.details["severities"]) > 1 else (), lambda one: one["group"]
    )
    curves = {group: _severity_curves(f"{anchor}-{group}", entry, list(some)) for group, some in groups}
    classes = [one | {"error": Metric(**one["error"])} for one in entry.details["per_class"]]
    # Among equals, the interval puts a class with many images before one with a single unlucky one.
    classes.sort(key=lambda one: (-one["error"].value, -one["error"].low))
    sheet = _sheet(folder, entry, as_columns(folder.read_table(entry))) if room.examples and entry.examples else None
    return CorruptionSection(curves, sheet, classes)


def _severity_curves(name: str, entry: Entry, corruptions: list[dict[str, Any]]) -> str:
    accuracy, colours = (
        entry.metrics["clean_accuracy"].value,
        itertools.cycle((ATTACKED, SERIES[0], CERTIFIED, SERIES[2])),
    )
    with drawing(name, size=(4.4, 2.7)) as (axes, finish):
        for one, colour, marker in zip(corruptions, colours, itertools.cycle(MARKERS)):
            at, value, low, high = (
                [cell[key] for cell in one["by_severity"]] for key in ("severity", "value", "low", "high")
            )
            axes.plot(
                at,
                value,
                color=colour,
                marker=marker,
                markersize=4,
                clip_on=False,
                label=one["name"].replace("_", " ").strip(),
            )
            axes.fill_between(at, low, high, color=colour, alpha=0.12, linewidth=0)
        if accuracy is not None:
            axes.axhline(1 - accuracy, color=INK, linestyle=":", linewidth=1)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set(
            xticks=at, ylim=(0, 1), xlabel="severity", ylabel="error" if entry.data["labelled"] else "changed answers"
        )
        axes.grid(axis="y")
        legend_above(axes, 2)
        return finish()


def _sheet(folder: RunFolder, entry: Entry, samples: Columns) -> Sheet:
    images, names = entry.details["images"], entry.details["class_names"]
    truth = samples["label" if entry.data["labelled"] else "clean_prediction"]
    drawn = [one.index for one in itertools.islice(folder.read_example_file(entry.examples[0]), CANDIDATES)]
    # An image that the model gets wrong anyway would show nothing.
    cells = {column for columns in entry.details["stored"] for column in columns}
    row = min(
        np.searchsorted(samples["index"], drawn).tolist(),
        key=lambda at: (
            samples["clean_prediction"][at] != truth[at],
            sum(samples[one][at] == truth[at] for one in cells),
        ),
    )
    strips: dict[str, list[Thumbnail]] = {}
    for file, columns in zip(entry.examples, entry.details["stored"], strict=True):
        if (name := columns[0].rpartition("_")[0]) in strips:
            break
        example = next(one for one in folder.read_example_file(file) if one.index == samples["index"][row])
        strips[name] = []
        for column, values in zip(columns, list(example.changed) or [example.clean], strict=True):
            answer, picture = int(samples[column][row]), (values - images["low"]) / (images["high"] - images["low"])
            said = "no answer" if answer < 0 else names[answer] if names else f"class {answer}"
            strips[name].append(
                Thumbnail(
                    pictures.data_url(picture, THUMBNAIL_SIDE), column.replace("_", " "), said, answer == truth[row]
                )
            )
    return Sheet(samples["id"][row], max(example.clean.shape[-2:]) <= 96, strips)
