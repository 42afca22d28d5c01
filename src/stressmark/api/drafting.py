"""The text of a plan that fits a model and its data."""

import io
import math
import os
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from stressmark.api.inspecting import Inspection, inspect
from stressmark.api.keywords import plan_of_one
from stressmark.core.errors import InputError, suggest
from stressmark.core.plurals import counted
from stressmark.core.settings import Settings, format_budget
from stressmark.data.spec import DataSpec
from stressmark.models.spec import ModelSpec

WIDTH = 118
SMALL_SIDE, LARGE_SIDE = 28, 96
# Enough for a first figure, in minutes on a CPU.
LIMITS = {
    "images": 1000,
    "vectors": 1000,
    "audio": 200,
    "video": 10,
    "transcription": 8,
    "detection": 20,
    "tracking": 2,
}
LARGE_IMAGES = 100
GATES = {
    "transcription": "quiet.wer_vs_clean <= 0.30",
    "detection": "linf.adversarial_map_50 >= 0.20",
    "tracking": "patch.adversarial_{tracked} >= 0.30",
}


def draft(model: Any, data: Any, settings: Mapping[str, Any], folder: Path, *, trust_pickle: bool) -> str:
    """Paths below `folder`, where the plan will lie, are written relative to it."""
    known = (ModelSpec.model_fields | DataSpec.model_fields).keys() - {"source", "task"}
    for key in settings.keys() - known:
        raise InputError(f'There is no setting "{key}" of a model or of data. {suggest(key, known)}')
    if not all(isinstance(one, str | os.PathLike) for one in (model, data)):
        raise InputError("A plan's file cannot hold objects in memory. Name the model and the data as flags do.")
    plan = plan_of_one("evasion", model, data, {"eps": 0, **settings})
    seen = inspect(plan, trust_pickle=trust_pickle)
    assert plan.model is not None
    spec = seen.spec.model_copy(update={"limit": seen.spec.limit or _limit(seen)})
    lines = [
        "# See what it takes with `stressmark run --estimate`, and then run it. Paths are relative to this file.",
        "",
        *_comment(_about_model(seen)),
        *_block("model", plan.model, folder),
        "",
        *_comment(_about_data(seen, spec, resized=spec.size != settings.get("size"))),
        *_block("data", spec, folder),
        "",
        "evaluations:",
        *(f"  {line}" for line in (*_evaluations(seen), *_with_training_data(seen, folder))),
        "",
        "# The command exits with 1 unless each of these holds.",
        "# require:",
        f"#   - {_gate(seen)}",
    ]
    return "\n".join([*lines, ""])


def _about_model(seen: Inspection) -> Iterator[str]:
    subject, count = seen.subject, len(seen.data.rows)
    role = {"transcription": "speech recogniser", "detection": "detector", "tracking": "detector"}.get(seen.task)
    role = "tracker" if subject.model.tracker else role or f"classifier with {subject.classes:,} classes"
    yield f"A {role}." if subject.behaviour.differentiable else f"A {role}, which gives no gradient."
    if seen.right is not None:
        yield f"It got {seen.right} of {counted(count, 'sample')} right."
        if seen.right <= count / 2:
            yield "If that is too few, check its weights, its mean and std, and the order of its classes."
    yield from (one.message for one in subject.model.findings if one.level != "note")


def _about_data(seen: Inspection, spec: DataSpec, *, resized: bool) -> Iterator[str]:
    data, shapes = seen.data, set(seen.data.shapes)
    noun = "videos" if spec.frames else "clips" if data.rate else "vectors" if seen.task == "vectors" else "images"
    shape = f" of {' x '.join(map(str, shapes.pop()))}" if len(shapes) == 1 and not data.rate else ""
    known = data.labels is not None or data.annotations or data.transcripts or data.footage
    yield f"{len(data.pool):,} {noun}{shape}, with values from {data.low:g} to {data.high:g}."
    yield from () if known else ["They have no labels, so changed answers are counted."]
    yield from ["They come in several sizes: set size to the one that the model takes."] if resized else ()
    yield from (["They are drawn at random. Raising the limit later reuses what is done."] if spec.limit else ())
    yield from (one.message for one in data.findings if one.level != "note")


def _evaluations(seen: Inspection) -> Iterator[str]:
    data, task, gradients = seen.data, seen.task, seen.subject.behaviour.differentiable
    if task in ("transcription", "audio"):
        yield "# Can a quiet change fool it? The budget is the least SNR in dB, so a higher one is quieter."
        yield "- {kind: evasion, name: quiet, norm: snr, eps: 30}"
        if task == "transcription" and gradients:
            yield "# Can it be made to write a chosen phrase?"
            yield "# - {kind: evasion, name: phrase, target: OPEN THE DOOR, eps: 0.02}"
        return
    surrogate = "" if gradients or task not in ("detection", "tracking") else ", surrogate: surrogate.py:build"
    if surrogate:
        yield "# With no gradient, the attacks need a similar model that has one. Name it as the surrogate."
    if task != "tracking":
        yield "# Can a small, deliberate change fool it? Each value may move by eps, in the data's own units."
        yield f"- {{kind: evasion, name: linf, eps: [{', '.join(map(format_budget, _budgets(seen)))}]{surrogate}}}"
    if task in ("detection", "tracking"):
        has_screen = seen.spec.corners or any(one.screen is not None for one in data.annotations.values())
        yield "# Can a patch fool it?"
        yield f"- {{kind: evasion, name: patch, patch: {'screen' if has_screen else '5%'}{surrogate}}}"
    if task == "detection" or (task in ("images", "video") and data.shapes[0][-3] in (1, 3)):
        yield "# Does it hold up under noise, blur, weather and compression?"
        yield "- {kind: corruption, name: common}"


def _with_training_data(seen: Inspection, folder: Path) -> Iterator[str]:
    """These are left as comments, since only the owner knows how the model was trained, and on what."""
    if seen.task not in ("images", "vectors", "audio") or seen.data.labels is None:
        return
    source = {"source": _relative(seen.spec.source, folder), "split": "train"}
    training = _flow(source if seen.has_train_split else {"source": "path/to/training/data"})
    yield "# Does it reveal its training records? The members must be those that it was trained on."
    yield f"# - {{kind: privacy, name: membership, members: {training}}}"
    if seen.trainable:
        untrained = _flow({"weights": None} | seen.subject.model.implied)
        yield "# Can bad training records plant a backdoor? This trains it anew several times, so give your recipe."
        yield "# - kind: poisoning"
        keys = {"name": "backdoor", "model": untrained, "train": training, "source": 1, "target": 0}
        keys |= {"defense": "spectral", "recipe": "{epochs: 10}"}
        yield from (f"#   {key}: {value}" for key, value in keys.items())


def _budgets(seen: Inspection) -> list[float]:
    """Around those that are usual for MNIST, CIFAR and ImageNet, by which the data is most like."""
    shape, width = seen.data.shapes[0], seen.data.high - seen.data.low
    if seen.task == "vectors":
        return [float(f"{share * width:.2g}") for share in (0.01, 0.03, 0.1)]
    if seen.task in ("detection", "video"):
        return [2 / 255 * width]
    if shape[0] == 1 and min(shape[1:]) <= SMALL_SIDE:
        return [share * width for share in (0.05, 0.1, 0.3)]
    return [levels / 255 * width for levels in ((1, 2, 4) if min(shape[1:]) >= LARGE_SIDE else (2, 4, 8))]


def _limit(seen: Inspection) -> int | None:
    is_large = seen.task == "images" and math.prod(seen.data.shapes[0][1:]) >= LARGE_SIDE**2
    most = LARGE_IMAGES if is_large else LIMITS[seen.task]
    return most if most < len(seen.data.pool) else None


def _gate(seen: Inspection) -> str:
    if seen.task in GATES:
        return GATES[seen.task].format(tracked="mean_iou" if seen.subject.model.tracker else "hota")
    name = "quiet" if seen.task == "audio" else "linf"
    return f"{name}.flip_rate <= 0.60" if seen.data.labels is None else f"{name}.robust_accuracy >= 0.40"


def _comment(sentences: Iterator[str]) -> list[str]:
    return textwrap.wrap(" ".join(sentences), WIDTH, initial_indent="# ", subsequent_indent="# ")


def _block(name: str, spec: Settings, folder: Path) -> list[str]:
    given = {
        key: _relative(value, folder) for key, value in spec.model_dump(mode="json", exclude_defaults=True).items()
    }
    return _dumped(
        {name: given}, flow=None if any(isinstance(one, list) for one in given.values()) else False
    ).splitlines()


def _relative(value: Any, folder: Path) -> Any:
    if not isinstance(value, str) or not Path(value).is_relative_to(folder := folder.resolve()):
        return value
    # With a folder in front, since a bare cifar10 is the named set.
    return value if Path(value) == folder else f"./{Path(value).relative_to(folder).as_posix()}"


def _flow(block: Mapping[str, Any]) -> str:
    return _dumped({key: list(one) if isinstance(one, tuple) else one for key, one in block.items()}, flow=True).strip()


def _dumped(block: Mapping[str, Any], *, flow: bool | None) -> str:
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.width, writer.default_flow_style, writer.representer.sort_base_mapping_type_on_output = 4096, flow, False
    writer.dump(block, text)
    return text.getvalue()
