import json
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import stressmark
from stressmark import InputError
from stressmark.api.auditing import audit_plan
from stressmark.core.seeds import seeded_globals
from stressmark.training.recipe import Recipe
from stressmark.training.trainer import Trainer, train
from tests.exact import Wrapped, column, findings, value
from tests.outputs import assert_every_output_works

RECIPE = {"epochs": 25, "learning_rate": 0.03, "batch_size": 50}


class Centred(nn.Module):
    def forward(self, batch):
        return 4 * batch - 2


def network():
    return nn.Sequential(Centred(), nn.Flatten(), nn.Linear(48, 64), nn.ReLU(), nn.Linear(64, 4))


def records(seed, count=200):
    """Return images with random labels, which a network can only learn by heart."""
    draws = np.random.default_rng(seed)
    return draws.integers(256, size=(count, 3, 4, 4), dtype=np.uint8), draws.integers(4, size=count)


MEMBERS, OTHERS, POPULATION = records(0), records(1), records(2, 400)


@pytest.fixture(scope="module")
def memoriser():
    return train(network, *map(torch.from_numpy, MEMBERS), Recipe(**RECIPE), seed=99)


def audit(model, members=MEMBERS, others=OTHERS, **settings):
    return stressmark.audit(model, members, others, quiet=True, layout="nchw", **settings)


def with_references(model, **settings):
    return audit(model, **{"population": POPULATION, "reference_model": network, "recipe": RECIPE} | settings)


def aucs(run):
    return {entry.variant["attack"]: entry.metrics["auc"].value for entry in run.evaluations}


def test_every_attack_finds_what_was_learnt_by_heart_and_the_controls_find_nothing(memoriser, tmp_path):
    run = with_references(memoriser, attack="all", out=tmp_path)
    found = aucs(run)
    assert min(found[name] for name in ("rmia", "lira", "loss", "shokri", "lira-offline")) > 0.9
    # A non-member's own loss and the references' are both large and unrelated, so their difference is wide.
    assert found["calibrated-loss"] > 0.75
    assert min(found["label-only"], found["gap"]) > 0.83
    assert run.exit_code == 0
    assert all(entry.details["controls"][name]["passed"] for entry in run.evaluations for name in ("null", "blind"))
    assert {finding.code for finding in run.evaluations[0].findings if finding.level != "note"} == set()
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert ("<img" in report, (tmp_path / "examples").exists()) == (False, False)
    assert_every_output_works(stressmark.Run(tmp_path))


def test_no_attack_finds_a_leak_of_records_that_were_never_trained_on(memoriser):
    run = with_references(memoriser, members=records(3), attack="all")
    assert max(abs(auc - 0.5) for auc in aucs(run).values()) < 0.09
    assert all(entry.metrics["epsilon_lower_bound"].value == 0 for entry in run.evaluations)


def test_the_interval_of_a_null_test_covers_chance(memoriser):
    covered = [audit(memoriser, records(10 + seed), records(50 + seed), seed=seed).metrics["auc"] for seed in range(20)]
    assert sum(auc.low <= 0.5 <= auc.high for auc in covered) >= 17


def test_dimmed_non_members_are_a_shift_and_no_leak(memoriser):
    run = audit(memoriser, records(3), ((0.6 * OTHERS[0]).astype(np.uint8), OTHERS[1]))
    assert (run.exit_code, findings(run)["distribution_shift"].level) == (3, "error")


def test_records_in_both_sets_are_refused_whatever_their_type_or_left_out_on_request(memoriser):
    mixed = [np.concatenate([own[:5], theirs]) for own, theirs in zip(MEMBERS, OTHERS, strict=True)]
    floats = mixed[0].astype(np.float32) / 255, mixed[1]
    with pytest.raises(InputError, match=r"5 records are duplicates.*rows 0, 1, 2, 3, 4"):
        audit(memoriser, others=floats)
    with pytest.raises(InputError, match="and the population"):
        with_references(memoriser, population=floats)
    details = audit(memoriser, others=floats, drop_duplicates=True).evaluations[0].details
    assert (details["members"], details["non_members"], details["controls"]["duplicates"]["across_sets"]) == (
        195,
        200,
        5,
    )


def test_reference_models_are_trained_once_for_all_attacks_targets_and_runs(memoriser, tmp_path):
    def trained(run):
        return sum(entry.cost.backward for entry in run.evaluations) / (25 * 200)

    block = {
        "kind": "privacy",
        "members": MEMBERS,
        "population": POPULATION,
        "reference_model": network,
        "recipe": RECIPE,
    }
    plan = {"model": memoriser, "data": {"source": OTHERS, "layout": "nchw"}}
    evaluations = [block | {"attack": name} for name in ("shokri", "gmia", "lira", "rmia")]
    assert trained(stressmark.run(plan | {"evaluations": evaluations}, out=tmp_path, quiet=True)) == 4
    again = with_references(memoriser, attack="lira,lira-offline", out=tmp_path)
    assert (trained(again), [entry.reused for entry in again.evaluations[:2]]) == (0, [True, False])
    assert trained(with_references(train(network, *map(torch.from_numpy, OTHERS), Recipe(epochs=1)), out=tmp_path)) == 0
    assert trained(with_references(memoriser, reference_models=6, out=tmp_path)) == 2
    assert trained(with_references(memoriser, epochs=50, out=tmp_path)) == 8


def test_workers_give_the_same_scores(memoriser, tmp_path):
    (tmp_path / "net.py").write_text("from tests.privacy.test_models import network\n")
    save_file(memoriser.state_dict(), tmp_path / "net.safetensors")
    given = {"weights": tmp_path / "net.safetensors", "population": POPULATION, "recipe": RECIPE, "threads": 1}
    alone, shared = (audit(f"{tmp_path}/net.py:network", workers=count, **given) for count in (1, 2))
    assert alone.samples() == shared.samples()


def test_offline_reference_models_never_see_an_audited_record(memoriser):
    assert aucs(with_references(memoriser, offline=True))["rmia"] > 0.9
    with pytest.raises(InputError, match="lira needs reference models that saw"):
        with_references(memoriser, offline=True, attack="lira")


def test_reference_models_that_are_unlike_the_model_are_warned_of(memoriser):
    assert {"references_differ", "reference_size"} <= findings(
        with_references(memoriser, epochs=1, offline=True, population=records(2, 100))
    ).keys()


def test_reference_models_must_not_begin_with_the_models_own_weights(memoriser):
    def loaded():
        (built := network()).load_state_dict(memoriser.state_dict())
        return built

    with pytest.raises(InputError, match="comes with the weights of the model under audit"):
        with_references(loaded, reference_model=None)
    with pytest.raises(InputError, match="--reference-model"):
        with_references(memoriser, reference_model=None)


def test_reference_models_that_begin_with_knowledge_of_the_members_void_the_audit(memoriser):
    def nearly_the_model():
        (built := network()).load_state_dict({name: one.half() for name, one in memoriser.state_dict().items()})
        return built

    run = with_references(memoriser, reference_model=nearly_the_model, epochs=1)
    assert [(entry.variant["attack"], entry.status) for entry in run.evaluations] == [
        ("rmia", "inconclusive"),
        ("loss", "done"),
    ]
    assert "references_know_members" in findings(run)


def test_reference_models_that_begin_trained_on_other_records_are_warned_of(tmp_path):
    def by_brightest_corner(seed):
        images = records(seed)[0]
        return images, images[:, 0, ::3, ::3].reshape(-1, 4).argmax(1)

    members, others, population, public = map(by_brightest_corner, range(4))
    target, start = (train(network, *map(torch.from_numpy, data), Recipe(**RECIPE)) for data in (members, public))
    torch.save(network().state_dict(), untrained := tmp_path / "untrained.pt")
    torch.save(start.state_dict(), trained := tmp_path / "trained.pt")
    for weights, expected in ((trained, {"references_pretrained"}), (untrained, set())):
        given = {"reference_model": {"source": network, "weights": weights}, "population": population, "epochs": 1}
        found = findings(audit(target, members, others, **given)).keys()
        assert found & {"references_pretrained", "references_know_members"} == expected


def test_a_model_that_gives_only_labels_gets_the_label_only_attack():
    tree = DecisionTreeClassifier(random_state=0).fit(MEMBERS[0].reshape(200, -1) / 255, MEMBERS[1])
    run = audit(lambda x: tree.predict(np.asarray(x).reshape(len(x), -1)))
    assert (run.evaluations[0].variant, value(run, "auc") > 0.85) == ({"attack": "label-only"}, True)


def test_a_sharp_softmax_hides_nothing(memoriser):
    assert value(audit(Wrapped(lambda x: (100 * memoriser(x)).softmax(1))), "auc") > 0.95


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"members": None}, "or a model with members and non_members"),
        ({"members": MEMBERS[0]}, "has no labels"),
        ({"attack": "rmia"}, "rmia needs reference models"),
        ({"attack": "rmea"}, 'Did you mean "rmia"'),
        ({"reference_models": 4}, "need a population"),
        ({"population": POPULATION, "reference_models": 3}, "an even number"),
        ({"scores": "scores.csv"}, "needs no model"),
    ],
)
def test_bad_settings_are_refused(memoriser, settings, message):
    with pytest.raises(InputError, match=message):
        audit(memoriser, **settings)


def train_and_audit(out, **training):
    sets = {
        "data": {"source": OTHERS, "layout": "nchw"},
        "training": RECIPE | training | {"data": {"source": MEMBERS, "layout": "nchw"}},
    }
    return stressmark.train({"model": network, **sets, "evaluations": [{"kind": "privacy"}]}, out=out, quiet=True)


def test_one_report_sets_the_claim_of_dp_sgd_beside_the_measured_bound(tmp_path):
    pytest.importorskip("opacus")
    plain, private = (
        train_and_audit(tmp_path / "plain", validation=0),
        train_and_audit(tmp_path / "dp", privacy={"epsilon": 1}),
    )
    assert value(plain, "epsilon_lower_bound") > 1 > value(private, "epsilon_lower_bound")
    details = private.evaluations[0].details
    assert (details["members"], details["claim"]["epsilon"]) == (180, pytest.approx(1, abs=0.011))
    assert "The claimed ε is" in (private.folder / "report.html").read_text(encoding="utf-8")
    assert "claim_refuted" in findings(audit(network, weights=plain.folder / "best.safetensors", claimed_epsilon=1))


def test_dp_sgd_clips_each_record_and_adds_the_stated_noise():
    pytest.importorskip("opacus")

    def step(noise):
        def build():
            (layer := nn.Linear(2000, 2, bias=False)).weight.data.zero_()
            return layer

        privacy = {"noise_multiplier": noise, "max_grad_norm": 0.5}
        recipe = Recipe(
            epochs=1,
            batch_size=4,
            optimizer="sgd",
            learning_rate=1,
            weight_decay=0,
            schedule="constant",
            privacy=privacy,
        )
        return train(build, 100 * torch.eye(4, 2000), torch.zeros(4).long(), recipe).weight.detach()

    assert step(1e-9)[:, :4].norm(dim=0).tolist() == pytest.approx([0.5 / 4] * 4, rel=1e-4)
    assert float(step(3.0).std()) == pytest.approx(3 * 0.5 / 4, rel=0.05)


def test_dp_sgd_resumes_to_the_same_weights_and_refuses_batch_norm(tmp_path, monkeypatch):
    pytest.importorskip("opacus")
    settings, run_epoch = {"epochs": 3, "privacy": {"noise_multiplier": 1}}, Trainer.run_epoch

    def stopping(trainer, *given, **more):
        if len(trainer.history) == 2:
            raise KeyboardInterrupt
        run_epoch(trainer, *given, **more)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Trainer, "run_epoch", stopping)
        train_and_audit(tmp_path / "resumed", **settings)
    runs = [train_and_audit(tmp_path / name, **settings) for name in ("resumed", "whole")]
    torch.testing.assert_close(*(load_file(run.folder / "checkpoint.safetensors") for run in runs), rtol=0, atol=0)
    with pytest.raises(InputError, match="Batch norm mixes records"), seeded_globals(0):
        train(lambda: nn.BatchNorm1d(2), torch.rand(8, 2), torch.zeros(8).long(), Recipe(**settings))


@pytest.fixture(scope="module")
def trained_on_some(tmp_path_factory):
    data = {"source": MEMBERS, "layout": "nchw", "limit": 100}
    plan = {"model": network, "data": {"source": OTHERS, "layout": "nchw"}, "evaluations": [{"kind": "privacy"}]}
    training = RECIPE | {"data": data, "optimizer": "sgd", "momentum": 0.5}
    return stressmark.train(
        plan | {"training": training}, mean=0.1, out=tmp_path_factory.mktemp("t"), seed=3, quiet=True
    )


def test_records_that_the_training_left_out_are_not_taken_for_members(trained_on_some):
    weights = trained_on_some.folder / "best.safetensors"
    run = audit(network, weights=weights)
    assert (run.evaluations[0].details["members"], "members_narrowed" in findings(run)) == (90, True)
    assert value(run, "auc") == pytest.approx(value(trained_on_some, "auc"))
    assert audit(network, weights=weights, limit=30).evaluations[0].details["members"] == 30
    reordered = audit(network, tuple(part[::-1].copy() for part in MEMBERS), weights=weights)
    assert findings(reordered)["members_untrained"].level == "warning"


def test_a_limit_does_not_draw_just_the_records_that_were_held_out(trained_on_some, tmp_path):
    save_file(load_file(trained_on_some.folder / "best.safetensors"), tmp_path / "bare.safetensors")
    run = audit(network, weights=tmp_path / "bare.safetensors", limit=10, seed=3)
    assert set(column(run, "index")[:10]) & set(column(trained_on_some, "index")[:90])


def test_a_copy_of_a_member_that_a_limit_left_out_is_no_non_member(memoriser):
    mixed = tuple(np.concatenate([own[:5], theirs[:5]]) for own, theirs in zip(MEMBERS, OTHERS, strict=True))
    with pytest.raises(InputError, match=r"5 records are duplicates.*rows 0, 1, 2, 3, 4"):
        audit(memoriser, others=mixed, limit=10)


def test_a_flag_changes_one_key_of_the_recipe_that_the_weights_record(trained_on_some):
    def planned(**settings):
        given = {"members": MEMBERS, "population": POPULATION, "weights": trained_on_some.folder / "best.safetensors"}
        return audit_plan(network, OTHERS, given | settings, trust_pickle=False).evaluations[0]

    assert planned(epochs=2).recipe == Recipe(**RECIPE | {"epochs": 2, "optimizer": "sgd", "momentum": 0.5})
    assert planned(optimizer="adam").recipe == Recipe(**RECIPE, optimizer="adam")
    assert planned(reference_model=network).reference_model.mean == (0.1,)


def test_a_population_that_no_attack_uses_is_warned_of(memoriser):
    assert "population had no effect" in findings(with_references(memoriser, attack="loss"))["setting_ignored"].message


def test_a_claim_that_promises_less_than_it_reads_is_warned_of(trained_on_some, tmp_path):
    pytest.importorskip("opacus")

    def warnings(name, delta, model=network, **settings):
        training = {"epochs": 1, "privacy": {"noise_multiplier": 1, "delta": delta}}
        plan = {"model": model, "training": training | {"data": {"source": MEMBERS, "layout": "nchw"}}}
        plan |= {"data": {"source": OTHERS, "layout": "nchw"}, "evaluations": [{"kind": "privacy"}]}
        run = stressmark.train(plan, out=tmp_path / name, quiet=True, **settings)
        return {finding.code for finding in run.results.training.findings if finding.level == "warning"}

    assert warnings("sound", 1e-5) == set()
    start = trained_on_some.folder / "best.safetensors"
    assert warnings("weak", 0.01, weights=start) == {"delta_too_large", "claim_partial"}
    torch.save(network(), whole := tmp_path / "whole.pt")
    assert warnings("from a file", 1e-5, whole, trust_pickle=True) == {"claim_partial"}


def test_dp_sgd_goes_with_an_adversary_and_refuses_an_epsilon_out_of_reach(tmp_path):
    pytest.importorskip("opacus")
    given = {"epochs": 1, "privacy": {"noise_multiplier": 1}}
    plain, hardened = (
        load_file(train_and_audit(tmp_path / name, **given, **more).folder / "best.safetensors")
        for name, more in (("plain", {}), ("hardened", {"adversary": {"eps": 1e-7}}))
    )
    # So weak an adversary changes nothing, unless its own gradients get into the steps.
    torch.testing.assert_close(plain, hardened, rtol=0, atol=1e-3)
    with pytest.raises(InputError, match=r"Raise privacy\.epsilon"):
        train_and_audit(tmp_path / "refused", privacy={"epsilon": 0.01})
    assert not (tmp_path / "refused").exists()


def test_a_model_whose_weights_were_forgotten_meets_no_limit():
    run = audit("tests.privacy.test_models:network", require="auc<=0.9")
    assert (run.exit_code, "model_untrained" in findings(run)) == (1, True)


def test_clips_of_any_length_are_audited(tmp_path):
    soundfile = pytest.importorskip("soundfile")
    # The model's confidence is a clip's level, and each member is louder than every other clip.
    for name, least in (("members", 0.5), ("others", 0.1)):
        for at in range(24):
            (folder := tmp_path / name / str(at % 2)).mkdir(parents=True, exist_ok=True)
            level = (least + at / 100) * (1 - 2 * (at % 2))
            soundfile.write(folder / f"{at}.wav", np.full(int(4000 * (1 + least)) + 10 * at, level), 16_000)
    model = Wrapped(lambda x: torch.stack([x.mean(1), -x.mean(1)], 1))
    run = stressmark.audit(model, tmp_path / "members", tmp_path / "others", quiet=True)
    assert run.metrics["auc"].value == 1


def test_reference_models_stop_at_the_epoch_that_the_weights_are_from(tmp_path):
    data = {"data": {"source": MEMBERS, "layout": "nchw"}}
    auditing = {"kind": "privacy", "population": {"source": POPULATION}, "reference_models": 2}
    plan = {"model": network, "data": {"source": OTHERS, "layout": "nchw"}, "evaluations": [auditing]}
    run = stressmark.train(plan | {"training": RECIPE | data}, out=tmp_path, quiet=True)
    best = json.loads((tmp_path / "results.json").read_text())["training"]["best_epoch"]
    # Random labels cannot be learnt for the validation split, so an early epoch wins.
    assert value(run, "member_accuracy") < 0.9
    again = partial(audit, network, weights=tmp_path / "best.safetensors", population=POPULATION, reference_models=2)
    for one in (run, again()):
        references = one.evaluations[0].details["references"]
        assert references["member_accuracy"] == pytest.approx(value(run, "member_accuracy"), abs=0.15)
        assert f"after epoch {best} of 25" in findings(one)["references_stopped"].message
    assert again(epochs=24).evaluations[0].details["references"]["member_accuracy"] > 0.95


def test_an_audit_that_noise_may_have_blinded_meets_no_requirement(memoriser):
    noisy = nn.Sequential(memoriser, Wrapped(lambda scores: scores + 1000 * torch.randn_like(scores)))
    run = audit(noisy, require="auc <= 0.7")
    assert (value(run, "auc") < 0.7, "noisy_scores" in findings(run), run.requirements[0].met) == (True, True, False)


def test_noise_that_only_members_get_is_found(memoriser):
    seen = torch.from_numpy(MEMBERS[0]).flatten(1) / 255

    def guarded(batch):
        is_member = torch.cdist(batch.flatten(1), seen, p=1).amin(1, keepdim=True) < 1e-3
        return memoriser(batch) + is_member * torch.randn(len(batch), 4)

    assert "noisy_scores" in findings(audit(Wrapped(guarded)))
