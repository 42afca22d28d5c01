"""The one pass over the selected samples that comes before any work."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stressmark.core.errors import InputError
from stressmark.core.plurals import agreeing, counted
from stressmark.core.results import Finding, note, warning
from stressmark.data.audio import Clips
from stressmark.data.layouts import inner_shape
from stressmark.data.samples import VARIES, Samples, is_eight_bit_image
from stressmark.data.source import Inputs, Inspection, Layout, Shape

UNIT_RANGE = (0.0, 1.0)
_ROUND_OFF = 4 * float(np.finfo(np.float32).eps)
_NARROW_SHARE = 0.05
_SECOND_READS = 64


@dataclass
class Survey:
    """What the pass found. The lists are aligned with the rows."""

    digests: list[str] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)
    labels: list[Any] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def survey(inputs: Inputs, rows: Sequence[int], layout: Layout | None, declared: tuple[float, float] | None) -> Survey:
    """Check the samples at `rows`, holding one at a time. `declared` is the range that the user gave, if any."""
    found, are_clips = Survey(), isinstance(inputs, Clips)
    forms: dict[tuple[Shape, str, Layout | None], tuple[Shape, int]] = {}
    remarks: Counter[str | None] = Counter()
    lowest, highest = (math.inf, 0), (-math.inf, 0)
    for row in rows:
        seen = inputs.inspect(row, layout)
        if not (math.isfinite(seen.lowest) and math.isfinite(seen.highest)):
            raise InputError(f"sample {inputs.sample_id(row)} holds NaN or infinite values. Mend or remove it.")
        if (form := (seen.shape, seen.dtype, seen.layout)) not in forms:
            forms[form] = inner_shape(seen.shape, seen.layout), _divisor(seen, declared)
        shape, divisor = forms[form]
        if found.shapes and not are_clips and _kind(shape) != _kind(found.shapes[0]):
            raise InputError(
                f"sample {inputs.sample_id(row)} has shape {shape}, but sample {inputs.sample_id(rows[0])} has "
                f"{found.shapes[0]}. Give vectors of one length, or images with one number of channels."
            )
        lowest, highest = min(lowest, (seen.lowest / divisor, row)), max(highest, (seen.highest / divisor, row))
        found.digests.append(seen.digest)
        found.shapes.append(shape)
        found.labels.append(seen.label)
        remarks[seen.remark] += 1
    if inputs.runs_user_code:
        _check_repeatable(inputs, rows, layout, found)
    if are_clips:
        found.findings += _conversions("audio_converted", "clip", remarks)
        return found
    are_images = len(found.shapes[0]) > 1
    _check_range(inputs, lowest, highest, declared or UNIT_RANGE, are_images=are_images)
    found.findings += _range_findings(lowest[0], highest[0], declared or UNIT_RANGE)
    found.findings += _conversions("images_converted", "video" if len(found.shapes[0]) == 4 else "image", remarks)
    return found


def _conversions(code: str, noun: str, remarks: Counter[str | None]) -> list[Finding]:
    return [note(code, f"{counted(n, noun)} {agreeing(n, 'was', 'were')} {one}.") for one, n in remarks.items() if one]


def check_feature_ranges(samples: Samples, rows: Sequence[int], ranges: Sequence[tuple[float, float]]) -> None:
    """`ranges` has a pair for each feature of a vector, or for each channel of an image."""
    for excess in _excesses(samples, rows, ranges):
        raise InputError(f"{excess}. Widen that range.")


def range_excesses(samples: Samples, rows: Sequence[int], ranges: Sequence[tuple[float, float]]) -> list[Finding]:
    """Count the samples that leave their layout's usual ranges. They are kept as they are."""
    found = list(_excesses(samples, rows, ranges))
    return [
        note("outside_ranges", f"{counted(len(found), 'sample leaves', 'samples leave')} the usual ranges: {one}.")
        for one in found[:1]
    ]


def _excesses(samples: Samples, rows: Sequence[int], ranges: Sequence[tuple[float, float]]) -> Iterator[str]:
    low, high = np.array(ranges).T[..., None]
    slack = _ROUND_OFF * np.maximum(np.abs(low), np.abs(high))
    for row in rows:
        sample = samples.read([row])[0].numpy()
        if len(sample) != len(ranges):
            raise InputError(
                f"there are {len(ranges)} ranges, but the samples have the shape {sample.shape}. "
                "Give one range, or one for each feature of a vector or each channel of an image."
            )
        values = sample.reshape(len(ranges), -1)
        for at, place in np.argwhere((values < low - slack) | (values > high + slack))[:1]:
            yield (
                f"{'feature' if sample.ndim == 1 else 'channel'} {at} of sample {samples.sample_id(row)} is "
                f"{values[at, place]:.7g}, outside its range {ranges[at][0]:g} to {ranges[at][1]:g}"
            )


def _kind(shape: Shape) -> tuple[int, int]:
    """Return what all samples share: their axes, and their features or channels."""
    return len(shape), shape[-3:][0]


def _divisor(seen: Inspection, declared: tuple[float, float] | None) -> int:
    dtype = np.dtype(seen.dtype)
    if is_eight_bit_image(dtype, len(seen.shape)):
        if declared not in (None, UNIT_RANGE):
            raise InputError(
                "8-bit images are divided by 255, so their range and every budget are on the scale 0 to 1 (8/255 is "
                "8 grey levels). Leave --range out. For a model that takes 0 to 255, give --mean 0 --std 1/255."
            )
        return 255
    if dtype.kind in "iu" and len(seen.shape) > 1 and declared is None:
        raise InputError(
            f"the images are {dtype.name}, whose scale is not known. Convert 8-bit pixels with x.astype('uint8'), "
            "or give --range LOW,HIGH to keep the values as they are."
        )
    return 1


def _check_repeatable(inputs: Inputs, rows: Sequence[int], layout: Layout | None, found: Survey) -> None:
    for place in itertools.islice(itertools.cycle(range(len(rows))), _SECOND_READS):
        again = inputs.inspect(rows[place], layout)
        if again.digest != found.digests[place] or str(again.label) != str(found.labels[place]):
            raise InputError(f"sample {inputs.sample_id(rows[place])} {VARIES}")


def _check_range(
    inputs: Inputs,
    lowest: tuple[float, int],
    highest: tuple[float, int],
    bounds: tuple[float, float],
    *,
    are_images: bool,
) -> None:
    (least, least_row), (most, most_row), (low, high) = lowest, highest, bounds
    slack = _ROUND_OFF * max(abs(low), abs(high))
    if least >= low - slack and most <= high + slack:
        return
    if not are_images or bounds != UNIT_RANGE:
        fix = "Give the lowest and highest value that an input may take, as --range LOW,HIGH."
    elif least >= 0 and 2 < most <= 255:
        fix = "If they are pixels from 0 to 255, divide them by 255, or give --range 0,255 and budgets in those units."
    elif least > -0.25 and most < 1.25:
        fix = "If resizing or noise pushed them out, clip them to the range."
    else:
        fix = "They look normalised already. Give the raw pixels, and the normalisation as --mean and --std."
    raise InputError(
        f"values run from {least:.7g} to {most:.7g}, outside the range {low:g} to {high:g} "
        f"(see sample {inputs.sample_id(most_row if most > high + slack else least_row)}). {fix}"
    )


def _range_findings(least: float, most: float, bounds: tuple[float, float]) -> list[Finding]:
    (low, high), findings = bounds, []
    if bounds != UNIT_RANGE:
        message = f"Inputs range from {low:g} to {high:g}, and budgets are in those units: 1/255 of the range is "
        findings.append(note("input_range", f"{message}{(high - low) / 255:g}."))
    if most - least < _NARROW_SHARE * (high - low):
        message = (
            f"Values run only from {least:.4g} to {most:.4g}, in a range of {low:g} to {high:g}. "
            "Check that they were not divided by 255 twice, and that the range is right."
        )
        findings.append(warning("narrow_data", message))
    return findings
