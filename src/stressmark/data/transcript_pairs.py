"""Saved transcripts, matched to their references by id or by line."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from stressmark.core.errors import InputError
from stressmark.core.files import read_text, require_file
from stressmark.core.results import Finding, note
from stressmark.data.audio import AudioFiles, is_audio_name
from stressmark.data.readers.audio import LIST_SUFFIXES, read_audio
from stressmark.data.spec import DataSpec
from stressmark.data.transcripts import read_records

# A first word such as 1688-142285-0000, utt_7 or a.wav.
_ID = re.compile(r"\S*[\d_]\S*|\S+\.(wav|flac|mp3|ogg)", re.IGNORECASE)

# A line's number, its id if it has one, and its text.
Line = tuple[int, str | None, str]


@dataclass(frozen=True)
class Pairs:
    truth: dict[str, str]
    heard: dict[str, str]
    findings: list[Finding] = field(default_factory=list)


def read_pairs(predictions: Path, truth: Path | None) -> Pairs:
    heard = _lines(predictions, ("heard", "text") if truth else ("heard",))
    said = _of_clips(truth) if truth and truth.is_dir() else _lines(truth or predictions, ("reference", "text"))
    if not said:
        raise InputError(f"{truth or predictions} holds no transcripts. Write one on each line.")
    paths = (truth or predictions, predictions)
    # A table has a column for its ids, so what is in a transcript's cell is all words.
    sides = [lines if _is_table(path) else _split_ids(lines) for lines, path in zip((said, heard), paths, strict=True)]
    findings = [
        note("ids_in_text", f'The first word of each line of {path.name}, such as "{split[0][1]}", is taken as its id.')
        for path, split, plain in zip(paths, sides, (said, heard), strict=True)
        if split is not plain and all(name and name.isdigit() for _, name, _ in split)
    ]
    if all(name is not None for lines in sides for _, name, _ in lines):
        wanted, found = (_by_id(lines, path, _depth(*sides)) for lines, path in zip(sides, paths, strict=True))
        if not wanted.keys() & found.keys():
            raise InputError(
                f'{predictions} has none of the ids of {truth}, such as "{next(iter(wanted))}". Use the same ids.'
            )
        return Pairs(wanted, found, findings)
    if len(said) != len(heard):
        raise InputError(
            f"{predictions} has {len(heard):,} transcripts and {truth} has {len(said):,}, and no ids match them up. "
            "Give each an id, or one line for each clip."
        )
    # Text has an id in front of it only where the other side has none to match, so it must not count as a word.
    said, heard = (split if _has_ids(split) else plain for split, plain in zip(sides, (said, heard), strict=True))
    wanted, found = ({str(at): text for at, (_, _, text) in enumerate(lines, 1)} for lines in (said, heard))
    findings += [note("matched_by_order", "Transcripts are matched by their order.")] if truth else []
    return Pairs(wanted, found, findings)


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in LIST_SUFFIXES


def _lines(path: Path, columns: tuple[str, ...]) -> list[Line]:
    is_list = _is_table(require_file(path, "the transcripts"))
    if not is_list and columns != ("heard",):
        text = read_text(path, "the transcripts").rstrip()
        return [(line, None, one.strip()) for line, one in enumerate(text.split("\n"), 1) if text]
    records = read_records(path) if is_list else None
    if not (column := next((key for key in columns if any(key in cells for _, cells in records or ())), None)):
        name = "reference" if "reference" in columns else "hypothesis"
        raise InputError(f'{path} has no column "{name}". Give a table with id, reference and hypothesis, or --truth.')
    return [
        (line, cells.get("id") or cells.get("file") or None, cells.get(column, "")) for line, cells in records or ()
    ]


def _of_clips(folder: Path) -> list[Line]:
    source = read_audio(folder, DataSpec(source=folder))
    if source is None or source.transcripts is None or not any(source.transcripts):
        raise InputError(f"{folder} holds no clips with transcripts. Give a table, or a folder such as LibriSpeech's.")
    assert isinstance(source.inputs, AudioFiles)
    return [
        (0, name, text) for name, text in zip(source.inputs.names, source.transcripts, strict=True) if text is not None
    ]


def _split_ids(lines: list[Line]) -> list[Line]:
    """Take the first word of each line as its id, if every one looks like that."""
    words = [(line, text.split(maxsplit=1)) for line, name, text in lines if text and name is None]
    # A few that repeat are a fault of the list, which is reported. Many that do are words.
    are_distinct = 0 < len(words) <= 2 * len({parts[0] for _, parts in words})
    if not (are_distinct and all(_ID.fullmatch(parts[0]) for _, parts in words)):
        return lines
    return [(line, parts[0], "".join(parts[1:])) for line, parts in words]


def _has_ids(lines: Iterable[Line]) -> bool:
    return all(name is not None for _, name, _ in lines)


def _key(name: str, depth: int) -> str:
    path = name.replace("\\", "/")
    return "/".join((path.rpartition(".")[0] if is_audio_name(path) else path).split("/")[-depth:])


def _depth(*sides: list[Line]) -> int:
    """Return how many of a path's last parts it takes to tell the clips apart."""
    names = [{name or "" for _, name, _ in lines} for lines in sides]
    return next(
        (depth for depth in range(1, 9) if all(len({_key(one, depth) for one in some}) == len(some) for some in names)),
        9,
    )


def _by_id(lines: list[Line], path: Path, depth: int) -> dict[str, str]:
    texts: dict[str, str] = {}
    for line, name, text in lines:
        if (key := _key(name or "", depth)) in texts:
            raise InputError(f'{path}:{line}: "{name}" is listed twice. Remove one of them.')
        texts[key] = text
    return texts
