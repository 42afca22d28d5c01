"""Pairs of `.npy` files."""

import re
from pathlib import Path

from stressmark.core.errors import InputError, listed
from stressmark.core.results import note
from stressmark.data.array_files import open_npy
from stressmark.data.live import INPUT_KEYS, LABEL_KEYS
from stressmark.data.source import Source
from stressmark.data.spec import DataSpec
from stressmark.data.splits import ALL_SPLIT_NAMES, pick_split


def read_npy(path: Path, spec: DataSpec) -> Source | None:
    """An .npy file of inputs with its labels beside it (x.npy and y.npy, images and labels), or their folder."""
    inputs = _inputs_in(path, spec.split) if path.is_dir() else path
    if inputs is None or inputs.suffix.lower() != ".npy":
        return None
    source = Source(open_npy(inputs))
    if not spec.labels and (labels := _labels_beside(inputs)):
        source.labels = open_npy(labels).whole()
        source.findings.append(note("labels_found", f"The labels of {inputs.name} were read from {labels.name}."))
    return source


def _words(file: Path) -> list[str]:
    return re.split(r"[\W_]+", file.stem.casefold())


def _arrays_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if file.suffix.lower() == ".npy" and not file.name.startswith("."))


def _inputs_in(folder: Path, split: str) -> Path | None:
    # No other word may be in the name: an image_mean.npy beside class folders is not the data.
    roles = {file: set(_words(file)) - ALL_SPLIT_NAMES for file in _arrays_in(folder)}
    files = [file for file, words in roles.items() if words and words <= set(INPUT_KEYS)]
    if splits := {word for file in files for word in _words(file) if word in ALL_SPLIT_NAMES}:
        chosen = pick_split(sorted(splits), split, folder)
        files = [file for file in files if chosen in _words(file)]
    if len(files) > 1:
        raise InputError(f"{folder}: any of {listed(file.name for file in files)} may be the inputs. Name the file.")
    return files[0] if files else None


def _labels_beside(inputs: Path) -> Path | None:
    """Find the file whose name differs only by a word for labels, as in x_test and y_test, or test and test_labels."""
    words = _words(inputs)
    names = [[*words, key] for key in LABEL_KEYS]
    for place, word in enumerate(words):
        if word in INPUT_KEYS:
            names += [[*words[:place], key, *words[place + 1 :]] for key in LABEL_KEYS]
    siblings = [file for file in _arrays_in(inputs.parent) if file != inputs]
    found = [file for file in siblings if _words(file) in names]
    # One labels.npy often serves several files, but it does not say which, so it is not taken unasked.
    doubtful = found or [file for file in siblings if file.stem.casefold() in LABEL_KEYS]
    if len(found) != 1 and doubtful:
        raise InputError(
            f"{inputs}: its labels may be in {listed(file.name for file in doubtful)}. Name their file with --labels."
        )
    return found[0] if found else None
