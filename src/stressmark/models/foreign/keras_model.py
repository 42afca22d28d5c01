"""A Keras model as a module that takes the inner form."""

import re
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from stressmark.core.errors import InputError, describe
from stressmark.core.files import require_file
from stressmark.core.results import Finding, warning
from stressmark.models.foreign.adapter import Adapter
from stressmark.models.foreign.keras_backend import import_keras
from stressmark.models.foreign.keras_fingerprint import fingerprint_keras
from stressmark.models.foreign.layout import Layout
from stressmark.models.outputs import unwrap


class KerasModel(Adapter):
    def __init__(self, model: Any, description: str, output_key: str | None) -> None:
        super().__init__()
        self.keras = import_keras()
        if not isinstance(model, nn.Module):
            raise InputError(f"{description} is a Keras 2 model. Save it as an .h5 file, and give that.")
        # In a tuple, where lending finds it and torch's optimisers do not.
        self._held: tuple[Any] = (model,)
        if not self.model.built:
            raise InputError(f"{description}: the Keras model has no weights yet. Build it, and load its weights.")
        self.output_key, self.weight_count, self.training = output_key, self.model.count_params(), False
        formats = (layer.data_format for layer in self.model._flatten_layers() if hasattr(layer, "data_format"))
        self.layout = Layout(_input_shape(model, description), next(formats, None) != "channels_first")

    @property
    def model(self) -> Any:
        return self._held[0]

    @property
    def is_open(self) -> bool:
        return hasattr(self, "weights")

    def open(self) -> None:
        """Show Keras's variables as this module's own, so that the trainer moves them and checkpoints hold them."""
        self.weights = nn.ParameterList(one.value for one in self.model.weights)
        # Dropout draws from these, so a resumed training needs them too.
        known = {id(one) for one in (*self.model.weights, *self.model.metrics_variables)}
        self.seeds = nn.ParameterList(one.value for one in self.model.variables if id(one) not in known)

    def forward(self, x: Tensor) -> Tensor:
        # Keras would move the input to a GPU, if there is one.
        with self.keras.device(str(x.device)):
            outputs = self.model(self.layout.arrange(x), training=self.training and self.is_open)
        names = getattr(self.model, "output_names", None)
        if isinstance(outputs, list | tuple) and names and not (self.output_key or "").isdigit():
            outputs = dict(zip(names, outputs, strict=True))
        return unwrap(outputs, self.output_key)

    def settle(self, batch: Tensor) -> list[Finding]:
        findings = self.layout.findings(batch)
        scales = (layer.scale for layer in self.model._flatten_layers() if type(layer).__name__ == "Rescaling")
        scale = next(scales, None)
        if isinstance(scale, float) and 0 < scale < 0.01 and batch.abs().max() < 5:
            message = (
                f"The model divides its inputs by {1 / scale:.4g}, so it seems to expect pixels from 0 to 255, but it "
                f"is given none above {batch.max():.3g}. If so, pass --std 1/255 and no --mean."
            )
            findings.append(warning("input_scale", message))
        return findings

    def fingerprint(self) -> tuple[str, bool]:
        return fingerprint_keras(self.keras, self.model, self.output_key)

    def load_weights(self, path: Path) -> None:
        require_file(path, "the weights file")
        try:
            self.model.load_weights(path)
        except Exception as error:
            raise InputError(
                f"{path}: the weights did not load: {plainly(error)}. Check that they belong to this model."
            ) from error


def plainly(error: Exception) -> str:
    """Describe one of Keras's errors without its terminal colours."""
    return re.sub(r"\x1b\[\d+m", "", describe(error)).rstrip(".")


def _input_shape(model: Any, description: str) -> tuple[int | None, ...] | None:
    inputs = getattr(model, "inputs", None)
    if not inputs:  # A subclass knows only the shape that it was built on, and may take other sizes.
        shapes = list((getattr(model, "_build_shapes_dict", None) or {}).values())
        if len(shapes) != 1 or not all(isinstance(size, int | None) for size in shapes[0]):
            return None
        built = tuple(shapes[0][1:])
        return tuple(None if len(built) == 3 and (size or 0) > 4 else size for size in built)
    if len(inputs) != 1:
        raise InputError(f"{description}: the model takes {len(inputs)} inputs. Give a model that takes one tensor.")
    if "float" not in inputs[0].dtype:
        raise InputError(
            f"{description}: the model takes {inputs[0].dtype} inputs, which would drop small changes. "
            "Give it a float32 input."
        )
    return tuple(inputs[0].shape[1:])
