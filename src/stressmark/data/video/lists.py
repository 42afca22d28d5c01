"""Lists of videos: UCF101's split lists, and tables with a file and a label."""

import re
from collections.abc import Iterator
from pathlib import Path

from stressmark.core.errors import InputError
from stressmark.core.files import read_text
from stressmark.data.splits import places_of_split
from stressmark.data.tables import LABEL_COLUMNS, TABLE_SUFFIXES, find_column, has_label_column, read_table
from stressmark.data.video.decoding import VIDEO_SUFFIXES, is_video_name
from stressmark.data.walking import mentions

LIST_SUFFIXES = (".txt", *TABLE_SUFFIXES)
_ENDINGS = "|".join(map(re.escape, VIDEO_SUFFIXES))
_LINE = re.compile(rf"\"?(.+?(?:{_ENDINGS}))\"?(?:[\s,;]+(.*))?", re.IGNORECASE)


def is_video_list(path: Path) -> bool:
    return mentions(path, LIST_SUFFIXES, rf"\w({_ENDINGS})\b")


def read_video_list(path: Path, split: str) -> dict[str, str]:
    """Return each video's label, which is empty where the list gives none."""
    labels: dict[str, str] = {}
    for line, written, label in _table_rows(path, split) if path.suffix.lower() in TABLE_SUFFIXES else _lines(path):
        if (name := written.replace("\\", "/").removeprefix("./")) in labels:
            raise InputError(f"{path}:{line}: {written} is listed twice. Remove one of the lines.")
        labels[name] = label
    if not labels:
        raise InputError(
            f"{path}: it lists no videos for the {split} split. Write one on each line, as Class/clip.avi."
        )
    return labels


def _lines(path: Path) -> Iterator[tuple[int, str, str]]:
    for number, line in enumerate(read_text(path, "the list of videos").split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            if not (found := _LINE.fullmatch(line.strip())):
                raise InputError(f'{path}:{number}: "{line.strip()}" names no video. Write it as Class/clip.avi.')
            yield number, found[1], found[2] or ""


def _table_rows(path: Path, split: str) -> Iterator[tuple[int, str, str]]:
    table = read_table(path)
    first, header = table.first(lambda cells: any(map(is_video_name, cells))), table.first(has_label_column)
    if first is None or header is None or header[0] >= first[0]:
        raise InputError(f'{path}: no header was found above the videos. Name its columns "file" and "label".')
    file = next(at for at, cell in enumerate(first[1]) if is_video_name(cell))
    label, part = (find_column(table, header[1], names) for names in (LABEL_COLUMNS, ["split"]))
    assert label is not None
    rows = list(table.records(after=header[0], header=header[1]))
    if part is not None:
        rows = [rows[at] for at in places_of_split((cells[part] for _, cells in rows), split, path)]
    for line, cells in rows:
        if not is_video_name(cells[file]):
            raise InputError(f'{path}:{line}: "{cells[file]}" names no video. Mend or delete the row.')
        if not cells[label]:
            raise InputError(f"{path}:{line}: the label is empty. Fill it in, or delete the row.")
        yield line, cells[file], cells[label]
