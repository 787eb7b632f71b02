"""ORC, Avro and Arrow, beside the same rows in Parquet."""

import datetime
import decimal

import fastavro
import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from tiercel.errors import InputError
from tiercel.formats.sql.results import query_results

MOMENT = datetime.datetime(2024, 1, 31, 8, tzinfo=datetime.timezone.utc)
ROWS = [
    {
        "id": f"{n:03}",
        "time": MOMENT,
        "price": decimal.Decimal("1.10"),
        "tags": ["a"] * n,
        "page": {"slot": n} if n else None,
    }
    for n in range(3)
]
FIELDS = {
    "id": ["null", "string", "long"],
    "time": {"type": "long", "logicalType": "timestamp-millis"},
    "price": {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2},
    "tags": {"type": "array", "items": "string"},
    "page": ["null", {"type": "record", "name": "Page", "fields": [{"name": "slot", "type": "int"}]}],
}
KINDS = {"id": "id", "time": "time", "price": "number", "tags": "id_list", "page.slot": "number"}


def write_avro(table, path):
    schema = {
        "type": "record",
        "name": "Event",
        "fields": [{"name": name, "type": own} for name, own in FIELDS.items()],
    }
    with open(path, "wb") as file:  # noqa: PTH123
        fastavro.writer(file, schema, table.to_pylist(), codec="snappy")


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 2)


@pytest.mark.parametrize("writer", [pyarrow.orc.write_table, write_avro, pyarrow.feather.write_feather, write_stream])
def test_each_gives_what_parquet_gives_and_is_refused_if_cut_short(writer, read, tmp_path):
    pq.write_table(table := pa.Table.from_pylist(ROWS), tmp_path / "reference")
    writer(table, str(path := tmp_path / "events"))
    assert read(path, KINDS) == read(tmp_path / "reference", KINDS)
    with query_results():
        assert read(path, {"n": "id"}, query="SELECT page.slot + len(tags) AS n FROM events") == [
            (None,),
            ("2",),
            ("4",),
        ]
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="events cannot be read"):
        read(path, KINDS)


@pytest.mark.parametrize(
    ("text", "name"), [("-1 4:1 104:1 187:0.53\n", "libfm"), ("0 1:4:1 2:104:1 4:187:0.53\n", "libffm")]
)
def test_a_factorisation_machines_input_is_refused_by_name(text, name, read, write):
    with pytest.raises(InputError, match=f"is in {name}'s"):
        read(write(text * 2000), {"c1": "id"})
    assert read(write("7\t10:30:00\t11:45:00\n"), {"a": "id"}, csv={"columns": ["a", "b", "c"]}) == [("7",)]
