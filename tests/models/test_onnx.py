import os
import sys

import numpy as np
import pytest
import torch
from torch import nn

import stressmark
from stressmark import InputError
from stressmark.models.foreign import onnx_conversion
from stressmark.models.prepared.preparing import respond
from tests.exact import (
    Wrapped,
    attack_points,
    findings,
    images_for,
    linear_problem,
    small_cnn,
    value,
)

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def in_onnxruntime(path, x):
    return torch.from_numpy(onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})[0])


def spoil_conversion(monkeypatch, change):
    forward = onnx_conversion.Converted.forward
    monkeypatch.setattr(onnx_conversion.Converted, "forward", lambda self, x: [change(y) for y in forward(self, x)])


@pytest.mark.parametrize(
    "ending",
    [
        lambda logits: logits,
        lambda logits: (1e4 * logits).softmax(1),
        lambda logits: 100 * (1e4 * logits).softmax(1),
    ],
    ids=["logits", "saturated", "percentages"],
)
def test_robust_accuracy_is_the_exact_one(export, problem, ending):
    model, data, eps, exact = problem
    run = attack_points(export(nn.Sequential(model, Wrapped(ending)), data[0]), data, eps=eps)
    assert (value(run, "clean_accuracy"), value(run)) == (1, pytest.approx(exact))
    assert "onnx_converted" in findings(run)


@pytest.mark.parametrize("norm", [nn.BatchNorm2d(3), nn.GroupNorm(1, 3)], ids=["batch", "group"])
def test_a_norm_that_the_export_keeps_passes_gradients(export, load, calibrated, norm):
    net = nn.Sequential(norm, small_cnn()).eval()
    nn.init.constant_(norm.weight, 1.7)
    x, _ = images_for(net)
    with calibrated(load(export(net, x)), x) as classifier:
        torch.testing.assert_close(respond(classifier, x)[1], respond(net, x)[1], atol=1e-4, rtol=1e-3)


def test_values_are_onnxruntimes_even_where_the_conversion_is_slightly_off(export, load, calibrated, monkeypatch):
    net = small_cnn()
    x, _ = images_for(net)
    path = export(net, x)
    spoil_conversion(monkeypatch, lambda y: y * 1.0001)
    with calibrated(load(path), x) as classifier:
        scores, gradient = respond(classifier, x)
    assert torch.equal(scores, in_onnxruntime(path, x))
    torch.testing.assert_close(gradient, respond(net, x)[1], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda y: y.roll(1, 1), "outputs differ"),
        (lambda y: y if len(y) == 1 else y - y.mean(0), "outputs differ"),
        (lambda y: y[:, :2], "returns the shape"),
        (lambda y: y.view(5, 5, 5), "failed with RuntimeError"),
    ],
)
def test_a_conversion_that_disagrees_is_not_used(export, load, calibrated, problem, monkeypatch, change, reason):
    model, (x, _), *_ = problem
    spoil_conversion(monkeypatch, change)
    with calibrated(load(export(model, x)), x) as classifier:
        scores = classifier(x.clone().requires_grad_())
    assert not scores.requires_grad
    torch.testing.assert_close(scores, model(x))
    assert [(one.code, reason in one.message) for one in classifier.findings] == [("onnx_black_box", True)]


def test_a_graph_that_does_not_convert_is_attacked_by_queries(tmp_path):
    make = onnx.helper
    x, y = (make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", 2]) for name in "xy")
    node = make.make_node("Scaler", ["x"], ["y"], domain="ai.onnx.ml", offset=[0.0], scale=[2.0])
    opsets = [make.make_opsetid("", 17), make.make_opsetid("ai.onnx.ml", 1)]
    graph = make.make_graph([node], "scaler", [x], [y])
    onnx.save(make.make_model(graph, opset_imports=opsets, ir_version=8), tmp_path / "ml.onnx")
    run = attack_points(str(tmp_path / "ml.onnx"), queries=200)
    assert value(run) == 2 / 4
    assert "onnx_black_box" in findings(run)


def test_a_quantised_graph_is_a_black_box(export, load, calibrated, problem, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    model, (x, _), *_ = problem
    quantize_dynamic(export(model, x), tmp_path / "int8.onnx")
    with calibrated(load(str(tmp_path / "int8.onnx")), x) as classifier:
        assert not classifier(x.clone().requires_grad_()).requires_grad
    assert "quantised" in classifier.findings[0].message


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize(
    "flatten", [lambda x: x.reshape(len(x), 48), lambda x: x.reshape(len(x) * 48).reshape(len(x), 48)]
)
def test_a_fixed_batch_size_takes_any_number(export, load, calibrated, problem, size, flatten):
    model, (x, _), *_ = problem
    path = export(nn.Sequential(Wrapped(flatten), model[1], nn.Softmax(1)), x[:size], fixed=True)
    with calibrated(load(path), x) as classifier:
        torch.testing.assert_close(respond(classifier, x[:7]), respond(model, x[:7]))


def test_a_single_sigmoid_gives_up_its_logit(export, load, scores, problem):
    model, (x, _), *_ = problem
    path = export(nn.Sequential(model, Wrapped(lambda y: (1e3 * y[:, 0]).sigmoid())), x)
    torch.testing.assert_close(scores(load(path), x)[:, 1], 1e3 * model(x)[:, 0], atol=1e-2, rtol=1e-4)


@pytest.mark.parametrize(
    ("channels", "arrange", "restore"),
    [
        (3, lambda x: x.movedim(1, -1), lambda x: x.permute(0, 3, 1, 2)),
        (1, lambda x: x[:, 0], lambda x: x),
        (3, lambda x: x.flatten(1), lambda x: x),
    ],
    ids=["channels last", "grey", "flat"],
)
def test_other_layouts_are_adapted(export, load, scores, channels, arrange, restore):
    model, x, _ = linear_problem(4, (channels, 5, 5))
    path = export(nn.Sequential(Wrapped(restore), model), arrange(x))
    torch.testing.assert_close(scores(load(path), x), model(x))
    with pytest.raises(InputError, match=r"data's have the shape \(2, 5, 5\)"):
        scores(load(path), torch.rand(4, 2, 5, 5))


def test_one_of_several_outputs_must_be_named(export, load, scores, problem):
    model, (x, _), *_ = problem
    path = export(nn.Sequential(model, Wrapped(lambda y: (-y, y))), x, outputs=("other", "classes"))
    for key in ("classes", "1"):
        torch.testing.assert_close(scores(load(path, output_key=key), x), model(x))
    with pytest.raises(InputError, match="several outputs: other, classes"):
        load(path)
    with pytest.raises(InputError, match='Did you mean "classes"'):
        load(path, output_key="clases")


def test_external_data_is_read_and_hashed(export, load, calibrated, problem, tmp_path):
    model, (x, _), *_ = problem
    path, data = export(model, x), tmp_path / "net.data"
    onnx.save(onnx.load(path), path, save_as_external_data=True, location=data.name, size_threshold=0)
    first = load(path)
    with calibrated(first, x) as classifier:
        torch.testing.assert_close(respond(classifier, x), respond(model, x))
    assert (load(path).hash, first.parameters) == (first.hash, 4 * 48 + 4)
    (-np.fromfile(data, np.float32)).tofile(data)
    assert load(path).hash != first.hash
    data.unlink()
    with pytest.raises(InputError, match=r"weights of net\.onnx does not exist"):
        load(path)


def test_a_run_with_workers_verifies_until_the_file_changes(export, problem, tmp_path):
    model, (x, y), eps, exact = problem
    np.savez(tmp_path / "data.npz", x=x, y=y)
    run = attack_points(export(model, x), tmp_path / "data.npz", eps=eps, workers=2, out=tmp_path / "run")
    assert value(run) == pytest.approx(exact)
    assert stressmark.verify(tmp_path / "run", model=str(tmp_path / "net.onnx")).exit_code == 0
    export(linear_problem(4, (3, 4, 4), seed=1)[0], x)
    assert stressmark.verify(tmp_path / "run", model=str(tmp_path / "net.onnx")).exit_code == 1


def test_graphs_that_cannot_be_evaluated_are_refused(export, load, scores, tmp_path):
    x = torch.rand(4, 3, 8, 8)
    with pytest.raises(InputError, match="uint8 inputs"):
        load(export(Wrapped(lambda x: x.float().mean((2, 3))), x.byte()))
    with pytest.raises(InputError, match="train mode"):
        load(export(small_cnn(), x, training=torch.onnx.TrainingMode.TRAINING, do_constant_folding=False))
    with pytest.raises(InputError, match="one row of class scores"):
        scores(load(export(Wrapped(lambda x: x.mean((0, 2, 3))), x[:1], fixed=True)), x)
    for content in (b"", b"no model"):
        (tmp_path / "bad.onnx").write_bytes(content)
        with pytest.raises(InputError, match="Export the model again"):
            load(str(tmp_path / "bad.onnx"))


def test_a_missing_extra_gives_its_install_line_and_telemetry_is_off(export, load, problem, monkeypatch):
    path = export(problem[0], problem[1][0])
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.setitem(sys.modules, "onnx2pytorch", None)
    with pytest.raises(InputError, match=r"pip install \".\[onnx\]\""):
        load(path)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_a_saved_model_is_refused_with_the_commands_that_convert_it(load, tmp_path):
    (tmp_path / "saved_model.pb").touch()
    for source in (tmp_path, tmp_path / "saved_model.pb"):
        with pytest.raises(InputError, match=r"tf2onnx\.convert --saved-model"):
            load(str(source))
