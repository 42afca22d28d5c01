"""The private cache of finished units. Deleting it loses no result, only the chance to reuse work."""

import hashlib
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stressmark.core.files import replacing
from stressmark.core.hashing import digest_file
from stressmark.core.results import Cost
from stressmark.store.examples import encode_examples, read_examples

WITNESS_TOLERANCE = 1e-3


@dataclass(frozen=True)
class UnitOutput:
    """What a unit gives. One that is not `whole`, because some samples failed, is run again next time."""

    table: pa.Table
    notes: dict[str, Any] = field(default_factory=dict)
    cost: Cost = field(default_factory=Cost)
    examples: bytes | None = None
    whole: bool = True


class UnitCache:
    """A `witness` is a few numbers of the model's behaviour. It catches a change that the model's hash did not see."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def can_reuse(self, key: str, witness: Sequence[float]) -> bool:
        try:
            _, record = self._read(key)
            examples = self.examples_file(key)
            intact = record["examples"] == (digest_file(examples) if examples else None)
        except (OSError, ValueError, KeyError, TypeError, pa.ArrowException):
            return False
        return bool(intact and record["whole"] and _alike(record["witness"], witness))

    def save(self, key: str, output: UnitOutput, witness: Sequence[float]) -> None:
        # The examples go first: the table's presence is what marks the unit as done.
        if output.examples is None:
            self._examples_path(key).unlink(missing_ok=True)
        else:
            with replacing(self._examples_path(key)) as scratch:
                scratch.write_bytes(output.examples)
        examples = None if output.examples is None else hashlib.sha256(output.examples).hexdigest()
        record = {"notes": output.notes, "whole": output.whole, "witness": list(witness), "examples": examples}
        with replacing(self._table_path(key)) as scratch:
            table = output.table.replace_schema_metadata({"unit": json.dumps(record)})
            pq.write_table(table, scratch, write_page_checksum=True)

    def load(self, key: str) -> UnitOutput:
        """Return a unit's table and notes. Its examples stay on disk."""
        table, record = self._read(key)
        return UnitOutput(table, record["notes"], whole=record["whole"])

    def examples_file(self, key: str) -> Path | None:
        return path if (path := self._examples_path(key)).exists() else None

    def trim_examples(self, key: str, most: int) -> int:
        """Drop all but the first `most` of a unit's examples, and return how many are left."""
        if (path := self.examples_file(key)) is None:
            return 0
        count: int = pq.read_metadata(path).num_rows
        if count > most:
            kept = encode_examples(list(itertools.islice(read_examples(path), most))) if most else None
            self.save(key, replace(self.load(key), examples=kept), self._read(key)[1]["witness"])
        return min(count, most)

    def _read(self, key: str) -> tuple[pa.Table, dict[str, Any]]:
        with pq.ParquetFile(self._table_path(key), page_checksum_verification=True) as file:
            table = file.read(use_threads=False)
        return table.replace_schema_metadata(), json.loads(table.schema.metadata[b"unit"])

    def _table_path(self, key: str) -> Path:
        return self.folder / f"{key}.parquet"

    def _examples_path(self, key: str) -> Path:
        return self.folder / f"{key}.examples.parquet"


def _alike(stored: Sequence[float], current: Sequence[float]) -> bool:
    return len(stored) == len(current) and np.allclose(stored, current, rtol=WITNESS_TOLERANCE, atol=WITNESS_TOLERANCE)
