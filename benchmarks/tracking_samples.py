"""A single-object tracker that works: trained on COCO's upright objects and TUD-Campus's people, and never on OTB."""

from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from benchmarks.own_models import FOLDER
from benchmarks.samples import data_folder
from benchmarks.tracker_training import TrackerTrainer, surroundings
from stressmark.core.boxes import Boxes
from stressmark.core.classes import ObjectClasses
from stressmark.core.files import replacing
from stressmark.core.seeds import seeded_globals
from stressmark.core.tracks import Tracks
from stressmark.data.opening import open_data
from stressmark.data.spec import DataSpec
from stressmark.models.loading import load_model
from stressmark.models.spec import ModelSpec
from stressmark.models.zoo.goturn import SmallGoturn
from stressmark.tasks.tracking.figures import single_object_metrics
from stressmark.training.recipe import Recipe

RECIPE = Recipe(epochs=55, batch_size=32, learning_rate=4e-3)
LEAST_SIDE = 10


def trained_tracker(seed: int = 0) -> Path:
    """Return the weights of builtin:small_goturn."""
    if not (weights := FOLDER / f"small_goturn-{seed}.safetensors").exists():
        with seeded_globals(seed, "model"):
            tracker = SmallGoturn()
        trainer = TrackerTrainer(tracker, surroundings(_objects(), tracker.side), RECIPE, seed=seed)
        for _ in range(RECIPE.epochs):
            trainer.run_epoch()
        with replacing(weights) as scratch:
            save_file(trainer.best, scratch)
    return weights


def clean_figures(weights: Path) -> dict[str, float | None]:
    """Follow OTB's object from its first box, with no restart."""
    model = load_model(ModelSpec(source="builtin:small_goturn", weights=weights))
    footage = open_data(DataSpec(source=data_folder() / "otb"), seed=0, class_names=None, follows=True).footage[0]()
    frames = (torch.from_numpy(footage.frames.image(at)) for at in range(len(footage.frames)))
    with model.in_use(torch.device("cpu")):
        path = model.tracker.follow(frames, torch.from_numpy(footage.truth.path()[0]))
    return {name: one.value for name, one in single_object_metrics([footage.truth], [Tracks.single(path)]).items()}


def _objects() -> Iterator[tuple[Tensor, Tensor]]:
    photos, videos = (
        open_data(DataSpec(source=data_folder() / name), seed=0, class_names=None, detects=ObjectClasses())
        for name in ("coco", "mot15")
    )
    for row in photos.rows.tolist():
        yield photos.samples.read([row])[0], _upright(photos.annotations[row].boxes)
    footage = videos.footage[0]()
    for at, boxes in enumerate(footage.truth.boxes):
        yield torch.from_numpy(footage.frames.image(at)), _upright(boxes)


def _upright(boxes: Boxes) -> Tensor:
    widths, heights = (boxes.corners[:, 2:] - boxes.corners[:, :2]).T
    return torch.from_numpy(boxes.corners[(widths >= LEAST_SIDE) & (heights > widths) & ~boxes.crowd]).float()


if __name__ == "__main__":
    print(clean_figures(trained_tracker()))
