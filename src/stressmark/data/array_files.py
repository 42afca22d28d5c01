"""The array formats that hold inputs or labels: `.npy`, members of an `.npz`, and IDX."""

import gzip
import io
import math
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from stressmark.core import limits
from stressmark.core.errors import InputError, describe
from stressmark.core.files import require_file
from stressmark.data.reading_errors import reading
from stressmark.data.row_files import BLOCK_BYTES, MappedFile, OpenFile, RowFile, from_fortran_order
from stressmark.data.source import Shape

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_LONGEST_HEADER = 2**14
_ZIP_HEADER = struct.Struct("<26xHH")


class Unpacked(gzip.GzipFile):
    """A gzip file, which does not state its size, read only as far as the limit."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._path, self._count = path, 0

    def read(self, size: int | None = -1) -> bytes:
        content = super().read(size)
        self._count += len(content)
        limits.check_unpacked(self._path, self._count)
        return content


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    limits.check_zip(path)
    with reading(path):
        try:
            with zipfile.ZipFile(path) as archive:
                yield archive
        except (RuntimeError, UnicodeDecodeError, OverflowError) as error:
            # As for a password, or a version or method that the library does not know.
            raise zipfile.BadZipFile(error) from error


def load_npz(path: Path) -> dict[str, NDArray[Any]]:
    """Load every array at once. For labels and scores, never for inputs."""
    with open_zip(path) as archive:
        keys, arrays = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")], {}
        for key in keys:
            with archive.open(f"{key}.npy") as stream:
                shape, _, dtype = _header(stream, f"{path} ({key})")
                if math.prod(shape) * dtype.itemsize > archive.getinfo(f"{key}.npy").file_size - stream.tell():
                    raise EOFError(f"{key} holds less than its shape, {shape}")
                stream.seek(0)
                arrays[key] = np.lib.format.read_array(stream)
    return arrays


def open_npy(path: Path, *, mapped: bool = False) -> RowFile:
    with reading(require_file(path, "the array")), path.open("rb") as stream:
        return _open_npy(stream, (MappedFile if mapped else OpenFile).at(path), start=0)


def open_npz_member(path: Path, archive: zipfile.ZipFile, key: str) -> RowFile:
    member, where = archive.getinfo(f"{key}.npy"), f"{path} ({key})"
    with archive.open(member) as stream:
        if member.compress_type != zipfile.ZIP_STORED:
            file, start = OpenFile.copy_of(stream, where), 0
        else:
            # Reading to the end makes zipfile verify the member's checksum.
            while stream.read(BLOCK_BYTES):
                pass
            file = OpenFile(path.open("rb"), where)
            name_and_extra = _ZIP_HEADER.unpack(file.read(member.header_offset, _ZIP_HEADER.size))
            start = member.header_offset + _ZIP_HEADER.size + sum(name_and_extra)
    with archive.open(member) as stream:
        return _open_npy(stream, file, start=start)


def _header(stream: IO[bytes], where: str) -> tuple[Shape, bool, np.dtype[Any]]:
    # NumPy would make room for as long a header as the file claims.
    formats, head = np.lib.format, io.BytesIO(stream.read(_LONGEST_HEADER))
    try:
        read_header = (
            formats.read_array_header_1_0 if formats.read_magic(head)[0] == 1 else formats.read_array_header_2_0
        )
        shape, fortran_order, dtype = read_header(head)
        if any(isinstance(side, bool) or side < 0 for side in shape) or not dtype.itemsize or dtype.subdtype:
            raise ValueError(f"it has the shape {shape} and the type {dtype}")
    except Exception as error:  # NumPy hands the header to Python's own parser, which fails in many ways.
        raise InputError(f"{where}: not a NumPy array ({describe(error)}). Write it with numpy.save.") from error
    if dtype.hasobject:
        raise InputError(
            f"{where}: this is an array of pickled Python objects, and loading those can run code. "
            "Save an array of numbers or of str; put images of unequal size in a folder."
        )
    stream.seek(head.tell())
    return shape, fortran_order, dtype


def _open_npy(stream: IO[bytes], file: OpenFile, *, start: int) -> RowFile:
    shape, fortran_order, dtype = _header(stream, file.where)
    if not shape:
        raise InputError(f"{file.where}: this is a single value. Save an array with one row for each sample.")
    offset = start + stream.tell()
    if fortran_order:
        return from_fortran_order(file, shape, dtype, offset=offset)
    return RowFile(file, shape, dtype, offset=offset)


def is_idx(path: Path) -> bool:
    with reading(path), gzip.open(path) if _is_gzip(path) else path.open("rb") as stream:
        magic = stream.read(4)
    return len(magic) == 4 and magic[:2] == b"\0\0" and magic[2] in _IDX_TYPES and 1 <= magic[3] <= 4


def open_idx(path: Path) -> RowFile:
    if not is_idx(path):
        raise InputError(f"{path}: this does not start as an IDX file does. Copy or download it again.")
    if _is_gzip(path):
        with reading(path), Unpacked(path) as stream:
            head = stream.read(4 + 4 * 4).ljust(4 + 4 * 4, b"\0")
            limits.check_unpacked(path, math.prod(struct.unpack_from(f">{head[3]}I", head, 4)))
            stream.rewind()
            file = OpenFile.copy_of(stream, str(path))
    else:
        file = OpenFile.at(path)
    _, _, code, axes = file.read(0, 4)
    shape = struct.unpack(f">{axes}I", file.read(4, 4 * axes))
    return RowFile(file, shape, np.dtype(_IDX_TYPES[code]), offset=4 + 4 * axes)


def _is_gzip(path: Path) -> bool:
    # By content: browsers unpack downloads and keep the ending.
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"
