"""Which of a table's columns hold the inputs, the labels and the transcripts."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from stressmark.core.classes import ClassNames
from stressmark.core.errors import InputError, listed
from stressmark.core.limits import SAMPLE_RATE
from stressmark.core.results import note, warning
from stressmark.data.audio import AudioArrays, Clips, is_audio_name, is_audio_start
from stressmark.data.class_files import aliases_of
from stressmark.data.columns.boxes import objects_column, read_objects, without_format
from stressmark.data.columns.cells import ArrayCells, AudioCells, Column, ImageCells, is_array, is_number
from stressmark.data.columns.tables import Columns
from stressmark.data.images import is_image_name
from stressmark.data.live import INPUT_KEYS, stack_labels
from stressmark.data.row_files import OpenFile, RowFile
from stressmark.data.source import Inputs, Source
from stressmark.data.spec import DataSpec
from stressmark.data.splits import places_of_split
from stressmark.data.tables import LABEL_COLUMNS, column_key, first_named
from stressmark.data.transcripts import COLUMNS

_LABELS = ("finelabel", *LABEL_COLUMNS)
_INPUTS = (*map(column_key, INPUT_KEYS), "audio")
# pandas stores its index as __index_level_0__.
_BOOKKEEPING = (
    "",
    "id",
    "idx",
    "index",
    "indexlevel0",
    "unnamed0",
    "imageid",
    "split",
    "file",
    "filename",
    "filepath",
    "path",
    "imagepath",
    "imagefilepath",
)


def read_columns(table: Columns, spec: DataSpec) -> Source:
    names = table.schema.names
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f'two columns are called "{repeated[0]}". Rename or delete one.')
    if not len(table):
        raise InputError("there are no samples. Check the path and the split.")
    if spec.labels:
        raise InputError('a table holds its own labels. Put them in a column called "label", and leave --labels out.')
    rows, label = _rows_of_split(table, spec.split), first_named(names, _LABELS)
    if label is None and len(classes := [name for name in names if "names" in table.feature(name)]) == 1:
        label = classes[0]
    others = [name for name in names if name != label]
    source, used = _inputs(table, others, rows)
    part = f" in the rows of the {spec.split} split" if len(rows) < len(table) else ""
    if (objects := objects_column(table)) and spec.box_format:
        source.objects, findings = read_objects(table, objects, rows, source.inputs, spec.box_format)
        said = f'The images were read from "{used[0]}", and {spec.box_format} boxes from "{objects}"{part}.'
        source.findings += [note("columns", said), *findings]
        return source
    source.unread_boxes = objects and without_format(objects)
    if objects and label is None and not spec.unlabelled:
        raise InputError(f'{source.unread_boxes} For a classifier, add a column "label", or give --unlabelled.')
    others = [name for name in others if name not in used and column_key(name) not in _BOOKKEEPING]
    if isinstance(source.inputs, Clips):
        label = _with_speech(source, table, rows, spec) or label
    # Without a label column, the labels may be among the features.
    if label is None and (others or used[1:]) and source.transcripts is None and not spec.unlabelled:
        raise InputError(
            f'none of {listed(names, most=10)} is the label column. Call it "label", or give --unlabelled.'
        )
    if label is not None:
        _with_labels(source, table, label, rows)
    labelled = "" if source.labels is None else f', and the labels from "{label}"'
    source.findings.append(note("columns", f"The inputs were read from the columns {listed(used)}{labelled}{part}."))
    return source


def class_names(feature: dict[str, Any]) -> ClassNames | None:
    if not isinstance(names := feature.get("names"), list) or not names:
        return None
    return ClassNames(tuple(aliases_of(str(name)) or (str(at),) for at, name in enumerate(names)))


def _rows_of_split(table: Columns, split: str) -> Sequence[int]:
    if (column := first_named(table.schema.names, ["split"])) is None:
        return range(len(table))
    return places_of_split(table.values(column), split, f'the column "{column}"')


def _inputs(table: Columns, names: list[str], rows: Sequence[int]) -> tuple[Source, list[str]]:
    found = {name: inputs for name in names if (inputs := _samples_in(Column(table, name, rows))) is not None}
    # A file's name often stands beside its contents.
    found = {name: one for name, one in found.items() if column_key(name) not in _BOOKKEEPING} or found
    if name := next(iter(found)) if len(found) == 1 else first_named(list(found), _INPUTS):
        return Source(found[name]), [name]
    if found:
        raise InputError(f'any of the columns {listed(found)} may hold the inputs. Call the right one "x".')
    features = [name for name in names if column_key(name) not in _BOOKKEEPING]
    if (strange := [name for name in features if not is_number(table.schema.field(name).type)]) or not features:
        raise InputError(
            f"no column holds images, audio or arrays, and {listed(strange) or 'the rest'} cannot be features. "
            "Give features as numbers, and delete the columns that are not features."
        )
    return Source(_features(table, features, rows)), features


def _samples_in(column: Column) -> Inputs | None:
    kind, feature = column.table.schema.field(column.name).type, column.table.feature(column.name)
    fields = {field.name: field.type for field in kind} if pa.types.is_struct(kind) else {}
    if is_array(kind):
        return ArrayCells(column)
    if "array" in fields and is_array(fields["array"]) and "sampling_rate" in fields:
        return _decoded_audio(column)
    if is_number(kind) or (fields and not fields.keys() & {"bytes", "path"}):
        return None
    is_image, is_audio = (feature.get("_type") == name for name in ("Image", "Audio"))
    if not (is_image or is_audio):
        first = column.table.cell(column.name, column.rows[0]).as_py()
        first = first.get("bytes") or first.get("path") if isinstance(first, dict) else first
        if isinstance(first, bytes):
            is_image = not (is_audio := is_audio_start(first))
        elif isinstance(first, str):
            is_image, is_audio = is_image_name(first), is_audio_name(first)
    if is_audio:
        clips, rate = AudioCells(column), feature.get("sampling_rate")
        clips.stated_rate = _checked_rate(rate, column) if rate else None
        return clips
    return ImageCells(column) if is_image else None


def _decoded_audio(column: Column) -> Clips:
    batches = column.table.batches([column.name])
    rates = {rate for batch in batches for rate in batch[column.name].field("sampling_rate").to_pylist()}
    if len(rates) > 1:
        raise InputError(f'the clips in "{column.name}" have several rates ({listed(rates)}). Store them as files.')
    return AudioArrays(ArrayCells(column, "array"), _checked_rate(rates.pop(), column))


def _checked_rate(rate: object, column: Column) -> int:
    if not isinstance(rate, int) or not 0 < rate <= SAMPLE_RATE:
        raise InputError(f'"{column.name}" has the rate {rate!r:.20}. Give a whole number up to {SAMPLE_RATE:,}.')
    return rate


def _features(table: Columns, names: list[str], rows: Sequence[int]) -> Inputs:
    (wanted := np.zeros(len(table), bool))[rows] = True
    file, start = OpenFile.scratch("the features"), 0
    for batch in table.batches(names):
        values = np.column_stack([batch[name].to_numpy(zero_copy_only=False).astype(np.float64) for name in names])
        file.append(values[wanted[start : start + len(batch)]].tobytes())
        start += len(batch)
    return RowFile(file, (len(rows), len(names)), np.dtype(np.float64))


def _with_speech(source: Source, table: Columns, rows: Sequence[int], spec: DataSpec) -> str | None:
    """Add the transcripts, and return the column that `label_by` asks for."""
    text, speaker = (first_named(table.schema.names, COLUMNS[key]) for key in ("text", "speaker"))
    if text is not None:
        source.transcripts = np.fromiter(table.values(text), object)[rows]
    if spec.label_by and (speaker if spec.label_by == "speaker" else text) is None:
        raise InputError(f"the {spec.label_by} of each clip is not known. Add its column, or leave label_by out.")
    return spec.label_by and (speaker if spec.label_by == "speaker" else text)


def _with_labels(source: Source, table: Columns, column: str, rows: Sequence[int]) -> None:
    values, names = table.values(column), class_names(table.feature(column))
    if None in (labels := [values[row] for row in rows]):
        raise InputError(f'row {rows[labels.index(None)]} of "{column}" is empty. Give it a label, or delete the row.')
    if names and all(label == -1 for label in labels):
        message = "Every label is -1, as in a test set whose labels are withheld, so changed answers are counted."
        source.findings.append(warning("labels_withheld", f"{message} For accuracy, give the validation split."))
        return
    source.labels, source.class_names = stack_labels(labels), names
    with suppress(ValueError):
        if names and [int(one[0]) for one in names.aliases] != list(range(len(names))):
            order = listed(one[0] for one in names.aliases)
            message = (
                f"The classes are called {order}, but numbered from 0 in that order. Check that the model does so."
            )
            source.findings.append(warning("label_order", message))
