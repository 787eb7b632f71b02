"""Each signal alone, and what they all promise the blend."""

import numpy as np
import pytest

from tiercel.signals.baselines import Baselines
from tiercel.signals.interface import Histories
from tiercel.signals.linear import ItemToItem, NextItem
from tiercel.signals.repeats import Repeats

NOTHING = np.empty(0, int), np.empty(0, int)
FITS = {
    "item_to_item": lambda timelines, items: ItemToItem.fit(timelines, items, 5.0, lambda _: None),
    "next_item": lambda timelines, items: NextItem.fit(timelines, items, lambda _: None),
    "repeats": Repeats.fit,
}


@pytest.fixture
def walks(timelines_of):
    """Each user goes up a ring of 30 items, from anywhere."""
    starts = np.random.default_rng(0).integers(0, 30, 600)
    return timelines_of([(start + np.arange(5)) % 30 for start in starts], [np.arange(5)] * 600)


def test_next_item_knows_the_direction_and_item_to_item_does_not(walks, timelines_of):
    asked = timelines_of([[10, 11, 12]], [[0, 1, 2]])
    evidence = {name: FITS[name](walks, 30).evidence(Histories(asked)) for name in ("next_item", "item_to_item")}
    seen = asked.rows, asked.item_nums
    assert evidence["next_item"].candidates(2, seen, None).tolist() == [[13, 14]]
    assert set(evidence["item_to_item"].candidates(2, seen, None)[0]) == {9, 13}


def test_repeats_prefer_what_is_in_more_recent_baskets_and_count_an_item_once_in_each(timelines_of):
    asked = timelines_of([[7, 7, 7, 7, 1, 2, 1, 1, 3]], [[0, 0, 0, 0, 0, 5, 5, 9, 9]])
    evidence = Repeats.fit(asked, 9).evidence(Histories(asked))
    assert evidence.candidates(5, NOTHING, None).tolist() == [[1, 3, 2, 7, -1]]
    is_repeat, log_count = evidence.features(np.array([[1, 7, 4]]))[0, :, :2].T
    assert (is_repeat.tolist(), np.exp(log_count)) == ([1, 1, 0], pytest.approx([3, 1, 1]))


@pytest.mark.parametrize("name", FITS)
def test_a_signal_obeys_the_rules_and_treats_a_user_alone_as_among_others(walks, name):
    signal, users = FITS[name](walks, 30), np.array([5, -1, 17, 400])
    signal = type(signal)(signal.arrays)
    together, allowed = signal.evidence(Histories(walks).take(users)), np.arange(0, 30, 2)
    nums = np.tile(np.arange(30), (4, 1))
    barred = np.arange(4), together.candidates(1, NOTHING, allowed)[:, 0]
    found = together.candidates(10, barred, allowed)
    assert set(found.ravel()) <= {-1, *allowed} and (found[1] == -1).all() and (found[[0, 2, 3], 0] >= 0).all()
    assert not ((found == barred[1][:, None]) & (found >= 0)).any()
    assert np.isfinite(together.features(nums)).all()
    for row in range(4):
        alone = signal.evidence(Histories(walks).take(users[row : row + 1]))
        assert np.array_equal(alone.features(nums[:1])[0], together.features(nums)[row])


@pytest.mark.parametrize("name", FITS)
def test_a_catalogue_of_a_million_items_costs_only_what_its_events_do(walks, timelines_of, name):
    far = np.arange(30) * 33_000
    signal = FITS[name](timelines_of(far[walks.item_nums].reshape(-1, 5), [np.arange(5)] * 600), 10**6)
    found = signal.evidence(Histories(timelines_of([far[:2]], [[0, 1]]))).candidates(2, NOTHING, None)
    assert set(found[0]) <= set(far)
    assert sum(array.nbytes for array in signal.arrays.values()) < 10**7


def test_own_favourites_go_by_count_then_by_popularity_and_are_filled_up_with_popular_items(timelines_of):
    baselines = Baselines({"popularity": np.array([1.0, 2, 3, 4, 5])}, {}, include_seen=True)
    lists = baselines.lists(2, timelines_of([[1, 0, 0, 2], []]), 5, None, None)
    assert lists["own_favourites"].tolist() == [[0, 2, 1, 4, 3], [4, 3, 2, 1, 0]]
