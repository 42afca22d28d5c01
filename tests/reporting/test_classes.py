import json

import pytest

import stressmark
from stressmark.reporting.outline import outline
from tests.exact import images_for, small_cnn


def first_column_in_bold(run, metric, figures):
    """Give each class a figure and an interval, and return the figures as the report lists them."""
    file = run.folder / "results.json"
    stored = json.loads(file.read_text("utf-8"))
    details = stored["evaluations"][0]["details"]
    like = details["per_class"][0]
    details["per_class"] = [
        like | {"name": f"kind {at}", metric: like[metric] | dict(zip(("low", "value", "high"), one, strict=True))}
        for at, one in enumerate(figures)
    ]
    file.write_text(json.dumps(stored), "utf-8")
    rows = outline(stressmark.report(run).read_text("utf-8")).all("tr")
    return [row.all("b")[0].text for row in rows if row.text.startswith("kind ")]


# A wide interval reaches past a narrow one at both ends, so no end gives the order of the values.
FIGURES = [(0.45, 0.5, 0.55), (0.1, 0.4, 0.9), (0.1, 0.6, 0.9)]


@pytest.mark.parametrize(
    ("call", "settings", "metric", "expected"),
    [
        (stressmark.attack, {"eps": 0.01, "attack": "fgsm"}, "robust_accuracy", ["40.0%", "50.0%", "60.0%"]),
        (stressmark.corrupt, {"corruptions": ["contrast"]}, "error", ["60.0%", "50.0%", "40.0%"]),
    ],
)
def test_classes_are_in_the_order_of_the_figure_that_the_title_names(tmp_path, call, settings, metric, expected):
    model = small_cnn()
    run = call(model, images_for(model), out=tmp_path, quiet=True, **settings)
    assert first_column_in_bold(run, metric, FIGURES) == expected


def test_an_audits_classes_are_in_the_order_of_their_aucs(tmp_path):
    model = small_cnn()
    x, y = images_for(model)
    run = stressmark.audit(model, members=(x[::2], y[::2]), non_members=(x[1::2], y[1::2]), out=tmp_path, quiet=True)
    assert first_column_in_bold(run, "auc", FIGURES) == ["0.600", "0.500", "0.400"]
