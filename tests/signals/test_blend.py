import numpy as np
import pytest

from tiercel.search.exact import ExactSearch
from tiercel.signals.blend import TOWERS, Blend, Pool
from tiercel.signals.crowd import Popularity
from tiercel.signals.interface import Histories
from tiercel.signals.learning import Choices, best_weights, helpful_signals


@pytest.fixture
def choices():
    """Users choose by the towers' score and twice the trend. The other features are noise."""
    rng = np.random.default_rng(0)
    features = {name: rng.normal(size=(1500, 30, 2)).astype("f") for name in (TOWERS, "trend", "next_item")}
    utility = features[TOWERS][:, :, 0] + 2 * features["trend"][:, :, 1] + rng.gumbel(size=(1500, 30))
    gains = (utility == utility.max(axis=1, keepdims=True)).astype("f")
    return Choices(Pool(np.tile(np.arange(30), (1500, 1)), features), gains)


def test_a_signal_that_is_noise_is_dropped(choices):
    assert helpful_signals(choices) == ["trend"]


def test_the_weights_are_in_the_proportions_that_users_choose_by(choices):
    weights = best_weights(choices)
    found = np.concatenate(list(weights.values())) / weights[TOWERS][0]
    assert found == pytest.approx([1, 0, 0, 2, 0, 0], abs=0.25)


def test_a_signal_brings_its_own_candidates_and_a_long_list_is_full_and_begins_as_a_short_one(timelines_of):
    rng = np.random.default_rng(0)
    items, users = rng.normal(size=(400, 5)).astype("f"), rng.normal(size=(3, 5)).astype("f")
    users[:, -1], worst = 1, (users[0] @ items.T).argmin()
    lift = 100.0 * (np.arange(400) == worst)
    signal = Popularity({"features": lift[:, None].astype("f"), "scores": lift.astype("f")})
    blend = Blend(ExactSearch(items), items, [signal], {TOWERS: [1, 1], "popularity": [1]})
    histories, barred = Histories(timelines_of([[]] * 3)), (np.array([1]), np.array([worst]))
    short, scores = blend.search(users, histories, 10, barred, None)
    expected = users @ items.T + lift * [[1], [-1], [1]]
    assert np.array_equal(short, np.argsort(-expected)[:, :10])
    np.testing.assert_allclose(scores, -np.sort(-expected)[:, :10], rtol=1e-5)
    long, scores = blend.search(users, histories, 300, barred, None)
    assert np.array_equal(long[:, :10], short) and [len(set(row) - {-1}) for row in long] == [300] * 3
    assert (np.diff(scores) <= 0).all()
