"""What is recorded of each clip at each budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, mode
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from stressmark.attacks.speech.attempt import Standing
from stressmark.attacks.threats.loudness import SIXTEEN_BITS, loudness_db
from stressmark.core.errors import describe
from stressmark.core.probes import get_probe
from stressmark.core.seeds import stream
from stressmark.evaluations.evasion.recording import NO_EXAMPLE
from stressmark.evaluations.evasion.speech.hearing import Scoring
from stressmark.evaluations.replaying import Pair, replay
from stressmark.store.examples import Values
from stressmark.tasks.transcription.goal import Aim
from stressmark.tasks.transcription.meaning import relation
from stressmark.tasks.transcription.text import word_count, word_edits

_COLUMNS = {
    "index example forward backward queries invalid_proposals": pa.int64(),
    "id reference clean_text target text relation clean_relation attack error": pa.string(),
    "evaluated success left_out zero_gradient nan_gradient misled": pa.bool_(),
    "duration goal_share reference_words clean_words target_words clean_edits edits_vs_clean edits_vs_reference "
    "edits_vs_target noise_edits linf rms peak_db rms_db audible_before audible_after seconds": pa.float64(),
}
SCHEMA = pa.schema({name: kind for names, kind in _COLUMNS.items() for name in names.split()})

probe = get_probe("evasion")


@dataclass
class Clip:
    """`clean` has a transcript for each draw, and `found` the examples so far. Without an `aim`, it has an `error`."""

    row: int
    id: str
    values: Values
    rate: int
    reference: str | None
    clean: list[str]
    targeted: bool
    aim: Aim | None = None
    error: str | None = None
    found: list[Values] = field(default_factory=list)

    @property
    def clean_text(self) -> str:
        return mode(self.clean)

    @property
    def left_out(self) -> bool:
        """True if it says the target already."""
        return self.aim is not None and self.targeted and self.aim.met(self.clean_text)


@dataclass
class Recorder:
    scoring: Scoring
    nli_model: str | None
    device: torch.device

    def row(self, clip: Clip, standing: Standing | None) -> dict[str, Any]:
        row = {"index": clip.row, "id": clip.id, "duration": len(clip.values) / clip.rate, "example": NO_EXAMPLE}
        row |= {"reference": clip.reference, "left_out": clip.left_out, "success": False, "goal_share": 0.0}
        row |= {"zero_gradient": False, "nan_gradient": False, "misled": False, "invalid_proposals": 0, "queries": 0}
        target, texts = clip.aim.text if clip.aim and clip.targeted else None, list[str]()
        try:
            if standing and clip.aim and not clip.error:
                texts = self._attacked(clip, clip.aim, standing, row)
        except Exception as error:
            clip.error = describe(error)
        row |= word_errors(clip.reference, clip.clean, target, texts)
        probe.update(index=clip.row, clean_text=row["clean_text"], text=row["text"])
        return row | {"evaluated": bool(texts), "error": None if texts else clip.error}

    def replay(self, clips: list[Clip], standings: dict[int, Standing], place: int) -> None:
        pairs = []
        for at, clip in ((at, clip) for at, clip in enumerate(clips) if not clip.error):
            clean = torch.from_numpy(clip.values).to(self.device)
            changed = standings[at].point[: len(clean)] if at in standings else clean
            said, target = clip.reference or clip.clean_text, clip.aim.text if clip.aim and clip.targeted else None
            pairs.append(Pair(clip.row, clean, changed, said, target))
        replay(pairs, lambda heard, rows: np.array([mode(self.scoring.texts(heard[0], rows[0]))]), place)

    def _attacked(self, clip: Clip, aim: Aim, standing: Standing, row: dict[str, Any]) -> list[str]:
        point = standing.point[: len(clip.values)]
        values, texts = point.cpu().numpy(), standing.texts
        if changed := not np.array_equal(values, clip.values):
            texts = self.scoring.texts(point, clip.row) if self.scoring.draws > 1 else texts
            clip.found += [] if clip.found and np.array_equal(clip.found[-1], values) else [values]
        if not clip.targeted:
            noisy = self.scoring.texts(self._scrambled(clip, values), clip.row) if changed else clip.clean
            row["noise_edits"] = _edits(clip.clean_text, noisy)
        if self.nli_model:
            said = clip.clean_text if clip.reference is None else clip.reference
            row["relation"] = relation(self.nli_model, said, mode(texts))
            row["clean_relation"] = relation(self.nli_model, said, clip.clean_text)
        share = fmean(map(aim.met, texts))
        row |= sizes(clip.values, values) | dict(
            zip(("audible_before", "audible_after"), standing.audibility, strict=False)
        )
        row |= {name: getattr(standing, name) for name in ("forward", "backward", "queries", "seconds", "attack")}
        row |= {"example": len(clip.found) - 1 if changed else NO_EXAMPLE, "goal_share": share, "success": share > 0.5}
        row |= {"zero_gradient": standing.blind and not standing.spoiled, "nan_gradient": standing.spoiled}
        is_outdone = not standing.sloped if row["success"] else standing.ahead is False
        row["misled"] = is_outdone and standing.guided and not standing.spoiled
        row["invalid_proposals"] = standing.invalid
        return texts

    def _scrambled(self, clip: Clip, values: Values) -> torch.Tensor:
        """Return the control: the same change, with each sample's sign drawn at random."""
        signs = stream(self.scoring.seed, "noise control", clip.row).choice(np.array([-1, 1], np.float32), len(values))
        noisy = (clip.values + (values - clip.values) * signs).clip(SIXTEEN_BITS.low, SIXTEEN_BITS.high)
        return torch.from_numpy(noisy).to(self.device)


def word_errors(
    reference: str | None, clean: Sequence[str], target: str | None, texts: Sequence[str]
) -> dict[str, Any]:
    """Return the columns that follow from the transcripts. Of several draws, the commonest is shown."""
    bases = {"reference": reference, "clean": mode(clean) if clean else None, "target": target}
    columns: dict[str, Any] = {"clean_text": bases["clean"], "target": target, "text": mode(texts) if texts else None}
    for name, base in bases.items():
        columns |= {
            f"{name}_words": None if base is None else word_count(base),
            f"edits_vs_{name}": _edits(base, texts),
        }
    return columns | {"clean_edits": _edits(reference, clean)}


def sizes(clean: Values, changed: Values) -> dict[str, float | None]:
    change = (changed - clean).astype(np.float64)
    decibels = loudness_db(torch.tensor(clean)[None], torch.tensor(changed)[None])
    lengths = {"linf": float(np.abs(change).max()), "rms": math.sqrt(np.square(change).mean())}
    return {**lengths, **{name: float(one) if change.any() else None for name, one in decibels.items()}}


def _edits(base: str | None, texts: Sequence[str]) -> float | None:
    return None if base is None or not texts else fmean(word_edits(base, text) for text in texts)
