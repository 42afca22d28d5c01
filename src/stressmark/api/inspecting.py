"""What a look at a model and a few of its samples shows."""

from dataclasses import dataclass
from typing import Literal

import torch

from stressmark.core.errors import InputError
from stressmark.data.selection import Selection
from stressmark.data.spec import NAMED_SETS, DataSpec
from stressmark.evaluations.subject import Subject
from stressmark.models.feeding import open_for
from stressmark.models.hubs.loading import HUBS
from stressmark.models.loading import Model, load_model
from stressmark.models.spec import ModelSpec
from stressmark.runner.class_order import with_sorted_names
from stressmark.runner.plan import Plan
from stressmark.runner.staging import choose_hardware, subject_for
from stressmark.training.untrained import trainable

LOOKED_AT = 32
USUAL_SIDE = 224
# A video is dear to decode and to score.
LOOKED_AT_VIDEOS, FIRST_FRAMES = 2, 16

Task = Literal["images", "vectors", "audio", "video", "transcription", "detection", "tracking"]


@dataclass(frozen=True)
class Inspection:
    """`spec` is the data's, with what it needed to be read. `right` counts the right answers on `data`."""

    task: Task
    subject: Subject
    data: Selection
    spec: DataSpec
    right: int | None
    trainable: bool
    has_train_split: bool


def inspect(plan: Plan, *, trust_pickle: bool) -> Inspection:
    assert plan.model is not None
    assert plan.data is not None
    model, spec = load_model(with_sorted_names(plan.model, plan.data, 0), trust_pickle=trust_pickle), plan.data
    data = _opened(spec, model, limit=1)
    if data.frame_rate or data.footage:
        spec = spec.model_copy(update={"frames": spec.frames or FIRST_FRAMES})
    data = _opened(spec, model, limit=LOOKED_AT_VIDEOS if data.frame_rate or data.footage else LOOKED_AT)
    task = _task(model, data)
    if task == "images" and len(set(data.shapes)) > 1 and not model.classifier.preprocessing.geometry:
        data = _opened(spec := spec.model_copy(update={"size": USUAL_SIDE}), model, limit=LOOKED_AT)
    subject = subject_for(model, data, choose_hardware("auto"), 0, trust_pickle)
    right = _right_answers(subject, data) if task in ("images", "vectors", "audio") else None
    can_train = _can_train(plan.model, trust_pickle)
    return Inspection(task, subject, data, spec, right, can_train, _has_train_split(spec, model, data))


def _opened(spec: DataSpec, model: Model, **changes: object) -> Selection:
    return open_for(model, spec.model_copy(update=changes), 0)


def _task(model: Model, data: Selection) -> Task:
    fitting: dict[Task, object] = {
        "tracking": data.footage,
        "detection": model.detector,
        "transcription": model.recogniser,
        "video": data.frame_rate,
        "audio": data.rate,
        "images": len(data.shapes[0]) == 3,
    }
    return next((task for task, fits in fitting.items() if fits), "vectors")


def _right_answers(subject: Subject, data: Selection) -> int | None:
    data.check_classes(subject.classes)
    if data.labels is None:
        return None
    pairs = zip(data.rows.tolist(), data.labels.tolist(), strict=True)
    with subject.in_use(), torch.no_grad():
        return sum(
            int(subject.model.classifier(data.samples.read([row])[0][None].to(subject.device)).argmax()) == label
            for row, label in pairs
            if row not in data.faults
        )


def _can_train(spec: ModelSpec, trust_pickle: bool) -> bool:
    """Only code builds a model untrained. A hub's or a file's comes with its weights."""
    if not (spec.weights and isinstance(spec.source, str)) or spec.source.partition(":")[0] in HUBS:
        return False
    try:
        trainable(spec.model_copy(update={"weights": None}), 0, trust_pickle)
    except InputError:
        return False
    return True


def _has_train_split(spec: DataSpec, model: Model, data: Selection) -> bool:
    if spec.source in NAMED_SETS or spec.split == "train":
        return spec.split != "train"
    try:
        return _opened(spec, model, limit=1, split="train", subset=None).digests[0] != data.digests[0]
    except InputError:
        return False
