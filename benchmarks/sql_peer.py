"""The encoding of `clicks` as hand-written DuckDB SQL. Usage: sql_peer.py FOLDER

It does less than Tiercel: it has no split, balanced parts, schema or saved vocabulary.
"""

import os
import sys

import duckdb

# Not imported from workloads.py, whose NumPy and Arrow would count against this script's time.
COUNTS = [f"I{number}" for number in range(1, 14)]
CATEGORIES = [f"C{number}" for number in range(1, 27)]


def statements() -> list[str]:
    logged = {name: f"ln(ifnull({name}, 0) + 1)" for name in COUNTS}
    moments = [f"mean({value}) AS mean_{name}, stddev_samp({value}) AS spread_{name}" for name, value in logged.items()]
    vocabularies = [
        f"""CREATE TABLE codes_{name} AS
            SELECT {name}, CAST(row_number() OVER (ORDER BY count(*) DESC, {name}) + 2 AS INTEGER) AS code
            FROM raw WHERE {name} NOTNULL GROUP BY {name}"""
        for name in CATEGORIES
    ]
    outputs = [
        "label",
        *(f"CAST(({value} - mean_{name}) / spread_{name} AS REAL) AS {name}" for name, value in logged.items()),
        *(f"ifnull(codes_{name}.code, 1) AS {name}" for name in CATEGORIES),
    ]
    look_ups = [f"LEFT JOIN codes_{name} USING ({name})" for name in CATEGORIES]
    return [
        "CREATE VIEW raw AS FROM 'events/*.parquet'",
        f"CREATE TABLE moments AS SELECT {', '.join(moments)} FROM raw",
        *vocabularies,
        f"COPY (SELECT {', '.join(outputs)} FROM raw {' '.join(look_ups)} CROSS JOIN moments) TO 'sql.parquet'",
    ]


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    duckdb.execute(";".join(statements()))
