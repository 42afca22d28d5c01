import csv
import gzip

import numpy as np
import torch

from tests.data.helpers import assert_holds, labels_by_id, select


def test_cifar10(real_data):
    selection = select("cifar10", data_dir=real_data, limit=200)
    with np.load(real_data / "cifar10" / "test.npz") as arrays:
        rows = np.sort(selection.rows)
        assert_holds(selection, torch.from_numpy(arrays["x"][rows]).permute(0, 3, 1, 2) / 255, arrays["y"][rows])
    assert selection.class_names.name(3) == "cat"


def test_mnist(real_data):
    selection = select(real_data / "mnist")
    content = gzip.decompress((real_data / "mnist/MNIST/raw/t10k-images-idx3-ubyte.gz").read_bytes())
    assert (selection.samples.read([1])[0] * 255).round().flatten().tolist() == list(content[800:1584])
    labels = gzip.decompress((real_data / "mnist/MNIST/raw/t10k-labels-idx1-ubyte.gz").read_bytes())
    assert labels_by_id(selection) == {str(row): label for row, label in enumerate(labels[8:])}


def test_photos_have_the_same_labels_by_folder_and_by_manifest(real_data):
    root = real_data / "imagenet-compatible"
    with (root / "labels.csv").open(encoding="utf-8") as file:
        expected = {row["file"]: int(row["label"]) for row in csv.DictReader(file)}
    assert labels_by_id(select(root / "labels.csv")) == expected
    assert {f"val/{name}": label for name, label in labels_by_id(select(root / "val")).items()} == expected


def test_traffic_signs_keep_their_ids_and_sizes(real_data):
    selection = select(real_data / "gtsrb/GTSRB/Training")
    assert set(selection.labels) == set(range(0, 43, 2))
    assert [tuple(image.shape) for image in selection.samples.read(selection.rows)] == selection.shapes
