from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats

import stressmark
from stressmark import InputError
from stressmark.core.corruption_names import ALL, COMMON, EXTRA, SEVERITIES
from stressmark.core.intervals import rate
from stressmark.core.resampling import Resampling
from stressmark.evaluations.corruption.baselines import alexnet
from stressmark.evaluations.corruption.figures import Tally
from tests.corruption.helpers import Reader, clean_set, corrupt, write_set
from tests.exact import Wrapped, findings, value

RESNET50 = (68.5, 70.9, 74.0, 61.1, 73.2, 61.9, 63.7, 67.8, 62.7, 54.5, 32.2, 60.9, 55.0, 55.1, 46.2)


def test_a_published_resnet50_gets_its_published_figures():
    count, baseline = 2500, {"errors": alexnet(SEVERITIES).errors}
    samples = {"label": np.zeros(count, int), "clean_prediction": np.arange(count) < 0.2328 * count - 0.5}
    for name, error in zip(COMMON, RESNET50, strict=True):
        wrong = (np.arange(5 * count) < round(error * 5 * count / 100)).reshape(count, 5)
        samples |= {f"{name}_{severity}": wrong[:, severity - 1] for severity in SEVERITIES}
    metrics = Tally(samples, COMMON, SEVERITIES, True, {"paired": True}, baseline, None).metrics()
    figures = [metrics[name].value for name in ("mce", "corruption_accuracy", "normalized_mce", "relative_mce")]
    assert figures == pytest.approx([0.6051, 0.3949, 0.7636, 1.0628], abs=1e-4)


def test_the_mean_is_of_the_15_and_the_extras_stay_outside(tmp_path):
    data = write_set(
        tmp_path, lambda name, severity: 20 if name in EXTRA else severity + 10 * (name == "fog"), names=ALL
    )
    run = corrupt(Reader(), data, corruptions="all", clean_data=clean_set(1))
    assert (value(run, "mce"), value(run, "extra_error")) == pytest.approx(((3 + 10 / 15) / 20, 1))
    assert (value(run, "fog_error"), value(run, "worst_cell_error"), value(run, "clean_accuracy")) == pytest.approx(
        (0.65, 0.75, 0.95)
    )
    details = run.evaluations[0].details
    assert (details["worst_cell"], details["subset"], details["images"]["source"]) == (
        {"corruption": "fog", "severity": 5},
        None,
        "published",
    )
    # Class 0 has the rows 0 and 10: the first is always wrong, and the second only under fog.
    assert details["per_class"][0]["error"]["value"] == pytest.approx((1 + 1 / 15) / 2)
    assert run.metrics["normalized_mce"].value is None
    assert "baseline" in run.metrics["normalized_mce"].reason


def failing_on(code):
    """Return a `Reader` that gives no answer for pictures of this code, which is no class's."""

    def read(batch):
        return Reader()(batch).masked_fill((255 * batch.flatten(1)[:, :1]).round() == 10 * code, torch.nan)

    return Wrapped(read)


@pytest.mark.parametrize("count", [20, 40], ids=["paired", "other images"])
def test_no_answer_on_a_clean_image_does_not_lower_the_relative_error(tmp_path, count):
    data = write_set(tmp_path / "set", lambda name, severity: 10, names=["fog"])
    corrupt(Reader(), data, clean_data=clean_set(0), corruptions="fog", out=tmp_path / "baseline")
    images, labels = clean_set(0, count)
    images[-4:] = 200
    settings = {"corruptions": "fog", "baseline": tmp_path / "baseline", "out": tmp_path / "run"}
    run = corrupt(model := failing_on(20), data, clean_data=(images, labels), **settings)
    assert (value(run, "clean_accuracy"), value(run, "relative_mce")) == pytest.approx((1 - 4 / count, 1))
    assert stressmark.verify(tmp_path / "run", model=model).altered == []


def test_no_answer_from_the_baseline_does_not_lower_the_normalised_error(tmp_path):
    data = write_set(tmp_path / "set", lambda name, severity: 10, names=["fog"])
    images = np.load(data / "fog.npy")
    images[19::20] = 200
    np.save(data / "fog.npy", images)
    corrupt(failing_on(20), data, corruptions="fog", out=tmp_path / "baseline")
    ours = write_set(tmp_path / "ours", lambda name, severity: 10, names=["fog"])
    assert value(corrupt(Reader(), ours, corruptions="fog", baseline=tmp_path / "baseline"), "normalized_mce") == 1


def test_a_baseline_run_normalises_each_corruption_before_the_mean(tmp_path):
    settings = {"corruptions": "snow,fog"}
    theirs = write_set(tmp_path / "theirs", lambda name, severity: {"snow": 8, "fog": 10}.get(name, 0))
    corrupt(Reader(), theirs, clean_data=clean_set(4), out=tmp_path / "baseline", **settings)
    ours = write_set(tmp_path / "ours", lambda name, severity: {"snow": 4, "fog": 8}.get(name, 0))
    run = corrupt(Reader(), ours, clean_data=clean_set(2), baseline=tmp_path / "baseline", **settings)
    assert [value(run, name) for name in ("mce", "normalized_mce", "relative_mce")] == pytest.approx(
        [0.3, 0.65, (2 / 4 + 6 / 6) / 2]
    )
    assert "baseline_differs" in findings(run)
    with pytest.raises(InputError, match="no result for frost at severity 1"):
        corrupt(Reader(), ours, baseline=tmp_path / "baseline", corruptions="frost")


def test_a_model_against_itself_is_100_percent_and_a_flawless_baseline_gives_no_ratio(tmp_path):
    data = write_set(tmp_path / "set", lambda name, severity: 20 * (name != "snow"), count=40)
    corrupt(Reader(), data, out=tmp_path / "baseline")
    same = corrupt(Reader(), data, corruptions="noise", baseline=tmp_path / "baseline")
    assert (value(same, "normalized_mce"), "baseline_differs" in findings(same)) == (1, False)
    assert "no error" in corrupt(Reader(), data, baseline=tmp_path / "baseline").metrics["normalized_mce"].reason


def test_the_interval_resamples_images_and_not_cells(tmp_path):
    metric = corrupt(Reader(), write_set(tmp_path, lambda name, severity: 30, count=100)).metrics["mce"]
    # All 75 cells are alike, so they say no more than one of them.
    assert (metric.n, metric.high - metric.low) == (100, pytest.approx(2 * 1.96 * (0.3 * 0.7 / 100) ** 0.5, rel=0.1))


def test_resampled_intervals_cover_the_truth():
    generator = np.random.default_rng(0)
    metrics = [
        Resampling({"x": generator.beta(0.5, 1.5, 100)}).share(lambda means: means["x"], better="lower")
        for _ in range(200)
    ]
    assert 0.9 < np.mean([metric.low < 0.25 < metric.high for metric in metrics]) < 0.99


@pytest.mark.parametrize(("count", "wrong"), [(12, 6), (50, 0)])
def test_a_ratio_on_few_images_or_errors_has_the_exact_interval_of_its_numerator(count, wrong):
    # Alike for all images, so that resampling sees no spread at all.
    cells = {f"fog_{one}": np.arange(count) % 2 == one % 2 if wrong else np.zeros(count, bool) for one in (1, 2)}
    samples, baseline = {"label": np.zeros(count, int), **cells}, {"errors": {"fog": 0.8, "clean": 0.3}}
    clean = {"paired": False, "correct": 900, "samples": 1000}
    metrics = Tally(samples, ["fog"], (1, 2), True, clean, baseline, None).metrics()
    exact, normalized = rate(wrong, count, better="lower"), metrics["normalized_mce"]
    assert (normalized.low, normalized.high) == pytest.approx((exact.low / 0.8, exact.high / 0.8))
    assert metrics["relative_mce"].high == pytest.approx((exact.high - 0.1) / 0.5)


def test_a_baseline_of_another_task_is_refused(tmp_path):
    images, labels = clean_set(2)
    corrupt(Reader(), (images[..., 0], labels), corruptions="fog", out=tmp_path)
    with pytest.raises(InputError, match="colour channels: 1 there, and 3 here"):
        corrupt(Reader(), (images, labels), corruptions="fog", baseline=tmp_path)


def test_no_error_on_a_sample_is_not_called_certain(tmp_path):
    metric = corrupt(Reader(), write_set(tmp_path, lambda name, severity: 0, count=50)).metrics["mce"]
    assert (metric.value, metric.high) == (0, pytest.approx(1 - 0.025 ** (1 / 50)))


@pytest.mark.parametrize(
    ("subset", "words"), [({"corruptions": "weather"}, "4 of 15"), ({"severities": "1-2"}, "severity 1, 2")]
)
def test_a_subset_says_so_wherever_its_mean_is_shown(tmp_path, subset, words):
    run = corrupt(Reader(), write_set(tmp_path / "set", lambda name, severity: 2), out=tmp_path / "run", **subset)
    report = (run.folder / "report.html").read_text(encoding="utf-8")
    assert all(
        words in text for text in (run.metrics["mce"].reason, findings(run)["subset"].message, repr(run), report)
    )
    assert words in run.metrics["worst_cell_error"].reason
    assert (words in (run.metrics["fog_error"].reason or "")) == ("severities" in subset)
    assert "mean error on a subset" in report
    assert "mCE (mean error)" not in report


def test_extras_alone_give_no_mce(tmp_path):
    run = corrupt(Reader(), write_set(tmp_path, lambda name, severity: 2, names=EXTRA), corruptions="extra")
    assert (value(run, "mce"), value(run, "extra_error")) == (None, pytest.approx(0.1))


def test_a_clean_set_of_other_images_is_scored_apart_and_warned_of(tmp_path):
    run = corrupt(Reader(), write_set(tmp_path, lambda name, severity: 5), clean_data=clean_set(3, count=30))
    assert (value(run, "clean_accuracy"), run.metrics["clean_accuracy"].n, run.metrics["mce"].n) == (0.9, 30, 20)
    assert "clean_data_differs" in findings(run)


@pytest.mark.parametrize("count", [40, 500])
def test_the_upper_end_of_a_few_errors_is_as_rarely_too_low_as_it_claims(count):
    for wrong in range(1, 9):
        metric = Resampling({"x": np.arange(count) < wrong}).share(lambda means: means["x"], better="lower")
        # If the truth lay just above the interval, so few errors would be seen this often.
        assert stats.binom.cdf(wrong, count, metric.high) < 0.035


def test_a_run_from_before_intervals_were_widened_still_verifies(tmp_path, monkeypatch):
    data = write_set(tmp_path / "set", lambda name, severity: 2, count=40, names=["fog"])
    new = corrupt(Reader(), data, corruptions="fog", out=tmp_path / "new")
    monkeypatch.setattr("stressmark.evaluations.corruption.evaluation.Tally", partial(Tally, widened=False))
    old = corrupt(Reader(), data, corruptions="fog", out=tmp_path / "old")
    assert old.metrics["mce"].high < new.metrics["mce"].high
    assert [stressmark.verify(run.folder, model=Reader()).altered for run in (old, new)] == [[], []]
