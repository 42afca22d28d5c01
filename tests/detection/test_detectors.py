import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torchvision import models

import stressmark
from stressmark import InputError
from stressmark.core.boxes import Boxes, overlaps
from stressmark.models.detection import detecting
from stressmark.models.detection.detector import odds_of_softmax
from stressmark.models.loading import load_model
from stressmark.models.spec import ModelSpec
from stressmark.models.zoo.rcnn import fusion_rcnn
from stressmark.models.zoo.yolo import yolov3
from tests.detection.cells import OpenCells, scene

CPU, IMAGE = torch.device("cpu"), torch.rand(3, 70, 90, generator=torch.Generator().manual_seed(0))
SMALL = {"num_classes": 4, "weights_backbone": None}
BUILDERS = {
    "fasterrcnn_mobilenet_v3_large_320_fpn": SMALL
    | {"min_size": 96, "box_score_thresh": 0.0, "rpn_post_nms_top_n_test": 20},
    "retinanet_resnet50_fpn": SMALL | {"min_size": 64, "score_thresh": 0.0},
    "fcos_resnet50_fpn": SMALL | {"min_size": 64, "score_thresh": 0.0},
    "ssdlite320_mobilenet_v3_large": SMALL,
}


def assert_candidates_hold_the_best_detection(model, image):
    with model.in_use(CPU):
        (found,), (weighed,) = model.detector.detect([image]), model.detector.candidates([image], [torch.zeros(0, 4)])
        assert detecting.slope(model.detector, image)[1].any()
    best, sides = found[found.scores.argsort()[-1:]], [image.shape[2], image.shape[1]] * 2
    alike = np.isclose(weighed.odds[:, best.labels[0]].sigmoid().numpy(), best.scores[0], atol=1e-5)
    assert np.abs(best.corners.clip(0, sides) - weighed.corners.numpy().clip(0, sides)[alike]).max(1).min() < 0.01


@pytest.mark.parametrize("name", BUILDERS)
def test_torchvisions_candidates_are_what_the_module_detects_and_its_loss_disturbs_nothing(name):
    torch.manual_seed(0)
    module = models.get_model(name, **BUILDERS[name])
    # A few passes give batch norm statistics, without which every score is the same.
    for _ in range(25 if "mobilenet" in name else 0):
        module.backbone(torch.rand(2, 3, 64, 64))
    model = load_model(ModelSpec(source=module.eval()))
    assert model.detects.count == 4
    assert_candidates_hold_the_best_detection(model, IMAGE)
    state = {key: one.clone() for key, one in module.state_dict().items()}
    assert detecting.has_loss(model.detector, IMAGE)
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["fasterrcnn_mobilenet_v3_large_320_fpn", "ssdlite320_mobilenet_v3_large"])
def test_a_hub_detector_takes_its_classes_from_the_weights(name, tmp_path):
    save_file(models.get_model(name, **SMALL).state_dict(), tmp_path / "w.safetensors")
    model = load_model(ModelSpec(source=f"torchvision:{name}", weights=tmp_path / "w.safetensors"))
    assert (model.detects.first, model.detects.count, model.class_names) == (1, 4, None)


def test_log_odds_keep_their_gradient_at_certainty():
    logits = torch.tensor([[60.0, 0, 1], [0.3, 0.1, -1]], requires_grad=True)
    odds = odds_of_softmax(logits)
    torch.testing.assert_close(odds[1], logits[1].softmax(0).logit())
    assert torch.autograd.grad(odds[0, 0], logits)[0][0].tolist() == pytest.approx([1, -0.268941, -0.731059], abs=1e-5)


def test_yolov3_has_darknets_layers():
    with torch.device("meta"):
        module = yolov3(80)
    names = module.state_dict()
    assert sum(one.numel() for one in module.parameters()) == 61_949_149
    assert (sum(name.endswith("weight") and ".conv_" in name for name in names), len(module.module_list)) == (75, 107)
    assert [tuple(names[f"module_list.{at}.conv_{at}.weight"].shape[:2]) for at in (81, 87, 105)] == [
        (255, 1024),
        (256, 768),
        (255, 256),
    ]


def test_yolov3_detects_in_the_images_own_pixels():
    model = load_model(ModelSpec(source="builtin:yolov3", args={"size": 64}))
    with model.in_use(CPU):
        (weighed,) = model.detector.candidates([IMAGE], [torch.zeros(0, 4)])
    centres = (weighed.corners[:, :2] + weighed.corners[:, 2:]) / 2
    assert (len(centres), 80 < centres[:, 0].max() < 90) == (3 * (4 + 16 + 64), True)


@pytest.mark.parametrize(("fusion", "layer"), [("naive", "net.bias"), ("robust", "gating_network.pool.2.bias")])
def test_a_fusion_detector_sees_both_modalities(fusion, layer):
    torch.manual_seed(0)
    module, image = fusion_rcnn(3, fusion, "resnet18", 64).eval(), torch.rand(6, 64, 64)
    assert {
        f"backbone.fusion_net.{layer}",
        "backbone.feature_nets.depth.body.conv1.weight",
    } <= module.state_dict().keys()
    with (model := load_model(ModelSpec(source=module))).in_use(CPU):
        assert detecting.slope(model.detector, image)[1].view(6, -1).any(1).all()


def test_detr_gives_what_its_own_pipeline_does_and_falls_to_an_attack(real_data):
    transformers, name = pytest.importorskip("transformers"), "facebook/detr-resnet-50"
    try:
        model = load_model(ModelSpec(source=f"hf:{name}", input_size=160))
    except InputError as error:
        pytest.skip(f"needs {name}: {error}")
    photo = Image.open(real_data / "coco/val2017/000000443303.jpg").convert("RGB")
    image, processor = (
        torch.from_numpy(np.array(photo)).permute(2, 0, 1) / 255,
        transformers.AutoImageProcessor.from_pretrained(name),
    )
    with model.in_use(CPU):
        ready = processor(images=photo, size={"shortest_edge": 160, "longest_edge": 1333}, return_tensors="pt")
        (theirs,) = processor.post_process_object_detection(model.classifier.module(**ready), 0.9, [photo.size[::-1]])
        (ours,) = model.detector.detect([image])
    assert overlaps(theirs["boxes"].double().numpy(), ours.corners).max(1).min() > 0.95
    assert model.class_names.name(int(ours.labels[ours.scores.argmax()])) == "cat"
    assert_candidates_hold_the_best_detection(model, image)
    assert detecting.has_loss(model.detector, image)
    entry = stressmark.attack(
        f"hf:{name}", real_data / "coco", size=128, limit=1, eps="8/255", steps=5, quiet=True
    ).evaluation()
    assert entry.model["spec"]["input_size"] == 128
    assert entry.metrics["adversarial_map_50"].value < entry.metrics["control_map_50"].value / 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda found: found[0], "a list with a dict for each image"),
        (lambda found: [found[0] | {"scores": 9 * found[0]["scores"]}], "from 0 to 1"),
        (lambda found: [found[0] | {"boxes": found[0]["boxes"] / 64}], "shares of the image"),
    ],
)
def test_outputs_in_another_convention_are_named(change, message):
    found = Boxes.of([[0, 0, 16, 16]] * 3, [0] * 3)
    fixed = [{"boxes": found.corners, "labels": found.labels, "scores": found.scores}]
    with pytest.raises(InputError, match=message):
        stressmark.attack(lambda images: change(fixed), [scene([0.9])], outputs="boxes", eps=0.1, quiet=True)


def test_a_detector_is_observed_on_an_image_in_which_it_finds_something():
    def wavering(batch):
        count = int(batch.any())
        box, label = torch.tensor([[5.0, 5, 30, 30]])[:count], torch.ones(count, dtype=torch.long)
        return [{"boxes": box, "labels": label, "scores": torch.rand(count)}]

    detector = load_model(ModelSpec(source=wavering, outputs="boxes")).detector
    assert detecting.observe(detector, [IMAGE * 0, IMAGE]).random


def test_a_detector_whose_boxes_alone_waver_is_random():
    def wavering(batch):
        box = torch.tensor([[5.0, 5, 30, 30]]) + torch.rand(4)
        return [{"boxes": box, "labels": torch.tensor([1]), "scores": torch.ones(1)}]

    assert detecting.observe(load_model(ModelSpec(source=wavering, outputs="boxes")).detector, [IMAGE]).random


@pytest.mark.parametrize("probe", [detecting.has_candidates, detecting.has_loss])
def test_want_of_memory_does_not_pass_for_want_of_a_gradient(probe, monkeypatch):
    def failing(error):
        def fail(*_):
            raise error

        for name in ("candidates", "loss"):
            monkeypatch.setattr(type(detector), name, fail)

    detector = load_model(ModelSpec(source=OpenCells().eval())).detector
    failing(RuntimeError("no such layer"))
    assert not probe(detector, IMAGE)
    failing(torch.OutOfMemoryError())
    with pytest.raises(torch.OutOfMemoryError):
        probe(detector, IMAGE)
