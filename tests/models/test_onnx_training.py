import os

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import stressmark
from stressmark import InputError
from stressmark.models.foreign import onnx_conversion
from stressmark.models.spec import ModelSpec
from stressmark.training.untrained import trainable
from tests.exact import Wrapped, findings, value
from tests.models.trained import bright_and_dark, trained_in

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnxruntime = pytest.importorskip("onnxruntime")

IMAGES, LABELS = bright_and_dark(1)
X = torch.from_numpy(IMAGES).permute(0, 3, 1, 2).contiguous()


class Centred(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.3, 0.4, 0.5]).view(3, 1, 1))

    def forward(self, x):
        return x - self.mean


def convolutional():
    stack = [Centred(), nn.Conv2d(3, 4, 3), nn.ReLU(), nn.BatchNorm2d(4, momentum=0.3), nn.Flatten(), nn.Linear(64, 2)]
    return nn.Sequential(*stack).eval()


def over_tokens():
    """Its layer norms are equal at first, so the exporter stores them once."""
    stack = [nn.Flatten(2), nn.Linear(36, 8), nn.LayerNorm(8), nn.PReLU(), nn.Linear(8, 8), nn.LayerNorm(8)]
    return nn.Sequential(*stack, nn.Flatten(), nn.Linear(24, 2), nn.Softmax(1)).eval()


def scores_of(path):
    return torch.from_numpy(onnxruntime.InferenceSession(path).run(None, {"x": X.numpy()})[0])


@pytest.mark.parametrize("build", [convolutional, over_tokens])
def test_the_trained_graph_is_what_its_torch_model_becomes(export, seeded, tmp_path, build):
    net = build()
    file = export(net, X, do_constant_folding=build is over_tokens)
    start, run = scores_of(file), trained_in(tmp_path / "onnx", file, epochs=2)
    torch.save(net.state_dict(), tmp_path / "start.pt")
    trained_in(tmp_path / "torch", {"source": build, "weights": tmp_path / "start.pt"}, epochs=2)
    net.load_state_dict(load_file(tmp_path / "torch" / "best.safetensors"))
    scores = scores_of(tmp_path / "onnx" / "trained.onnx")
    torch.testing.assert_close(scores, net(X), atol=1e-3, rtol=1e-3)
    assert (scores - start).abs().max() > 0.2
    assert value(run, "clean_accuracy") == (scores.argmax(1).numpy() == LABELS).mean() > 0.9
    assert "onnx_as_exported" in {one.code for one in run.results.training.findings}
    assert "onnx_converted" in findings(run)
    assert torch.equal(scores_of(file), start)


def test_a_resumed_training_of_a_fixed_batch_ends_with_the_same_weights(export, seeded, tmp_path):
    file = export(convolutional(), X[:1], fixed=True)
    runs = [trained_in(tmp_path / name, file, epochs=epochs) for name, epochs in (("a", 1), ("a", 2), ("b", 2))]
    assert runs[1].results.training.cost.backward == 96
    assert (tmp_path / "a" / "trained.onnx").read_bytes() == (tmp_path / "b" / "trained.onnx").read_bytes()


def test_the_state_follows_a_move_that_replaces_buffers(export, seeded):
    module = trainable(ModelSpec(source=export(convolutional(), X)), 0, False).classifier.module.double().train()
    module.conversion(X.double())
    assert module.state_dict()["3.running_mean"].abs().min() > 0


def test_weights_replace_the_graphs_own_and_count_in_the_hash(export, load, scores, seeded, tmp_path):
    file = export(convolutional(), X)
    trained_in(tmp_path / "run", file, epochs=1)
    model = load(file, weights=(best := tmp_path / "run" / "best.safetensors"))
    torch.testing.assert_close(scores(model, X), scores_of(tmp_path / "run" / "trained.onnx"))
    tensors = load_file(best)
    save_file(tensors | {"5.bias": tensors["5.bias"] + 1}, other := tmp_path / "other.safetensors")
    assert len({model.hash, load(file).hash, load(file, weights=other).hash}) == 3
    misfits = {
        "it lacks 5.bias": {name: one for name, one in tensors.items() if name != "5.bias"},
        "the graph has no more": tensors | {"more": torch.zeros(1)},
        "another shape for 5.bias": tensors | {"5.bias": torch.zeros(3)},
    }
    for words, misfit in misfits.items():
        save_file(misfit, other)
        with pytest.raises(InputError, match=words):
            load(file, weights=other)


def test_the_trained_graph_keeps_its_normalisation_and_its_recipe(export, load, scores, seeded, tmp_path):
    trained_in(tmp_path / "run", {"source": (file := export(convolutional(), X)), "mean": 0.4, "std": 0.2}, epochs=1)
    model = load(tmp_path / "run" / "trained.onnx")
    assert torch.equal(scores(model, X), scores(load(file, weights=tmp_path / "run" / "best.safetensors"), X))
    assert (model.implied, model.record["recipe"]["epochs"]) == ({"mean": (0.4,), "std": (0.2,)}, 1)
    records = {"members": bright_and_dark(0), "non_members": bright_and_dark(1), "population": bright_and_dark(2)}
    run = stressmark.audit(tmp_path / "run" / "trained.onnx", reference_model=file, quiet=True, **records)
    assert run.evaluations[0].settings["reference_model"]["std"] == [0.2]
    assert "recipe_unknown" not in findings(run)
    assert "onnx_as_exported" in findings(run)


def test_training_does_not_write_over_the_graph_that_it_starts_from(export, seeded, tmp_path):
    trained_in(tmp_path / "run", export(convolutional(), X), epochs=1)
    with pytest.raises(InputError, match="both the weights to start from and a file that training writes"):
        trained_in(tmp_path / "run", tmp_path / "run" / "trained.onnx", epochs=1)


def test_a_graph_is_poisoned_filtered_and_pruned(export, seeded):
    given = {"source": 0, "target": 1, "fraction": 0.2, "epochs": 8, "batch_size": 16, "seeds": 1, "quiet": True}
    data, file = (bright_and_dark(0, 200), bright_and_dark(1)), export(convolutional(), X)
    run = stressmark.poison(file, *data, defense=["spectral", "fine-prune"], learning_rate=0.01, **given)
    filtered, _, plain = (entry.metrics for entry in run.evaluations)
    assert plain["attack_success_rate"].value > 0.9 > 0.5 > plain["control_success_rate"].value
    assert filtered["poison_recall"].value > 0.8
    assert {entry.status for entry in run.evaluations} == {"done"}
    assert {"victims_fine_tuned", "onnx_as_exported"} <= set(findings(run))
    assert "onnx_converted" not in findings(run)


def test_an_untrained_graph_makes_the_reference_models_and_the_audited_one_does_not(export, seeded, tmp_path):
    file = export(convolutional(), X)
    trained_in(tmp_path / "run", file, epochs=2)
    records = {"members": bright_and_dark(0), "non_members": bright_and_dark(1), "population": bright_and_dark(2)}
    given = records | {"reference_models": 2, "recipe": {"epochs": 2, "batch_size": 16}, "quiet": True}
    run = stressmark.audit(tmp_path / "run" / "trained.onnx", reference_model=file, **given)
    assert run.evaluations[0].cost.backward >= 2 * 2 * 96
    with pytest.raises(InputError, match="comes with the weights of the model under audit"):
        stressmark.audit(tmp_path / "run" / "trained.onnx", **given)


def test_what_cannot_be_trained_faithfully_is_refused(export, seeded, tmp_path, monkeypatch):
    lstm = nn.LSTM(36, 2, batch_first=True)
    recurrent = nn.Sequential(nn.Flatten(2), lstm, Wrapped(lambda outputs: outputs[0][:, -1]))
    with pytest.raises(InputError, match="cannot be trained, because its conversion to torch"):
        trained_in(tmp_path / "a", export(recurrent, X))
    with pytest.raises(InputError, match="DP-SGD needs torch's own layers"):
        trained_in(tmp_path / "b", export(convolutional(), X), privacy={"epsilon": 8})
    with pytest.raises(InputError, match="cannot be trained in float16"):
        trained_in(tmp_path / "d", export(convolutional().half(), X.half()))
    file, forward = export(convolutional(), X), onnx_conversion.Converted.forward
    monkeypatch.setattr(onnx_conversion.Converted, "forward", lambda self, x: [y.roll(1, 1) for y in forward(self, x)])
    with pytest.raises(InputError, match=r"cannot be trained, because .* differ from onnxruntime's"):
        trained_in(tmp_path / "c", file)
