import numpy as np
import pytest

from tiercel.loader.schedule import Schedule


def rows_by_rank(block_rows, schedule, ranks, seed):
    """Each rank's row numbers and batch sizes."""
    firsts = np.r_[0, np.cumsum(block_rows)]
    shares = []
    for rank in range(ranks):
        windows = schedule.windows(rank, np.random.default_rng(seed))
        for window in windows:
            assert sum(span.stop - span.start for span in window.spans) == sum(window.batch_sizes)
        rows = [firsts[s.block] + row for window in windows for s in window.spans for row in range(s.start, s.stop)]
        shares.append((rows, [size for window in windows for size in window.batch_sizes]))
    return shares


@pytest.mark.parametrize("seed", range(20))
def test_any_rows_parts_ranks_and_batch_give_equal_steps_and_every_row_once(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        block_rows = rng.integers(0, rng.choice([3, 40, 400]), rng.integers(1, 9)).tolist()
        ranks, drop_last = int(rng.integers(1, 13)), bool(rng.integers(2))
        batch, total = ranks + int(rng.integers(0, 70)), sum(block_rows)
        schedule = Schedule(block_rows, batch, int(rng.integers(1, 300)), ranks, drop_last)
        shares = rows_by_rank(block_rows, schedule, ranks, seed)
        rows = [row for own, _ in shares for row in own]
        sizes = np.array([own for _, own in shares]).reshape(ranks, -1)

        assert sizes.shape[1] == schedule.steps
        assert len(rows) == len(set(rows)) == (total - total % batch if drop_last else total)
        assert set(rows) <= set(range(total))
        assert (sizes.sum(axis=0)[:-1] == batch).all()
        assert (np.ptp(sizes, axis=0) <= 1).all()
        assert total < ranks or (sizes > 0).all()


@pytest.mark.parametrize(
    ("block_rows", "ranks", "batch"),
    [([5300, 5300, 4700, 5300], 4, 400), ([256, 64], 2, 32), ([64] * 4, 3, 48), ([64], 2, 16)],
    ids=["53-53-47-53", "256-and-64", "4-parts-3-ranks", "1-part-2-ranks"],
)
def test_layouts_that_hang_stock_merlin_give_every_rank_the_same_steps(block_rows, ranks, batch):
    shares = rows_by_rank(block_rows, Schedule(block_rows, batch, 1 << 19, ranks), ranks, 0)
    assert {len(sizes) for _, sizes in shares} == {-(-sum(block_rows) // batch)}


def test_a_rank_reads_about_its_share_of_the_blocks():
    windows = Schedule([1000] * 64, 100, 16_000, ranks=4).windows(1, np.random.default_rng(0))
    assert len({span.block for window in windows for span in window.spans}) == 16


def test_the_rows_left_over_differ_by_epoch():
    schedule = Schedule([1010], 1000, 1 << 19, drop_last=True)
    left = [frozenset(range(1010)) - set(rows_by_rank([1010], schedule, 1, epoch)[0][0]) for epoch in range(5)]
    assert len(set(left)) == 5
