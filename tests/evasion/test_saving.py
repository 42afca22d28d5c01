import csv

import numpy as np
import pytest
import torch
from PIL import Image

import stressmark
from stressmark import InputError
from tests.exact import Wrapped, attack_points, column, images_for, small_cnn, value

ONE_PIXEL = Wrapped(lambda x: 127.7 / 255 - x.flatten(1)), (np.full((1, 1, 1, 1), 128 / 255, np.float32), [0])


def test_an_example_below_one_level_wins_only_as_a_float():
    floats, levels = (
        attack_points(*ONE_PIXEL, eps="0.4/255", quantize=on, outputs="logits", layout="nchw") for on in (False, True)
    )
    assert (value(floats), value(floats, "saved_success_rate")) == (0, 0)
    assert (value(levels), levels.exit_code) == (1, 0)
    assert value(attack_points(*ONE_PIXEL, eps="1/255", quantize=True, outputs="logits", layout="nchw")) == 0


@pytest.mark.parametrize(
    ("attack", "norm", "eps", "quantize"),
    [
        ("auto", "linf", "2.6/255", True),
        ("auto", "l2", 0.1, True),
        ("square", "l2", 0.2, True),
        ("nearest", "l1", 1.0, True),
        ("auto", "l0", 2, True),
        ("deepfool", "l2", 0.5, False),
    ],
)
def test_the_pictures_are_in_budget_and_work_as_the_report_says(attack, norm, eps, quantize, tmp_path):
    model = small_cnn()
    images, labels = images_for(model)
    run = attack_points(model, (images, labels), attack=attack, norm=norm, eps=eps, quantize=quantize, queries=200)
    folder = stressmark.export(run, tmp_path / "pictures", format="png")
    with (folder / "index.csv").open() as file:
        rows = list(csv.DictReader(file))
    saved = torch.from_numpy(np.stack([Image.open(folder / row["file"]) for row in rows])).permute(0, 3, 1, 2) / 255
    works = model(saved).argmax(1) != labels
    assert works.tolist() == [row["works_when_saved"] == "True" for row in rows]
    assert works.sum() / sum(column(run, "success")) == pytest.approx(value(run, "saved_success_rate"))
    assert (value(run, "saved_success_rate") == 1) == quantize
    order = {"linf": torch.inf, "l2": 2, "l1": 1, "l0": 0}[norm]
    assert (
        torch.linalg.vector_norm((saved - images).flatten(1), order, dim=1).max()
        <= run.evaluations[0].variant["eps"] + 1e-5
    )


def test_each_budget_exports_its_own_examples(tmp_path):
    run = attack_points(eps=[0.07, 0.15])
    exports = [np.load(stressmark.export(run, tmp_path / f"{at}.npz", evaluation=at)) for at in (1, 2)]
    assert [one["x"].argmax(1).tolist() for one in exports] == [[1, 0, 0, 1], [1, 1, 0, 1]]
    with pytest.raises(InputError, match=r"2 \(L∞ 0.15\)"):
        stressmark.export(run, tmp_path / "x.npz", evaluation="linf")


def test_data_off_the_grid_cannot_be_quantized_and_vectors_are_no_pictures(tmp_path):
    with pytest.raises(InputError, match="8 bits"):
        attack_points(quantize=True)
    with pytest.raises(InputError, match="npz"):
        stressmark.export(attack_points(), tmp_path / "a.png")


def test_only_an_earlier_export_or_report_is_overwritten(project):
    run, before = attack_points(), {name: (project / name).read_bytes() for name in ("points.npz", "net.py")}
    for _ in range(2):
        stressmark.export(run, "adv.npz")
        stressmark.report(run, to="page.html")
    with pytest.raises(InputError, match="not an earlier export"):
        stressmark.export(run, "points.npz")
    with pytest.raises(InputError, match="not an earlier report"):
        stressmark.report(run, to="net.py")
    assert before == {name: (project / name).read_bytes() for name in before}
