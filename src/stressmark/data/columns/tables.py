"""One face for the tables that hold data in columns."""

import bisect
import json
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from stressmark.core import limits
from stressmark.core.errors import InputError, describe
from stressmark.data.reading_errors import reading
from stressmark.data.row_files import BLOCK_BYTES, OpenFile

ROWS_AT_ONCE = 256
_PIECE_BYTES = 2**15


class Columns(ABC):
    """`features` is what Hugging Face says of each column, and `folder` is where paths in cells start."""

    def __init__(self, schema: pa.Schema, features: Any = None, folder: Path | None = None) -> None:
        self.schema, self.folder = schema, folder or Path.cwd()
        self._features = _stored_features(schema) if features is None else features

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]: ...

    @abstractmethod
    def cell(self, name: str, row: int) -> pa.Scalar: ...

    def values(self, name: str) -> list[Any]:
        """Load a whole column. For labels and texts, never for inputs."""
        return [value for batch in self.batches([name]) for value in batch[name].to_pylist()]

    def feature(self, name: str) -> dict[str, Any]:
        return found if isinstance(found := self._features.get(name), dict) else {}

    def class_names_in(self, column: str, field: str) -> list[Any]:
        """Return the names of a `ClassLabel` inside a column. The library's versions note lists in several ways."""
        found = _without_lists(_without_lists(self._features.get(column)).get(field)).get("names")
        return found if isinstance(found, list) else []


class ArrowColumns(Columns):
    def __init__(self, table: pa.Table) -> None:
        super().__init__(table.schema)
        self._table = table

    def __len__(self) -> int:
        return len(self._table)

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        yield from self._table.select(names).to_batches(ROWS_AT_ONCE)

    def cell(self, name: str, row: int) -> pa.Scalar:
        return self._table[name][row]


class HubColumns(Columns):
    """A `datasets.Dataset`, asked for its stored form: its own decoders would need more packages, and follow URLs."""

    def __init__(self, dataset: Any) -> None:
        shown = dataset.format["columns"]
        dataset = dataset if dataset.format["output_all_columns"] else dataset.select_columns(shown)
        super().__init__(dataset.features.arrow_schema, dataset.features.to_dict())
        self._dataset = dataset.with_format("arrow")

    def __len__(self) -> int:
        return len(self._dataset)

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for table in self._dataset.select_columns(list(names)).iter(ROWS_AT_ONCE):
            yield from table.to_batches()

    def cell(self, name: str, row: int) -> pa.Scalar:
        return self._dataset[row][name][0]


class ParquetColumns(Columns):
    """Files with the same columns, one after another.

    Samples are asked for in random order, and a row group decodes only as a whole. So the first use of a group copies
    its column to a scratch file, in small pieces.
    """

    def __init__(self, files: Sequence[Path]) -> None:
        self._groups, self._starts, schemas = list[tuple[Path, int]](), [0], []
        for path in files:
            with _opened(path) as file:
                schemas.append(file.schema_arrow)
                groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
                limits.check_unpacked(path, sum(group.total_byte_size for group in groups))
                for at, group in enumerate(groups):
                    self._groups.append((path, at))
                    self._starts.append(self._starts[-1] + max(group.num_rows, 0))
            if not schemas[-1].equals(schemas[0]) or _stored_features(schemas[-1]) != _stored_features(schemas[0]):
                raise InputError(f"{path}: its columns or classes differ from those of {files[0].name}. Name one file.")
        limits.check_array(files[0], self._starts[-1])
        super().__init__(schemas[0], folder=files[0].parent)
        self._scratch, self._lock = OpenFile.scratch(str(files[0])), threading.Lock()
        # By column and group: each piece's first row, and its place and length in the scratch file.
        self._pieces: dict[tuple[str, int], list[tuple[int, int, int]]] = {}

    def __len__(self) -> int:
        return self._starts[-1]

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for group in range(len(self._groups)):
            yield from self._batches_of(group, names)

    def cell(self, name: str, row: int) -> pa.Scalar:
        group = bisect.bisect_right(self._starts, row) - 1
        with self._lock:
            if (pieces := self._pieces.get((name, group))) is None:
                pieces = self._pieces[name, group] = list(self._copied(name, group))
        first, offset, length = pieces[bisect.bisect_right(pieces, row, key=lambda piece: piece[0]) - 1]
        return pa.ipc.open_stream(self._scratch.read(offset, length)).read_next_batch()[name][row - first]

    def _copied(self, name: str, group: int) -> Iterator[tuple[int, int, int]]:
        row = self._starts[group]
        for batch in self._batches_of(group, [name]):
            batch, step = batch.replace_schema_metadata(), max(len(batch) * _PIECE_BYTES // (batch.nbytes + 1), 1)
            for at in range(0, len(batch), step):
                with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
                    writer.write_batch(batch.slice(at, step))
                yield row + at, self._scratch.size, len(piece := sink.getvalue().to_pybytes())
                self._scratch.append(piece)
            row += len(batch)

    def _batches_of(self, group: int, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        (path, at), rows, size = self._groups[group], 0, 0
        with _opened(path) as file:
            for batch in file.iter_batches(ROWS_AT_ONCE, [at], list(names), use_threads=False):
                batch.validate(full=True)
                rows, size = rows + len(batch), size + batch.nbytes
                # The stated size is that before repeated values are written out.
                limits.check_unpacked(path, size)
                yield batch
            if rows != self._starts[group + 1] - self._starts[group]:
                raise pa.ArrowInvalid("it holds another number of rows than it states")


def is_hub_object(live: object, *kinds: str) -> bool:
    """Tell without importing `datasets`. A user's own module may have that name, too."""
    library = sys.modules.get("datasets")
    return any(isinstance(kind := getattr(library, name, None), type) and isinstance(live, kind) for name in kinds)


def _without_lists(feature: Any) -> dict[str, Any]:
    while True:
        if isinstance(feature, list) and feature:
            feature = feature[0]
        elif isinstance(feature, dict) and "feature" in feature:
            feature = feature["feature"]
        else:
            return feature if isinstance(feature, dict) else {}


def _stored_features(schema: pa.Schema) -> dict[str, Any]:
    try:
        return dict(json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features", {}))
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise InputError("what Hugging Face noted of its columns is damaged. Copy or download it again.") from None


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    # Opened here, since the library would take some names for addresses.
    with reading(path), path.open("rb") as stream:
        try:
            yield pq.ParquetFile(stream, buffer_size=BLOCK_BYTES, pre_buffer=False, page_checksum_verification=True)
        except (pa.ArrowException, UnicodeDecodeError) as error:
            raise InputError(
                f"{path}: this is not Parquet, or is damaged or cut off ({describe(error)}). Copy or download it again."
            ) from error
