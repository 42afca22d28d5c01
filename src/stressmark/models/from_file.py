"""Models that are one file: an exported program, TorchScript, a pickled module, or another framework's."""

import io
import json
import warnings
import zipfile
from pathlib import Path

import torch
from torch import nn

from stressmark.core.errors import InputError, describe
from stressmark.core.files import require_file
from stressmark.core.hashing import digest_file
from stressmark.core.limits import check_zip
from stressmark.core.references import importable
from stressmark.models.chunked import Chunked
from stressmark.models.foreign.files import foreign_loader, refuse_saved_model
from stressmark.models.source import Source
from stressmark.models.spec import SCHEMES, ModelSpec
from stressmark.models.weights import file_format, read_pickled


def from_file(spec: ModelSpec, *, trust_pickle: bool) -> Source:
    path = Path(spec.source)
    _check_is_model_file(path)
    foreign = foreign_loader(path)
    kind = None if foreign else file_format(path)
    if kind != "safetensors" and spec.args:
        raise InputError(f"{path}: a model file takes no args. Leave them out, or give --model file.py:factory.")
    if kind == "exported" and spec.weights:
        raise InputError(f"{path}: an exported program takes no weights. Give --model file.py:factory with them.")
    if foreign:
        return foreign(path, spec.output_key, trust_pickle)
    if kind in ("exported", "torchscript"):
        module = _load_exported(path, trust_pickle) if kind == "exported" else _load_script(path)
        return Source(
            module, str(path), identity=[digest_file(file) for file in (path, spec.weights) if file], sealed=True
        )
    with importable(Path.cwd()), importable(path.parent):
        saved = None if kind == "safetensors" else read_pickled(path, trust_pickle=trust_pickle)
    if isinstance(saved, dict):
        saved = saved.get("model", saved.get("net"))
    if not isinstance(saved, nn.Module):
        raise InputError(
            f"{path}: this file holds weights, but no architecture. Name the code that builds the model as well: "
            f"--model file.py:factory --weights {path.name}"
        )
    return Source(saved, str(path))


def _check_is_model_file(path: Path) -> None:
    refuse_saved_model(path)
    if path.suffix == ".py":
        raise InputError(f"{path}: name the function or class that builds the model, as in {path.name}:build.")
    if (path / "config.json").is_file():
        raise InputError(f"{path}: this looks like a Hugging Face folder. Write hf:{path}")
    if not path.exists() and not path.suffix:
        raise InputError(
            f"{path}: there is no such model file. For a model by name, write its source first: "
            f"{', '.join(f'{scheme}:NAME' for scheme in SCHEMES)}."
        )
    check_zip(require_file(path, "the model file"))


def _load_script(path: Path) -> nn.Module:
    try:
        with warnings.catch_warnings(action="ignore"):  # Of TorchScript's deprecation.
            module: nn.Module = torch.jit.load(path, map_location="cpu")
    except Exception as error:
        raise InputError(f"{path}: the TorchScript did not load: {describe(error)}. Save it again.") from error
    return module


def _load_exported(path: Path, trust_pickle: bool) -> nn.Module:
    try:
        if not trust_pickle and (member := _needs_trust(path)):
            raise InputError(
                f"{path}: it holds pickled objects or compiled code ({member}), and reading them can run any code. "
                "Export a model of plain tensors, or pass --trust-pickle if you trust where the file came from."
            )
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            program = torch.export.load(file)
            module: nn.Module = program.module()
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{path}: the exported program did not load: {describe(error)}. Export it with torch {torch.__version__}."
        ) from error
    inputs = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    if len(inputs) != 1:
        raise InputError(f"{path}: the program takes {len(inputs)} inputs. Export a model that takes one tensor.")
    samples = inputs[0].meta["val"].shape[0]
    if isinstance(samples, int):
        return Chunked(module, samples, samples)
    allowed = program.range_constraints[samples.node.expr]
    least, most = int(allowed.lower), int(allowed.upper) if allowed.upper.is_Integer and allowed.upper < 2**31 else None
    return module if least <= 2 and most is None else Chunked(module, least, most)


def _needs_trust(path: Path) -> str | None:
    """Name a part of the archive that `torch.export.load` would unpickle in full, or run as compiled code."""
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name = member.filename.lower()
            if "aotinductor" in name:
                return name
            if name.endswith(("_weights_config.json", "_constants_config.json")):
                for entry in json.loads(archive.read(member))["config"].values():
                    if entry["use_pickle"] or not entry["path_name"].startswith(("weight_", "tensor_")):
                        return str(entry["path_name"])
            elif member.file_size and name.endswith((".pt", "serialized_state_dict.json", "serialized_constants.json")):
                try:
                    torch.load(io.BytesIO(archive.read(member)), map_location="cpu", weights_only=True)
                except Exception:  # Torch would try again, unpickling in full.
                    return name
    return None
