"""Fits a source of audio to the model that is to hear it."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stressmark.core import limits
from stressmark.core.errors import InputError
from stressmark.core.plurals import agreeing, counted
from stressmark.core.results import note, warning
from stressmark.data.audio import AudioArrays, Clips, Hearing, UnusableClipError
from stressmark.data.source import Source
from stressmark.data.spec import DataSpec

RATES_CONSULTED = 200


def as_clips(source: Source, spec: DataSpec, hearing: Hearing) -> Source:
    """Return the source as it is, unless the files, the data's block or the model say that it is audio."""
    clips, findings = source.inputs, list(source.findings)
    if not isinstance(clips, Clips):
        if not (rate := spec.sample_rate or hearing.rate):
            if hearing.transcribes or spec.max_seconds or spec.label_by:
                raise InputError("this is not known to be audio. Give audio files, or arrays with --sample-rate.")
            return source
        if not spec.sample_rate:
            message = f"The arrays are taken to be at the model's {rate:,} Hz. If they are not, give --sample-rate."
            findings.append(warning("rate_assumed", message))
        clips = AudioArrays(clips, rate)
    elif hearing.rate and spec.sample_rate not in (None, hearing.rate):
        raise InputError(f"the model takes {hearing.rate:,} Hz, and files are converted to it. Leave sample_rate out.")
    if spec.range or spec.size:
        raise InputError("audio runs from -1 to 1, and keeps its length. Leave range and size out.")
    clips.rate, clips.longest = (
        hearing.rate or spec.sample_rate or clips.stated_rate or _usual_rate(clips),
        spec.max_seconds or limits.CLIP_SECONDS,
    )
    if not (hearing.rate or spec.sample_rate):
        message = f"The model states no rate, so it gets the files' {clips.rate:,} Hz. For another, give --sample-rate."
        findings.append(note("rate_assumed", message))
    if not hearing.transcribes:
        return replace(source, inputs=clips, findings=findings)
    if spec.label_by:
        findings.append(note("label_by_unused", "A recogniser has no classes, so label_by changes nothing."))
    texts = source.transcripts if source.inputs is clips else source.labels
    return replace(source, inputs=clips, findings=findings, labels=None, in_test=None, transcripts=texts)


def clips_on_offer(source: Source, spec: DataSpec, rows: NDArray[np.int64] | None) -> NDArray[np.int64] | None:
    """Narrow `rows` to the split and to the longest clip that is wanted."""
    clips = source.inputs
    if not isinstance(clips, Clips) or not (spec.max_seconds or source.in_test is not None):
        return rows
    if rows is None and source.in_test is not None:
        rows = np.flatnonzero(source.in_test == (spec.split == "test"))
        source.findings.append(
            note("split", "Every fourth clip of each speaker is for testing, and the rest for training.")
        )
    rows = np.arange(len(clips)) if rows is None else rows
    if not spec.max_seconds:
        return rows
    seconds = np.array([clips.seconds(row) for row in rows.tolist()])
    if (long := seconds > spec.max_seconds).all():
        raise InputError(f"no clip lasts {spec.max_seconds:g} s or less: the shortest has {seconds.min():.3g}.")
    if long.any():
        message = (
            f"{long.sum():,} of {counted(len(rows), 'clip')} {agreeing(long.sum(), 'lasts', 'last')} more than "
            f"{spec.max_seconds:g} s, and {agreeing(long.sum(), 'was', 'were')} left out."
        )
        source.findings.append(note("long_clips", message))
    return rows[~long]


def _usual_rate(clips: Clips) -> int:
    rates = Counter[int]()
    for row in range(min(len(clips), RATES_CONSULTED)):
        with suppress(UnusableClipError):
            rates[clips.header(row)[1]] += 1
    if not rates:
        raise InputError("none of the files can be read as audio. Copy or download them again.")
    return rates.most_common(1)[0][0]
