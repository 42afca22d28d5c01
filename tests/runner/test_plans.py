import codecs

import pytest

import stressmark
from stressmark import InputError
from tests.project import PLAN


def robust(run):
    return [entry.metrics["robust_accuracy"].value for entry in run.evaluations]


def test_paths_are_relative_to_the_plan(project, monkeypatch):
    monkeypatch.chdir(project.parent)
    assert robust(stressmark.run(project / "plan.yaml", quiet=True)) == [2 / 4, 1 / 4]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("eps: 0.07", "epsilion: 0.07", r'plan\.yaml:4:34: .*"epsilion"\. Did you mean "eps"\?'),
        ("eps: 0.2", "eps: big", r"plan\.yaml:5:44: evaluations\[1\]\.eps: 'big' is not a number"),
        (", eps: 0.2", "", r"plan\.yaml:5:5: evaluations\[1\]\.eps: this is required"),
        ("norm: l2", "norm: l3", r"plan\.yaml:5:34: .*'l2'"),
        ("norm: l2", "attack: pdg", r'plan\.yaml:5:34: .*Did you mean "pgd"'),
        ("norm: l2", "attack: {kind: pgd, stpes: 3}", r'plan\.yaml:5:54: .*Did you mean "steps"'),
        ("norm: l2", "attack: fgsm, steps: 3", "fgsm has no steps"),
        ("norm: l2", "eps: 1", r"plan\.yaml:5:.*duplicate"),
        ("kind: evasion, name: small", "kind: evasoin", r'plan\.yaml:4:6: .*Did you mean "evasion"'),
        ("weights:", "wieghts:", r'plan\.yaml:1:31: .*Did you mean "weights"'),
        ("data: {source: points.npz}\n", "", "names no data"),
        ("  - {kind: evasion, name: small", "\t- {kind: evasion, name: small", r"plan\.yaml:4:1: .*spaces"),
        ("model:", "format: 99\nmodel:", "Upgrade Stressmark"),
        ("model:", "require: [smal.robust_accuracy > 0]\nmodel:", r'plan\.yaml:1:11: .*"small\.robust_accuracy"'),
        ("model:", "require: robust_accuracy > 40\nmodel:", r"write 0\.4"),
        ("net.safetensors", "!!python/object/apply:os.getcwd []", r"plan\.yaml"),
        (PLAN, "", "stressmark init"),
    ],
)
def test_a_fault_is_named_with_its_place_before_any_code_runs(project, old, new, message):
    (project / "net.py").write_text("raise SystemExit('the model was loaded')")
    (project / "plan.yaml").write_text(PLAN.replace(old, new))
    for call in (stressmark.check, stressmark.run):
        with pytest.raises(InputError, match=message):
            call("plan.yaml")


@pytest.mark.parametrize(
    "untidy",
    [
        codecs.BOM_UTF8 + PLAN.replace("\n", "  \r\n").encode(),
        PLAN.encode("utf-16"),
        f"# Résumé\n---\n\n{PLAN}".encode("cp1252"),
        PLAN.replace("eps: 0.07", "EPS: '7/100'").replace("norm: l2", "Norm: L2").encode(),
    ],
)
def test_an_untidy_plan_reads_like_a_clean_one(project, untidy):
    expected = stressmark.check("plan.yaml")
    (project / "plan.yaml").write_bytes(untidy)
    assert stressmark.check("plan.yaml") == expected


def test_a_checked_plan_and_a_stored_plan_run_to_the_same_figures(project):
    (project / "plan.yaml").write_text(PLAN.replace("eps: 0.2", "eps: 51/255, attack: [fgsm, pgd], steps: 3"))
    (project / "elsewhere").mkdir()
    (project / "elsewhere" / "full.yaml").write_text(stressmark.check("plan.yaml").plan)
    runs = [
        stressmark.run(plan, out="run", quiet=True) for plan in ("plan.yaml", "elsewhere/full.yaml", "run/plan.yaml")
    ]
    assert [[entry.reused for entry in run.evaluations] for run in runs] == [[False] * 2, [True] * 2, [True] * 2]


def test_the_starter_plan_is_valid_and_absent_files_are_only_notes(tmp_path):
    notes = stressmark.check(stressmark.init(tmp_path)).notes
    assert len(notes) == 3
    assert all("does not exist" in note for note in notes)
    with pytest.raises(InputError, match="exists already"):
        stressmark.init(tmp_path)


def test_an_evaluation_may_change_part_of_the_data(project):
    (project / "plan.yaml").write_text(PLAN.replace("eps: 0.2", "eps: 0.2, data: {limit: 2}"))
    assert [entry.samples for entry in stressmark.run("plan.yaml", quiet=True).evaluations] == [4, 2]


def test_a_later_evaluation_is_refused_before_the_first_one_runs(project):
    (project / "plan.yaml").write_text(PLAN.replace("eps: 0.2", "eps: 8"))
    with pytest.raises(InputError, match='"round": eps 8'):
        stressmark.run("plan.yaml", out="run")
    assert not (project / "run").exists()


@pytest.mark.parametrize(
    ("rule", "met"),
    [
        ("robust_accuracy >= 0.5", [True, False]),
        ("small.robust_accuracy>0.5", [False]),
        ("round.robust_accuracy <= 25%", [True]),
        ("small.robust_accuracy.low >= 0.1", [False]),
        ("small.flip_rate <= 1", [False]),
    ],
)
def test_requirements(project, rule, met):
    run = stressmark.run("plan.yaml", require=rule, quiet=True)
    assert ([check.met for check in run.requirements], run.exit_code) == (met, 0 if all(met) else 1)
