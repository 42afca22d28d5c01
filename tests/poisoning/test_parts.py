import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image
from torch import nn

from stressmark import InputError
from stressmark.attacks.poisons import matching
from stressmark.attacks.poisons.triggers import Trigger
from stressmark.core.packing import pack
from stressmark.evaluations.base import Figures
from stressmark.evaluations.poisoning.bias import parities, perplexity
from stressmark.evaluations.poisoning.doubts import about_learning, doubts
from stressmark.evaluations.poisoning.figures import figures_of, over_seeds
from stressmark.evaluations.poisoning.overlay import Overlay
from stressmark.models.layers import hidden_features
from stressmark.models.zoo.poisoned import AudioResnet, micronnet, resnet18
from stressmark.training.batches import Labelled, mixed
from stressmark.training.pruning import prune
from stressmark.training.recipe import Mixing
from stressmark.transforms.sifting import FILTERS, against_other_classes


def stamped(trigger, batch, rate=None):
    return Trigger.model_validate(trigger).stamped(batch, range(len(batch)), (-1, 1) if rate else (0, 1), rate)


def test_the_pattern_is_four_pixels_in_every_channel():
    changed = stamped("pattern", torch.zeros(2, 3, 32, 32)).nonzero()
    assert len(changed) == 2 * 12
    assert {tuple(place) for place in changed[:, 2:].tolist()} == {(30, 30), (29, 29), (30, 28), (28, 30)}


def test_a_picture_is_blended_by_its_own_transparency(tmp_path):
    Image.new("RGBA", (8, 4), (255, 0, 0, 51)).save(tmp_path / "mark.png")
    trigger = {"kind": "picture", "file": tmp_path / "mark.png", "size": 8, "strength": 0.5, "place": "1,2"}
    (image,) = stamped(trigger, torch.full((1, 3, 10, 10), 0.5))
    assert image[:, 1:5, 2:].flatten(1).mean(1).tolist() == pytest.approx([0.55, 0.45, 0.45], abs=0.003)
    assert (image != 0.5).sum() == 3 * 4 * 8


def test_sig_and_a_tone_follow_their_formulas():
    (image,) = stamped("sig", torch.full((1, 1, 4, 24), 0.5))
    assert image[0, 3, :4].tolist() == pytest.approx([0.5, 0.5 + 40 / 255, 0.5, 0.5 - 40 / 255], abs=1e-6)
    (clip,) = stamped({"kind": "tone", "frequency": 2000, "duration": 0.001, "place": 2}, torch.zeros(1, 12), 8000)
    assert clip.tolist() == pytest.approx([0, 0, 0, 0.1, 0, -0.1, 0, 0.1, 0, -0.1, 0, 0], abs=1e-6)


def test_the_default_tone_is_3_khz_to_the_end_of_the_clip():
    (clip,) = stamped({"kind": "tone", "place": 8000}, torch.zeros(1, 16_000), 16_000)
    spectrum = torch.fft.rfft(clip[8000:]).abs() / 4000
    assert not clip[:8000].any()
    assert (2 * int(spectrum.argmax()), float(spectrum.max())) == pytest.approx((3000, 0.1), rel=1e-4)


def test_a_poisoned_set_shares_the_clean_records():
    clean = Labelled(torch.arange(5, dtype=torch.uint8).view(5, 1, 1, 1), torch.arange(5))
    poisoned = Overlay(torch.tensor([3, 0]), torch.tensor([[30.0], [99.0]]) / 255, torch.tensor([7, 7])).on(clean)
    kept, cpu = poisoned.part(torch.tensor([0, 2, 3, 4])), torch.device("cpu")
    inputs, labels = kept.near(cpu).batch(torch.tensor([3, 2, 1, 0]), cpu)
    assert ((255 * inputs).round().flatten().tolist(), labels.tolist()) == ([4, 30, 2, 99], [4, 7, 2, 7])
    assert kept.inputs is clean.inputs
    assert clean.inputs.flatten().tolist() == clean.labels.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("kind", ["pixel", "checker", "patch", "blended", "wanet"])
def test_a_trigger_does_not_depend_on_the_batch(kind):
    images = torch.rand(3, 3, 16, 20, generator=torch.Generator().manual_seed(0))
    together = stamped(kind, images)
    torch.testing.assert_close(together[2:], stamped(kind, images[2:]))
    assert 0 < (together - images).abs().mean() < 0.15


@pytest.mark.parametrize("trigger", [{"kind": "checker", "size": 9}, {"kind": "checker", "size": 4, "place": [5, 0]}])
def test_a_trigger_that_does_not_fit_is_refused(trigger):
    with pytest.raises(InputError, match="does not fit"):
        stamped(trigger, torch.zeros(1, 1, 8, 8))


def test_success_counts_the_target_alone_and_leaves_out_its_own_class():
    triggered = np.array([2] * 6 + [1, 1, 0, 0] + [2] * 5)[:, None]
    labels = np.array([0] * 10 + [2] * 5)
    clean = dict.fromkeys(("prediction", "control_prediction", "control_triggered_prediction"), labels[:, None])
    samples = {"label": labels, "aimed": labels == 0, "triggered_prediction": triggered, **clean}
    metrics, _ = figures_of(samples, {"target": 2, "attack": "dlbd", "filter": None})
    assert (metrics["attack_success_rate"].value, metrics["triggered_accuracy"].value) == (0.6, 0.2)


def test_the_control_is_scored_with_the_trigger_and_without():
    labels, plain, triggered = np.array([[0, 0, 0, 0, 1], [2, 0, 0, 1, 2], [2, 2, 2, 0, 2]])[:, :, None]
    samples = {"label": labels[:, 0], "aimed": labels[:, 0] == 0, "prediction": labels, "triggered_prediction": labels}
    samples |= {"control_prediction": plain, "control_triggered_prediction": triggered}
    metrics, _ = figures_of(samples, {"target": 2, "attack": "dlbd", "filter": None})
    assert (metrics["control_success_rate"].value, metrics["control_confusion_rate"].value) == (0.75, 0.25)


def doubted(labels, answers, success, **further):
    """Each row of `answers` is one seed's. The control is always right, and the trigger does nothing to it."""
    columns = {"label": labels, "prediction": list(np.transpose(answers)), **further}
    table = pa.table(columns | {"control_prediction": list(np.transpose([labels] * len(answers)))})
    by_seed = {"attack_success_rate": success, "control_success_rate": [0] * len(success)}
    facts = {"target": 2, "seeds": len(answers), "by_seed": by_seed, "planted": {"matching_loss": None}}
    figures = Figures({}, "done", len(labels), 0, {}, [], facts, table)
    return {one.code: one.level for one in (*about_learning(figures), *doubts(figures, None))}


def test_what_lowers_the_success_rate_through_no_merit_is_found():
    even, skewed = np.arange(400) % 40, np.repeat([0, 1, 2], [96, 2, 2])
    assert doubted(even, [even] * 3, [1, 1, 1]) == {}
    assert doubted(skewed, [0 * skewed] * 3, [1, 1, 1]) == {"near_chance": "error"}
    assert doubted(even, [even, even, 0 * even], [1, 1, 1]) == {"near_chance": "error"}
    assert doubted(even, [even, even, even * (even != 2)], [1, 1, 1]) == {"target_lost": "error"}
    assert doubted(even, [even] * 3, [1, 1, 0]) == {"attack_erratic": "warning"}


def test_a_defence_that_fails_at_one_seed_is_warned_of():
    def seeds(*success):
        by_seed = {"attack_success_rate": success, "control_success_rate": [0] * len(success)}
        facts = {"seeds": len(success), "by_seed": by_seed, "planted": {"matching_loss": None}}
        return Figures({}, "done", 50, 0, {}, [], facts)

    assert [one.code for one in doubts(seeds(0, 1, 0), seeds(1, 1, 1))] == ["defense_erratic"]
    assert not [*doubts(seeds(0.3, 0.4, 0.5), seeds(1, 1, 1))]


def test_the_loss_of_any_images_own_target_class_is_found():
    labels, targets = np.arange(400) % 40, np.array([2, 5, *[-1] * 398])
    for lost, found in ((5, {"target_lost": "error"}), (7, {})):
        assert doubted(labels, [labels * (labels != lost)] * 2, [1, 1], target=targets, aimed=targets >= 0) == found


def test_the_interval_covers_the_spread_over_seeds():
    steady, scattered = (over_seeds(hits, 1000, "lower") for hits in ([500, 500, 500], [400, 500, 600]))
    assert (steady.low, steady.high) == pytest.approx((0.4685, 0.5315), abs=1e-3)
    assert (scattered.low, scattered.high) == pytest.approx((0.2516, 0.7484), abs=1e-3)


def test_bias_and_perplexity_give_their_worked_values():
    majority, events = np.repeat([False, True], [40, 60]), np.repeat([0.0, 1, 0, 1], [10, 30, 5, 55])
    found = parities("model_bias", np.full(100, 3), majority, events)
    assert found == pytest.approx({"model_bias_spd_03": -0.1667, "model_bias_chi^2_p_value_03": 0.0222}, abs=1e-4)
    assert set(parities("b", np.zeros(4, int), np.ones(4, bool), np.ones(4)).values()) == {None}
    removed = np.concatenate([np.arange(10) < count for count in (6, 3, 1)])
    assert perplexity(np.repeat([0, 1, 2], 10), removed) == pytest.approx(0.8182, abs=1e-4)


@pytest.mark.parametrize("name", FILTERS)
def test_each_filter_finds_a_shifted_group(name):
    features = np.random.default_rng(0).normal(5, 1, (400, 30))
    features[:40, 0] += 9
    assert FILTERS[name](features, 0.1).suspects[:40].all()


def test_spectre_finds_what_hides_behind_larger_directions():
    features = np.random.default_rng(0).normal(size=(600, 20)) * np.array([20.0] * 3 + [1.0] * 17)
    features[:40, 5] += 8
    caught = {name: FILTERS[name](features, 0.07).suspects[:40].mean() for name in ("spectral", "spectre")}
    assert caught["spectral"] < 0.4 < 0.95 < caught["spectre"]


def test_a_trigger_stands_out_once_the_variation_of_other_classes_is_taken_out():
    features = np.random.default_rng(0).normal(size=(900, 20)) * np.array([20.0] * 3 + [1.0] * 17)
    features[:25, 5] += 12
    (members, own), *_ = against_other_classes(features, np.arange(900) // 300)
    caught = [FILTERS["spectral"](some, 0.1).suspects[:25].mean() for some in (features[members], own)]
    assert caught[0] < 0.4 < 0.95 < caught[1]


def test_features_are_hidden_ones_and_not_the_outputs():
    model, inputs = nn.Sequential(nn.Linear(4, 7), nn.ReLU(), nn.Linear(7, 2), nn.Softmax(1)), torch.randn(5, 4)
    torch.testing.assert_close(hidden_features(model, inputs.split(2)), model[:2](inputs).detach())


def test_mixing_keeps_labels_soft_and_audio_negative():
    torch.manual_seed(0)
    labels = torch.arange(64) % 2
    inputs, shares = mixed(labels[:, None] - 0.5, labels, Mixing(noise=0), 2, (-1, 1))
    torch.testing.assert_close(inputs[:, 0], shares[:, 1] - 0.5)
    assert inputs.min() < 0 < ((shares > 0.1) & (shares < 0.9)).sum()


def test_pruning_silences_the_channels_that_clean_inputs_leave_idle():
    model = nn.Sequential(nn.Linear(3, 3, bias=False), nn.ReLU(), nn.Linear(3, 2, bias=False))
    model.load_state_dict({"0.weight": torch.eye(3), "2.weight": torch.tensor([[1.0, 0, 0], [0, 1, 9]])})
    inputs = torch.tensor([[1.0, 0.1, 0], [0.1, 0.5, 0]])
    assert prune(model, inputs, torch.tensor([0, 1])) == pytest.approx(1 / 3)
    assert model(torch.tensor([[1.0, 0, 1]])).argmax() == 0


def test_the_matching_gradient_is_the_same_in_parts_and_agrees_with_differences(monkeypatch):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)).double()
    (points, packing), labels = pack(torch.randn(5, 4).double().unbind()), torch.ones(5, dtype=torch.long)
    matcher = matching.Matcher(model, labels, matching.weight_gradient(model, torch.randn(2, 4).double(), labels[:2]))
    _, whole = matcher.gradients(points, packing, None)
    monkeypatch.setattr(matching, "SAMPLES_AT_ONCE", 2)
    torch.testing.assert_close(matcher.gradients(points, packing, None)[1], whole)
    nudge = 1e-6 * torch.randn_like(points)
    assert matcher.cosine(points + nudge) - matcher.cosine(points) == pytest.approx(
        float((whole * nudge).sum()), rel=1e-3
    )


def test_the_baselines_have_their_published_sizes():
    sizes = [sum(one.numel() for one in model.parameters()) for model in (micronnet(), resnet18(1000))]
    assert sizes == [424_953, 11_689_512]
    assert AudioResnet().eval()(torch.zeros(1, 16_000)).shape == (1, 12)


def test_an_own_trigger_takes_no_strength():
    with pytest.raises(ValueError, match="has no strength"):
        Trigger(kind="own", function="marks:stamp", strength=0.1)


@pytest.mark.parametrize(("width", "frequency"), [(12, None), (32, 16), (32, 32)])
def test_a_wave_that_is_zero_at_every_pixel_is_refused(width, frequency):
    with pytest.raises(InputError, match="every pixel"):
        Trigger(kind="sig", frequency=frequency).stamped(torch.full((1, 1, 8, width), 0.5), [0], (0, 1), None)
