import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import save_file

import stressmark
from stressmark.core.hashing import digest_file
from stressmark.core.intervals import rate
from stressmark.core.results import Results
from stressmark.store.examples import Example, encode_examples, read_examples
from stressmark.store.folder import seal_of
from tests.exact import LABELS, POINTS, Wrapped, attack_points
from tests.project import FLAGS, MODEL

NAMED = ("--model", "net.py:build")


@pytest.fixture
def run(project, command):
    command("attack", *FLAGS, "--eps", "0.07,0.15", "--out", "run")
    return project / "run"


def forge(run, change=lambda entry: None):
    """Edit the first entry, and make every checksum anew, as a careful forger would."""
    results = json.loads((run / "results.json").read_text())
    change(results["evaluations"][0])
    for entry in results["evaluations"]:
        entry["files"] = {name: digest_file(run / name) for name in entry["files"]}
    results["seal"] = seal_of(Results.model_validate(results))
    (run / "results.json").write_text(json.dumps(results))


def replace_example(run, index, changed):
    (file,) = run.glob("examples/*")
    examples = [
        Example(index, one.clean, [np.float32(changed)]) if one.index == index else one for one in read_examples(file)
    ]
    file.write_bytes(encode_examples(examples))
    forge(run)


def test_a_run_verifies_where_it_is_and_after_a_move(project, command, run):
    ended = command("verify", run, *NAMED, "--data", "points.npz")
    assert (ended.code, "2 of 2 examples and 4 of 4 clean inputs" in ended.out) == (0, True)
    shutil.copytree(
        project, elsewhere := project.parent / f"{project.name}-copy", ignore=shutil.ignore_patterns(".stressmark")
    )
    for name in ("net.py", "net.safetensors"):
        (project / name).unlink()
    assert (
        command(
            "verify",
            elsewhere / "run",
            "--model",
            f"{elsewhere}/net.py:build",
            "--weights",
            elsewhere / "net.safetensors",
        ).code
        == 0
    )


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize(("row", "radius"), [(None, None), (1, 0.3), (3, 0.01)])
def test_a_certified_radius_must_follow_from_the_models_votes(tmp_path, row, radius, noise, norm):
    model = Wrapped(lambda x: x + noise * torch.randn_like(x)) if noise else torch.nn.Identity()
    run = attack_points(model, attack="fgsm", norm=norm, eps=0.02, certify=0.25, certify_draws=4000, out=tmp_path / "r")
    if radius:
        table = pq.read_table(file := run.folder / run.evaluation().table)
        radii = [radius if at == row else one for at, one in enumerate(table["certified_radius"].to_pylist())]
        pq.write_table(table.drop_columns("certified_radius").append_column("certified_radius", [radii]), file)
        forge(run.folder)
    found = stressmark.verify(run.folder, model=model)
    assert sum("votes do not give its certified radius" in fault for fault in found.altered) == bool(radius)
    count = 4 if row == 3 else 3
    assert any(f"counted again for {count} of {count} certificates" in line for line in found.coverage)


def test_the_certificates_of_unlabelled_samples_on_a_random_model_verify():
    # The mean scores favour one class, and most draws the other.
    model = Wrapped(lambda x: x + torch.tensor([100.0, 0.0]) * (torch.rand(len(x), 1) < 0.3) - torch.tensor([9.0, 0]))
    points = np.tile(POINTS, (16, 1))
    run = attack_points(model, points, attack="fgsm", norm="l2", eps=0.02, certify=0.25, draws=2)
    found = stressmark.verify(run, model=model)
    assert (max(run.samples()["certified_radius"].to_pylist()) > 0, found.altered) == (True, [])


def test_code_runs_only_if_it_is_named_or_confirmed(project, command):
    (project / "stage.py").write_text("import pathlib\npathlib.Path('ran').touch()\ndef keep(x):\n    return x\n")
    (project / "net.py").write_text(MODEL + "import pathlib\npathlib.Path('loaded').touch()\n")
    command("attack", *FLAGS, "--eps", "0.07", "--defense", "bit-depth:8+stage.py:keep", "--out", "run")
    for name in ("ran", "loaded"):
        (project / name).unlink()
    assert [command("verify", "run", *flags).code for flags in ((), NAMED)] == [2, 2]
    assert not (project / "ran").exists()
    assert not (project / "loaded").exists()
    assert [
        command("verify", "run", *flags).code for flags in (("--yes",), (*NAMED, "--defense", "stage.py:keep"))
    ] == [0, 0]


def test_other_weights_or_data_are_found(project, command, run):
    save_file({"weight": 2 * torch.eye(2)}, "other.safetensors")
    np.savez("other.npz", x=POINTS, y=1 - LABELS)
    for flags, words in (
        (("--weights", "other.safetensors"), "model's hash"),
        (("--data", "other.npz"), "data's hash"),
    ):
        ended = command("verify", run, *NAMED, *flags)
        assert (ended.code, words in ended.out) == (1, True)


@pytest.mark.parametrize("reading", [("--labels", "answers.npy"), ("--reader", "reader.py:read")])
def test_data_is_read_as_the_run_read_it_once_the_caller_names_the_means(project, command, reading):
    np.save("inputs.npy", POINTS)
    np.save("answers.npy", LABELS)
    (project / "reader.py").write_text("import numpy as np\nread = lambda path: (np.load(path), np.zeros(4, int))\n")
    command("attack", *FLAGS[:4], "--data", "inputs.npy", *reading, "--eps", "0.07", "--out", "run")
    unnamed, named = (command("verify", "run", "--yes", "--data", "inputs.npy", *some) for some in ((), reading))
    assert (unnamed.code, reading[0] in unnamed.err, named.code) == (2, True, 0)
    assert command("verify", "run", "--yes", *reading).code == 2


@pytest.mark.parametrize("pattern", ["examples/*", "samples/02*"])
@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_file_is_found(command, run, pattern, damage):
    (file,) = run.glob(pattern)
    content = bytearray(file.read_bytes())
    content[len(content) // 8] ^= 1
    file.unlink()
    if damage != "remove":
        file.write_bytes(content if damage == "flip" else content[:50])
    ended = command("verify", run, *NAMED)
    assert (ended.code, file.name in ended.out) == (1, True)


def test_any_edit_of_the_results_is_found_and_a_new_layout_is_none(command, run):
    results = json.loads((run / "results.json").read_text())
    (run / "results.json").write_text(json.dumps(results, sort_keys=True))
    assert command("verify", run, *NAMED).code == 0
    results["evaluations"][0]["name"] = "other"
    (run / "results.json").write_text(json.dumps(results))
    assert command("verify", run, *NAMED).code == 1


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda entry: entry["settings"].update(norm="l2"), 1),
        (lambda entry: entry["variant"].update(eps=0.15), 1),
        (lambda entry: entry["variant"].update(defense="jpeg:75"), 1),
        (lambda entry: entry["metrics"]["robust_accuracy"].update(bound="lower"), 1),
        (lambda entry: entry["details"].pop("threat"), 1),
        (lambda entry: entry.update(status="failed"), 1),
        (lambda entry: entry.update(kind="Evasion"), 2),
    ],
)
def test_a_forged_claim_is_never_verified(command, run, change, code):
    forge(run, change)
    assert command("verify", run, *NAMED).code == code


def test_a_forged_figure_is_found(command, run):
    forge(run, lambda entry: entry["metrics"].update(robust_accuracy=rate(3, 4, better="higher").model_dump()))
    assert "robust_accuracy is stored as 0.75" in command("verify", run, *NAMED).out


@pytest.mark.parametrize(
    ("changed", "words"), [([0.3, 0.7], "beyond the budget"), ([0.62, 0.38], "answer on its example")]
)
def test_a_forged_example_is_found(command, run, changed, words):
    replace_example(run, 0, changed)
    ended = command("verify", run, *NAMED)
    assert (ended.code, words in ended.out) == (1, True)


def test_a_success_that_was_made_a_survivor_is_found(command, run):
    (file,) = run.glob("samples/01*")
    rows = pq.read_table(file).to_pylist()
    rows[0] = rows[1] | {"index": 0, "id": "0"}
    pq.write_table(pa.Table.from_pylist(rows, pq.read_schema(file)), file)
    forge(run)
    assert "a stored example breaks it" in command("verify", run, *NAMED).out


def test_an_answer_on_the_boundary_is_borderline_and_no_fault(monkeypatch):
    model = torch.nn.Identity()
    run = attack_points(model, attack="nearest", eps=0.07)
    # Another device, on which the scores come out a little differently.
    monkeypatch.setattr(torch.nn.Identity, "forward", lambda self, x: x + torch.tensor([4e-4, 0.0]))
    found = stressmark.verify(run, model=model)
    assert (found.exit_code, len(found.borderline)) == (0, 1)


def test_a_random_model_verifies_and_coverage_is_stated():
    model = Wrapped(lambda x: x + 0.05 * torch.randn_like(x))
    assert stressmark.verify(attack_points(model), model=model).altered == []
    found = stressmark.verify(attack_points(torch.nn.Identity(), eps=0.15, keep_examples=1), model=torch.nn.Identity())
    assert (found.exit_code, "1 of 2 examples" in found.coverage[0]) == (0, True)
