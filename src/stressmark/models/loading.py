"""From a plan's `model` block to a classifier that is ready to be lent."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from stressmark.core.classes import ClassNames, ObjectClasses
from stressmark.core.errors import InputError, listed
from stressmark.core.hashing import digest
from stressmark.core.limits import check_zip
from stressmark.core.references import is_reference
from stressmark.core.results import Finding, warning
from stressmark.core.seeds import seeded_globals
from stressmark.data.audio import Hearing
from stressmark.data.class_files import read_class_names
from stressmark.models.classifier import Classifier
from stressmark.models.cudnn import exact_cudnn
from stressmark.models.detection.detecting import detector_of
from stressmark.models.detection.detector import Detector
from stressmark.models.fingerprint import fingerprint
from stressmark.models.foreign.adapter import Adapter
from stressmark.models.foreign.keras_file import KERAS_SUFFIXES
from stressmark.models.foreign.keras_model import KerasModel
from stressmark.models.foreign.onnx_model import OnnxModel
from stressmark.models.foreign.onnx_weights import own_notes, with_checkpoint
from stressmark.models.from_code import from_builtin, from_live, from_reference
from stressmark.models.from_file import from_file
from stressmark.models.from_maite import MaiteModel
from stressmark.models.frozen_mode import refuse_frozen_train_mode
from stressmark.models.hubs.loading import HUBS, from_hub
from stressmark.models.implied import Normalisation, about_applying, implied_normalisation
from stressmark.models.lending import lend
from stressmark.models.local_imports import Neighbours
from stressmark.models.ordered_weights import goes_by_order, load_in_order
from stressmark.models.own_task import OwnTask, Tasked, load_task
from stressmark.models.preprocessing import Preprocessing
from stressmark.models.source import Source
from stressmark.models.spec import ModelSpec
from stressmark.models.speech.ctc import Ctc
from stressmark.models.speech.recogniser import Recogniser
from stressmark.models.speech.recognising import rate_of, recogniser_of
from stressmark.models.tracking.tracker import Tracker
from stressmark.models.tracking.tracking import tracker_of
from stressmark.models.viewing import Viewing
from stressmark.models.weights import Checkpoint, apply_checkpoint, bare_name, check_normalisation, read_checkpoint


@dataclass
class Model:
    """A loaded model. Its classifier may be called only inside `in_use`.

    Results are stored under `hash`. They are `reusable` only if the hash covers all of the model. `implied` has
    the mean and std that the spec left out, and that its weights' file gave.
    """

    classifier: Classifier
    description: str
    class_names: ClassNames | None
    hash: str
    reusable: bool
    parameters: int
    findings: list[Finding]
    neighbours: Neighbours | None = None
    own: bool = True
    record: dict[str, Any] = field(default_factory=dict)
    implied: Normalisation = field(default_factory=dict)
    # Set for a model that turns speech into text. Its classifier then only holds the module.
    recogniser: Recogniser | None = None
    # Likewise, for one that finds objects.
    detector: Detector | None = None
    # Likewise, for one that follows a single object.
    tracker: Tracker | None = None

    @property
    def task(self) -> OwnTask | None:
        return self.classifier.task if isinstance(self.classifier, Tasked) else None

    @property
    def hearing(self) -> Hearing:
        rate = self.recogniser.rate if self.recogniser else rate_of(self.classifier.module)
        return Hearing(rate, self.recogniser is not None)

    @property
    def detects(self) -> ObjectClasses | None:
        return self.detector.classes if self.detector else None

    @property
    def follows(self) -> bool:
        return self.tracker is not None

    def importable(self) -> AbstractContextManager[object]:
        """Let the model's code import the files beside it."""
        return self.neighbours.importable() if self.neighbours else nullcontext()

    @contextmanager
    def in_use(self, device: torch.device) -> Iterator[None]:
        """Lend the user's module for a run: in eval mode, frozen and on `device`. Afterwards it is as it was."""
        with (
            self.importable(),
            lend(self.classifier.module, device),
            lend(self.classifier.preprocessing, device),
            exact_cudnn(self.classifier.module, device),
        ):
            yield


def load_model(spec: ModelSpec, *, seed: int = 0, trust_pickle: bool = False) -> Model:
    """Load the model that `spec` names, without touching the global random state."""
    class_names = given_names(spec)
    with seeded_globals(seed, "model"):
        source = _load_source(spec, trust_pickle)
    _refuse_unusable(source)
    if source.viewing and spec.video_input not in (None, source.viewing.form):
        raise InputError(f"This model takes videos as {source.viewing.form}. Leave video_input out.")
    class_names = class_names or source.class_names
    mean, std = spec.mean or source.mean, spec.std or source.std
    adapter = source.module if isinstance(source.module, Adapter) else None
    classifier = Classifier(
        source.module,
        Preprocessing(mean, std, source.geometry),
        outputs=spec.outputs,
        output_key=None if adapter else spec.output_key,
        named_classes=len(class_names) if class_names else None,
        viewing=source.viewing or (Viewing(spec.video_input) if spec.video_input else None),
    )
    if adapter:
        contents, complete = adapter.fingerprint()
    else:
        contents, complete = ("", True) if source.sealed else fingerprint(source.module)
    geometry, own = source.geometry and astuple(source.geometry), load_task(spec.task) if spec.task else None
    recogniser = None if own else recogniser_of(source.module, spec)
    detector = None if own or recogniser else detector_of(source.module, spec, classifier.preprocessing)
    tracker = None if own or recogniser or detector else tracker_of(source.module, spec, classifier.preprocessing)
    task = wrapper.identity() if (wrapper := recogniser or detector or tracker) else []
    if wrapper:
        _refuse_unread(spec, wrapper)
    if own:
        classifier = Tasked(source.module, classifier.preprocessing, classifier.output_key, own)
        task, complete, class_names = [own.hash, *own.files], complete and own.complete, None
    task = [*task, spec.video_input] if spec.video_input else task
    return Model(
        classifier=classifier,
        description=source.description,
        class_names=detector.classes.named(class_names) if detector else class_names,
        hash=digest(contents, source.identity, mean, std, geometry, spec.outputs, spec.output_key, *task),
        reusable=source.reusable and complete,
        parameters=adapter.weight_count if adapter else sum(tensor.numel() for tensor in source.module.parameters()),
        findings=source.findings,
        neighbours=source.neighbours,
        own=source.own,
        record=source.record,
        implied=source.implied,
        recogniser=recogniser,
        detector=detector,
        tracker=tracker,
    )


def _load_source(spec: ModelSpec, trust_pickle: bool) -> Source:
    if spec.weights and str(spec.source).startswith("builtin:") and goes_by_order(spec.weights):
        source = from_builtin(spec, None)
        source.findings += load_in_order(source.module, spec.weights)
        return source
    for_keras = spec.weights is not None and spec.weights.suffix.lower() in KERAS_SUFFIXES
    checkpoint = read_checkpoint(spec.weights, trust_pickle=trust_pickle) if spec.weights and not for_keras else None
    scheme = spec.source.partition(":")[0] if isinstance(spec.source, str) else None
    if for_keras and scheme in (*HUBS, "builtin"):
        raise _other_framework(spec)
    if scheme is None:
        source = from_live(spec)
    elif scheme in HUBS:
        source = from_hub(spec, checkpoint)
    elif scheme == "builtin":
        source = from_builtin(spec, checkpoint)
    elif is_reference(spec.source):
        source = from_reference(spec)
    else:
        source = from_file(spec, trust_pickle=trust_pickle)
    if checkpoint and isinstance(source.module, KerasModel) and "weights.0" in checkpoint.tensors:
        source.module.open()
    elif spec.weights and for_keras != isinstance(source.module, KerasModel):
        raise _other_framework(spec)
    elif spec.weights and isinstance(source.module, KerasModel):
        check_zip(spec.weights)
        source.module.load_weights(spec.weights)
    if checkpoint is not None:
        if isinstance(source.module, OnnxModel):
            source.module = OnnxModel(with_checkpoint(source.module.graph, checkpoint))
        elif scheme not in HUBS:
            module = source.module.network if isinstance(source.module, MaiteModel) else source.module
            apply_checkpoint(module, _less_head(checkpoint, source) if spec.new_head else checkpoint)
    elif isinstance(source.module, OnnxModel):
        checkpoint = own_notes(source.module.graph.path, source.module.graph.proto)
    if checkpoint is not None:
        _follow_record(checkpoint, source, spec)
    return source


def _follow_record(checkpoint: Checkpoint, source: Source, spec: ModelSpec) -> None:
    """Take the class names and the normalisation that the weights were trained with, unless others are given."""
    source.record = checkpoint.record
    if not source.class_names and (names := source.record.get("class_names")):
        source.class_names = ClassNames(tuple(map(tuple, names)))
    source.implied = {key: one for key, one in implied_normalisation(checkpoint).items() if not getattr(spec, key)}
    source.mean, source.std = source.implied.get("mean", source.mean), source.implied.get("std", source.std)
    source.findings += [about_applying(checkpoint, source.implied)] if source.implied else []
    source.findings += check_normalisation(checkpoint, spec.mean or source.mean, spec.std or source.std)


def _less_head(checkpoint: Checkpoint, source: Source) -> Checkpoint:
    """Let the model keep its own start for the tensors that have another shape in the file."""
    own, tensors = source.module.state_dict(), dict(checkpoint.tensors)
    misfits = [name for name, one in tensors.items() if own.get(bare_name(name), one).shape != one.shape]
    if misfits:
        message = f"These tensors have another shape in {checkpoint.path.name}, and start anew: {listed(misfits)}."
        source.findings.append(warning("new_head", message))
    return replace(checkpoint, tensors=tensors | {name: own[bare_name(name)] for name in misfits})


def _other_framework(spec: ModelSpec) -> InputError:
    return InputError(
        f"{spec.weights}: these weights are for another framework than the model's. "
        "Give a Keras model a .weights.h5, .h5 or .keras file, and a torch model a .safetensors, .pt or .pth file."
    )


def _refuse_unusable(source: Source) -> None:
    for name, tensor in source.module.named_parameters():
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise InputError(f"{source.description}: {name} has no values yet. Load the model's trained weights.")
    refuse_frozen_train_mode(source.module, source.description)


def _refuse_unread(spec: ModelSpec, wrapper: Recogniser | Detector | Tracker) -> None:
    """Refuse the keys that would be dropped in silence by a model that is no classifier."""
    is_read = {
        "output_key": type(wrapper) is Ctc or isinstance(wrapper.module, Adapter) or spec.output_key == "logits",
        "video_input": False,
        "input_size": isinstance(wrapper, Detector),
        "blank": isinstance(wrapper, Ctc),
    }
    for key, read in is_read.items():
        if getattr(spec, key) is not None and not read:
            raise InputError(f"model.{key} does not apply to this kind of model. Leave it out.")


def given_names(spec: ModelSpec) -> ClassNames | None:
    if isinstance(spec.class_names, Path):
        return read_class_names(spec.class_names, fewest=1)
    names = spec.class_names if isinstance(spec.class_names, tuple) else ()
    return ClassNames.of(names) if names else None
