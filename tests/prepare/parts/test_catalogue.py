"""Which items may be listed, and which pass a rule."""

import pyarrow.parquet as pq
import pytest

from tiercel.bundle.attributes import Attributes
from tiercel.errors import InputError
from tiercel.job.loading import load_job
from tiercel.job.schema import Condition

JOB = {"users": {"id": "user"}, "split": {"valid": 0, "test": 0}, "retrieval": {}}


@pytest.fixture
def catalogue(write_job, run_job):
    """The ids of the items in the order of their nums, and their attributes."""

    def prepare(in_events, table, **keys):
        job = JOB | {"items": {"id": "item", "path": "items", **keys}}
        path = write_job(job, events={"user": [1] * len(in_events), "item": list(in_events)}, items=table)
        output = run_job(path)
        ids = pq.read_table(output.items)["_id"].to_numpy()
        stored = pq.read_table(output.attributes) if output.attributes.exists() else None
        assert output.manifest()["rows"]["train"] == len(in_events)
        return ids, Attributes(stored, len(ids), load_job(path).items)

    return prepare


def test_only_the_items_of_the_table_are_available_unless_it_is_partial(catalogue):
    table = {"item": list("abc"), "stock": [1, 0, 1]}
    ids, attributes = catalogue("aabx", table)
    assert list(ids[attributes.available]) == list("abc")
    ids, attributes = catalogue("aabx", table, available={"column": "stock", "none_of": 0})
    assert list(ids[attributes.available]) == list("ac")
    assert catalogue("aabx", table, partial=True)[1].available is None


def test_a_table_without_most_events_items_is_refused_until_the_job_says_what_it_is(catalogue):
    with pytest.raises(InputError, match=r"lacks the items of 75% .*'x'.*`items.partial: true`"):
        catalogue("axxy", {"item": list("ab")})
    ids, attributes = catalogue("axxy", {"item": list("ab")}, partial=False)
    assert list(ids[attributes.available]) == list("ab")


def test_a_rule_tests_each_element_however_the_list_is_stored(catalogue):
    stores = [["north"], ["north", "south"], ["south", 'e"\\é'], []]
    table = {
        "item": list("abcd"),
        "list": stores,
        "json": ['["north"]', '["north", "south"]', '["south", "e\\"\\\\e\u0301"]', "[]"],
        **{f"by {mark}": [mark.join(own) for own in stores] for mark in ("|", ";", ", ")},
        "sizes": ["36|38", "40", "38|44", None],
        "price": ["12,5", "5,12", "5", "12"],
    }
    ids, attributes = catalogue("abcd", table, attributes=[name.strip() for name in table][1:])

    def passing(column, **test):
        return "".join(ids[attributes.passing([Condition(column=column, **test)])])

    for column in ("list", "json", "by |", "by ;", "by ,"):
        assert passing(column, one_of=["south"]) == "bc"
        assert passing(column, none_of=["north"]) == "cd"
        assert passing(column, one_of=['e"\\é']) == "c"
        assert attributes.column(column).by_item[3] == []
    assert passing("by |", one_of=["north|south"]) == "b"
    assert passing("sizes", at_least=39, at_most=42) == "b"
    assert passing("sizes", one_of=[38.0, 7, "x"]) == "ac"
    assert passing("price", below=6) == "bc"
