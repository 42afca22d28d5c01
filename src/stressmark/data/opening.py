"""From a `data` block to checked samples."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch.utils.data import DataLoader

from stressmark.core import limits
from stressmark.core.classes import ClassNames, ObjectClasses
from stressmark.core.errors import InputError
from stressmark.core.hashing import digest
from stressmark.core.plurals import counted
from stressmark.core.results import note
from stressmark.core.seeds import seeded_globals, stream
from stressmark.data.audio import AUDIO_RANGE, Clips, Hearing
from stressmark.data.checks import UNIT_RANGE, check_feature_ranges, range_excesses, survey
from stressmark.data.clips import as_clips, clips_on_offer
from stressmark.data.columns.tables import is_hub_object
from stressmark.data.corners import with_corners
from stressmark.data.detection.annotating import annotated, refuse_boxes, views_together
from stressmark.data.detection.scaling import with_shorter_side
from stressmark.data.dispatch import find_source
from stressmark.data.labels import resolve_labels, sorted_names
from stressmark.data.layouts import find_layout
from stressmark.data.live import split_pair, stack_labels
from stressmark.data.reading_errors import naming
from stressmark.data.resizing import squared
from stressmark.data.samples import CheckedSamples
from stressmark.data.selection import WITHOUT_LABELS, LabelSpan, Selection
from stressmark.data.source import Item, Layout, Source
from stressmark.data.spec import DataSpec
from stressmark.data.tracking.selecting import as_footage, refuse_tracking, select_videos
from stressmark.data.tracking.videos import Videos
from stressmark.data.truth import with_truth
from stressmark.data.video.fitting import as_videos, with_faults
from stressmark.data.video.videos import VideoSamples

Rows = NDArray[np.int64]
LabelKind = Literal["classes", "text", "objects", "truth"]


def open_data(
    spec: DataSpec,
    *,
    seed: int,
    class_names: ClassNames | None,
    name_classes: bool = False,
    rows_for: Callable[[int], Rows | None] | None = None,
    hearing: Hearing | None = None,
    detects: ObjectClasses | None = None,
    follows: bool = False,
    as_truth: bool = False,
) -> Selection:
    """Draw the samples and make every check on them. `class_names` are the model's.

    `rows_for` is given the size of the data, and may return the rows to take in place of a draw. With
    `name_classes`, there is no model yet whose order counts, so class names that nothing numbers are sorted.
    `hearing` is what the model says of audio, and `detects` is there for a detector. A tracker `follows`.
    With `as_truth`, the labels are no classes, and are kept as they are.
    """
    # A factory may split its data at random: seeded, it does so alike in each process, and the caller's state is kept.
    with seeded_globals(seed, "data"):
        source = find_source(spec := as_footage(spec, follows=follows) if detects or follows else spec)
        with naming(describe_source(spec)):
            _check_lengths(source)
            if not (detects or follows):
                refuse_tracking(source, spec)
                refuse_boxes(source, spec, () if source.labels is None else source.labels[:1].tolist())
                source = as_videos(replace(source, labels=None) if spec.unlabelled else source, spec)
            elif isinstance(source.inputs, VideoSamples) or spec.unlabelled:
                raise InputError("videos in this layout, and unlabelled, are for classifiers, and this model is none.")
            source, size = as_clips(source, spec, hearing or Hearing()), len(source.inputs)
            offered = clips_on_offer(source, spec, np.unique(spec.rows.read(size)) if spec.rows else None)
            offered = (np.arange(size) if offered is None else offered)[: spec.first] if spec.first else offered
            rows = rows_for(size) if rows_for else None
            if rows is None:
                order = stream(seed, "order").permutation(size if offered is None else offered)
                rows = views_together(order, source)[: spec.limit]
            if not len(rows):
                raise InputError("rows leaves no sample. Check the indices.")
            if isinstance(source.inputs, Videos):
                return replace(select_videos(source, spec, rows, class_names, detects), offered=offered)
            if detects:
                data = _select_objects(source, spec, rows, class_names, detects, name_classes and not class_names)
                data = with_corners(data, spec.corners) if spec.corners else data
                return replace(with_shorter_side(data, spec.size) if spec.size else data, offered=offered)
            if as_truth:
                data = _select_truth(source, spec, rows)
                return replace(squared(data, spec.size) if spec.size else data, offered=offered)
            as_text = hearing and hearing.transcribes
            own_names = sorted_names(source) if name_classes and not class_names else None
            data, _ = _select(source, spec, rows, class_names or own_names, "text" if as_text else "classes")
            data = replace(data, named_by_us=bool(own_names), offered=offered)
            return squared(data, spec.size) if spec.size else data


def describe_source(spec: DataSpec) -> str:
    """Return the path or name of the data, or a few words for an object in memory."""
    source = spec.source
    if isinstance(source, str | Path):
        return str(source)
    if is_hub_object(source, "DatasetDict", "IterableDatasetDict") or isinstance(source, pa.Table):
        return type(source).__name__
    inputs, _ = split_pair(source.dataset if isinstance(source, DataLoader) else source)
    if isinstance(inputs, list | tuple):
        return f"list of {len(inputs)} samples"
    is_array = hasattr(inputs, "__array__") and hasattr(inputs, "shape")
    return f"arrays {tuple(inputs.shape)}" if is_array else type(inputs).__name__


def _select_objects(
    source: Source, spec: DataSpec, rows: Rows, class_names: ClassNames | None, detects: ObjectClasses, number: bool
) -> Selection:
    data, targets = _select(replace(source, labels=None), spec, rows, class_names, "objects")
    return annotated(data, source, spec, targets if source.labels is None else [*source.labels[rows]], detects, number)


def _select_truth(source: Source, spec: DataSpec, rows: Rows) -> Selection:
    if spec.unlabelled or source.numbered_by_folder:
        raise InputError("a task of your own needs the truth, which unlabelled and class folders do not give.")
    data, labels = _select(replace(source, labels=None), spec, rows, None, "truth")
    return with_truth(data, labels if source.labels is None else [*source.labels[rows]])


def _select(
    source: Source, spec: DataSpec, rows: Rows, class_names: ClassNames | None, labelled_with: LabelKind
) -> tuple[Selection, list[Any]]:
    """Return the selection, and the labels that came with its items, as they are."""
    inputs, size, as_text = source.inputs, len(source.inputs), labelled_with == "text"
    row_list: list[int] = rows.tolist()
    # Where all labels are at hand they come first: their faults are quicker to find than those of the inputs.
    try:
        labels = None if source.labels is None else resolve_labels(source.labels, source, class_names, inputs.sample_id)
    except InputError as error:
        raise InputError(f"{error} {WITHOUT_LABELS}") if isinstance(inputs, VideoSamples) else error from None
    labelled_rows: Sequence[int] = range(size)
    ids = labels.ids[rows] if labels else None

    declared = AUDIO_RANGE if isinstance(inputs, Clips) else spec.bounds or source.bounds
    layout = find_layout(inputs, spec.layout)
    found = survey(inputs, row_list, layout, declared)
    wanted = labelled_with == "classes" and not spec.unlabelled
    if labels is None and wanted and any(label is not None for label in found.labels):
        refuse_boxes(source, spec, found.labels)
        stored = _item_labels(found.labels)
        labels = resolve_labels(stored, source, class_names, lambda place: inputs.sample_id(row_list[place]))
        labelled_rows, ids = row_list, labels.ids

    findings = [*source.findings, *(labels.findings if labels else []), *found.findings]
    if spec.limit and spec.limit > size:
        findings.append(
            note("limit_above_size", f"The limit is {spec.limit}, but the data has only {counted(size, 'sample')}.")
        )
    span = None
    if labels:
        highest_row = labelled_rows[int(labels.ids.argmax())]
        span = LabelSpan(int(labels.ids.min()), int(labels.ids.max()), inputs.sample_id(highest_row))
    low, high = declared or UNIT_RANGE
    expected = dict(zip(row_list, found.digests, strict=True)) if inputs.runs_user_code else {}
    samples = CheckedSamples(inputs, layout, (low, high), expected)
    if spec.ranges:
        check_feature_ranges(samples, row_list, spec.ranges)
    elif source.ranges and not spec.range:
        # The layout's scale is known, so narrow values are no sign of a mistake.
        findings = [one for one in findings if one.code != "narrow_data"]
        findings += range_excesses(samples, row_list, source.ranges)
    selection = Selection(
        samples=samples,
        rows=rows,
        labels=ids,
        shapes=found.shapes,
        low=low,
        high=high,
        digests=found.digests,
        hash=digest(row_list, found.digests, None if ids is None else ids.tolist()),
        class_names=labels.names if labels else class_names,
        findings=findings,
        label_span=span,
        ordered_by=labels.ordered_by if labels else None,
        ranges=spec.ranges if spec.range else source.ranges,
        cells=source.cells,
        modalities=source.modalities,
        stored_as=_stored_as(inputs.item(row_list[0]), layout),
    )
    if isinstance(inputs, VideoSamples):
        return with_faults(selection, inputs), found.labels
    if not isinstance(inputs, Clips):
        return selection, found.labels
    if len(faults := {row: inputs.faults[row] for row in row_list if row in inputs.faults}) == len(set(row_list)):
        raise InputError(f"no clip can be used. For {inputs.sample_id(row_list[0])}, {faults[row_list[0]]}.")
    said = found.labels if source.transcripts is None else source.transcripts[rows]
    transcribed = as_text and not spec.unlabelled
    texts = {row: _text(one) for row, one in zip(row_list, said, strict=True) if transcribed and one is not None}
    hashed = digest(selection.hash, inputs.rate, [*texts.items()])
    return replace(selection, rate=inputs.rate, transcripts=texts, faults=faults, hash=hashed), found.labels


def _text(label: Any) -> str:
    text = label.item() if isinstance(label, np.ndarray | np.generic) and label.size == 1 else label
    if not isinstance(text, str | bytes):
        raise InputError(f"the model transcribes, so each label must be a text, and not {text!r:.40}.")
    return text if isinstance(text, str) else text.decode(errors="replace")


def _stored_as(item: Item, layout: Layout | None) -> tuple[np.dtype[Any], Layout | None]:
    # Only a user's own array has a layout worth keeping. Image files and CIFAR's archives get that of CIFAR-C.
    return item.values.dtype, None if item.values.ndim < 3 else "nhwc" if item.layout else layout


def _check_lengths(source: Source) -> None:
    size = len(source.inputs)
    if size == 0:
        raise InputError("there are no samples. Check the path and the split.")
    limits.check_array("the data", size)
    if source.labels is None:
        return
    if source.labels.ndim == 0:
        raise InputError(f"the labels are a single value. Give one for each of the {size} samples.")
    if (count := len(source.labels)) != size:
        raise InputError(
            f"there are {size} inputs but {count} labels, so sample {min(size, count)} has no "
            f"{'label' if count < size else 'input'}. Give one label for each input, in the same order."
        )


def _item_labels(labels: list[Any]) -> Any:
    if any(label is None for label in labels):
        raise InputError("some items have a label and some have none. Give each item as (x, y).")
    return stack_labels(labels)
