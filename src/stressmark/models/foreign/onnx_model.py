"""An ONNX file as a module. Every value comes from onnxruntime, and only gradients from a conversion."""

import importlib.metadata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from stressmark.core.errors import InputError, describe
from stressmark.core.hashing import digest, digest_file
from stressmark.core.results import Finding, note, warning
from stressmark.models.chunked import Chunked
from stressmark.models.foreign.adapter import Adapter
from stressmark.models.foreign.layout import Layout
from stressmark.models.foreign.onnx_conversion import convert
from stressmark.models.foreign.onnx_graph import Graph, import_onnx, read_graph
from stressmark.models.source import Source
from stressmark.models.squashing import Squashed


def from_onnx_file(path: Path, output_key: str | None) -> Source:
    import_onnx("onnx2pytorch")  # Its absence must not pass for a failed conversion.
    return Source(OnnxModel(read_graph(path, output_key)), str(path))


class Runtime:
    """The graph in onnxruntime. Not a module, whose state lending would put back."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._threads = torch.get_num_threads()
        self._session = self._open()

    def __call__(self, x: Tensor) -> list[Tensor]:
        if self._threads != torch.get_num_threads():
            self._threads = torch.get_num_threads()
            self._session = self._open()
        arrays = self._session.run(None, {self.graph.input_name: x.detach().contiguous().cpu().numpy()})
        if arrays[0].dtype.kind not in "buif" or arrays[0].shape[:1] != (len(x),):
            raise InputError(
                f"{self.graph.path}: for {len(x)} samples the model returns {arrays[0].dtype.name} values of the shape "
                f"{arrays[0].shape}. A classifier must return one row of class scores, or one class number, for each."
            )
        return [torch.from_numpy(array).to(x.device) for array in arrays]

    def _open(self) -> Any:
        runtime = import_onnx("onnxruntime")
        runtime.disable_telemetry_events()  # For a process that had imported it already.
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self._threads, 4
        # Threads that spin while idle would take the cores from torch's backward pass.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        folder = str(self.graph.path.absolute().parent)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        try:
            return runtime.InferenceSession(self.graph.proto.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:
            raise InputError(
                f"{self.graph.path}: onnxruntime {runtime.__version__} cannot run it: {describe(error).rstrip('.')}. "
                "Export it again with standard operators, or upgrade onnxruntime."
            ) from error


@dataclass
class Settled:
    """What real samples showed about a graph. It is kept out of the module, whose state lending would put back."""

    conversion: nn.Module | None = None
    squashed: bool = False


class GraphAdapter(Adapter):
    """How samples go into a graph and scores come out, whatever runs it."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph, self.settled = graph, Settled()
        self.layout, self.weight_count = Layout(graph.shape, channels_last=False), graph.weight_count

    def fingerprint(self) -> tuple[str, bool]:
        files = [digest_file(file) for file in (self.graph.path, *self.graph.data_files)]
        files += [self.graph.weights_hash] if self.graph.weights_hash else []
        return digest(files, import_onnx("onnxruntime").__version__, importlib.metadata.version("onnx2pytorch")), True

    def _arranged(self, x: Tensor) -> Tensor:
        return self.layout.arrange(x).to(getattr(torch, self.graph.dtype))

    def _scores(self, outputs: list[Tensor]) -> Tensor | Squashed:
        if self.settled.squashed:
            return Squashed(outputs[0], outputs[1], softmax=self.graph.squashing == "Softmax")
        return outputs[0]

    def _is_squashed(self, outputs: list[Tensor]) -> bool:
        """Say whether the scores are the second output, squashed. A softmax may run along another axis."""
        if len(outputs) < 2 or outputs[1] is None or outputs[0].numel() != outputs[1].numel():
            return False
        scores, logits = (output.double().reshape(len(outputs[0]), -1) for output in outputs)
        is_softmax = self.graph.squashing == "Softmax"
        if not outputs[0].is_floating_point() or (is_softmax and scores.shape[1] == 1):
            return False
        return torch.allclose(scores, logits.softmax(1) if is_softmax else logits.sigmoid(), atol=2e-3, equal_nan=True)


class OnnxModel(GraphAdapter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        runtime = Runtime(graph)
        self.reference = Chunked(runtime, graph.samples, graph.samples) if graph.samples else runtime

    def forward(self, x: Tensor) -> Tensor | Squashed:
        x = self._arranged(x)
        outputs: list[Tensor] = self.reference(x)
        if self.settled.conversion is not None and torch.is_grad_enabled():
            outputs = [_with_gradient(*pair) for pair in zip(outputs, self.settled.conversion(x), strict=True)]
        return self._scores(outputs)

    def settle(self, batch: Tensor) -> list[Finding]:
        findings, x = self.layout.findings(batch), self._arranged(batch)
        self.settled.squashed = self._is_squashed(self.reference(x))
        outcome = convert(self.graph, self.reference, x)
        self.settled.conversion = None if isinstance(outcome, str) else outcome
        if isinstance(outcome, str):
            message = (
                f"The model is a black box, because its conversion to torch cannot be used: {outcome}. "
                "Every prediction is onnxruntime's, but an attacker with gradients may do better than one without."
            )
            return [*findings, warning("onnx_black_box", message)]
        message = "Every prediction is onnxruntime's. Gradients come from a conversion to torch that agrees with it."
        return [*findings, note("onnx_converted", message)]


def _with_gradient(value: Tensor, converted: Tensor) -> Tensor:
    """Return exactly `value`, even where the conversion overflows."""
    return value + (converted - converted.detach()).nan_to_num(0.0, 0.0, 0.0) if converted.requires_grad else value
