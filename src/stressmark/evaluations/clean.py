"""The unit that scores a block's unchanged samples. Evaluations of the same model, defence and data share it."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from stressmark.core.errors import InputError, describe
from stressmark.core.hashing import digest
from stressmark.core.memory import probing
from stressmark.core.registry import is_built_in
from stressmark.core.results import Cost
from stressmark.evaluations.base import Context, Unit, Work
from stressmark.evaluations.blocks import Block, Inputs
from stressmark.evaluations.isolation import isolating
from stressmark.evaluations.subject import Subject
from stressmark.models.behaviour import BATCH_TOLERANCE, differs_on_same_draws, scores_differ
from stressmark.models.prepared.engine import Engine
from stressmark.store.tables import matrix_column
from stressmark.store.units import UnitOutput
from stressmark.transforms.acoustics import AudioStage
from stressmark.transforms.defenses import Defense, OwnStage, build_defense, label_of

VERSION = 3


@dataclass(frozen=True)
class Defended:
    """The model behind a `chain` of stages, which may be empty. `draws` is above 1 if either is random.

    If `filmed`, the samples are frames, and the stages get them as videos.
    """

    chain: tuple[Any, ...] = ()
    draws: int = 1
    bypassed: tuple[str, ...] = ()
    filmed: bool = False
    batch_dependent: bool = False

    @staticmethod
    def of(subject: Subject, chain: Sequence[Any], draws: int, *, filmed: bool = False) -> "Defended":
        """Refuse a chain that does not work with this model. `draws` applies only if there is randomness."""
        if not chain:
            return Defended((), max(draws, 2) if subject.behaviour.random else 1)
        with subject.in_use(), torch.no_grad():
            defense = _built(chain, subject, filmed=filmed)
            try:
                samples, model = subject.some_samples(), subject.model
                defended = defense(samples[None])[0] if filmed else defense(samples)
                if (model.detector or model.tracker) and defended.shape[2:] != samples.shape[2:]:
                    raise ValueError("another size, in which the boxes would not be the image's")
                if model.detector:
                    model.detector.detect([defended[0]])
                elif not model.tracker:
                    model.recogniser.transcribe(defended[0]) if model.recogniser else model.classifier(defended)
                is_own = any(isinstance(stage, OwnStage) for stage in chain)
                batch_dependent = is_own and not filmed and _heeds_batch(defense, samples[:1], subject.setup.low)
            except Exception as error:
                raise InputError(
                    f'The model failed on the output of the defence "{label_of(chain)}" with {describe(error)}.'
                ) from error
        return Defended(
            tuple(chain),
            max(draws, 2) if subject.behaviour.random or defense.random else 1,
            tuple(defense.bypassed),
            filmed,
            batch_dependent,
        )

    def around(self, engine: Engine, subject: Subject) -> Engine:
        return replace(engine, front=self.front(subject), draws=self.draws)

    def front(self, subject: Subject) -> Defense | None:
        return _built(self.chain, subject, filmed=self.filmed) if self.chain else None

    def unseen(self) -> "Defended":
        """Return the model as it is scored: in rooms that no attack has met."""
        return replace(self, chain=tuple(one.unseen() if isinstance(one, AudioStage) else one for one in self.chain))

    def stages(self) -> list[dict[str, Any]]:
        return [stage.model_dump(mode="json", fallback=repr) for stage in self.chain]

    def described(self, clean: Sequence[UnitOutput]) -> dict[str, Any] | None:
        if not self.chain:
            return None
        seconds = sum(output.notes["defense_seconds"] for output in clean) / sum(len(output.table) for output in clean)
        return {"name": label_of(self.chain), "stages": self.stages(), "seconds_per_sample": seconds}


@dataclass(frozen=True)
class ScoreClean:
    """A random model's scores are the mean of its draws."""

    model: Defended

    def run(self, subject: Subject, inputs: Inputs, needed: Sequence[UnitOutput]) -> UnitOutput:
        (points, packing), model = inputs.packed(subject.device), self.model.around(subject.original, subject)
        scores = points.new_full((len(points), subject.classes), math.nan)

        def score(samples: Tensor) -> None:
            draws = [model.scores(points[samples], packing.take(samples)) for _ in range(model.draws)]
            scores[samples] = torch.stack(draws).mean(0)

        usable = [at for at in range(len(points)) if at not in inputs.faults]
        errors = inputs.faults | isolating(score, torch.tensor(usable, device=subject.device))
        for sample in torch.where(scores.isnan().any(1))[0].tolist():
            errors.setdefault(sample, f"the model{' or its task' * bool(subject.model.task)} returned NaN")
        table = pa.table(
            {
                "scores": matrix_column(scores.cpu().numpy()),
                "error": pa.array([errors.get(sample) for sample in range(len(points))], pa.string()),
            }
        )
        notes = {"defense_seconds": model.front.seconds / model.draws if isinstance(model.front, Defense) else 0.0}
        return UnitOutput(table, notes, Cost(forward=len(points) * model.draws), whole=errors == inputs.faults)


@dataclass(frozen=True)
class Timed:
    """Notes how long a unit took, so that the time is still known when its output is reused."""

    work: Work

    def run(self, subject: Subject, inputs: Any, needed: Sequence[UnitOutput]) -> UnitOutput:
        started, output = time.perf_counter(), self.work.run(subject, inputs, needed)
        return replace(output, notes=output.notes | {"seconds": round(time.perf_counter() - started, 4)})


def clean_unit(
    block: Block, defended: Defended, context: Context, work: Work | None = None, method: Sequence[object] = ()
) -> Unit:
    """`work` takes the place of `ScoreClean` for a model that is no classifier. `method` has its own settings."""
    subject = context.subject
    # A stage scales each channel by its range.
    ranges = [subject.setup.ranges] if defended.chain and subject.setup.ranges else []
    key = digest(
        "clean",
        VERSION,
        subject.model.hash,
        subject.classes,
        defended.stages(),
        label_of(defended.chain),
        defended.draws,
        block.digest(),
        context.seed,
        *ranges,
        *method,
    )
    # No key covers the code of a user's own stage.
    has_own = any(isinstance(stage, OwnStage) or not is_built_in(stage) for stage in defended.chain)
    reusable = subject.model.reusable and not has_own
    return Unit(key, Timed(work or ScoreClean(defended)), block.load, reusable=reusable)


def read_clean(output: UnitOutput, device: torch.device) -> tuple[Tensor, list[str | None]]:
    """Return the scores, and each sample's error if it had one."""
    return torch.tensor(read_scores(output), device=device), output.table["error"].to_pylist()


def read_scores(output: UnitOutput, column: str = "scores") -> NDArray[np.float32]:
    scores: NDArray[np.float32] = output.table[column].combine_chunks().flatten().to_numpy()
    return scores.reshape(len(output.table), -1)


def _heeds_batch(defense: Defense, sample: Tensor, low: float) -> bool:
    one, another = (torch.cat([sample, other, other]) for other in (sample.flip(-1), (sample + low) / 2))
    differs = partial(scores_differ, tolerance=BATCH_TOLERANCE)
    with probing():  # It may take one sample at a time.
        return differs_on_same_draws(lambda batch: defense(batch)[0].flatten(), one, another, differs)
    return False


def _built(chain: Sequence[Any], subject: Subject, *, filmed: bool) -> Defense:
    setup, samples = subject.setup, subject.some_samples()
    return build_defense(chain, samples[None] if filmed else samples, setup.low, setup.high, setup.rate, setup.ranges)
