"""Finds the videos of MOTChallenge, OTB and CARLA, and a user's own footage."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from stressmark.core.errors import InputError, listed
from stressmark.core.files import read_text
from stressmark.core.limits import TRACKED_FRAMES
from stressmark.core.results import Finding, note, warning
from stressmark.data.detection.locating import chosen_subsets
from stressmark.data.images import is_image_name
from stressmark.data.source import Source
from stressmark.data.spec import DataSpec
from stressmark.data.spelling import Speller
from stressmark.data.splits import no_split
from stressmark.data.tracking.videos import Video, Videos
from stressmark.data.video.decoding import is_video_name
from stressmark.data.walking import in_order, visible

FOOTAGE = "footage"
CARLA_RATE = 10.0
CARLA_CLASSES = {"pedestrian": 1, "vehicle": 2}
# In order of preference. MOTChallenge publishes no truth for its test part, so the first that has some is taken.
PARTS = ("test", "val", "dev", "train")
TRUTH_FILES = ("gt/gt.txt", "gt.txt", "groundtruth_rect.txt", "groundtruth.txt")
# OTB has a truth file for each object where a video has two.
_NUMBERED_TRUTH = re.compile(r"groundtruth_rect\.(\d+)\.txt", re.IGNORECASE)
# By name and number of frames: the first and the last of those that OTB labels.
_OTB_SPANS = {
    ("david", 770): (300, 770),
    ("diving", 231): (1, 215),
    ("football1", 81): (1, 74),
    ("freeman3", 474): (1, 460),
    ("freeman4", 297): (1, 283),
}


def read_footage(path: Path, spec: DataSpec) -> Source | None:
    """Videos for tracking: MOTChallenge, OTB, CARLA, or frames beside a gt.txt. If named, any folder of frames."""
    videos, findings = find_videos(path, spec.subset.split(",") if spec.subset else [], _split(spec))
    if not videos and spec.reader == FOOTAGE:
        videos = _own_videos(path)
    if not videos:
        return None
    videos = chosen_videos(videos, spec, path, [path.name.lower(), *_parts(path)])
    if bare := [one.name for one in videos if not one.frames]:
        if len(bare) == len(videos):
            raise InputError(f"{path}: there are no frames for {listed(bare)}. Put them in the video's img1 folder.")
        findings.append(warning("no_frames", f"There are no frames for {listed(bare)}, which was left out."))
    videos = [one for one in videos if one.frames]
    if spec.labels and len(videos) > 1:
        raise InputError(f"{path}: labels is one video's truth, but there are {len(videos)}. Put a gt.txt in each.")
    videos = [replace(one, truth=spec.labels or one.truth) for one in videos]
    return Source(Videos(videos), findings=findings, has_subsets=True)


def find_videos(path: Path, wanted: Sequence[str] = (), split: str | None = None) -> tuple[list[Video], list[Finding]]:
    """Take one video, a folder of videos, or a folder of parts, of which `wanted` or `split` may name one."""
    if not path.is_dir():
        return [], []
    if videos := _laid_out(path):
        return videos, []
    parts = {name: found for name, part in _parts(path).items() if (found := _each(part, _laid_out))}
    if not parts:
        videos = _each(path, _laid_out)
        # A video without a truth file has no layout of its own.
        known = {one.name for one in videos}
        others = _each(path, lambda folder: [] if _laid_out(folder) else _plain(folder)) if videos else []
        return [*videos, *(one for one in others if one.name not in known)], []
    allowed = [name for name in parts if split is None or (name == "train") == (split == "train")]
    if not allowed:
        raise no_split(split or "test", parts, path)
    labelled = [name for name in allowed if any(one.truth for one in parts[name])]
    chosen = next(name for name in (*wanted, *labelled, *allowed) if name in parts)
    return parts[chosen], [note("split", f"The videos are those of the {chosen} part.")]


def _split(spec: DataSpec) -> str | None:
    return "train" if spec.split == "train" else None


def _parts(path: Path) -> dict[str, Path]:
    folders = {one.name.lower(): one for one in _folders(path)}
    return {name: folders[name] for name in PARTS if name in folders}


def chosen_videos(videos: Sequence[Video], spec: DataSpec, path: object, parts: list[str]) -> list[Video]:
    """Apply `subset`, which may name videos and CARLA's classes too."""
    names = {one.name: "_".join(one.name.lower().replace("-", " ").split()) for one in videos}
    classes = CARLA_CLASSES if any(one.classes for one in videos) else {}
    chosen = chosen_subsets(spec, [*names.values(), *(one for one in parts if one in PARTS), *classes], path)
    videos = [one for one in videos if names[one.name] in chosen] or list(videos)
    tracked = {label: name for name, label in classes.items() if name in chosen}
    return [replace(one, classes=tracked) if tracked and one.classes else one for one in videos]


def _each(path: Path, find: Callable[[Path], list[Video]]) -> list[Video]:
    return [video for folder in _folders(path) for video in find(folder)]


def _laid_out(folder: Path) -> list[Video]:
    inside = partial(Speller().path, folder)
    if inside("gt_boxes.npy").is_file():
        frames = [one for one in _images(folder) if not one.stem.lower().endswith("_mask")]
        masks = [inside(f"{one.stem}_mask{one.suffix}") for one in frames]
        return [_of_carla(Video(folder.name, frames, inside("gt_boxes.npy")), inside("gs_coords.npy"), masks)]
    if inside("instances.txt").is_file():
        frames = _images(inside("rgb"))
        video = Video(folder.name, frames, inside("instances.txt"), classes={1: "pedestrian"})
        screens = [inside(f"patch_metadata/{one.stem}.npy") for one in frames]
        return [_of_carla(video, screens, [inside(f"foreground_mask/{one.name}") for one in frames])]
    truth = next(filter(Path.is_file, map(inside, TRUTH_FILES)), None)
    if inside("seqinfo.ini").is_file() or inside("img1").is_dir() or inside(TRUTH_FILES[0]).is_file():
        return [_of_challenge(folder, truth)]
    is_numbered = any(inside(f"groundtruth_rect.{number}.txt").is_file() for number in (1, 2))
    truths = {folder.name: truth} if truth else _numbered_truths(folder) if is_numbered else {}
    frames = _frames_in(folder) or _lone_file(folder) if truths else []
    first, last = _OTB_SPANS.get((folder.name.lower(), len(frames)), (1, len(frames)))
    return [Video(name, frames[first - 1 : last], file) for name, file in truths.items()]


def _of_carla(video: Video, screens: Path | list[Path], masks: list[Path]) -> Video:
    has_screens = screens.is_file() if isinstance(screens, Path) else any(map(Path.is_file, screens))
    masks = masks if has_screens and any(map(Path.is_file, masks)) else []
    return replace(video, rate=CARLA_RATE, screens=screens if has_screens else None, masks=masks)


def _of_challenge(folder: Path, truth: Path | None) -> Video:
    inside = partial(Speller().path, folder)
    file = inside("seqinfo.ini")
    lines = read_text(file, "the sequence's description").split("\n") if file.is_file() else []
    pairs = (re.fullmatch(r"\s*(\w+)\s*[=:](.*?)(\s[#;].*)?", line) for line in lines)
    stated = {pair[1].lower(): pair[2].strip().strip("\"'") for pair in pairs if pair}

    def number(key: str) -> float | None:
        if not (text := stated.get(key.lower(), "").replace(",", ".")):
            return None
        if not re.fullmatch(r"\d+\.?\d*", text) or not 0 < float(text) <= TRACKED_FRAMES:
            raise InputError(f'{file}: {key} is "{text:.40}". Give a number above 0, and up to {TRACKED_FRAMES:,}.')
        return float(text)

    frames, length = _images(inside(stated.get("imdir") or "img1")) or _frames_in(folder), number("seqLength")
    return Video(folder.name, frames or _lone_file(folder), truth, number("frameRate"), int(length) if length else None)


def _numbered_truths(folder: Path) -> dict[str, Path]:
    matches = ((_NUMBERED_TRUTH.fullmatch(one.name), one) for one in sorted(folder.iterdir()))
    return {f"{folder.name}-{match[1]}": one for match, one in matches if match and one.read_bytes().strip()}


def _own_videos(path: Path) -> list[Video]:
    return _plain(path) or [*map(partial(_of_file, Speller()), video_files(path)), *_each(path, _plain)]


def video_files(path: Path) -> list[Path]:
    """Return the path if it is a video file, and else those in it, unless it has images too."""
    files = [path] if path.is_file() else map(Path, visible(path)) if path.is_dir() and not _images(path) else []
    return sorted((one for one in files if is_video_name(one.name)), key=in_order)


def _of_file(speller: Speller, path: Path) -> Video:
    truth = speller.path(path.parent, f"{path.stem}.txt")
    return Video(path.stem, [path], truth if truth.is_file() else None)


def _plain(folder: Path) -> list[Video]:
    return [Video(folder.name, frames)] if (frames := _frames_in(folder)) else []


def _frames_in(folder: Path) -> list[Path]:
    inside = partial(Speller().path, folder)
    return next(filter(None, (_images(inside(name)) for name in ("img", "img1", "frames", "images", ""))), [])


def _lone_file(folder: Path) -> list[Path]:
    return files if len(files := video_files(folder)) == 1 else []


def _images(folder: Path) -> list[Path]:
    entries = visible(folder) if folder.is_dir() else []
    return sorted((Path(one) for one in entries if is_image_name(one.name)), key=in_order)


def _folders(path: Path) -> list[Path]:
    return sorted((Path(one) for one in visible(path) if one.is_dir()), key=in_order) if path.is_dir() else []
