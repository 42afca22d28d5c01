"""GTSRB as its archives unpack: class folders for training, and a flat folder with a list of labels for testing."""

from pathlib import Path

import numpy as np

from stressmark.core.errors import InputError
from stressmark.core.results import note
from stressmark.data.images import ImageFiles
from stressmark.data.readers.csv_file import read_manifest
from stressmark.data.source import Source
from stressmark.data.spec import DataSpec, refuse_labels
from stressmark.data.splits import pick_split
from stressmark.data.tables import read_table
from stressmark.data.walking import image_names

# The training set of the first competition, which torchvision downloads, is in Training.
FOLDERS = {"train": ("Final_Training/Images", "Training"), "test": ("Final_Test/Images",)}
# Many sets have a folder called Training, so that one must show GTSRB's own lists.
MARKS = {"Final_Training/Images": "*/*.ppm", "Training": "*/GT-*.csv", "Final_Test/Images": "*.ppm"}
TEST_LABELS = "GT-final_test.csv"


def read_gtsrb(path: Path, spec: DataSpec) -> Source | None:
    """GTSRB's own folder, with Final_Training/Images and Final_Test/Images, or the folder that holds it."""
    root = path / "GTSRB" if _parts(path / "GTSRB") else path
    if not (parts := _parts(root)):
        return None
    folder = parts[pick_split(parts, spec.split, root)]
    if spec.split == "train":
        refuse_labels(spec, folder)
        names = [name for name in image_names(folder) if "/" in name]
        source = Source(ImageFiles(folder, names), np.array([name.partition("/")[0] for name in names]))
    else:
        source = read_manifest(read_table(spec.labels or _test_labels(folder, root)), spec.split, root=folder)
    source.findings.append(note("split", f"The samples are GTSRB's, in {folder.relative_to(root).as_posix()}."))
    return source


def _parts(root: Path) -> dict[str, Path]:
    parts: dict[str, Path] = {}
    for split, names in FOLDERS.items():
        for name in names:
            if any((root / name).glob(MARKS[name])):
                parts.setdefault(split, root / name)
    return parts


def _test_labels(folder: Path, root: Path) -> Path:
    """They come in an archive of their own, and so lie wherever that was unpacked."""
    for place in (folder, folder.parent, root, root.absolute().parent):
        if (place / TEST_LABELS).is_file():
            return place / TEST_LABELS
    raise InputError(
        f"{folder}: the test images' labels, {TEST_LABELS}, are missing. Unpack GTSRB_Final_Test_GT.zip there."
    )
