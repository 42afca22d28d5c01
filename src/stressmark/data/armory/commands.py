"""Speech Commands 0.02 in twelve classes: ten words, silence, and all other words."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stressmark.core.classes import ClassNames
from stressmark.core.results import note
from stressmark.data.audio import AudioFiles, is_audio_name
from stressmark.data.source import Source
from stressmark.data.transcripts import read_id_lines
from stressmark.data.walking import files_under

SILENCE, UNKNOWN, NOISE = "_silence_", "_unknown_", "_background_noise_"
CLASSES = ("down", "go", "left", "no", "off", "on", "right", "stop", "up", "yes", SILENCE, UNKNOWN)
TEST_SET = "speech_commands_test_set_v0.02"
SECOND = 16_000
_HELD_OUT_NOISE = f"{NOISE}/running_tap.wav"


class CommandClips(AudioFiles):
    """A clip with a `start` is one second of a long recording of noise."""

    def __init__(self, root: Path, clips: list[tuple[str, int | None]]) -> None:
        super().__init__(root, [name for name, _ in clips])
        self._starts = [start for _, start in clips]

    def sample_id(self, row: int) -> str:
        return self.names[row] if self._starts[row] is None else f"{self.names[row]}_{self._starts[row]}"

    def header(self, row: int) -> tuple[int, int]:
        length, rate = super().header(row)
        return length if self._starts[row] is None else SECOND, rate

    def decoded(self, row: int) -> tuple[NDArray[Any], list[str]]:
        (values, changes), start = super().decoded(row), self._starts[row]
        return values if start is None else values[start : start + SECOND], changes


def read_commands(folder: Path, split: str) -> Source | None:
    """The test set is an archive of its own. Without it, the clips of testing_list.txt are tested on."""
    apart = next((one for one in (folder / TEST_SET, folder.with_name(TEST_SET)) if one.is_dir()), None)
    root, findings = apart if apart and split == "test" else folder, []
    names = sorted(name for name in files_under(root) if is_audio_name(name) and name.count("/") == 1)
    if root != apart:
        lists = {
            part: folder / f"{stem}_list.txt" for part, stem in (("test", "testing"), ("validation", "validation"))
        }
        if not lists["test"].is_file():
            return None
        owners = {name: part for part, file in lists.items() if file.is_file() for name in read_id_lines(file)}
        owners[_HELD_OUT_NOISE] = "validation"
        names = [name for name in names if owners.get(name, "train") == split]
        if split == "test":
            message = f"The clips are those of testing_list.txt. Armory tests on {TEST_SET}, which has even classes."
            findings.append(note("own_split", message))
    clips: list[tuple[str, int | None]] = []
    for name in names:
        length = round(AudioFiles(root, [name]).seconds(0) * SECOND) if name.startswith(f"{NOISE}/") else None
        clips += [(name, None)] if length is None else [(name, at) for at in range(0, length - SECOND, SECOND // 2)]
    words = (name.partition("/")[0].replace(NOISE, SILENCE) for name, _ in clips)
    labels = np.array([CLASSES.index(word if word in CLASSES else UNKNOWN) for word in words], np.int64)
    return Source(CommandClips(root, clips), labels, ClassNames.of(CLASSES), findings=findings)
