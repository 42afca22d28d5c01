"""What the report shows of a privacy audit, beyond each entry's own figures. No record's content is among it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.ticker import FuncFormatter

from stressmark.core.results import Entry, Metric
from stressmark.reporting.plots import ATTACKED, CERTIFIED, INK, SERIES, drawing
from stressmark.reporting.room import Room
from stressmark.store.folder import RunFolder

DASHES = ((), (5, 2), (6, 2, 1, 2), (2, 1), (10, 2), (6, 2, 1, 2, 1, 2), (3, 4))


@dataclass(frozen=True)
class PrivacySection:
    classes: list[dict[str, Any]]


def privacy_section(folder: RunFolder, entry: Entry, anchor: str, room: Room) -> PrivacySection:
    classes = [
        one | {name: Metric(**one[name]) for name in ("auc", "precision", "recall")}
        for one in entry.details.get("per_class", ())
    ]
    return PrivacySection(
        sorted(classes, key=lambda one: (one["auc"].value is None, -(one["auc"].value or 0), -(one["auc"].low or 0)))
    )


def roc_plot(entries: Sequence[Entry], anchor: str) -> str | None:
    if not (drawn := [entry for entry in entries if entry.status != "failed"]):
        return None
    least = 1 / max(drawn[0].details["non_members"], 10)
    # The dashes differ too, so that the curves can be told apart without colour.
    styles = zip(itertools.cycle((ATTACKED, SERIES[0], CERTIFIED, *SERIES[2:])), itertools.cycle(DASHES))
    with drawing(f"{anchor}-roc", size=(8.4, 4.0)) as (axes, finish):
        for entry, (colour, dashes) in zip(drawn, styles, strict=False):
            curve = entry.details["roc"]
            axes.step(
                curve["fpr"][1:],
                curve["tpr"][1:],
                where="post",
                color=colour,
                dashes=dashes,
                label=entry.variant["attack"],
            )
        axes.plot([least, 1], [least, 1], color=INK, linestyle=":", linewidth=1, label="guessing")
        axes.set(xscale="log", yscale="log", xlim=(least, 1), ylim=(least, 1))
        axes.set(xlabel="non-members wrongly accused (FPR)", ylabel="members found (TPR)")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
        axes.grid()
        axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1), borderaxespad=0)
        return finish()
