import numpy as np
import torch
from PIL import Image

from stressmark.core.classes import ClassNames
from stressmark.data.opening import open_data
from stressmark.data.spec import DataSpec

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 5, 6, 3), dtype=np.uint8)
LABELS = np.array([2, 0, 1, 1, 0, 2, 2, 1, 0, 0, 1, 2])
INNER = torch.from_numpy(PIXELS).permute(0, 3, 1, 2).float() / 255


def names(*classes):
    return ClassNames(tuple((name,) if isinstance(name, str) else name for name in classes))


def select(source, model=None, seed=0, **settings):
    return open_data(DataSpec(source=source, **settings), seed=seed, class_names=model)


def in_row_order(selection):
    rows = np.sort(selection.rows)
    labels = None if selection.labels is None else selection.labels[np.argsort(selection.rows)].tolist()
    return torch.stack(selection.samples.read(rows)), labels


def assert_holds(selection, inputs=INNER, labels=LABELS):
    read, read_labels = in_row_order(selection)
    assert read.dtype == torch.float32
    assert torch.equal(read, inputs)
    assert read_labels == (None if labels is None else list(labels))
    assert set(selection.shapes) == {tuple(inputs.shape[1:])}


def labels_by_id(selection):
    return {selection.samples.sample_id(row): int(y) for row, y in zip(selection.rows, selection.labels, strict=True)}


def codes(selection):
    return {finding.code for finding in selection.findings}


def write_images(root, *files):
    for row, name in enumerate(files):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS[row]).save(root / name)
    return root
