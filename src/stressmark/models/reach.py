"""What a model visibly holds: its submodules, and whatever its attributes, closures and hooks refer to."""

import dis
import functools
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import nn


def reachable(root: object, *, through_code: bool = True) -> list[Any]:
    """Return `root` and all that it leads to, each once. The insides of libraries' helper objects are left alone."""
    found: dict[int, object] = {}
    waiting = deque([root])
    while waiting:
        item = waiting.popleft()
        if not isinstance(item, str | int | float | None) and id(item) not in found:
            found[id(item)] = item
            if through_code or not isinstance(item, FunctionType | MethodType | functools.partial):
                waiting.extend(_held_by(item))
    return list(found.values())


def _held_by(item: object) -> Iterator[object]:
    if isinstance(item, dict):
        yield from item.values()
    elif isinstance(item, list | tuple | set | deque):
        yield from item
    elif isinstance(item, MethodType):
        yield from (item.__self__, item.__func__)
    elif isinstance(item, functools.partial):
        yield from (item.func, item.args, item.keywords)
    elif isinstance(item, FunctionType):
        if not is_library_module(item.__globals__.get("__name__")):
            yield from captured(item).values()
    elif isinstance(item, nn.Module):
        yield vars(item)
        yield from item.children()
    elif is_users_object(item):
        yield vars(item)


def is_users_object(item: object) -> bool:
    """Tell whether `item` is an instance of one of the user's own classes."""
    return hasattr(item, "__dict__") and not isinstance(item, type) and not is_library_module(type(item).__module__)


def captured(function: FunctionType, *, with_globals: bool = True) -> dict[str, Any]:
    """Return the values that a function brings with it: defaults, closed-over variables and the globals it names."""
    values: dict[str, Any] = {"<defaults>": function.__defaults__, "<keyword defaults>": function.__kwdefaults__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has not been assigned yet.
            values[name] = cell.cell_contents
    if with_globals:
        scope = function.__globals__
        values |= {name: scope[name] for name in sorted(_global_names(function.__code__)) if name in scope}
    return values


def _global_names(code: CodeType) -> set[str]:
    return {step.argval for step in instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of a function, and of the functions defined inside it."""
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from instructions(inner)


def is_library_module(name: str | None) -> bool:
    """Tell installed code, which a version number describes, from the user's own, which may change at any time."""
    package = (name or "").partition(".")[0]
    if package in sys.stdlib_module_names or package in ("stressmark", "torch"):
        return True
    file = module_file(sys.modules.get(package if name not in sys.modules else name or ""))
    return file is not None and package != "__main__" and is_library_file(file)


def module_file(module: ModuleType | None) -> Path | None:
    file = vars(module).get("__file__") if module is not None else None
    return Path(file) if isinstance(file, str) else None


@functools.cache
def is_library_file(file: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(file.parts)) or file.is_relative_to(
        sysconfig.get_path("stdlib")
    )
