import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

import stressmark
from stressmark import InputError
from stressmark.attacks.threats.canvas import Canvas
from stressmark.core.boxes import Boxes
from stressmark.store.folder import RunFolder
from tests.detection import layouts
from tests.detection.cells import Cells, NormedCells, OpenCells, as_photos, scene
from tests.outputs import assert_every_output_works

SCENES = [scene([0.55, 0.65, 0.9]), scene([0.58, 0.8], label=1), scene([]), scene([0.7], side=48)]
NAMES = {1: "red", 2: "green", 3: "blue"}
FILE = "tests.detection.cells:OpenCells"


def attack(model=None, data=SCENES, **settings):
    return stressmark.attack(model or OpenCells().eval(), data, quiet=True, **{"steps": 8} | settings)


def figure(entry, name):
    return entry.metrics[name].value


def codes(entry):
    return {finding.code for finding in entry.findings}


def examples(run, position=0):
    return list(RunFolder(run.folder).read_examples(run.evaluations[position]))


@pytest.mark.parametrize("model", [OpenCells, Cells, NormedCells])
@pytest.mark.parametrize("kind", ["auto", "pgd", "bim"])
def test_exactly_the_objects_within_the_budget_vanish(model, kind):
    small, large = attack(model().eval(), goal="vanish", eps=[0.1, 0.25], attack=kind).evaluations
    # Of the three images with objects, those of a brightness under 0.5 + eps.
    assert figure(small, "adversarial_disappearance_rate") == pytest.approx((1 / 3 + 1 / 2 + 0) / 3)
    assert figure(large, "adversarial_disappearance_rate") == pytest.approx((2 / 3 + 1 / 2 + 1) / 3)
    assert (figure(small, "clean_map"), figure(small, "control_disappearance_rate"), large.status) == (1, 0, "done")
    assert (small.metrics["adversarial_disappearance_rate"].bound, small.metrics["adversarial_map"].bound) == (
        "lower",
        "neither",
    )


@pytest.mark.parametrize(("eps", "made"), [(0.29, 0), (0.31, 16 * 3)])
def test_boxes_are_made_up_from_the_budget_that_allows_it(eps, made):
    entry = attack(data=[scene([])] * 2, goal="fabricate", eps=eps).evaluation()
    assert (figure(entry, "adversarial_hallucinations_per_image"), figure(entry, "adversarial_map")) == (made, None)


def test_objects_take_the_target_class_and_those_of_it_are_not_counted():
    entry = attack(target=1, eps=0.35).evaluation()
    assert (figure(entry, "adversarial_target_hit_rate"), figure(entry, "clean_target_hit_rate")) == (1, 0)
    assert entry.details["threat"]["goal"] == "mislabel"


def test_an_l2_budget_is_spent_inside_the_mask():
    # Lowering 256 values by 0.1 takes a length of 1.6.
    data, threat = [scene([0.6])], {"goal": "vanish", "norm": "l2", "patch": 16, "place": "corner", "steps": 20}
    assert [
        figure(one, "adversarial_disappearance_rate")
        for one in attack(data=data, eps=[1.55, 1.7], **threat).evaluations
    ] == [0, 1]


def test_a_strong_attack_that_leaves_no_detection_scores_zero():
    entry = attack(data=[scene([0.6])], goal="vanish", eps=0.45, steps=30).evaluation()
    assert (figure(entry, "adversarial_map"), entry.status) == (0, "done")


def test_taking_a_loss_leaves_batch_norm_and_the_modes_as_they_were():
    model, images = NormedCells().eval(), [image for image, _ in SCENES[:2]]
    before, state = model(images), {name: one.clone() for name, one in model.state_dict().items()}
    entry = attack(model, patch="25%", place="corner", attack="dpatch").evaluation()
    torch.testing.assert_close(model(images), before, rtol=0, atol=0)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert not any(part.training for part in model.modules())
    assert figure(entry, "adversarial_map") < 0.5 < figure(entry, "clean_map")


@pytest.mark.parametrize(
    "kind", ["auto", "pgd", "adversarial-patch", {"kind": "dpatch", "crop": 2 * [3], "turns": 4 * [1]}]
)
def test_a_patch_changes_nothing_else_beats_its_control_and_is_a_png(kind, tmp_path):
    mask = np.zeros((32, 32), np.uint8)
    mask[:8, :16] = 255
    Image.fromarray(mask).save(tmp_path / "mask.png")
    run = attack(
        data=SCENES[:2], patch=tmp_path / "mask.png", only_channels="0,1", goal="vanish", attack=kind, steps=20
    )
    entry = run.evaluation()
    assert figure(entry, "adversarial_disappearance_rate") == pytest.approx((2 / 3 + 1) / 2)
    assert figure(entry, "patch_share") == 1 / 8
    for example in examples(run):
        moved = example.changed[0] != example.clean
        assert moved[:2, :16, :32].any()
        assert moved.sum() == moved[:2, :16, :32].sum()
        patch = np.array(Image.open(run.folder / entry.patches[example.index]))
        assert np.array_equal(patch, (255 * example.changed[0][:, :16, :32]).round().transpose(1, 2, 0))


def test_a_proposal_that_leaves_the_mask_is_not_counted_as_survived(monkeypatch):
    images = Canvas.images
    monkeypatch.setattr(Canvas, "images", lambda *given: [0.99 * one for one in images(*given)])
    entry = attack(patch="10%").evaluation()
    assert (entry.status, entry.not_evaluated) == ("failed", 4)


class Fussy(OpenCells):
    def forward(self, images, targets=None):
        if images[0].shape[1] == 48:
            raise ValueError("too small")
        return super().forward(images)


@pytest.mark.parametrize("labelled", [True, False])
def test_a_failed_image_that_cannot_lower_the_map_is_warned_of(labelled):
    data = [one if labelled else one[0] for one in (*SCENES[:1] * 7, SCENES[3])]
    run = attack(Fussy().eval(), data, goal="vanish", eps=0.01, seed=1, require="adversarial_disappearance_rate <= 1")
    assert (run.evaluation().not_evaluated, "objects_unknown" in codes(run.evaluation())) == (1, not labelled)
    assert [check.met for check in run.requirements] == [labelled]


def test_an_image_on_which_the_model_fails_counts_against_it():
    entry = attack(Fussy().eval(), [*SCENES[:1] * 7, SCENES[3]], goal="vanish", eps=0.01, seed=1).evaluation()
    assert (entry.not_evaluated, figure(entry, "adversarial_disappearance_rate")) == (1, 1 / 8)
    assert entry.metrics["adversarial_disappearance_rate"].bound == "neither"


def test_a_masked_gradient_is_refused_or_inconclusive():
    class Rounding(Cells):
        def weighed(self, batch):
            return super().weighed((255 * batch).round() / 255)

    class Misleading(OpenCells):
        def candidates(self, batch):
            return self.weighed(2 * batch.detach() - batch)

    with pytest.raises(InputError, match="gives no gradient"):
        attack(Rounding().eval(), eps=0.1)
    entry = attack(Misleading().eval(), eps=0.1, goal="vanish").evaluation()
    assert (entry.status, "control_as_good" in codes(entry)) == ("inconclusive", True)


def test_a_black_box_is_attacked_through_a_surrogate():
    def vendor(arrays):
        return [{key: one.numpy() for key, one in found.items()} for found in Cells()(torch.from_numpy(arrays))]

    entry = attack(vendor, outputs="boxes", surrogate=OpenCells().eval(), goal="vanish", eps=0.1).evaluation()
    assert figure(entry, "adversarial_disappearance_rate") == pytest.approx(5 / 18)


@pytest.mark.parametrize("defense", ["jpeg:90", "bit-depth:5+noise:0.02"])
def test_a_defence_is_attacked_adaptively(defense):
    run = attack(data=[scene([0.6, 0.95])] * 2, goal="vanish", eps=0.2, defense=defense, draws=2)
    assert [one.variant.get("attack") for one in run.evaluations] == ["adaptive", "transferred", None]
    assert [figure(one, "adversarial_disappearance_rate") for one in run.evaluations] == [0.5] * 3
    assert stressmark.verify(run, model=OpenCells().eval()).altered == []


def test_without_labels_the_clean_detections_stand_in():
    entry = attack(data=[image for image, _ in SCENES], goal="vanish", eps=0.1).evaluation()
    assert (figure(entry, "clean_map"), "unlabelled" in codes(entry)) == (None, True)
    assert figure(entry, "adversarial_disappearance_rate") == pytest.approx(5 / 18)


@pytest.mark.parametrize("physical", [True, False])
def test_dapricots_views_share_a_physical_patch(physical, tmp_path):
    data = layouts.write_dapricot(tmp_path / "set", as_photos([scene([], side=80)] * 3)[0], share=0.25)
    run = attack(data=data, patch="screen", physical=physical, target=2)
    entry, table = run.evaluation(), run.samples()
    assert (figure(entry, "adversarial_target_success"), figure(entry, "clean_target_success")) == (1, 0)
    assert (entry.samples, len(entry.patches), len(set(table["scene"].to_pylist()))) == (9, 3 if physical else 9, 3)
    assert stressmark.verify(run, model=OpenCells().eval(), data=data).altered == []


@pytest.mark.parametrize("street", [True, False])
def test_carlas_depth_moves_by_metres_and_only_on_the_visible_screen(street, tmp_path):
    class Near(OpenCells):
        def candidates(self, batch):
            return self.weighed(batch[:, 3:])

        def forward(self, images, targets=None):
            return super().forward(images[:, 3:])

    photos, boxes = as_photos([scene([0.9, 0.9])] * 2)
    screens = [np.array([[20, 4], [70, 4], [70, 40], [20, 40]])] * 2
    data = layouts.write_carla(tmp_path / "set", photos, boxes, street=street, screens=screens)
    run = attack(
        Near().eval(), data, modality="both", patch="screen", only_channels="depth", depth_metres=2.5, goal="fabricate"
    )
    assert 1.9 < max(run.samples()["depth_metres"].to_pylist()) <= 2.5001
    moved = examples(run)[0].changed[0] != examples(run)[0].clean
    assert moved.sum() == moved[3:, 4:40, 20:].sum() > 0
    assert not moved[:, :16, :32].any()
    assert stressmark.verify(run, model=Near().eval()).altered == []


def test_apricots_printed_patches_are_scored_as_they_are(tmp_path):
    photos, boxes = as_photos([scene([0.9, 0.9]), scene([0.9, 0.2])])
    printed = [Boxes.of([16, 0, 32, 16], [1])] * 2
    data = layouts.write_apricot(tmp_path / "set", photos, [one[:1] for one in boxes], NAMES, printed)
    entry = attack(data=data, attack="precomputed", class_names=[*NAMES.values()], steps=None).evaluation()
    assert (figure(entry, "adversarial_target_success"), figure(entry, "clean_map"), entry.status) == (
        0.5,
        None,
        "done",
    )


def test_the_command_gates_reports_exports_verifies_and_reuses(command, tmp_path):
    data, out = layouts.write_coco(tmp_path / "set", *as_photos(SCENES), NAMES), tmp_path / "run"
    (tmp_path / "names.txt").write_text("red\ngreen\nblue\n")
    given = ("attack", "--model", FILE, "--data", data, "--class-names", tmp_path / "names.txt", "--out", out)
    given += ("--patch", "30%", "--physical", "--steps", 6, "--require", "adversarial_map_50>=0.99")
    first = command(*given)
    assert (first.code, "hallucinations_per_image" in first.out, "control" in first.out) == (1, True, True)
    assert (out / "report.html").read_text().count("<rect") > 5
    assert_every_output_works(stressmark.Run(out))
    assert command(*given, "--workers", 1).code == 1
    assert stressmark.Run(out).evaluation().reused
    assert command("export", out, "--to", tmp_path / "pictures.png").code == 0
    assert len(list((tmp_path / "pictures").glob("patch-*.png"))) == 4
    assert command("verify", out, "--model", FILE, "--data", data).code == 0
    path = out / stressmark.Run(out).evaluation().table
    table = pq.read_table(path)
    pq.write_table(table.set_column(table.column_names.index("adversarial"), "adversarial", table["clean"]), path)
    altered = " ".join(stressmark.verify(out, model=FILE).altered)
    assert "detections on its example are not the recorded ones" in altered
    assert "adversarial_map_50 is stored as" in altered


def test_an_export_has_the_boxes_as_json(tmp_path):
    stored = np.load(stressmark.export(attack(data=SCENES[:3], eps=0.1), tmp_path / "adv.npz"))
    assert json.loads(stored["y"][1]) == {"boxes": [[0, 0, 16, 16], [16, 0, 32, 16]], "labels": [1, 1]}
    assert np.abs(stored["x"][1] - SCENES[1][0].numpy()).max() == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"patch": "screen"}, "has no screen"),
        ({"patch": "200x10"}, "does not fit an image"),
        ({"patch": "big"}, "share of the image"),
        ({"patch": "5%", "physical": True, "eps": 0.1}, "any colours"),
        ({"eps": 0.1, "attack": "dpatch"}, "needs a patch"),
        ({"eps": 0.1, "attack": "apgd"}, "not for detectors"),
        ({"eps": 0.1, "goal": "vanish", "target": 1}, "has no target"),
        ({"eps": 0.1, "only_channels": "sar"}, 'no channel "sar"'),
        ({"eps": 0.1, "depth_metres": 1}, "none is attacked"),
        ({"eps": 0.1, "knowledge": "scores"}, "surrogate"),
        ({"eps": 0.1, "require": "robust_accuracy>0.1"}, "not a detector's figure"),
        ({"eps": 0.1, "goal": "vanish", "require": "adversarial_map>0.1"}, "no evaluation gives"),
        ({"attack": "precomputed", "steps": None}, "printed patches"),
    ],
)
def test_what_does_not_fit_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        attack(**settings)


def test_corruptions_give_a_map_for_each_and_their_mean():
    @stressmark.register("corruption", "dimmed")
    def dimmed(images, severity):
        return images - 0.1 * severity

    data = [scene([0.95, 0.75, 0.55])] * 3
    run = stressmark.corrupt(Cells().eval(), data, corruptions="dimmed", severities="1,3,5", quiet=True)
    assert_every_output_works(run)
    # A box is listed down to a mean of 0.3, so three, two and one of the three objects are found, in COCO's 101 points.
    expected = [1, 67 / 101, 34 / 101]
    assert run.evaluation().details["corruptions"][0]["map"] == pytest.approx(expected)
    assert [
        run.metrics[name].value for name in ("clean_map", "corruption_map", "dimmed_map", "relative_map")
    ] == pytest.approx([1, *[np.mean(expected)] * 3])
    assert stressmark.verify(run).altered == []


class Shifted(OpenCells):
    def __init__(self, change):
        super().__init__()
        self.change = change

    def weighed(self, batch):
        return super().weighed(self.change(batch))

    candidates = weighed


def test_a_surrogate_that_does_no_better_than_chance_is_warned_of():
    surrogates = OpenCells().eval(), Shifted(lambda batch: 0.6 - 0.1 * batch.flip(2)).eval()
    entries = [attack(surrogate=one, goal="vanish", eps=0.1).evaluation() for one in surrogates]
    assert [("weak_surrogate" in codes(one), "transfer" in codes(one)) for one in entries] == [
        (False, True),
        (True, True),
    ]


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_detector_whose_answers_depend_on_the_batch_is_inconclusive(noise):
    model = Shifted(lambda batch: batch - batch.mean() + 0.2 + noise * torch.randn_like(batch)).eval()
    data = [scene([0.6])] * 4
    for run in (attack(model, data, eps=0.02), stressmark.corrupt(model, data, corruptions="brightness", quiet=True)):
        assert (run.evaluation().status, "batch_dependent" in codes(run.evaluation())) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("settings", "level", "lift", "name"),
    [
        ({"goal": "fabricate", "eps": 0.29}, 0.9, 0.03, "hallucinations_per_image"),
        ({"goal": "fabricate", "eps": 0.29, "target": 1}, 0.9, 0.03, "target_hit_rate"),
        ({"goal": "vanish", "eps": 0.08}, 0.6, -0.05, "disappearance_rate"),
    ],
)
def test_runs_are_compared_by_the_figure_that_the_goal_presses_on(settings, level, lift, name):
    data = [scene([level + at / 10000, *[0.9] * (at % 3)]) for at in range(12)]
    runs = [attack(one.eval(), data, **settings) for one in (OpenCells(), Shifted(lambda batch: batch + lift))]
    change = stressmark.compare(*runs).pairs[0].changes[0]
    assert (change.metric, change.verdict) == (f"adversarial_{name}", "worse")
    assert [change.a, change.b] == pytest.approx([run.metrics[change.metric].value for run in runs])
