"""Recognisers that score each symbol in each frame, and are read by taking the best."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from stressmark.core.errors import InputError
from stressmark.models.behaviour import Behaviour
from stressmark.models.outputs import unwrap
from stressmark.models.speech.recogniser import Heard, Recogniser, Transcript, sharpening

BLANKS = ("<pad>", "[PAD]", "<blank>", "<blk>", "<b>", "", "_", "-")
SPACES = ("|", "\u2581")
_SPECIAL = re.compile(r"<(?!unk>).+>|\[(?!UNK\]).+\]")


class Ctc(Recogniser):
    """`module` takes clips of one length, (N, T), and returns (N, frames, vocabulary), alone or among several.

    Of several, `output_key` names the one to read. By default that is `logits`, or the first.
    """

    def __init__(
        self,
        module: nn.Module,
        rate: int | None,
        vocabulary: Sequence[str],
        blank: int | None,
        output_key: str | None = None,
    ) -> None:
        super().__init__(module, rate)
        self.output_key = output_key
        usual = next((vocabulary.index(name) for name in BLANKS if name in vocabulary), 0)
        self.blank = usual if blank is None else blank
        if not self.blank < len(vocabulary) > 1:
            raise InputError(f"The vocabulary has {len(vocabulary)} symbols, so {self.blank} cannot be its blank.")
        spelt = (
            "" if _SPECIAL.fullmatch(one) else re.sub("|".join(map(re.escape, SPACES)), " ", one) for one in vocabulary
        )
        self.symbols = ["" if at == self.blank else symbol for at, symbol in enumerate(spelt)]

    def identity(self) -> list[Any]:
        return [*super().identity(), self.symbols, self.blank]

    def observe(self, clip: Tensor) -> Behaviour:
        """A wrong blank leaves the transcripts as they are, and spoils only the attack's loss."""
        behaviour = super().observe(clip)
        with torch.no_grad():
            wins = self.logits([clip])[0].argmax(1).bincount(minlength=len(self.symbols))
        if not self.symbols[usual := int(wins.argmax())] and not wins[self.blank]:
            raise InputError(
                f"The model's blank is symbol {usual}, by its outputs, not {self.blank}. Give --blank {usual}."
            )
        return behaviour

    def transcribe(self, clip: Tensor) -> Transcript:
        (logits,) = self.logits([clip])
        if logits.isnan().any():
            raise ValueError("the model returned NaN")
        return Transcript(self._decoded(logits), len(logits))

    def tokens(self, text: str) -> tuple[int, ...]:
        ids = {symbol: at for at, symbol in reversed(list(enumerate(self.symbols))) if symbol}
        pieces = re.compile("|".join(map(re.escape, sorted(ids, key=len, reverse=True))))
        # Word pieces begin with their space.
        start = " " * any(symbol.startswith(" ") and symbol.strip() for symbol in ids) * bool(text)
        spellings = [start + spelt for spelt in (text, text.upper(), text.lower())]
        for spelt in spellings:
            if not pieces.sub("", spelt):
                return tuple(ids[piece] for piece in pieces.findall(spelt))
        left = min((pieces.sub("", spelt) for spelt in spellings), key=len)
        raise InputError(f'"{text}" is outside the vocabulary, which has no "{left[0]}". Spell it with what it has')

    def room_for(self, tokens: Sequence[int]) -> int:
        """Count frames. A blank must stand between two tokens that are the same."""
        return len(tokens) + sum(first == second for first, second in itertools.pairwise(tokens))

    def hear(self, clips: Sequence[Tensor], tokens: Sequence[Sequence[int]], spread: float | None = None) -> Heard:
        logits, counts = self.logits(clips), torch.tensor([len(some) for some in tokens])
        scores = pad_sequence([one * sharpening(one, spread) for one in logits]).log_softmax(2)
        wanted = torch.tensor([token for some in tokens for token in some], dtype=torch.long, device=scores.device)
        frames = torch.tensor([len(one) for one in logits])
        losses = functional.ctc_loss(scores, wanted, frames, counts, self.blank, "none", zero_infinity=True)
        return Heard(losses / counts.clamp(min=1).to(losses), [*map(self._decoded, logits)])

    def logits(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """Only clips of one length share a call, since padding may change what an unknown model returns."""
        found: dict[int, Tensor] = {}
        for length in {len(clip) for clip in clips}:
            places = [at for at, clip in enumerate(clips) if len(clip) == length]
            outputs = self._run(torch.stack([clips[at] for at in places]))
            found |= dict(zip(places, outputs if len(outputs) == len(places) else outputs.transpose(0, 1), strict=True))
        return [found[at].float() for at in range(len(clips))]

    def _run(self, batch: Tensor) -> Tensor:
        returned = self.module(batch)
        if self.output_key is not None:
            returned = unwrap(returned, self.output_key)
        returned = returned["logits"] if isinstance(returned, dict) else getattr(returned, "logits", returned)
        outputs: Tensor = returned[0] if isinstance(returned, tuple | list) else returned
        if outputs.ndim != 3 or outputs.shape[2] != len(self.symbols):
            raise ValueError(f"it returned the shape {tuple(outputs.shape)}, for {len(self.symbols)} symbols")
        are_probabilities = bool(outputs.min() >= 0) and bool((outputs.sum(2) - 1).abs().max() < 1e-3)
        return outputs.clamp(min=1e-37).log() if are_probabilities else outputs

    def _decoded(self, logits: Tensor) -> str:
        return " ".join("".join(self.symbols[at] for at in logits.argmax(1).unique_consecutive().tolist()).split())


class HubCtc(Ctc):
    """wav2vec2, HuBERT and their kin. Clips of unequal length share a batch, with the outputs that each has alone."""

    def __init__(self, module: Any, extractor: Any, vocabulary: Sequence[str], blank: int | None) -> None:
        super().__init__(module, extractor.sampling_rate, vocabulary, blank)
        self.network, self.normalises = module, bool(extractor.do_normalize)
        # In these, the mask hides the padding from all that follows the first convolutions.
        plain = not getattr(module.config, "add_adapter", False) and not getattr(
            module.config, "conv_pos_batch_norm", False
        )
        self.pads = plain and module.config.model_type in ("wav2vec2", "hubert", "wavlm")

    def identity(self) -> list[Any]:
        return [*super().identity(), self.normalises]

    def logits(self, clips: Sequence[Tensor]) -> list[Tensor]:
        if self.normalises:
            clips = [(clip - clip.mean()) / (clip.var(correction=0) + 1e-7).sqrt() for clip in clips]
        clips = [clip.to(self.network.dtype) for clip in clips]
        if len(clips) == 1 or not self.pads:
            return super().logits(clips)
        mask = pad_sequence([torch.ones_like(clip, dtype=torch.long) for clip in clips], batch_first=True)
        with self._convolving_alone(clips) as frames:
            logits = self.network(mask.to(clips[0]), attention_mask=mask).logits
        return [one[:count].float() for one, count in zip(logits, frames, strict=True)]

    @contextmanager
    def _convolving_alone(self, clips: Sequence[Tensor]) -> Iterator[list[int]]:
        """The first group norm runs over all of time, and no mask reaches it."""
        convolutions = self.network.base_model.feature_extractor
        features = [convolutions(clip[None])[0].T for clip in clips]
        convolutions.forward = lambda _: pad_sequence(features, batch_first=True).transpose(1, 2)
        try:
            yield [len(one) for one in features]
        finally:
            del convolutions.forward
