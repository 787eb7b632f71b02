import json
import random

import pandas as pd
import pytest

from tiercel.errors import InputError
from tiercel.formats.tables import unfolding
from tiercel.formats.tables.event_columns import TIME

random.seed(0)
LISTS = {f"u{user}": [f"i{n}" for n in random.sample(range(12), user % 5)] for user in range(30)}
FRAME = pd.DataFrame({"user": list(LISTS), "item": list(LISTS.values())})
EVENTS = list(FRAME.explode("item").dropna().itertuples(index=False, name=None))
SPELLINGS = {
    "JSON": (json.dumps, None),
    "Python": (repr, None),
    "PostgreSQL": (lambda items: "{" + ",".join(items) + "}", None),
    "bars": ("|".join, None),
    "spaces": (" ".join, " "),
    "commas": (", ".join, ","),
}


def save(frame, path):
    if path.suffix == ".parquet":
        frame.to_parquet(path, row_group_size=7)
    elif path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_csv(path, index=False)
    return path


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", *SPELLINGS])
def test_a_list_is_refused_as_an_id_and_unfolds_in_order(name, kept_events, tmp_path, monkeypatch):
    monkeypatch.setattr(unfolding, "PIECE_ROWS", 11)
    spell, separator = SPELLINGS.get(name, (list, None))
    path = save(FRAME.assign(item=FRAME.item.map(spell)), tmp_path / name)
    with pytest.raises(InputError, match=r"'item' holds lists.*events\.unfold"):
        kept_events({"path": path})
    assert kept_events({"path": path, "unfold": {"column": "item", "separator": separator}}) == EVENTS


def test_one_list_among_single_ids_is_refused(kept_events, write):
    with pytest.raises(InputError, match=r"line 5: '\[1, 2\]' .* is a list, not one id"):
        kept_events({"path": write('user,item\na,1\nb,2\nc,3\nd,"[1, 2]"\n')})


@pytest.mark.parametrize(
    "items",
    [
        ["[REC]", "[deleted]", "[Live], Vol. 2 [Remaster]"],
        [f"{a}|{b}" for a in range(5) for b in range(5)],
        ["The Matrix", "Up", "The Good, the Bad", "Matrix, The", "The Up Series", "Alien 3"],
    ],
)
def test_ids_that_only_look_like_lists_are_ids(items, kept_events, tmp_path):
    path = save(pd.DataFrame({"user": "u", "item": items}), tmp_path / "a.csv")
    assert kept_events({"path": path}) == [("u", item) for item in items]


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
@pytest.mark.parametrize(("unfold", "item"), [("cart", "cart.sku"), ("cart.sku", "cart.sku"), ("cart", "sku")])
def test_the_fields_of_a_list_of_structs_unfold_together(name, unfold, item, kept_events, tmp_path):
    carts = [[{"sku": "x", "n": 1}, {"sku": "y", "n": None}, {"sku": "z", "n": 3}], [], None, [{"sku": "x", "n": 4}]]
    path = save(pd.DataFrame({"user": list("abcd"), "cart": carts, "tags": [["p", "q"]] * 4}), tmp_path / name)
    events = {"path": path, "unfold": unfold, "numeric": ["cart.n"], "multi_hot": ["tags"]}
    rows = [("a", "x", 1), ("a", "y", None), ("a", "z", 3), ("d", "x", 4)]
    assert kept_events(events, ["user", item, "cart.n", "tags"], item) == [(*row, ["p", "q"]) for row in rows]


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "a.csv"])
def test_a_parallel_list_gives_each_event_its_time(name, kept_events, tmp_path):
    frame = pd.DataFrame({"user": ["a", "b"], "item": [["x", "y"], ["z"]], "at": [[5, 9], [7]]})
    events = {"path": save(frame, tmp_path / name), "unfold": "item", "time": "at"}
    assert kept_events(events, ["item", TIME]) == [("x", 5e6), ("y", 9e6), ("z", 7e6)]
    assert kept_events({**events, "time": "_position"}, ["item", TIME]) == [("x", 1e6), ("y", 2e6), ("z", 1e6)]


def test_lists_of_two_lengths_make_a_bad_row(kept_events, write):
    path = write('{"user": 1, "item": [1, 2], "at": [5, 6]}\n{"user": 2, "item": [3, 4], "at": [7]}\n')
    events = {"path": path, "unfold": "item", "time": "at"}
    with pytest.raises(InputError, match="line 2: the lists in 'at' and 'item' differ in length"):
        kept_events(events)
    assert kept_events({**events, "max_bad_rows": 1}) == [("1", "1"), ("1", "2")]


@pytest.mark.parametrize("name", ["spaces", "commas"])
def test_unfolding_without_the_separator_names_it(name, kept_events, tmp_path):
    path = save(FRAME.assign(item=FRAME.item.map(SPELLINGS[name][0])), tmp_path / "a.csv")
    with pytest.raises(InputError, match="separator"):
        kept_events({"path": path, "unfold": "item"})


def test_lists_that_are_declared_as_a_category_get_a_notice(kept_events, tmp_path, capsys):
    path = save(FRAME.assign(tags=FRAME.item.map(repr), item=1), tmp_path / "a.csv")
    assert len(kept_events({"path": path, "categorical": ["tags"]})) == len(FRAME)
    assert "has lists in 'tags'" in capsys.readouterr().err
