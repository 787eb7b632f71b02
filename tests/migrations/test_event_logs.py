import numpy as np
import pytest

from tiercel.features.seen import disliked_items, seen_items
from tiercel.job.schema import Job
from tiercel.migrations.event_logs import log_from_timelines, matches_inexact_event
from tiercel.store.event_log import EventLog

EVENTS = {"path": "events", "time": "time", "label": {"column": "stars", "at_least": 4}}
JOB = Job.model_validate({"version": 1, "events": EVENTS})


@pytest.mark.parametrize("items", [8, 10**6], ids=["repeats", "no repeats"])
def test_a_rebuilt_log_has_the_timelines_and_seen_items_and_invents_no_dislike(items):
    rng = np.random.default_rng(0)
    columns = {
        "item_nums": rng.integers(0, items, 400, np.int32),
        "times": np.arange(400),
        "liked": rng.random(400) < 0.6,
    }
    true = EventLog.of_events(30, rng.integers(0, 29, 400), **columns)
    old = true.timelines()
    rebuilt = log_from_timelines(JOB, seen_items(true), EventLog(old.bounds, **old.columns))
    for name, values in old.columns.items():
        assert np.array_equal(rebuilt.timelines().columns[name], values)
    assert np.array_equal(seen_items(rebuilt).pairs, seen_items(true).pairs)
    found, expected = (set(zip(*disliked_items(log), strict=True)) for log in (rebuilt, true))
    assert len(found & expected) > 0.8 * len(expected) and found <= expected
    if items > 8:
        assert np.array_equal(rebuilt.labels > 0, true.liked)
        assert matches_inexact_event(rebuilt, true.pairs, true.columns).all()
        assert not matches_inexact_event(rebuilt, true.pairs, true.columns | {"times": true.times + 400}).any()
