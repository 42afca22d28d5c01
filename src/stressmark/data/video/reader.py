"""Folders and lists of videos."""

import itertools
import re
from pathlib import Path, PurePosixPath

import numpy as np

from stressmark.core.errors import InputError, listed
from stressmark.core.plurals import agreeing, counted
from stressmark.core.results import note, warning
from stressmark.data.images import is_image_name
from stressmark.data.source import Source
from stressmark.data.spec import DataSpec, refuse_labels
from stressmark.data.spelling import Speller
from stressmark.data.splits import ALL_SPLIT_NAMES
from stressmark.data.video.decoding import is_video_name
from stressmark.data.video.lists import is_video_list, read_video_list
from stressmark.data.video.videos import VideoFiles, frame_names
from stressmark.data.walking import files_under, split_root, visible

FILES_CONSULTED = 200
UCF_LISTS, UCF_CLASSES = "ucfTrainTestlist", "classInd.txt"
_UCF_FOLDERS = ("ucf-101", "ucf101")
_UCF_CLIP = re.compile(r"v_\w+_g\d\d_c\d\d")
_UCF_LIST = re.compile(r"(test|train)list\d+\.txt", re.IGNORECASE)
_FIRST_FRAME = re.compile(r"(frame|image|img)?[_-]?0{2,}[01]\.\w+", re.IGNORECASE)
# Sets of images, and of tracks, keep their pictures in folders of these names.
_NO_CLIPS = re.compile(r"(images?|imgs?|rgb)\d*", re.IGNORECASE)


def read_videos(path: Path, spec: DataSpec) -> Source | None:
    """Video files or folders of frames: in class folders, in a list, or in UCF101's layout with its split lists."""
    if path.is_file() and is_video_name(path.name):
        refuse_labels(spec, path)
        return _source(path.parent, {path.name: ""}, spec)
    if is_video_list(path):
        refuse_labels(spec, path)
        is_apart = path.parent.name.casefold() == UCF_LISTS.casefold()
        return _listed(path, _ucf_folder(path.parent.parent if is_apart else path.parent), spec)
    if not path.is_dir() or not _holds_videos(path, spec):
        return None
    root = split_root(_ucf_folder(path), spec.split, _is_media)
    if spec.labels:
        return _listed(spec.labels, root, spec)
    classes = _class_file(path, root.parent)
    if classes and any(_UCF_LIST.fullmatch(entry.name) for entry in visible(classes.parent)):
        return _official_split(classes.parent, root, spec)
    names = _videos_under(root)
    if names == ["."]:
        return _source(root.parent, {root.name: ""}, spec)
    if (loose := [name for name in names if "/" not in name]) and len(loose) < len(names):
        raise InputError(f"{root}: {listed(loose)} lie beside the class folders. Move them into one, or away.")
    source = _source(root, {name: _folder_of(name) for name in names}, spec, classes)
    if classes:
        source.findings.append(note("split", f"No split list lies beside {UCF_CLASSES}, so every video is on offer."))
    return source


def _is_media(name: str) -> bool:
    return is_video_name(name) or is_image_name(name)


def _holds_videos(path: Path, spec: DataSpec) -> bool:
    names = [*itertools.islice(filter(_is_media, files_under(path)), FILES_CONSULTED)]
    if not names or spec.frames or spec.reader or 2 * sum(map(is_video_name, names)) >= len(names):
        return bool(names)
    # Pictures are frames only where nothing else is likely: numbered from the start, in a folder within a class's.
    root = _ucf_folder(path)
    folders = {(path / name).parent for name in names}
    return all(
        _UCF_CLIP.fullmatch(folder.name)
        or (
            folder.is_relative_to(root)
            and len([part for part in folder.relative_to(root).parts if part.casefold() not in ALL_SPLIT_NAMES]) == 2
            and not _NO_CLIPS.fullmatch(folder.name)
            and any(map(_FIRST_FRAME.fullmatch, frame_names(folder)[:1]))
        )
        for folder in folders
    )


def _ucf_folder(path: Path) -> Path:
    return next((Path(one) for one in visible(path) if one.is_dir() and one.name.casefold() in _UCF_FOLDERS), path)


def _class_file(*folders: Path) -> Path | None:
    speller = Speller()
    places = (speller.path(folder, name) for folder in folders for name in (UCF_CLASSES, f"{UCF_LISTS}/{UCF_CLASSES}"))
    return next((file for file in places if file.is_file()), None)


def _videos_under(root: Path) -> list[str]:
    files = list(files_under(root))
    frames = {PurePosixPath(name).parent.as_posix() for name in files if is_image_name(name)}
    return sorted([name for name in files if is_video_name(name)] or frames)


def _official_split(lists: Path, root: Path, spec: DataSpec) -> Source:
    number = (spec.subset or "1").removeprefix("split").strip("_,")
    if not (file := Speller().path(lists, f"{spec.split}list{number.zfill(2)}.txt")).is_file():
        present = sorted(entry.name for entry in visible(lists) if _UCF_LIST.fullmatch(entry.name))
        raise InputError(
            f"{lists} has no {file.name}, only {listed(present, most=6)}. Choose with --split and --subset."
        )
    source = _listed(file, root, spec)
    source.has_subsets = True
    return source


def _listed(file: Path, root: Path, spec: DataSpec) -> Source:
    entries, classes = read_video_list(file, spec.split), _class_file(file.parent)
    labels, absent, speller = {}, [], Speller()
    for written, label in entries.items():
        # Frames that were taken out of a video lie in a folder of its name.
        if name := speller.find(root, written) or speller.find(root, written.rpartition(".")[0]):
            # UCF101's training lists count from 1, and its test lists have no numbers, but both name the folder.
            by_folder = classes or (_UCF_CLIP.search(name) and label.isdecimal()) or not any(entries.values())
            labels[name] = (by_folder and _folder_of(name)) or label
        else:
            absent.append(written)
    if not labels:
        raise InputError(
            f"{file}: none of its videos, such as {absent[0]}, is in {root}. Give their folder as --data, and this "
            "list as --labels."
        )
    source = _source(root, labels, spec, classes)
    source.findings.append(note("split", f"The videos are those that {file.name} lists."))
    if absent:
        message = (
            f"{len(absent):,} of the {counted(len(entries), 'video')} in {file.name} "
            f"{agreeing(len(absent), 'is', 'are')} missing, and {agreeing(len(absent), 'was', 'were')} left out"
        )
        source.findings.append(warning("missing_videos", f"{message}: {listed(absent, most=3)}."))
    return source


def _folder_of(name: str) -> str:
    return name.partition("/")[0] if "/" in name else ""


def _source(root: Path, labels: dict[str, str], spec: DataSpec, classes: Path | None = None) -> Source:
    videos = VideoFiles(root, list(labels), spec.frames, spec.size)
    known = np.array(list(labels.values())) if any(labels.values()) else None
    source = Source(videos, known, folders=[root], class_file=classes)
    if (root / next(iter(labels))).is_dir():
        source.findings.append(note("frame_folders", "Each folder of pictures was read as one video."))
    return source
