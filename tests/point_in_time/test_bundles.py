"""The same values in a bundle, after `update`, in files and over HTTP."""

import copy
import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from tiercel import Recommender
from tiercel.bundle.contents import Bundle
from tiercel.errors import InputError
from tiercel.features.point_in_time import state
from tiercel.serve.live.loop import LiveLoop, LiveOptions
from tiercel.serve.messages import EventsRequest
from tiercel.update.stage import Feeds, update_bundle

CUT = pd.Timestamp("2024-04-01")


@pytest.fixture(scope="module")
def tables(logs):
    """All rows, and those that the first bundle has: none after CUT, and not some that came late."""
    whole, early = logs.draw(5, size=6000), logs.draw(5, size=6000)
    early.events = whole.events[(whole.events.ts < CUT) & (np.arange(6000) % 7 > 0)]
    early.prices, early.offers = whole.prices[whole.prices.since < CUT], whole.offers[whole.offers.starts < CUT]
    return whole, early


@pytest.fixture(scope="module")
def bundle(logs, tables, tiercel, made_once):
    """It has only a ranker."""

    def make(folder):
        folder.mkdir()
        tiercel("run", logs.write_job(folder, tables[1]), "--run-dir", folder / "run")

    return made_once("point-in-time", make) / "run/bundle"


def asked_after(events):
    """Rows at the very time of the last events, and up to nine days on."""
    rows = events.sample(300, random_state=0)[["visitor", "sku", "store"]].reset_index(drop=True)
    return rows.assign(ts=events.ts.max() + pd.to_timedelta(np.arange(300) // 10 * 7.5, "h"))


def assert_features_are(bundle, rows, expected):
    found = Recommender.load(bundle).score(rows, features=True)
    pd.testing.assert_frame_equal(found[list(expected)], expected)


def updated(bundle, folder, **tables):
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    paths = {name: str(folder / f"{name}.csv") for name in tables}
    feeds = Feeds(paths.pop("events", None), paths.pop("prices", None), joins=paths)
    update_bundle(bundle, feeds, folder / "updated", folder / "scratch")
    return folder / "updated"


def test_a_bundle_looks_up_what_sql_gives(logs, tables, bundle):
    rows = asked_after(tables[1].events)
    assert_features_are(bundle, rows, logs.in_sql(tables[1], rows))


def test_a_label_of_noise_stays_at_chance_beside_its_own_mean(bundle):
    ranking = json.loads((bundle / "metrics.json").read_text())["ranking"]
    assert ranking["test"]["auc"] == pytest.approx(0.5, abs=0.07)
    assert ranking["features"]["rate_7d"]["alone"] == pytest.approx(0.5, abs=0.07)


def test_late_and_repeated_events_count_once_at_their_own_time(logs, tables, bundle, tmp_path):
    whole, early = tables
    new = whole.events.drop(early.events.index).sample(frac=1, random_state=0)
    # Only the rows that begin later are sent, so each has to end an open one.
    prices, offers = whole.prices.drop(early.prices.index), whole.offers.drop(early.offers.index)
    bundle = updated(bundle, tmp_path, events=new[:900], prices=prices, offers=offers)
    bundle = updated(bundle, tmp_path, events=new[900:])
    rows = asked_after(whole.events)
    assert_features_are(bundle, rows, logs.in_sql(whole, rows))
    # An old event just like one that the bundle has is taken for that one, until a file has both.
    before = (opened := Bundle(bundle := updated(bundle, tmp_path, events=whole.events))).files.fingerprint
    assert len(opened.entities["users"].log.item_nums) == len(whole.events)
    assert Bundle(updated(bundle, tmp_path, events=whole.events, offers=whole.offers)).files.fingerprint == before


def test_a_live_server_has_the_values_that_sql_gives(logs, tables, bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(state, "_SMALL_LAYER", 20)
    later, loop = copy.copy(tables[1]), LiveLoop(bundle, LiveOptions(str(tmp_path / "live.db")), None)
    new = tables[0].events.drop(later.events.index)
    new = pd.concat([new, later.events.nlargest(20, "ts")]).sample(frac=1, random_state=0)  # The bundle has those.
    events = json.loads(new.to_json(orient="records", date_format="iso"))
    for start, stop in pairwise([0, 900, 1_200, *range(1_950, 2_030, 10), None]):
        loop.add_events(EventsRequest(events=events[start:stop]))
    later.events = tables[0].events
    rows, live = asked_after(later.events), loop.control.state.answers.bundle
    expected = logs.in_sql(later, rows)
    pd.testing.assert_frame_equal(Recommender(live).score(rows, features=True)[list(expected)], expected)


def test_events_that_differ_only_in_their_amount_are_two(logs, tables, bundle, tmp_path):
    more = copy.copy(tables[1])
    twins = more.events.nlargest(40, "ts").assign(spend=123.0)
    more.events = pd.concat([more.events, twins])
    rows = asked_after(more.events)
    assert_features_are(updated(bundle, tmp_path, events=twins), rows, logs.in_sql(more, rows))


def test_a_new_row_may_not_overlap_a_stored_one(tables, bundle, tmp_path):
    inside = tables[1].offers[:1].assign(starts=lambda row: row.starts + pd.Timedelta(hours=1))
    with pytest.raises(InputError, match="with the bundle's rows, has two rows that overlap for sku '000'"):
        updated(bundle, tmp_path, offers=inside)


def test_a_row_without_a_time_asks_about_now_and_one_without_a_key_is_averaged(logs, tables, bundle):
    rows = asked_after(tables[1].events)
    now = rows.assign(ts=tables[1].events.ts.max() + pd.Timedelta(seconds=1))
    found = Recommender.load(bundle).score(rows[["visitor", "sku"]], features=True)
    assert found.sales_7d.tolist() == logs.in_sql(tables[1], now).sales_7d.tolist()
    assert found.dear_2d.isna().all() and found.score.between(0.1, 0.6).all()


def test_a_moment_that_the_state_has_left_behind_sees_nothing_of_what_came_after(tables, bundle):
    rows = pd.concat([tables[1].events.nsmallest(50, "ts"), asked_after(tables[1].events)[:5]])
    with pytest.warns(UserWarning, match="50 rows are from before 2024-03-31"):
        found = Recommender.load(bundle).score(rows, features=True)
    assert found.sales_7d.isna().tolist() == [True] * 50 + [False] * 5
    assert found.score.between(0.1, 0.6).all()


@pytest.mark.slow
def test_files_and_http_give_the_same(logs, tables, bundle, tiercel, serving, tmp_path):
    rows = asked_after(tables[1].events)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    tiercel("score", bundle, tmp_path / "rows.csv", "--features", "--output", tmp_path / "scores.csv")
    written, expected = pd.read_csv(tmp_path / "scores.csv"), logs.in_sql(tables[1], rows)
    pd.testing.assert_frame_equal(written[list(expected)].astype(float), expected)
    with serving(bundle) as client:
        answer = client.post(
            "/score", content=f'{{"rows": {rows.to_json(orient="records", date_format="iso")}}}'
        ).json()
    assert answer["scores"] == pytest.approx(written.score.tolist(), abs=1e-6)
