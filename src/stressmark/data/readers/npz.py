"""NumPy archives."""

import re
from pathlib import Path

import numpy as np

from stressmark.core.errors import InputError
from stressmark.core.results import note
from stressmark.data.array_files import open_npz_member, open_zip
from stressmark.data.live import INPUT_KEYS, find_keys
from stressmark.data.source import Joined, Source
from stressmark.data.spec import DataSpec
from stressmark.data.splits import ALL_SPLIT_NAMES, pick_split

_SPLIT = "|".join(sorted(ALL_SPLIT_NAMES))
_SHARD = re.compile(rf"({_SPLIT})(?:[_-]?(\d+))?\.npz", re.IGNORECASE)
_SPLIT_KEY = re.compile(rf"(?P<a>.+)_(?P<after>{_SPLIT})|(?P<before>{_SPLIT})_(?P<b>.+)", re.IGNORECASE)


def read_npz(path: Path, spec: DataSpec) -> Source | None:
    """An .npz file with x and y (or x_test and y_test), or a folder with test.npz or train_0.npz, train_1.npz."""
    if not path.is_dir():
        return _read_archive(path, spec) if path.suffix.lower() == ".npz" else None
    shards = [match for file in path.iterdir() if (match := _SHARD.fullmatch(file.name))]
    if not shards:
        return None
    split = pick_split((match[1] for match in shards), spec.split, path)
    names = [name for _, name in sorted((int(match[2] or -1), match[0]) for match in shards if match[1] == split)]
    parts = [_read_archive(path / name, spec) for name in names]
    labels = [part.labels for part in parts if part.labels is not None]
    for name, part in zip(names, parts, strict=True):
        if labels and (part.labels is None or part.labels.shape != (len(part.inputs), *labels[0].shape[1:])):
            raise InputError(f"{path / name}: its labels do not match its inputs. Give one label for each input.")
    findings = [note("split", f"The samples are those of {', '.join(names)}.")]
    return Source(
        Joined([part.inputs for part in parts]), np.concatenate(labels) if labels else None, findings=findings
    )


def _read_archive(path: Path, spec: DataSpec) -> Source:
    with open_zip(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        keys_by_role = _keys_of_split(keys, spec.split, path)
        inputs, labels = find_keys(list(keys_by_role), str(path))
        return Source(
            open_npz_member(path, archive, keys_by_role[inputs]),
            open_npz_member(path, archive, keys_by_role[labels]).whole() if labels and not spec.labels else None,
        )


def _keys_of_split(keys: list[str], split: str, path: Path) -> dict[str, str]:
    matches = [match for key in keys if (match := _SPLIT_KEY.fullmatch(key))]
    if not matches or set(keys) & set(INPUT_KEYS):
        return {key: key for key in keys}
    chosen = pick_split((match["after"] or match["before"] for match in matches), split, path)
    return {match["a"] or match["b"]: match[0] for match in matches if chosen in (match["after"], match["before"])}
