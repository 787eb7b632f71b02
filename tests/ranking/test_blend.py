import numpy as np
import pytest
from sklearn.metrics import ndcg_score

from tiercel.features.popularity import Counts
from tiercel.ranking.blend import Blend
from tiercel.ranking.candidates import Candidates, Choices
from tiercel.ranking.fitting import accepted_parts, best_weights
from tiercel.ranking.item_prior import fitted_prior
from tiercel.ranking.reranker import fitted_weight, head_table
from tiercel.search.exact import ExactSearch
from tiercel.search.limits import Limits
from tiercel.signals.interface import Networks, Source, Users
from tiercel.signals.popularity import Popularity
from tiercel.signals.towers import Towers
from tiercel.store.event_log import EventLog

NUMS = np.tile(np.arange(30), (1500, 1))


def chosen_by(utility, table, users=None):
    utility = utility + np.random.default_rng(1).gumbel(size=utility.shape)
    return Choices.of(table, (utility == utility.max(axis=1, keepdims=True)).astype("f"), len(utility), users)


@pytest.fixture
def choices():
    """Users choose by the towers' score and twice the trend. The other features are noise."""
    rng = np.random.default_rng(0)
    features = {name: rng.normal(size=(1500, 30, 2)).astype("f") for name in ("towers", "trend", "next_item")}
    return chosen_by(features["towers"][:, :, 0] + 2 * features["trend"][:, :, 1], Candidates(NUMS, features))


def test_a_signal_that_is_noise_is_dropped(choices):
    assert accepted_parts(choices) == ["towers", "trend"]


def test_the_weights_are_in_the_proportions_that_users_choose_by(choices):
    weights = best_weights(choices)
    found = np.concatenate(list(weights.values())) / weights["towers"][0]
    assert found == pytest.approx([1, 0, 0, 2, 0, 0], abs=0.25)
    assert choices.ndcg(weights) == pytest.approx(ndcg_score(choices.gains, choices.candidates.scores(weights), k=10))


def test_the_prior_takes_up_the_popularity_that_users_choose_by():
    rng = np.random.default_rng(0)
    nums = np.arange(30).repeat(np.arange(1, 31) ** 2)
    counts = Counts.of(lambda: [EventLog(np.arange(len(nums) + 1), nums)], 30, True)
    trained = {"trained_counts": counts.choices, "typical_users": np.empty((0, 2))}
    towers = Towers.fit(Source(counts, list, {"towers": Networks(None, lambda: np.ones((30, 2)), None, trained)}), {})
    scores = rng.normal(size=(1500, 30, 2)).astype("f")
    choices = chosen_by(scores[:, :, 0] + 0.8 * np.log1p(counts.choices), Candidates(NUMS, {"towers": scores}))
    assert fitted_prior(choices, towers, counts, ["popularity", "untrained"]).popularity == pytest.approx(0.8, abs=0.15)
    assert fitted_prior(choices, towers, counts, ["untrained"]) == towers.prior


def test_a_ranker_is_weighed_by_the_same_rule_and_never_on_the_word_of_one_user():
    scores, bonuses, noise = np.random.default_rng(0).normal(size=(3, 1500, 30)).astype("f")

    def weight(own, users=None, is_forced=False):
        return fitted_weight(chosen_by(scores + 2 * bonuses, head_table(NUMS, scores, own), users), is_forced)["weight"]

    assert (weight(bonuses), weight(noise), weight(-bonuses), weight(noise, is_forced=True)) == (2, 0, 0, 0.25)
    assert weight(bonuses, users=np.zeros(1500, int)) == 0


def test_a_signal_brings_its_own_candidates_and_a_long_list_is_full_and_begins_as_a_short_one():
    rng = np.random.default_rng(0)
    items, vectors = rng.normal(size=(400, 5)).astype("f"), rng.normal(size=(3, 5)).astype("f")
    vectors[:, -1], worst = 1, (vectors[0] @ items.T).argmin()
    lift = 100.0 * (np.arange(400) == worst)
    signal = Popularity({"features": lift[:, None].astype("f"), "scores": lift.astype("f")})
    towers = Towers({"item_vectors": items}, Networks(None, None, ExactSearch))
    blend = Blend([towers, signal], {"towers": [1, 1], "popularity": [1]})
    users, barred = Users(EventLog.empty(3), vectors={"towers": vectors}), (np.array([1]), np.array([worst]))
    short, scores = blend.search(users, 10, Limits(barred))
    expected = vectors @ items.T + lift * [[1], [-1], [1]]
    assert np.array_equal(short, np.argsort(-expected)[:, :10])
    np.testing.assert_allclose(scores, -np.sort(-expected)[:, :10], rtol=1e-5)
    long, scores = blend.search(users, 300, Limits(barred))
    assert np.array_equal(long[:, :10], short) and [len(set(row) - {-1}) for row in long] == [300] * 3
    assert (np.diff(scores) <= 0).all()
