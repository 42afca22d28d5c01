"""Arrays on disk, read a row at a time.

No file is mapped whole, since every page that was read would stay resident.
"""

import math
import mmap
import os
import shutil
import tempfile
import threading
import weakref
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from stressmark.core import limits
from stressmark.core.errors import InputError
from stressmark.data.source import Inputs, Item, Layout, Shape

BLOCK_BYTES = 1 << 20
_REORDER_BYTES = 16 << 20
_WINDOW_BYTES = 1 << 20


class OpenFile:
    """A file that threads and forked processes can read at any offset. It closes with its last user."""

    def __init__(self, file: IO[bytes], where: str) -> None:
        self.where = where
        self._file = file
        self._lock = threading.Lock()
        weakref.finalize(self, file.close)

    @classmethod
    def at(cls, path: Path) -> "OpenFile":
        return cls(path.open("rb"), str(path))

    @classmethod
    def scratch(cls, where: str) -> "OpenFile":
        """Return an empty file without a name, which cannot outlive the process."""
        return cls(tempfile.TemporaryFile(), where)

    @classmethod
    def copy_of(cls, stream: IO[bytes] | BufferedIOBase, where: str) -> "OpenFile":
        copy = cls.scratch(where)
        shutil.copyfileobj(stream, copy._file, BLOCK_BYTES)
        copy._file.flush()
        return copy

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def append(self, content: bytes) -> None:
        self._file.write(content)
        self._file.flush()

    def read(self, offset: int, count: int) -> bytes:
        if hasattr(os, "pread"):
            content = os.pread(self._file.fileno(), count, offset)
        else:
            with self._lock:
                self._file.seek(offset)
                content = self._file.read(count)
        if len(content) < count:
            raise self.cut_off(offset + count)
        return content

    def cut_off(self, needed: int) -> InputError:
        return InputError(
            f"{self.where}: the file is cut off, at {self.size:,} of {needed:,} bytes. Copy or download it again."
        )


class MappedFile(OpenFile):
    """A file that is read mostly in order, through a map of the part that was last asked for."""

    _window: tuple[int, mmap.mmap | bytes] = 0, b""

    def read(self, offset: int, count: int) -> bytes:
        # A mapped page beyond the end of a file that has shrunk would kill the process.
        if (size := self.size) < (end := offset + count):
            raise self.cut_off(end)
        start, window = self._window
        if offset < start or end > start + len(window):
            start = offset - offset % mmap.ALLOCATIONGRANULARITY
            length = min(max(end - start, _WINDOW_BYTES), size - start)
            try:
                window = mmap.mmap(self._file.fileno(), length, access=mmap.ACCESS_READ, offset=start)
            except (OSError, ValueError):  # Some network and FUSE file systems cannot map.
                return super().read(offset, count)
            self._window = start, window
        return window[offset - start : end - start]


class RowFile(Inputs):
    """An array of `shape` that starts at `offset`, with `gap` other bytes between its rows."""

    def __init__(
        self,
        file: OpenFile,
        shape: Shape,
        dtype: np.dtype[Any],
        *,
        offset: int = 0,
        gap: int = 0,
        layout: Layout | None = None,
    ) -> None:
        self._file, self._shape, self._dtype, self._offset, self._layout = file, shape, dtype, offset, layout
        limits.check_array(file.where, shape[0], math.prod(shape[1:]))
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize
        self._stride = self._row_bytes + gap
        if file.size < (end := offset + shape[0] * self._stride - gap):
            raise file.cut_off(end)

    def __len__(self) -> int:
        return self._shape[0]

    def item(self, row: int) -> Item:
        return Item(np.frombuffer(self.raw(row), self._dtype).reshape(self._shape[1:]), self._layout)

    def raw(self, row: int) -> bytes:
        return self._file.read(self._offset + row * self._stride, self._row_bytes)

    @property
    def form(self) -> tuple[Shape, str]:
        return self._shape[1:], self._dtype.name

    def part(self, first: int, count: int) -> "RowFile":
        offset, gap = self._offset + first * self._stride, self._stride - self._row_bytes
        return RowFile(self._file, (count, *self._shape[1:]), self._dtype, offset=offset, gap=gap, layout=self._layout)

    def whole(self) -> NDArray[Any]:
        """Load every row at once. For labels, never for inputs."""
        content = self._file.read(self._offset, len(self) * self._stride)
        return np.frombuffer(content, self._dtype).reshape(self._shape)


def from_fortran_order(file: OpenFile, shape: Shape, dtype: np.dtype[Any], *, offset: int) -> RowFile:
    """Copy a column-major array, whose every row is spread over the file, into one whose rows are contiguous."""
    count, width = len(RowFile(file, shape, dtype, offset=offset)), math.prod(shape[1:])
    step = max(1, _REORDER_BYTES // max(1, width * dtype.itemsize))
    copy = OpenFile.scratch(file.where)
    for start in range(0, count, step):
        rows = min(step, count - start)
        block = bytearray()
        for column in range(width):
            block += file.read(offset + (column * count + start) * dtype.itemsize, rows * dtype.itemsize)
        copy.append(np.frombuffer(block, dtype).reshape((rows, *shape[1:]), order="F").tobytes())
    return RowFile(copy, shape, dtype)
