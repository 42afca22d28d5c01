"""From a plan's `model` block to a classifier that is ready to be lent."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from stressmark.core.classes import ClassNames
from stressmark.core.hashing import digest
from stressmark.core.results import Finding
from stressmark.core.seeds import seeded_globals
from stressmark.models.classifier import Classifier
from stressmark.models.from_code import from_builtin, from_live, from_reference
from stressmark.models.lending import lend
from stressmark.models.preprocessing import Preprocessing
from stressmark.models.spec import ModelSpec
from stressmark.models.weights import apply_checkpoint, check_normalisation, read_checkpoint


@dataclass
class Model:
    classifier: Classifier
    description: str
    class_names: ClassNames | None
    hash: str
    reusable: bool
    parameters: int
    findings: list[Finding]

    @contextmanager
    def in_use(self, device: torch.device) -> Iterator[None]:
        with lend(self.classifier.module, device), lend(self.classifier.preprocessing, device):
            yield


def load_model(spec: ModelSpec, *, seed: int = 0, trust_pickle: bool = False) -> Model:
    with seeded_globals(seed, "model"):
        if callable(spec.source):
            source = from_live(spec)
        else:
            source = (from_builtin if spec.source.startswith("builtin:") else from_reference)(spec)
        if spec.weights:
            checkpoint = read_checkpoint(spec.weights, trust_pickle=trust_pickle)
            apply_checkpoint(source.module, checkpoint)
            source.findings += check_normalisation(checkpoint, spec.mean, spec.std)
    preprocessing = Preprocessing(spec.mean, spec.std)
    classifier = Classifier(source.module, preprocessing, outputs=spec.outputs, output_key=spec.output_key)
    parameters = sum(tensor.numel() for tensor in source.module.parameters())
    return Model(classifier, source.description, None, digest(source.description), False, parameters, source.findings)
