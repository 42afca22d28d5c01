import shutil

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from safetensors.torch import save_file
from torch.testing import assert_close

from stressmark.core.errors import InputError
from stressmark.models.hubs.labels import from_labels
from stressmark.models.spec import ModelSpec

SIZES = [(32, 32), (75, 120), (341, 300)]
LABELS = {0: "cat", 1: "dog", 2: "bird"}


def noise(height, width):
    """Black and white noise, on which a wrong kernel, offset or clamp shows most."""
    return np.random.default_rng(0).integers(0, 2, (height, width, 3), dtype=np.uint8) * 255


def as_batch(pixels):
    return torch.from_numpy(pixels).permute(2, 0, 1)[None].contiguous() / 255


def assert_preprocesses_like(model, transform):
    ours = model.classifier.preprocessing
    for size in SIZES:
        found = ours(as_batch(noise(*size)))
        grey_levels = (found[0] - transform(Image.fromarray(noise(*size)))) * ours.std.view(-1, 1, 1) * 255
        assert grey_levels.abs().max() < 1.3
        assert found.is_contiguous()


def save(net, folder):
    save_file(net.state_dict(), folder / "w.safetensors")
    return folder / "w.safetensors"


@pytest.mark.parametrize("overlay", [{}, {"crop_mode": "squash", "interpolation": "bilinear", "crop_pct": 0.9}])
def test_timm_with_local_weights(load, scores, tmp_path, overlay):
    args = {"pretrained_cfg_overlay": overlay}
    net = timm.create_model("test_resnet", num_classes=7, **args).eval()
    model = load("timm:test_resnet", weights=save(net, tmp_path), args=args)
    assert_preprocesses_like(model, timm.data.create_transform(**timm.data.resolve_model_data_config(net)))
    grey = torch.rand(2, 1, 20, 20, requires_grad=True)
    found = scores(model, grey)
    assert_close(found, net(model.classifier.preprocessing(grey.repeat(1, 3, 1, 1))))
    assert torch.autograd.grad(found.sum(), grey)[0].abs().sum() > 0
    assert (model.class_names, model.reusable) == (None, True)


def test_a_given_mean_replaces_the_hubs_own(load, scores, tmp_path):
    model = load("timm:test_resnet", weights=save(timm.create_model("test_resnet"), tmp_path), mean=0.25, std=0.125)
    white = torch.ones(1, 3, 50, 50, requires_grad=True)
    found = model.classifier.preprocessing(white)
    assert_close(found, torch.full_like(found, 6.0))
    assert_close(torch.autograd.grad(found.mean(), white)[0].sum(), torch.tensor(8.0))
    assert "normalisation_replaced" in [finding.code for finding in model.findings]
    assert model.class_names.aliases[0] == ("tench", "Tinca tinca", "tench, Tinca tinca", "n01440764")
    for batch, message in ((torch.rand(2, 4), "takes images of 3 channels"), (white * 255, r"in \[0, 1\]")):
        with pytest.raises(InputError, match=message):
            scores(model, batch.detach())


@pytest.mark.parametrize(("name", "classes"), [("squeezenet1_1", 1000), ("shufflenet_v2_x0_5", 4)])
def test_torchvision_with_local_weights(load, scores, tmp_path, name, classes):
    net = torchvision.models.get_model(name, num_classes=classes).eval()
    model = load(f"torchvision:{name}", weights=save(net, tmp_path))
    assert_preprocesses_like(model, torchvision.models.get_model_weights(name).DEFAULT.transforms())
    x = as_batch(noise(40, 40))
    assert_close(scores(model, x), net(model.classifier.preprocessing(x)))
    assert model.reusable
    assert model.class_names is None if classes == 4 else "n02012849" in model.class_names.aliases[134]


def test_imagenets_ids_go_only_to_labels_in_imagenets_order():
    labels = list(torchvision.models.ResNet18_Weights.DEFAULT.meta["categories"])
    labels[0], labels[1] = labels[1], labels[0]
    assert from_labels(labels).aliases[0] == ("goldfish",)


def tiny_resnet(kind=transformers.ResNetForImageClassification, labels=LABELS):
    return kind(transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], id2label=labels)).eval()


def hf_folder(folder, net, processor=None):
    net.save_pretrained(folder)
    (processor or transformers.ViTImageProcessor(size={"height": 16, "width": 16})).save_pretrained(folder)
    return f"hf:{folder}"


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {"size": {"height": 24, "width": 40}}),
        ("ViT", {"do_resize": False, "do_normalize": False, "do_rescale": False}),
        ("ConvNext", {"size": {"shortest_edge": 30}, "crop_pct": 0.8}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("Bit", {"size": {"shortest_edge": 35}, "crop_size": {"height": 32, "width": 28}}),
        ("Bit", {"size": {"shortest_edge": 25}, "crop_size": {"height": 32, "width": 32}}),
    ],
)
def test_a_hugging_face_folder_keeps_its_processor(load, scores, tmp_path, capsys, kind, settings):
    net, processor = tiny_resnet(), getattr(transformers, f"{kind}ImageProcessor")(**settings)
    model = load(hf_folder(tmp_path, net, processor))
    assert_preprocesses_like(model, lambda image: processor(image, return_tensors="pt")["pixel_values"][0])
    x = as_batch(noise(40, 40))
    assert_close(scores(model, x), net(model.classifier.preprocessing(x)).logits)
    assert model.class_names.aliases == (("cat",), ("dog",), ("bird",))
    assert capsys.readouterr().out == ""


def test_a_hugging_face_hash_does_not_depend_on_the_folder(load, tmp_path):
    model = load(hf_folder(tmp_path / "a", tiny_resnet()))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert model.reusable
    assert load(f"hf:{tmp_path / 'b'}").hash == model.hash


def test_hugging_face_with_other_weights(load, scores, tmp_path):
    source, tuned = hf_folder(tmp_path / "a", tiny_resnet()), tiny_resnet(labels=dict(enumerate("vwxyz")))
    model, x = load(source, weights=save(tuned, tmp_path)), torch.rand(2, 3, 16, 16)
    assert_close(scores(model, x), tuned(2 * x - 1).logits)
    assert model.class_names is None
    with pytest.raises(InputError, match="Missing from the file: classifier"):
        load(source, weights=save(tuned.resnet, tmp_path))


def test_hugging_face_models_that_would_give_wrong_figures_are_refused(load, tmp_path):
    with pytest.raises(InputError, match="no trained classification head"):
        load(hf_folder(tmp_path / "a", tiny_resnet(transformers.ResNetModel)))
    with pytest.raises(InputError, match="does more than resize"):
        load(hf_folder(tmp_path / "b", tiny_resnet(), transformers.MobileViTImageProcessor()))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("timm:resnett18", 'Did you mean "resnet18"'),
        ("torchvision:resnett18", 'Did you mean "resnet18"'),
        ("torchvision:resnet18.imagenet1k_v9", 'Did you mean "IMAGENET1K_V1"'),
        ("hf:./absent", "does not exist"),
        ("hf:", "names no model"),
    ],
)
def test_a_wrong_name_is_refused(load, source, message):
    with pytest.raises(InputError, match=message):
        load(source)


@pytest.mark.parametrize(
    ("source", "photos", "least"),
    [("timm:resnet18.a1_in1k", 40, 33), ("hf:microsoft/resnet-50", 6, 5), ("hf:google/vit-base-patch16-224", 3, 2)],
)
def test_real_hub_models_recognise_real_photos(load, calibrated, real_data, source, photos, least):
    try:
        model = load(source)
    except InputError as error:
        if not isinstance(error.__cause__, OSError):
            raise
        pytest.skip(f"the hub cannot be reached: {error}")
    files = sorted((real_data / "imagenet-compatible" / "val").glob("*/*.jpg"))[:: 240 // photos]
    x = torch.cat([as_batch(np.array(Image.open(file).convert("RGB"))) for file in files])
    with calibrated(model, x[:1]) as classifier:
        predicted = classifier(x).argmax(1).tolist()
    hits = [file.parent.name in model.class_names.aliases[label] for file, label in zip(files, predicted, strict=True)]
    assert sum(hits) >= least
    assert model.reusable


def test_a_hugging_face_folder_is_relative_to_the_plan(tmp_path):
    (tmp_path / "tuned").mkdir()
    for given, resolved in (("hf:tuned", f"hf:{tmp_path / 'tuned'}"), ("hf:owner/name", "hf:owner/name")):
        assert ModelSpec.model_validate({"source": given}, context={"folder": tmp_path}).source == resolved
