"""The features that preprocessing gives each event."""

import json

import numpy as np
import nvtabular as nvt
import pandas as pd
import pytest
from distributed import LocalCluster

from tiercel import ops
from tiercel.encoding.encoder import Encoder
from tiercel.errors import InputError
from tiercel.job.loading import load_job
from tiercel.prepare.events import dealing, event_index
from tiercel.prepare.preprocessing import preprocess
from tiercel.store.processed import SPLITS, Processed
from tiercel.store.run_folder import RunFolder

IN_ORDER = "split.by=row_order"


def preprocessed(job, *keys, name="run", **options):
    run = RunFolder(job.parent / name)
    with run.lock():
        preprocess(load_job(job, keys), run, **options)
    return Processed(run.processed)


def assert_rows_are(view, expected):
    rows = pd.concat([pd.read_parquet(file) for split in SPLITS for file in sorted(view.split(split).glob("part-*"))])
    for name, values in (
        Encoder.load(view.encoding).encode_numbers({n: c.to_numpy() for n, c in expected.items()}).items()
    ):
        assert rows[name].to_numpy() == pytest.approx(values, abs=1e-5), name


@pytest.mark.parametrize("seed", range(3))
def test_each_row_has_what_window_functions_and_asof_joins_give(logs, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(dealing, "BLOCK_EVENTS", 400)
    monkeypatch.setattr(event_index, "CHUNK", 400)
    tables = logs.draw(seed)
    job = logs.write_job(tmp_path, tables)
    (tmp_path / "log").mkdir()
    for number, part in enumerate(np.array_split(tables.events, 4)):
        part.to_parquet(tmp_path / f"log/{number}.parquet")
    view = preprocessed(job, IN_ORDER, "events.path=log")
    assert view.manifest()["dropped"] == {}
    assert_rows_are(view, logs.in_sql(tables))


def test_events_from_before_the_window_are_no_rows_but_are_counted(logs, tmp_path):
    tables = logs.draw(0)
    view = preprocessed(logs.write_job(tmp_path, tables), IN_ORDER, "events.window=2024-03-20")
    assert_rows_are(view, logs.in_sql(tables)[tables.events.ts >= "2024-03-20"])


def test_one_huge_amount_spoils_no_later_window(logs, tmp_path):
    tables = logs.draw(1)
    first = tables.events.ts.idxmin()
    tables.events.loc[first, ["visitor", "spend"]] = "once", 1e17
    assert_rows_are(preprocessed(logs.write_job(tmp_path, tables), IN_ORDER), logs.in_sql(tables))


@pytest.mark.slow
def test_a_cluster_writes_what_threads_do(logs, tmp_path):
    job = logs.write_job(tmp_path, logs.draw(0), retrieval={})
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        views = preprocessed(job, name="remote", scheduler=cluster.scheduler_address), preprocessed(job)
    remote, local = ({n: c for n, c in view.manifest()["checksums"].items() if "workflow" not in n} for view in views)
    assert remote == local


def test_the_state_follows_the_live_keys_and_not_the_log(logs, tmp_path):
    def entries(name, times):
        (tmp_path / name).mkdir()
        tables = logs.draw(0, size=len(times))
        tables.events["ts"] = logs.start + pd.to_timedelta(times, "s")
        keys = 'events.aggregates={"sales": {"by": "sku", "windows": ["1d", "7d"]}}'
        view = preprocessed(logs.write_job(tmp_path / name, tables), keys)
        return len(pd.read_parquet(view.root / "point_in_time/totals-all-0.parquet"))

    # Each of 12 items has 7 days, 26 hours, and its few events of the last two hours.
    assert entries("long", np.linspace(0, 300 * 86_400, 60_000)) < 12 * 33 + 30


def test_dated_users_and_items_are_judged_as_they_were_and_served_as_they_are(logs, tmp_path):
    tables = logs.draw(0)
    view = preprocessed(logs.write_job(tmp_path, tables, retrieval={}))
    end_of_training = pd.to_datetime(
        json.loads((view.root / "point_in_time/state.json").read_text())["newest"]["valid"], unit="us"
    )
    for file, prices in {
        view.items: tables.prices.query("since <= @end_of_training"),
        view.todays_items: tables.prices,
    }.items():
        stored = pd.read_parquet(file).set_index("_id").price
        expected = Encoder.load(view.encoding).encode_numbers(
            {"price": prices.groupby("sku").price.last()[stored.index].to_numpy()}
        )
        assert stored.to_numpy() == pytest.approx(expected["price"])
    assert end_of_training < tables.prices.since.max()


def test_periods_that_overlap_are_refused_with_the_key_and_both_rows(logs, tmp_path):
    tables = logs.draw(0)
    second = tables.offers.iloc[[6]].assign(starts=lambda row: row.starts + pd.Timedelta(hours=1))
    tables.offers = pd.concat([tables.offers, tables.offers.iloc[[3]], second])  # A plain copy is harmless.
    with pytest.raises(
        InputError,
        match=r"offers.csv has two rows that overlap for sku '000' and store 'south': row 7 \(from .* and row 98 \(",
    ):
        preprocessed(logs.write_job(tmp_path, tables))


def test_periods_that_end_the_day_before_the_next_begins_include_that_day(logs, tmp_path):
    tables = logs.draw(0)
    ends = tables.prices.groupby("sku").since.shift(-1) - pd.Timedelta(days=1)
    tables.prices["until"] = ends
    view = preprocessed(logs.write_job(tmp_path, tables), IN_ORDER, "items.valid_to=until")
    assert_rows_are(view, logs.in_sql(tables))


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("events.aggregates.sales.windows=[7y]", "expected a duration"),
        ("events.aggregates.sales.by=bought", "gives itself away"),
        ("events.aggregates.sales.by=shop", "has no column 'shop'"),
        ("events.aggregates.sales.window=7d", "Did you mean `windows`"),
        ("events.aggregates.spent.mean=spend", "both `sum` and `mean`"),
        ("events.joins.offers.valid_from=null", "needs `valid_from`"),
        ("events.joins.offers.keys={sku: visitor, store: store}", "overlap|No event finds a row"),
        ("events.time=null", "needs the events' times"),
        ("ranking.objectives={bougt: 1}", "Did you mean `bought`"),
    ],
)
def test_a_wrong_key_is_named(logs, tmp_path, key, message):
    with pytest.raises(InputError, match=message):
        preprocessed(logs.write_job(tmp_path, logs.draw(0, size=200)), key)


def test_the_operator_gives_the_same_in_any_workflow(logs):
    tables = logs.draw(2)
    rate = ["ts", "sku", "bought"] >> ops.Aggregate("rate", "ts", "sku", ["3h", "7d"], mean="bought", delay="1h")
    sales = ["ts", "sku"] >> ops.Aggregate("sales", "ts", "sku", "7d")
    found = nvt.Workflow(rate + sales).fit_transform(nvt.Dataset(tables.events, npartitions=3, cpu=True)).compute()
    assert sorted(found) == ["rate_3h", "rate_7d", "sales_7d"]
    pd.testing.assert_frame_equal(found.reset_index(drop=True), logs.in_sql(tables)[list(found)])
