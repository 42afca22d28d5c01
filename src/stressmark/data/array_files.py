"""The array formats that hold inputs or labels: `.npy`, members of an `.npz`, and IDX."""

import gzip
import struct
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from stressmark.core.errors import InputError, describe
from stressmark.data.reading_errors import reading
from stressmark.data.row_files import BLOCK_BYTES, OpenFile, RowFile, from_fortran_order

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_ZIP_HEADER = struct.Struct("<26xHH")


def open_npy(path: Path) -> RowFile:
    with path.open("rb") as stream:
        return _open_npy(stream, OpenFile.at(path), start=0)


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


def _open_npy(stream: IO[bytes], file: OpenFile, *, start: int) -> RowFile:
    formats = np.lib.format
    try:
        read_header = (
            formats.read_array_header_1_0 if formats.read_magic(stream)[0] == 1 else formats.read_array_header_2_0
        )
        shape, fortran_order, dtype = read_header(stream)
    except ValueError as error:
        raise InputError(f"{file.where}: not a NumPy array ({describe(error)}). Write it with numpy.save.") from error
    if dtype.hasobject:
        raise InputError(
            f"{file.where}: this is an array of pickled Python objects, and loading those can run code. "
            "Save an array of numbers or of str; put images of unequal size in a folder."
        )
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
        with reading(path), gzip.open(path) as stream:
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
