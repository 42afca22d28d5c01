import io

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import stressmark
from stressmark import InputError
from stressmark.attacks.tracking.reel import Reel
from stressmark.core.boxes import Boxes
from stressmark.core.intervals import rate
from stressmark.core.tracks import Tracks
from stressmark.evaluations.evasion.tracking.doubts import doubts
from tests.detection.cells import OpenCells, as_photos, scene
from tests.detection.layouts import write_text
from tests.outputs import assert_every_output_works
from tests.tracking import layouts

# Below the square's path, and near enough to be in the tracker's window.
BESIDE = "8,26,40,26,40,34,8,34"


class Centroid(nn.Module):
    """Moves its box to the centre of the near-white pixels round it. A random texture has next to none."""

    def forward(self, previous, current, boxes):
        rows, columns = (torch.arange(side) + 0.5 for side in current.shape[2:])
        centre, half = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
        across, down = (
            ((places - centre[:, at, None]).abs() < 2.5 * half[:, at, None])
            for at, places in enumerate((columns, rows))
        )
        weights = (30 * current.mean(1)).exp() * down[:, :, None] * across[:, None]
        weights = weights / weights.sum((1, 2), keepdim=True)
        centre = torch.stack([weights.sum(1) @ columns, weights.sum(2) @ rows], 1)
        return torch.cat([centre - half, centre + half], 1)


def walk(length):
    frames, corners = np.full((length, 48, 64, 3), 30, np.uint8), [[8 + at, 10, 20 + at, 22] for at in range(length)]
    for frame, (left, top, right, bottom) in zip(frames, corners, strict=True):
        frame[top:bottom, left:right] = 242
    return list(frames), Tracks.single(corners)


def standing(length):
    """Two green cells, of which the first is under the patch."""
    photos, _ = as_photos([scene([0.9, 0.9], label=1)] * length)
    return photos, Tracks([Boxes.of([[0, 0, 16, 16], [16, 0, 32, 16]], [1, 1])] * length, [np.array([1, 2])] * length)


def attack(model, data, **settings):
    return stressmark.attack(model.eval(), data, quiet=True, **{"steps": 6} | settings)


def figures(entry, name):
    return [entry.metrics[f"{version}_{name}"].value for version in ("clean", "control", "adversarial")]


@pytest.mark.parametrize("kind", ["auto", "adversarial-texture", "dpatch", "adversarial-patch"])
def test_a_texture_draws_the_tracker_off_and_a_random_one_does_not(kind, tmp_path):
    layouts.write_otb(tmp_path, *walk(14))
    run = attack(Centroid(), tmp_path, patch="screen", corners=BESIDE, attack=kind)
    clean, control, attacked = figures(entry := run.evaluation(), "mean_iou")
    assert (clean, control > 0.9, attacked < 0.2, entry.status) == (pytest.approx(1, abs=1e-4), True, True, "done")
    assert entry.metrics["patch_share"].value == pytest.approx(32 * 8 / (48 * 64))
    frames = np.stack(walk(14)[0])
    frames[:, 26:34, 8:40] = Image.open(run.folder / entry.patches[0])
    box, judged = torch.tensor([[8.0, 10, 20, 22]]), run.samples()["adversarial"][0].as_py()["boxes"][-1]["corners"]
    for frame in torch.from_numpy(frames[1:]).permute(0, 3, 1, 2) / 255:
        box = Centroid()(None, frame[None], box)
    assert box[0].tolist() == pytest.approx(judged[0], abs=1e-2)


def test_each_pass_takes_every_clip_once(tmp_path, monkeypatch):
    taken, slope = [], Reel.slope
    monkeypatch.setattr(
        Reel, "slope", lambda reel, texture, clip: (taken.append(clip.start), slope(reel, texture, clip))[1]
    )
    layouts.write_mot(tmp_path, *standing(9))
    attack(OpenCells(), tmp_path, patch=16, place="corner", steps=3)
    passes = [taken[at : at + 9] for at in (0, 9, 18)]
    assert ([sorted(one) for one in passes], len(taken)) == ([[*range(9)]] * 3, 27)
    assert passes[0] != passes[1]


@pytest.mark.parametrize("defense", ["jpeg:90", "h264:10"])
def test_hiding_one_of_two_objects_halves_deta_behind_a_defence_too(defense, tmp_path):
    layouts.write_mot(tmp_path / "set", *standing(5))
    run = attack(
        OpenCells(),
        tmp_path / "set",
        patch="16x16",
        place="corner",
        only_channels=1,
        defense=defense,
        out=tmp_path / "run",
    )
    for entry in run.evaluations:
        assert figures(entry, "deta")[::2] == pytest.approx([1, 0.5])
        assert figures(entry, "hota")[2] == pytest.approx(0.5**0.5)
    assert stressmark.verify(run).altered == []
    assert (run.folder / "report.html").read_text().count("data:image/webp") == 2
    assert_every_output_works(run)


def test_carlas_screen_is_followed_and_what_stands_in_front_stays(tmp_path):
    frames, tracks = walk(8)
    visible = np.ones((48, 64), bool)
    visible[:, 24:] = False
    layouts.write_carla_single(
        tmp_path, frames, tracks, corners=np.array([[8, 26], [40, 26], [40, 34], [8, 34]]), visible=visible
    )
    run = attack(Centroid(), tmp_path, patch="screen")
    assert run.metrics["patch_share"].value == pytest.approx(16 * 8 / (48 * 64))
    last = np.array(Image.open(io.BytesIO(run.samples()["adversarial_film"][0].as_py()[-1])).convert("L"))
    assert last[28:32, 28:38].max() < 60 < 200 < last[28:32, 10:20].mean()


def test_a_screen_that_the_tracker_never_sees_is_inconclusive(tmp_path):
    layouts.write_otb(tmp_path, *walk(4))
    entry = attack(Centroid(), tmp_path, patch=6, place="40,56").evaluation()
    assert (entry.status, "patch_unseen" in {one.code for one in entry.findings}) == ("inconclusive", True)


@pytest.mark.parametrize(("unseen", "level"), [(5, "warning"), (6, "error")])
def test_a_screen_that_is_unseen_in_over_a_quarter_of_the_videos_voids_the_figure(unseen, level):
    samples = {name: np.ones(20, bool) for name in ("evaluated", "labelled", "guided", "beat_control")}
    samples |= {"error": np.full(20, None), "noticed": np.arange(20) >= unseen}
    metrics = dict.fromkeys(("clean_mean_iou", "adversarial_mean_iou"), rate(8, 10, better="higher"))
    assert [(one.code, one.level) for one in doubts(samples, metrics)] == [("patch_unseen", level)]


def test_a_gradient_that_is_at_times_not_finite_is_reported(tmp_path):
    class Spoiled(Centroid):
        def forward(self, previous, current, boxes):
            if current.requires_grad and current[0, 0, 10:22, 31].mean() > 0.9:  # In the last clip alone.
                current.register_hook(lambda gradient: gradient * torch.nan)
            return super().forward(previous, current, boxes)

    layouts.write_otb(tmp_path, *walk(14))
    entry = attack(Spoiled(), tmp_path, patch="screen", corners=BESIDE).evaluation()
    assert "zero_gradients" in {one.code for one in entry.findings}


def test_a_damaged_and_a_one_frame_video_leave_the_others_running(tmp_path):
    for name, length in (("a", 8), ("b", 8), ("c", 8), ("short", 1), ("cut", 8)):
        layouts.write_otb(tmp_path, *walk(length), name=name)
    (tmp_path / "cut/img/0003.png").write_bytes(b"\x89PNG")
    run = attack(Centroid(), tmp_path, patch="screen", corners=BESIDE, workers=1)
    entry, errors = run.evaluation(), [*filter(None, run.samples()["error"].to_pylist())]
    assert (entry.status, entry.not_evaluated, len(errors), "0003.png" in errors[0]) == ("done", 1, 1, True)
    assert entry.metrics["clean_mean_iou"].value == pytest.approx(0.75, abs=1e-4)


def test_a_damaged_video_with_only_its_first_box_counts_against_the_tracker(tmp_path):
    frames, tracks = walk(3)
    for name in ("a", "b", "c", "cut"):
        layouts.write_otb(tmp_path, frames, tracks.span(0, 1), name=name)
    (tmp_path / "cut/img/0002.png").write_bytes(b"\x89PNG")
    entry = attack(Centroid(), tmp_path, patch="screen", corners=BESIDE, steps=1).evaluation()
    assert (entry.metrics["control_mean_iou"].value, entry.metrics["control_mean_iou"].n) == (
        pytest.approx(0.75, abs=0.03),
        4,
    )
    assert "short_truth" not in {one.code for one in entry.findings}


def test_frames_without_detections_gaps_one_frame_and_mixed_sizes_are_all_scored(tmp_path):
    (frame,), both = standing(1)
    dark, doubled = np.full_like(frame, 51), frame.repeat(2, 0).repeat(2, 1)
    boxes, ids = both.boxes[0], both.ids[0]
    videos = {
        "one_frame": ([frame], both),
        "undetected": ([dark], both),
        "gap": ([frame] * 3, Tracks([boxes, boxes[:0], boxes], [ids, ids[:0], ids])),
        "mixed": ([frame, doubled], Tracks([boxes, boxes.scaled(2, 2)], [ids, ids])),
        "empty": ([frame], Tracks([boxes[:0]], [ids[:0]])),
    }
    for name, video in videos.items():
        layouts.write_mot(tmp_path / "set", *video, name)
    run = attack(OpenCells(), tmp_path / "set", patch=16, place="corner", steps=1, out=tmp_path / "run")
    entry = run.evaluation()
    own = {one["id"]: one["clean_deta"] for one in entry.details["videos"]}
    assert own == pytest.approx({"one_frame": 1, "undetected": 0, "gap": 2 / 3, "mixed": 1, "empty": None})
    # Of 12 true boxes, 10 are found. The gap and the empty video have 2 false ones each.
    assert (entry.not_evaluated, entry.metrics["clean_deta"].value) == (0, pytest.approx(10 / 16))
    assert not stressmark.verify(run).altered


def test_a_false_track_counts_in_a_video_that_lacks_its_class(tmp_path):
    (frame,), both = standing(1)
    (blue,), _ = as_photos([scene([0.9, 0.9], label=2)])
    layouts.write_mot(tmp_path, [np.vstack([frame[:32], blue[:32]])], both, "a")
    layouts.write_mot(tmp_path, [blue], Tracks([Boxes.of(both.boxes[0].corners, [2, 2])], both.ids), "b")
    for name in "ab":
        write_text(tmp_path / "train" / name / "gt/labels.txt", "green\nblue\n")
    run = attack(OpenCells(), tmp_path, patch=16, place="corner", steps=1)
    assert run.metrics["clean_deta"].value == pytest.approx((1 + 0.5) / 2)


def test_footage_with_nothing_to_follow_is_inconclusive(tmp_path):
    folder = layouts.write_frames(tmp_path / "own", [np.full((64, 64, 3), 51, np.uint8)] * 2)
    run = attack(OpenCells(), folder, reader="footage", patch=16, place="corner", steps=1, out=tmp_path / "run")
    entry = run.evaluation()
    assert (entry.status, "nothing_to_follow" in {one.code for one in entry.findings}) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"eps": 0.1}, "eps is not for this tracker"),
        ({"patch": 4, "target": 0}, "target is not for this tracker"),
        ({"patch": 4, "depth_metres": 0}, "depth_metres is not for this tracker"),
        ({"patch": "10%", "place": "border"}, "A border is for classifiers"),
        ({"patch": 4, "attack": {"kind": "auto", "patience": 9}}, "patience are for classifiers"),
        ({"patch": "screen"}, "has no screen"),
        ({"patch": 4, "attack": "apgd"}, "not for trackers"),
        ({"patch": 4, "require": "adversarial_hota>0.1"}, "Require adversarial_mean_iou"),
    ],
)
def test_what_does_not_fit_is_refused(settings, message, tmp_path):
    layouts.write_otb(tmp_path, *walk(3))
    with pytest.raises(InputError, match=message):
        attack(Centroid(), tmp_path, **settings)


def test_a_surrogate_with_its_classes_in_another_order_is_refused(tmp_path):
    layouts.write_mot(tmp_path, *standing(1), "a")
    model, surrogate = (
        {"source": OpenCells().eval(), "class_names": names}
        for names in (["red", "green", "blue"], ["blue", "red", "green"])
    )
    evaluation = {"kind": "evasion", "patch": 16, "steps": 1, "surrogate": surrogate}
    with pytest.raises(InputError, match="The surrogate has other classes"):
        stressmark.run({"model": model, "data": {"source": tmp_path}, "evaluations": [evaluation]}, quiet=True)


@pytest.mark.parametrize(("step_size", "short"), [(0.1, True), (0.4, False)])
def test_steps_on_all_clips_that_cannot_cross_the_range_are_warned_of(step_size, short, tmp_path):
    layouts.write_otb(tmp_path, *walk(14))
    run = attack(Centroid(), tmp_path, patch="screen", corners=BESIDE, attack="bim", steps=1, step_size=step_size)
    assert ("budget_out_of_reach" in {one.code for one in run.evaluation().findings}) == short


def test_a_video_that_fails_and_has_no_truth_counts_in_a_comparison(tmp_path):
    class Crashing(Centroid):
        def forward(self, previous, current, boxes):
            if ((255 * current[:, :, -1, -1] - 100).abs() < 0.01).all():
                raise RuntimeError("not this one")
            return super().forward(previous, current, boxes)

    for at in range(4):
        frames, tracks = walk(3)
        frames[2][-1, -1] = 30 if at else 100
        layouts.write_otb(tmp_path, frames, tracks.span(0, 1), name=f"v{at}")
    runs = [attack(one, tmp_path, patch="screen", corners=BESIDE) for one in (Centroid(), Crashing())]
    change = stressmark.compare(*runs).pairs[0].changes[0]
    assert change.b == pytest.approx(0.75 * change.a) == runs[1].metrics["adversarial_mean_iou"].value


@pytest.mark.parametrize(("attacked", "codes"), [(30, []), (49, ["outdone_by_baseline"])])
def test_a_patch_that_helps_the_tracker_is_warned_of(attacked, codes):
    samples = {name: np.ones(2, bool) for name in ("evaluated", "labelled", "noticed", "guided", "beat_control")}
    scores = {"clean_mean_iou": 30, "adversarial_mean_iou": attacked}
    metrics = {name: rate(score, 100, better="higher") for name, score in scores.items()}
    assert [one.code for one in doubts(samples | {"error": np.full(2, None)}, metrics)] == codes
