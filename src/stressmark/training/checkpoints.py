"""A trainer's whole state in one safetensors file, which can also be given as a model's weights."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from stressmark.core.checkpoints import Saved
from stressmark.core.errors import InputError
from stressmark.core.files import replacing
from stressmark.core.results import Epoch
from stressmark.models.foreign.onnx_graph import Graph
from stressmark.models.foreign.onnx_weights import as_file
from stressmark.models.weights import OWN_RECORD, WEIGHTS_PART
from stressmark.store.sealed import require_room, write_whole
from stressmark.training.trainer import Trainer

FORMAT = 1


def save_weights(path: Path, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
    """`record` says what the weights are of."""
    require_room(path, sum(one.nbytes for one in tensors.values()))
    with replacing(path) as scratch:
        # safetensors makes its files private, whatever the umask says.
        scratch.touch()
        mode = scratch.stat().st_mode
        save_file(dict(tensors), scratch, _as_metadata(record))
        scratch.chmod(mode)


def save_graph(path: Path, graph: Graph, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
    write_whole(path, as_file(graph, tensors, _as_metadata(record)))


def state_of(trainer: Trainer) -> Saved:
    tensors = {WEIGHTS_PART + name: one for name, one in trainer.weights().items()}
    if trainer.best_epoch < len(trainer.history):
        tensors |= {f"best/{name}": one for name, one in trainer.best.items()}
    for place, state in trainer.optimizer.state_dict()["state"].items():
        tensors |= {
            f"optimizer/{place}/{name}": one.cpu().contiguous() for name, one in state.items() if one is not None
        }
    record = {"history": [epoch.model_dump() for epoch in trainer.history], "best_epoch": trainer.best_epoch}
    return Saved(tensors, record | {"scaler": trainer.scaler.state_dict(), "at_once": trainer.at_once})


def save_checkpoint(path: Path, trainer: Trainer, record: Mapping[str, Any]) -> None:
    state = state_of(trainer)
    save_weights(path, state.tensors, {**record, **state.record, "checksum": _checksum(state.tensors)})


def read_state(path: Path) -> Saved | None:
    """Return None for a file that is missing, damaged or not ours."""
    if (record := read_record(path)) is None:
        return None
    tensors = {name: one.clone() for name, one in load_file(path).items()}
    return Saved(tensors, record) if record.get("checksum") in (None, _checksum(tensors)) else None


def read_record(path: Path) -> dict[str, Any] | None:
    """Return what a file of ours says of itself, and None for any other file, or one that is damaged."""
    try:
        with safe_open(path, "pt") as file:
            record: dict[str, Any] = json.loads((file.metadata() or {})[OWN_RECORD])
    except (SafetensorError, OSError, KeyError, ValueError):
        return None
    if record["format"] > FORMAT:
        raise InputError(f"{path} has format {record['format']}. Upgrade Stressmark to go on from it.")
    return record


def restore(trainer: Trainer, saved_state: Saved) -> None:
    parts = {part: saved_state.part(part, torch.device("cpu")) for part in (WEIGHTS_PART, "best/", "optimizer/")}
    record, trainer.at_once = saved_state.record, saved_state.record.get("at_once")
    trainer.network.load_state_dict(parts[WEIGHTS_PART])
    weights, state = trainer.optimizer.param_groups[0]["params"], trainer.optimizer.state_dict()
    for (place, _, name), saved in ((key.partition("/"), one) for key, one in parts["optimizer/"].items()):
        like = weights[int(place)]
        # Fused optimisers walk a weight and its state side by side in memory, so both need one layout.
        laid_out = torch.empty_like(like).copy_(saved) if saved.shape == like.shape and name != "step" else saved
        state["state"].setdefault(int(place), {})[name] = laid_out
    trainer.optimizer.load_state_dict(state)
    if record["scaler"]:
        trainer.scaler.load_state_dict(record["scaler"])
    trainer.history = [Epoch(**epoch) for epoch in record["history"]]
    trainer.best, trainer.best_epoch = parts["best/"] or parts[WEIGHTS_PART], record["best_epoch"]


def _as_metadata(record: Mapping[str, Any]) -> dict[str, str]:
    """The mean and std are also kept where other tools put them."""
    normalisation = {key: json.dumps(values) for key in ("mean", "std") if (values := record["model"].get(key))}
    return normalisation | {OWN_RECORD: json.dumps({"format": FORMAT, **record})}


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name in (name for name in sorted(tensors) if tensors[name].numel()):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum
