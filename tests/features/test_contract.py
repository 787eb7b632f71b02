"""What every derived feature has to do: a bundle, an update and a request all get the value that training had."""

from dataclasses import replace

import numpy as np
import pytest

from tiercel.encoding.list_columns import pad_rows
from tiercel.features.interface import ItemWindows
from tiercel.features.registry import DERIVED, derived_among, model_inputs
from tiercel.features.seen import barred_items, seen_items
from tiercel.job.schema import Job
from tiercel.store.event_log import EventLog, Pace

USERS, ITEMS, EVENTS = 6, 9, 150
CODES = np.arange(ITEMS, dtype=np.int32) + 3
JOB = Job.model_validate(
    {
        "version": 1,
        "events": {"path": "events", "time": "time", "label": {"column": "stars", "at_least": 4}},
        "users": {"id": "user", "history": {"last": 4}},
        "items": {"id": "item"},
        "retrieval": {},
        "ranking": {},
    }
)
FEATURES = {feature.role: feature for feature in derived_among(model_inputs(JOB))}


def random_events(rng):
    """Their users, and their columns. Many share a time."""
    liked = rng.random(EVENTS) < 0.6
    columns = {"item_nums": rng.integers(0, ITEMS, EVENTS, np.int32), "times": rng.integers(0, 40, EVENTS)}
    return rng.integers(0, USERS, EVENTS), columns | {"liked": liked, "labels": np.where(liked, 1, -1).astype(np.int8)}


def replayed(users, columns, events, batches=1):
    """The log after these events have arrived, in their order and in so many batches."""
    log = EventLog(np.zeros(1, np.int64), **{name: own[:0] for name, own in columns.items()})
    for batch in np.array_split(events, batches):
        log = log.merged(USERS, users[batch], {name: own[batch] for name, own in columns.items()})
    return log


def training_values(feature, log):
    ((_, values),) = feature.backfill(replace(log, splits=np.zeros(len(log.item_nums), np.int8)))
    if isinstance(values, ItemWindows):
        return pad_rows(CODES[values.gathered()], values.length, feature.most_items)
    return values


def test_the_suite_covers_every_feature():
    assert FEATURES.keys() == DERIVED.keys()


@pytest.mark.parametrize("role", FEATURES)
@pytest.mark.parametrize("seed", range(5))
def test_replaying_the_earlier_events_in_any_order_gives_a_rows_training_value(role, seed):
    rng, feature = np.random.default_rng(seed), FEATURES[role]
    (users, columns), arrivals = random_events(rng), rng.permutation(EVENTS)
    log = replayed(users, columns, arrivals)
    trained = training_values(feature, log)
    assert trained.any()
    for row in rng.choice(EVENTS, 25):
        earlier = arrivals[columns["times"][arrivals] < log.times[row]]
        # Events at one time have no order but that of their arrival, so only that is kept.
        earlier = earlier[rng.permutation(40)[columns["times"][earlier]].argsort(kind="stable")]
        found = feature.look_up(replayed(users, columns, earlier, rng.integers(1, 6)), CODES)
        np.testing.assert_array_equal(found[log.rows[row]], trained[row])


@pytest.mark.parametrize("role", FEATURES)
def test_recent_items_count_as_later_events_without_a_label(role):
    (users, columns), recent = random_events(np.random.default_rng(0)), np.array([5, 2, 5, 7])
    log, rows = replayed(users, columns, np.arange(EVENTS)), np.array([1, 1, 1, 4])
    as_events = log.merged(USERS, rows, {"item_nums": recent, "times": np.full(4, 99)})
    found = FEATURES[role].look_up(log.continued(rows, recent, Pace()), CODES)
    np.testing.assert_array_equal(found, FEATURES[role].look_up(as_events, CODES))


@pytest.mark.parametrize("role", FEATURES)
def test_a_user_alone_is_as_among_others_and_may_have_no_events(role):
    log = replayed(*random_events(np.random.default_rng(0)), np.arange(EVENTS))
    everyone, some = (FEATURES[role].look_up(own, CODES) for own in (log, log.take(np.array([3, -1]))))
    np.testing.assert_array_equal(some, [everyone[3], FEATURES[role].look_up(EventLog.empty(1), CODES)[0]])


@pytest.mark.parametrize("seed", range(3))
def test_seen_and_disliked_items_match_plain_python_in_any_order_of_arrival(seed):
    rng = np.random.default_rng(seed)
    users, columns = random_events(rng)
    log = replayed(users, columns, rng.permutation(EVENTS), batches=4)
    events = sorted(zip(columns["times"], ~columns["liked"], users, columns["item_nums"], strict=True))
    ends_badly = {(user, item): is_negative for _, is_negative, user, item in events}
    assert set(zip(*barred_items(JOB, log, None), strict=True)) == {pair for pair in ends_badly if ends_badly[pair]}
    assert set(zip(*barred_items(JOB, log, "new"), strict=True)) == set(ends_badly)
    assert len(seen_items(log).item_nums) == len(ends_badly)


def test_an_impression_without_a_click_is_no_dislike():
    job = Job.model_validate(JOB.model_dump() | {"events": {"path": "events", "time": "time", "label": "clicked"}})
    log = replayed(*random_events(np.random.default_rng(0)), np.arange(EVENTS))
    assert not len(barred_items(job, log, None)[0])
