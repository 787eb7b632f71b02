"""What every signal promises the blend, a bundle and an update."""

import numpy as np
import pytest

from tiercel.features.seen import NO_PAIRS
from tiercel.job.schema import Retrieval
from tiercel.ranking.blend import Blend
from tiercel.signals.interface import Shape, Users
from tiercel.signals.registry import SIGNALS, signals_for
from tiercel.store.arrays import save_array

SHAPE = Shape(Retrieval(include_seen=True), has_times=True, has_periods=True, events=10**6)
pytestmark = pytest.mark.parametrize("name", SIGNALS)


@pytest.fixture
def source(walks, source_of):
    return source_of(walks, 30)


@pytest.fixture
def signal(name, source):
    return SIGNALS[name].fit(source, SIGNALS[name].options(SHAPE, source.counts)[0])


def evidence(signal, log, nums):
    nums = np.array(nums, int)
    return signal.evidence(Blend([signal]).encoded(Users(log.take(nums).timelines(), {"age": nums})))


def every_item(users, items=30):
    return np.tile(np.arange(items), (users, 1))


def test_it_applies_to_some_data(name):
    assert name in signals_for(SHAPE) + signals_for(Shape(Retrieval(), True, True, 10**6, of_baskets=True))


def test_its_candidates_are_distinct_allowed_and_not_barred(signal, walks):
    own, allowed = evidence(signal, walks, [5, 17, 400]), np.arange(0, 30, 2)
    barred = np.arange(3), own.candidates(1, NO_PAIRS, allowed)[:, 0]
    found = own.candidates(10, barred, allowed)
    assert set(found.ravel()) <= {-1, *allowed} and (found[:, 0] >= 0).all()
    assert not (found == barred[1][:, None]).any()
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in found)


def test_a_user_alone_is_as_among_others_and_may_be_unknown(signal, walks):
    nums = [5, -1, 17]
    together = evidence(signal, walks, nums).features(every_item(3))
    assert np.isfinite(together).all() and together.std(axis=1).any()
    assert len(signal.default_weights) in (0, together.shape[2])
    for row, num in enumerate(nums):
        assert np.array_equal(evidence(signal, walks, [num]).features(every_item(1))[0], together[row])


def test_it_takes_no_users_no_allowed_items_and_empty_places(signal, walks):
    assert len(evidence(signal, walks, []).candidates(5, NO_PAIRS, None)) == 0
    assert (evidence(signal, walks, [5]).candidates(5, NO_PAIRS, np.empty(0, int)) == -1).all()
    assert np.isfinite(evidence(signal, walks, [5]).features(np.array([[-1, 3]]))).all()


def test_it_is_the_same_after_saving_and_loading(name, signal, source, walks, tmp_path):
    for key, array in signal.arrays.items():
        save_array(tmp_path / key, array)
    loaded = SIGNALS[name]({key: np.load(tmp_path / key, "r") for key in signal.arrays}, source.networks.get(name))
    before, after = (evidence(each, walks, [5, 17]) for each in (signal, loaded))
    assert np.array_equal(before.features(every_item(2)), after.features(every_item(2)))
    assert np.array_equal(before.candidates(9, NO_PAIRS, None), after.candidates(9, NO_PAIRS, None))


def test_advancing_over_nothing_changes_nothing(signal, source, walks):
    before, after = (
        evidence(each, walks, [5, 17]).features(every_item(2)) for each in (signal, signal.advance(source))
    )
    assert np.array_equal(before, after)


def test_it_advances_to_new_users_and_items(signal, walks, source_of):
    later = walks.merged(601, np.array([5, 600, 600]), {"item_nums": np.array([31, 31, 2]), "times": np.full(3, 9)})
    own = evidence(signal.advance(source_of(later, 33)), later, [5, 600])
    assert np.isfinite(own.features(every_item(2, 33))).all() and (own.candidates(3, NO_PAIRS, None)[:, 0] >= 0).all()
