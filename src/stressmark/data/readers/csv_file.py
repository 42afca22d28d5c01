"""CSV files: a manifest of image files, or feature vectors."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from stressmark.core.errors import InputError, listed
from stressmark.core.files import missing
from stressmark.core.results import note, warning
from stressmark.data.images import ImageFiles, is_image_name
from stressmark.data.row_files import OpenFile, RowFile
from stressmark.data.source import Source
from stressmark.data.spec import DataSpec
from stressmark.data.spelling import Speller
from stressmark.data.splits import pick_split
from stressmark.data.table_numbers import decimal_mark, to_number
from stressmark.data.tables import (
    LABEL_COLUMNS,
    TABLE_SUFFIXES,
    Row,
    Table,
    column_key,
    find_column,
    has_label_column,
    read_table,
)

_FILE_COLUMNS = ("file", "filepath", "path", "imagepath", "imgpath", "filename", "imagefile", "image", "img")
_ROW_NUMBER_COLUMNS = ("", "unnamed0", "index", "id")

# A line, a column's name, and the text there.
_Cell = tuple[int, str, str]


def read_csv(path: Path, spec: DataSpec) -> Source | None:
    """A CSV file that lists images in a file and a label column, or holds feature vectors and a label column."""
    if path.is_dir() or (path.suffix.lower() not in TABLE_SUFFIXES and spec.reader != "csv"):
        return None
    table = read_table(path)
    if not table.first(_names_an_image):
        return _read_vectors(table, spec.split)
    if spec.labels:
        raise InputError(
            f"{path}: a manifest holds its own labels. Put them in its label column, and leave --labels out."
        )
    return read_manifest(table, spec.split, root=path.parent)


def read_manifest(table: Table, split: str, *, root: Path) -> Source:
    """Read a list of images, whose paths are relative to `root`."""
    first = table.first(_names_an_image)
    if first is None:
        raise InputError(f'{table.path}: it names no image files. Give it the columns "file" and "label".')
    line, header = _manifest_header(table, first)
    file_column = find_column(table, header, _FILE_COLUMNS)
    if file_column is None:
        file_column = next(place for place, cell in enumerate(first[1]) if is_image_name(cell))
    label_column = find_column(table, header, LABEL_COLUMNS)
    if label_column is None and sum(map(bool, header)) > 1:
        raise InputError(f'{table.path}:{line}: none of {listed(header, most=10)} is a label column. Call it "label".')
    names, labels, speller = [], [], Speller()
    for number, cells in _records_of_split(table, (line, header), split):
        if not (name := speller.file(root, written := cells[file_column].replace("\\", "/"))):
            problem = missing(root / written, "the image") if written else "it names no file. Delete the row."
            raise InputError(f"{table.path}:{number}: {problem}")
        names.append(name)
        if label_column is not None:
            labels.append(_label(table, number, cells[label_column]))
    source = Source(ImageFiles(root, names), None if label_column is None else np.array(labels))
    _note_columns(source, table, header, label_column, split)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        message = f"Files that are listed more than once count each time, which narrows intervals: {listed(repeated)}."
        source.findings.append(warning("repeated_files", message))
    return source


def _names_an_image(cells: list[str]) -> bool:
    return any(map(is_image_name, cells))


def _manifest_header(table: Table, first: Row) -> Row:
    line, cells = first
    width = sum(map(bool, cells))

    def is_header(row: list[str]) -> bool:
        is_known = has_label_column(row) or any(column_key(cell) in _FILE_COLUMNS for cell in row)
        return is_known and sum(map(bool, row)) >= min(width, 2)

    if (header := table.first(is_header)) and header[0] < line:
        return header
    if width > 2 or next(table.rows()) != first:
        raise InputError(f'{table.path}: no header was found above line {line}. Name its columns "file" and "label".')
    return 0, [("file" if is_image_name(cell) else "label") if cell else "" for cell in cells]


def _records_of_split(table: Table, header: Row, split: str) -> Iterator[Row]:
    line, names = header
    records = table.records(after=line, header=names)
    if (column := find_column(table, names, ["split"])) is None:
        return records
    chosen = pick_split(sorted({cells[column] for _, cells in records}), split, table.path).casefold()
    return (row for row in table.records(after=line, header=names) if row[1][column].casefold() == chosen)


def _label(table: Table, line: int, cell: str) -> str:
    if not cell:
        raise InputError(f"{table.path}:{line}: the label is empty. Fill it in, or delete the row.")
    return cell


def _note_columns(source: Source, table: Table, header: list[str], label_column: int | None, split: str) -> None:
    if label_column is not None and sum(column_key(name) in LABEL_COLUMNS for name in header) > 1:
        source.findings.append(note("label_column", f'Labels were read from the column "{header[label_column]}".'))
    if find_column(table, header, ["split"]) is not None:
        source.findings.append(note("split", f"The samples are the rows of the {split} split."))


def _read_vectors(table: Table, split: str) -> Source:
    found = table.first(lambda cells: has_label_column(cells) and sum(map(bool, cells)) > 1)
    if found is None:
        raise InputError(
            f'{table.path}: it has neither names of image files nor a header with a "label" column. '
            'Name the columns: "file" and "label" for images, or the features and "label" for vectors.'
        )
    header = found[1]
    label_column = find_column(table, header, LABEL_COLUMNS)
    assert label_column is not None
    others = [place for place in range(len(header)) if place != label_column]
    columns = [place for place in others if column_key(header[place]) not in (*_ROW_NUMBER_COLUMNS, "split")]
    file, labels = OpenFile.scratch(str(table.path)), []
    mark = _mark(table, found, columns)
    for line, cells in _records_of_split(table, found, split):
        file.append(np.array([_number(table, (line, header[at], cells[at]), mark) for at in columns]).tobytes())
        labels.append(_label(table, line, cells[label_column]))
    source = Source(RowFile(file, (len(labels), len(columns)), np.dtype(np.float64)), np.array(labels))
    _note_columns(source, table, header, label_column, split)
    message = f"Each sample has {len(columns)} features: {listed(header[place] for place in columns)}."
    source.findings.append(note("feature_columns", message))
    return source


def _mark(table: Table, header: Row, columns: list[int]) -> str:
    """All rows decide it, so that each split is read alike."""
    if table.delimiter == "," and '"' not in table.text:
        return "."
    line, names = header
    rows = table.records(after=line, header=names)
    cells = (((line, names[at], row[at]), row[at]) for line, row in rows for at in columns)
    return decimal_mark(cells, table.delimiter, partial(_fault, table))


def _number(table: Table, cell: _Cell, mark: str) -> float:
    if (number := to_number(cell[2], mark)) is not None:
        return number
    if column_key(cell[1]) in _FILE_COLUMNS:
        raise _fault(table, cell, "Give each image's path with its ending, such as .png.")
    raise _fault(table, cell, "Write features as numbers, and delete the columns that are not features.")


def _fault(table: Table, cell: _Cell, fix: str) -> InputError:
    return InputError('{}:{}: column "{}" holds "{:.60}". {}'.format(table.path, *cell, fix))
