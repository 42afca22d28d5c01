"""From `armory:NAME`, or a folder of its records, to the samples that Armory would read, in its order."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from stressmark.core.errors import InputError, listed
from stressmark.core.plurals import counted
from stressmark.core.results import note, warning
from stressmark.data.armory.finding import (
    data_folder,
    named_copy,
    raw_folders,
    record_folder,
    where_to_get,
)
from stressmark.data.armory.gathering import Pick, gathered
from stressmark.data.armory.parts import ArmoryPart
from stressmark.data.armory.raw import read_raw, record_keys
from stressmark.data.armory.records import read_labelled
from stressmark.data.armory.scenes import read_scenes
from stressmark.data.armory.sets import SETS, ArmorySet
from stressmark.data.armory.shards import Shards, by_shard, interleaved, shuffled
from stressmark.data.armory.signs import Signs
from stressmark.data.armory.tracks import read_tracks
from stressmark.data.labels import numbered
from stressmark.data.named import size_findings
from stressmark.data.reading_errors import reading
from stressmark.data.source import Source
from stressmark.data.spec import DataSpec
from stressmark.data.splits import NoSplitError
from stressmark.data.tracking.layouts import chosen_videos
from stressmark.data.tracking.videos import Videos


@dataclass(frozen=True)
class Split:
    """`order` has the examples as their records are stored, in files of these `lengths`."""

    source: Source
    order: list[int]
    lengths: list[int]


def read_set(name: str, spec: DataSpec, read_path: Callable[[Path, DataSpec], Source]) -> Source:
    """`read_path` reads any layout that is recognised."""
    root, known = data_folder(spec), SETS[name]

    def from_raw(split: str) -> Split:
        source = None
        if known.form != "named":
            found = (read_raw(folder, split, known, spec) for folder in raw_folders(root, name))
            with suppress(NoSplitError):
                source = next((one for one in found if one and len(one.inputs)), None)
        elif path := named_copy(root, name, split):
            source = numbered(read_path(path, DataSpec.model_validate({"source": path, "split": split})))
            source.findings += size_findings(name, split, len(source.inputs))
        if not source:
            raise InputError(where_to_get(name, root, split))
        keys = record_keys(source, known)
        return Split(source, shuffled(keys, split), [len(keys)])

    with reading(root):
        if folder := record_folder(root, known):
            return read_records(folder, known, spec)
        source = _assembled(known, spec, from_raw)
    message = f"{name} was read from its raw files, so a sample may have another place in it than in Armory's records."
    return replace(source, findings=[*source.findings, note("raw_order", message)])


def read_records(folder: Path, known: ArmorySet, spec: DataSpec) -> Source:
    with reading(folder):
        return _assembled(known, spec, lambda split: _from_records(folder, split, known, spec))


def _from_records(folder: Path, split: str, known: ArmorySet, spec: DataSpec) -> Split:
    shards = Shards(folder, split)
    if known.task in ("tracking", "multi_tracking"):
        source = read_tracks(shards, known)
    else:
        source = read_scenes(shards, known, spec) if known.task == "detection" else read_labelled(shards, known, spec)
    source.findings.append(note("split", f"The samples are those of the {split} records in {folder}."))
    if folder.name != (version := Path(known.records).name):
        source.findings.append(warning("other_version", f"Armory reads version {version} of this set, not {folder}."))
    return Split(source, list(range(sum(shards.lengths))), shards.lengths)


def _assembled(known: ArmorySet, spec: DataSpec, read: Callable[[str], Split]) -> Source:
    part, training = spec.armory or ArmoryPart(), spec.split == "train"
    if spec.labels:
        raise InputError("Armory's sets bring their own labels. Leave labels out.")
    if spec.modality == "depth" and known.form != "carla":
        raise InputError("modality is depth, but this set has no depth images. Leave it out.")
    terms = part.terms(known, training=training)
    splits = {name: read(name) for name in dict.fromkeys(term.split for term in terms)}
    named = interleaved(
        [(term.split, split.order[place]) for place in run]
        for term in terms
        for split in [splits[term.split]]
        for places in term.ranges(len(split.order))
        for run in by_shard(places, split.lengths)
    )
    examples = [(splits[name].source, place) for name, place in named]
    if not examples:
        raise InputError("the split keeps no sample. Widen it.")
    examples = examples if training else _narrowed(examples, part)
    once = list({(id(source), place): (source, place) for source, place in examples}.values())
    source = gathered([(one, place * known.views + view) for one, place in once for view in range(known.views)], spec)
    if repeats := len(examples) - len(once):
        source.findings.append(note("repeats", f"The split repeats {counted(repeats, 'sample')}. None counts twice."))
    if known.form == "gtsrb":
        source.inputs = Signs(source.inputs)
    if isinstance(source.inputs, Videos):
        source.inputs, source.has_subsets = Videos(chosen_videos(source.inputs.videos, spec, spec.source, [])), True
    return source


def _narrowed(examples: list[Pick], part: ArmoryPart) -> list[Pick]:
    if part.class_ids:
        examples = [(one, at) for one, at in examples if one.labels is not None and one.labels[at] in part.class_ids]
    if not examples:
        raise InputError(f"no sample is of the classes {listed(part.class_ids)}. Name others in class_ids.")
    return [examples[place] for place in part.places(len(examples))]
