"""From a path or an object in memory to a table, and its split."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from stressmark.core.errors import InputError, listed
from stressmark.core.results import note
from stressmark.data.columns.reader import class_names, read_columns
from stressmark.data.columns.tables import ArrowColumns, HubColumns, ParquetColumns, is_hub_object
from stressmark.data.detection.locating import split_in
from stressmark.data.images import is_image_name
from stressmark.data.live import LABEL_KEYS, as_source
from stressmark.data.reading_errors import naming
from stressmark.data.source import Source
from stressmark.data.spec import DataSpec
from stressmark.data.splits import pick_split
from stressmark.data.walking import files_under

_SUFFIXES = (".parquet", ".pq")


def read_parquet(path: Path, spec: DataSpec) -> Source | None:
    """Parquet with images, audio, arrays or features: a file, or a folder as Hugging Face has it."""
    if not path.is_dir():
        is_named = path.suffix.lower() in _SUFFIXES or spec.reader == "parquet"
        return _read(path, [path], spec) if is_named else None
    names = list(files_under(path))
    files = sorted(name for name in names if name.lower().endswith(_SUFFIXES))
    # A table among more images than tables describes them, and a lone picture may belong to a README.
    if not files or (sum(map(is_image_name, names)) > len(files) and not spec.reader):
        return None
    if splits := {split for name in files if (split := split_in(name))}:
        chosen = pick_split(sorted(splits), spec.split, path)
        files = [name for name in files if split_in(name) == chosen]
    if len(folders := {name.rpartition("/")[0] or "." for name in files}) > 1:
        raise InputError(f"{path}: it has tables in {listed(sorted(folders))}. Give the one you mean as --data.")
    source = _read(path, [path / name for name in files], spec)
    source.findings.append(note("split", f"The samples are those of {listed(files, most=3)}."))
    return source


def _read(given: Path, files: list[Path], spec: DataSpec) -> Source:
    with naming(str(given)):
        return read_columns(ParquetColumns(files), spec)


def live_source(live: object, spec: DataSpec) -> Source:
    """As `as_source`, and also for the objects whose reading depends on the settings."""
    if is_hub_object(live, "IterableDataset", "IterableDatasetDict"):
        raise InputError("A streamed data set cannot be read by number. Load it without streaming=True.")
    if isinstance(live, dict) and is_hub_object(live, "DatasetDict"):
        chosen = pick_split(live, spec.split, "DatasetDict")
        source = live_source(live[chosen], spec)
        return replace(source, findings=[*source.findings, note("split", f"The samples are the {chosen} split.")])
    if is_hub_object(live, "Dataset"):
        return _of_hub(live, spec)
    return read_columns(ArrowColumns(live), spec) if isinstance(live, pa.Table) else as_source(live)


def _of_hub(dataset: Any, spec: DataSpec) -> Source:
    if dataset.format["type"] != "custom":
        by_folder = dataset.info.builder_name in ("imagefolder", "audiofolder")
        return replace(read_columns(HubColumns(dataset), spec), numbered_by_folder=by_folder)
    # A transform is the user's own code, and decides what an item is.
    features = dataset.features.to_dict()
    names = next((class_names(features[key]) for key in LABEL_KEYS if key in features), None)
    return replace(as_source(dataset), class_names=names)
