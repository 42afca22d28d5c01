"""Files that show when they were cut short, altered or swapped, and that leave the disk some room."""

import errno
import hashlib
import shutil
from pathlib import Path

from stressmark.core.errors import StressmarkError
from stressmark.core.files import replacing

_SEAL_BYTES = 32
# Left free, so that the results can still be written.
RESERVE_BYTES = 2**20


class DiskFullError(StressmarkError):
    """It ends the whole run, since no other evaluation could be stored either."""

    def __init__(self, place: Path) -> None:
        super().__init__(
            f"The disk of {place} is full. Finished work is kept: make room, for example with `stressmark prune`, "
            "and run the same command again."
        )


def free_bytes(path: Path) -> int:
    """Return the room on the disk where `path` is, or will be."""
    return shutil.disk_usage(next(place for place in (path, *path.parents) if place.exists())).free


def require_room(path: Path, size: int) -> None:
    if free_bytes(path.parent) < size + RESERVE_BYTES:
        raise DiskFullError(path.parent)


def write_whole(path: Path, *parts: bytes) -> None:
    require_room(path, sum(map(len, parts)))
    try:
        with replacing(path) as scratch, scratch.open("wb") as file:
            file.writelines(parts)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFullError(path.parent) from error
        raise


def write_sealed(path: Path, contents: bytes) -> None:
    write_whole(path, contents, _seal(path, contents))


def read_sealed(path: Path) -> bytes:
    """Raise a ValueError unless the file is as it was written, under this name."""
    raw = path.read_bytes()
    if raw[-_SEAL_BYTES:] != _seal(path, contents := raw[:-_SEAL_BYTES]):
        raise ValueError(f"{path} is damaged")
    return contents


def _seal(path: Path, contents: bytes) -> bytes:
    seal = hashlib.sha256(contents)
    seal.update(path.name.encode())
    return seal.digest()
