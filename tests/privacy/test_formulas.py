import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics
from sklearn.metrics.pairwise import cosine_distances

from stressmark.core.registry import AUDITS
from stressmark.evaluations.privacy.figures import Tally, epsilon_bound
from stressmark.evaluations.privacy.roc import Roc
from stressmark.evaluations.privacy.signals import Signals, confidence


def score(kind, signals, **settings):
    return AUDITS.get(kind)(kind=kind, **settings).score(signals, 0)


def random_signals(models, audited=60, population=40):
    draws = np.random.default_rng(models)
    halves = draws.random((models // 2, audited + population)) < 0.5
    trained = np.stack([halves, ~halves], 1).reshape(models, -1) & (np.arange(audited + population) < audited + 10)
    labels, logits = (
        draws.integers(3, size=audited + population),
        2 * draws.normal(size=(models + 1, audited + population, 3)),
    )
    return Signals.of(audited, labels, logits[0], logits[1:], trained)


def tally(members, others):
    member = np.arange(len(members) + len(others)) < len(members)
    columns = {"score": np.concatenate([members, others]), "member": member, "index": np.arange(len(member))}
    return Tally(columns | {"label": np.full(len(member), -1), "evaluated": np.ones_like(member)}, 1e-5, None)


def test_worked_values():
    assert confidence(np.array([[4.0, 1, 0]]), np.array([0])) == pytest.approx(2.6867, abs=1e-4)
    # Two values at a distance of sigma over root 2 from their mean have the variance sigma squared.
    odds = np.array([[6 - 0.5**0.5], [6 + 0.5**0.5], [2 - 2**0.5], [2 + 2**0.5]])
    signals = Signals(1, np.zeros(1, int), np.array([5.0]), odds, np.array([[True], [True], [False], [False]]))
    assert (score("lira", signals), stats.norm.cdf(score("lira-offline", signals))) == pytest.approx(
        (1.3181, 0.9332), abs=1e-4
    )
    target, outside = special.logit([[0.95, 0.9, 0.5, 0.99, 0.2], [0.6, 0.9, 0.6, 0.6, 0.1]])
    signals = Signals(1, np.zeros(5, int), target, outside[None], np.zeros((1, 5), bool))
    assert score("rmia", signals, a=0.3) == pytest.approx(0.75, abs=1e-9)
    assert epsilon_bound([84, 1000], 1000, [1, 0], 1000, 1e-5) == pytest.approx([2.497, 5.60], abs=2e-3)


def test_the_confidence_of_more_records_than_are_taken_at_once():
    draws = np.random.default_rng(0)
    logits, labels = draws.normal(size=(50_000, 3)), draws.integers(3, size=50_000)
    expected = special.logit(special.softmax(logits, 1)[np.arange(50_000), labels])
    np.testing.assert_allclose(confidence(logits, labels), expected, atol=1e-9)


@pytest.mark.parametrize("models", [4, 64])
def test_lira_and_the_calibrated_loss_equal_their_formulas(models):
    signals = random_signals(models)
    sides = [[signals.references[signals.trained[:, at] == side, at] for at in range(60)] for side in (True, False)]
    means, variances = (np.array([[figure(one) for one in side] for side in sides]) for figure in (np.mean, stats.tvar))
    spreads, own = np.sqrt(variances if models == 64 else variances.mean(1, keepdims=True)), signals.target[:60]
    inside, outside = stats.norm.logpdf(own, means, spreads)
    assert score("lira", signals) == pytest.approx(inside - outside)
    assert score("lira-offline", signals) == pytest.approx((own - means[1]) / spreads[1])
    usual = np.array([special.log_expit(one).mean() for one in sides[1]])
    assert score("calibrated-loss", signals) == pytest.approx(special.log_expit(own) - usual)


@pytest.mark.parametrize(
    ("offline", "gamma", "temperature"), [(False, 1, 1), (True, 1, 1), (False, 2, 1), (False, 1, 2)]
)
def test_rmia_equals_the_comparison_of_every_pair(offline, gamma, temperature):
    signals, ratios = random_signals(4), []
    for at, label in enumerate(signals.labels):
        seen, theirs = (
            signals.trained[:, at],
            special.softmax(signals.reference_logits[:, at] / temperature, 1)[:, label],
        )
        outside = theirs[~seen].mean()
        expected = (1.3 * outside + 0.7) / 2 if offline or not seen.any() else (theirs[seen].mean() + outside) / 2
        ratios.append(special.softmax(signals.target_logits[at] / temperature)[label] / expected)
    pairs = np.array(ratios[:60])[:, None] / ratios[60:] >= gamma
    scores = score("rmia", signals, a=0.3, offline=offline, gamma=gamma, temperature=temperature)
    assert scores == pytest.approx(pairs.mean(1), abs=1e-9)


def test_rmia_tells_apart_records_that_all_beat_the_population():
    members, others, population = np.linspace(2, 3, 100), np.linspace(-1, 1, 100), np.linspace(-1, 0.5, 50)
    target = np.concatenate([members, others, population])
    scores = score("rmia", Signals(200, np.zeros(250, int), target, np.zeros((1, 250)), np.zeros((1, 250), bool)))
    assert tally(scores[:100], scores[100:]).metrics()["tpr_at_1_fpr"].value == 1


def test_gmia_tests_the_records_without_neighbours():
    signals = random_signals(4)
    features = np.hstack(list(signals.reference_logits))
    neighbours = (cosine_distances(features[:60], features[60:]) < 0.4).sum(1)
    selected = neighbours * signals.training_size / 40 < 1.0
    losses = -special.log_expit(np.vstack([signals.target, signals.references]))
    chances = [(1 + (losses[1:, at][~signals.trained[:, at]] <= losses[0, at]).sum()) / 3 for at in range(60)]
    assert 5 < selected.sum() < 55
    assert score("gmia", signals, neighbor_threshold=0.4, probability_threshold=1) == pytest.approx(
        np.where(selected, 1 - np.array(chances), -1)
    )
    assert (score("gmia", signals, records=7) > -1).sum() == 7


@pytest.mark.parametrize("decimals", [0, 1, 8])
def test_the_figures_of_a_curve_equal_scikit_learns_with_ties_too(decimals):
    draws = np.random.default_rng(decimals)
    figures = tally(draws.normal(1, 2, 700).round(decimals), draws.normal(0, 1, 1500).round(decimals))
    truth, scores = figures.samples["member"], figures.samples["score"]
    alarms, hits, _ = metrics.roc_curve(truth, scores, drop_intermediate=False)
    expected = {"auc": metrics.roc_auc_score(truth, scores), "advantage": (hits - alarms).max()}
    expected |= {"tpr_at_1_fpr": hits[alarms <= 0.01].max(), "tpr_at_0.1_fpr": hits[alarms <= 0.001].max()}
    assert {name: figures.metrics()[name].value for name in expected} == pytest.approx(expected)


def test_a_rate_that_too_few_non_members_cannot_show_is_not_made_up():
    figures = tally(np.arange(500.0) + 300, np.arange(200.0)).metrics()
    assert (figures["tpr_at_1_fpr"].value, figures["tpr_at_0.1_fpr"].value) == (1, None)
    assert "needs at least 1,000 non-members" in figures["tpr_at_0.1_fpr"].reason


def test_a_perfect_attack_shows_the_highest_epsilon_that_its_records_allow():
    figures = tally(np.linspace(2, 3, 1000), np.linspace(0, 1, 1000)).metrics()
    assert [figures[name].value for name in ("auc", "precision", "recall", "epsilon_lower_bound")] == pytest.approx(
        [1, 1, 1, 5.60], abs=2e-3
    )
    assert figures["auc"].low < 1


def test_equal_scores_are_chance():
    figures = tally(np.zeros(300), np.zeros(300)).metrics()
    assert [figures[name].value for name in ("auc", "tpr_at_1_fpr", "advantage", "epsilon_lower_bound")] == [
        0.5,
        0,
        0,
        0,
    ]


@pytest.mark.parametrize(("shift", "members"), [(0, 300), (0, 2700), (1.5, 300)])
def test_intervals_cover_the_truth(shift, members):
    draws = np.random.default_rng(0)
    curves = [Roc(np.sort(draws.normal(shift, 1, members)), np.sort(draws.normal(0, 1, 300))) for _ in range(300)]
    truths = {Roc.auc: stats.norm.cdf(shift / 2**0.5), Roc.advantage: 2 * stats.norm.cdf(shift / 2) - 1}
    truths[lambda roc: roc.tpr_at(0.01)] = stats.norm.cdf(shift - stats.norm.ppf(0.99))
    for figure, truth in truths.items():
        assert np.mean([one.low <= truth <= one.high for one in map(figure, curves)]) > 0.9


@pytest.mark.parametrize("epsilon", [0, 1])
def test_the_bound_on_epsilon_holds_for_a_mechanism_whose_epsilon_is_known(epsilon):
    draws = np.random.default_rng(0)
    bounds = [
        tally(draws.laplace(epsilon, 1, 1000), draws.laplace(0, 1, 1000)).metrics()["epsilon_lower_bound"].value
        for _ in range(100)
    ]
    assert np.mean(np.array(bounds) > epsilon) <= 0.05
    assert np.median(bounds) >= 0.7 * epsilon


def test_the_bound_on_epsilon_does_not_collapse_where_both_ends_of_the_curve_are_as_good():
    draws = np.random.default_rng(0)
    bounds = [tally(draws.normal(3, 1, 1000), draws.normal(0, 1, 1000)).metrics() for _ in range(30)]
    # A threshold of 2.3 is expected to find 758 members and 11 others, which gives 3.6.
    assert min(one["epsilon_lower_bound"].value for one in bounds) > 3
