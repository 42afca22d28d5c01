"""CSV files as people and spreadsheets save them."""

import csv
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stressmark.core.errors import InputError
from stressmark.core.files import read_text

TABLE_SUFFIXES = (".csv", ".tsv")
# In order of preference, and spelt as `column_key` leaves them.
LABEL_COLUMNS = (
    *("label", "labels", "truelabel", "classid", "labelid", "class", "classname", "labelname"),
    *("wnid", "category", "target", "y"),
)
_DELIMITERS = ",;\t|"
_LINES_SEARCHED = 30

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    """A file's text, with the delimiter that splits it."""

    path: Path
    text: str
    delimiter: str

    def rows(self) -> Iterator[Row]:
        """Yield the line number and trimmed cells of each row that is not empty."""
        lines = (match[0] for match in re.finditer(r".*\n|.+", self.text))
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                if any(trimmed := [cell.strip() for cell in cells]):
                    yield reader.line_num, trimmed
        except csv.Error as error:
            raise InputError(f"{self.path}:{reader.line_num}: {error}. Check its quotation marks.") from error

    def first(self, wanted: Callable[[list[str]], bool]) -> Row | None:
        """Return the first wanted row near the top. Titles and comments may come before it."""
        return next((row for row in itertools.islice(self.rows(), _LINES_SEARCHED) if wanted(row[1])), None)

    def records(self, *, after: int, header: Sequence[str]) -> Iterator[Row]:
        """Yield the rows below line `after`, each as wide as the header."""
        width = len(header)
        needed = max(place for place, name in enumerate(header) if name) + 1
        for line, cells in self.rows():
            if line <= after or cells == header:
                continue
            if any(cell.count("\n") and cell.count(self.delimiter) >= needed - 1 > 0 for cell in cells):
                raise InputError(f"{self.path}:{line}: one cell takes in whole rows above. Close its quotation mark.")
            if len(cells) < needed or any(cells[width:]):
                raise InputError(
                    f"{self.path}:{line}: this row has {len(cells)} cells, where {needed} are expected. "
                    f"Complete or delete it, and put quotation marks round any cell that holds {self.delimiter!r}."
                )
            yield line, (cells + [""] * width)[:width]


def read_table(path: Path) -> Table:
    text = read_text(path, "the table")
    if hint := re.match(r'"?sep=(.)"?\n', text):
        return Table(path, "\n" + text[hint.end() :], hint[1])
    head = re.sub(r'"[^"]*"', "", text[: 1 << 18]).split("\n")[:_LINES_SEARCHED]
    # The delimiter is on the most lines. Commas lose a tie, since they may also be in names and numbers.
    delimiter = max(_DELIMITERS, key=lambda mark: (sum(mark in line for line in head), mark != ","))
    return Table(path, text, delimiter if any(delimiter in line for line in head) else ",")


def column_key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def first_named(names: Collection[str], keys: Sequence[str]) -> str | None:
    """Return the first of `names` that spells one of `keys`, which are in the order of preference."""
    return next((name for key in keys for name in names if column_key(name) == key), None)


def find_column(table: Table, header: Sequence[str], names: Sequence[str]) -> int | None:
    """Return the place of the column with the earliest of `names`."""
    keys = [column_key(cell) for cell in header]
    name = next((name for name in names if name in keys), None)
    if name and keys.count(name) > 1:
        raise InputError(f'{table.path}: two columns are called "{name}". Rename or delete one.')
    return keys.index(name) if name else None


def has_label_column(cells: Sequence[str]) -> bool:
    return any(column_key(cell) in LABEL_COLUMNS for cell in cells)


def read_label_column(path: Path) -> NDArray[Any]:
    """Read labels in the order of the inputs: one on each line, or a table's label column."""
    table = read_table(path)
    line, header = next(table.rows(), (0, [""]))
    # A lone "y" may be the first label, but the count of labels then shows it.
    if (column := find_column(table, header, LABEL_COLUMNS)) is not None:
        return np.array([cells[column] for _, cells in table.records(after=line, header=header)])
    return np.array([cells[0] for _, cells in table.records(after=0, header=["label"])])
