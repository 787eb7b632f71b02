"""Real databases, in and out."""

import json
import subprocess
import sys
from contextlib import closing

import pandas as pd
import pyarrow as pa
import pytest
import yaml
from typer.testing import CliRunner

from tiercel import Recommender
from tiercel.cli.main import build_app
from tiercel.errors import InputError
from tiercel.formats.databases.connecting import connect, is_database
from tiercel.formats.databases.interface import Unavailable
from tiercel.formats.databases.replacing import OutputTable
from tiercel.formats.sql.results import query_results
from tiercel.job.loading import load_job
from tiercel.job.redaction import public_job
from tiercel.job.schema import Table
from tiercel.prepare.preprocessing import preprocess
from tiercel.recommend.files.table_output import open_table_output
from tiercel.store.processed import Processed
from tiercel.store.run_folder import RunFolder

ORDERS = ", ".join(f"({n % 20}, '{n % 7:03}', {1_700_000_000 + 60 * n})" for n in range(200))
SHOP = [
    "CREATE TABLE orders (user_id INTEGER, sku TEXT, ts BIGINT)",
    f"INSERT INTO orders VALUES {ORDERS}",
    'CREATE TABLE "The ""products""" (sku TEXT, price NUMERIC(6, 2))',
    'INSERT INTO "The ""products""" VALUES ' + ", ".join(f"('{n:03}', {n}.5)" for n in range(7)),
]
ROWS = pa.table({"user_id": [1, 2], "item_id": ["a'; --", None], "score": [0.5, 0.25]})


def command(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False).stdout


def test_init_lists_the_tables_and_its_job_notices_a_change_and_keeps_no_password(url, sql, tmp_path, capsys):
    sql(*SHOP)
    with pytest.raises(InputError, match=r"""is a database, with the tables 'The "products"', 'orders'.*--table"""):
        command("init", url)
    (tmp_path / "job.yaml").write_text(command("init", url, "--table", "orders", "--items", 'The "products"'))
    job, run = (
        load_job(tmp_path / "job.yaml", [f"{name}.database={url}" for name in ("events", "items")]),
        RunFolder(tmp_path / "run"),
    )
    assert list(job.items.numeric) == ["price"]
    for _ in range(2):
        preprocess(job, run, device="cpu")
    assert "is up to date" in (said := capsys.readouterr().err)
    assert list(pd.read_parquet(Processed(run.processed).attributes)["price"]) == [n + 0.5 for n in range(7)]
    sql("UPDATE orders SET user_id = 99 WHERE ts = 1700000000")
    preprocess(job, run, device="cpu")
    assert "99" in set(pd.read_parquet(Processed(run.processed).users)["_id"])
    written = [path.read_bytes() for path in (*run.root.rglob("*"), tmp_path / "job.yaml") if path.is_file()]
    assert not any(b"secret" in content for content in (*written, said.encode(), json.dumps(public_job(job)).encode()))


@pytest.mark.parametrize(
    "query", ["DELETE FROM orders", "SELECT 1 AS n; DROP TABLE orders", "SELECT 1 AS n, 2 AS n", "VACUUM INTO 'x'"]
)
def test_a_query_cannot_write(query, url, sql, queried):
    sql(*SHOP)
    with pytest.raises(InputError):
        queried(url, query, {"n": "id"}, database=url)
    assert sql("SELECT count(*) FROM orders") == [(200,)]


@pytest.mark.parametrize("url", ["sqlite", "postgresql"], indirect=True)  # Nobody can write to DuckDB meanwhile.
def test_all_tables_come_from_one_snapshot(url, sql, tmp_path):
    sql(*SHOP, *(["PRAGMA journal_mode = WAL"] if url.startswith("sqlite") else []))
    with query_results(tmp_path / "queries") as results:
        results.of(url, Table(database=url, query="SELECT 1 FROM orders"))
        sql("DELETE FROM orders")
        assert (
            len(pd.read_parquet(results.of(url, Table(database=url, query="SELECT * FROM orders")).files[0].path))
            == 200
        )


@pytest.mark.parametrize("kind", ["sqlite", "duckdb"])
def test_a_connection_keeps_its_lock_when_its_file_is_looked_at_again(kind, tmp_path):
    path, link = str(tmp_path / "shop.db"), tmp_path / "link.db"
    with closing(connect(f"{kind}:///{path}", writable=True)) as database:
        database.execute(SHOP[0])
    link.symlink_to(path)

    def is_locked():
        trial = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+b'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
        return b"BlockingIOError" in subprocess.run([sys.executable, "-c", trial, path], capture_output=True).stderr

    with closing(connect(path)):
        assert is_locked()
        for name in (path, str(link)):
            assert is_database(name)
            connect(name).close()
            assert is_locked()
    assert not is_locked()


def test_postgresqls_own_types_are_read(postgresql, queried):
    url, uuid = postgresql.url(), "6f9619ff-8b86-d011-b42d-00c04fc964ff"
    postgresql.sql(url, "CREATE TYPE mood AS ENUM ('glad')")
    query = f"""SELECT '{uuid}'::uuid AS a, 12345678901234567890::numeric AS b, 2.50 AS c, 'glad'::mood AS d,
        '2024-01-01 01:00+01'::timestamptz AS e, ARRAY['x', 'y'] AS f, true AS g,
        '{{"k": 1}}'::jsonb->>'k' AS h -- all"""
    found = queried(
        url,
        query,
        dict(zip("abcdefgh", ["id", "id", "number", "id", "time", "id_list", "flag", "id"], strict=True)),
        database=url,
    )
    assert [own[0] for own in found.values()] == [
        uuid,
        "12345678901234567890",
        2.5,
        "glad",
        1_704_067_200 * 10**6,
        ["x", "y"],
        1,
        "1",
    ]


def test_a_sqlite_column_may_change_its_type_late(tmp_path, queried):
    with closing(connect(path := str(tmp_path / "shop.db"), writable=True)) as database:
        database.execute(
            "CREATE TABLE log AS WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n LIMIT 70000) "
            "SELECT id, NULL AS tag FROM n"
        )
        database.execute("INSERT INTO log VALUES ('007', 'late')")
    found = queried(path, "SELECT log.* FROM log, json_each('[1]')", {"id": "id", "tag": "id"})
    assert (found["id"][-2:], found["tag"][-2:]) == (["70000", "007"], [None, "late"])


@pytest.mark.parametrize("password", ["wrong-secret", "se@cret", "se/cret", "se%cret", "se?cret"])
def test_a_refused_password_is_not_shown(password, postgresql):
    with pytest.raises(InputError, match="PGPASSWORD") as refusal:
        connect(f"postgresql://shop:{password}@127.0.0.1:{postgresql.port}/postgres")
    assert "cret" not in str(refusal.value)


def test_a_table_is_replaced_whole_or_not_at_all_and_only_if_it_is_ours(url, sql):
    name = 'lists"; DROP TABLE orders; --?'
    quoted = '"' + name.replace('"', '""') + '"'
    sql(*SHOP)
    OutputTable(url, name).replace(ROWS.schema, ROWS[:1].to_batches())
    sql(f"CREATE VIEW shown AS SELECT * FROM {quoted}")
    OutputTable(url, name).replace(ROWS.schema, ROWS.to_batches())
    assert sql("SELECT * FROM shown ORDER BY 1") == [(1, "a'; --", 0.5), (2, None, 0.25)]

    def failing():
        yield from ROWS[:1].to_batches()
        raise OSError("no more")

    with pytest.raises(InputError):
        OutputTable(url, name).replace(ROWS.schema, failing())
    with pytest.raises(InputError, match=r"Tiercel did not write the table 'orders'.*--replace"):
        OutputTable(url, "orders").check()
    assert sql("SELECT count(*) FROM shown UNION ALL SELECT count(*) FROM orders") == [(2,), (200,)]
    OutputTable(url, "orders", overwrite=True).replace(ROWS.schema, ROWS.to_batches())
    assert sql("SELECT count(*) FROM orders") == [(2,)]


def test_ids_are_integers_only_if_all_of_their_kind_are(url, sql):
    rows = pa.table({"user_id": ["7", "-9007199254740993"], "item_id": ["1", "2"], "tags": [["a", "b"], None]})
    with open_table_output(
        OutputTable(url, "lists"), rows.schema, {"user_id": pa.array(["7"]), "item_id": pa.array(["1", "007"])}
    ) as write:
        write(rows)
    assert sql("SELECT * FROM lists ORDER BY 2") == [(7, "1", "a|b"), (-9007199254740993, "2", "")]


def test_a_connection_that_is_lost_midway_gives_one_error_and_leaves_the_old_table(postgresql, queried):
    url = postgresql.new_database()
    OutputTable(url, "lists").replace(ROWS.schema, ROWS.to_batches())

    def cut_off():
        yield from ROWS[:1].to_batches()
        postgresql.crash()
        yield from ROWS.to_batches() * 1000

    try:
        with pytest.raises(Unavailable, match="became unavailable"):
            OutputTable(url, "lists").replace(ROWS.schema, cut_off())
    finally:
        postgresql.start()
    assert postgresql.sql(url, "SELECT count(*) FROM lists") == ["2"]
    ending = "SELECT n, n = 300000 AND pg_terminate_backend(pg_backend_pid()) FROM generate_series(1, 900000) AS n"
    with pytest.raises(Unavailable, match="became unavailable"):
        queried(url, ending, {"n": "id"}, database=url)


def test_lists_with_item_columns_and_scores_go_to_a_table(trained, trained_job, tmp_path):
    database = tmp_path / "out.db"
    command("recommend", trained.bundle, "--k=2", "--with=title,price", "--database", database, "--table=lists")
    command("score", trained.bundle, trained_job.with_name("events.csv"), "--database", database, "--table=scores")
    with closing(connect(str(database))) as opened:
        lists = pd.DataFrame(
            opened.execute("SELECT user_id, item_id, title, price FROM lists"),
            columns=["user_id", "item_id", "title", "price"],
        )
        assert opened.execute("SELECT count(score) FROM scores") == [(8_000,)]
    assert lists[["user_id", "item_id"]].equals(Recommender.load(trained.bundle).recommend(k=2)[["user_id", "item_id"]])
    items = pd.read_csv(trained_job.with_name("items.csv")).set_index("item_id").loc[lists["item_id"]]
    assert list(lists["title"]) == list(items["title"]) and lists["price"].tolist() == pytest.approx(
        items["price"].tolist(), nan_ok=True
    )
    with pytest.raises(InputError, match=r"no column 'prise'.*Did you mean 'price'"):
        command("recommend", trained.bundle, "--with=prise", "--output", tmp_path / "lists.csv")


def test_a_url_in_a_query_or_a_condition_loses_only_its_password(tmp_path):
    query = "SELECT * FROM events WHERE page = 'https://a.test/?q=1' OR page = 'https://me:secret@a.test/'"
    (tmp_path / "job.yaml").write_text(
        yaml.safe_dump(
            {"version": 1, "events": {"path": "a", "query": query, "label": "y", "numeric": "x"}, "ranking": {}}
        )
    )
    assert public_job(load_job(tmp_path / "job.yaml"))["events"]["query"] == query.replace("me:secret@", "")
