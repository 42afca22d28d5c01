"""Borrowing the user's module for a run, and handing it back as it was.

The module is not copied: `deepcopy` fails on some models, and closures would still point at the original. Its tensors
are given scratch storage instead, and every container that it holds is refilled afterwards.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stressmark.models.reach import reachable


@contextmanager
def lend(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Put `module` in eval mode on `device`, without weight gradients, and undo whatever happens to it meanwhile."""
    held = reachable(module)
    modules = [item for item in held if isinstance(item, nn.Module)]
    scripted = [(part, script_attributes(part)) for part in modules if isinstance(part, torch.jit.ScriptModule)]
    script_state = [attributes for _, attributes in scripted]
    tensors = [item for item in reachable([held, script_state]) if isinstance(item, Tensor)]
    with ExitStack() as undo:
        for script, attributes in scripted:
            undo.callback(_set_script_attributes, script, attributes)
        for tensor in tensors:
            _lend_tensor(tensor, device, undo)
        # Not through code: a list that the user's hook appends to is the user's record, and no part of the model.
        for item in reachable(modules, through_code=False):
            if isinstance(item, dict | list | set | deque):
                undo.callback(_refill, item, list(item.items() if isinstance(item, dict) else item))
            elif isinstance(item, np.ndarray) and item.flags.writeable:
                undo.callback(np.copyto, item, item.copy())
        children = {id(child) for part in modules for child in part.children()}
        for part in modules:
            if id(part) not in children:
                _set_eval(part)
        yield


def script_attributes(module: torch.jit.ScriptModule) -> dict[str, Any]:
    """Return the state of a TorchScript module, which lives outside its `__dict__`."""
    compiled: Any = module._c
    kind = torch._C.ConcreteModuleType.from_jit_type(compiled._type())
    return {name: compiled.getattr(name) for name in sorted(kind.get_attributes())}  # type: ignore[attr-defined]


def _set_script_attributes(module: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        module._c.setattr(name, value)


def _lend_tensor(tensor: Tensor, device: torch.device, undo: ExitStack) -> None:
    if not tensor.is_leaf:  # Computed from the weights, as by weight_norm, so it has no flags of its own.
        undo.callback(setattr, tensor, "data", tensor.data)
        tensor.data = tensor.data.to(device, copy=True)
        return
    undo.callback(_restore_tensor, tensor, tensor.data, tensor.requires_grad, tensor.grad)
    tensor.grad = None
    with torch.inference_mode(tensor.is_inference()):
        tensor.requires_grad_(False)
        tensor.data = tensor.data.to(device, copy=True)


def _restore_tensor(tensor: Tensor, data: Tensor, requires_grad: bool, grad: Tensor | None) -> None:
    with torch.inference_mode(tensor.is_inference()):
        if not tensor.is_leaf:  # The model wrote a function of its input into it.
            tensor.detach_()
        tensor.grad = None
        tensor.data = data
        tensor.requires_grad_(requires_grad)
        tensor.grad = grad


def _refill(container: Any, contents: list[Any]) -> None:
    if isinstance(container, dict):
        if list(container) != [key for key, _ in contents]:
            container.clear()
        for key, value in contents:
            if key not in container or container[key] is not value:
                container[key] = value
    elif len(container) != len(contents) or any(now is not was for now, was in zip(container, contents, strict=True)):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(contents)


def _set_eval(module: nn.Module) -> None:
    try:
        module.eval()
    except NotImplementedError:  # An exported program refuses: its mode was fixed by the export.
        module.training = False
        for child in module.children():
            _set_eval(child)
