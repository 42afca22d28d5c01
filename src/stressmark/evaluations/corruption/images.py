"""The images of a corruption evaluation: where they come from, and at what size the model gets them."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stressmark.core.corruption_names import ALL
from stressmark.core.errors import InputError
from stressmark.core.hashing import digest, digest_file
from stressmark.core.plurals import counted
from stressmark.core.results import Finding, note, warning
from stressmark.data.corrupted_sets import corrupted_set_around
from stressmark.data.likeness import DIGEST_LENGTH, are_originals
from stressmark.data.opening import describe_source, open_data
from stressmark.data.resizing import resized, squared
from stressmark.data.selection import Selection
from stressmark.data.spec import DataSpec
from stressmark.evaluations.base import Context
from stressmark.evaluations.corruption.settings import CorruptionSettings
from stressmark.models.preprocessing import Geometry
from stressmark.transforms.corruptions.constants import CONSTANTS, benchmark_for
from stressmark.transforms.corruptions.corrupter import CHANNELS, Corrupter, from_levels, short_name, to_levels
from stressmark.transforms.corruptions.frost import published_files, read_published

# Above this multiple of the benchmark's side, its blurs and its noise are clearly milder than they are meant to be.
OVERSIZE = 1.4
FOR_GENERATING = ("constants", "frost_dir", "resave")


@dataclass(frozen=True)
class Images:
    """A `corrupter` is there if the images are generated from `data`. `origin` says all that, for the results.

    `sized` says that the model's own resizing is to be left out, and `paired` that `clean` has the same images.
    """

    data: Selection
    sized: bool
    corrupter: Corrupter | None
    clean: Selection | None
    clean_sized: bool
    paired: bool
    origin: dict[str, Any]
    findings: list[Finding]


def images_for(settings: CorruptionSettings, context: Context) -> Images:
    data, geometry = context.data, context.subject.model.classifier.preprocessing.geometry
    if data.cells:
        return _stored(settings, context, geometry)
    if settings.clean_data:
        raise InputError("clean_data goes with a set that comes corrupted, and these images are clean. Leave it out.")
    check_images(data, or_videos=True)
    findings, sized = [], _has_final_size(data, geometry)
    # A model that shrinks its input would average the damage away. Small images are corrupted, and then enlarged.
    if geometry and not sized and _shrinks_first(data, geometry):
        data, sized = resized(data, geometry.sized, geometry.final, str(geometry)), True
        findings.append(
            note("resized_first", f"Images were corrupted at the model's own input size, after its {geometry}.")
        )
    corrupter = corrupter_for(settings, data, context.seed)
    origin = origin_of(corrupter, settings) | {"originals": _originals_hash(context.data)}
    findings += about_clean(data, context.data_spec, corrupter)
    return Images(data, sized, corrupter, data, sized, True, origin, findings)


def cell_digests(data: Selection, name: str, severities: Sequence[int]) -> list[str]:
    assert data.cells is not None
    return data.cells.digests(short_name(name), severities, data.rows.tolist())


def cells_hash(
    data: Selection, names: Sequence[str], severities: Sequence[int], digests: Iterable[str] | None = None
) -> str:
    """Return the hash of a set that comes corrupted. `digests` has one for each name, if they are known already."""
    labels = None if data.labels is None else data.labels.tolist()
    return digest(
        data.rows.tolist(), labels, list(digests or (digest(cell_digests(data, name, severities)) for name in names))
    )


def check_images(data: Selection, *, is_depth: bool = False, or_videos: bool = False) -> None:
    if data.frame_rate and not or_videos:
        raise InputError("Corrupted videos cannot be saved as a set. Leave --save out, and give a --model.")
    if is_depth:
        raise InputError("Corruptions are for pictures, and these images are depth. Give --modality rgb or both.")
    if len(shape := data.shapes[0]) < 3 or shape[-3] not in CHANNELS:
        raise InputError(
            f"Corruptions are for grey or RGB images, but the samples have the shape {shape}. Use `attack` for these."
        )


def corrupter_for(settings: CorruptionSettings, data: Selection, seed: int) -> Corrupter:
    if settings.frost_dir:
        read_published(settings.frost_dir)
    corrupter = Corrupter(
        settings.constants or benchmark_for(_usual_side(data)), seed, settings.frost_dir, settings.resave
    )
    first = data.samples.read(data.rows[:1].tolist())[0]
    sample = to_levels(first[:1] if data.frame_rate else first[None, :3], data.low, data.high)
    for name in (name for name in settings.chosen if name not in ALL):
        for severity in settings.severities:
            corrupter(sample, name, severity, [0])
    return corrupter


def origin_of(corrupter: Corrupter, settings: CorruptionSettings) -> dict[str, Any]:
    textures = corrupter.frost_dir and digest([digest_file(file) for file in published_files(corrupter.frost_dir)])
    frost = ("published" if textures else "generated") if "frost" in settings.chosen else None
    facts = {
        "constants": corrupter.benchmark,
        "frost": frost,
        "frost_hash": frost and textures,
        "resaved": corrupter.resave,
    }
    return {"source": "generated", **facts, "seed": corrupter.seed}


def deciding(origin: dict[str, Any], name: str | None) -> list[Any]:
    """Return the parts of an origin that decide one corruption's images, for a unit's key."""
    return [origin["constants"], origin["resaved"], *([origin["frost_hash"]] if name == "frost" else [])]


def about_clean(data: Selection, spec: DataSpec, corrupter: Corrupter) -> Iterator[Finding]:
    """Say what is amiss with images that are about to be corrupted."""
    if isinstance(spec.source, str) and (whole := corrupted_set_around(Path(spec.source))):
        message = (
            f"These images are part of the corrupted set {whole}, so they are corrupted twice, and are not clean. To "
            "evaluate that set, give its folder, and choose with --corruptions and --severities."
        )
        yield warning("corrupted_twice", message)
    yield from _about_size(data, CONSTANTS[corrupter.benchmark].side, "Give")
    sample = data.samples.read(data.rows[:1].tolist())[0]
    levels = from_levels(to_levels(sample, data.low, data.high), data.low, data.high)
    if not torch.allclose(sample, levels, atol=1e-5 * (data.high - data.low)):
        yield note(
            "eight_bits", "The corruptions are defined on 8 bits, so images were rounded to 256 levels for them."
        )


def _about_size(data: Selection, meant: int, remedy: str) -> Iterator[Finding]:
    if (side := _usual_side(data)) > OVERSIZE * meant:
        message = (
            f"The corruptions are in pixels, and meant here for a side of {meant}. At {side:g} they are milder, above "
            f"all if the model shrinks its input, so the error is too low. {remedy} --size {meant}."
        )
        yield warning("large_images", message)


def _originals_hash(data: Selection) -> str | None:
    """Return a hash that is the same for clean images and for the set that was saved from them."""
    rows, digests = data.rows.tolist(), [one[:DIGEST_LENGTH] for one in data.digests]
    if data.cells:
        if "source_digests" not in (record := data.cells.record or {}):
            return None
        rows, digests = ([record[key][row] for row in rows] for key in ("source_rows", "source_digests"))
    labels = [None] * len(rows) if data.labels is None else data.labels.tolist()
    return digest(sorted(zip(rows, digests, labels, strict=True)))


def _stored(settings: CorruptionSettings, context: Context, geometry: Geometry | None) -> Images:
    data, cells = context.data, context.data.cells
    assert cells is not None
    if given := [name for name in FOR_GENERATING if getattr(settings, name)]:
        raise InputError(
            f"{given[0]} is for generating, but {cells.path} comes corrupted. Leave it out, or give clean images."
        )
    for name in settings.chosen:
        for severity in settings.severities:
            cells.cell(short_name(name), severity)
    origin = {"source": "published", "constants": benchmark_for(_usual_side(data)), "frost": None, "resaved": None}
    origin = (cells.record or {}).get("images", origin) | {"folder": str(cells.path)}
    origin["originals"] = _originals_hash(data)
    sized, meant = _has_final_size(data, geometry), CONSTANTS[origin["constants"]].side
    meant = min(meant, *geometry.final(data.shapes[0][1:])) if geometry else meant
    findings = [] if sized else list(_about_size(data, meant, "Make the set again, with"))
    if settings.clean_data is None:
        return Images(data, sized, None, None, False, False, origin, findings)
    clean, paired = _open_clean(settings, context)
    if (
        not geometry
        and len(set(data.shapes)) == 1
        and data.shapes[0][1] == data.shapes[0][2]
        and len(clean.shapes[0]) == 3
    ):
        clean = squared(clean, data.shapes[0][1])
    if not geometry and (len(clean.shapes[0]), clean.shapes[0][0]) != (len(data.shapes[0]), data.shapes[0][0]):
        raise InputError(
            f"clean_data has samples of the shape {clean.shapes[0]}, but {cells.path} has {data.shapes[0]}. Name its "
            "own clean set."
        )
    findings += [finding for finding in clean.findings if finding.code not in {one.code for one in data.findings}]
    if not paired:
        message = (
            f"The clean set is not the one that was corrupted: {_unlike(clean, data)}. Clean accuracy is on "
            f"{len(clean.rows):,} of its own."
        )
        findings.append(warning("clean_data_differs", message))
    origin |= {"clean_source": describe_source(settings.clean_data), "clean_hash": clean.hash}
    return Images(data, sized, None, clean, _has_final_size(clean, geometry), paired, origin, findings)


def _open_clean(settings: CorruptionSettings, context: Context) -> tuple[Selection, bool]:
    data, subject, spec = context.data, context.subject, settings.clean_data
    assert spec is not None
    assert data.cells is not None
    record, matched = data.cells.record or {}, []

    def same_rows(size: int) -> NDArray[np.int64] | None:
        if size == len(data.samples) or size == record.get("source_size"):
            matched.append(size)
            return data.rows if size == len(data.samples) else np.array(record["source_rows"])[data.rows]
        return None

    limit = len(data.rows) if len(data.rows) < len(data.samples) else spec.limit
    clean = open_data(
        spec.model_copy(update={"limit": limit}),
        seed=context.seed,
        class_names=subject.model.class_names,
        rows_for=same_rows,
    )
    clean.refuse_corrupted("clean_data")
    clean.check_classes(subject.classes)
    if (clean.low, clean.high) != (data.low, data.high):
        raise InputError("clean_data has another range than the corrupted images. Give both the same.")
    same_labels = clean.labels is None or data.labels is None or np.array_equal(clean.labels, data.labels)
    if matched and same_labels and are_originals(clean, data):
        return replace(clean, labels=data.labels), True
    if clean.labels is None or data.labels is None:
        raise InputError("Without labels, clean_data must be the very images that were corrupted, in their order.")
    return clean, False


def _unlike(clean: Selection, data: Selection) -> str:
    if len(clean.samples) != len(data.samples):
        return f"it has {counted(len(clean.samples), 'image')} to its {len(data.samples):,}"
    return "it has other images, other labels or another order"


def _sides(data: Selection) -> list[tuple[int, ...]]:
    return [shape[-2:] for shape in data.usable_shapes]


def _usual_side(data: Selection) -> float:
    return statistics.median(min(sides) for sides in _sides(data))


def _has_final_size(data: Selection, geometry: Geometry | None) -> bool:
    return geometry is not None and all(geometry.final(sides) == sides for sides in set(_sides(data)))


def _shrinks_first(data: Selection, geometry: Geometry) -> bool:
    side = _usual_side(data)
    return benchmark_for(side) == "imagenet" or side > min(geometry.final(_sides(data)[0]))
