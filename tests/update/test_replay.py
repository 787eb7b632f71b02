"""An event counts once, at its own time, whenever it arrives: an update leaves what preprocessing all events would."""

import json
import shutil
import threading

import numpy as np
import pandas as pd
import pytest
import yaml

from tiercel import InputError, Recommender
from tiercel.bundle.contents import Bundle
from tiercel.bundle.entities import Entities
from tiercel.features.popularity import Counts
from tiercel.job.loading import load_job
from tiercel.prepare.preprocessing import preprocess
from tiercel.store.run_folder import RunFolder
from tiercel.update import stage
from tiercel.update.stage import Feeds, update_bundle

DAY, START = 86_400, 1_700_000_000
JOB = {
    "version": 1,
    "events": {
        "path": "trained.csv",
        "time": "time",
        "window": "50d",
        "label": {"column": "stars", "at_least": 3},
        "type": {"column": "action", "weights": {"view": 1, "buy": 1}, "target": "buy"},
    },
    "users": {"id": "user", "categorical": ["device"], "history": {"last": 5}},
    "items": {"id": "item", "attributes": ["price"]},
    "split": {"valid": 0.2, "test": 0.1},
    "retrieval": {"include_seen": True, "epochs": 1, "embedding_dim": 8, "rerank": False},
    "ranking": {"epochs": 1, "calibrate": False},
}


@pytest.fixture(scope="module")
def events():
    """Seventy days of repeat purchases. Training has the first sixty, but for some that come late."""
    rng, size = np.random.default_rng(0), 3000
    users = rng.integers(0, 80, size)
    log = pd.DataFrame({"user": users, "item": rng.integers(0, 40, (80, 6))[users, rng.integers(0, 6, size)]})
    log["time"] = START + np.sort(rng.choice(70 * DAY, size, replace=False))
    log["stars"], log["price"] = rng.choice([1, 4, 5], size, p=[0.15, 0.4, 0.45]), np.arange(size)
    log["action"], log["device"] = rng.choice(["view", "buy"], size), rng.choice(["tv", "web"], size)
    log = log.assign(user="u" + log["user"].astype(str), item="i" + log["item"].astype(str))
    log.loc[log.index[-5:], "user"] = "newcomer"
    return log.assign(trained=(log["time"] < START + 60 * DAY) & (rng.random(size) < 0.9))


@pytest.fixture(scope="module")
def run(tiercel, events, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay")
    events.query("trained").to_csv(folder / "trained.csv", index=False)
    (folder / "job.yaml").write_text(yaml.safe_dump(JOB))
    tiercel("run", folder / "job.yaml", "--run-dir", folder / "run")
    return RunFolder(folder / "run")


@pytest.fixture
def update(run, tmp_path, capsys):
    """Updates one bundle in place, and returns what was said."""
    shutil.copytree(run.bundle, tmp_path / "live")

    def update(rows, **said):
        rows.to_csv(tmp_path / "feed.csv", index=False)
        update_bundle(tmp_path / "live", Feeds(str(tmp_path / "feed.csv"), **said), tmp_path / "live", tmp_path / "tmp")
        return capsys.readouterr().err

    update.folder = tmp_path / "live"
    return update


def by_id(users, items, encoder):
    """Each user's events and features, with ids in place of nums and codes."""
    item_ids, devices = np.array(items.ids.to_pylist()), encoder.vocabulary("device").values.to_pylist()
    item_of_code = dict(zip(items.features["item"].tolist(), item_ids, strict=True))
    return {
        user: (
            list(item_ids[(log := users.log.take(np.array([num]))).item_nums]),
            [log.columns[name].tolist() for name in ("times", "liked", "labels", "targets")],
            [item_of_code[code] for code in users.features["item_history"][num] if code],
            users.features["stars_streak"][num].tolist(),
            devices[users.features["device"][num] - 3],
        )
        for num, user in enumerate(users.ids.to_pylist())
    }


@pytest.mark.slow
def test_any_order_and_any_overlap_of_feeds_gives_what_training_on_all_events_has(run, events, update, tmp_path):
    rest = events.query("~trained").sample(frac=1, random_state=0)
    for batch in (rest[:300], pd.concat([rest[200:], events[::7]]).drop_duplicates()):
        update(batch)
    assert "Nothing has changed" in update(events)
    events.to_csv(tmp_path / "all.csv", index=False)
    again = RunFolder(tmp_path / "again")
    with again.lock():
        preprocess(load_job(run.root.with_name("job.yaml"), [f"events.path={tmp_path / 'all.csv'}"]), again)
    (users,), (items,) = (Entities.parts_of(again.processed / f"{owner}.parquet") for owner in ("users", "items"))
    bundle = Bundle(update.folder)
    found, encoder = bundle.retrieval, type(bundle.encoder).load(again.processed / "encoding")
    assert by_id(found.users, found.items, bundle.encoder) == by_id(users, items, encoder)
    nums = found.items.nums_of(items.ids)
    for name, expected in Counts.of(lambda: [users.log], len(items), True).baselines().items():
        np.testing.assert_allclose(found.baselines[name][nums], expected, rtol=1e-6)
    prices = pd.read_parquet(again.processed / "attributes.parquet")["price"]
    assert found.attributes.table["price"].take(nums).to_pylist() == list(prices)


def test_no_route_lists_an_item_whose_last_event_was_a_dislike(events, update):
    update(events.query("~trained"))
    last = events.query(f"time > {START + 20 * DAY}").drop_duplicates(["user", "item"], keep="last")
    last = last.rename(columns={"user": "user_id", "item": "item_id"})
    model = Recommender.load(update.folder)
    visitors = last[["user_id"]].drop_duplicates().assign(recent_items=lambda rows: [["unknown"]] * len(rows))
    for lists in (model.recommend(), model.recommend(k=99), model.recommend(visitors, 99, where="price>0")):
        stars = lists.merge(last)["stars"]
        assert stars.min() == 4 and len(stars) > 200


def test_a_view_and_a_purchase_at_one_time_are_two_events_and_so_are_two_purchases(events, update):
    view = events.query("trained and action == 'view'")[-1:]
    assert "1 new events" in update(view.assign(action="buy"))
    assert "1 new events; 2 left out: already in the bundle" in update(
        pd.concat([view, view.assign(action="buy"), view])
    )


def test_one_far_off_time_is_set_aside_and_a_broken_feed_is_refused(events, update):
    new = events.query(f"time > {START + 60 * DAY}")
    said = update(pd.concat([new, new[:1].assign(time=START + 4000 * DAY)]))
    assert f"{len(new)} new events; 1 left out: time far from" in said and f"feed.csv, line {len(new) + 2}" in said
    with pytest.raises(InputError, match=r"swapped.*--trust-events"):
        update(new.rename(columns={"user": "item", "item": "user"}))
    with pytest.raises(InputError, match=r"most of the bundle's would leave `events\.window`"):
        update(new[:2].assign(time=START + 200 * DAY))
    assert json.loads((update.folder / "metrics.json").read_text())["data"]["times"][1] == new["time"].max() * 10**6


def test_a_second_update_is_refused_while_the_first_runs_and_a_newer_bundle_is_never_undone(
    run, events, update, tmp_path, monkeypatch
):
    write, errors = stage._write, []

    def second():
        try:
            update_bundle(run.bundle, Feeds(str(tmp_path / "feed.csv")), update.folder, tmp_path / "other")
        except InputError as error:
            errors.append(str(error))

    def meanwhile(*arguments):
        (thread := threading.Thread(target=second)).start()
        thread.join()
        (update.folder / "manifest.json").write_text(
            (run.bundle / "manifest.json").read_text().replace('"key": "', '"key": "x')
        )
        write(*arguments)

    monkeypatch.setattr(stage, "_write", meanwhile)
    with pytest.raises(InputError, match="was replaced during this update"):
        update(events[-3:])
    assert "Another update is writing" in errors[0] and not list(tmp_path.glob(".live*"))


def test_an_item_with_earlier_events_of_another_type_is_not_cold(run):
    assert json.loads(run.metrics.read_text())["retrieval"]["test"]["chosen_cold_items"] == 0
