"""Histories, streaks, users and queries against plain Python, over logs full of ties and repeats."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from tiercel.prepare.events import dealing, event_index, rows

LAST = 3


@pytest.fixture(autouse=True)
def many_blocks(monkeypatch):
    monkeypatch.setattr(dealing, "BLOCK_EVENTS", 50)
    monkeypatch.setattr(event_index, "CHUNK", 64)
    monkeypatch.setattr(rows, "SLICE_BYTES", 2000)


def log(seed, size=400):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "user": [f"u{number}" for number in random.zipf(1.4, size) % 40],
            "item": [f"i{number}" for number in random.integers(0, 25, size)],
            "time": 1_700_000_000 + random.integers(0, 60, size),
            "liked": random.random(size) < 0.7,
            "row": np.arange(size),
        }
    )


def job_for(by, timed=True):
    events = {"label": ["liked", {"column": "row", "kind": "regression"}], **({"time": "time"} if timed else {})}
    users = {"id": "user", **({"history": {"last": LAST}} if timed else {})}
    split = {"by": by, "valid": 0.2, "test": 0.2}
    return {
        "events": events,
        "users": users,
        "items": {"id": "item"},
        "split": split,
        "retrieval": {},
        "ranking": {},
        "refit": True,
    }


def in_time_order(raw, output):
    """The raw events beside their processed rows, found by the row number that rides along as a label."""
    processed = output.events().astype({"row": int}).drop(columns=["user", "item", "liked"])
    codes = {item: code for code, item in enumerate(output.encoder.vocabulary("item").values.to_pylist(), 3)}
    events = raw.merge(processed, on="row", validate="1:1").assign(code=lambda e: e["item"].map(codes).fillna(2))
    assert len(events) == len(raw)
    return list(events.sort_values(["time", "row"]).itertuples())


def padded(codes):
    return [*codes[-LAST:], *[0] * LAST][:LAST]


def streak(events):
    labels = [1 if event.liked else -1 for event in events]
    return pytest.approx([sum(labels[-span:]) / (len(labels[-span:]) + 1) for span in (2, 8, 40)], abs=1e-6)


@pytest.mark.parametrize(("seed", "by"), list(enumerate(["time", "user_time", "row_order", "random"])))
def test_all_that_is_built_from_events_matches_plain_python(prepare, seed, by):
    raw = log(seed)
    output = prepare(job_for(by), 3, events=raw)
    for view in (output, output.refit):
        events = in_time_order(raw, view)
        truncated = 0
        for event in events:
            earlier = [e for e in events if e.user == event.user and e.time < event.time and e.split <= event.split]
            assert list(event.item_history) == padded([e.code for e in earlier if e.liked])
            assert list(event.liked_streak) == streak(earlier)
            truncated += sum(e.liked for e in earlier) > LAST
        check_users(view.users, view, events, before=3)
        if view is output:
            assert output.manifest()["columns"]["item_history"]["lists_truncated"] == truncated
    assert set(output.refit.events()["split"]) == {0}
    assert pq.read_table(output.items)["_id"] == pq.read_table(output.refit.items)["_id"]

    events = in_time_order(raw, output)
    check_users(output.queries("valid"), output, events, before=1)
    check_users(output.queries("test"), output, events, before=2)
    check_repeats(output, events)


def check_users(path, view, events, before):
    catalogue = pq.read_table(view.items)["_id"].to_pylist()
    users = pq.read_table(path).to_pylist()
    assert sorted(user["_id"] for user in users) == sorted(
        {e.user for e in events if before == 3 or (e.split == before and e.liked)}
    )
    for user in users:
        own = [e for e in events if e.user == user["_id"]]
        known = [e for e in own if e.split < before]
        assert user["item_history"] == padded([e.code for e in known if e.liked])
        assert [catalogue[n] for n in user["_event_item_nums"]] == [e.item for e in known]
        assert user["_event_liked"] == [e.liked for e in known]
        assert user["liked_streak"] == streak(known)
        assert (user["user"] == 2) == all(e.split > 0 for e in own)
        if before < 3:
            assert sorted(catalogue[n] for n in user["_truth"]) == sorted(
                {e.item for e in own if e.split == before and e.liked}
            )


def check_repeats(output, events):
    written = output.events().set_index("row")
    for event in events:
        earlier = [e for e in events if e.user == event.user and e.time < event.time and e.split <= event.split]
        assert written["_repeat"][event.row] == any(e.item == event.item for e in earlier)


def test_without_a_time_a_history_holds_other_items_and_never_tells_the_label(prepare):
    raw = log(5, 600).assign(item=np.random.default_rng(0).integers(0, 110, 600).astype(str))
    output = prepare(job_for("random", timed=False), 2, events=raw)
    events = in_time_order(raw, output)
    for event in events:
        visible = {e.item: e.code for e in events if e.user == event.user and e.liked and e.split < max(event.split, 1)}
        others = Counter(code for item, code in visible.items() if item != event.item)
        history = [code for code in event.item_history if code]
        assert not Counter(history) - others
        assert len(history) == min(50, max(len(visible) - 1, 0) if event.split == 0 else others.total())
    assert output.manifest()["columns"]["item_history"]["lists_truncated"] > 0


def test_a_planted_target_never_reaches_its_own_history(prepare):
    """Each item is met once, in a basket of three with one time."""
    size = 300
    raw = log(0, size).assign(
        user=np.arange(size) // 3 % 5, item=np.arange(size), time=1_700_000_000 + np.arange(size) // 3
    )
    train = prepare(job_for("random"), events=raw).table("train").to_pandas()
    basket_of = dict(zip(train["item"], train["row"] // 3, strict=True))
    pairs = [(basket_of[code], row.row // 3) for row in train.itertuples() for code in row.item_history if code]
    assert len(pairs) > 300
    assert all(earlier < basket for earlier, basket in pairs)
