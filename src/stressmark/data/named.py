"""Data sets that are known by name: found in a folder, or downloaded to it."""

import os
from pathlib import Path

from stressmark.core.results import Finding, note
from stressmark.data.downloads import Download, fetch
from stressmark.data.readers.cifar import UNPACKED_FOLDERS, cifar_kind
from stressmark.data.readers.idx import idx_images
from stressmark.data.spec import DataSpec

_MNIST = "https://ossci-datasets.s3.amazonaws.com/mnist"
_CIFAR = "https://www.cs.toronto.edu/~kriz"
_CIFAR10 = (Download(f"{_CIFAR}/cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"),)
_CIFAR100 = (Download(f"{_CIFAR}/cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"),)

# The file of inputs comes last, so that finding it means that its labels are there too.
DOWNLOADS: dict[tuple[str, str], tuple[Download, ...]] = {
    ("mnist", "train"): (
        Download(f"{_MNIST}/train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
        Download(f"{_MNIST}/train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
    ),
    ("mnist", "test"): (
        Download(f"{_MNIST}/t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
        Download(f"{_MNIST}/t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
    ),
    ("cifar10", "train"): _CIFAR10,
    ("cifar10", "test"): _CIFAR10,
    ("cifar100", "train"): _CIFAR100,
    ("cifar100", "test"): _CIFAR100,
}
_TEST_SIZE = 10_000
_TRAIN_SIZES = {"mnist": 60_000, "cifar10": 50_000, "cifar100": 50_000}


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    return Path(base) / "stressmark" / "data"


def locate(name: str, spec: DataSpec) -> Path:
    """Return a path that a reader recognises as the named set, after downloading it if need be."""
    root = spec.data_dir or cache_folder()
    target = root / "MNIST" / "raw" if name == "mnist" else root
    return find_named(name, spec.split, root) or [fetch(one, target) for one in DOWNLOADS[name, spec.split]][-1]


def find_named(name: str, split: str, root: Path) -> Path | None:
    own_folders = [root / name, root / name.upper(), *([root] if root.name.lower().replace("-", "") == name else [])]
    for folder in [*own_folders, root]:
        if found := _find_mnist(folder, split) if name == "mnist" else _find_cifar(folder, name):
            return found
        if (folder / f"{name}.npz").is_file():
            return folder / f"{name}.npz"
        # A test.npz says nothing of its contents, so it counts only in a folder with the set's name.
        if folder in own_folders and any(folder.glob(f"{split}*.npz")):
            return folder
    return None


def size_findings(name: str, split: str, size: int) -> list[Finding]:
    official = _TEST_SIZE if split == "test" else _TRAIN_SIZES[name]
    message = f"This copy of {name} has {size:,} {split} samples; the official one has {official:,}."
    return [] if size == official else [note("unofficial_copy", message)]


def _find_mnist(folder: Path, split: str) -> Path | None:
    prefix = "t10k-" if split == "test" else "train-"
    return next(filter(None, (idx_images(folder / inner).get(prefix) for inner in ("MNIST/raw", "raw", "."))), None)


def _find_cifar(folder: Path, name: str) -> Path | None:
    unpacked = [folder, *(folder / inner for inner in UNPACKED_FOLDERS[name])]
    archives = [folder / f"cifar-{name.removeprefix('cifar')}-{version}.tar.gz" for version in ("python", "binary")]
    found = [path for path in unpacked if cifar_kind(path) == name] + [path for path in archives if path.is_file()]
    return found[0] if found else None
