"""Folders and manifests of audio files."""

import itertools
import re
from pathlib import Path, PurePosixPath

import numpy as np

from stressmark.core.errors import InputError, listed
from stressmark.core.files import missing, read_text
from stressmark.core.results import Finding, note, warning
from stressmark.data.audio import AudioFiles, is_audio_name
from stressmark.data.images import is_image_name
from stressmark.data.source import Source
from stressmark.data.spec import DataSpec, refuse_labels
from stressmark.data.spelling import Speller
from stressmark.data.splits import places_of_split
from stressmark.data.tables import TABLE_SUFFIXES
from stressmark.data.transcripts import JSON_SUFFIXES, read_id_lines, read_records
from stressmark.data.walking import files_under, mentions, split_root, visible

LIST_SUFFIXES = (*TABLE_SUFFIXES, *JSON_SUFFIXES)
FILES_CONSULTED = 200
DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
DIGIT_TEST_TAKES = 5
TESTED_ONE_IN = 4
_LIBRISPEECH = re.compile(r"(\d+)-\d+-\d+")
_LIBRISPEECH_PART = re.compile(r"(?:^|/)((?:train|dev|test)-(?:clean|other)(?:-\d+)?)/")
_DIGIT = re.compile(r"(\d)_([^\W_]+)_(\d+)")
_COMMAND = re.compile(r"(\w+?)_nohash_\d+")

# What is known of a clip: any of text, speaker and label.
Facts = dict[str, str]


def read_audio(path: Path, spec: DataSpec) -> Source | None:
    """WAV, FLAC or MP3 files: LibriSpeech, Speech Commands, spoken digits, class folders, or with a manifest."""
    if not holds_audio(path):
        return None
    if path.is_file():
        refuse_labels(spec, path)
        if is_audio_name(path.name):
            return _source(path.parent, _facts_beside(path.parent, [path.name]), spec)
        return _listed(path, path.parent, spec)
    root = split_root(path, spec.split, is_audio_name)
    lists = sorted(Path(one) for one in visible(root) if _is_manifest(Path(one)))
    if len(lists) > 1 and not spec.labels:
        lists = [one for one in lists if spec.split in one.stem.casefold()]
        if len(lists) != 1:
            raise InputError(f"{root} has several lists of clips. Name one of them as --data.")
    if spec.labels or lists:
        return _listed(spec.labels or lists[0], root, spec)
    names = sorted(name for name in files_under(root) if is_audio_name(name) and "_background_noise_/" not in name)
    # Folders named train and test are the user's own split.
    chosen = _of_split(root, names, spec.split) if root == path else names
    source = _source(root, _facts_beside(root, chosen), spec)
    source.findings += _mixed_parts(names)
    return source


def holds_audio(path: Path) -> bool:
    if not path.is_dir():
        return is_audio_name(path.name) or _is_manifest(path)
    media = (name for name in files_under(path) if is_audio_name(name) or is_image_name(name))
    kinds = [*map(is_audio_name, itertools.islice(media, FILES_CONSULTED))]
    return 2 * sum(kinds) >= len(kinds) > 0


def _is_manifest(path: Path) -> bool:
    return mentions(path, LIST_SUFFIXES, r"\.(wav|flac|mp3|ogg)\b")


def _of_split(root: Path, names: list[str], split: str) -> list[str]:
    """Apply the official splits of the spoken digits and of Speech Commands. A side that is absent is refused."""
    lists = {part: file for part in ("validation", "testing") if (file := root / f"{part}_list.txt").is_file()}
    digits = [found for name in names if (found := _DIGIT.fullmatch(PurePosixPath(name).stem))]
    if lists:
        held_out = {name: part for part, file in lists.items() for name in read_id_lines(file)}
        parts = [held_out.get(name, "train") for name in names]
    elif digits and len(digits) == len(names):
        parts = ["test" if int(found[3]) < DIGIT_TEST_TAKES else "train" for found in digits]
    else:
        return names
    why = "by its lists" if lists else f"where takes 0 to {DIGIT_TEST_TAKES - 1} are for testing"
    return [names[at] for at in places_of_split(parts, split, f"{root}, {why}")]


def _mixed_parts(names: list[str]) -> list[Finding]:
    """A speaker's clips are split within each of LibriSpeech's parts, so all parts stay on offer."""
    parts = sorted({found[1] for name in names if (found := _LIBRISPEECH_PART.search(name))})
    if len({part.startswith("train") for part in parts}) < 2:
        return []
    message = f"The clips are of {listed(parts, most=7)} together, so a recogniser may have been trained on some."
    return [warning("mixed_splits", f"{message} Give the folder of one part as --data.")]


def _facts_beside(root: Path, names: list[str]) -> dict[str, Facts]:
    texts, speller = dict[str, str](), Speller()
    for parent in {PurePosixPath(name).parent for name in names}:
        for file in (root / parent).glob("[!.]*.trans.txt"):
            texts |= read_id_lines(file)
    facts, folders = {}, {name.partition("/")[0] for name in names if "/" in name}
    are_digits = all(_DIGIT.fullmatch(PurePosixPath(name).stem) for name in names)
    for name in names:
        stem, folder, known = PurePosixPath(name).stem, (root / name).parent.name, Facts()
        if found := _LIBRISPEECH.fullmatch(stem):
            known = {"speaker": found[1]}
        elif are_digits and (found := _DIGIT.fullmatch(stem)):
            known = {"speaker": found[2], "text": DIGITS[int(found[1])]}
        elif found := _COMMAND.fullmatch(stem):
            known = {"speaker": found[1], "text": folder, "label": folder}
        if "/" in name and (not known or len(folders) > 1) and not _LIBRISPEECH.fullmatch(stem):
            known.setdefault("label", name.partition("/")[0])
        beside = speller.file(root, PurePosixPath(name).with_suffix(".txt").as_posix())
        text = read_text(root / beside, "the transcript").strip() if beside else texts.get(stem)
        facts[name] = known if text is None else known | {"text": text}
    return facts


def _listed(manifest: Path, root: Path, spec: DataSpec) -> Source:
    records, facts, speller = read_records(manifest), {}, Speller()
    if not records or not all("file" in cells for _, cells in records):
        raise InputError(f'{manifest}: it names no clips. Give it the columns "file" and "text", or "label".')
    if any(parts := [cells.get("split", "") for _, cells in records]):
        records = [records[at] for at in places_of_split(parts, spec.split, manifest)]
    for line, cells in records:
        written = cells["file"].replace("\\", "/")
        found = [name for folder in ("", "clips/", "wavs/") if (name := speller.file(root, folder + written))]
        if not found:
            raise InputError(f"{manifest}:{line}: {missing(root / written, 'the clip')}")
        if found[0] in facts:
            raise InputError(f"{manifest}:{line}: {written} is listed twice. Remove one of the rows.")
        cells["text"] = cells.get("reference") or cells.get("text", "")
        facts[found[0]] = {key: cell for key, cell in cells.items() if cell}
    source = _source(root, facts, spec)
    source.findings.append(note("labels_found", f"The clips are those that {manifest.name} lists."))
    return source


def _source(root: Path, facts: dict[str, Facts], spec: DataSpec) -> Source:
    keys = {"speaker": ("speaker",), "word": ("text",), None: ("label", "speaker")}[spec.label_by]
    key = next((key for key in keys if all(key in known for known in facts.values())), None)
    if spec.label_by and not key:
        raise InputError(f"{root}: the {spec.label_by} of each clip is not known. Give a manifest, or class folders.")
    labels, source = [known.get(key or "", "") for known in facts.values()], Source(AudioFiles(root, list(facts)))
    source.transcripts, source.folders = np.array([known.get("text") for known in facts.values()], object), [root]
    source.labels = np.array(labels) if key else None
    if key == "speaker" and all(_LIBRISPEECH.fullmatch(PurePosixPath(name).stem) for name in facts):
        # A speaker's number is a name and no class id. Padded, such names sort as Armory orders them.
        source.labels = np.array([f"speaker {int(label):05d}" for label in labels])
        counters = {label: itertools.count(1) for label in set(labels)}
        places = [next(counters[label]) for label in labels]
        source.in_test = np.array(places) % TESTED_ONE_IN == 0
    return source
