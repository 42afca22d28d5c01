"""One split of an Armory set from the files that its records were made of, with Armory's class ids."""

from collections import Counter
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from stressmark.core.classes import ClassNames
from stressmark.core.plurals import counted
from stressmark.core.registry import READERS
from stressmark.core.results import note, warning
from stressmark.data.armory.commands import read_commands
from stressmark.data.armory.sets import ArmorySet
from stressmark.data.audio import AudioFiles
from stressmark.data.detection.locating import child
from stressmark.data.images import ImageFiles
from stressmark.data.labels import numbered
from stressmark.data.readers.audio import TESTED_ONE_IN, holds_audio, read_audio
from stressmark.data.source import Source
from stressmark.data.spec import DataSpec
from stressmark.data.tracking.layouts import read_footage
from stressmark.data.walking import image_names

SPEAKERS = (
    *(84, 174, 251, 422, 652, 777, 1272, 1462, 1673, 1919, 1988, 1993, 2035, 2078, 2086, 2277, 2412, 2428, 2803, 2902),
    *(3000, 3081, 3170, 3536, 3576, 3752, 3853, 5338, 5536, 5694, 5895, 6241, 6295, 6313, 6319, 6345, 7850, 7976),
    *(8297, 8842),
)
FOLDER_CLASSES = {
    "resisc10": (
        *("airplane", "airport", "harbor", "industrial_area", "railway", "railway_station", "runway", "ship"),
        *("storage_tank", "thermal_power_station"),
    ),
    "imagenette": (
        *("n01440764", "n02102040", "n02979186", "n03000684", "n03028079", "n03394916", "n03417042", "n03425413"),
        *("n03445777", "n03888257"),
    ),
}
# By form, the reader of ours that takes the layout as it is.
_READERS = {"resisc45": "resisc", "ucf101": "video"} | {
    form: form for form in ("gtsrb", "so2sat", "xview", "coco", "apricot", "dapricot", "carla")
}


def read_raw(folder: Path, split: str, known: ArmorySet, spec: DataSpec) -> Source | None:
    """Return None if the folder does not have the set's layout."""
    plain = DataSpec(source=folder, frames=spec.frames, size=spec.size, modality=spec.modality)
    plain = plain.model_copy(update=_choice(split, known))
    if known.form == "carla_tracks":
        return read_footage(part, plain) if (part := child(folder, split)) else None
    if known.form in _READERS:
        source: Source | None = READERS.get(_READERS[known.form])(folder, plain)
        return source and numbered(source)
    if known.form in FOLDER_CLASSES:
        return _class_folders(child(folder, "data_original") or folder, split, FOLDER_CLASSES[known.form])
    if known.form == "commands":
        return read_commands(folder, split)
    if known.form == "digit":
        return _digits(child(folder, "recordings") or folder, plain)
    root = child(folder, "LibriSpeech") or folder
    if known.form == "speakers":
        return _speakers(root, split, plain)
    part = child(root, split, split.replace("_", "-"), f"{split[:-3].replace('_', '-')}-{split[-3:]}")
    source = read_audio(part, plain.model_copy(update={"split": "test"})) if part else None
    return source and replace(source, labels=None, in_test=None)


def record_keys(source: Source, known: ArmorySet) -> list[Any]:
    """Return what TensorFlow Datasets shuffles each example by, as far as the files tell."""
    rows = range(0, len(source.inputs), known.views)
    if known.form not in ("librispeech", "speakers", "ucf101", "coco", "commands"):
        return list(range(len(rows)))
    names = [PurePosixPath(source.inputs.sample_id(row)) for row in rows]
    if known.form == "commands":
        return [f"{name.parent.name}_{name.name}" for name in names]
    return [name.stem if known.task in ("audio", "speech") else name.name for name in names]


def _choice(split: str, known: ArmorySet) -> dict[str, str | None]:
    """Return the `split` and the `subset` by which our readers know one of Armory's splits."""
    if split == "train":
        subset = None
    elif known.form in ("apricot", "dapricot"):
        subset = f"{split},{known.stored_name.rpartition('_')[2]}"
    else:
        subset = split if known.form in ("resisc45", "so2sat", "carla") else None
    subset = "minicoco" if known.stored_name == "minicoco" else subset
    return {"split": "train" if split == "train" else "test", "subset": subset}


def _part(folder: Path, split: str) -> Path | None:
    return child(folder, split, *(["val"] if split == "validation" else []))


def _class_folders(folder: Path, split: str, classes: tuple[str, ...]) -> Source | None:
    if not (root := _part(folder, split)):
        return None
    if not (names := [name for name in image_names(root) if name.partition("/")[0] in classes]):
        return None
    labels = np.array([classes.index(name.partition("/")[0]) for name in names])
    return Source(ImageFiles(root, names, grey=False), labels, ClassNames.of(classes))


def _digits(root: Path, spec: DataSpec) -> Source | None:
    if not (source := read_audio(root, spec)):
        return None
    digits = [PurePosixPath(source.inputs.sample_id(row)).name[0] for row in range(len(source.inputs))]
    return replace(source, labels=np.array(digits).astype(np.int64)) if "".join(digits).isdecimal() else None


def _speakers(root: Path, split: str, spec: DataSpec) -> Source | None:
    part = _part(root, split) or child(root, "dev-clean", "dev_clean")
    source = read_audio(part, spec.model_copy(update={"split": "test"})) if part and holds_audio(part) else None
    if not (source and isinstance(clips := source.inputs, AudioFiles) and source.transcripts is not None):
        return None
    labels, seen = {str(speaker): label for label, speaker in enumerate(SPEAKERS)}, Counter[str]()
    kept, is_whole = {}, part != _part(root, split)
    speakers = [PurePosixPath(name).name.partition("-")[0] for name in clips.names]
    for row, speaker in enumerate(speakers):
        seen[speaker] += 1
        own = {0: "test", 3: "validation"}.get(seen[speaker] % TESTED_ONE_IN, "train")
        if speaker in labels and (own == split or not is_whole):
            kept[row] = labels[speaker]
    findings = []
    if others := sum(speaker not in labels for speaker in speakers):
        findings.append(
            note(
                "other_speakers",
                f"{counted(others, 'clip is', 'clips are')} of none of dev-clean's speakers: left out.",
            )
        )
    if is_whole:
        message = (
            "Of each speaker's clips in dev-clean, every fourth is for testing, the one before it for validation, and "
            "the rest for training. Armory's own split differs, so weights from Armory have met many test clips."
        )
        findings.append(warning("own_split", message))
    inputs = AudioFiles(clips.root, [clips.names[row] for row in kept])
    texts = source.transcripts[np.array(list(kept), np.int64)]
    return Source(inputs, np.array(list(kept.values()), np.int64), transcripts=texts, findings=findings)
