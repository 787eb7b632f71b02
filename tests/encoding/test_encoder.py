import numpy as np
import pyarrow as pa
import pytest

from tiercel.encoding.encoder import Encoder, Rule
from tiercel.encoding.vocabulary import Vocabulary
from tiercel.errors import InputError

RULES = {
    "item": Rule("categorical", "item"),
    "recent": Rule("multi_hot", "item", length=2, keep="last"),
    "../tags": Rule("multi_hot", "../tags", length=3),
    "price": Rule("standard", fill=4, mean=2, deviation=2),
    "count": Rule("log"),
    "age": Rule("quantiles", fill=30, boundaries=(20, 40)),
    "image": Rule("vector", length=2),
}


@pytest.fixture
def encoder(tmp_path):
    Encoder(RULES, {"item": Vocabulary(pa.array(["7", "007"])), "../tags": Vocabulary(pa.array(["a"]))}).save(tmp_path)
    return Encoder.load(tmp_path)


def test_a_loaded_encoder_encodes_every_kind(encoder):
    table = pa.table(
        {
            "item": ["007", None, "new"],
            "recent": [[1, 7, 9], None, [7]],
            "../tags": [["a", None, "b", "a"], [], None],
            "price": [0.0, None, np.inf],
            "count": [-(np.e - 1), None, np.e - 1],
            "age": [19.0, None, 40.0],
            "image": [[1.0, np.nan], None, [2.0, 3.0]],
            "other": [1, 2, 3],
        }
    )
    encoded = encoder.encode(table)
    assert {name: values.round(5).tolist() for name, values in encoded.items()} == {
        "item": [4, 1, 2],
        "recent": [[3, 2], [0, 0], [3, 0]],
        "../tags": [[3, 1, 2], [0, 0, 0], [0, 0, 0]],
        "price": [-1, 1, 1],
        "count": [-1, 0, 1],
        "age": [3, 4, 5],
        "image": [[1, 0], [0, 0], [2, 3]],
    }
    assert [values.dtype.name for values in encoded.values()] == [*["int32"] * 3, *["float32"] * 2, "int32", "float32"]
    assert encoder.unknown("item", encoded["item"]).tolist() == [False, False, True]
    assert encoder.rules == RULES


@pytest.mark.parametrize("rows", [0, 1])
def test_columns_of_nulls_alone(encoder, rows):
    encoded = encoder.encode(pa.table({name: pa.nulls(rows) for name in RULES}))
    assert encoded["item"].tolist() == [1] * rows
    assert encoded["recent"].shape == encoded["image"].shape == (rows, 2)
    assert encoded["price"].tolist() == [1] * rows


def test_a_vector_of_another_length_is_refused(encoder):
    with pytest.raises(InputError, match="image has 2 numbers in a row, but one row has 3"):
        encoder.encode(pa.table({"image": [[1.0, 2.0, 3.0]]}))
