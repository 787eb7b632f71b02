import numpy as np
import pandas as pd
import pytest

from tiercel.errors import InputError
from tiercel.prepare.events import event_index

ROW = {"column": "row", "kind": "regression"}


@pytest.fixture
def split(prepare, monkeypatch):
    """The events with the split that each was given."""
    monkeypatch.setattr(event_index, "CHUNK", 1)  # Each file is then a chunk.

    def run(settings, users, times, files=3, seed=0):
        raw = pd.DataFrame({"user": users, "time": 1_700_000_000 + np.asarray(times), "row": np.arange(len(times))})
        job = {"events": {"time": "time", "label": ROW}, "users": {"id": "user"}, "ranking": {}, "seed": seed}
        output = prepare({**job, "split": settings}, files, events=raw)
        raw["split"] = output.events().sort_values("row")["split"].to_numpy()
        raw.attrs["notes"] = output.manifest()["notes"]
        return raw

    return run


@pytest.mark.parametrize(("by", "column"), [("row_order", "row"), ("time", "time")])
def test_the_last_rows_are_held_out(split, by, column):
    events = split({"by": by, "valid": 0.2}, 0, np.random.default_rng(0).permutation(500))
    assert events.sort_values(column)["split"].tolist() == [0] * 350 + [1] * 100 + [2] * 50


def test_a_random_split_is_exact_and_follows_the_seed_alone(split):
    first, same, other = (split({"by": "random"}, 0, range(500), *given)["split"] for given in [(1, 0), (4, 0), (1, 1)])
    assert np.bincount(first).tolist() == [400, 50, 50]
    assert first.equals(same)
    assert not first.equals(other)
    assert abs(np.corrcoef(first, range(500))[0, 1]) < 0.1


@pytest.mark.parametrize("has_users", [True, False])
def test_an_event_keeps_its_random_split_as_the_log_grows(prepare, has_users):
    random = np.random.default_rng(0)
    log = pd.DataFrame({"user": random.integers(0, 30, 3000), "item": random.integers(0, 9, 3000), "row": range(3000)})
    job = {"events": {"label": ROW}, "items": {"id": "item"}, "ranking": {}}
    job |= {"users": {"id": "user"}} if has_users else {}
    first = log[:2000].sort_values("user", kind="stable") if has_users else log[:2000]
    then, now = (prepare(job, 2, events=rows).events().sort_values("row")["split"].to_numpy() for rows in (first, log))
    assert (now[:2000] == then).all()
    assert np.bincount(now) / 3000 == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
    assert log.assign(split=now).groupby(["user", "item"])["split"].nunique().mean() > 2


def test_one_time_is_never_cut_in_two(split):
    events = split({"by": "time"}, 0, [0] * 40 + [1] * 30 + [2] * 5 + [3] * 25)
    assert events.groupby("time")["split"].unique().map(list).tolist() == [[0], [0], [1], [2]]


def test_each_user_trains_on_their_first_events(split):
    random = np.random.default_rng(0)
    events = split(
        {"by": "user_time", "valid": 0.2, "test": 0.3}, random.integers(0, 300, 2000), random.integers(0, 40, 2000)
    )
    assert (events.groupby(["user", "time"])["split"].nunique() == 1).all()
    by_user = events.sort_values("time").groupby("user")["split"]
    assert by_user.is_monotonic_increasing.all()
    assert (by_user.first() == 0).all()
    assert np.bincount(events["split"]) / 2000 == pytest.approx([0.5, 0.2, 0.3], abs=0.03)


def test_a_share_of_zero_has_no_split(split):
    assert np.bincount(split({"by": "time", "valid": 0}, 0, range(100))["split"]).tolist() == [90, 0, 10]


@pytest.mark.parametrize(
    ("by", "users", "times"), [("time", 0, [5] * 50), ("user_time", range(50), range(50)), ("random", 0, [1, 2])]
)
def test_an_empty_split_is_refused(split, by, users, times):
    with pytest.raises(InputError, match=r"valid split of .*events is empty.*Raise `split.valid`"):
        split({"by": by}, users, times)


def test_files_that_are_already_split(prepare):
    job = {"events": {"path": {"train": "a", "test": "b"}, "label": ROW, "categorical": ["x"]}, "ranking": {}}
    output = prepare(job, a={"row": [0, 1], "x": [7, 8]}, b={"row": [2], "x": ["8"]})
    assert output.events()[["row", "x", "split"]].to_numpy().tolist() == [[0, 3, 0], [1, 4, 0], [2, 4, 2]]
    assert not output.split("valid").exists()
    for test_path in ("a/000.parquet", "b"):
        job["events"]["path"]["test"] = test_path
        with pytest.raises(InputError, match=r"000\.parquet is held out, but .*/a holds the same file"):
            prepare(job, **{name: {"row": [0, 1], "x": [7, 8]} for name in "ab"})


def short_users(random):
    users = np.repeat(np.arange(2000), random.choice([1, 2, 3], 2000, p=[0.7, 0.2, 0.1]))
    return users, np.arange(len(users))


def two_baskets_each(_):
    return np.arange(3000) // 20, np.arange(3000) // 10


def a_large_first_basket(_):
    return np.arange(3000) // 10, np.maximum(np.arange(3000) % 10, 6)


def one_busy_user_among_strangers(_):
    return np.maximum(np.arange(3000), 900), np.arange(3000)


@pytest.mark.parametrize("log", [short_users, two_baskets_each, a_large_first_basket, one_busy_user_among_strangers])
def test_a_split_by_user_gives_its_shares_whatever_the_shape_of_the_log(split, log):
    events = split({"by": "user_time", "test": 0.15}, *log(np.random.default_rng(0)))
    assert np.bincount(events["split"]) / len(events) == pytest.approx([0.75, 0.1, 0.15], abs=0.02)
    assert (events.groupby(["user", "time"])["split"].nunique() == 1).all()
    by_user = events.sort_values("time").groupby("user")["split"]
    assert by_user.is_monotonic_increasing.all()
    assert (by_user.first() == 0).all()
    assert events.attrs["notes"] == []


@pytest.mark.parametrize(
    ("by", "users", "times", "sizes"),
    [
        ("time", 0, [*range(60), *[60] * 40], [50, 10, 40]),
        ("time", 0, [0] * 88 + [1] * 11 + [2], [88, 11, 1]),
        ("user_time", [*range(90), *range(10)], range(100), [90, 5, 5]),
    ],
)
def test_shares_that_cannot_be_had_are_approached_and_explained(split, by, users, times, sizes):
    events = split({"by": by}, users, times)
    assert np.bincount(events["split"]).tolist() == sizes
    (note,) = events.attrs["notes"]
    assert f"hold {sizes[1]}.0% and {sizes[2]}.0% of the events, not 10.0% and 10.0%, because" in note


def test_sessions_that_are_all_new_are_pointed_to_a_split_by_user(write_job, run_job):
    events = {"session": np.arange(400) // 4, "item": np.arange(400) % 7, "time": 1_700_000_000 + np.arange(400)}
    job = {"events": {"time": "time"}, "users": {"id": "session"}, "items": {"id": "item"}, "retrieval": {}}
    path = write_job(job, events=events)
    (note,) = run_job(path).manifest()["notes"]
    assert note.startswith("100% of the held-out events are of users with no training event") and "user_time" in note
    assert run_job(path, overrides=["split.by=user_time"]).manifest()["notes"] == []
