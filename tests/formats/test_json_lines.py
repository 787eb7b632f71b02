import gzip

import pytest

from tiercel.errors import InputError

LINES = """\
{"user": {"id": 7}, "item": 36028797018963969, "liked": true, "tags": ["a", 1]}

{"item": "007", "user": {"id": 7.0, "age": 30}, "liked": "no", "tags": "b|c"}
{"user": null, "item": "NA", "tags": []}
"""


@pytest.mark.parametrize("content", [LINES, gzip.compress(LINES.encode()), LINES.encode("utf-16")], ids=range(3))
def test_absent_keys_nested_fields_and_mixed_types(content, read, write):
    kinds = {"user.id": "id", "user.age": "number", "item": "id", "liked": "flag", "tags": "id_list"}
    assert read(write(content), kinds) == [
        ("7", None, "36028797018963969", 1, ["a", "1"]),
        ("7", 30, "007", 0, ["b", "c"]),
        (None, None, "NA", None, []),
    ]


def test_a_key_that_first_appears_late_is_found(read, write):
    path = write(f'{{"a": "{"x" * 1000}"}}\n' * 5000 + '{"b": 2}\n')
    assert read(path, {"b": "number"})[-2:] == [(None,), (2,)]
    with pytest.raises(InputError, match="no column 'c'; it has 'a', 'b'"):
        read(path, {"c": "number"})


@pytest.mark.parametrize("line", ['{"a": 1', "[1]", '{"a": "\\ud800"}', '{"a":' * 100_000, '{"a": "x"}'], ids=range(5))
def test_a_malformed_line_is_named_or_set_aside(line, read, write):
    path = write(f'{{"a": 1}}\n\n{line}\n{{"a": 2}}\n')
    with pytest.raises(InputError, match=r"data\.txt, line 3: "):
        read(path, {"a": "number"})
    assert read(path, {"a": "number"}, max_bad_rows=1) == [(1,), (2,)]


@pytest.mark.parametrize("content", ['[{"a": 1}]', '[\n  {\n    "a": 1\n  }\n]\n'])
def test_an_array_is_refused_with_the_way_to_convert_it(content, read, write):
    with pytest.raises(InputError, match="one object a line"):
        read(write(content), {"a": "number"})
