"""Graphs that were recorded in train mode, which `eval()` cannot undo."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from stressmark.core.errors import InputError


def refuse_frozen_train_mode(module: nn.Module, description: str) -> None:
    for operation, arguments in _operations(module):
        # Without running statistics, batch norm uses the batch's own in eval mode too.
        adapts = "batch_norm" in operation and arguments.get("running_mean") is not None
        drops = "dropout" in operation and arguments.get("p") != 0
        if (adapts or drops) and arguments.get("training", arguments.get("train")) is True:
            raise InputError(
                f"{description}: the model was exported or traced in train mode ({operation}), so its predictions "
                "are random or depend on the rest of the batch. Call model.eval(), then export it again."
            )


def _operations(module: nn.Module) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each recorded operation with its arguments by name. In TorchScript, only constants have their values."""
    if isinstance(module, torch.jit.ScriptModule):
        for node in module.inlined_graph.nodes() if hasattr(module, "forward") else ():
            if node.kind().startswith("aten::") and node.schema() != "(no schema)":
                names = [argument.name for argument in torch._C.parse_schema(node.schema()).arguments]
                values = [v.toIValue() if v.node().kind() == "prim::Constant" else v for v in node.inputs()]
                yield node.kind(), dict(zip(names, values, strict=False))
        return
    if isinstance(module, torch.fx.GraphModule):
        for node in module.graph.nodes:
            if schema := getattr(node.target, "_schema", None):
                names = [argument.name for argument in schema.arguments]
                yield schema.name, dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    for child in module.children():
        yield from _operations(child)
