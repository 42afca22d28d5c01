"""Downloads that are either whole and verified, or absent."""

import hashlib
import http.client
import logging
import shutil
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from stressmark.core.errors import InputError, describe
from stressmark.core.files import replacing

_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Download:
    """A file's address, and the MD5 sum that is published for it."""

    url: str
    md5: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def fetch(download: Download, folder: Path) -> Path:
    """Return the file in `folder`, and download it first unless a sound copy is there."""
    path = folder / download.name
    by_hand = f"Try again, or put the file in {folder} yourself, or name another folder with --data-dir."
    try:
        if path.is_file() and _md5(path) == download.md5:
            return path
        logging.getLogger("stressmark").warning("Downloading %s to %s", download.url, folder)
        with replacing(path) as scratch:
            with scratch.open("wb") as file, urllib.request.urlopen(download.url, timeout=_TIMEOUT_SECONDS) as reply:
                shutil.copyfileobj(reply, file)
            if (md5 := _md5(scratch)) != download.md5:
                raise InputError(f"{download.url}: the download's checksum is {md5}, not {download.md5}. {by_hand}")
    except (OSError, http.client.HTTPException) as error:
        raise InputError(f"{download.url}: the download failed with {describe(error)}. {by_hand}") from error
    return path


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
