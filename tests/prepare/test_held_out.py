"""A split's lists are made from nothing that its own rows, or later ones, say."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tiercel.features.popularity import Counts
from tiercel.store.event_log import EventLog
from tiercel.store.processed import SPLITS

ROWS = 600


def noise(random, rows=ROWS, items=150, prefix=""):
    item = random.integers(0, items, rows)
    return pd.DataFrame(
        {
            "item": [f"{prefix}{number}" for number in item],
            "section": [f"{prefix}{number // 10}" for number in item],
            "age": random.normal(size=rows),
            "price": random.normal(size=rows),
            "tags": [[f"{prefix}{tag}" for tag in random.integers(0, 9, random.integers(0, 4))] for _ in item],
            "y": random.random(rows) < 0.8,
        }
    )


def sources_of_lists(output, split):
    """All that training and the split's lists can read, with the queries by user."""
    known, number = output.known_items(split), SPLITS.index(split)
    log = EventLog.of(pq.read_table(output.users)).before_split(number)
    popularity = Counts.of(lambda: [log], known, repeats_count=False).lately.round(9).tolist()
    queries = pq.read_table(output.queries(split)).drop(["_truth"]).to_pylist()
    fixed = {
        "train": output.table("train"),
        "items": pq.read_table(output.items)[:known],
        "popularity": popularity,
        "rules": output.encoder.rules,
        "vocabularies": [pq.read_table(path) for path in sorted(output.encoding.glob("*.parquet"))],
    }
    return fixed, {row["_id"]: row for row in queries}


@pytest.mark.parametrize("by", ["time", "user_time", "random", "row_order"])
def test_changing_held_out_rows_changes_nothing_that_their_lists_are_made_from(prepare, by):
    random = np.random.default_rng(0)
    events = noise(random).assign(user=random.integers(0, 120, ROWS), time=1_700_000_000 + random.permutation(ROWS))
    events["row"] = np.arange(ROWS)
    job = {
        "events": {
            "label": ["y", {"column": "row", "kind": "regression"}],
            **({} if by == "row_order" else {"time": "time"}),
        },
        "users": {"id": "user", "categorical": ["section"], "numeric": {"age": {"fill": "mean"}}},
        "items": {"id": "item", "numeric": ["price"], "multi_hot": ["tags"]},
        "split": {"by": by, "valid": 0.2, "test": 0.2},
        "retrieval": {},
        "ranking": {},
    }
    original = prepare(job, events=events)
    splits = original.events().sort_values("row")["split"].to_numpy()
    assert original.known_items("valid") == events["item"][splits == 0].nunique()
    assert original.known_items("test") == events["item"][splits < 2].nunique() < events["item"].nunique()
    in_order = events if by == "row_order" else events.sort_values("time")
    for path, known in ((original.queries("valid"), 1), (original.queries("test"), 2), (original.users, 3)):
        last = in_order[splits[in_order["row"]] < known].groupby("user")["section"].last()
        users = pd.read_parquet(path)
        sections = pa.array([last.get(int(user)) for user in users["_id"]])
        assert users["section"].tolist() == original.encoder.vocabulary("section").encode(sections).tolist()
    for number, split in ((1, "valid"), (2, "test")):
        changed = events.copy()
        other = pd.concat([noise(random, ROWS // 2), noise(random, ROWS // 2, prefix="0")], ignore_index=True)
        for name in other.columns.drop(["item"] if by == "random" else []):  # A random split is drawn from the ids.
            changed[name] = other[name].where(splits >= number, events[name])
        fixed, queries = sources_of_lists(original, split)
        fixed_now, queries_now = sources_of_lists(prepare(job, events=changed), split)
        assert fixed_now == fixed
        both = queries.keys() & queries_now.keys()
        assert len(both) > 30
        assert {user: queries_now[user] for user in both} == {user: queries[user] for user in both}


@pytest.mark.slow
def test_noise_is_judged_no_better_than_chance(write_job, tiercel):
    """The section that an event happened in gives its item away, and is declared as a feature of the user."""
    random, rows, items = np.random.default_rng(0), 4_000, 400
    events = noise(random, rows, items).assign(user=random.integers(0, 800, rows), time=1_700_000_000 + np.arange(rows))
    sections = {"users": {"id": "user", "categorical": ["section"]}, "items": {"id": "item"}}
    job = write_job({"events": {"time": "time"}, **sections, "retrieval": {"epochs": 2}}, events=events)
    tiercel("run", job, "--run-dir", job.parent / "run")
    metrics = json.loads((job.parent / "run/metrics.json").read_text())["retrieval"]
    assert max(metrics[split]["recall@10"] for split in ("valid", "test")) < 2.5 * 10 / items
