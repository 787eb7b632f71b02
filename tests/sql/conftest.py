from contextlib import closing

import pytest

from tiercel.formats.databases.connecting import connect
from tiercel.formats.sql.results import query_results
from tiercel.formats.tables.opening import open_table
from tiercel.job.schema import Table
from tiercel.values.columns import Column
from tiercel.values.parsing import id_text


@pytest.fixture
def queried(tmp_path):
    """The columns of a query's result, as lists. Ids are text."""

    def run(path, query, kinds, **keys):
        with query_results(tmp_path / "queries"):
            columns = {name: Column(name, kind) for name, kind in kinds.items()}
            table = open_table(
                str(path), columns, Table(query=query, query_folder=str(tmp_path), **keys), tmp_path / "s"
            )
            run.bad_rows, found = table.bad_rows, {name: [] for name in kinds}
            for rows in table.batches():
                for name, kind in kinds.items():
                    found[name] += (id_text(rows[name]) if kind == "id" else rows[name]).to_pylist()
            return found

    return run


@pytest.fixture(params=["sqlite", "duckdb", "postgresql"])
def url(request, tmp_path):
    """Of an empty database of each kind."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgresql").new_database()
    return f"{request.param}:///{tmp_path}/shop.db"


@pytest.fixture
def sql(url):
    """Runs statements there, and gives the last one's rows."""

    def run(*statements):
        with closing(connect(url, writable=True)) as database:
            return [database.execute(statement) for statement in statements][-1]

    return run
