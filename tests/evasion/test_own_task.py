"""A task of the user's own, on linear models, whose worst case is the budget times the dual norm of the weights."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import stressmark
from stressmark import InputError
from stressmark.store.examples import encode_examples, read_examples
from tests.exact import Wrapped, budget_between, column, findings, value
from tests.manual.pages import ROOT, block_with

EXAMPLE = ROOT / "examples" / "task"
WITHIN, TOLERANCE = f"{EXAMPLE / 'regression.py'}:within", 0.5


def regression(outputs=1, features=30, count=60, noise=0.25):
    generator = torch.Generator().manual_seed(0)
    model = nn.utils.skip_init(nn.Linear, features, outputs, bias=False).requires_grad_(False).eval()
    model.weight.copy_(torch.randn(outputs, features, generator=generator))
    x = 0.3 + 0.4 * torch.rand(count, features, generator=generator)
    return model, x, model(x) + noise * torch.randn(count, outputs, generator=generator)


def distances(model, x, y, norm="linf"):
    lengths = torch.linalg.vector_norm(model.weight, {"linf": 1, "l2": 2}[norm], dim=1)
    return ((TOLERANCE - (model(x) - y).abs()) / lengths).amin(1)


def attack(model, x, y, *, task=WITHIN, eps=0.01, **settings):
    return stressmark.attack(model, (x, y), task=task, eps=eps, quiet=True, **settings)


def absolute(outputs, truth):
    return TOLERANCE - (outputs - truth).abs()[:, 0]


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "task"))
    return tmp_path / "task"


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize(
    ("kind", "outputs"), [("auto", 1), ("auto", 4), ("fgsm", 1), ("bim", 1), ("pgd", 1), ("apgd", 1)]
)
def test_the_survivors_are_those_of_the_known_optimum(kind, outputs, norm):
    problem = regression(outputs)
    exact = distances(*problem, norm)
    eps = budget_between(exact)
    run = attack(*problem, eps=eps, norm=norm, attack=kind, batch_size=7)
    robust, expected = np.array(column(run, "robust")), (exact > eps).numpy()
    # One random start may set out towards the farther end of the tolerance.
    assert (robust >= expected).all() if kind in ("pgd", "apgd") else (robust == expected).all()
    assert (robust != expected).mean() < 0.2
    assert value(run, "clean_accuracy") == pytest.approx(float((exact >= 0).float().mean()))
    assert run.evaluations[0].status == "done"


def test_a_curve_finds_each_distance():
    exact = distances(*(problem := regression(3))).clamp(min=0)
    run = attack(*problem, eps=None, curve=True)
    assert column(run, "smallest") == pytest.approx(exact.tolist(), rel=0.01, abs=1e-5)


@pytest.mark.parametrize("task", [WITHIN, absolute])
@pytest.mark.parametrize(("share", "robust"), [(0.97, 1), (1.03, 0)])
def test_a_perfect_fit_breaks_though_its_error_has_no_gradient(task, share, robust):
    # Whole numbers and quarters, so that the error is exactly zero.
    model, x, _ = regression(features=3000, count=8)
    model.weight.round_()
    x = (4 * x).round() / 4
    run = attack(model, x, model(x), task=task, eps=share * TOLERANCE / float(model.weight.abs().sum()))
    assert (value(run), run.evaluations[0].status) == (robust, "done")


def test_the_manuals_segmentation_task_with_masks_from_a_file(tmp_path):
    (tmp_path / "mine.py").write_text(block_with("extending.md", "def most_pixels"))
    # A pixel is of class 1 where its first channel is the brighter, so it flips at half of their difference.
    generator = np.random.default_rng(0)
    masks, gaps = generator.integers(2, size=(30, 6, 6), dtype=np.uint8), generator.uniform(0.01, 0.3, (30, 6, 6))
    half = (gaps * (2.0 * masks - 1))[:, None]
    np.savez(tmp_path / "set.npz", x=np.concatenate([0.5 + half, 0.5 - half, 0 * half], 1, dtype="f4"), y=masks)
    model = nn.Conv2d(3, 2, 1, bias=False).requires_grad_(False)
    model.weight.copy_(torch.tensor([[0.0, 1, 0], [1, 0, 0]])[..., None, None])
    # Of 36 pixels, the fourth wrong one takes the share below 90%.
    eps = budget_between(exact := torch.tensor(gaps).flatten(1).kthvalue(4).values)
    run = stressmark.attack(model, tmp_path / "set.npz", task=f"{tmp_path}/mine.py:most_pixels", eps=eps, quiet=True)
    assert column(run, "robust") == (exact > eps).tolist()


def test_a_black_box_is_searched_by_its_scores():
    model, x, y = regression(features=6, count=30)
    eps = budget_between(exact := distances(model, x, y))
    run = attack(lambda batch: np.asarray(batch.detach()) @ model.weight[0].numpy(), x, y[:, 0], eps=eps, queries=500)
    assert run.evaluations[0].details["threat"]["knowledge"] == "scores"
    robust, expected = np.array(column(run, "robust")), (exact > eps).numpy()
    assert (robust >= expected).all()
    assert (robust != expected).mean() < 0.1


def test_a_defence_is_attacked_through():
    model, x, y = regression()
    eps = budget_between(exact := distances(model, x, y))
    # Halving the input halves what a change can do.
    run = attack(model, 2 * x - 0.5, y, eps=2 * eps, defense=lambda batch: (batch + 0.5) / 2)
    assert run.evaluations[0].metrics["robust_accuracy"].value == pytest.approx(float((exact > eps).float().mean()))


@pytest.mark.parametrize("noise", [0, 1e-3])
@pytest.mark.parametrize("of_model", [False, True])
def test_nan_is_never_robust(of_model, noise):
    def spoiled(values):
        return values.masked_fill(values > 0.6, torch.nan)

    def task(outputs, truth):
        return 2 - (outputs.nan_to_num() if of_model else spoiled(outputs)) - truth

    def model(batch):
        outputs = batch + noise * torch.randn_like(batch) if noise else batch
        return spoiled(outputs) if of_model else outputs

    x = torch.tensor([[0.2], [0.3], [0.4], [0.55], [0.7]])
    run = attack(Wrapped(model), x, torch.zeros(5), task=task, eps=0.1)
    assert column(run, "robust") == [True, True, True, False, False]
    assert (value(run), run.evaluations[0].not_evaluated) == (3 / 5, 1)


def test_a_task_that_nothing_can_break_is_inconclusive():
    run = attack(*regression(count=6), task=lambda outputs, truth: (outputs - truth) ** 2)
    assert run.evaluations[0].status == "inconclusive"
    assert "unbounded_attack_failed" in findings(run)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": 0}, "target does not work"),
        ({"targeter": "random"}, "targeter does not work"),
        ({"norm": "l2", "certify": 0.1}, "certify does not work"),
        ({"surrogate": nn.Identity()}, "surrogate does not work"),
        ({"attack": "autoattack"}, "autoattack does not work"),
        ({"attack": lambda model, x, y: x}, "does not work with a task"),
        ({"meters": [{"name": "n", "function": len, "probes": ["evasion.index"]}]}, "meters does not work"),
        ({"knowledge": "labels"}, "no labels"),
        ({"unlabelled": True}, "needs the truth"),
        ({"class_names": ["a", "b"]}, "class_names"),
        ({"task": "regression"}, "file.py:name"),
        ({"task": lambda outputs, truth: outputs < truth}, "not a tensor of floats"),
        ({"task": lambda outputs, truth: (outputs - truth).mean()}, "not a row of margins"),
        ({"task": lambda outputs, truth: outputs[:, 0] - truth}, "alone than in a batch"),
        ({"task": lambda outputs, truth: outputs - truth.mean()}, "alone than in a batch"),
        ({"task": lambda outputs, truth: (outputs > truth).float() - 0.5}, "cuts its margins off"),
    ],
)
def test_what_would_mislead_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        attack(*regression(), **settings)


def test_the_truth_must_be_there_and_be_numbers():
    model, x, _ = regression()
    with pytest.raises(InputError, match="needs the truth"):
        stressmark.attack(model, x, task=WITHIN, eps=0.01)
    with pytest.raises(InputError, match="must be numbers"):
        attack(model, x, np.array(["cat"] * len(x)))


@pytest.mark.parametrize(
    "change",
    [
        {"evaluations": [{"kind": "corruption"}]},
        {"evaluations": [{"kind": "inversion"}]},
        {"training": {"epochs": 1, "data": "regression.py:data"}},
    ],
)
def test_only_evasion_takes_a_task(example, change):
    plan = {"model": {"source": "regression.py:model", "task": WITHIN}, "data": "regression.py:data", "out": "run"}
    with pytest.raises(InputError, match="not for a task of your own"):
        stressmark.run(plan | {"evaluations": [{"kind": "evasion", "eps": 0.01}]} | change, quiet=True)


@pytest.mark.usefixtures("no_report")
def test_results_are_reused_until_the_task_or_the_truth_changes(example):
    def run():
        settings = {"task": "mine.py:margin", "eps": 0.01, "attack": "fgsm", "out": "run", "quiet": True}
        entry = stressmark.attack("regression.py:model", "set.npz", **settings).evaluations[0]
        return entry.reused, entry.metrics["robust_accuracy"].value

    # The model gives 3 here, and the budget moves that by 0.1.
    x = np.full((4, 4), 0.5, np.float32)
    np.savez("set.npz", x=x, y=[3.0, 3.1, 3.2, 3.3])
    (example / "limit.py").write_text("LIMIT = 0.35\n")
    text = "from limit import LIMIT\ndef margin(outputs, truth):\n    return LIMIT + outputs - truth\n"
    (example / "mine.py").write_text(text)
    assert [run(), run()] == [(False, 3 / 4), (True, 3 / 4)]
    (example / "limit.py").write_text("LIMIT = 0.25\n")
    assert run() == (False, 2 / 4)
    (example / "mine.py").write_text(text.replace("LIMIT +", "LIMIT - 0.1 +"))
    assert run() == (False, 1 / 4)
    np.savez("set.npz", x=x, y=[3.0, 3.0, 3.0, 3.0])
    assert run() == (False, 1)


def test_the_example_from_its_plan_to_its_report(example, command):
    assert command("run", "regression.yaml", "--out", "run", "--workers", 2).code == 0
    run = stressmark.Run("run")
    # The weights' sizes add up to 10.
    for number, eps in enumerate((0.01, 0.02, 0.04), 1):
        samples = run.samples(number).to_pydict()
        assert samples["robust"] == [margin > 10 * eps for margin in samples["clean_margin"]]
    assert block_with("extending.md", "def within") in (example / "regression.py").read_text()
    page = re.sub(r"(?s)<(style|script).*?</\1>|<.*?>", "", (example / "run" / "report.html").read_text())
    assert "Every output is within 0.5 of the truth." in page
    assert not re.findall(r"(?i)class|cross-entropy", page)
    assert sorted(np.load(stressmark.export("run", "found.npz", evaluation=1))) == ["index", "success", "x"]


@pytest.mark.usefixtures("no_report")
def test_verify_runs_only_the_task_that_it_is_given(example, command):
    stressmark.run("regression.yaml", limit=10, out="run", quiet=True)
    shutil.copy("regression.py", "trusted.py")
    (example / "regression.py").write_text("open('ran', 'w')")
    ended = command("verify", "run")
    assert (ended.code, "no model was asked" in ended.out) == (0, True)
    ended = command("verify", "run", "--model", "trusted.py:model", "--data", "trusted.py:data")
    assert (ended.code, "your copy with --task" in ended.err, (example / "ran").exists()) == (2, True, False)


@pytest.mark.usefixtures("no_report")
def test_verify_judges_each_example_by_the_task_and_the_truth(tmp_path):
    model, x, y = regression(count=30)
    attack(model, x, y, task=absolute, out=tmp_path)
    found = stressmark.verify(tmp_path, model=model, task=absolute, data=(x, y))
    assert (found.altered, "30 of 30 clean inputs" in found.coverage[0]) == ([], True)
    kinder = stressmark.verify(tmp_path, model=model, task=lambda *given: absolute(*given) + 1, data=(x, y))
    assert "the model's hash" in kinder.altered[0]
    assert "the data's hash" in stressmark.verify(tmp_path, model=model, task=absolute, data=(x, y + 1)).altered[0]
    with pytest.raises(InputError, match="Pass it as task"):
        stressmark.verify(tmp_path, model=model, data=(x, y))
    file = tmp_path / stressmark.Run(tmp_path).evaluation().examples[0]
    file.write_bytes(
        encode_examples([replace(one, changed=[one.clean] * len(one.changed)) for one in read_examples(file)])
    )
    faults = stressmark.verify(tmp_path, model=model, task=absolute, data=(x, y)).altered
    assert any("the model's answer on its example is not the recorded one" in fault for fault in faults)


@pytest.mark.usefixtures("no_report")
def test_two_tasks_are_not_compared_as_one(example):
    problem = regression(count=10)
    for name, task in {"a": WITHIN, "b": "regression.py:within", "c": absolute}.items():
        attack(*problem, task=task, attack="fgsm", out=name)
    attack(*problem[:2], problem[2] / 2, attack="fgsm", out="d")
    assert len(stressmark.compare("a", "b").pairs) == 1
    for other, message in (("c", "task is"), ("d", "another content")):
        with pytest.raises(InputError, match=message):
            stressmark.compare("a", other)
