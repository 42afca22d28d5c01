"""Detection sets in Hugging Face's layout, which the real library writes."""

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from stressmark import InputError
from stressmark.core.classes import ClassNames, ObjectClasses
from stressmark.data.opening import open_data
from stressmark.data.spec import DataSpec

MODEL = ClassNames((("bird",), ("dog",), ("cat",)))
CLASSES = datasets.ClassLabel(names=["cat", "dog"])
FOUR = datasets.List(datasets.Value("float64"))
# In an image 40 wide and 20 high.
CORNERS = [[[20, 10, 36, 18], [2, 4, 10, 8]], [], [[24, 2, 38, 12]]]
XYWH = [[[20, 10, 16, 8], [2, 4, 8, 4]], [], [[24, 2, 14, 10]]]
LABELS = [[0, 1], [], [1]]


def photos(boxes=XYWH, labels=LABELS, *, as_records=False, classes=CLASSES, **more):
    objects = [{"bbox": some, "category": own} for some, own in zip(boxes, labels, strict=True)]
    kind = {"bbox": datasets.List(FOUR), "category": datasets.List(classes)}
    if as_records:
        objects = [[dict(zip(one, pair, strict=True)) for pair in zip(*one.values(), strict=True)] for one in objects]
        kind = datasets.List({"bbox": FOUR, "category": classes})
    images = [Image.new("RGB", (40, 20), (80 * at, 9, 200)) for at in range(3)]
    features = datasets.Features(image=datasets.Image(), objects=kind, **dict.fromkeys(more, datasets.Value("int64")))
    return datasets.Dataset.from_dict({"image": images, "objects": objects, **more}, features)


def detected(source, **settings):
    return open_data(DataSpec(source=source, **settings), seed=0, class_names=MODEL, detects=ObjectClasses(0, 3))


def assert_annotated(data):
    for row, labels in enumerate([[2, 1], [], [1]]):
        np.testing.assert_allclose(data.annotations[row].boxes.corners, np.reshape(CORNERS[row], (-1, 4)))
        assert data.annotations[row].boxes.labels.tolist() == labels


@pytest.mark.parametrize("as_records", [False, True])
def test_boxes_are_read_live_and_from_parquet_and_their_classes_matched_by_name(tmp_path, as_records):
    dataset = photos(as_records=as_records)
    pq.write_table(dataset.with_format("arrow")[:], tmp_path / "set.parquet")
    for source in (dataset, tmp_path / "set.parquet"):
        assert_annotated(detected(source, box_format="xywh"))


def test_other_conventions_names_and_stated_sizes_give_the_same_boxes():
    fractions = [(np.reshape(some, (-1, 4)) / [40, 20, 40, 20]).tolist() for some in CORNERS]
    assert_annotated(detected(photos(fractions), box_format="normalized_xyxy"))
    named = photos(CORNERS, [["cat", "dog"], [], ["dog"]], classes=datasets.Value("string"))
    assert_annotated(detected(named, box_format="xyxy"))
    doubled = photos([(2 * np.array(some)).tolist() for some in XYWH], width=[80] * 3, height=[40] * 3)
    assert_annotated(detected(doubled, box_format="xywh"))


def test_the_convention_is_never_guessed_and_a_wrong_one_is_noticed():
    with pytest.raises(InputError, match="give --box-format"):
        detected(photos())
    with pytest.raises(InputError, match="give --box-format"):
        detected(photos(label=[0, 1, 0]))
    (said,) = (one for one in detected(photos(CORNERS), box_format="xywh").findings if one.code == "box_format")
    assert "--box-format xyxy" in said.message


def test_a_classifier_reads_the_labels_beside_the_boxes():
    data = open_data(DataSpec(source=photos(label=[0, 1, 0])), seed=0, class_names=None)
    assert data.labels[np.argsort(data.rows)].tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("boxes", "labels", "message"),
    [
        ([[1, 2, 3]], [0], "four numbers"),
        ([[1, 2, 3, None]], [0], "missing or infinite"),
        ([[1, 2, 3, 4]], [0, 1], "one for each box"),
        (None, [], "four numbers"),
    ],
)
def test_a_faulty_row_is_named(boxes, labels, message):
    with pytest.raises(InputError, match=f'row 1 of "objects".*{message}'):
        detected(photos([XYWH[0], boxes, XYWH[2]], [LABELS[0], labels, LABELS[2]]), box_format="xywh")
