"""A random log with tied times and nulls, and its features as DuckDB's window functions and ASOF JOIN give them."""

from types import SimpleNamespace

import duckdb
import numpy as np
import pandas as pd
import pytest
import yaml

START = pd.Timestamp("2024-03-01")
AGGREGATES = {
    "sales": {"by": "sku", "windows": ["1d", "7d"]},
    "spent": {"by": ["visitor", "category"], "sum": "spend", "windows": "28d"},
    "rate": {"by": "sku", "mean": "bought", "windows": ["3h", "7d"], "delay": "1h"},
    "dear": {"by": "store", "mean": "price", "windows": "2d", "where": [{"column": "spend", "above": 5}]},
}
# The far edge is rounded down to a minute under a day, to an hour under a week, and else to a day.
_WINDOWS = {
    "sales_1d": ("count(*)", "sku", 24, 0, "hour"),
    "sales_7d": ("count(*)", "sku", 168, 0, "day"),
    "spent_28d": ("sum(spend)", "visitor, category", 672, 0, "day"),
    "rate_3h": ("avg(bought)", "sku", 3, 1, "minute"),
    "rate_7d": ("avg(bought)", "sku", 168, 1, "day"),
    "dear_2d": ("avg(price) FILTER (spend > 5)", "store", 48, 0, "hour"),
}


def draw_tables(seed, size=1500):
    rng = np.random.default_rng(seed)

    def with_nulls(values, share=0.05):
        return pd.Series(values).mask(rng.random(len(values)) < share)

    minutes = rng.integers(0, 60 * 24 * 40 // 50, size) * 50  # Many events share a time.
    events = pd.DataFrame(
        {
            "visitor": [f"v{number}" for number in rng.zipf(1.5, size) % 30],
            "sku": [f"{number:03}" for number in rng.zipf(1.3, size) % 12],
            "store": with_nulls(rng.choice(["north", "south"], size)),
            "ts": START + pd.to_timedelta(minutes, "m"),
            "bought": with_nulls((rng.random(size) < 0.3) * 1.0),
            "spend": with_nulls(rng.integers(1, 2000, size) / 100),
        }
    )
    prices = pd.DataFrame(
        [
            (f"{sku:03}", START + pd.Timedelta(days=day), "abc"[rng.integers(3)], float(rng.integers(1, 90)))
            for sku in range(12)
            for day in (rng.integers(-5, 2), *np.sort(rng.choice(range(2, 45), 2, replace=False)))
        ],
        columns=["sku", "since", "category", "price"],
    )
    offers = pd.DataFrame(
        [
            (f"{sku:03}", store, START + pd.Timedelta(hours=hour), START + pd.Timedelta(hours=hour + 100), hour / 1000)
            for sku in range(12)
            for store in ("north", "south")
            for hour in rng.choice(range(0, 1100, 100), 4, replace=False)
        ],
        columns=["sku", "store", "starts", "ends", "discount"],
    )
    return SimpleNamespace(events=events, prices=prices, offers=offers)


def write_job(folder, tables, **keys):
    for name, table in vars(tables).items():
        table.to_csv(folder / f"{name}.csv", index=False)
    offers = {"path": "offers.csv", "keys": ["sku", "store"], "valid_from": "starts", "valid_to": "ends"}
    events = {"path": "events.csv", "time": "ts", "label": "bought", "aggregates": AGGREGATES}
    job = {
        "version": 1,
        "events": events | {"joins": {"offers": offers | {"numeric": ["discount"]}}},
        "users": {"id": "visitor"},
        "items": {"path": "prices.csv", "id": "sku", "valid_from": "since", "numeric": ["price"]},
        "ranking": {"epochs": 1},
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job | keys))
    return folder / "job.yaml"


def features_in_sql(tables, asked=None):
    """For the rows `asked`, which are no events, or else for the events themselves."""
    rows = pd.concat([tables.events.assign(counts=True), *([] if asked is None else [asked.assign(counts=False)])])
    columns = []
    for name, (total, keys, hours, delay, grain) in _WINDOWS.items():
        far = f"epoch(ts) - epoch(date_trunc('{grain}', ts - INTERVAL {hours + delay} HOUR))"
        frame = f"ORDER BY epoch(ts) RANGE BETWEEN {far} PRECEDING AND {3600 * delay + 0.5} PRECEDING"
        counted = " AND ".join(["counts", *(f"{key} NOTNULL" for key in keys.split(", "))])
        total = (
            total.replace("FILTER (", f"FILTER ({counted} AND ") if "FILTER" in total else f"{total} FILTER ({counted})"
        )
        value = f"{total} OVER (PARTITION BY {keys} {frame})"
        columns.append(f"{value if 'avg' in total else f'ifnull({value}, 0)'} AS {name}")
    with duckdb.connect() as database:
        for name, table in {**vars(tables), "rows": rows.assign(place=range(len(rows)))}.items():
            database.register(name, table)
        found = database.sql(f"""
            WITH joined AS (
                SELECT rows.*, category, price, CASE WHEN ts < ends THEN discount END AS discount FROM rows
                ASOF LEFT JOIN prices ON rows.sku = prices.sku AND ts >= since
                ASOF LEFT JOIN offers ON rows.sku = offers.sku AND rows.store = offers.store AND ts >= starts)
            SELECT price, discount, {", ".join(columns)} FROM joined ORDER BY place""").df()
    return (found if asked is None else found[-len(asked) :]).astype(float).reset_index(drop=True)


@pytest.fixture(scope="session")
def logs():
    return SimpleNamespace(draw=draw_tables, write_job=write_job, in_sql=features_in_sql, start=START)
