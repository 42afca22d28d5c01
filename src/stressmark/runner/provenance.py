"""What a reviewer needs to know about where the figures came from."""

import platform
import sys
from datetime import UTC, datetime
from typing import Any

import torch

from stressmark.core.version import __version__
from stressmark.data.opening import describe_source
from stressmark.data.spec import READING
from stressmark.runner.places import Place
from stressmark.runner.plan import Plan
from stressmark.runner.staging import Staged

LIBRARIES = (
    "torch",
    "numpy",
    "PIL",
    "timm",
    "torchvision",
    "transformers",
    "keras",
    "onnxruntime",
    "art",
    "foolbox",
    "opacus",
    "av",
    "ray",
)


def run_provenance(plan: Plan, place: Place) -> dict[str, Any]:
    loaded = {name: str(sys.modules[name].__version__) for name in LIBRARIES if sys.modules.get(name)}
    hardware = place.hardware
    on_gpu = hardware.device.type == "cuda"
    machine = torch.cuda.get_device_name(hardware.device) if on_gpu else platform.machine()
    return {
        "versions": {"stressmark": __version__, "python": platform.python_version(), **loaded},
        "device": str(place.device),
        "hardware": "Ray cluster" if plan.ray else machine,
        "threads": hardware.threads,
        "workers": place.executor.slots,
        "seed": plan.seed,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
    }


def model_provenance(staged: Staged) -> dict[str, Any]:
    subject, spec = staged.evaluation.context.subject, staged.evaluation.context.model_spec
    task = subject.model.task
    return {
        "hash": subject.model.hash,
        "source": subject.model.description,
        "weights": spec.weights and str(spec.weights),
        "mean": spec.mean or subject.model.implied.get("mean"),
        "std": spec.std or subject.model.implied.get("std"),
        "parameters": subject.model.parameters,
        "classes": 0 if task else subject.classes,
        **({"task": {"source": task.source, "summary": task.summary}} if task else {}),
        "spec": spec.recorded(),
    }


def data_provenance(staged: Staged) -> dict[str, Any]:
    data, spec = staged.evaluation.context.data, staged.evaluation.context.data_spec
    return {
        "hash": staged.evaluation.data_hash,
        "source": describe_source(spec),
        "reading": spec.model_dump(mode="json", include=set(READING)),
        **spec.model_dump(mode="json", include={"labels", "reader"}, exclude_none=True),
        "size": len(data.samples),
        "drawn": len(data.rows),
        "labelled": data.labels is not None,
        "shape": data.shapes[0] if len(set(data.shapes)) == 1 else None,
        **({"footage": True} if data.footage else {}),
        **({"sample_rate": data.rate} if data.rate else {}),
        **({"frame_rate": data.frame_rate} if data.frame_rate else {}),
    }
