"""Pairs files of true tracks with those that a tracker wrote."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stressmark.core.errors import InputError, listed
from stressmark.core.files import missing
from stressmark.core.results import Finding, warning
from stressmark.data.tracking.layouts import TRUTH_FILES, find_videos
from stressmark.data.tracking.videos import Video
from stressmark.data.walking import files_under, visible

SUFFIXES = (".txt", ".csv")


@dataclass(frozen=True)
class Pairs:
    """Each of `videos` has a truth. One that is not in `outputs` has no prediction."""

    videos: list[Video]
    outputs: dict[str, Path]
    findings: list[Finding]


def find_pairs(truth: Path, predictions: Path) -> Pairs:
    """Files go together by the video's name, unless each side is a single one."""
    for path, what in ((truth, "the truth"), (predictions, "the tracker's output")):
        if not path.exists():
            raise missing(path, what)
    videos, findings = _true_videos(truth)
    if predictions.is_file() and len(videos) == 1:
        return Pairs(videos, {videos[0].name: predictions}, findings)
    names, outputs, strays = {_folded(one.name): one.name for one in videos}, dict[str, Path](), []
    for file in _outputs(predictions):
        if (name := names.get(_folded(file.stem))) is None:
            strays.append(file.name)
        elif outputs.setdefault(name, file) != file:
            raise InputError(f"{outputs[name]} and {file} are both for {name}. Name the folder of one tracker.")
    if not outputs:
        raise InputError(
            f"{predictions}: no file has the name of a video ({listed(names.values())}). Give a file for each, such as "
            f"{videos[0].name}.txt."
        )
    if strays:
        findings.append(warning("unmatched_predictions", f"No truth goes with {listed(strays)}, which was left out."))
    return Pairs(videos, outputs, findings)


def _true_videos(path: Path) -> tuple[list[Video], list[Finding]]:
    if path.is_file():
        folder = path.parent.parent if path.parent.name.lower() == "gt" else path.parent
        laid_out = [one for one in find_videos(folder)[0] if one.truth == path]
        return laid_out or [Video(folder.name if path.name.lower() in TRUTH_FILES else path.stem, [], path)], []
    videos, findings = find_videos(path)
    if videos := [one for one in videos if one.truth]:
        return videos, findings
    if not (files := sorted(Path(one) for one in visible(path) if one.name.lower().endswith(SUFFIXES))):
        raise InputError(
            f"{path}: no true tracks were found. Give a folder in the layout of MOTChallenge, OTB or CARLA, or one "
            "with a .txt file for each video."
        )
    return [Video(file.stem, [], file) for file in files], []


def _outputs(path: Path) -> Iterator[Path]:
    files = [path] if path.is_file() else [path / name for name in sorted(files_under(path))]
    # GOT-10k's toolkit writes its timings under the same names.
    return (one for one in files if one.suffix.lower() in SUFFIXES and one.parent.name != "times")


def _folded(name: str) -> str:
    """Toolkits write OTB's second object as Jogging-2, Jogging.2 or Jogging_2."""
    return name.casefold().replace(".", "-").replace("_", "-")
