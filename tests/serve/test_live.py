"""The live loop, on real databases. All but the last tests call the routes in this process."""

import json
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from fastapi.testclient import TestClient

from tiercel import InputError, Recommender
from tiercel.bundle.contents import Bundle
from tiercel.cli.serve import serve
from tiercel.experiment.results import experiment_results
from tiercel.formats.databases.connecting import connect
from tiercel.formats.sql.results import query_results
from tiercel.formats.tables.source import Source
from tiercel.job.loading import load_job
from tiercel.serve.app import build_app
from tiercel.serve.live import state
from tiercel.serve.live.loop import LiveLoop, LiveOptions
from tiercel.serve.live.tables import LiveTables
from tiercel.update.stage import Feeds, update_bundle

USER = "user-0001"


class Server:
    """One process's part, whose threads' work is done by `settle`."""

    def __init__(self, bundle, url, **options):
        self.loop, self.url = LiveLoop(bundle, LiveOptions(url, **options), None), url
        self.client = TestClient(build_app(self.loop.control.served, None, self.loop))

    def post(self, route, status=200, **body):
        response = self.client.post(route, json=body)
        assert response.status_code == status, response.text
        return response.json()

    def items(self, user=USER, **body):
        return [item["item_id"] for item in self.post("/recommend", user_id=user, **body)["items"]]

    def settle(self):
        self.loop._recorder.flush()
        self.loop._follow()
        self.loop._next_ordering = self.loop.control._next_refresh = 0
        self.loop._work()

    def sql(self, statement):
        with closing(connect(self.url)) as database:
            return database.execute(statement)

    def events_of(self, user):
        return len(self.loop.control.state.users.log_of([user], 10**6).item_nums)


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    return (
        str(tmp_path / "live.db") if request.param == "sqlite" else request.getfixturevalue("postgresql").new_database()
    )


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "live.db")


@pytest.fixture(scope="module")
def log(trained_job):
    return pd.read_csv(trained_job.with_name("events.csv"))


def event(item="item-0005", user=USER, **more):
    return {"user_id": user, "item_id": item, "rating": 5, "device": "phone", "discount": 0.1, **more}


def test_every_process_gives_what_an_update_gives_and_counts_an_event_once(trained, log, url, tmp_path):
    new = log.sample(120, random_state=0).assign(item_id=lambda own: np.roll(own["item_id"], 1))
    new["time"] = (pd.to_datetime(new["time"]) + pd.Timedelta(days=40, microseconds=7)).astype(str)  # Some are late.
    new.iloc[:9, 0] = "newcomer"
    rows = json.loads(
        pd.concat([new, log[:30]]).reset_index(drop=True).reset_index(names="event_id").to_json(orient="records")
    )
    first, second = Server(trained.bundle, url), Server(trained.bundle, url)
    assert first.post("/events", events=rows[:100]) == {"stored": 100, "duplicates": 0}
    assert second.post("/events", events=rows[90:] + rows[-1:]) == {"stored": 50, "duplicates": 11}
    with query_results(query="SELECT * FROM events"):
        update_bundle(trained.bundle, Feeds(url), tmp_path / "updated", tmp_path / "scratch")
    assert len(Bundle(tmp_path / "updated").entities["users"].log.item_nums) == len(log) + 120
    updated, users = Recommender.load(tmp_path / "updated"), [*new["user_id"].unique()[:8], "user-0399"]
    pairs = pd.DataFrame({"user_id": users, "item_id": "item-0003"})
    first.settle(), second.settle()
    for server in (first, second, Server(trained.bundle, url), Server(tmp_path / "updated", url)):
        assert server.events_of("newcomer") == 9
        for user, expected in updated.recommend(users).groupby("user_id"):
            assert server.items(user) == server.items(user, explain=True) == list(expected["item_id"])
        scores = server.post("/score", rows=pairs.to_dict("records"))["scores"]
        assert scores == pytest.approx(list(updated.score(pairs)["score"]), abs=1e-5)


def test_the_very_next_list_knows_the_event(trained, path):
    server = Server(trained.bundle, path)
    assert server.post("/recommend", user_id=7)["source"] == "popular"
    top = server.items()[0]
    answer = server.post("/events", events=[event(top), {"User ID": 7.0, "item_id": top, "rating": 5, "page": 1}])
    assert "'page'" in answer["warnings"][0]
    assert top not in server.items() and server.post("/recommend", user_id=7)["source"] == "personal"


@pytest.mark.parametrize(
    ("more", "field"),
    [
        ({"user_id": None}, "user_id"),
        ({"rating": "high"}, "rating"),
        ({"time": "soon"}, "time"),
        ({"time": "2999-01-01"}, "time"),
        ({"device": "a\0"}, "device"),
        ({"event_id": ""}, "event_id"),
        ({"item_id": ["a", "b"]}, "item_id"),
        ({"discount": {"a": 1}}, "discount"),
    ],
)
def test_a_bad_event_is_named_and_its_batch_is_not_stored(more, field, trained, path):
    server = Server(trained.bundle, path)
    assert (
        f"events.1.{field}" in server.post("/events", 422, events=[event(time=1_720_000_000), event() | more])["detail"]
    )
    assert server.sql("SELECT count(*) FROM events") == [(0,)]


def test_while_the_database_is_away_writes_get_503_and_lists_are_served_and_later_recorded(trained, url, request):
    server = Server(trained.bundle, url)
    before = server.events_of(USER)
    server.post("/events", events=[event(event_id="a")])
    with away(url, request):
        for _ in range(2):
            server.post("/events", 503, events=[event("item-0006", event_id="b")])
        assert len(server.items()) == 10
    server.post("/events", events=[event(event_id="a"), event("item-0006", event_id="b")])
    server.settle()
    assert server.events_of(USER) == before + 2
    assert server.sql("SELECT count(*) FROM events UNION ALL SELECT count(*) FROM impressions") == [(2,), (10,)]


@contextmanager
def away(url, request):
    if url.startswith("postgresql"):
        request.getfixturevalue("postgresql").crash()
        yield
        request.getfixturevalue("postgresql").start()
    else:
        Path(url).rename(f"{url}.moved")
        yield
        Path(f"{url}.moved").rename(url)


def test_events_outlast_another_program_that_opens_and_closes_the_file(trained, path):
    """One that finds no lock on the file takes itself for the last user, and deletes the write-ahead log."""
    program = """import sqlite3, sys
database = sqlite3.connect(sys.argv[1])
print(*database.execute("SELECT count(*) FROM events").fetchone())
database.close()"""
    LiveTables(path).close()  # as an earlier server left it
    server = Server(trained.bundle, path)
    for count in (1, 2, 3):
        server.post("/events", events=[event()])
        assert int(subprocess.check_output([sys.executable, "-c", program, path])) == count


def test_the_file_alone_holds_everything_once_the_server_has_stopped(trained, path, tmp_path):
    server = Server(trained.bundle, path)
    with server.loop.running():
        server.post("/events", events=[event()]), server.items()
    with closing(sqlite3.connect(shutil.copy(path, tmp_path / "copy.db"))) as copy:
        counts = copy.execute("SELECT count(*) FROM events UNION ALL SELECT count(*) FROM impressions").fetchall()
    assert counts == [(1,), (10,)]


def test_the_change_to_a_write_ahead_log_waits_for_another_writer(path):
    (tables := LiveTables(path)).close()
    with closing(sqlite3.connect(path, check_same_thread=False)) as other:
        other.executescript("PRAGMA journal_mode = DELETE; BEGIN IMMEDIATE")
        threading.Timer(0.2, other.commit).start()
        with tables.writing() as database:
            assert database.execute("PRAGMA journal_mode") == [("wal",)]


def test_a_server_that_stops_while_the_database_is_away_says_what_it_loses(trained, path, request, capsys):
    server = Server(trained.bundle, path)
    with away(path, request), server.loop.running():
        server.items(), server.items()
    assert "20 impressions were not recorded" in capsys.readouterr().err


def test_items_change_at_once_and_in_every_process(trained, url):
    server, other = Server(trained.bundle, url), Server(trained.bundle, url)
    top = server.items()[0]
    for price in (5, 9_000):
        server.post("/items", items=[{"item_id": top, "price": price}, {"item_id": "fresh", "price": 9_001}])
    other.settle()
    for each in (server, other):
        assert set(each.items(where=["price>=9000"])) == {top, "fresh"}
    assert (
        "items.1.price"
        in server.post("/items", 422, items=[{"item_id": top}, {"item_id": top, "price": "dear"}])["detail"]
    )


def test_an_item_that_is_shown_often_and_never_chosen_sinks(trained, path):
    server, lists = Server(trained.bundle, path), []
    for _ in range(12):
        lists.append(server.items(k=1))
        server.settle()
    assert lists[:4] == lists[:1] * 4 and len({item for (item,) in lists}) > 1
    assert server.sql("SELECT DISTINCT user_id, rank, propensity FROM impressions") == [(USER, 1, 1.0)]


def test_exploration_obeys_the_rules_and_its_propensities_are_true(trained, trained_job, log, path):
    server = Server(trained.bundle, path, explore=0.3)
    items = pd.read_csv(trained_job.with_name("items.csv")).set_index("item_id")
    for _ in range(40):
        shown = items.loc[server.items(where=["price<40"], at_most={"department": 2}, k=5, exclude=["item-0150"])]
        assert shown["price"].max() < 40 and shown["department"].value_counts().max() <= 2 and shown.index.is_unique
        assert not {*log[log["user_id"] == USER]["item_id"], "item-0150"} & set(shown.index)
    for _ in range(400):
        server.items("user-0002")
    server.loop._recorder.flush()
    rows = server.sql("SELECT item_id, propensity FROM impressions WHERE user_id = 'user-0002'")
    counts = Counter(chance for _, chance in rows)
    assert counts.keys() == {0.7, 0.3 / 50} and counts[0.7] / 4000 == pytest.approx(0.7, abs=0.03)
    assert len({item for item, chance in rows if chance < 0.5}) == 50


def test_a_test_splits_users_stably_and_finds_the_better_arm(trained, url, tmp_path):
    server, rng = Server(trained.bundle, url, challenger=trained.bundle, share=0.4), np.random.default_rng(0)
    with pytest.raises(InputError, match="no list of an A/B test"):
        experiment_results(url)
    clicks = []
    for user in [f"user-{n:04}" for n in range(1, 200)] * 2:
        answer = server.post("/recommend", user_id=user)
        rating = 5 if rng.random() < {"control": 0.2, "challenger": 0.6}[server.loop.arm_of(user)[0].name] else 1
        clicks += [event(answer["items"][0]["item_id"], user, request_id=answer["request_id"], rating=rating)] * 2
    server.post("/events", events=clicks)
    server.loop._recorder.flush()
    results = experiment_results(url)
    assert results["verdict"] == "better" and results["split"]["as_set"]
    chosen = sum(arm["chosen"]["rate"] * arm["lists"] for arm in results["arms"].values())
    assert chosen == pytest.approx(sum(own["rating"] == 5 for own in clicks) / 2)
    assert sum(arm["users"] for arm in results["arms"].values()) == 199
    page = (Path(__file__).parents[2] / "docs/live.md").read_text()
    (tmp_path / "job.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    with query_results():
        job = load_job(tmp_path / "job.yaml", [f"events.database={url}"])
        rows = pd.concat(pd.read_parquet(file.path) for file in Source(job.events.location, job.events).files)
    assert (len(rows), rows["clicked"].sum(), set(rows[rows["clicked"] == 1]["rank"])) == (3980, round(chosen), {1})


def test_a_deleted_user_is_gone_from_the_tables_and_from_every_process(trained, url):
    server, other = Server(trained.bundle, url), Server(trained.bundle, url)
    server.post("/events", events=[event(), event(user="a/b")])
    other.settle(), other.items(), server.items()
    assert server.client.delete(f"/users/{USER}").json() == {"events": 1, "impressions": 10}
    other.settle()
    assert USER not in str([server.sql(f"SELECT * FROM {table}") for table in ("events", "impressions", "changes")])
    for each in (server, other, Server(trained.bundle, url)):
        assert each.post("/recommend", user_id=USER)["source"] == "popular"
    server.post("/events", events=[event()])
    assert server.events_of(USER) == 1 and server.client.delete("/users/a/b").json()["events"] == 1


def test_the_state_stays_within_its_bound(trained, path, monkeypatch):
    monkeypatch.setattr(state, "MOST_EVENTS", 20)
    server = Server(trained.bundle, path)
    server.post("/events", events=[event(user=f"new-{n}") for n in range(30)])
    server.settle()
    assert set(server.loop.control.state.users.records) == {f"new-{n}" for n in range(20, 30)}


def test_what_would_be_unsafe_is_refused(trained, path):
    with pytest.raises(InputError, match="Set TIERCEL_TOKEN"):
        serve(trained.bundle, port=0, host="0.0.0.0", database=path)  # It is refused before it listens.
    with pytest.raises(InputError, match="Add --database"):
        serve(trained.bundle, port=0, explore=0.1)
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE events (mine)")
    with pytest.raises(InputError, match="did not make the table 'events'"):
        serve(trained.bundle, port=0, database=path)


def workers_of(client):
    return [own for own in psutil.Process(client.pid).children() if "spawn_main" in " ".join(own.cmdline())]


def soon(holds, seconds=60):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.slow
def test_workers_share_the_bundle_and_outlast_a_kill_and_a_swap(serving, trained, path, tmp_path):
    folder = shutil.copytree(trained.bundle, tmp_path / "bundle")
    with serving(folder, "--workers=2", f"--database={path}") as client:
        client.headers["Connection"] = "close"

        def lists():
            return [client.post("/recommend", json={"user_id": "newcomer"}).json() for _ in range(12)]

        shared = [
            {own.path for own in worker.memory_maps() if "tiercel-serve-" in own.path} for worker in workers_of(client)
        ]
        assert len(shared) == 2 and shared[0] == shared[1] != set()
        assert client.post("/events", json={"events": [event(user="newcomer")]}).status_code == 200
        for worker in workers_of(client):
            worker.kill()
        time.sleep(0.5)
        soon(lambda: {own["source"] for own in lists()} == {"personal"})
        (tmp_path / "new.csv").write_text(
            "user_id,item_id,time,rating,device,discount\nx,item-0001,2024-06-01,5,phone,0\n"
        )
        update_bundle(folder, Feeds(str(tmp_path / "new.csv")), folder, tmp_path / "scratch")
        soon(
            lambda: (
                {(own["bundle"], own["source"]) for own in lists()} == {(Bundle(folder).files.fingerprint, "personal")}
            )
        )
        last = lists()[-1]["request_id"]
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT count(*) FROM impressions WHERE request_id = ?", [last]).fetchone() == (10,)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_the_last_lists_are_recorded_however_often_the_server_is_told_to_stop(workers, serving, trained, path):
    """systemd and `timeout` signal every process, and so a worker hears it from its parent too."""
    with serving(trained.bundle, f"--workers={workers}", f"--database={path}") as client:
        processes = [psutil.Process(client.pid), *workers_of(client)]
        with closing(sqlite3.connect(path)) as holder:
            holder.execute("BEGIN IMMEDIATE")  # so that the lists are still waiting when the signals come
            asked = {client.post("/recommend", json={"user_id": USER}).json()["request_id"] for _ in range(5)}
            for _ in range(10):
                for process in processes:
                    with suppress(psutil.NoSuchProcess):
                        process.terminate()
                time.sleep(0.1)
    with closing(sqlite3.connect(path)) as database:
        assert Counter(own for (own,) in database.execute("SELECT request_id FROM impressions")) == dict.fromkeys(
            asked, 10
        )
