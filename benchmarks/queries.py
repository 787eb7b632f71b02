"""Preprocessing one log from Parquet, through a plain query, and from a local PostgreSQL. Usage: queries.py [ROWS]"""

import sys
import tempfile
from pathlib import Path

import duckdb
import yaml

from local_postgresql import running_server
from measuring import TIERCEL, describe_machine, measure

COLUMNS = "visitor BIGINT, sku TEXT, ts TIMESTAMP, device TEXT, price DOUBLE PRECISION, bought INTEGER"
LOG = """SELECT (hash(i) % 200000)::BIGINT AS visitor,
    'sku-' || floor(20000 * pow(hash(i + 1e9) / 2e19, 2))::INT AS sku,
    TIMESTAMP '2024-01-01' + INTERVAL (3 * i) SECOND AS ts, ['web', 'app', 'tv'][1 + i % 3] AS device,
    (hash(i, 1) % 9000 / 100)::DOUBLE AS price, (hash(i, 2) % 5 = 0)::INT AS bought FROM range({rows}) AS numbers(i)"""
EVENTS = {"time": "ts", "label": "bought", "categorical": ["device"], "numeric": ["price"], "aggregates": False}
JOB = {"version": 1, "users": {"id": "visitor", "history": False}, "items": {"id": "sku"}, "ranking": {}}


def main(rows: int) -> None:
    print(f"{rows:,} rows on {describe_machine()}")
    with tempfile.TemporaryDirectory(prefix="tiercel-bench-") as scratch, running_server() as server:
        folder, url = Path(scratch), server.new_database()
        for name in ("events.parquet", "events.csv"):
            duckdb.sql(f"COPY ({LOG.format(rows=rows)}) TO '{folder / name}'")
        server.sql(url, f"CREATE UNLOGGED TABLE events ({COLUMNS})")
        server.sql(url, f"\\copy events FROM '{folder}/events.csv' CSV HEADER")
        server.sql(url, "VACUUM ANALYZE events")
        print(
            f"PostgreSQL's own COPY: {measure(*server.psql(url, 'COPY events TO STDOUT'), '-o/dev/null').seconds:.1f} s"
        )
        sources = {
            "Parquet": {"path": "events.parquet"},
            "query": {"path": "events.parquet", "query": "SELECT * FROM events WHERE price >= 0"},
            "PostgreSQL": {"database": url, "query": "SELECT * FROM events"},
        }
        for name, keys in sources.items():
            (folder / f"{name}.yaml").write_text(yaml.safe_dump(JOB | {"events": EVENTS | keys}))
            cost = measure(TIERCEL, "preprocess", f"{name}.yaml", cwd=folder)
            print(f"{name}: {cost.seconds:.1f} s, {cost.peak_mib:,.0f} MiB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
