"""Filters, joins and bad input."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tiercel.errors import InputError
from tiercel.formats.tables.outlier_rows import note_on_first_rows
from tiercel.job.loading import load_job

START = 1_700_000_000
ROW = {"column": "row", "kind": "regression"}


def job(events=(), users=(), items=()):
    return {
        "events": {"label": ROW, **dict(events)},
        "users": {"id": "user", **dict(users)},
        "items": {"id": "item", **dict(items)},
        "split": {"by": "row_order", "valid": 0, "test": 0},
        "retrieval": {},
    }


def log(user, item, **columns):
    return {"user": list(user), "item": list(item), "row": list(range(len(user))), **columns}


def kept(output):
    return output.events()["row"].tolist()


def test_each_dropped_row_is_counted_once_with_its_reason(prepare, capsys):
    events = log([None, 1, 1, 1, 1, 1], [None, None, 2, 2, 2, 2], time=[START, START, None, START, START, START])
    output = prepare(job({"time": "time"}), events={**events, "row": [0, 1, 2, None, np.inf, 5]})
    assert (kept(output), output.manifest()["unlabelled"]) == ([0, 0, 5], {"row": 2})
    assert output.manifest()["dropped"] == {"null user id": 1, "null item id": 1, "null time": 1}
    assert "Read 6 rows and dropped 3.\n  1: null user id" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("values", "test", "rows"),
    [
        ([-1, 0, 1, 5, None], {"above": 0, "at_most": 1}, [2]),
        (pa.array([3.2, 3.3, 3.4, 9, None], pa.float32()), {"at_least": 3.3, "below": 9}, [1, 2]),
        (["007", "7", "bot", "'; --", None], {"one_of": [7, "'; --"]}, [1, 3]),
        ([4.0, 4.5, 5.0, 1.0, None], {"none_of": [4, 4.5]}, [2, 3, 4]),
        (["yes", "no", "no", "yes", None], {"one_of": True}, [0, 3]),
    ],
)
def test_conditions(prepare, values, test, rows):
    output = prepare(job({"where": {"column": "x", **test}}), events=log("aaaaa", "bbbbb", x=values))
    assert kept(output) == rows
    assert output.manifest()["dropped"] == {"failed the condition on x": 5 - len(rows)}


def test_dropping_repeats_keeps_the_earliest(prepare):
    events = log("aaabb", "xxyxx", time=[START + n for n in (5, 1, 9, 3, 3)])
    output = prepare(job({"time": "time", "drop_repeats": True}), 2, events=events)
    assert kept(output) == [1, 2, 3]
    assert output.manifest()["dropped"] == {"repeat of an earlier event": 2}


def test_minimums_hold_for_users_and_items_at_once(prepare):
    output = prepare(job(users={"min_events": 2}, items={"min_events": 2}), events=log("ddaacc", "xyxyxb"))
    assert kept(output) == [0, 1, 2, 3]
    assert output.manifest()["dropped"] == {
        "item with fewer than 2 training events": 1,
        "user with fewer than 2 training events": 1,
    }
    assert pq.read_table(output.items)["_id"].to_pylist() == ["x", "y"]
    assert {user["_id"]: sorted(set(user["_event_item_nums"])) for user in pq.read_table(output.users).to_pylist()} == {
        "a": [0, 1],
        "d": [0, 1],
    }


def test_a_join_keeps_every_row_and_ids_as_written(prepare):
    big = 2**55
    items = {
        "item": [str(big + 2), "007", str(big + 1), "007", None],
        "kind": list("abcbd"),
        "tags": [["t"], None, [], None, []],
    }
    settings = {"path": "items", "categorical": ["kind"], "multi_hot": ["tags"]}
    output = prepare(job(items=settings), events=log("uuuu", [big + 1, big + 2, 7, big + 1]), items=items)
    assert output.events()[["item", "kind"]].to_numpy().tolist() == [[3, 3], [4, 4], [5, 1], [3, 3]]
    assert pq.read_table(output.items).to_pydict() == {
        "_id": [str(big + 2), "007", str(big + 1), "7"],
        "item": [4, 2, 3, 5],
        "kind": [4, 2, 3, 1],
        "tags": [[3], [0], [0], [0]],
    }
    no_id, few_matches, unlisted = output.manifest()["notes"]
    assert "no id: 1" in no_id
    assert "never recommended" in unlisted
    assert all(part in few_matches for part in ("Only 75.0%", "'7'", "'007'"))


def test_features_in_the_events_come_from_the_right_row(prepare):
    events = log("aabbab", "xxyxzz", time=[START + n for n in (2, 1, 3, 4, 6, 5)], name=list("ABCDEF"))
    events |= {"shelf": list("pqrsqp"), "mood": list("klmmlk")}
    settings = job({"time": "time"}, {"categorical": ["mood"]}, {"categorical": ["shelf"], "title": "name"})
    output = prepare({**settings, "split": {"by": "time", "valid": 0.5, "test": 0}}, 3, events=events)

    def by_id(path, column):
        return {row["_id"]: row[column] for row in pq.read_table(path).to_pylist()}

    assert by_id(output.items, "_title") == {"x": "A", "y": "C", "z": "F"}
    assert by_id(output.items, "shelf") == {"x": 3, "y": 5, "z": 3}
    assert by_id(output.users, "mood") == {"a": 4, "b": 3}
    assert by_id(output.queries("valid"), "mood") == {"a": 3, "b": 5}


def test_allowed_malformed_rows_are_counted_and_kept(write_job, run_job):
    path = write_job(job({"path": "events.csv", "max_bad_rows": 1}), unused={"x": [1]})
    path.with_name("events.csv").write_text("user,item,row\na,x,0\na,y,oops\nb,x,2\nb,y,3\n")
    output = run_job(path)
    assert (output.manifest()["read"], output.manifest()["dropped"]) == (4, {"malformed row": 1})
    assert "oops" in (output.root / "bad-rows-events.jsonl").read_text()


ITEMS = {"path": "items", "numeric": ["price"], "multi_hot": ["tags"]}


@pytest.mark.parametrize(
    ("settings", "items", "message"),
    [
        (
            job(items=ITEMS),
            {"item": ["x", "x"], "price": [1, None], "tags": [[], []]},
            r"items has conflicting.*'x'.*'price'",
        ),
        (job(items=ITEMS), {"item": ["x", "x"], "price": [1, 1], "tags": [[1], [2]]}, r"conflicting rows.*'tags'"),
        (job(items=ITEMS), {"item": ["X"], "price": [1], "tags": [[1]]}, r"None of the events match.*'x'.*'X'"),
        (job(items=ITEMS), {"item": ["x"], "prize": [1], "tags": [[1]]}, r"no column 'price'.*Did you mean 'prize'"),
        (job(items={"path": "absent"}), {"item": ["x"]}, "absent"),
        (
            job(items={"path": "items", "vector": ["v"]}),
            {"item": ["x", "y"], "v": [[1, 2], [1]]},
            "vector column v has",
        ),
        (job({"label": {"column": "row", "at_least": 9}}), {"item": ["x"]}, "'row' .* one class.*negative"),
        (
            job({"where": {"column": "row", "above": 9}}),
            {"item": ["x"]},
            r"All 3 rows .* dropped \(failed the condition",
        ),
        (job(users={"min_events": 9}), {"item": ["x"]}, "user with fewer than 9 training events: 3"),
        (job(items={"categorical": {"c": {"max_size": 2}}}), {"item": ["x"]}, "`max_size` of c is 2"),
    ],
)
def test_bad_input_names_its_cause(prepare, settings, items, message):
    with pytest.raises(InputError, match=message):
        prepare(settings, events=log("aab", "xyx", c=[1, 2, 3]), items=items)


def test_minimums_neither_count_nor_drop_held_out_events(prepare):
    settings = job(users={"min_events": 2}) | {"split": {"by": "row_order", "valid": 0, "test": 0.5}}
    for later in ("bbb", "acd"):
        assert kept(prepare(settings, events=log(f"aab{later}", "xyxzzz"))) == [0, 1, 3, 4, 5]


def test_a_far_off_time_is_named_and_moves_neither_the_window_nor_the_splits(write_job, run_job):
    settings = job({"path": "events.csv", "time": "time", "window": "30d"}) | {"split": {"valid": "1d", "test": 0}}
    path, times = write_job(settings, unused={"x": [1]}), START + 3_600 * np.arange(240)
    times[[7, 100]] = 0, START + 173 * 86_400
    path.with_name("events.csv").write_text("user,item,row,time\n" + "".join(f"a,x,0,{time}\n" for time in times))
    manifest = run_job(path).manifest()
    assert manifest["rows"] == {"train": 214, "valid": 24, "test": 0}
    assert manifest["dropped"] == {"time far from all the others": 2}
    assert re.search(r"events.csv, line 9 \(1970-01-01.*events.csv, line 102 \(2024-05-05", manifest["warnings"][0])
    assert note_on_first_rows(load_job(path), [str(path.with_name("events.csv"))]) == manifest["warnings"][0]
    keeping = "events.time={column: time, outliers: keep}", "events.window=null"
    assert run_job(path, overrides=keeping).manifest()["rows"] == {"train": 239, "valid": 1, "test": 0}
