"""The files under a folder, without those that operating systems leave behind, and without run folders."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PurePath

from stressmark.core.files import SYSTEM_FILES
from stressmark.data.images import is_image_name
from stressmark.data.splits import ALL_SPLIT_NAMES, pick_split
from stressmark.store.folder import PRIVATE


def visible(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = [entry for entry in entries if entry.name[0] != "." and entry.name.lower() not in SYSTEM_FILES]
    # With --out inside the data, a run's pictures would be samples of the next.
    return [entry for entry in shown if not (entry.is_dir() and os.access(Path(entry, PRIVATE), os.F_OK))]


def files_under(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[str]:
    # Links are followed, as subsets are often made of them, but not round a loop.
    if (real := folder.resolve()) in above:
        return
    for entry in visible(folder):
        if entry.is_dir():
            yield from files_under(Path(entry), f"{prefix}{entry.name}/", (*above, real))
        else:
            yield prefix + entry.name


def image_names(folder: Path) -> list[str]:
    return sorted(filter(is_image_name, files_under(folder)))


def split_root(path: Path, split: str, is_sample: Callable[[str], bool]) -> Path:
    """Return the subfolder of a split, or `path` if it is not divided so. Folders without samples do not count."""
    folders = [one.name for one in visible(path) if one.is_dir() and any(map(is_sample, files_under(Path(one))))]
    splits = sorted(name for name in folders if name.casefold() in ALL_SPLIT_NAMES)
    # One "train" among other folders is the vehicle.
    if len(splits) > 1 or (splits and len(folders) == 1):
        return path / pick_split(splits, split, path)
    return path


def in_order(path: PurePath | os.DirEntry[str]) -> list[str | int]:
    """A key by which 2.png comes before 10.png, whatever the case of the letters."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", path.name.lower()))]


def mentions(path: Path, suffixes: Collection[str], pattern: str) -> bool:
    """Say whether a file with one of `suffixes` has `pattern` near its start, in UTF-8 or UTF-16."""
    if path.suffix.lower() not in suffixes or not path.is_file():
        return False
    with path.open("rb") as file:
        return re.search(pattern.encode(), file.read(2**16).replace(b"\0", b"").lower()) is not None
