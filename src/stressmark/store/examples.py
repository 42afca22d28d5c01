"""Clean inputs and their examples as Parquet: exact float32, at about a byte a value for 8-bit images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

Values = NDArray[np.float32]


@dataclass(frozen=True)
class Example:
    """`changed` has the inputs that attacks made of it, from the smallest budget up. It may be empty."""

    index: int
    clean: Values
    changed: Sequence[Values]


def encode_examples(examples: Sequence[Example]) -> bytes:
    table = pa.table(
        {
            "index": pa.array([example.index for example in examples], pa.int64()),
            "shape": pa.array([example.clean.shape for example in examples], pa.list_(pa.int32())),
            "clean": _flattened([[example.clean] for example in examples]),
            "changed": _flattened([example.changed for example in examples]),
        }
    )
    sink = pa.BufferOutputStream()
    # Grey levels, and grey levels plus or minus eps, are few distinct values, which a dictionary holds without loss.
    # Its limit is low, so that the writer soon gives up on values that do not repeat.
    pq.write_table(
        table,
        sink,
        compression="zstd",
        dictionary_pagesize_limit=2**14,
        write_statistics=False,
        write_page_checksum=True,
    )
    encoded: bytes = sink.getvalue().to_pybytes()
    return encoded


def read_examples(path: Path) -> Iterator[Example]:
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        for batch in file.iter_batches(batch_size=8, use_threads=False):
            for index, shape, clean, changed in zip(*batch.columns, strict=True):
                yield Example(index.as_py(), _shaped(clean, shape)[0], _shaped(changed, shape))


def _flattened(rows: Sequence[Sequence[Values]]) -> pa.Array:
    offsets = np.cumsum([0, *(sum(array.size for array in row) for row in rows)])
    values = np.concatenate([np.empty(0, np.float32), *(array.ravel() for row in rows for array in row)])
    return pa.LargeListArray.from_arrays(offsets, values)


def _shaped(values: pa.Scalar, shape: pa.Scalar) -> list[Values]:
    return list(values.values.to_numpy().reshape(-1, *shape.as_py()))
