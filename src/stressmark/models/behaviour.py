"""What a few calls show about a model: whether it is repeatable, and numbers by which to know it again."""

import contextlib
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from stressmark.core.memory import probing
from stressmark.core.scores import scale_of
from stressmark.core.seeds import seeded_globals, stream
from stressmark.models.classifier import Classifier
from stressmark.models.mending import bypassing, has_gradient
from stressmark.models.prepared.preparing import respond

# Shares of the largest score. Kernels differ by batch size, so that comparison needs more room than a repeat.
REPEAT_TOLERANCE = 1e-5
BATCH_TOLERANCE = 2e-2
WITNESS_LENGTH = 16
BISECTIONS, REPEATS, REPEATS_IF_DRAWING = 12, 12, 128

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Behaviour:
    """`draws` says that a call took from a global random generator, whether or not the outputs moved this time.

    A model that is not `differentiable` is `bypassable` if a gradient can be had all the same.
    """

    random: bool
    draws: bool
    batch_dependent: bool
    differentiable: bool
    bypassable: bool
    witness: tuple[float, ...]
    # A detector that gives an attack neither its candidates nor a loss.
    final_boxes_only: bool = False


def observe(classifier: Classifier, samples: Tensor, low: float, high: float) -> Behaviour:
    probe = torch.from_numpy(stream(0, "probe").uniform(low, high, (2, *samples.shape[1:]))).to(samples)
    witness = _witness(classifier, probe)
    pair = torch.cat([samples[:1], samples[-1:]])
    with torch.no_grad():
        before = random_state()
        first = classifier(pair)
        draws = random_state() != before
        # A model that returns labels shows its noise only now and then, and may have a generator of its own.
        count = REPEATS_IF_DRAWING if draws else REPEATS if classifier.gives_labels else 1
        is_random = (draws and classifier.gives_labels) or any(
            scores_differ(first, classifier(pair), REPEAT_TOLERANCE) for _ in range(count)
        )
        is_random = is_random or (classifier.gives_labels and _wavers(classifier, torch.cat([samples, probe])))
        # Three, since batch norm turns the features of any pair into 1 and -1.
        dimmed = samples[:1].flip(-1) * 0.5 + low * 0.5
        other_company = torch.cat([samples[:1], dimmed, dimmed])
        differs = partial(scores_differ, tolerance=BATCH_TOLERANCE)
        if is_random:
            batches = torch.cat([pair, pair[1:]]), other_company
            batch_dependent = differs_on_same_draws(lambda batch: classifier(batch)[:1], *batches, differs)
        else:
            batch_dependent = differs(first[:1], classifier(other_company)[:1])
        ready = classifier.preprocessing(samples)
    differentiable = has_gradient(classifier.score, ready, useful=False)
    bypassable = not differentiable and has_gradient(bypassing(classifier.score), ready, useful=True)
    return Behaviour(is_random, draws, batch_dependent, differentiable, bypassable, witness)


def differs_on_same_draws(
    ask: Callable[[Tensor], Answer], one: Tensor, other: Tensor, differs: Callable[[Answer, Answer], bool]
) -> bool:
    """Compare a random model's answers to two inputs. One whose draws cannot be made the same shows no difference."""
    answers, states = [], []
    for given in (one, one, other):
        with seeded_globals(0, "same draws"):
            answers.append(ask(given))
            states.append(random_state())
    return states[0] == states[2] and not differs(answers[0], answers[1]) and differs(answers[0], answers[2])


def _wavers(classifier: Classifier, inputs: Tensor) -> bool:
    """Ask again and again on the boundary between two answers, where even faint noise changes a label."""
    with probing():  # The model may refuse what lies between its inputs.
        answers = torch.cat([classifier(pair).argmax(1) for pair in inputs.split(2)])
        inside, beyond = inputs[:1], inputs[answers != answers[0]][:1]
        for _ in range(BISECTIONS if len(beyond) else 0):
            middle = (inside + beyond) / 2
            inside, beyond = (middle, beyond) if classifier(middle).argmax() == answers[0] else (inside, middle)
        ends = torch.cat([inside, beyond])
        return len({tuple(classifier(ends).argmax(1).tolist()) for _ in range(REPEATS)}) > 1
    return False


def _witness(classifier: Classifier, probe: Tensor) -> tuple[float, ...]:
    """Sum up the outputs and input gradients on `probe`, or as much of them as the model gives on noise."""
    parts: tuple[Tensor, ...] = ()
    # Also for want of memory: a model may fit only one gradient at a time, and its outputs still witness it.
    with contextlib.suppress(Exception):
        with torch.no_grad():
            parts = (classifier(probe),)
        parts = respond(classifier, probe)
    witness: list[float] = []
    # Round-off moves a gradient more than an output, so the gradient's numbers are given less weight.
    for part, weight in zip(parts, (10.0, 0.02), strict=False):
        values = part.flatten().double().nan_to_num(0.0, 0.0, 0.0).cpu().numpy()
        signs = stream(0, "witness").integers(2, size=len(values)) * 2 - 1
        sums = np.bincount(np.arange(len(values)) % WITNESS_LENGTH, values * signs)
        size = float(np.linalg.norm(sums)) or 1.0
        witness += [*(weight * sums / size).tolist(), weight * float(np.log(size))]
    return tuple(witness)


def scores_differ(first: Tensor, second: Tensor, tolerance: float) -> bool:
    first, second = first.nan_to_num(0.0, 0.0, 0.0), second.nan_to_num(0.0, 0.0, 0.0)
    scale = scale_of(first).max() if first.ndim == 2 else first.abs().max()
    return bool(((first - second).abs() > tolerance * first.abs().maximum(scale)).any())


def random_state() -> tuple[object, ...]:
    """Return the states of the global generators, in a form that can be compared."""
    gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    states = [state.numpy().tobytes() for state in (torch.get_rng_state(), *gpus)]
    numpy_state = np.random.get_state(legacy=False)["state"]
    return (*states, random.getstate(), numpy_state["key"].tobytes(), numpy_state["pos"])
