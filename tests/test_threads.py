import threading

import pytest

from tiercel import threads


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 3)


def test_pieces_run_at_once_and_come_back_in_order():
    together = threading.Barrier(3, timeout=30)
    assert list(threads.in_threads(lambda n: (together.wait(), n * n)[1], range(9))) == [n * n for n in range(9)]


def test_a_piece_starts_no_threads_of_its_own():
    def outer(_):
        return set(threads.in_threads(lambda _: threading.get_ident(), range(5))) == {threading.get_ident()}

    assert list(threads.in_threads(outer, range(4))) == [True] * 4


def test_an_error_leaves_the_later_pieces_undone():
    begun = []
    with pytest.raises(ZeroDivisionError):
        list(threads.in_threads(lambda n: begun.append(n) or 1 / n, range(1000)))
    assert len(begun) <= 4
