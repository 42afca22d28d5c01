"""Where a training keeps its weights and its checkpoint, and what becomes of an earlier training's."""

import itertools
import shutil
from pathlib import Path

from stressmark.core.errors import InputError
from stressmark.core.files import write_text
from stressmark.models.spec import ModelSpec
from stressmark.store.folder import PRIVATE
from stressmark.training.checkpoints import read_record
from stressmark.training.settings import TrainingSettings

EARLIER = "earlier"
# What else a run writes. The suffixes cover its results, plan, report and text file, and the copy of its config.
RUN_FOLDERS = (PRIVATE, EARLIER, "samples", "examples", "graphs")
RUN_SUFFIXES = (".json", ".yaml", ".yml", ".html", ".txt")


class TrainingFiles:
    """The constructor refuses places where something else would be lost. `graph` is for a trained ONNX model."""

    def __init__(self, settings: TrainingSettings, folder: Path, start: ModelSpec) -> None:
        self.folder, self._key_file = folder, folder / PRIVATE / "training-key"
        self.best, self.checkpoint = (
            (folder / path.expanduser()).resolve() for path in (settings.best, settings.checkpoint)
        )
        if self.best.is_relative_to(self.checkpoint) or self.checkpoint.is_relative_to(self.best):
            raise InputError("training.best and training.checkpoint need a file each. Rename one.")
        self.graph = (folder / "trained.onnx").resolve()
        is_onnx = isinstance(start.source, str) and start.source.lower().endswith(".onnx")
        if is_onnx and self.graph in (self.best, self.checkpoint):
            raise InputError(f"{self.graph} is where the trained graph goes. Choose a name like best.safetensors.")
        for path in (self.best, self.checkpoint, self.graph):
            if start.weights == path or (is_onnx and Path(start.source).resolve() == path):
                raise InputError(
                    f"{path} is both the weights to start from and a file that training writes. Give another --out."
                )
        for path in (self.best, self.checkpoint):
            self._check(path, settings._may_leave)

    def claim(self, key: str) -> None:
        """Note the training's key in the run folder, which then knows its files outside by that."""
        write_text(self._key_file, key)

    def set_aside(self) -> Path | None:
        """Move the files of an earlier training, if there are any, and say where to."""
        if not (earlier := [path for path in (self.checkpoint, self.best) if path.exists()]):
            return None
        earlier += [self.graph] if self.graph.exists() and self.graph not in earlier else []
        places = (self.folder / EARLIER / str(number) for number in itertools.count(1))
        (aside := next(place for place in places if not place.exists())).mkdir(parents=True)
        for number, path in enumerate(earlier):
            shutil.move(
                path, aside / (path.name if self.best.name != self.checkpoint.name else f"{number}-{path.name}")
            )
        return aside

    def _check(self, path: Path, may_leave: bool) -> None:
        folder = self.folder.resolve()
        if folder.is_relative_to(path) or path.is_dir():
            raise InputError(f"{path} is a folder. Name a file for the weights, such as best.safetensors.")
        if path.is_relative_to(folder):
            # Any other file there is ours, even if it is damaged.
            top = Path(path.relative_to(folder).parts[0].casefold())
            if top.name in RUN_FOLDERS or top.suffix in RUN_SUFFIXES:
                raise InputError(
                    f"{path}: the run folder keeps such names for its own files. Choose one like best.safetensors."
                )
        elif path.exists():
            record, own = read_record(path), self._key_file.is_file() and self._key_file.read_text(encoding="utf-8")
            if not record or record["key"] != own:
                origin = "another run's training" if record else "something other than a training"
                raise InputError(f"{path} exists, and is from {origin}. Move it, or name another file.")
        elif not may_leave:
            raise InputError(f"{path} is outside the run folder. Name a file within it, such as best.safetensors.")
