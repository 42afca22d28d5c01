"""Folders of image files."""

from pathlib import Path, PurePosixPath

import numpy as np

from stressmark.core.errors import InputError, listed
from stressmark.core.plurals import agreeing, counted
from stressmark.core.results import Finding, note, warning
from stressmark.data.images import ImageFiles, is_image_name
from stressmark.data.readers.csv_file import read_manifest
from stressmark.data.source import Source
from stressmark.data.spec import DataSpec
from stressmark.data.tables import read_table
from stressmark.data.walking import files_under, split_root

_SIDECAR_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".xml", ".md", ".yaml", ".yml")


def read_folders(path: Path, spec: DataSpec) -> Source | None:
    """Images in one folder for each class, or in a flat folder without labels; also under test/, val/ or train/."""
    if not path.is_dir():
        return None
    if spec.labels:
        return read_manifest(read_table(spec.labels), spec.split, root=path)
    root = split_root(path, spec.split, is_image_name)
    files = sorted(files_under(root))
    images = [name for name in files if is_image_name(name)]
    if not images:
        return None
    in_classes = [name for name in images if "/" in name]
    if in_classes and len(in_classes) < len(images):
        loose = listed(name for name in images if "/" not in name)
        raise InputError(f"{root}: {loose} lie beside the class folders, without a class. Move them into one, or away.")
    labels = np.array([name.partition("/")[0] for name in images]) if in_classes else None
    findings = _skipped([name for name in files if not is_image_name(name) and name != "classes.txt"])
    if root != path:
        findings.append(note("split", f"The samples are those in the folder {root.name}."))
    return Source(ImageFiles(root, images), labels, folders=[root], findings=findings)


def _skipped(names: list[str]) -> list[Finding]:
    if not names:
        return []
    doubtful = [name for name in names if PurePosixPath(name).suffix.lower() not in _SIDECAR_SUFFIXES]
    message = (
        f"Skipped {counted(len(names), 'file')} that {agreeing(len(names), 'is not an image', 'are not images')} of a "
        f"known format: {listed(doubtful or names, most=3)}."
    )
    return [(warning if doubtful else note)("files_skipped", message)]
