"""What opening data adds for videos."""

from dataclasses import replace

from stressmark.core.errors import InputError, listed
from stressmark.core.results import warning
from stressmark.data.audio import Clips
from stressmark.data.images import ImageFiles
from stressmark.data.selection import Selection
from stressmark.data.source import Source
from stressmark.data.spec import DataSpec
from stressmark.data.video.videos import VideoArrays, VideoSamples


def as_videos(source: Source, spec: DataSpec) -> Source:
    """Return the source as it is, unless its samples are arrays of four axes."""
    inputs = source.inputs
    if not isinstance(inputs, VideoSamples | ImageFiles | Clips) and inputs.item(0).values.ndim == 4:
        source = replace(source, inputs=VideoArrays(inputs, spec.frames, spec.layout))
    if not isinstance(source.inputs, VideoSamples):
        if spec.frames:
            raise InputError("frames is for videos, and these samples are none. Leave it out.")
    elif spec.range not in (None, (0, 1)):
        raise InputError("videos run from 0 to 1. Scale the arrays to that, and leave range out.")
    return source


def with_faults(data: Selection, videos: VideoSamples) -> Selection:
    rows = data.rows.tolist()
    faults = {row: videos.faults[row] for row in rows if row in videos.faults}
    if len(faults) == len(set(rows)):
        raise InputError(f"no video can be used. {faults[rows[0]]}.")
    message = f"These videos are cut off or damaged: {listed(map(videos.sample_id, faults), most=10)}."
    findings = [*data.findings, *([warning("unusable_videos", message)] if faults else [])]
    return replace(data, frame_rate=videos.rate, faults=faults, findings=findings)
