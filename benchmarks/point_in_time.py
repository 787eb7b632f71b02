"""Six aggregates and a dated join, beside the same features in hand-written DuckDB SQL.

Usage: point_in_time.py [--events N] [--hot]. Tiercel's time is that of all preprocessing: it also splits, fits,
encodes and writes the state. With --hot, one item has a tenth of the events.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from measuring import TIERCEL, describe_machine, measure

USERS, ITEMS, STORES, WEEKS = 200_000, 20_000, 5, 52
WEEK, START = 7 * 86_400, 1_700_000_000
JOB = """version: 1
events:
  path: events.parquet
  time: ts
  label: bought
  aggregates:
    sales: {by: sku, windows: [1d, 7d, 28d]}
    rate: {by: sku, mean: bought, windows: [7d], delay: 1h}
    visits: {by: visitor, windows: [7d]}
    spent: {by: visitor, sum: spend, windows: [28d]}
    had: {by: [visitor, sku], windows: [28d]}
    local: {by: [sku, store], sum: spend, windows: [7d]}
  joins:
    offers: {path: offers.parquet, keys: [sku, store], valid_from: starts, valid_to: ends, numeric: [discount]}
users: {id: visitor, history: false}
items: {id: sku}
ranking: {}
"""


def statement() -> str:
    def over(keys: str, days: int, delay: int = 0) -> str:
        frame = f"RANGE BETWEEN {days * 86_400 + delay} PRECEDING AND {delay + 1} PRECEDING"
        return f"OVER (PARTITION BY {keys} ORDER BY ts {frame})"

    columns = [f"count(*) {over('e.sku', days)} AS sales_{days}d" for days in (1, 7, 28)]
    columns += [f"avg(bought) {over('e.sku', 7, 3_600)} AS rate_7d", f"count(*) {over('visitor', 7)} AS visits_7d"]
    columns += [f"sum(spend) {over('visitor', 28)} AS spent_28d", f"count(*) {over('visitor, e.sku', 28)} AS had_28d"]
    columns += [
        f"sum(spend) {over('e.sku, e.store', 7)} AS local_7d",
        "CASE WHEN ts < ends THEN discount END AS discount",
    ]
    joined = (
        "'events.parquet' e ASOF LEFT JOIN 'offers.parquet' o ON e.sku = o.sku AND e.store = o.store AND ts >= starts"
    )
    return f"COPY (SELECT visitor, e.sku, bought, {', '.join(columns)} FROM {joined}) TO 'sql.parquet'"


def write_data(folder: Path, events: int, hot: bool) -> None:
    rng = np.random.default_rng(0)
    skus = (ITEMS * rng.random(events) ** 2).astype(np.int64)
    skus[(rng.random(events) < 0.1) & hot] = 0
    bought = rng.random(events) < 0.2
    log = {
        "visitor": rng.integers(0, USERS, events),
        "sku": skus,
        "store": rng.integers(0, STORES, events),
        "ts": np.sort(rng.integers(START, START + WEEKS * WEEK, events)),
        "bought": bought.astype(np.int8),
        "spend": bought * rng.integers(100, 5_000, events) / 100,
    }
    pq.write_table(pa.table(log), folder / "events.parquet", row_group_size=122_880)
    sku, store, week = (rng.random((ITEMS, STORES, WEEKS)) < 0.1).nonzero()
    offers = {"sku": sku, "store": store, "starts": START + week * WEEK, "ends": START + (week + 1) * WEEK}
    pq.write_table(pa.table(offers | {"discount": rng.random(len(sku))}), folder / "offers.parquet")
    (folder / "job.yaml").write_text(JOB)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--hot", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="tiercel-bench-") as scratch:
        folder = Path(scratch)
        write_data(folder, options.events, options.hot)
        ours = measure(TIERCEL, "preprocess", "job.yaml", cwd=folder)
        peer = measure(sys.executable, "-c", f"import duckdb; duckdb.sql({statement()!r})", cwd=folder)
        state = sum(pq.read_metadata(file).num_rows for file in folder.glob("runs/job/processed/*/totals-*.parquet"))
    print(f"{options.events:,} events on {describe_machine()}")
    for name, cost in {"Tiercel": ours, "DuckDB": peer}.items():
        print(f"{name}: {cost.seconds:.1f} s, {cost.peak_mib:,.0f} MiB")
    print(f"{ours.seconds / peer.seconds:.2f} times the time; the state has {state:,} entries")


if __name__ == "__main__":
    main()
