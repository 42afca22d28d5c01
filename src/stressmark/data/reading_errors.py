"""Turns the many ways in which a file can be unreadable into one refusal that names it."""

import errno
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stressmark.core.errors import InputError, describe


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, tarfile.TarError) as error:
        if isinstance(error, PermissionError):
            problem = "it cannot be read. Check its permissions."
        elif isinstance(error, OSError) and error.errno == errno.ENOSPC:
            problem = "there is no room to unpack it. Set TMPDIR to a folder with more space."
        else:
            problem = f"it is damaged or cut off ({describe(error)}). Copy or download it again."
        raise InputError(f"{getattr(error, 'filename', None) or path}: {problem}") from error
