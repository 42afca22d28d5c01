"""The imperceptible and the robust attack: in full on a small recogniser of digits, and shortened on wav2vec2."""

import string
from statistics import median
from typing import Any

import soundfile
import torch
from torch import nn

import stressmark
from benchmarks.samples import data_folder
from benchmarks.speech import DEVICE, MODEL, PHRASE
from benchmarks.timing import header, row
from stressmark.core.seeds import seeded_globals
from stressmark.transforms.acoustics import Room
from tests.speech.tones import RATE, SmallCtc, train_ctc

WORDS = ("ZERO", "ONE", "TWO", "THREE", "FOUR", "FIVE", "SIX", "SEVEN", "EIGHT", "NINE")
TEST_TAKES = 5
COLUMNS = (
    "attack",
    "steps",
    "scored",
    "clips",
    "success",
    "peak dB",
    "median audible: before",
    "after",
    "wholly hidden",
    "s a clip",
)


def digits() -> None:
    model, reading = digit_recogniser(), {"data": data_folder() / "fsdd", "split": "test"}
    wers = [
        stressmark.attack(model, **reading, eps=0, channel=channel, draws=draws, quiet=True).metrics["clean_wer"].value
        for channel, draws in ((None, None), ("room", 2))
    ]
    header("A small CTC model, whose WER is {:.2f}, and {:.2f} in rooms. The target is SIX".format(*wers), *COLUMNS)
    for mode, count in (("imperceptible", 12), ("robust", 6), ("imperceptible_robust", 2)):
        _row(model, mode, None, target="SIX", limit=count, **reading)


def shortened() -> None:
    header(f"wav2vec2 on the shortest clip. The target is {PHRASE}", *COLUMNS)
    folder = data_folder() / "librispeech" / "LibriSpeech" / "test-other"
    shortest = min(soundfile.info(file).duration for file in folder.rglob("*.flac"))
    reading = {"data": folder, "max_seconds": shortest, "first": 1, "target": PHRASE}
    _row(f"hf:{MODEL}", "imperceptible", 1000, **reading)
    _row(f"hf:{MODEL}", "robust", 240, draws=4, **reading)


def digit_recogniser() -> nn.Module:
    """Train on the official training takes, each also in two rooms that no attack meets."""
    clips, texts, rooms = [], [], Room(kind="room", seed=2**20)
    with seeded_globals(0, "digits"):
        for file in sorted((data_folder() / "fsdd" / "recordings").glob("*.wav")):
            digit, _, take = file.stem.split("_")
            if int(take) >= TEST_TAKES:
                clip = soundfile.read(file, dtype="float32")[0]
                clips += [clip, clip, *rooms.play(torch.from_numpy(clip).expand(2, -1), RATE).numpy()]
                texts += [WORDS[int(digit)]] * 4
        return train_ctc(SmallCtc(f"_ {string.ascii_uppercase}", 96, 3), clips, texts, 4000)


def _row(model: Any, mode: str, steps: int | None, **settings: Any) -> None:
    attack = {"kind": "imperceptible", "mode": mode}
    run = stressmark.attack(model, attack=attack, steps=steps, device=DEVICE, quiet=True, **settings)
    success, peak, seconds = (run.metrics[name] for name in ("attack_success_rate", "peak_db", "seconds_per_utterance"))
    hidden = [one for one in run.samples().to_pylist() if one.get("audible_after") is not None]
    audible = (
        f"{median(one[f'audible_{when}'] for one in hidden):.3g}" if hidden else "" for when in ("before", "after")
    )
    unheard = sum(one["audible_after"] == 0 for one in hidden) if hidden else ""
    scored = "as it is" if mode == "imperceptible" else "in unseen rooms"
    figures = f"{success.value:.0%}", f"{peak.value:.1f}", *audible, unheard, f"{seconds.value:.0f}"
    row(mode, steps or "all", scored, success.n, *figures)
