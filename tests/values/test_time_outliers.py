import numpy as np
import pytest

from tiercel.values.time_outliers import are_outliers

DAY = 86_400 * 10**6
START = 19_000  # in days since 1970: January 2022


def stretch(first_day, days, events):
    return ((START + first_day + np.random.default_rng(events).random(events) * days) * DAY).astype(np.int64)


LOG = stretch(0, 60, 5000)
OUTLIERS = {
    "half a year ahead": stretch(233, 1, 1),
    "three weeks ahead": stretch(81, 1, 2),
    "several mistyped years": stretch(365, 60, 12),
    "each at its own distance": np.concatenate([stretch(days, 1, 1) for days in (-4000, 100, 900, 90_000)]),
    "many that have not happened yet": stretch(2_900_000, 0, 900),
    "many at the start of 1970": np.zeros(900, np.int64),
}
REAL = {
    "a long pause": [LOG, stretch(400, 30, 2500)],
    "the first hours after a pause": [LOG, stretch(200, 0.3, 25)],
    "a slow beginning": [LOG, stretch(-900, 1, 1), stretch(-300, 1, 2)],
    "an older export": [LOG, stretch(-4000, 9, 300)],
    "a sparse log": [stretch(-3000, 3000, 40)],
    "monthly snapshots": [stretch(30 * month, 0, 100 if month < 11 else 2) for month in range(12)],
    "three events": [stretch(days, 1, 1) for days in (0, 100, 900)],
    "a simulated future": [LOG + 90_000 * DAY, stretch(91_000, 9, 700)],
    "seconds from the start": [LOG - START * DAY],
}


@pytest.mark.parametrize("name", OUTLIERS)
@pytest.mark.parametrize("log", [LOG, LOG // DAY * DAY, np.append(LOG, LOG - 400 * DAY)], ids=["", "dates", "paused"])
def test_far_off_times_are_found(name, log):
    assert are_outliers(np.append(log, OUTLIERS[name])).tolist() == [False] * len(log) + [True] * len(OUTLIERS[name])


@pytest.mark.parametrize("name", REAL)
def test_real_events_are_kept(name):
    assert not are_outliers(np.concatenate(REAL[name])).any()


def test_a_feed_is_judged_with_the_log_that_it_continues():
    known = LOG.min(), LOG.max()
    for feed in (stretch(30, 1, 1), stretch(60, 1, 2), stretch(200, 1, 3), stretch(200, 9, 700), LOG[:0]):
        assert not are_outliers(feed, known).any()
    assert are_outliers(np.append(stretch(60, 1, 1), stretch(233, 1, 1)), known).tolist() == [False, True]
    assert are_outliers(stretch(90_000, 9, 700), known).all() and are_outliers(np.zeros(9, np.int64), known).all()
