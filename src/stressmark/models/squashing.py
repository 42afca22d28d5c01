"""Recovering the logits behind a final softmax or sigmoid, whose saturated outputs have no gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_SQUASHING = frozenset({"softmax", "special_softmax", "sigmoid", "sigmoid_", "special_expit"})
_SAME_VALUES = frozenset(
    {"view", "reshape", "squeeze", "unsqueeze", "flatten", "contiguous", "clone", "float", "double", "to"}
)


@dataclass(frozen=True)
class Squashed:
    """A tensor that holds the softmax or sigmoid of `logits`, or with `logged`, the log of that softmax."""

    result: Tensor
    logits: Tensor
    softmax: bool
    logged: bool = False


class SquashWatcher(TorchFunctionMode):
    """Follows the results of softmax and sigmoid calls for as long as nothing can have changed their values."""

    def __init__(self) -> None:
        super().__init__()
        self._followed: dict[int, Squashed] = {}

    def behind(self, output: Tensor) -> Squashed | None:
        return self._followed.get(id(output))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "").partition(".")[0]  # An exported program calls "softmax.int".
        first = args[0] if args else kwargs.get("input")
        if name in _SQUASHING and isinstance(first, Tensor):
            logits = first.clone()  # The call, or a later one, may overwrite its input.
            result = func(*args, **kwargs)
            dim = args[1] if len(args) > 1 else kwargs.get("dim")
            softmax = "softmax" in name
            if not softmax or dim is None or (dim % first.ndim and first.shape[dim] == first.shape[1:].numel() > 1):
                self._followed[id(result)] = Squashed(result, logits, softmax)
            return result
        result = func(*args, **kwargs)
        known = self._followed.get(id(first))
        if known and isinstance(result, Tensor) and name in _SAME_VALUES and result.is_floating_point():
            self._followed[id(result)] = replace(known, result=result)
        elif known and name == "narrow" and tuple(args[1:2]) == (0,):
            logits = func(known.logits.reshape(known.result.shape), *args[1:], **kwargs)
            self._followed[id(result)] = replace(known, result=result, logits=logits)
        elif name == "cat" and len(args) == 1 and not kwargs:
            self._follow_chunks(args[0], result)
        elif known and name == "log" and known.softmax and not known.logged:
            self._followed[id(result)] = replace(known, result=result, logged=True)
        elif name in ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__") or _writes(name, kwargs):
            self._followed.clear()  # It may have written through a view of any of them.
        return result

    def _follow_chunks(self, chunks: Sequence[Tensor], result: Tensor) -> None:
        parts = [known for chunk in chunks if (known := self.behind(chunk))]
        if len(parts) == len(chunks) and len({(part.softmax, part.logged) for part in parts}) == 1:
            logits = torch.cat([part.logits.reshape(part.result.shape) for part in parts])
            self._followed[id(result)] = replace(parts[0], result=result, logits=logits)


def _writes(name: str, kwargs: dict[str, Any]) -> bool:
    return (name.endswith("_") and not name.endswith("__")) or "out" in kwargs or bool(kwargs.get("inplace"))
