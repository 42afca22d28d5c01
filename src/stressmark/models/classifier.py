"""The one form in which every evaluation sees a classifier."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn

from stressmark.core.errors import InputError, describe
from stressmark.core.memory import raise_if_out_of_memory
from stressmark.core.results import Finding, note
from stressmark.core.seeds import seeded_globals
from stressmark.models.calibration import Reading, decide, explain
from stressmark.models.foreign.adapter import Adapter
from stressmark.models.foreign.layout import size_advice
from stressmark.models.function import Function
from stressmark.models.lending import lend
from stressmark.models.outputs import from_labels, to_scores, unwrap, width_of
from stressmark.models.preprocessing import Preprocessing
from stressmark.models.squashing import Squashed, SquashWatcher
from stressmark.models.viewing import FORMS, VideoInput, Viewing


@contextmanager
def on_trial(batch: Tensor) -> Iterator[None]:
    """Turn a failure of the model's first calls, on `batch`, into advice."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise_if_out_of_memory(error)
        samples = f"samples of the shape {tuple(batch.shape[1:])}"
        # An exported graph, or a function of NumPy arrays, may be bound to the CPU.
        on_gpu = " If it runs only on a CPU, give --device cpu." if batch.is_cuda else ""
        raise InputError(
            f"The model failed on {samples} with {describe(error)}. {size_advice(batch.shape[1:])} "
            f"The model must take one tensor with any number of samples.{on_gpu}"
        ) from error


class Classifier(nn.Module):
    """Raw float32 inputs, (N, C, H, W), (N, T, C, H, W) or (N, D), to float32 scores (N, K >= 2) on a logit scale.

    The argmax of the scores is the user's own prediction. All preprocessing happens inside, in the gradient path.
    """

    def __init__(
        self,
        module: nn.Module,
        preprocessing: Preprocessing | None = None,
        *,
        outputs: str = "auto",
        output_key: str | None = None,
        named_classes: int | None = None,
        viewing: Viewing | None = None,
    ) -> None:
        super().__init__()
        self.preprocessing = preprocessing or Preprocessing(None, None)
        self.module = module
        # Not eval(), which would reach the user's module while it is not lent.
        self.training = self.preprocessing.training = False
        self.outputs, self.output_key, self.named_classes = outputs, output_key, named_classes
        tensors = itertools.chain(module.parameters(), module.buffers())
        self.input_dtype = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float32)
        self.reading: Reading | None = None
        self.findings: list[Finding] = []
        self.takes_arrays, self.classes = False, 0
        self.viewing, self._viewing_is_stated = viewing, viewing is not None

    @property
    def gives_labels(self) -> bool:
        return self.reading is not None and self.reading.scale == "labels"

    def forward(self, x: Tensor) -> Tensor:
        return self.score(self.preprocessing(x))

    def score(self, x: Tensor) -> Tensor:
        """Score inputs that `preprocessing` has made."""
        return self.viewing.averaged(self.score_pieces, x) if self.viewing and x.ndim == 5 else self.score_pieces(x)

    def pieces(self, x: Tensor) -> Tensor:
        """Return preprocessed inputs as the module takes them, which for all but videos is as they are."""
        return self.viewing.pieces(x) if self.viewing and x.ndim == 5 else x

    def score_pieces(self, x: Tensor) -> Tensor:
        if self.reading is None:
            raise RuntimeError("Call calibrate() before using the classifier.")
        output, squashed = self._run(x, watched=self.reading.watched)
        rows = output.reshape(x.shape[0], -1)
        if self.gives_labels:
            return from_labels(rows, self.classes, last_is_spare=not self.named_classes)
        rows = rows if rows.is_floating_point() else rows.float()
        return to_scores(rows, self.reading.scale, squashed.logits.reshape(rows.shape) if squashed else None)

    def scored(self, outputs: Tensor, truth: Tensor | None) -> Tensor:
        """Return the scores of what a call gave. Only a task of the user's own has more to do here."""
        return outputs

    def calibrate(self, batch: Tensor, labelled_classes: int = 0) -> int:
        """Settle what the outputs are from a few real samples, and return the number of classes.

        A model that returns labels does not show that number, so it is taken from the data's `labelled_classes`.
        """
        if self.viewing and self.viewing.form != "frames" and batch.ndim != 5:
            raise InputError(
                f"The model takes videos, but a sample has the shape {tuple(batch.shape[1:])}. If the data is folders "
                "of frames, give --frames N."
            )
        self.preprocessing.check(batch)
        # Two sizes, both above 1: only then does the output's first axis show whether it counts samples.
        larger = torch.cat([batch, batch[:1], batch[:1]])
        # Lent once more, so that a model that adapts to its inputs keeps nothing of the probes.
        with torch.no_grad(), seeded_globals(0, "calibrate"), lend(self.module, batch.device):
            with on_trial(larger):
                adapting = self.module.settle(self._one_each(batch)) if isinstance(self.module, Adapter) else []
                width_of(self._first_run(self._one_each(larger[:-1])), len(larger) - 1)
                output, squashed = self._run(self._one_each(larger), watched=True)
            width = width_of(output, len(larger))
            rows = output.reshape(len(larger), width)
            if rows.isnan().any(1).all():
                raise InputError("The model returns NaN for every sample tried. Check its weights, mean and std.")
            self.reading = decide(rows, squashed, self.outputs, batch, self._rows)
        self.findings = [*adapting, *explain(self.reading, width, self.outputs)]
        if self.viewing and batch.ndim == 5 and not self._viewing_is_stated:
            self.findings.append(note("video_input", FORMS[self.viewing.form]))
        classes = max(width, 2)
        if self.gives_labels:
            # One more, for any class that the data does not have.
            classes = max(self.named_classes or max(labelled_classes, int(rows.max()) + 1, 2) + 1, 2)
        self.classes = classes
        if self.named_classes not in (None, classes):
            raise InputError(
                f"model.class_names lists {self.named_classes} classes, but the model has {classes}. "
                "List one name for each class, in the order of the model's outputs. A training takes the names from "
                "its data, whose classes must then be the model's."
            )
        return classes

    def find_viewing(self, video: Tensor) -> Viewing:
        """Settle in which form the module takes a video, by trying each. Call it before `calibrate`."""
        self.preprocessing.check(video[None])
        if self.viewing is None and self.preprocessing.geometry:
            self.viewing = Viewing("frames")
        if self.viewing:
            return self.viewing
        # With as many frames as channels, a model would take either order of the two axes.
        is_square = len(video) == video.shape[1]
        faults: dict[VideoInput, str] = {}
        for tried in (torch.cat([video, video[-1:]]), video) if is_square else (video,):
            for viewing in (Viewing("ntchw"), Viewing("ncthw"), Viewing("frames")):
                pair = viewing.pieces(self.preprocessing(torch.stack([tried[: viewing.telling_frames]] * 2)))
                if (fault := self._fault_on(pair)) is None:
                    self.viewing = viewing
                    return viewing
                faults[viewing.form] = fault
        raise InputError(
            f"The model takes a video of the shape {tuple(video.shape)} in no form. "
            + "".join(f"As {form}, it failed with {fault}. " for form, fault in faults.items())
            + "Give it the length and size that it was built for, with --frames and --size."
        )

    def _fault_on(self, pieces: Tensor) -> str | None:
        try:
            with torch.no_grad(), seeded_globals(0, "calibrate"), lend(self.module, pieces.device):
                if isinstance(self.module, Adapter):
                    self.module.settle(pieces)
                width_of(self._first_run(pieces), len(pieces))
        except Exception as error:
            raise_if_out_of_memory(error)
            return describe(error).rstrip(".")
        return None

    def _one_each(self, raw: Tensor) -> Tensor:
        pieces = self.pieces(self.preprocessing(raw))
        return pieces[:: len(pieces) // len(raw)].contiguous()

    def _first_run(self, x: Tensor) -> Tensor:
        """Run on a tensor, or if a plain function cannot take one, on a NumPy array."""
        try:
            return self._run(x, watched=False)[0]
        except Exception as error:
            raise_if_out_of_memory(error)
            if isinstance(error, InputError) or not isinstance(self.module, Function) or self.takes_arrays:
                raise
            self.takes_arrays = True
            try:
                return self._run(x, watched=False)[0]
            except Exception as second:
                self.takes_arrays = False
                raise RuntimeError(f"{describe(error)} on a tensor, and {describe(second)} on an array") from error

    def _rows(self, x: Tensor) -> Tensor:
        return self._run(self._one_each(x), watched=False)[0].reshape(len(x), -1)

    def _run(self, x: Tensor, *, watched: bool) -> tuple[Tensor, Squashed | None]:
        if x.dtype != self.input_dtype:
            x = x.to(self.input_dtype)
        given = x.cpu().numpy() if self.takes_arrays else x
        with SquashWatcher() if watched else nullcontext() as watcher:
            returned = self.module(given)
        if isinstance(returned, Squashed):  # From a model that runs outside torch, where nothing can be watched.
            return returned.result, returned if watched else None
        output = unwrap(returned, self.output_key).to(x.device)
        return output, watcher.behind(output) if watcher else None
