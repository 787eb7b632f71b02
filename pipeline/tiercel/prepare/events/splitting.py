"""Giving each kept event its split. Events at one time stay together, so that none can see its own moment."""

import numpy as np

from tiercel.encoding.hashing import mix
from tiercel.job.schema import Job, Split
from tiercel.prepare.events.by_user import Block, ByUser
from tiercel.prepare.events.event_index import TEST, TRAIN, VALID, Ledger
from tiercel.store.processed import PERIODS


def sort_times(ledger: Ledger) -> None:
    """Sorted in place on disk."""
    ledger.create("sorted_time", 0)
    for rows in ledger.kept():
        ledger.append("sorted_time", ledger["time"][rows])
    ledger["sorted_time"].sort()


def period_ends(ledger: Ledger) -> np.ndarray:
    """The last time of each period but the final one. A period holds an equal share of the events."""
    times = ledger["sorted_time"]
    return times[-(-np.arange(1, PERIODS) * len(times) // PERIODS) - 1]


def assign_splits(job: Job, ledger: Ledger, by_user: ByUser | None) -> None:
    if job.split_by == "time":
        _by_time(job.split, ledger)
    elif job.split_by == "user_time" and by_user:
        for block in by_user.blocks("Splitting"):
            ledger["split"][block.rows] = _by_user_time(job.split, block, job.seed)
    elif job.split_by == "row_order":
        cuts, done = _cuts(job.split, sum(map(len, ledger.kept()))), 0
        for rows in ledger.kept():
            ledger["split"][rows] = np.searchsorted(cuts, done + np.arange(len(rows)), side="right")
            done += len(rows)
    elif job.split_by == "random":
        _at_random(job.split, ledger, job.seed)


def _cuts(shares: Split, rows: int) -> tuple[int, int]:
    """Where validation and test start."""
    test_start = rows - round(rows * shares.test)
    return max(test_start - round(rows * shares.valid), 0), test_start


def _at_random(shares: Split, ledger: Ledger, seed: int) -> None:
    """Each chunk draws without replacement from what is left, so the totals are exact."""
    random = np.random.default_rng(seed)
    total = sum(map(len, ledger.kept()))
    left = np.diff([0, *_cuts(shares, total), total])
    for rows in ledger.kept():
        sizes = np.diff(np.cumsum(left) * len(rows) // max(left.sum(), 1), prepend=0)
        ledger["split"][rows] = random.permutation(np.repeat(np.array([TRAIN, VALID, TEST], np.int8), sizes))
        left -= sizes


def _by_time(shares: Split, ledger: Ledger) -> None:
    times = ledger["sorted_time"]
    valid_start, test_start = _cuts(shares, len(times))
    test_start = _nearest_gap(times, test_start) if shares.test else len(times)
    valid_start = _nearest_gap(times[:test_start], valid_start) if shares.valid else test_start
    last_times = times[[valid_start - 1, test_start - 1]]
    for rows in ledger.kept():
        ledger["split"][rows] = np.searchsorted(last_times, ledger["time"][rows])


def _nearest_gap(times: np.ndarray, wanted: int) -> int:
    """The cut nearest to `wanted` that has different times on its two sides; the end, if there is none."""
    at = times[min(wanted, len(times) - 1)]
    edges = int(np.searchsorted(times, at, side="left")), int(np.searchsorted(times, at, side="right"))
    return min((edge for edge in edges if 0 < edge < len(times)), key=lambda e: abs(e - wanted), default=len(times))


def _by_user_time(shares: Split, block: Block, seed: int) -> np.ndarray:
    """Each user's counts are rounded up or down by a seeded draw, so that users with few events do their share."""
    events = np.diff(block.bounds)
    draw = (mix(block.first_user + np.arange(block.users), seed) >> np.uint64(44)) / 2**20
    valid_start, test_start = (
        (block.bounds[1:] - np.floor(events * share + draw).astype(np.int64))[block.user]
        for share in (shares.valid + shares.test, shares.test)
    )
    # Tied events follow the one in their middle, except a user's first, which always train.
    middle = block.tie_start + (np.bincount(block.tie_start)[block.tie_start] - 1) // 2
    split = (middle >= valid_start).astype(np.int8) + (middle >= test_start)
    return np.where(block.tie_start == block.bounds[block.user], TRAIN, split)
