"""What torch's Datasets and DataLoaders say about their samples and classes."""

from pathlib import Path
from typing import Any

from torch.utils import data as torch_data

from stressmark.core.classes import ClassNames
from stressmark.core.errors import InputError
from stressmark.core.maite import stated_names
from stressmark.core.results import Finding, warning
from stressmark.data.source import Source


def unwrap_loader(loader: torch_data.DataLoader[Any]) -> tuple[Any, list[Finding]]:
    """Return the Dataset of the samples that a loader draws from."""
    dataset = loader.dataset
    sampler = getattr(loader.batch_sampler, "sampler", loader.batch_sampler or loader.sampler)
    if isinstance(sampler, torch_data.SubsetRandomSampler):
        # The rest of the Dataset is usually the training split.
        dataset = torch_data.Subset(dataset, sorted(map(int, sampler.indices)))
    elif not isinstance(dataset, torch_data.IterableDataset) and not isinstance(
        sampler, torch_data.SequentialSampler | torch_data.RandomSampler
    ):
        raise InputError(
            f"The DataLoader picks its samples with a {type(sampler).__name__}. "
            "Give its Dataset, or a torch Subset of the samples to evaluate."
        )
    if loader.collate_fn not in (torch_data.default_collate, torch_data.default_convert):
        message = "The DataLoader's collate_fn was not applied. If it changes samples, move that into the Dataset."
        return dataset, [warning("collate_ignored", message)]
    return dataset, []


def with_classes(source: Source, dataset: Any) -> Source:
    """Record in `source` what the Dataset's label numbers stand for, where it says."""
    parts = _parts(dataset)
    # After a target_transform, labels no longer index `classes`.
    named = [part for part in parts if _class_list(part) and getattr(part, "target_transform", None) is None]
    if len({_class_list(part) for part in named}) > 1:
        raise InputError("The parts of the ConcatDataset number their classes differently. Give them the same classes.")
    if len(named) == len(parts):
        source.class_names = ClassNames.of(_class_list(named[0]))
        source.numbered_by_folder = hasattr(named[0], "find_classes")
        if source.numbered_by_folder and isinstance(root := getattr(named[0], "root", None), str | Path):
            source.folders = [Path(root), Path(root).parent]
    return source


def _parts(dataset: Any) -> list[Any]:
    if isinstance(dataset, torch_data.Subset):
        return _parts(dataset.dataset)
    if isinstance(dataset, torch_data.ConcatDataset):
        return [part for inner in dataset.datasets for part in _parts(inner)]
    return [dataset]


def _class_list(dataset: Any) -> tuple[str, ...]:
    if stated := stated_names(dataset):
        return tuple(name for (name,) in stated.aliases)
    classes = getattr(dataset, "classes", None)
    return tuple(classes) if isinstance(classes, list | tuple) and all(isinstance(n, str) for n in classes) else ()
