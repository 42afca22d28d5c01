from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from stressmark.core.errors import InputError

# As logits, these lie in [0, 1] and sum to 1, just as probabilities would.
POINTS = torch.tensor([[0.55, 0.45], [0.6, 0.4], [0.8, 0.2], [0.4, 0.6]])
MARGINS = POINTS[:, 1] - POINTS[:, 0]
Pair = namedtuple("Pair", "features logits")


def margin(x):
    return x[:, 1] - x[:, 0]


def by_hand_softmax(x):
    powers = (x - x.amax(1, keepdim=True)).exp()
    return powers / powers.sum(1, keepdim=True)


FORMS = {
    "logits": (lambda x: x, 1, []),
    "double": (lambda x: x.double(), 1, []),
    "spatial": (lambda x: x[:, :, None, None], 1, []),
    "squeezed": (lambda x: x.squeeze(), 1, []),
    "dict": (lambda x: {"hidden": x * 2, "logits": x}, 1, []),
    "only tensor": (lambda x: (x, None), 1, []),
    "named tuple": (lambda x: Pair(-x, x), 1, []),
    "object": (lambda x: SimpleNamespace(logits=x, loss=x.sum()), 1, []),
    "log softmax": (lambda x: x.log_softmax(1), 1, []),
    "softmax": (lambda x: x.softmax(1), 1, ["probability_outputs"]),
    "saturated softmax": (lambda x: nn.Softmax(-1)(x * 5000), 5000, ["probability_outputs"]),
    "log of saturated softmax": (lambda x: (x * 5000).softmax(1).log(), 5000, ["probability_outputs"]),
    "softmax by hand": (by_hand_softmax, 1, ["probability_outputs"]),
    "one logit": (margin, 1, ["single_output"]),
    "one logit in a column": (lambda x: margin(x)[:, None], 1, ["single_output"]),
    "saturated sigmoid": (
        lambda x: (margin(x)[:, None] * 5000).sigmoid_().squeeze(1),
        5000,
        ["single_output", "probability_outputs"],
    ),
    "sigmoid by hand": (lambda x: 1 / (1 + (-margin(x)).exp()), 1, ["single_output", "probability_outputs"]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_output_gives_the_logit_margin_and_its_gradient(load, calibrated, form):
    function, scale, codes = FORMS[form]
    x = POINTS.clone().requires_grad_()
    with calibrated(load(function), POINTS) as classifier:
        scores = classifier(x)
        assert classifier(POINTS[:1]).shape == (1, 2)
    assert_close(margin(scores) / scale, MARGINS)
    assert_close(torch.autograd.grad(margin(scores).sum(), x)[0] / scale, torch.tensor([[-1.0, 1.0]] * 4))
    assert [finding.code for finding in classifier.findings] == codes


def test_one_logit_that_lies_in_the_unit_interval_on_the_samples_is_still_a_logit(load, scores):
    assert scores(load(lambda x: x[:, 0] - 0.1), POINTS).argmax(1).tolist() == [1, 1, 1, 1]


def test_one_value_that_could_be_either_needs_the_user_to_say(load, scores):
    def narrow(x):
        return 0.3 + 0.1 * margin(x).tanh()

    with pytest.raises(InputError, match=r"Set model\.outputs"):
        scores(load(narrow), POINTS)
    assert scores(load(narrow, outputs="logits"), POINTS).argmax(1).tolist() == [1] * 4
    assert scores(load(narrow, outputs="probabilities"), POINTS).argmax(1).tolist() == [0] * 4


def changed_after_softmax(x):
    probabilities = x.softmax(1)
    probabilities[:, 0].mul_(0.1)
    return probabilities


@pytest.mark.parametrize(
    "function",
    [
        changed_after_softmax,
        lambda x: (x * 1000).sigmoid(),
        lambda x: x.softmax(0),
        lambda x: x.softmax(1).flip(1),
        lambda x: (x.softmax(1) + (-3 * x).softmax(1)) / 2,
        lambda x: 1 + x.double() * 1e-12,
    ],
)
def test_the_prediction_is_always_the_users(load, scores, function):
    x = torch.rand(200, 5)
    assert torch.equal(scores(load(function), x).argmax(1), function(x).argmax(1))


@pytest.mark.parametrize("form", ["logits", "softmax", "softmax by hand", "saturated sigmoid", "sigmoid by hand"])
def test_nan_stays_nan(load, calibrated, form):
    with calibrated(load(FORMS[form][0]), POINTS) as classifier:
        found = classifier(torch.tensor([[torch.nan, 0.5], [0.2, 0.8]]))
    assert found.isnan().any(1).tolist() == [True, False]


def test_output_key_picks_among_several_tensors(load, scores):
    assert_close(scores(load(lambda x: {"a": -x, "b": x}, output_key="b"), POINTS), POINTS)
    assert_close(scores(load(lambda x: (x, -x), output_key="0"), POINTS), POINTS)


@pytest.mark.parametrize(
    ("function", "settings", "message"),
    [
        (lambda x: {"a": x, "b": x}, {}, r'"a" \(\d, 2\), "b".*output_key'),
        (lambda x: {"scores": x}, {"output_key": "score"}, 'Did you mean "scores"'),
        (lambda x: x, {"outputs": "labels"}, "more than one whole number"),
        (lambda x: x.mean(0), {}, "one row of class scores"),
        (lambda x: x[:, :, None] * x[:, None], {}, "one row of class scores"),
        (lambda x: ["cat"] * len(x), {}, "class numbers"),
        (lambda x: None, {}, "holds no tensor"),
        (lambda x: x * torch.nan, {}, "NaN for every sample"),
        (lambda x: x - 1, {"outputs": "probabilities"}, "Set it to logits"),
        (nn.Linear(3, 2), {}, r"failed on samples of the shape \(2,\).*pad or cut the clips"),
        (nn.Identity(), {"mean": "1,2,3"}, "mean has 3 values, but the data has 2"),
        (nn.Identity(), {"class_names": ["a", "b", "c"]}, "lists 3 classes, but the model has 2"),
    ],
)
def test_what_cannot_be_used_is_refused_with_the_fix(load, scores, function, settings, message):
    with pytest.raises(InputError, match=message):
        scores(load(function, **settings), POINTS)


def test_three_means_do_not_broadcast_over_a_grey_image(load, scores):
    with pytest.raises(InputError, match="1 channel"):
        scores(load(nn.Flatten(), mean="0.1,0.2,0.3"), torch.rand(4, 1, 2, 2))


def test_mean_and_std_are_inside_the_gradient_path(load, scores):
    x = POINTS.clone().requires_grad_()
    found = scores(load(nn.Identity(), mean="0.5,0.25", std="0.5,0.25"), x)
    assert_close(found, POINTS * torch.tensor([2.0, 4.0]) - 1)
    assert_close(torch.autograd.grad(found.sum(), x)[0], torch.tensor([[2.0, 4.0]] * 4))


@pytest.mark.parametrize("settings", [{}, {"mean": 0}, {"std": 1}])
def test_a_model_that_writes_to_its_input_leaves_the_callers_alone(load, scores, settings):
    x = POINTS.clone().requires_grad_()
    found = scores(load(lambda x: x.sub_(0.5).relu_(), **settings), x)
    assert torch.equal(x, POINTS)
    assert_close(torch.autograd.grad(found.sum(), x)[0], (POINTS > 0.5).float())


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_inputs_are_cast_to_the_models_type_and_scores_back(load, scores, dtype):
    net = nn.Linear(2, 3).to(dtype)
    assert_close(scores(load(net), POINTS), net(POINTS.to(dtype)).float())


def test_two_threads_do_not_mix_their_logits(load, calibrated):
    batches = [torch.randn(8, 3) for _ in range(200)]
    with calibrated(load(nn.Softmax(1)), batches[0]) as classifier, ThreadPoolExecutor(2) as pool:
        assert_close(list(pool.map(classifier, batches)), batches)


@pytest.mark.parametrize(
    ("outputs", "key", "given"),
    [
        *((outputs, "output_key", "second") for outputs in ("text", "boxes", "track")),
        *((outputs, "video_input", "frames") for outputs in ("text", "boxes", "track")),
        ("text", "input_size", 64),
        ("text", "blank", 3),
    ],
)
def test_a_key_that_the_task_does_not_read_is_refused(load, outputs, key, given):
    with pytest.raises(InputError, match=rf"model\.{key} does not apply"):
        load(nn.Identity(), outputs=outputs, **{key: given})
