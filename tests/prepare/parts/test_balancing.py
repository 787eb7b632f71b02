from hypothesis import given, settings
from hypothesis import strategies as st

from tiercel.prepare.parts.balancing import plan_parts


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 20), max_size=8), st.integers(1, 12))
def test_parts_are_even_and_hold_every_row_once_in_order(pieces, count):
    parts = [[(s.piece, row) for s in spans for row in range(s.start, s.stop)] for spans in plan_parts(pieces, count)]
    assert len(parts) == count
    assert max(map(len, parts)) - min(map(len, parts)) <= 1
    assert [row for part in parts for row in part] == [(n, row) for n, size in enumerate(pieces) for row in range(size)]
