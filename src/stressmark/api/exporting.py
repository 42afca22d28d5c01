"""A run's samples and examples as plain NumPy files."""

import csv
import os
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from stressmark.api.runs import Run
from stressmark.core.errors import InputError
from stressmark.core.files import replacing, writable
from stressmark.core.results import Entry
from stressmark.store.examples import Example, Values
from stressmark.store.folder import RunFolder

COLUMNS = {"y": "label", "index": "index", "success": "success"}


def export(run: str | os.PathLike[str], to: str | os.PathLike[str], *, evaluation: str | int | None = None) -> Path:
    """Write `x`, `y`, `index` and `success` for every evaluated sample, and return the path that was written.

    `x` is the example where the attack succeeded, and else the clean input. A name that ends in `.npz` gives one file.
    Any other name, or samples of unequal size, give a folder of `.npy` files with an `index.csv`.
    """
    opened = Run(run)
    entry, folder, path = opened.evaluation(evaluation), RunFolder(opened.folder), Path(to).expanduser()
    table = folder.read_table(entry)
    table = table.filter(table["evaluated"])
    shapes = {example.index: example.clean.shape for example in folder.read_examples(entry)}
    if absent := len(set(table["index"].to_pylist()) - shapes.keys()):
        raise InputError(
            f'{folder.path} does not hold {absent} of the {len(table)} samples of "{entry.name}". '
            "Run it again with --keep-examples all, and then export."
        )
    as_file = path.suffix.lower() == ".npz"
    with writable(path):
        if as_file and len(set(shapes.values())) == 1:
            return _write_file(folder, entry, table, next(iter(shapes.values())), path)
        return _write_folder(folder, entry, table, path.with_suffix("") if as_file else path)


def _write_file(folder: RunFolder, entry: Entry, table: pa.Table, shape: tuple[int, ...], path: Path) -> Path:
    position = {index: at for at, index in enumerate(table["index"].to_pylist())}
    columns = {name: table[column].to_numpy() for name, column in COLUMNS.items()}
    with replacing(path) as scratch, tempfile.TemporaryFile(dir=scratch.parent) as spill, scratch.open("wb") as file:
        inputs = np.memmap(spill, np.float32, "w+", shape=(len(table), *shape))
        for example in folder.read_examples(entry):
            if (at := position.get(example.index)) is not None:
                inputs[at] = _exported(example, columns["success"][at])
        np.savez(file, x=inputs, **columns)
    return path


def _write_folder(folder: RunFolder, entry: Entry, table: pa.Table, path: Path) -> Path:
    if path.is_file() or any(path.glob("*")):
        raise InputError(f"{path} is in the way: this export is a folder. Give --to a new folder, or a .npz file.")
    rows = {row["index"]: row for row in table.select(list(COLUMNS.values())).to_pylist()}
    path.mkdir(parents=True, exist_ok=True)
    for example in folder.read_examples(entry):
        if example.index in rows:
            np.save(path / f"{example.index}.npy", _exported(example, rows[example.index]["success"]))
    with (path / "index.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["file", *COLUMNS])
        writer.writerows([f"{index}.npy", *(row[column] for column in COLUMNS.values())] for index, row in rows.items())
    return path


def _exported(example: Example, success: bool) -> Values:
    return example.changed if success and example.changed is not None else example.clean
