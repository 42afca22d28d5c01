"""Reading checkpoints without unpickling, and fitting them to a module."""

import contextlib
import json
import math
import pickle
import re
import warnings
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from stressmark.core.errors import InputError, describe, listed
from stressmark.core.files import require_file
from stressmark.core.limits import check_zip
from stressmark.core.results import Finding, warning
from stressmark.core.settings import Numbers

Format = Literal["safetensors", "torchscript", "exported", "other"]

_NUMBERS: TypeAdapter[tuple[float, ...]] = TypeAdapter(Numbers)
# The metadata of a file from our training, and the prefix of the weights in its checkpoints.
OWN_RECORD, WEIGHTS_PART = "stressmark", "weights/"

_NESTS = ("state_dict", "model_state_dict", "model", "net")
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.")


@dataclass(frozen=True)
class Checkpoint:
    """`entries` are the keys at the top of a pickled file."""

    path: Path
    tensors: dict[str, Any]
    metadata: dict[str, str] = field(default_factory=dict)
    entries: frozenset[Any] = frozenset()

    @property
    def by_bare_name(self) -> dict[str, Any]:
        return {bare_name(name): tensor for name, tensor in self.tensors.items()}

    @property
    def record(self) -> dict[str, Any]:
        """What our own training noted in the file."""
        with contextlib.suppress(KeyError, ValueError, TypeError):
            return dict(json.loads(self.metadata[OWN_RECORD]))
        return {}


class _Ignored:
    """Takes the place of a pickled loss, which training scripts save beside the weights. None of its code runs."""

    def __setstate__(self, state: object) -> None:
        pass


def file_format(path: Path) -> Format:
    """Recognise a file by its content: all of these are commonly named .pt."""
    with path.open("rb") as file:
        start = file.read(9)
    if start[8:] == b"{" and not start.startswith((b"PK\x03\x04", b"\x80\x02\x8a")):
        return "safetensors"
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.partition("/")[2] or name for name in archive.namelist()}
    except zipfile.BadZipFile:
        return "other"
    if names & {"archive_format", "serialized_exported_program.json"}:
        return "exported"
    return "torchscript" if "constants.pkl" in names else "other"


def read_pickled(path: Path, *, trust_pickle: bool) -> Any:
    """Read a file written by `torch.save`. Only with `trust_pickle` can it run code."""
    try:
        losses: list[Any] = [(_Ignored, f"torch.nn.modules.loss.{name}") for name in nn.modules.loss.__all__]
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(losses):
            return torch.load(path, map_location="cpu", weights_only=not trust_pickle)
    except Exception as error:
        with path.open("rb") as file:
            is_pickle = file.read(2).startswith((b"PK", b"\x80"))
        if is_pickle and not trust_pickle and isinstance(error, pickle.UnpicklingError):
            raise InputError(
                f"{path}: this file holds pickled Python objects, and reading them can run any code. Save only "
                "model.state_dict(), or pass --trust-pickle if you trust where the file came from."
            ) from error
        if isinstance(error, ImportError | AttributeError):
            raise InputError(
                f"{path}: the file refers to code that cannot be found ({describe(error)}). Make that code "
                "importable, or give --model file.py:factory and a saved state_dict as --weights."
            ) from error
        raise _unreadable(path, describe(error) if is_pickle else "it is not a PyTorch or safetensors file") from error


def _unreadable(path: Path, reason: str) -> InputError:
    return InputError(
        f"{path}: the file cannot be read ({reason}). If it is cut short or a placeholder, fetch it again."
    )


def read_checkpoint(path: Path, *, trust_pickle: bool) -> Checkpoint:
    check_zip(require_file(path, "the weights file"))
    kind = file_format(path)
    if kind in ("torchscript", "exported"):
        raise InputError(f"{path}: this file is a whole model. Give it as --model, and leave out --weights.")
    if kind == "other":
        saved = read_pickled(path, trust_pickle=trust_pickle)
        return Checkpoint(path, _find_tensors(saved, path), {}, frozenset(saved if isinstance(saved, Mapping) else ()))
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, framework="pt") as file:
            names, metadata = file.keys(), file.metadata() or {}
            names = [name for name in names if name.startswith(WEIGHTS_PART) and OWN_RECORD in metadata] or names
            return Checkpoint(
                path, {name.removeprefix(WEIGHTS_PART): file.get_tensor(name) for name in names}, metadata
            )
    except SafetensorError as error:
        raise _unreadable(path, describe(error)) from error


def _find_tensors(saved: Any, path: Path) -> dict[str, Any]:
    if isinstance(saved, nn.Module):
        return dict(saved.state_dict())
    if not isinstance(saved, Mapping):
        raise InputError(f"{path}: the file holds a {type(saved).__name__}, not weights. Save model.state_dict().")
    for nest in _NESTS:
        if isinstance(saved.get(nest), Mapping | nn.Module) and saved[nest]:
            return _find_tensors(saved[nest], path)
    if not any(isinstance(value, Tensor) for value in saved.values()):
        raise InputError(
            f"{path}: found no weights among the entries {listed(saved, most=10)}. "
            f"Save model.state_dict() itself, or under one of the keys {listed(_NESTS)}."
        )
    return {str(name): value for name, value in saved.items()}


def bare_name(name: str) -> str:
    """Return a tensor's name without what DataParallel and torch.compile add to it."""
    return _WRAPPERS.sub("", name)


def apply_checkpoint(module: nn.Module, checkpoint: Checkpoint) -> None:
    """Load every weight, or refuse: a layer left at its random start would pass unnoticed."""
    wanted = module.state_dict(keep_vars=True)
    own_names = {bare_name(name): name for name in wanted}
    given = {
        name if name in wanted else own_names.get(bare_name(name), name): value
        for name, value in checkpoint.tensors.items()
    }
    # safetensors keeps one name for tied weights.
    supplied = {id(wanted[name]): value for name, value in given.items() if name in wanted}
    for name, value in wanted.items():
        if name not in given and (id(value) in supplied or name.endswith("num_batches_tracked")):
            given[name] = supplied.get(id(value), value)
    misshapen = [
        f"{name} (file {tuple(given[name].shape)}, model {tuple(value.shape)})"
        for name, value in wanted.items()
        if isinstance(value, Tensor) and isinstance(given.get(name), Tensor)
        if not nn.parameter.is_lazy(value) and given[name].shape != value.shape
    ]
    try:
        # Torch finds the missing and unexpected names, since a module's hooks may rename those of older versions.
        left = module.load_state_dict(given, strict=False) if not misshapen else None
    except Exception as error:
        raise InputError(
            f"{checkpoint.path}: the weights did not load: {describe(error)}. Check that they belong to this model."
        ) from error
    missing = left.missing_keys if left else [name for name in wanted if name not in given]
    unexpected = left.unexpected_keys if left else [name for name in given if name not in wanted]
    if misshapen or missing or unexpected:
        raise misfit(checkpoint, misshapen, missing, unexpected)


def misfit(checkpoint: Checkpoint, misshapen: list[str], missing: list[str], unexpected: list[str]) -> InputError:
    faults = {"Of the wrong shape": misshapen, "Missing from the file": missing, "Unexpected in the file": unexpected}
    found = " ".join(f"{fault}: {listed(names)}." for fault, names in faults.items() if names)
    return InputError(
        f"{checkpoint.path}: the weights do not fit the model. {found} "
        "Check that the file belongs to this architecture, and the arguments that build it."
    )


def check_normalisation(
    checkpoint: Checkpoint, mean: tuple[float, ...] | None, std: tuple[float, ...] | None
) -> list[Finding]:
    """Warn when a file records another mean or std than the one in use."""
    recorded = {name: values for name in ("mean", "std") if (values := _numbers(checkpoint.metadata.get(name, "")))}
    in_use = {"mean": mean or (0.0,), "std": std or (1.0,)}
    if all(_same(values, in_use[name]) for name, values in recorded.items()):
        return []
    flags = " ".join(f"--{name} {','.join(f'{value:g}' for value in values)}" for name, values in recorded.items())
    neutral = all(_same(values, (float(name == "std"),)) for name, values in recorded.items())
    message = f"{checkpoint.path.name} records " + (
        "that its inputs are not normalised, but this run normalises them. Leave out --mean and --std."
        if neutral
        else f"a normalisation that this run does not use. Unless the model applies it itself, pass {flags}"
    )
    return [warning("normalisation_mismatch", message)]


def _numbers(text: str) -> tuple[float, ...]:
    try:
        return _NUMBERS.validate_python(text)
    except ValueError:
        return ()


def _same(first: tuple[float, ...], second: tuple[float, ...]) -> bool:
    if 1 in (len(first), len(second)):
        return all(math.isclose(a, b, abs_tol=1e-4) for a in first for b in second)
    return len(first) == len(second) and all(_same((a,), (b,)) for a, b in zip(first, second, strict=True))
