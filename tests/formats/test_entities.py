import pytest

from tiercel.errors import InputError
from tiercel.formats.tables import conversion
from tiercel.formats.tables.entities import read_entities
from tiercel.job.schema import Items
from tiercel.values.columns import Column

PROPERTIES = """\
id,shop,property,value
1,s,brand,acme
2,t,Brand,007
1,s,price,2.5
1,s,tag,"red, dark"
,s,brand,none
3,t,unused,x
1,s,tag,new
1,s,brand,acme
2,t,tag,new
2,t,price,
1,s,tag,new
"""


@pytest.fixture
def entities(write, tmp_path, monkeypatch):
    monkeypatch.setattr(conversion, "PIECE_ROWS", 3)

    def read(text, kinds, **long):
        columns = {name: kind if isinstance(kind, Column) else Column(name, kind) for name, kind in kinds.items()}
        table, _, _ = read_entities(str(write(text)), columns, Items(id="id", long=long or None), tmp_path)
        return [tuple(row.values()) for row in table.to_pylist()]

    return read


def test_properties_become_columns(entities):
    kinds = {"brand": "id", "shop": "id", "price": "number", "tag": "id_list"}
    assert entities(PROPERTIES, kinds, key="property", value="value") == [
        ("1", "acme", "s", 2.5, ["red, dark", "new"]),
        ("2", "007", "t", None, ["new"]),
        ("3", None, "t", None, []),
    ]


def test_repeated_rows_become_one_list(entities):
    text = "id,tag,title\n1,b|c,Up\n2,,Heat\n1,a,Up\n"
    assert entities(text, {"tag": "id_list", "title": "text"}, value="tag") == [
        ("1", ["b|c", "a"], "Up"),
        ("2", [], "Heat"),
    ]
    assert entities(text, {"tag": Column("tag", "id_list", "|")}, value="tag")[0] == ("1", ["b", "c", "a"])
    assert entities("id,x\n1,0.5\n2,1\n1,0.5\n2,2\n", {"x": "vector"}, value="x") == [("1", [0.5, 0.5]), ("2", [1, 2])]


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        ({"tag": "id"}, "conflicting rows for the id '1': 'tag' .*multi_hot"),
        ({"brnad": "id"}, "no column or property 'brnad'.*Did you mean 'brand'"),
        ({"brand": "number"}, "id '1': 'acme' in the column 'brand' is not a number"),
    ],
)
def test_a_property_that_does_not_fit_is_named(kinds, message, entities):
    with pytest.raises(InputError, match=message):
        entities(PROPERTIES, kinds, key="property", value="value")


def test_a_long_table_that_is_not_declared_names_the_key(entities):
    with pytest.raises(InputError, match=r"conflicting rows.*or `long`"):
        entities(PROPERTIES, {"value": "id"})
