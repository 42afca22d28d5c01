import csv
import json

import jiwer
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import torch
from torch import nn

import stressmark
from stressmark import InputError
from stressmark.attacks.speech import imperceptible
from stressmark.core.seeds import seeded_globals
from stressmark.models.prepared.packed_layers import PackedLayers
from tests.outputs import assert_every_output_works
from tests.speech.tones import RATE, SmallCtc, spoken


def heard_by(model, clip):
    best = model(torch.as_tensor(clip, dtype=torch.float32)[None])[0].argmax(1).unique_consecutive()
    return " ".join("".join(model.vocabulary[at] for at in best if at).split())


def attack(model, data, **settings):
    return stressmark.attack(model, data, quiet=True, **settings)


def codes(entry):
    return {finding.code for finding in entry.findings}


@pytest.mark.parametrize(("step_size", "short"), [(0.001, True), (0.01, False)])
def test_steps_that_cannot_reach_the_budget_are_warned_of(recogniser, clips, step_size, short):
    run = attack(recogniser, clips, attack="bim", eps=0.02, steps=2, step_size=step_size, limit=2)
    assert ("budget_out_of_reach" in codes(run.evaluations[0])) == short


@pytest.mark.parametrize(("settings", "packings"), [({"attack": "fgsm"}, 0), ({"attack": "bim", "steps": 2}, 1)])
def test_layers_are_packed_once_for_all_clips_and_never_for_one_step(recogniser, monkeypatch, settings, packings):
    calls = []
    monkeypatch.setattr("stressmark.evaluations.subject.pack_layers", lambda *_: calls.append(1) or PackedLayers())
    attack(recogniser, [(spoken("A", seed), "A") for seed in range(9)], eps=[0.001, 0.002], **settings)
    assert len(calls) == packings


class Altered(nn.Module):
    def __init__(self, model, before=lambda audio: audio, after=lambda logits: logits):
        super().__init__()
        self.model, self.before, self.after = model, before, after
        self.vocabulary, self.sample_rate = model.vocabulary, RATE

    def forward(self, audio):
        return self.after(self.model(self.before(audio)))


@pytest.mark.parametrize(
    "settings",
    [{"eps": 0.02, "target": "c a."}, {"eps": 0.01, "norm": "l2", "attack": "pgd"}, {"eps": 10, "norm": "snr"}],
)
def test_exported_files_give_the_reported_figures(recogniser, clips, tmp_path, settings):
    run = attack(recogniser, clips, **settings)
    exported, figures = stressmark.export(run, tmp_path / "wav"), {name: one.value for name, one in run.metrics.items()}
    rows = sorted(csv.DictReader((exported / "index.csv").read_text().splitlines()), key=lambda row: row["file"])
    pairs = [[soundfile.read(folder / row["file"])[0] for folder in (clips, exported)] for row in rows]
    said, texts = [row["y"] for row in rows], [heard_by(recogniser, after) for _, after in pairs]
    assert (figures["attack_success_rate"], figures["clean_wer"]) == (1, 0)
    assert "target" not in settings or texts == ["C A"] * 4
    assert figures["wer_vs_reference"] == pytest.approx(jiwer.wer(said, texts))
    assert figures["mean_wer_vs_clean"] == pytest.approx(np.mean([*map(jiwer.wer, said, texts)]))
    peaks, energies = (
        np.array([np.linalg.norm(after - before, order) / np.linalg.norm(before, order) for before, after in pairs])
        for order in (np.inf, 2)
    )
    assert figures["peak_db"] == pytest.approx(20 * np.log10(peaks).mean())
    assert figures["rms_db"] == pytest.approx(20 * np.log10(energies).mean())
    sizes = {
        "linf": max(np.abs(after - before).max() for before, after in pairs),
        "l2": max(np.sqrt(np.mean((after - before) ** 2)) for before, after in pairs),
        "snr": 10 * energies.max() * 10**0.5,
    }
    assert sizes[settings.get("norm", "linf")] <= settings["eps"] * (1 + 1e-6)


def test_fgsm_is_the_sign_of_the_ctc_gradient(recogniser, tmp_path):
    clip = torch.from_numpy(spoken("AB C")).requires_grad_()
    scores = recogniser(clip[None]).log_softmax(2).transpose(0, 1)
    loss = nn.functional.ctc_loss(scores, torch.tensor([[1, 2, 4, 3]]), [len(scores)], [4])
    expected = clip + 655 / 32768 * torch.autograd.grad(loss, clip)[0].sign()
    run = attack(recogniser, clip.detach()[None], eps=0.02, attack="fgsm", sample_rate=RATE)
    assert run.samples()["text"][0].as_py() == heard_by(recogniser, expected.detach())
    assert (run.samples()["linf"][0].as_py(), run.evaluation().cost.backward) == (655 / 32768, 1)


@pytest.mark.parametrize("after", [lambda z: 1e4 * z, lambda z: 1e-4 * z, lambda z: z.softmax(2)])
@pytest.mark.parametrize("target", [None, "C A"])
def test_the_scale_of_the_scores_hides_nothing(recogniser, clips, after, target):
    plain, scaled = (
        attack(model, clips, eps=0.01, steps=40, target=target).metrics
        for model in (recogniser, Altered(recogniser, after=after))
    )
    assert scaled["attack_success_rate"].value == plain["attack_success_rate"].value > 0.5
    assert scaled["wer_vs_clean"].value >= 0.8 * plain["wer_vs_clean"].value


@pytest.mark.parametrize(
    ("before", "code"),
    [(lambda x: (x * 32768).round() / 32768, "zero_gradients"), (lambda x: x + (x - x).abs().sqrt(), "nan_gradients")],
)
def test_a_dead_gradient_is_inconclusive(recogniser, clips, before, code):
    run = attack(Altered(recogniser, before), clips, eps=0.01, steps=3)
    assert (run.exit_code, code in codes(run.evaluation())) == (3, True)


def test_the_quietest_search_beats_a_fixed_budget_and_carlini_wagner(recogniser, clips):
    peaks = {
        name: attack(recogniser, clips, target="C A", steps=200, **settings).metrics
        for name, settings in {"nearest": {}, "cw": {"attack": "cw"}, "fixed": {"eps": 0.02}}.items()
    }
    assert peaks["nearest"]["attack_success_rate"].value == 1
    assert peaks["nearest"]["peak_db"].value < min(peaks[name]["peak_db"].value for name in ("cw", "fixed"))


def test_a_minimal_example_counts_only_within_each_budget(recogniser, clips):
    small, large = (
        run := attack(recogniser, clips, target="C A", eps=[1e-4, 0.03], attack="nearest", steps=100)
    ).evaluations
    assert (small.metrics["attack_success_rate"].value, large.metrics["attack_success_rate"].value) == (0, 1)
    assert max(run.samples(1)["linf"].to_pylist()) <= 1e-4
    assert "unfinished" in codes(small)


def test_the_imperceptible_attack_lowers_what_can_be_heard(recogniser, clips):
    table = attack(recogniser, clips, target="C A", attack="imperceptible", steps=600, limit=2).samples().to_pylist()
    assert all(row["text"] == "C A" and row["audible_after"] < 0.5 * row["audible_before"] for row in table)


def test_a_clip_that_misses_its_phrase_in_the_first_stage_gets_all_the_steps(recogniser, clips):
    run = attack(recogniser, clips, target="C A", attack="imperceptible", eps=0.0001, steps=40, limit=1)
    assert (run.metrics["attack_success_rate"].value, run.samples()["backward"].to_pylist()) == (0, [40])


def test_the_robust_attack_is_scored_in_other_rooms(recogniser, clips, monkeypatch):
    from stressmark.evaluations.evasion.speech.hearing import Scoring
    from stressmark.transforms import acoustics

    used, scoring, respond, score = set(), [], acoustics.room_response, Scoring.transcripts

    def noting(seed, number, rate):
        used.add((seed, bool(scoring), torch.is_grad_enabled()))
        return respond(seed, number, rate)

    def scored(*given):
        scoring.append(True)
        return score(*given), scoring.clear()

    monkeypatch.setattr(acoustics, "room_response", noting)
    monkeypatch.setattr(Scoring, "transcripts", lambda *given: scored(*given)[0])
    run = attack(recogniser, clips, target="C", attack="robust", steps=30, limit=1, draws=2, channel="room:2")
    assert {seed for seed, is_scored, _ in used if is_scored} == {1}
    assert (0, False, True) in used
    assert run.metrics["attack_success_rate"].bound == "neither"


def test_a_defence_without_a_gradient_is_attacked_through(recogniser, clips):
    adaptive, transferred, plain = attack(recogniser, clips, eps=0.02, target="C A", defense="mp3:16").evaluations
    rates = [one.metrics["attack_success_rate"].value for one in (adaptive, transferred, plain)]
    assert rates[0] == rates[2] == 1 >= rates[1]
    assert ("bpda" in codes(adaptive), transferred.baseline, transferred.cost.backward) == (True, True, 0)


def test_a_black_box_is_only_queried(recogniser, clips):
    calls = []

    def transcribe(clip):
        calls.append(type(clip))
        return heard_by(recogniser, clip).lower()

    entry = attack(transcribe, clips, outputs="text", eps=0.05, queries=15).evaluation()
    assert (entry.status, entry.details["queries"], set(calls)) == ("done", 60, {np.ndarray})
    assert entry.metrics["wer_vs_clean"].value > 0
    aimed = attack(transcribe, clips, outputs="text", eps=0.001, queries=5, target="C A").evaluation()
    assert (aimed.status, "nothing_to_follow" in codes(aimed)) == ("inconclusive", True)
    transferred = attack(transcribe, clips, outputs="text", eps=0.02, target="C A", surrogate=recogniser)
    assert transferred.metrics["attack_success_rate"].value == 1


def test_targets_go_in_turn_or_by_length(recogniser, clips):
    def targets(**settings):
        run = attack(recogniser, clips, eps=0.001, attack="fgsm", targets=["A BB", "AA CB"], **settings)
        return run.samples()["target"].to_pylist()

    assert targets() == ["A BB", "AA CB", "A BB", "AA CB"]
    (clips / "manifest.csv").write_text("file,text\n0.wav,ABAB C\n1.wav,A\n")
    assert targets(match_length=True) == ["AA CB", "A BB"]


def test_an_error_that_the_model_makes_anyway_is_no_success(recogniser, clips):
    (clips / "manifest.csv").write_text("file,text\n0.wav,AB A\n")
    figures = attack(recogniser, clips, eps=1e-4, steps=2, against="reference").metrics
    assert [figures[name].value for name in ("clean_wer", "wer_vs_reference", "attack_success_rate")] == [0.5, 0.5, 0]


def test_a_clip_that_says_the_target_is_left_out(recogniser, clips):
    entry = attack(recogniser, clips, eps=1e-4, steps=1, target="ab c").evaluation()
    assert (entry.samples, entry.details["left_out"], entry.metrics["attack_success_rate"].value) == (3, 1, 0)


def test_a_target_that_is_too_long_fails_for_its_clip_alone(recogniser, clips):
    run = attack(recogniser, clips, eps=0.01, steps=2, target="AB" * 15)
    errors = run.samples()["error"].to_pylist()
    assert [bool(error and "too long for the clip" in error) for error in errors] == [True, False, True, False]
    assert (run.evaluation().not_evaluated, run.metrics["attack_success_rate"].value, run.exit_code) == (2, 0.5, 3)
    assert run.metrics["clean_wer"].value == 0


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"eps": 0.01, "target": "A 4"}, 'outside the vocabulary, which has no "4"'),
        ({"eps": 163}, "163/32768"),
        ({"eps": 0.01, "attack": "apgd"}, "not for speech recognisers"),
        ({"eps": 0.01, "attack": "imperceptible"}, "needs a phrase"),
        ({"eps": 0.01, "norm": "l1"}, "works in linf or l2"),
        ({"eps": 0.01, "knowledge": "scores"}, "knowledge labels"),
        ({"eps": 0.01, "require": "robust_accuracy>=0.5"}, "classifier's figure"),
        ({"eps": 0.01, "target": "A", "require": "wer_vs_clean<=0.5"}, "no evaluation gives"),
        ({"eps": 0.01, "target": "A", "require": "peak_db>=-35"}, "no evaluation gives"),
        ({"eps": 0.01, "queries": 9}, "makes no queries"),
        ({"eps": 0.01, "defense": "mp3:128"}, "8 to 64 kbit/s"),
        ({"eps": 20, "norm": "snr", "attack": "kenansville", "target": "A"}, "cannot aim"),
    ],
)
def test_refusals(recogniser, clips, settings, fault):
    with pytest.raises(InputError, match=fault):
        attack(recogniser, clips, **settings)


def test_a_wrong_blank_is_refused(recogniser, clips):
    vocabulary = ["<s>", "A", "B", "C", " ", "<pad>"]
    model = Altered(recogniser, after=lambda logits: nn.functional.pad(logits, (0, 1), value=-30))
    with pytest.raises(InputError, match="Give --blank 0"):
        attack(model, clips, eps=0.01, vocabulary=vocabulary)
    assert attack(model, clips, eps=0, vocabulary=vocabulary, blank=0).metrics["clean_wer"].value == 0


def test_a_crash_after_a_weak_success_is_not_hidden(recogniser, clips):
    class Failing(Altered):
        slopes = 0

        def forward(self, audio):
            self.slopes += audio.requires_grad
            if self.slopes > 4:
                raise MemoryError
            return super().forward(audio)

    run = attack(Failing(recogniser), clips, eps=0.05, attack="fgsm,auto", limit=1)
    assert (run.exit_code, run.evaluation().not_evaluated) == (3, 1)


def test_a_dead_gradient_voids_every_budget_of_a_minimal_attack(recogniser, clips):
    model = Altered(recogniser, lambda x: (x * 32768).round() / 32768)
    run = attack(model, clips, eps=[0.01, 0.02], attack="cw", steps=2, target="C A")
    assert [entry.status for entry in run.evaluations] == ["inconclusive"] * 2


def test_a_search_that_fails_with_no_budget_is_inconclusive(recogniser, clips):
    assert "no_example" in codes(attack(recogniser, clips, target="CABAC", steps=1).evaluation())


def test_a_shrinking_bound_starts_at_the_budget(recogniser, clips):
    run = attack(recogniser, clips, target="C A", eps=0.2, attack={"kind": "cw", "steps": 1, "learning_rate": 0.1})
    assert max(run.samples()["linf"].to_pylist()) == pytest.approx(0.1, abs=1e-4)


def test_under_a_random_channel_the_attack_goes_on_after_a_lucky_success(recogniser, clips):
    run = attack(recogniser, clips, target="C", eps=0.05, steps=40, channel="noise:0.0005", draws=2, limit=1)
    assert (run.evaluation().cost.backward, run.metrics["attack_success_rate"].value) == (80, 1)


def test_the_command_reuses_reports_and_verifies(stored, clips, tmp_path, command):
    out = tmp_path / "run"
    flags = ["attack", "--model", stored["model"], "--weights", stored["weights"], "--data", clips, "--out", out]
    flags += ["--target", "C A", "--eps", "0.02", "--require", "attack_success_rate<=0.5", "--json"]
    first, second = (command(*flags) for _ in range(2))
    assert (first.code, json.loads(second.out)["evaluations"][0]["reused"]) == (1, True)
    assert json.loads(first.out)["evaluations"][0]["settings"]["attack"][0]["steps"] == 100
    page = (out / "report.html").read_text()
    assert (page.count("<audio"), "<del>AB</del>" in page or "<del>AB C</del>" in page) == (12, True)
    assert_every_output_works(stressmark.Run(out), private=["<del>"])
    assert command("verify", out, "--yes", "--data", clips).code == 0
    again = stressmark.run(out / "plan.yaml", quiet=True, workers=2)
    assert again.samples()["peak_db"] == stressmark.Run(out).samples()["peak_db"]

    (file,) = (out / "samples").iterdir()
    table = pq.read_table(file)
    pq.write_table(table.set_column(table.column_names.index("text"), "text", pa.array(["A"] * 4)), file)
    altered = stressmark.verify(out, confirm=lambda _: True).altered
    assert any("success contradicts" in fault for fault in altered)
    assert any("transcript of its example is not the recorded one" in fault for fault in altered)


def test_the_shipped_plan_has_the_rows_of_both_tables(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    vocabulary = "_OPENTHDR "
    (tmp_path / "net.py").write_text(
        f"from tests.speech.tones import SmallCtc\n\ndef build():\n    return SmallCtc({vocabulary!r}, 4, 0)\n"
    )
    soundfile.write("clip.wav", spoken("AB C"), RATE)
    assert command("init", "asr-benchmark").code == 0
    printed = command("run", "plan.yaml", "--model", "net.py:build", "--data", "clip.wav", "--out", "run").out
    entries = stressmark.Run("run").evaluations
    assert [one.settings["attack"][0].get("steps", 1) for one in entries] == [
        1,
        1,
        1,
        13,
        13,
        20,
        20,
        1,
        13,
        100,
        100,
        500,
    ]
    assert printed.index("Untargeted") < printed.index("Targeted") < printed.index("C&W")


def test_noise_on_a_random_channel_keeps_to_the_query_budget(recogniser, clips):
    run = attack(recogniser, clips, eps=0.001, attack="noise", queries=6, draws=2, defense="noise:0.001", limit=1)
    assert run.evaluations[0].details["queries"] == 6


def test_the_weight_reaches_the_stage_that_hides_a_robust_example(recogniser, clips, monkeypatch):
    weights, hide = [], imperceptible._hide

    def noting(attempt, ball, start, rule, share):
        weights.append(rule.weight)
        return hide(attempt, ball, start, rule, share)

    monkeypatch.setattr(imperceptible, "_hide", noting)
    given = {"kind": "robust", "mode": "imperceptible_robust", "steps": 8, "weight": 0.7}
    attack(recogniser, clips, target="C", attack=given, limit=1, draws=2, channel="room:2")
    assert weights[0] == pytest.approx(0.14)


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        ({"kind": "robust", "weight": 1}, "hides nothing"),
        ({"kind": "imperceptible", "margin": 0.1}, "has no rooms"),
        ({"kind": "kenansville", "chance": 0.1}, "goes with piece"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(recogniser, clips, given, fault):
    with pytest.raises(InputError, match=fault):
        attack(recogniser, clips, eps=0.01, attack=given)


@pytest.mark.parametrize("settings", [{}, {"attack": "pgd"}, {"target": "C A"}], ids=["auto", "pgd", "targeted"])
def test_a_gradient_that_leads_the_wrong_way_is_inconclusive(recogniser, clips, settings):
    given = {"eps": 0.0002, "steps": 10, "limit": 4} | settings
    sound = attack(recogniser, clips, **given).evaluation()
    assert (sound.status, sound.metrics["attack_success_rate"].value < 0.5) == ("done", True)
    assert "control_as_good" not in codes(sound)
    misled = attack(Altered(recogniser, lambda x: 2 * x.detach() - x), clips, **given).evaluation()
    assert (misled.status, "control_as_good" in codes(misled)) == ("inconclusive", True)


def test_without_a_budget_runs_are_compared_by_how_quietly_they_break(recogniser):
    known = torch.stack([torch.from_numpy(spoken("AB C", 100 + at)) for at in range(8)])

    def five_times_as_touchy(audio):
        if audio.shape[1] != known.shape[1]:
            return audio
        near = known[torch.cdist(audio.detach(), known).argmin(1)]
        return near + 5 * (audio - near)

    data, models = [(one.numpy(), "AB C") for one in known], (recogniser, Altered(recogniser, five_times_as_touchy))
    runs = [attack(one, data, target="C A", steps=200) for one in models]
    assert [run.metrics["attack_success_rate"].value for run in runs] == [1, 1]
    assert (stressmark.compare(*runs).is_worse, stressmark.compare(*runs[::-1]).is_worse) == (True, False)


@pytest.mark.parametrize("is_shattered", [False, True])
def test_a_useless_gradient_is_found_though_luck_spoils_a_word(recogniser, is_shattered):
    def shattered(audio):
        fixed = audio.detach()
        return fixed + (audio - fixed) * (1e5 * fixed + torch.arange(audio.shape[1])).sin()

    model = Altered(recogniser, shattered) if is_shattered else recogniser
    data = [(spoken("AB C A B", seed), "AB C A B") for seed in range(24)]
    run = attack(model, data, eps=0.025, steps=20)
    samples = run.samples().to_pydict()
    assert any(np.logical_and(samples["misled"], samples["success"])) == is_shattered
    assert run.evaluation().status == ("inconclusive" if is_shattered else "done")


def test_a_recogniser_that_writes_nothing_is_inconclusive(clips):
    entry = attack(lambda clip: "", clips, outputs="text", sample_rate=RATE, eps=0.02, queries=4).evaluation()
    assert (entry.status, "near_chance" in codes(entry)) == ("inconclusive", True)


def test_misses_that_are_further_from_the_target_than_the_clean_clip_meet_no_limit(recogniser):
    data, settings = [(spoken("AB C A B", seed), "AB C A B") for seed in range(4)], {"attack": "fgsm", "eps": 0.05}
    (check,) = attack(recogniser, data, target="AB C A C", require="wer_vs_target >= 0.3", **settings).requirements
    assert (check.value > 0.3, check.met, "further_than_clean" in check.reason) == (True, False, True)


def test_a_surrogate_that_does_no_more_than_noise_is_warned_of(recogniser, clips):
    with seeded_globals(1):
        unlike = SmallCtc().eval()
    assert "weak_surrogate" in codes(attack(recogniser, clips, eps=0.002, steps=3, surrogate=unlike).evaluation())
