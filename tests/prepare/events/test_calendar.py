import numpy as np
import pandas as pd
import pytest

from tiercel.errors import InputError

JOB = {
    "events": {"time": "time", "label": {"column": "row", "kind": "regression"}},
    "users": {"id": "user", "history": False},
    "ranking": {},
}
# Four events a day through March. Each day has a user of its own.
TIMES = pd.Series(np.random.default_rng(0).permutation(pd.date_range("2024-03-01", "2024-03-31 18:00", freq="6h")))
EVENTS = pd.DataFrame({"user": TIMES.dt.day, "time": TIMES, "row": np.arange(len(TIMES))})


@pytest.fixture
def job(write_job):
    return write_job(JOB, 2, events=EVENTS)


def splits_of(output):
    return output.events().set_index("row")["split"].rename(index=int).sort_index()


@pytest.mark.parametrize(
    ("split", "valid_start", "test_start"),
    [
        ("{valid: 1w, test: 3 days}", "2024-03-22", "2024-03-29"),
        ("{valid: 48h, test: 2024-03-20}", "2024-03-18", "2024-03-20"),
        ("{valid: 2024-03-20T08:00+02:00, test: 0}", "2024-03-20 06:00", "2025"),
        ("{valid: 2d}", "2024-03-27", "2024-03-29"),  # a tenth is 12 events
        ("{valid: 0.1, test: 1d}", "2024-03-28", "2024-03-31"),
    ],
)
def test_splits_start_where_the_calendar_says(job, run_job, split, valid_start, test_start):
    output = run_job(job, overrides=[f"split={split}"])
    assert splits_of(output).tolist() == (TIMES.ge(valid_start).astype(int) + TIMES.ge(test_start)).tolist()
    assert f"valid from {pd.Timestamp(valid_start)}" in output.manifest()["notes"][0]


def test_a_window_drops_and_counts_older_events_and_forgets_their_users(job, run_job):
    output = run_job(job, overrides=["events.window=10d"])
    assert splits_of(output).index.tolist() == EVENTS["row"][TIMES >= "2024-03-22"].tolist()
    assert output.manifest()["dropped"] == {"older than the window": 21 * 4}
    assert sorted(pd.read_parquet(output.users)["_id"].astype(int)) == list(range(22, 32))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["split.valid=7m"], r"`split.valid`: expected a share from 0 to under 1, a duration.*got '7m'"),
        (["split.test=7"], "`split.test`: expected a share"),
        (["events.window=0.5"], "`events.window`: expected a duration"),
        (["split.test=2024-02-30"], "or a date such as"),
        (["split={by: user_time, test: 7d}"], "`test: 7d` needs `by: time`"),
        (["events.time=null", "events.window=7d"], "`window: 7d` needs the events' times"),
        (["split={valid: 2024-03-20, test: 2024-03-10}"], "`test` must start after `valid`"),
        (["split={valid: 4w, test: 1w}"], "train split .* is empty.* from 2024-03-01 00:00:00 to 2024-03-31 18:00:00"),
        (["split={valid: 0.1, test: 999999w}"], "train split .* is empty"),
        (["split={valid: 1d, test: 2024-04-01}"], "test split .* is empty"),
        (["split={valid: 2024-03-30, test: 1w}"], "valid split .* is empty"),
        (["events.window=1w", "split.test=7d"], "train split .* is empty.*widen `events.window`"),
        (["events.window=2024-05-01"], "the newest event is of 2024-03-31 18:00:00"),
    ],
)
def test_a_period_that_cannot_work_is_explained(job, run_job, overrides, message):
    with pytest.raises(InputError, match=message):
        run_job(job, overrides=overrides)
