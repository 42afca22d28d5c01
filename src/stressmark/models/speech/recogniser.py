"""The one form in which every evaluation sees a speech recogniser."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stressmark.core.errors import InputError, describe
from stressmark.core.memory import probing
from stressmark.core.seeds import stream
from stressmark.models.behaviour import REPEAT_TOLERANCE, Behaviour
from stressmark.models.prepared.preparing import input_gradient

WITNESS_SAMPLES = 4000


class Transcript(NamedTuple):
    """`room` is how long a target may be for this clip, as `Recogniser.room_for` counts."""

    text: str
    room: int = 2**31


class Heard(NamedTuple):
    """Each clip's loss towards its tokens, and what the same pass suggests that the model would write."""

    losses: Tensor
    texts: list[str]


class Recogniser:
    """As it is, a black box: `module` takes one clip (T,), as a tensor or an array, and returns text.

    If `exact`, the texts of `hear` are those of `transcribe`.
    """

    exact = True
    # A shorter clip costs as much as one of this many samples.
    least_heard = 0
    # How far the best score lies above the median one in a usual model of this kind.
    usual_spread = 15.0

    def __init__(self, module: nn.Module, rate: int | None) -> None:
        self.module, self.rate = module, rate

    def identity(self) -> list[Any]:
        return [type(self).__name__, self.rate]

    def transcribe(self, clip: Tensor) -> Transcript:
        """Ask the user's own model about one clip alone."""
        try:
            text = self.module(clip.cpu().numpy().copy())
        except (TypeError, AttributeError):
            text = self.module(clip.clone())
        text = text[0] if isinstance(text, list | tuple) and len(text) == 1 else text
        text = text["text"] if isinstance(text, dict) and "text" in text else text
        if not isinstance(text, str):
            raise TypeError(f"it returned a {type(text).__name__}, and not a text")
        return Transcript(text)

    def tokens(self, text: str) -> tuple[int, ...]:
        """Raise `InputError` with the reason, if the model cannot write this text."""
        return ()

    def room_for(self, tokens: Sequence[int]) -> int:
        return len(tokens)

    def hear(self, clips: Sequence[Tensor], tokens: Sequence[Sequence[int]], spread: float | None = None) -> Heard:
        """A loss is a mean over tokens. With `spread`, the scores are first brought to that scale."""
        raise NotImplementedError

    def slope(self, clip: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss towards an empty transcript, and its gradient."""
        with torch.enable_grad():
            (loss,), _ = self.hear([probe := clip.clone().requires_grad_()], [()])
            return loss.detach(), input_gradient(loss, probe)

    def observe(self, clip: Tensor) -> Behaviour:
        """Refuse a model that does not run, and find out whether it is repeatable and has a gradient."""
        try:
            with torch.no_grad():
                first, second = (self.transcribe(clip).text for _ in range(2))
        except Exception as error:
            raise InputError(
                f"The model failed on a clip of {len(clip):,} samples with {describe(error)}. A CTC module takes "
                "(N, T) and returns (N, frames, vocabulary), and any other recogniser takes (T,) and returns text."
            ) from error
        if type(self) is Recogniser:
            return Behaviour(first != second, False, False, False, False, ())
        with torch.enable_grad():
            (loss,), _ = self.hear([probe := clip.clone().requires_grad_()], [()])
            differentiable = loss.requires_grad and torch.autograd.grad(loss, probe, allow_unused=True)[0] is not None
        with torch.no_grad():
            (again,), _ = self.hear([clip], [()])
        is_random = first != second or bool((loss - again).abs() > 10 * REPEAT_TOLERANCE * again.abs())
        return Behaviour(is_random, False, False, differentiable, False, () if is_random else self._witness(clip))

    def _witness(self, clip: Tensor) -> tuple[float, ...]:
        noise = torch.from_numpy(stream(0, "probe").uniform(-0.1, 0.1, WITNESS_SAMPLES)).to(clip)
        with torch.no_grad(), probing():  # The model may take one length only.
            return (float(self.hear([noise], [(1,)]).losses.nan_to_num(0.0, 0.0, 0.0).log1p()),)
        return ()


def sharpening(logits: Tensor, spread: float | None) -> Tensor:
    """Return the factor after which a row's best score lies `spread` above its median, on average over the rows."""
    if spread is None:
        return logits.new_ones(())
    scores = logits.detach()
    return spread / (scores.amax(1) - scores.median(1).values).mean().clamp(min=1e-30)
