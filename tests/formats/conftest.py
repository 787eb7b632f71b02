import numpy as np
import pyarrow as pa
import pytest

from tiercel.formats.tables.event_columns import event_columns, row_tests
from tiercel.formats.tables.headers import check_headers
from tiercel.formats.tables.opening import open_table
from tiercel.job.schema import Job, Table
from tiercel.values.columns import Column


@pytest.fixture
def opened(tmp_path_factory):
    """Opens a path with columns given as `{name: kind or Column}`, and the keys of a job's table."""

    def open_path(path, kinds, **options):
        columns = {name: kind if isinstance(kind, Column) else Column(name, kind) for name, kind in kinds.items()}
        return open_table(str(path), columns, Table(**options), tmp_path_factory.mktemp("scratch"))

    return open_path


@pytest.fixture
def read(opened):
    """The rows as tuples, with every id as text."""

    def as_text(value):
        return (
            [as_text(element) for element in value]
            if isinstance(value, list)
            else None
            if value is None
            else str(value)
        )

    def read_path(path, kinds, **options):
        rows = []
        for piece in opened(path, kinds, **options).pieces:
            table = piece.read()
            assert isinstance(table, pa.Table) and len(table) == piece.rows
            is_id = {name: column.kind.startswith("id") for name, column in piece.columns.items()}
            rows += [tuple(as_text(v) if is_id[name] else v for name, v in row.items()) for row in table.to_pylist()]
        return rows

    return read_path


@pytest.fixture
def write(tmp_path):
    def write_file(content, name="data.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def kept_events(tmp_path_factory):
    """The `shown` columns of the events that a job keeps, as tuples. It checks the job's files first."""

    def kept(events, shown=("user", "item"), item="item", **sections):
        events = {**events, "path": str(events["path"])}
        job = Job.model_validate(
            {"version": 1, "events": events, "users": {"id": "user"}, "items": {"id": item}} | sections
        )
        check_headers(job)
        rows = []
        for table in open_table(
            job.events.path, event_columns(job), job.events, tmp_path_factory.mktemp("s")
        ).batches():
            columns = {name: table[name].combine_chunks() for name in table.column_names}
            passed = np.all([passed for _, passed in row_tests(job, columns)], axis=0)
            rows += [tuple(row[name] for name in shown) for row in table.filter(passed).to_pylist()]
        return rows

    return kept
