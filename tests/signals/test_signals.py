"""What is particular to each signal."""

import numpy as np
import pytest
from scipy.special import softmax

from tiercel.features.seen import NO_PAIRS, seen_items
from tiercel.search.limits import Limits
from tiercel.signals.baselines import Baselines
from tiercel.signals.graph_filter import shared_with_the_regression
from tiercel.signals.interface import Users
from tiercel.signals.registry import SIGNALS
from tiercel.signals.towers import expected_counts


def test_next_item_knows_the_direction_and_item_to_item_does_not(walks, timelines_of, source_of):
    asked, found = timelines_of([[10, 11, 12]], [[0, 1, 2]]), {}
    for name in ("next_item", "item_to_item"):
        evidence = SIGNALS[name].fit(source_of(walks, 30), {}).evidence(Users(asked))
        found[name] = evidence.candidates(2, (asked.rows, asked.item_nums), None)[0].tolist()
    assert (found["next_item"], sorted(found["item_to_item"])) == ([13, 14], [9, 13])


def test_repeats_prefer_what_is_in_more_recent_baskets_and_count_an_item_once_in_each(timelines_of, source_of):
    asked = timelines_of([[7, 7, 7, 7, 1, 2, 1, 1, 3]], [[0, 0, 0, 0, 0, 5, 5, 9, 9]])
    evidence = SIGNALS["repeats"].fit(source_of(asked, 9), {}).evidence(Users(asked))
    assert evidence.candidates(5, NO_PAIRS, None).tolist() == [[1, 3, 2, 7, -1]]
    is_repeat, log_count = evidence.features(np.array([[1, 7, 4]]))[0, :, :2].T
    assert (is_repeat.tolist(), np.exp(log_count)) == ([1, 1, 0], pytest.approx([3, 1, 1]))


@pytest.mark.parametrize("name", ["item_to_item", "next_item", "repeats"])
def test_a_catalogue_of_a_million_items_costs_only_what_its_events_do(walks, timelines_of, source_of, name):
    far = np.arange(30) * 33_000
    log = timelines_of(far[walks.item_nums].reshape(-1, 5), [np.arange(5)] * 600)
    signal = SIGNALS[name].fit(source_of(log, 10**6), {})
    found = signal.evidence(Users(timelines_of([far[:2]], [[0, 1]]))).candidates(2, NO_PAIRS, None)
    assert set(found[0]) <= set(far)
    assert sum(array.nbytes for array in signal.arrays.values()) < 10**7


def test_an_untrained_item_is_expected_as_often_as_a_trained_one_that_scores_alike():
    rng = np.random.default_rng(0)
    queries, items = rng.normal(size=(40, 4)), rng.normal(size=(9, 4))
    counts = 1000 * softmax(queries @ items.T, axis=1).mean(axis=0)
    found = expected_counts(np.r_[counts, 0, 0], queries, items[[*range(9), 2, 7]])
    assert found == pytest.approx([*counts, counts[2], counts[7]])


def test_own_favourites_go_by_count_then_by_popularity_and_are_filled_up_with_popular_items(timelines_of):
    baselines = Baselines({"popularity": np.array([1.0, 2, 3, 4, 5])}, [], include_seen=True)
    lists = baselines.lists(timelines_of([[1, 0, 0, 2], []]), 5, Limits(NO_PAIRS))
    assert lists["own_favourites"].tolist() == [[0, 2, 1, 4, 3], [4, 3, 2, 1, 0]]


def test_recent_favourites_forget_and_a_list_of_repeats_holds_only_what_passes_every_limit(timelines_of):
    log = timelines_of([[0, 0, 0, 2, 3, *[4] * 10, 1, 1], []], [range(17), []])
    baselines = Baselines({"popularity": np.array([1.0, 2, 3, 4, 5, 6])}, [], include_seen=True)
    lists = baselines.lists(log, 3, Limits((np.array([0]), np.array([4])), np.array([0, 1, 2, 4, 5]), seen_items(log)))
    assert {name: own.tolist() for name, own in lists.items()} == {
        "popularity": [[2, 1, 0], [-1] * 3],
        "own_favourites": [[0, 1, 2], [-1] * 3],
        "recent_favourites": [[1, 0, 2], [-1] * 3],
    }


def test_the_graph_filter_scores_as_its_formula_does(timelines_of, source_of):
    rng = np.random.default_rng(0)
    met = rng.random((200, 60)) < np.where(np.arange(200)[:, None] % 3 == np.arange(60) % 3, 0.5, 0.02)
    log = timelines_of([row.nonzero()[0] for row in met])
    scaled, powers = met / np.sqrt(np.outer(met.sum(axis=1), met.sum(axis=0))), met.sum(axis=0) ** 0.3
    leading = np.linalg.svd(scaled)[2][:3]
    expected = (met / powers) @ (scaled.T @ scaled + 0.25 * leading.T @ leading) * powers
    evidence = SIGNALS["graph_filter"].fit(source_of(log, 60), {}).evidence(Users(log))
    np.testing.assert_allclose(evidence.scores_of(np.tile(np.arange(60), (200, 1)))[~met], expected[~met], atol=1e-3)


def test_mainstream_raises_a_hit_for_those_who_choose_hits_and_lowers_it_for_others(timelines_of, source_of):
    log = timelines_of([[user % 3, 3 + user] for user in range(60)], [[user, user] for user in range(60)])
    asked = timelines_of([[0, 1], [10, 11]], [[0, 1], [0, 1]])
    features = (
        SIGNALS["mainstream"].fit(source_of(log, 63), {}).evidence(Users(asked)).features(np.array([[2, 20]] * 2))
    )
    assert np.sign(features[:, 0, 0] - features[:, 1, 0]).tolist() == [1, -1]


def test_the_filter_takes_its_share_of_the_regressions_weight_only_where_both_are_blended():
    weights = {"towers": [1, 1], "graph_filter": [1, 0, -1], "item_to_item": [7, 4, 1]}
    assert shared_with_the_regression(weights) == weights | {"graph_filter": [6, 3, 0], "item_to_item": [2, 1, 0]}
    del weights["graph_filter"]
    assert shared_with_the_regression(weights) == weights
