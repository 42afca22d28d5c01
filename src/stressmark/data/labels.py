"""From labels as stored to the model's class ids."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stressmark.core.classes import ClassNames
from stressmark.core.errors import InputError, listed, suggest
from stressmark.core.results import Finding, note, warning
from stressmark.data.class_files import WORDNET_ID, read_class_names
from stressmark.data.names import NameIndex, disagreement, translate
from stressmark.data.source import Source

CLASS_FILE = "classes.txt"
_NUMERAL = re.compile(r"[+-]?\d+(\.\d*)?([eE][+-]?\d+)?")
_MISSING = re.compile(r"nan|-?inf(inity)?|n/?a|null|#.*", re.IGNORECASE)
_TRUTH_VALUES = {"false": 0, "true": 1}
_GIVE_NAMES = "Give --class-names FILE, with one class on each line, in the order of the model's outputs."

SampleName = Callable[[int], str]


@dataclass
class Labels:
    """Class ids, and their names. `ordered_by` is the file whose order the ids rest on, where one does."""

    ids: NDArray[np.int64]
    names: ClassNames | None
    findings: list[Finding] = field(default_factory=list)
    ordered_by: Path | None = None


def resolve_labels(stored: NDArray[Any], source: Source, model: ClassNames | None, sample: SampleName) -> Labels:
    """Return the class id of each label. `sample` names the sample at a place, for errors."""
    flat = _one_for_each_sample(stored, sample)
    class_file = _class_file(source)
    if flat.dtype.kind in "USO":
        return _from_text(_as_text(flat, sample), model, class_file, sample)
    ids = _whole_numbers(flat, sample)
    if source.class_names and source.numbered_by_folder and ids.max() < len(source.class_names):
        folders = np.array([aliases[0] for aliases in source.class_names.aliases])
        if model or class_file:
            return _from_text(folders[ids], model, class_file, sample)
        message = f"Labels count the Dataset's folders ({listed(folders)}) from 0, and the model has no class names"
        return Labels(ids, source.class_names, [warning("labels_unmatched", f"{message} to check. {_GIVE_NAMES}")])
    if source.class_names:
        return _from_numbers(ids, source.class_names, model, "the data's list of classes")
    if class_file:
        return _from_numbers(ids, read_class_names(class_file), model, class_file.name)
    return Labels(ids, model)


def numbered(source: Source) -> Source:
    """Return the source with class ids for labels, in the order of its own list of classes."""
    if source.labels is None:
        return source
    labels = resolve_labels(source.labels, source, None, source.inputs.sample_id)
    return replace(source, labels=labels.ids, class_names=labels.names)


def sorted_names(source: Source) -> ClassNames | None:
    """Return the data's own class names in order, where its labels are names and nothing else numbers them."""
    if source.labels is None or source.labels.dtype.kind not in "USO" or _class_file(source):
        return None
    names = np.unique(_as_text(source.labels.reshape(-1), source.inputs.sample_id)).tolist()
    # Among class ids, a mark for a missing value is no further class.
    names_none = all(_NUMERAL.fullmatch(name) or _MISSING.fullmatch(name) for name in names)
    return None if names_none else ClassNames.of(names)


def names_as_sorted(source: Source) -> tuple[str, ...]:
    """Return the labels' names in the order of text, in which 10 comes before 2. Numbers have none."""
    if source.numbered_by_folder and source.class_names:
        return tuple(sorted(aliases[0] for aliases in source.class_names.aliases))
    if source.labels is None or source.labels.dtype.kind not in "USO":
        return ()
    return tuple(np.unique(_as_text(source.labels.reshape(-1), source.inputs.sample_id)).tolist())


def _class_file(source: Source) -> Path | None:
    files = (folder / CLASS_FILE for folder in source.folders)
    return next((file for file in files if file.is_file()), source.class_file)


def _one_for_each_sample(stored: NDArray[Any], sample: SampleName) -> NDArray[Any]:
    if stored.size == len(stored):
        return stored.reshape(-1)
    if stored.ndim != 2 or stored.dtype.kind not in "buif":
        raise InputError(f"the labels have shape {stored.shape}. Give one class, or one one-hot row, for each sample.")
    is_one_hot = ((stored == 1).sum(axis=1) == 1) & ((stored != 0).sum(axis=1) == 1)
    if not is_one_hot.all():
        raise InputError(
            f"the label of sample {sample(int(is_one_hot.argmin()))} is a row of {stored.shape[1]} values that is not "
            "one-hot. Give one class for each sample; for soft labels, take y.argmax(1)."
        )
    return np.asarray(stored.argmax(axis=1))


def _whole_numbers(flat: NDArray[Any], sample: SampleName) -> NDArray[np.int64]:
    if flat.dtype.kind not in "buif":
        raise InputError(f"the labels are of type {flat.dtype}. Give class ids or class names.")
    values = flat.astype(np.float64)
    valid = (values >= 0) & (values < 2**53) & (values == np.floor(values))
    if not valid.all():
        place = int(valid.argmin())
        raise InputError(
            f"sample {sample(place)} has label {values[place]:g}. Class ids are whole numbers from 0: "
            "renumber the labels, or remove the samples that have none."
        )
    return values.astype(np.int64)


def _as_text(flat: NDArray[Any], sample: SampleName) -> NDArray[np.str_]:
    decoded = (label.decode(errors="replace") if isinstance(label, bytes) else label for label in flat)
    texts = ["" if label is None else str(label).strip() for label in decoded]
    if "" in texts:
        raise InputError(f"sample {sample(texts.index(''))} has no label. Give it one, or remove the sample.")
    # A spreadsheet with decimal commas writes the class 2 as 2,0.
    return np.array([re.sub(r"^(\d+),00?$", r"\1", text) if "," in text else text for text in texts])


def _from_numbers(ids: NDArray[np.int64], theirs: ClassNames, model: ClassNames | None, origin: str) -> Labels:
    if ids.max() >= len(theirs):
        return Labels(ids, model)
    if model is None or not (conflict := disagreement(theirs, model)):
        return Labels(ids, model or theirs)
    if translated := translate(theirs, model):
        message = f"Labels were renumbered by name, from the order of {origin}: {conflict}."
        return Labels(np.array(translated, np.int64)[ids], model, [warning("labels_renumbered", message)])
    message = f"Labels were taken as the model's class ids, but {origin} disagrees: {conflict}. Check their order."
    return Labels(ids, model, [warning("label_order", message)])


def _from_text(
    texts: NDArray[np.str_], model: ClassNames | None, class_file: Path | None, sample: SampleName
) -> Labels:
    unique, places = np.unique(texts, return_inverse=True)
    given: list[str] = unique.tolist()

    def ids(matched: dict[str, int]) -> NDArray[np.int64]:
        return np.array([matched[name] for name in given], np.int64)[places]

    if model and len(matched := NameIndex(model).match(given)) == len(given):
        message = f"{len(given)} class names in the data were matched to the model's."
        return Labels(ids(matched), model, [note("labels_matched", message)])
    filed = read_class_names(class_file) if class_file else None
    are_numerals = all(_NUMERAL.fullmatch(name) for name in given)
    if filed and class_file and len(matched := NameIndex(filed).match(given)) == len(given):
        return _in_order_of_file(ids(matched), filed, model, class_file)
    if are_numerals:
        numbers = _whole_numbers(unique.astype(np.float64)[places], sample)
        return _from_numbers(numbers, filed, model, CLASS_FILE) if filed else Labels(numbers, model)
    if all(name.lower() in _TRUTH_VALUES for name in given):
        return Labels(ids({name: _TRUTH_VALUES[name.lower()] for name in given}), model)
    raise _unmatched(given, model, filed, lambda name: sample(int(np.argmax(texts == name))))


def _in_order_of_file(ids: NDArray[np.int64], filed: ClassNames, model: ClassNames | None, file: Path) -> Labels:
    conflict = disagreement(filed, model) if model else None
    if model is None or (len(model) == len(filed) and not conflict):
        message = (
            f"Class ids follow the lines of {file.name}, which is taken to be in the order of the model's outputs."
        )
        return Labels(ids, model or filed, [note("labels_from_file", message)], ordered_by=file)
    if translated := translate(filed, model):
        message = f"The data's class names were matched to the model's through {file.name}."
        return Labels(np.array(translated, np.int64)[ids], model, [note("labels_matched", message)])
    reason = conflict or f"it lists {len(filed)} classes, and the model has {len(model)}"
    raise InputError(f"{file} does not fit the model: {reason}. {_GIVE_NAMES}")


def _unmatched(
    given: list[str], model: ClassNames | None, filed: ClassNames | None, example: Callable[[str], str]
) -> InputError:
    owners = [(NameIndex(names), owner) for names, owner in ((model, "the model"), (filed, CLASS_FILE)) if names]
    if not owners:
        words = sorted(given, key=lambda name: bool(_NUMERAL.fullmatch(name)))
        return InputError(
            f"the labels are names ({listed(words)}; see sample {example(words[0])}), and nothing says which of "
            f"the model's outputs each one is. {_GIVE_NAMES} If it was trained on these names in sorted order, as "
            "ImageFolder numbers them, give --class-names sorted."
        )
    index, owner = max(owners, key=lambda pair: len(pair[0].match(given)))
    matched = index.match(given)
    left = sorted((name for name in given if name not in matched), key=lambda name: bool(_NUMERAL.fullmatch(name)))
    name, where = left[0], f"sample {example(left[0])}"
    if labels := sorted(index.candidates(name)):
        ids = [alias for label in labels for alias in index.names.aliases[label] if WORDNET_ID.fullmatch(alias)]
        fix = (
            f"Use its WordNet id ({' or '.join(ids)})"
            if ids
            else "Give those classes distinct names in --class-names FILE"
        )
        return InputError(f'"{name}" ({where}) names classes {listed(labels)} of {owner}. {fix}, or label by class id.')
    hint = suggest(name, (aliases[0] for aliases in index.names.aliases))
    fix = "Rename it, or give other names with --class-names FILE."
    others = f" Nor are {listed(left[1:])}." if left[1:] else ""
    return InputError(f'"{name}" ({where}) is not a class of {owner}.{others} {hint} {fix}')
