from collections import Counter

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from tiercel.encoding import counting
from tiercel.encoding import vocabulary as module
from tiercel.encoding.counting import Counts
from tiercel.encoding.hashing import mix
from tiercel.encoding.vocabulary import Vocabulary

ids = st.lists(st.none() | st.text("ab\0é", max_size=20), max_size=30)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(ids, ids, ids, st.booleans())
def test_codes_match_a_python_dictionary(first, second, later, as_dictionary):
    def column(values):
        array = pa.array(["cut off", *values], pa.string())
        return (array.dictionary_encode() if as_dictionary else array)[1:]

    vocabulary = Vocabulary(Counts.merge([Counts.of(column(first)), Counts.of(column(second))]).commonest())
    counts = Counter(value for value in first + second if value is not None)
    codes = {value: code for code, value in enumerate(sorted(counts, key=lambda v: (-counts[v], v)), 3)}
    asked = first + later
    assert vocabulary.encode(column(asked)).tolist() == [1 if v is None else codes.get(v, 2) for v in asked]


def test_ids_that_share_a_hash_are_counted_apart(monkeypatch):
    monkeypatch.setattr(counting, "hash_strings", lambda texts: np.zeros(len(texts), np.uint64))
    merged = Counts.merge([Counts.of(pa.array(["a", "b", "a"])), Counts.of(pa.array(["c", "b"]))])
    assert dict(zip(merged.texts.to_pylist(), merged.counts, strict=True)) == {"a": 2, "b": 2, "c": 1}


def test_mixing_gives_splitmix64s_first_number_all_along_a_long_array():
    assert set(mix(np.zeros((40_000, 2), np.int64).T).ravel().tolist()) == {0xE220A8397B1DCDAF}


def test_buckets_are_even_and_the_same_for_any_type_of_id():
    vocabulary = Vocabulary(pa.array([], pa.string()), buckets=10)
    numbers = pa.array(np.arange(10_000) + 2**55)
    codes = vocabulary.encode(numbers)
    assert codes.tolist() == vocabulary.encode(numbers.cast(pa.string())).tolist()
    assert np.abs(np.bincount(codes)[2:] - 1000).max() < 120


def test_buckets_never_change_since_bundles_rely_on_them():
    codes = Vocabulary(pa.array([], pa.string()), buckets=1000).encode(pa.array(["", "7", "longer than a word"]))
    assert codes.tolist() == [57, 784, 612]


def test_ids_with_one_hash_stay_apart(monkeypatch):
    monkeypatch.setattr(module, "hash_strings", lambda texts: np.zeros(len(texts), np.uint64))
    assert Vocabulary(pa.array(["a", "b"])).encode(pa.array(["b", "c", "a"])).tolist() == [4, 2, 3]
    assert Vocabulary(pa.array(["a"])).encode(pa.array(["b", "a"])).tolist() == [2, 3]


def test_a_stored_id_is_found_in_either_unicode_form():
    vocabulary = Vocabulary(pa.array(["e\u0301", "u\u0308", "\u00fc"]))
    assert vocabulary.positions(pa.array(["\u00e9", "e\u0301", "\u00fc", "e"])).tolist() == [0, 0, 2, -1]
