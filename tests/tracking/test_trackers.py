import numpy as np
import pytest
import torch
from torch import nn

import stressmark
from benchmarks.tracker_training import TrackerTrainer, surroundings
from stressmark.core.errors import InputError
from stressmark.evaluations.subject import Hardware, Setup, Subject
from stressmark.models.loading import load_model
from stressmark.models.spec import ModelSpec
from stressmark.models.tracking.crops import crop, in_frame
from stressmark.models.zoo.goturn import UNMOVED, Goturn, SmallGoturn
from stressmark.training.recipe import Recipe
from tests.tracking.layouts import moving_squares, write_otb

PHOTOS, TRUTH = moving_squares()
FRAMES = torch.from_numpy(np.stack(PHOTOS)).permute(0, 3, 1, 2) / 255
PATH = torch.from_numpy(TRUTH.path()).float()


class Centroid(nn.Module):
    """Moves the box as far as the bright pixels have moved."""

    def forward(self, previous, current, boxes):
        before, after = ((one[:, 0] - 0.5).relu().sum(1) for one in (previous, current))
        places = torch.arange(before.shape[1]).to(before)
        move = after @ places / after.sum(1) - before @ places / before.sum(1)
        return boxes + move[:, None] * boxes.new_tensor([1, 0, 1, 0])


class Brightest:
    def init(self, frame, box):
        self.sides = box[2:]

    def update(self, frame):
        down, across = np.nonzero(frame[..., 0] == 255)
        return (True, (across.min(), down.min(), *self.sides)) if len(down) else (False, (0, 0, 0, 0))


def subject_of(source, **keys):
    setup = Setup([FRAMES[0].numpy()], 0, 1, Hardware(torch.device("cpu"), 1))
    return Subject(load_model(ModelSpec(source=source, **keys)), setup)


@pytest.mark.parametrize(
    ("source", "keys", "differentiable"),
    [
        (Centroid(), {}, True),
        (lambda a, b, c: Centroid()(a, b, c), {"outputs": "track"}, True),
        (Brightest(), {}, False),
        (Brightest, {}, False),
        (f"{__file__}:Brightest", {}, False),
    ],
    ids=["module", "function", "object", "class", "file"],
)
def test_a_users_tracker_follows_and_goes_on_after_a_frame_without_a_box(source, keys, differentiable):
    subject = subject_of(source, **keys)
    assert (subject.behaviour.differentiable, subject.behaviour.random) == (differentiable, False)
    frames, expected = FRAMES.clone(), TRUTH.path()
    frames[2], expected[2] = 0, np.nan
    with subject.in_use():
        np.testing.assert_allclose(subject.model.tracker.follow(iter(frames), PATH[0]), expected, atol=1e-4)
        torch.testing.assert_close(subject.model.tracker.step(FRAMES[:-1], FRAMES[1:], PATH[:-1]), PATH[1:])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda previous, current, boxes: boxes[0], r"shape \(4,\) for 1 boxes"),
        (lambda previous, current, boxes: boxes / 64, "shares of the frame"),
        (lambda previous, current, boxes: torch.cat([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], 1), "width, height"),
        (nn.Flatten(), "The tracker failed"),
    ],
)
def test_a_tracker_with_another_convention_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        subject_of(source, outputs="track")


def test_the_crop_is_twice_the_box_and_black_outside_the_frame():
    box = torch.tensor([[2.0, 4, 10, 12]])
    found = crop(FRAMES[:1], box, 16)
    torch.testing.assert_close(found[..., 2:], FRAMES[:1, :, :16, :14], atol=1e-5, rtol=0)
    assert found[..., :2].max() < 1e-5
    torch.testing.assert_close(in_frame(torch.tensor([UNMOVED]), box, FRAMES[:1]), box)
    assert in_frame(torch.tensor([[9.0, 9, 8, 8]]), box, FRAMES[:1]).tolist() == [[63, 47, 64, 48]]


def test_the_zoos_gradient_passes_through_the_crop_to_both_frames_and_the_box():
    subject = subject_of("builtin:small_goturn")
    assert subject.behaviour.differentiable
    module = subject.model.tracker.module.double().eval()
    given = [one.double().requires_grad_() for one in (FRAMES[:1], FRAMES[1:2], PATH[:1] + 0.37)]
    assert all(one.any() for one in torch.autograd.grad(module(*given).sum(), given))
    assert torch.autograd.gradcheck(lambda boxes: module(*given[:2], boxes), given[2:])


def test_goturn_has_the_published_names_and_shapes():
    with torch.device("meta"):
        model = Goturn()
        assert model.locate(*torch.zeros(2, 3, 3, 224, 224)).shape == (3, 4)
    layers = [*(f"convnet.0.{at}" for at in (0, 3, 6, 8, 10)), *(f"classifier.{at}" for at in (0, 3, 6, 9))]
    assert list(model.state_dict()) == [f"{layer}.{part}" for layer in layers for part in ("weight", "bias")]
    assert sum(one.numel() for one in model.convnet.parameters()) == 2_469_696


def test_training_lowers_the_loss_of_the_small_tracker():
    torch.manual_seed(0)
    examples = surroundings(zip(FRAMES, PATH[:, None].expand(-1, 4, -1), strict=True), SmallGoturn.side)
    trainer = TrackerTrainer(SmallGoturn(), examples, Recipe(epochs=20, batch_size=16))
    for _ in range(20):
        trainer.run_epoch()
    losses = [one.loss for one in trainer.history]
    assert sum(losses[-4:]) < 0.7 * sum(losses[:4])


def test_an_evaluation_of_images_is_refused_videos(tmp_path):
    with pytest.raises(InputError, match="not for tracking"):
        stressmark.corrupt(Centroid(), write_otb(tmp_path / "data", PHOTOS, TRUTH), out=tmp_path / "run")
