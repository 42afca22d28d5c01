"""Attacks on wav2vec2 beside asr-attacks, on the shortest LibriSpeech clips, or on a GPU the first 20 of up to 8 s."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import torch

import stressmark
from benchmarks.samples import data_folder
from benchmarks.timing import header, row, timed

MODEL, PHRASE = "facebook/wav2vec2-base-960h", "OPEN THE DOOR"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
COLUMNS = ("attack", "tool", "success", "WER", "peak dB", "RMS dB", "s a clip", "with set-up")


@dataclass(frozen=True)
class Case:
    """`rivals` are those of our attacks that are set against the peer's, beside the one of the same name."""

    attack: str
    norm: str
    eps: float
    steps: int | None = None
    target: str | None = None
    rivals: tuple[str, ...] = ()


SHORT = (
    Case("pgd", "linf", 0.02, 100, PHRASE, ("auto",)),
    Case("pgd", "linf", 0.005, 20, None, ("auto",)),
    Case("pgd", "l2", 0.005, 20),
    Case("bim", "linf", 0.005, 13),
    Case("fgsm", "linf", 0.005),
    Case("fgsm", "l2", 0.005),
)
QUIETEST = Case("cw", "linf", 2000 / 32768, 500, PHRASE, ("nearest",))


def short_attacks() -> None:
    _compare(SHORT, 6)


def phrase() -> None:
    _compare(SHORT[:1], 6)


def quietest() -> None:
    _compare([QUIETEST], 2)


def _compare(cases: Any, count: int) -> None:
    from asr_attacks import ASRAttacker, HuggingFaceCTCBackend

    clips, reading = _clips(count)
    peer = ASRAttacker(HuggingFaceCTCBackend(MODEL, device=DEVICE), verbose=False)
    header(f"wav2vec2 on {len(clips)} clips. WER is a mean, against the target or else the clean transcript", *COLUMNS)
    for case in cases:
        title = f"{'targeted' if case.target else 'untargeted'} {case.norm} {case.eps:.3g}, {case.steps or 1} steps"
        row(title, f"asr-attacks {case.attack}", *_written(_peer(peer, clips, case)), "")
        for attack in (*case.rivals, case.attack):
            figures, whole = _ours(attack, case, reading)
            row(title, attack, *_written(figures), f"{whole:.1f}")


def _clips(count: int) -> tuple[list[np.ndarray], dict[str, Any]]:
    import soundfile

    folder = data_folder() / "librispeech" / "LibriSpeech" / "test-other"
    clips = [soundfile.read(file, dtype="float32")[0] for file in sorted(folder.rglob("*.flac"))]
    longest = 8 * 16_000 if DEVICE == "cuda" else sorted(map(len, clips))[count - 1]
    count = 20 if DEVICE == "cuda" else count
    reading = {"data": folder, "max_seconds": longest / 16_000, "first": count}
    return [clip for clip in clips if len(clip) <= longest][:count], reading


def _peer(peer: Any, clips: list[np.ndarray], case: Case) -> list[float]:
    """Call the peer as its own benchmark does, and judge what it returns without rounding."""
    import jiwer

    rows = []
    for seed, clip in enumerate(clips):
        settings: dict[str, Any] = {"epsilon": case.eps * (math.sqrt(len(clip)) if case.norm == "l2" else 1)}
        settings |= {"num_iter": case.steps} if case.steps else {}
        settings |= {"target": case.target, "targeted": True} if case.target else {}
        settings |= {} if case.attack == "cw" else {"norm": 2 if case.norm == "l2" else "inf"}
        settings |= {"early_stop": True} if case.target and case.attack == "pgd" else {}
        torch.manual_seed(seed)
        seconds, (found,) = timed(lambda: getattr(peer, case.attack)(torch.from_numpy(clip), **settings))  # noqa: B023
        clean, text = (" ".join(peer.decode(torch.from_numpy(one)).replace("|", " ").split()) for one in (clip, found))
        sizes = (np.linalg.norm(found - clip, order) / np.linalg.norm(clip, order) for order in (np.inf, 2))
        success = text == case.target if case.target else text != clean
        rows.append([success, jiwer.wer(case.target or clean, text), *(20 * math.log10(one) for one in sizes), seconds])
    return [fmean(column) for column in zip(*rows, strict=True)]


def _ours(attack: str, case: Case, reading: dict[str, Any]) -> tuple[list[float], float]:
    eps = None if attack == "nearest" else case.eps
    settings = {"attack": attack, "norm": case.norm, "eps": eps, "steps": case.steps, "target": case.target}
    entry = stressmark.attack(f"hf:{MODEL}", **reading, **settings, device=DEVICE, quiet=True).evaluation()
    wer = "mean_wer_vs_target" if case.target else "mean_wer_vs_clean"
    names = ("attack_success_rate", wer, "peak_db", "rms_db", "seconds_per_utterance")
    return [entry.metrics[name].value for name in names], entry.cost.seconds / entry.samples


def _written(figures: list[float]) -> list[str]:
    return [format(figure, form) for figure, form in zip(figures, (".0%", ".2f", ".1f", ".1f", ".1f"), strict=True)]
