import json
import os
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import stressmark
from stressmark import InputError
from stressmark.models.foreign.keras_backend import keras_on_torch
from stressmark.models.prepared.preparing import respond
from tests.exact import (
    attack_points,
    findings,
    images_for,
    linear_problem,
    small_cnn,
    value,
)
from tests.models.trained import bright_and_dark, trained_in

with keras_on_torch(insist=True):
    keras = pytest.importorskip("keras")
h5py = pytest.importorskip("h5py")
layers = keras.layers

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

FACTORY = """
import keras

class Scaled(keras.layers.Layer):
    def call(self, x):
        return 2 * x

def build():
    return keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Flatten(), keras.layers.Dense(4)])

def custom():
    return keras.Sequential([keras.Input((4, 4, 3)), *build().layers, Scaled()])
"""


def linear_in_keras(model, shape=(4, 4, 3), scale=1.0, activation=None):
    """Return a torch linear model on (3, 4, 4) images for channels-last inputs."""
    net = keras.Sequential([keras.Input(shape), layers.Flatten(), layers.Dense(4, activation)])
    kernel = model[1].weight.view(4, -1, 4, 4).permute(2, 3, 1, 0).reshape(-1, 4)
    net.set_weights([scale * kernel.numpy(), scale * model[1].bias.numpy()])
    return net


def cnn_in_keras(net):
    conv, norm, *_, dense = net
    stack = [layers.Conv2D(8, 3, padding="same"), layers.BatchNormalization(epsilon=norm.eps), layers.ReLU()]
    stack += [layers.Dropout(0.5), layers.Permute((3, 1, 2)), layers.Flatten(), layers.Dense(4), layers.Softmax()]
    model = keras.Sequential([keras.Input((8, 8, 3)), *stack])
    weights = [conv.weight.permute(2, 3, 1, 0), conv.bias, norm.weight, norm.bias, norm.running_mean, norm.running_var]
    model.set_weights([weight.detach().numpy() for weight in (*weights, dense.weight.T, dense.bias)])
    return model


@pytest.fixture
def saved(tmp_path):
    def saved(model, name="net.keras"):
        model.save(tmp_path / name)
        return str(tmp_path / name)

    return saved


@pytest.mark.parametrize("name", ["net.keras", "net.h5", None])
def test_scores_and_gradients_are_those_of_the_same_net_in_torch(load, calibrated, saved, name):
    net = small_cnn()
    x, _ = images_for(net)
    model = cnn_in_keras(net)
    with calibrated(load(saved(model, name) if name else model), x) as classifier:
        torch.testing.assert_close(respond(classifier, x), respond(net, x), atol=1e-5, rtol=1e-4)


def test_a_saturated_softmax_gives_the_exact_robust_accuracy(saved, problem):
    model, data, eps, exact = problem
    run = attack_points(saved(linear_in_keras(model, scale=1e4, activation="softmax")), data, eps=eps)
    assert (value(run, "clean_accuracy"), value(run)) == (1, pytest.approx(exact))
    assert "from before its final softmax" in findings(run)["probability_outputs"].message


def test_a_live_model_corrupts_like_torchs_and_stays_as_it_was():
    net = small_cnn()
    model, data = cnn_in_keras(net), images_for(net)
    before = model.get_weights()
    ours, torchs = (stressmark.corrupt(one, data, corruptions=["gaussian_noise"], quiet=True) for one in (model, net))
    assert value(ours, "corruption_accuracy") == value(torchs, "corruption_accuracy") < 1
    assert all(np.array_equal(*pair) for pair in zip(before, model.get_weights(), strict=True))
    assert all(weight.value.requires_grad for weight in model.trainable_weights)
    assert "train_mode" not in findings(ours)


def test_a_factory_takes_keras_weights_and_runs_on_workers(problem, tmp_path, monkeypatch):
    model, (x, y), eps, exact = problem
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    (tmp_path / "nets.py").write_text(FACTORY)
    linear_in_keras(model).save_weights(weights := tmp_path / "net.weights.h5")
    np.savez(data := tmp_path / "data.npz", x=x, y=y)
    run = attack_points(f"{tmp_path}/nets.py:build", data, weights=weights, eps=eps, workers=2, out=tmp_path / "run")
    assert value(run) == pytest.approx(exact)
    assert stressmark.verify(tmp_path / "run", model=f"{tmp_path}/nets.py:build").exit_code == 0


@pytest.mark.parametrize(("channels", "shape"), [(1, (4, 4)), (1, (4, 4, 1)), (1, (16,)), (3, (48,))])
def test_grey_and_flat_inputs_are_adapted(load, scores, channels, shape):
    model, x, _ = linear_problem(4, (channels, 4, 4))
    loaded = load(linear_in_keras(model, shape))
    torch.testing.assert_close(scores(loaded, x), model(x))
    assert [one.level for one in loaded.classifier.findings] == ["warning" if channels == 3 else "note"]
    with pytest.raises(InputError, match=r"data's have the shape \(3, 5, 5\)"):
        scores(loaded, torch.rand(4, 3, 5, 5))


def test_a_subclass_is_called_in_inference_mode_and_never_reused(load, scores, problem):
    model, (x, _), *_ = problem

    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.inner = linear_in_keras(model)

        def call(self, x, training=True):
            return self.inner(x) * (0 if training else 1)

    net = Net()
    net(x.movedim(1, -1))
    loaded = load(net)
    torch.testing.assert_close(scores(loaded, x), model(x))
    assert not loaded.reusable


def test_one_of_several_outputs_must_be_named(load, scores, problem):
    model, (x, _), *_ = problem
    given = keras.Input((4, 4, 3))
    logits = linear_in_keras(model)(given)
    net = keras.Model(given, [layers.ReLU(name="other")(logits), layers.Softmax(name="classes")(logits)])
    for key in ("classes", "1"):
        torch.testing.assert_close(scores(load(net, output_key=key), x), model(x))
    with pytest.raises(InputError, match="output_key"):
        scores(load(net), x)


def test_a_model_for_pixels_up_to_255_is_pointed_out(load, scores, problem):
    model, (x, _), *_ = problem
    net = keras.Sequential([keras.Input((4, 4, 3)), layers.Rescaling(1 / 255), linear_in_keras(model)])
    plain, scaled = load(net), load(net, std="1/255")
    scores(plain, x)
    torch.testing.assert_close(scores(scaled, x), model(x))
    assert ["input_scale" in {one.code for one in m.classifier.findings} for m in (plain, scaled)] == [True, False]


@pytest.mark.parametrize("name", ["net.keras", "net.h5"])
def test_a_lambda_layer_needs_trust(load, scores, saved, problem, name):
    model, (x, _), *_ = problem
    doubled = layers.Lambda(lambda x: 2 * x, output_shape=(4,))
    path = saved(keras.Sequential([keras.Input((4, 4, 3)), *linear_in_keras(model).layers, doubled]), name)
    with pytest.raises(InputError, match="--trust-pickle"):
        load(path)
    torch.testing.assert_close(scores(load(path, trust_pickle=True), x), 2 * model(x))


def test_stale_keys_are_dropped_on_a_copy(load, scores, saved, tmp_path):
    stack = [layers.DepthwiseConv2D(3), layers.SeparableConv2D(4, 3), layers.Reshape((16, 4)), layers.LSTM(3)]
    net, x = keras.Sequential([keras.Input((8, 8, 3)), *stack]), torch.rand(5, 3, 8, 8)
    path = saved(net, "old.h5")

    def write(*added):
        with h5py.File(path, "r+") as file:
            config = json.loads(file.attrs["model_config"])
            for layer, keys in zip(config["config"]["layers"][1:], added, strict=True):
                layer["config"] |= keys
            file.attrs["model_config"] = json.dumps(config)

    write({"groups": 1}, {"groups": 1, "kernel_initializer": "zeros"}, {}, {"time_major": False})
    before = (tmp_path / "old.h5").read_bytes()
    torch.testing.assert_close(scores(load(path), x), net(x.movedim(1, -1)))
    assert (tmp_path / "old.h5").read_bytes() == before
    write({}, {}, {}, {"time_major": True})  # Without this one, it would be another model.
    with pytest.raises(InputError, match="time_major"):
        load(path)


def test_the_hash_follows_weights_and_settings_and_not_automatic_names(load, saved, problem, tmp_path):
    model = problem[0]
    variants = [{}, {}, {"scale": 2.0}, {"activation": "relu"}, {"activation": "tanh"}]
    live = [load(linear_in_keras(model, **variant)) for variant in variants]
    assert (live[0].hash, live[0].reusable, live[0].parameters) == (live[1].hash, True, 4 * 48 + 4)
    assert len({one.hash for one in live}) == 4
    path = saved(linear_in_keras(model))
    assert load(path).hash == load(path).hash != load(saved(linear_in_keras(model, scale=2.0))).hash
    (tmp_path / "nets.py").write_text(FACTORY)
    first, second = (load(f"{tmp_path}/nets.py:custom") for _ in range(2))
    assert (first.hash, first.reusable) == (second.hash, False)


def test_what_cannot_be_evaluated_says_what_to_do(load, problem, tmp_path):
    linear_in_keras(problem[0]).save_weights(weights := tmp_path / "net.weights.h5")
    (tmp_path / "bad.keras").write_text("no model")
    two = [keras.Input((2,)), keras.Input((2,))]
    for source, settings, message in [
        (str(weights), {}, r"--weights net\.weights\.h5"),
        (str(tmp_path / "bad.keras"), {}, "not a Keras file"),
        ("builtin:digits_cnn", {"weights": weights}, "Keras 2's weights"),
        (keras.Sequential([layers.Dense(2)]), {}, "no weights yet"),
        (keras.Model(two, layers.Add()(two)), {}, "takes 2 inputs"),
        (keras.Sequential([keras.Input((2,), dtype="uint8"), layers.Dense(2)]), {}, "uint8 inputs"),
    ]:
        with pytest.raises(InputError, match=message):
            load(source, **settings)


def test_another_back_end_or_a_missing_extra_is_refused(load, saved, problem, monkeypatch):
    path = saved(linear_in_keras(problem[0]))
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with pytest.raises(InputError, match="already imported with the jax back end"):
        load(path)
    assert os.environ["KERAS_BACKEND"] == "jax"
    monkeypatch.setitem(sys.modules, "keras", None)
    with pytest.raises(InputError, match=r"pip install \".\[keras\]\""):
        load(path)


def with_dropout_and_batch_norm():
    stack = [layers.Conv2D(4, 3), layers.BatchNormalization(momentum=0.5), layers.ReLU(), layers.Flatten()]
    return keras.Sequential([keras.Input((6, 6, 3)), *stack, layers.Dropout(0.2), layers.Dense(2, "softmax")])


def test_a_keras_file_is_trained_and_keras_itself_takes_the_weights(tmp_path):
    (model := with_dropout_and_batch_norm()).save(file := tmp_path / "net.keras")
    run, (images, labels) = trained_in(tmp_path / "run", file, epochs=3), bright_and_dark(1)
    tensors, before = load_file(best := tmp_path / "run" / "best.safetensors"), model.get_weights()
    model.set_weights([tensors[f"weights.{at}"].numpy() for at in range(len(before))])
    assert (model.predict(images, verbose=0).argmax(1) == labels).mean() == value(run, "clean_accuracy") > 0.95
    assert not any(np.array_equal(*pair) for pair in zip(before[2:], model.get_weights()[2:], strict=True))
    assert value(attack_points(file, (images, labels), weights=best, eps=0.001)) > 0.95
    assert "keras_by_recipe" in {one.code for one in run.results.training.findings}


def test_a_resumed_keras_training_ends_with_the_same_weights(tmp_path):
    with_dropout_and_batch_norm().save(file := tmp_path / "net.keras")
    runs = [trained_in(tmp_path / name, file, epochs=epochs) for name, epochs in (("a", 1), ("a", 2), ("b", 2))]
    resumed, whole = (load_file(tmp_path / name / "best.safetensors") for name in "ab")
    assert runs[1].results.training.cost.backward == 96
    assert all(torch.equal(resumed[name], whole[name]) for name in whole)


def test_a_keras_model_is_poisoned_and_its_hidden_features_are_filtered():
    given = {"source": 0, "target": 1, "fraction": 0.2, "epochs": 8, "batch_size": 16, "seeds": 1, "quiet": True}
    data = bright_and_dark(0, 200), bright_and_dark(1)
    run = stressmark.poison(with_dropout_and_batch_norm, *data, defense="spectral", learning_rate=0.01, **given)
    filtered, plain = (entry.metrics for entry in run.evaluations)
    assert plain["attack_success_rate"].value > 0.9 > 0.5 > plain["control_success_rate"].value
    assert filtered["poison_recall"].value > 0.8


def test_dp_sgd_is_refused_for_keras(tmp_path):
    with pytest.raises(InputError, match="DP-SGD needs torch's own layers"):
        trained_in(tmp_path, with_dropout_and_batch_norm, privacy={"epsilon": 8})
