import json
import mmap
import os
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import stressmark
from stressmark import InputError
from stressmark.api.corrupting import corruption_plan, saving_plan
from stressmark.api.corrupting import write_set as write_corrupted
from stressmark.core.corruption_names import ALL, COMMON, group_of
from stressmark.data.array_files import open_npy
from stressmark.store.folder import RunFolder
from tests.corruption.helpers import Reader, clean_set, corrupt, pictures, textured, write_set
from tests.exact import column, findings, images_for, small_cnn, value

HUB_MODEL = "timm:test_resnet"
WNIDS = ["n01443537", "n01629819", "n02085620"]


@pytest.fixture
def arrays(tmp_path):
    return write_set(tmp_path / "CIFAR-10-C", lambda name, severity: 2 * severity)


def write_folders(root, grouped=False, side=8):
    """Write ImageNet-C's layout, in which `Reader` gets one of six images wrong from severity 4."""
    for name in COMMON:
        for severity in range(1, 6):
            for label, wnid in enumerate(WNIDS):
                folder = root / (group_of(name) if grouped else "") / name / str(severity) / wnid
                folder.mkdir(parents=True)
                for number, picture in enumerate(pictures([label, 0 if (label, severity) > (2, 3) else label], side)):
                    Image.fromarray(picture).save(folder / f"val_{number}.JPEG", "jpeg")
    return root


def save(data, to, **settings):
    return stressmark.save_corrupted(data, to, quiet=True, **settings)


def test_a_limit_takes_the_same_images_at_each_severity(arrays):
    run = corrupt(Reader(), arrays, limit=7)
    rows, labels = np.array(column(run, "index")), np.array(column(run, "label"))
    assert len(rows) == 7
    for severity in range(1, 6):
        assert (column(run, f"fog_{severity}") != labels).tolist() == (rows < 2 * severity).tolist()
    assert "--clean-data" in run.metrics["clean_accuracy"].reason


@pytest.mark.parametrize("grouped", [False, True])
def test_folders_are_read_with_classes_in_sorted_order(tmp_path, grouped):
    run = corrupt(Reader(3), write_folders(tmp_path, grouped))
    assert (value(run, "mce"), column(run, "label")) == (pytest.approx(2 / 30), [0, 0, 1, 1, 2, 2])


def test_a_models_own_class_order_comes_before_the_sorted_one(tmp_path):
    run = corrupt(Reader(4), write_folders(tmp_path), class_names=["n00000001", *WNIDS], corruptions="fog")
    assert column(run, "label") == [1, 1, 2, 2, 3, 3]


def cut(file):
    file.write_bytes(file.read_bytes()[:-100])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "fog.npy").unlink(), r"fog\.npy is missing"),
        (lambda folder: (folder / "labels.npy").unlink(), r"labels\.npy is missing"),
        (lambda folder: cut(folder / "snow.npy"), r"snow\.npy: the file is cut off"),
        (lambda folder: cut(folder / "gaussian_noise.npy"), r"gaussian_noise\.npy: the file is cut off"),
        (lambda folder: (folder / "snow.npy").write_bytes(b""), r"snow\.npy"),
        (lambda folder: np.save(folder / "labels.npy", np.arange(20) % 10), r"labels\.npy has 20 labels"),
        (lambda folder: np.save(folder / "labels.npy", np.arange(100) // 10), r"labels\.npy: the labels differ"),
        (lambda folder: np.save(folder / "fog.npy", pictures([0] * 95)), r"fog\.npy has 95 images"),
        (lambda folder: np.save(folder / "fog.npy", pictures([0] * 100, side=6)), r"fog\.npy holds"),
        (
            lambda folder: np.save(folder / "labels.npy", np.tile(np.arange(20) * 5, 5)),
            "label 95, but the model has 10 classes",
        ),
    ],
)
def test_a_damaged_set_is_refused_before_any_work(arrays, damage, message):
    damage(arrays)
    with pytest.raises(InputError, match=message):
        corrupt(Reader(), arrays, limit=3, out=arrays.parent / "run")
    assert not (arrays.parent / "run").exists()


def refuse_maps(*given, **named):
    raise OSError("No such device")


@pytest.mark.parametrize("can_map", [True, False])
def test_a_mapped_array_reads_as_numpy_does_in_any_order_and_notices_a_later_cut(tmp_path, monkeypatch, can_map):
    images = np.random.default_rng(0).integers(256, size=(900, 32, 32, 3), dtype=np.uint8)
    np.save(file := tmp_path / "fog.npy", images)
    if not can_map:
        monkeypatch.setattr(mmap, "mmap", refuse_maps)
    array = open_npy(file, mapped=True)
    for row in (*range(900), *np.random.default_rng(1).permutation(900).tolist(), 899):
        assert np.array_equal(array.item(row).values, images[row])
    assert np.array_equal(array.whole(), images)
    os.truncate(file, 5000)
    with pytest.raises(InputError, match=r"fog\.npy: the file is cut off"):
        array.item(899)


def test_a_damaged_file_that_is_not_asked_for_does_no_harm(arrays):
    cut(arrays / "gaussian_noise.npy")
    assert value(corrupt(Reader(), arrays, corruptions="fog"), "mce") == pytest.approx(0.3)


@pytest.mark.parametrize(
    "lost", ["frost", "frost/3", "frost/3/n01629819/val_1.JPEG", "gaussian_noise/1/n01629819/val_1.JPEG"]
)
def test_what_is_missing_from_a_set_of_folders_is_named(tmp_path, lost):
    path = write_folders(tmp_path) / lost
    (shutil.rmtree if path.is_dir() else type(path).unlink)(path)
    with pytest.raises(InputError, match=f"{lost} is missing"):
        corrupt(Reader(3), tmp_path)


def test_a_changed_image_is_scored_again_and_the_rest_is_reused(arrays, tmp_path):
    first = corrupt(Reader(), arrays, out=tmp_path / "run")
    assert corrupt(Reader(), arrays, out=tmp_path / "run").evaluations[0].reused
    images = np.load(arrays / "fog.npy")
    images[99] = 0
    np.save(arrays / "fog.npy", images)
    again = corrupt(Reader(), arrays, out=tmp_path / "run")
    assert value(again, "mce") == pytest.approx(value(first, "mce") + 1 / 1500)
    assert 100 <= again.evaluations[0].cost.forward < 200
    assert again.evaluations[0].data["hash"] != first.evaluations[0].data["hash"]


def test_class_folders_that_are_named_after_weather_are_clean_data(tmp_path):
    for name in ("fog", "snow"):
        (tmp_path / name).mkdir()
        Image.fromarray(pictures([1])[0]).save(tmp_path / name / "1.png")
    run = corrupt(Reader(2), tmp_path, class_names=["fog", "snow"], corruptions="contrast")
    assert (run.evaluations[0].details["images"]["source"], value(run, "mce")) == ("generated", 0.5)


def test_an_attack_on_a_corrupted_set_is_refused(arrays):
    with pytest.raises(InputError, match="is a corrupted test set"):
        stressmark.attack(Reader(), arrays, eps=0.1)


def test_a_saved_set_gives_the_figures_of_generating_and_is_not_called_published(tmp_path):
    model = small_cnn()
    data = images_for(model)
    folder = save(data, tmp_path / "set", limit=10, seed=3)
    assert sorted(file.stem for file in folder.glob("*.npy")) == sorted([*ALL, "labels"])
    direct, stored = corrupt(model, data, limit=10, seed=3), corrupt(model, folder, clean_data=data)
    assert direct.samples().drop_columns(["index", "id", "digest"]) == stored.samples().drop_columns(
        ["index", "id", "digest"]
    )
    assert {"generated_images", "generated_frost"} <= findings(stored).keys()
    assert "clean_data_differs" not in findings(stored)


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.transpose(0, 2, 3, 1),
        lambda x: x[:, 0],
        lambda x: x[:, :1].transpose(0, 2, 3, 1),
        lambda x: x.astype(np.float32) / 255,
        lambda x: x.transpose(0, 2, 3, 1) / 255,
    ],
)
def test_saved_images_keep_their_shape_type_and_order(tmp_path, form):
    images = form(textured(4, 28, 20).numpy())
    folder = save((images, np.arange(4)), tmp_path, corruptions="contrast")
    saved, scale = np.load(folder / "contrast.npy"), 1 if images.dtype == np.uint8 else 255
    assert (saved.shape, saved.dtype) == ((20, *images.shape[1:]), images.dtype)
    assert np.load(folder / "labels.npy").tolist() == [0, 1, 2, 3] * 5
    sides = tuple(axis for axis, length in enumerate(images.shape) if length >= 20)
    mean = images.mean(sides, keepdims=True)
    assert np.abs(saved[8:12] - (mean + 0.4 * (images - mean))).max() * scale <= 1.001


def test_saving_replaces_an_earlier_save_and_nothing_else(tmp_path):
    save(clean_set(0), tmp_path, corruptions="fog")
    save(clean_set(0), tmp_path, corruptions="snow")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["labels.npy", "snow.npy", "stressmark.json"]
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"holds other files \(notes.txt\)"):
        save(clean_set(0), tmp_path)


def test_alexnet_is_no_like_baseline_for_a_home_made_set(tmp_path):
    run = corrupt(Reader(1000), write_folders(tmp_path, side=224), corruptions="fog", severities=1)
    assert "AlexNet" in findings(run)["baseline_differs"].message


def test_a_saved_set_and_its_generated_images_are_each_others_baseline(tmp_path):
    model, settings = small_cnn(), {"corruptions": "snow"}
    data = images_for(model)
    folder = save(data, tmp_path / "set", limit=10, **settings)
    corrupt(model, data, limit=10, out=tmp_path / "generated", **settings)
    stored = corrupt(model, folder, baseline=tmp_path / "generated", out=tmp_path / "stored", **settings)
    runs = [stored, *(corrupt(model, data, limit=n, baseline=stored.folder, **settings) for n in (10, 9))]
    assert ["baseline_differs" in findings(run) for run in runs] == [False, False, True]


@pytest.mark.parametrize("name", ["contrast", "fog"])
@pytest.mark.parametrize("recorded", [True, False])
def test_clean_data_must_be_the_originals_and_not_only_have_their_labels(tmp_path, name, recorded):
    images, others, labels = textured(20, 32, 32).numpy(), textured(20, 32, 32, seed=1).numpy(), np.arange(20) % 10
    folder = save((images, labels), tmp_path, corruptions=name)
    if not recorded:
        (folder / "stressmark.json").unlink()
    for clean, differs in ((images / 255, False), (others, True), (np.roll(images, 10, 0), True)):
        run = corrupt(Reader(), folder, clean_data=(clean, labels), corruptions=name, severities=1)
        assert ("clean_data_differs" in findings(run), "flip_rate" not in run.metrics) == (differs, differs)


def test_flat_pictures_are_no_proof_of_being_the_originals(tmp_path):
    images, labels = textured(20, 32, 32).numpy(), np.arange(20) % 10
    folder = save((images, labels), tmp_path, corruptions="fog")
    run = corrupt(Reader(), folder, clean_data=(np.full_like(images, 90), labels), corruptions="fog", severities=1)
    assert "clean_data_differs" in findings(run)


def test_large_images_are_warned_of_on_saving_and_on_reading(tmp_path, capsys):
    folder = save((textured(1, 320, 320).numpy(), [0]), tmp_path, corruptions="contrast")
    assert "--size 224" in capsys.readouterr().err
    assert "large_images" in findings(corrupt(Reader(), folder, corruptions="contrast"))


def test_with_a_hub_model_the_images_are_saved_as_it_is_shown_them(tmp_path):
    network = pytest.importorskip("timm").create_model(HUB_MODEL.removeprefix("timm:"))
    torch.save(network.state_dict(), weights := tmp_path / "weights.pt")
    data, settings = (textured(2, 400, 500).numpy(), [0, 1]), {"corruptions": "gaussian_noise", "weights": weights}
    plan = corruption_plan(HUB_MODEL, data, settings, trust_pickle=False)
    folder = write_corrupted(saving_plan(data, settings), tmp_path / "set", quiet=True, evaluated=plan)
    runs = [corrupt(HUB_MODEL, one, keep_examples="all", **settings) for one in (data, folder)]
    shown = [
        {
            one.index: np.stack(one.changed)
            for one in RunFolder(run.folder).read_examples(run.evaluations[0])
            if len(one.changed)
        }
        for run in runs
    ]
    assert shown[1][0].shape == (5, 3, 160, 160)
    np.testing.assert_array_equal(shown[0][1], shown[1][1])


def test_a_part_of_a_corrupted_set_is_not_corrupted_again_in_silence(arrays):
    run = corrupt(Reader(), arrays / "fog.npy", labels=arrays / "labels.npy", corruptions="contrast")
    assert "corrupted_twice" in findings(run)


def test_a_save_that_was_cut_short_is_not_read(tmp_path):
    record = save(clean_set(0), tmp_path, corruptions="fog") / "stressmark.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"complete": False}))
    with pytest.raises(InputError, match="cut short"):
        corrupt(Reader(), tmp_path, corruptions="fog")
