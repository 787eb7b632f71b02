"""What is particular to each signal."""

import numpy as np
import pytest
from scipy.special import softmax

from tiercel.features.seen import NO_PAIRS
from tiercel.signals.baselines import Baselines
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
    lists = baselines.lists(timelines_of([[1, 0, 0, 2], []]), 5, NO_PAIRS, None)
    assert lists["own_favourites"].tolist() == [[0, 2, 1, 4, 3], [4, 3, 2, 1, 0]]
