"""Compares the samples that a run stored with the data set that it names."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stressmark.core.results import Entry
from stressmark.data.selection import Selection
from stressmark.evaluations.corruption.images import cells_hash
from stressmark.reporting.wording import topic
from stressmark.store.boxes import boxes_in
from stressmark.store.folder import RunFolder


def altered_data(folder: RunFolder, entry: Entry, samples: dict[str, Any], data: Selection) -> Iterator[str]:
    cells = (entry.settings["corruptions"], entry.settings["severities"]) if entry.kind == "corruption" else None
    if (hashed := cells_hash(data, *cells) if cells and data.cells else data.hash) != entry.data["hash"]:
        yield f"the data's hash is {hashed[:12]}, but the run was made with {str(entry.data['hash'])[:12]}"
        return
    rows, column = data.rows.tolist(), "reference" if topic(entry) == "speech" else "label"
    given: list[Any] = [-1] * len(rows) if data.labels is None else data.labels.tolist()
    labels: dict[int, Any] = dict(
        zip(rows, given if column == "label" else map(data.transcripts.get, rows), strict=True)
    )
    if "truth" in samples:
        labels = {
            row: one.boxes.listed() if (one := data.annotations.get(row)) and one.complete else None for row in rows
        }
        stored = [
            boxes_in(cell).listed() if known else None
            for cell, known in zip(samples["truth"], samples["labelled"], strict=True)
        ]
    else:
        stored = samples[column].tolist()
    for index, label, name in zip(samples["index"].tolist(), stored, samples["id"], strict=True):
        if labels.get(index) != label:
            yield f"sample {name}: its label is not the data's"
    if not entry.partial and entry.samples + sum(entry.details.get(key, 0) for key in ("left_out", "fitted_on")) != len(
        labels
    ):
        yield "some of the samples that were drawn are missing"
    # A corruption's stored images may have been resized, or be those of another cell.
    for example in () if cells else folder.read_examples(entry):
        if example.index not in labels or not np.array_equal(data.samples.read([example.index])[0], example.clean):
            yield f"the stored clean input at row {example.index} is not the data's"
