"""Feeds that have broken upstream, against a bundle whose user and item ids are both small whole numbers."""

import json
import time

import numpy as np
import pandas as pd
import pytest

from tiercel import InputError
from tiercel.bundle.contents import Bundle
from tiercel.cli.evaluate import evaluate
from tiercel.job.loading import load_job
from tiercel.prepare.preprocessing import preprocess
from tiercel.recommend.files.judged_events import select_judged_events
from tiercel.store.processed import Processed
from tiercel.store.run_folder import RunFolder
from tiercel.train.models import TrainedModels
from tiercel.train.session import Session
from tiercel.train.stage import _write_bundle

JOB = """
version: 1
events: {path: events.csv, time: time, label: liked, categorical: [page], numeric: [dwell]}
users: {id: user, history: false}
items: {id: item}
ranking: {}
"""
DAY = 86_400


@pytest.fixture(scope="module")
def log():
    """Three in ten events have no user, in training too."""
    rng, popularity = np.random.default_rng(0), 1 / np.arange(1, 151)
    columns = {"user": rng.integers(0, 200, 7000), "item": rng.choice(150, 7000, p=popularity / popularity.sum())}
    columns |= {"time": 1_704_067_200 + np.sort(rng.integers(0, 70 * DAY, 7000)), "liked": rng.integers(0, 2, 7000)}
    rows = pd.DataFrame(columns | {"page": rng.choice(["home", "cart"], 7000), "dwell": rng.random(7000)})
    return rows.assign(user=rows["user"].astype("Int64").mask(rng.random(7000) < 0.3))


@pytest.fixture(scope="module")
def shop(log, tmp_path_factory):
    folder = tmp_path_factory.mktemp("feeds")
    log[:6000].to_csv(folder / "events.csv", index=False)
    (folder / "job.yaml").write_text(JOB)
    job, run = load_job(folder / "job.yaml"), RunFolder(folder / "run")
    with run.lock():
        preprocess(job, run, device="cpu")
    seen = Processed(run.processed).manifest()
    (bundle := folder / "bundle").mkdir()  # Judging a feed needs no model.
    _write_bundle(Session(None, folder), job, Processed(run.processed), TrainedModels(), {"data": seen}, "k", bundle)
    return bundle


@pytest.fixture
def feed(log, tmp_path):
    def write(change):
        change(log[6000:].reset_index(drop=True)).to_csv(tmp_path / "feed.csv", index=False)
        return str(tmp_path / "feed.csv")

    return write


BROKEN = {
    "unknown item in 100%": lambda rows: rows.assign(item="sku-" + rows["item"].astype(str)),
    "unknown item in [45]": lambda rows: rows.assign(item=rows["item"] + rows.index % 2 * 1000),
    "like 'undefined'": lambda rows: rows.assign(item="undefined"),
    "swapped": lambda rows: rows.dropna().rename(columns={"user": "item", "item": "user"}),
    "spells the users": lambda rows: rows.dropna().assign(user="00" + rows["user"].astype(str)),
    "null user id in 6.%.*against 3.%": lambda rows: rows.assign(user=rows["user"].mask(rows.index % 2 == 0)),
    "null label": lambda rows: rows.assign(liked=rows["liked"].mask(rows.index % 2 == 0)),
    "null time": lambda rows: rows.assign(time=rows["time"].astype("Int64").mask(rows.index % 2 == 0)),
    "no 'dwell'": lambda rows: rows.assign(dwell=None),
    "values of 'page'": lambda rows: rows.assign(page=rows["page"] + "_v2"),
    "no sense.*1970": lambda rows: rows.assign(time=rows["time"] // 1000),
    "no sense.*2074": lambda rows: rows.assign(time=rows["time"] + 50 * 366 * DAY),
}
SOUND = {
    "the next days": lambda rows: rows,
    "new users alone": lambda rows: rows.assign(user=rows["user"] + 200),
    "a few rows": lambda rows: rows[:5].assign(item=range(500, 505)),
    "a launch": lambda rows: rows[:60].assign(item=500),
    "some new items": lambda rows: rows.assign(item=rows["item"].mask(rows.index % 5 == 0, np.arange(500, 1500))),
    "today": lambda rows: rows.assign(time=int(time.time()) - np.arange(1000)),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_feed_is_refused_with_its_cause_unless_it_is_trusted(shop, feed, tmp_path, cause):
    with pytest.raises(InputError, match=f"feed.csv .*{cause}.*--trust-events"):
        evaluate(shop, feed(BROKEN[cause]))
    assert select_judged_events(Bundle(shop), feed(BROKEN[cause]), tmp_path, trusted=True).kept.any()


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_feed_passes(shop, feed, tmp_path, name):
    events = select_judged_events(Bundle(shop), feed(SOUND[name]), tmp_path)
    assert events.kept.any() and set(events.dropped) <= {"null user id"}


def test_one_far_off_time_is_set_aside_and_named(shop, feed, tmp_path):
    path = feed(
        lambda rows: rows.dropna().assign(time=lambda own: own["time"].where(np.arange(len(own)) != 7, 4 * 10**9))
    )
    evaluate(shop, path, tmp_path / "out.json")
    result = json.loads((tmp_path / "out.json").read_text())
    assert result["dropped"] == {"time far from all the others": 1} and "feed.csv, line 9" in result["warnings"][0]
