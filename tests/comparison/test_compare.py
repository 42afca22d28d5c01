import json
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

import stressmark
from tests.exact import Wrapped, attack_points
from tests.privacy.test_saved import saved

# Sample k has a margin of k / 100, so at a budget of 0.0525 those from 11 up stand, and from 21 up with the handicap.
MARGINS = np.arange(1, 41) / 100
DATA = (np.column_stack([0.5 + MARGINS / 2, 0.5 - MARGINS / 2]).astype(np.float32), np.zeros(40, np.int64))
HANDICAPPED = Wrapped(lambda x: x + torch.tensor([0, 0.1]))


def attack(model=None, data=DATA, **settings):
    return attack_points(model, data, **{"eps": 0.0525} | settings)


def test_the_samples_that_newly_fail_are_named_and_fail_a_gate(tmp_path, command):
    a, b = attack(out=tmp_path / "a"), attack(HANDICAPPED, out=tmp_path / "b", name="another")
    (pair,) = stressmark.compare(a, b).pairs
    assert (pair.worse, pair.better) == ([str(row) for row in range(10, 20)], [])
    assert (pair.changes[0].a, pair.changes[0].b, pair.changes[0].p) == (0.75, 0.5, pytest.approx(2 / 2**10))
    assert command("compare", a.folder, b.folder).code == 0
    assert command("compare", b.folder, a.folder, "--fail-if-worse").code == 0
    ended = command("compare", a.folder, b.folder, "--fail-if-worse", "--json", "--to", tmp_path / "c.md")
    assert (ended.code, json.loads(ended.out)["pairs"][0]["changes"][0]["verdict"]) == (1, "worse")
    assert "B is worse in robust accuracy" in (tmp_path / "c.md").read_text()


def test_a_comparison_can_leave_out_every_samples_name(tmp_path, command):
    (tmp_path / "set" / "0").mkdir(parents=True)
    for at in range(8):
        Image.new("L", (2, 1), 30 * at).save(tmp_path / "set" / "0" / f"patient{at}.png")
    (tmp_path / "set" / "0" / "patient9.xyz").write_text("A warning names this file.")

    def scores(x, least):
        level = x.flatten(1).mean(1)
        return torch.stack([level - least, level * 0], 1)

    a, b = (
        attack(Wrapped(partial(scores, least=least)), tmp_path / "set", eps=0.01, out=tmp_path / str(least))
        for least in (0.05, 0.3)
    )
    (full,), (bare,) = (stressmark.compare(a, b, samples=samples).pairs for samples in (True, False))
    assert "patient" in " ".join(full.cautions)
    ids = b.samples()["id"].to_pylist()
    assert (
        [ids[int(one.removeprefix("row "))] for one in bare.worse] == full.worse == ["0/patient1.png", "0/patient2.png"]
    )
    assert bare.changes == full.changes
    for flags in ((), ("--json",)):
        ended = command("compare", a.folder, b.folder, "--no-samples", "--to", tmp_path / "c.html", *flags)
        said = (ended.out, ended.err, (tmp_path / "c.html").read_text("utf-8"))
        assert "row 1" in ended.out
        assert not [text for text in said if "patient" in text]


def test_only_common_samples_count():
    a, b = attack(limit=25), attack(limit=25, seed=1)
    common = set(a.samples()["index"].to_pylist()) & set(b.samples()["index"].to_pylist())
    (pair,) = stressmark.compare(a, b).pairs
    assert pair.samples == len(common) < 25
    assert pair.changes[0].a == pair.changes[0].b == np.mean([row >= 10 for row in common])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"eps": 0.01}, "eps is 0.0525 in A and 0.01 in B"),
        ({"norm": "l2"}, "norm is linf in A and l2 in B"),
        ({"attack": "fgsm"}, "attack is auto in A and fgsm in B"),
        ({"knowledge": "scores", "queries": 20}, "knowledge is gradients in A"),
        ({"frozen": [1]}, "frozen"),
        ({"data": (DATA[0][::-1].copy(), DATA[1])}, "40 samples have the same id and another content"),
        ({"data": (DATA[0], np.arange(40) % 2)}, "20 samples have another label"),
    ],
)
def test_another_threat_or_other_data_is_refused_unless_allowed_and_then_marked(settings, message):
    a, b = attack(), attack(**settings)
    with pytest.raises(stressmark.InputError, match=message):
        stressmark.compare(a, b)
    assert message in " ".join(stressmark.compare(a, b, allow_different=True).pairs[0].differences)


def test_budgets_are_matched_by_value_and_the_others_named(tmp_path, command):
    a, b = attack(eps=[0.01, 0.0525], out=tmp_path / "a"), attack(eps=[0.0525, 0.1, 0.2], out=tmp_path / "b")
    comparison = stressmark.compare(a, b)
    assert [(pair.a.variant["eps"], pair.b.variant["eps"]) for pair in comparison.pairs] == [(0.0525, 0.0525)]
    assert len(comparison.left_out) == 2
    assert command("compare", a.folder, b.folder, "--fail-if-worse").code == 3


def test_a_defended_model_can_be_set_beside_the_undefended_one():
    (pair,) = stressmark.compare(attack(), attack(defense="bit-depth:8")).pairs
    assert pair.b.variant["attack"] == "adaptive"


def test_an_inconclusive_run_gives_no_figure(tmp_path, command):
    a = attack(attack="pgd", out=tmp_path / "a")
    b = attack(Wrapped(lambda x: (x * 255).round()), attack="pgd", out=tmp_path / "b")
    ended = command("compare", a.folder, b.folder)
    assert (ended.code, "%" in ended.out, "B is inconclusive" in ended.err) == (3, False, True)


def test_an_attack_that_was_too_weak_passes_no_gate(tmp_path, command):
    run = attack(attack="pgd", steps=1, step_size=0.001, out=tmp_path)
    ended = command("compare", run.folder, run.folder, "--fail-if-worse")
    assert (run.exit_code, ended.code, "far too good" in ended.err) == (0, 3, True)


def test_the_settings_of_an_audits_attack_are_part_of_its_threat(tmp_path):
    attacks = "auto", "rmia", {"kind": "rmia", "gamma": 2}
    chosen, named, other = (stressmark.audit(predictions=saved(tmp_path), attack=one, quiet=True) for one in attacks)
    assert not stressmark.compare(chosen, named).left_out
    with pytest.raises(stressmark.InputError, match="rmia's gamma is not set in A and 2 in B"):
        stressmark.compare(named, other)


def test_what_a_model_claims_of_its_privacy_is_no_part_of_the_threat(tmp_path):
    a, b = (stressmark.audit(predictions=saved(tmp_path), claimed_epsilon=one, quiet=True) for one in (None, 8))
    assert not stressmark.compare(a, b).left_out


def test_words_that_are_made_up_in_silence_are_errors(tmp_path):
    def scored(in_silence):
        rows = [f"said-{at},one two,one two\nsilent-{at},,{in_silence}\n" for at in range(10)]
        (tmp_path / "heard.csv").write_text("".join(["id,reference,hypothesis\n", *rows]))
        return stressmark.score(tmp_path / "heard.csv", task="transcription", quiet=True)

    pytest.importorskip("rapidfuzz")
    (change,) = stressmark.compare(scored(""), scored("thanks for watching")).pairs[0].changes
    assert (change.a, change.b, change.verdict) == (0, 30 / 20, "worse")


def test_fewer_draws_of_a_random_model_are_another_test():
    many, few = (attack(defense="noise:0.05", draws=draws) for draws in (8, 2))
    with pytest.raises(stressmark.InputError, match="draws is 8 in A and 2 in B"):
        stressmark.compare(many, few)
    assert stressmark.compare(attack(draws=8), attack(draws=2)).is_complete
