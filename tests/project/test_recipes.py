"""The recipes of docs/extending.md: one file and one entry in a registry are all that a signal or a feature needs."""

import json
import re
import runpy
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

from tiercel import Recommender
from tiercel.bundle.contents import Bundle
from tiercel.cli.options import open_job
from tiercel.features.registry import DERIVED
from tiercel.frameworks.starting import framework_class
from tiercel.prepare.preprocessing import preprocess
from tiercel.recommend.requested_users import RequestedUsers, describe
from tiercel.signals.registry import SIGNALS
from tiercel.train.launch.worker_process import begin
from tiercel.train.stage import train
from tiercel.train.watchdog.heartbeat import Heartbeat
from tiercel.update.stage import Feeds, update_bundle

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
USERS, ITEMS = 150, 60
JOB = {
    "version": 1,
    "events": {"path": "events.csv", "time": "time", "label": {"column": "stars", "at_least": 2}},
    "users": {"id": "user"},
    "items": {"id": "item"},
    "retrieval": {"epochs": 1, "catch_up": False, "signals": {"next_item": False, "item_to_item": False}},
}


@pytest.fixture
def registered(monkeypatch):
    signal = runpy.run_path(EXAMPLES / "successors.py")["Successors"]
    feature = runpy.run_path(EXAMPLES / "activity.py")["Activity"]
    monkeypatch.setitem(SIGNALS, signal.name, signal)
    monkeypatch.setitem(DERIVED, feature.role, feature)


def walks():
    """Users go up a ring of items, from anywhere. No two events share a time."""
    rng = np.random.default_rng(0)
    events = pd.DataFrame({"user": rng.integers(0, USERS, 2_000), "stars": rng.integers(1, 9, 2_000)})
    items = (rng.integers(0, ITEMS, USERS)[events["user"]] + events.groupby("user").cumcount()) % ITEMS
    times = pd.date_range("2024-01-01", periods=len(events), freq="min")
    return events.assign(user="u" + events["user"].astype(str), item="i" + items.astype(str), time=times)


def activity(events):
    return [np.log(1 + len(events)), np.log(1 + (events["stars"] >= 2).sum())]


def assert_holds_the_activity(folder, events):
    users = Bundle(folder).entities["users"]
    expected = [activity(events[events["user"] == user]) for user in users.ids.to_pylist()]
    np.testing.assert_allclose(users.features["activity"], expected, rtol=1e-6)


def test_the_page_quotes_the_examples():
    quoted = re.findall(r"```python\n(.*?)```", (EXAMPLES.parent / "extending.md").read_text(), re.DOTALL)
    for block, name in zip(quoted, ("successors.py", "activity.py"), strict=True):
        assert (EXAMPLES / name).read_text().endswith(block)


@pytest.mark.usefixtures("registered")
def test_a_new_signal_and_a_new_feature_reach_every_stage(tmp_path):
    everything = walks()
    events, later = everything[:-50], everything[-50:]
    events.to_csv(tmp_path / "events.csv", index=False)
    (tmp_path / "job.yaml").write_text(json.dumps(JOB))
    job, run = open_job(tmp_path / "job.yaml", tmp_path / "run", [])
    with run.lock():
        preprocess(job, run)
    train(job, run, begin(job, run, 1, "tensorflow"), framework_class("tensorflow")(), Heartbeat())

    # Validation weighs the signal, and the bundle has it as counted over all events.
    assert any(json.loads(run.metrics.read_text())["retrieval"]["blend"]["weights"]["successors"])
    model = Bundle(run.bundle).retrieval
    arrays, ids = next(own.arrays for own in model.signals if own.name == "successors"), model.items.ids.to_pylist()
    shipped = scipy.sparse.csr_matrix((arrays["weights"], arrays["item_nums"], arrays["bounds"])).todok()
    liked = events[events["stars"] >= 2]
    steps = Counter(step for _, own in liked.groupby("user") for step in pairwise(own["item"]))
    assert {(ids[first], ids[then]): count for (first, then), count in shipped.items()} == steps

    # A row has the feature as it was before its event, and the bundle as it is after all events.
    rows = pd.concat(pd.read_parquet(part) for part in run.processed.glob("train/*.parquet"))
    earlier = [activity(own[:n]) for _, own in events[: len(rows)].groupby("user") for n in range(len(own))]
    np.testing.assert_allclose(sorted(map(list, rows["activity"])), sorted(earlier), rtol=1e-6)
    assert_holds_the_activity(run.bundle, events)

    later.to_csv(tmp_path / "later.csv", index=False)
    update_bundle(run.bundle, Feeds(str(tmp_path / "later.csv")), tmp_path / "updated", tmp_path)
    assert_holds_the_activity(tmp_path / "updated", everything)

    # A request's recent items count as events, for the feature and for the signal.
    recent, updated = ["i7", "i8"], Bundle(tmp_path / "updated")
    nums = updated.entities["users"].nums_of(pa.array(["u0", "visitor"]))
    described = describe(updated, RequestedUsers(nums, pa.table({"recent_items": [recent, recent]})))
    as_events = pd.DataFrame({"stars": [8, 8]})
    expected = [activity(pd.concat([everything[everything["user"] == "u0"], as_events])), activity(as_events)]
    np.testing.assert_allclose(described.features["activity"], expected, rtol=1e-6)
    visitor = pd.DataFrame({"user": ["visitor"], "recent_items": [recent]})
    assert Recommender.load(tmp_path / "updated").recommend(visitor, k=1)["item_id"].tolist() == ["i9"]
