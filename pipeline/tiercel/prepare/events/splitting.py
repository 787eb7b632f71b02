"""Giving each kept event its split. Events at one time stay together, so that none can see its own moment."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tiercel.encoding.hashing import hash_strings, mix
from tiercel.encoding.list_columns import whole
from tiercel.job.periods import start_of
from tiercel.job.schema import Job, Split
from tiercel.prepare.events.by_user import ByUser
from tiercel.prepare.events.event_index import DROPPED, TRAIN, VALID, Chunk, Columns, EventIndex
from tiercel.prepare.events.numbering import IdTable
from tiercel.prepare.events.user_block import UserBlock, changes
from tiercel.store.processed import ID

# Rounding user by user is kept while each split is this close: as a share of its own size, and of all events.
_CLOSE_TO_OWN_SIZE, _CLOSE_TO_ALL = 0.15, 0.03
_STEPS = 2**52
_EXACT_BELOW = 1_000  # events. Among so few, a random split goes by the rank of the draws, lest chance leave one empty.


class Shares(NamedTuple):
    """The held-out splits' sizes, where neither is a period."""

    valid: float
    test: float


def sort_times(index: EventIndex) -> None:
    """Write the column `sorted time`, which a split by time reads."""
    _sort(index, "time")


def assign_splits(job: Job, index: EventIndex, by_user: ByUser | None, id_tables: Mapping[str, IdTable]) -> None:
    """Write the column `split`. Events that came already split keep theirs."""
    split_by, sizes = job.split_by, job.split
    if sizes.by_calendar:
        _cut(index, "time", _calendar_cuts(sizes, index.whole("sorted time")))
        return
    shares = Shares(float(sizes.valid), float(sizes.test))
    if split_by == "time":
        _cut(index, "time", _time_cuts(shares, index.whole("sorted time")))
    elif split_by == "user_time" and by_user:
        _by_user_time(shares, index, by_user)
    elif split_by == "row_order":
        _by_row_order(shares, index)
    elif split_by == "random":
        _at_random(shares, index, by_user, id_tables, job.seed)


def _exact_cuts(shares: Shares, rows: int) -> tuple[int, int]:
    """Where validation and test start."""
    test_start = rows - round(rows * shares.test)
    return max(test_start - round(rows * shares.valid), 0), test_start


def _by_row_order(shares: Shares, index: EventIndex) -> None:
    cuts = _exact_cuts(shares, index.kept_rows)
    kept_before = np.concatenate([[0], np.cumsum(index.sizes.sum(1))])

    def assign(chunk: Chunk) -> Columns:
        splits = chunk["split"].copy()
        places = np.arange(kept_before[chunk.pieces.start], kept_before[chunk.pieces.stop])
        splits[splits != DROPPED] = np.searchsorted(cuts, places, side="right")
        return {"split": splits}

    index.update("Splitting", assign)


def _at_random(
    shares: Shares, index: EventIndex, by_user: ByUser | None, id_tables: Mapping[str, IdTable], seed: int
) -> None:
    """An event's split follows from a seeded hash of it, so that it keeps its split as the log grows.

    Without users, nothing tells an event from others like it but its place in the input.
    """
    if by_user:
        hashes = {name: hash_strings(whole(id_table.table[ID])) for name, id_table in id_tables.items()}
        by_user.update("Drawing the splits", lambda block: ({"draw": _draws(_event_hashes(block, hashes), seed)}, None))
    else:
        index.update("Drawing the splits", lambda chunk: {"draw": _draws(chunk["row"], seed)})
    if index.kept_rows < _EXACT_BELOW:
        _sort(index, "draw")
        _cut(index, "draw", _exact_cuts(shares, index.kept_rows))
    else:
        _assign(index, "draw", [round((1 - share) * _STEPS) - 1 for share in (shares.valid + shares.test, shares.test)])


def _event_hashes(block: UserBlock, id_hashes: Mapping[str, np.ndarray]) -> np.ndarray:
    """Of the user, the item and the time, and of how many events with those same three come before."""
    hashes = block.events["time"].view(np.uint64) if block.timed else np.zeros(len(block.events), np.uint64)
    for name, of_ids in id_hashes.items():
        hashes = mix(hashes ^ of_ids[block.events[name]])
    order, places = block.pairs.order, np.arange(len(hashes))
    earlier_alike = np.empty(len(hashes), np.uint64)
    earlier_alike[order] = places - np.maximum.accumulate(places * changes(hashes[order]))
    return hashes + earlier_alike


def _draws(keys: np.ndarray, seed: int) -> np.ndarray:
    """From 0 to under `_STEPS`."""
    return (mix(mix(keys), seed) % np.uint64(_STEPS)).astype(np.int64)


def _time_cuts(shares: Shares, times: np.ndarray) -> tuple[int, int]:
    """Each cut moves to the nearest change of time. If that takes half of validation's share, they move as a pair."""
    valid_start, test_start = _exact_cuts(shares, len(times))
    valid_rows = test_start - valid_start
    test_start = _nearest_gap(times, test_start) if shares.test else len(times)
    valid_start = _nearest_gap(times[:test_start], valid_start) if shares.valid else test_start
    if 2 * (test_start - valid_start) >= valid_rows:
        return valid_start, test_start
    return _best_cuts(shares, times) or (valid_start, test_start)


def _calendar_cuts(sizes: Split, times: np.ndarray) -> tuple[int, int]:
    """The test ends with the newest event, and validation where the test starts. One of the two may be a share."""
    cuts, end = [len(times)], int(times[-1]) + 1
    for size in (sizes.test, sizes.valid):
        cut = cuts[0]
        if isinstance(size, str):
            end = start_of(size, end)
            cut = min(cut, int(np.searchsorted(times, end)))
        elif size and cut:
            cut = _nearest_gap(times[:cut], cut - round(size * len(times)))
            end = int(times[cut]) if cut < len(times) else end
        cuts.insert(0, cut)
    return cuts[0], cuts[1]


def _by_user_time(shares: Shares, index: EventIndex, by_user: ByUser) -> None:
    """Each user gives the shares of their own events. Where too many cannot, the others make up for them."""
    by_user.update("Splitting", lambda block: ({"split": _rounded_by_user(shares, block)}, None))
    sizes = index.sizes.sum(0)
    asked = np.array([shares.valid, shares.test])
    missed_by = np.abs(sizes[VALID:] / sizes.sum() - asked)
    if (missed_by <= np.minimum(_CLOSE_TO_OWN_SIZE * asked, _CLOSE_TO_ALL)).all():
        return
    by_user.update("Evening out the splits", lambda block: ({"lateness": _lateness(block)}, None))
    _sort(index, "lateness")
    if cuts := _best_cuts(shares, index.whole("sorted lateness")):
        _cut(index, "lateness", cuts)


def _rounded_by_user(shares: Shares, block: UserBlock) -> np.ndarray:
    """Each user's counts are rounded up or down by a seeded draw, so that users with few events do their share."""
    events, draws = np.diff(block.bounds), block.draws()

    def start_of_last(share: float) -> np.ndarray:
        return (block.bounds[1:] - np.floor(events * share + draws).astype(np.int64))[block.user]

    # Tied events follow the one in their middle, except a user's first, which always train.
    middle = block.tie_start + (_tie_sizes(block) - 1) // 2
    split = (middle >= start_of_last(shares.valid + shares.test)).astype(np.int8)
    split += middle >= start_of_last(shares.test)
    return np.where(block.tie_start == block.bounds[block.user], TRAIN, split)


def _lateness(block: UserBlock) -> np.ndarray:
    """The share of its user's events that come before each event, in whole steps, and 0 for a user's first.

    Tied events share one value, drawn within the span that they cover, so a cut can fall between users who are alike.
    """
    earlier = block.tie_start - block.bounds[block.user]
    share = (earlier + block.draws()[block.user] * _tie_sizes(block)) / np.diff(block.bounds)[block.user]
    return np.where(earlier == 0, 0, share * _STEPS).astype(np.int64)


def _tie_sizes(block: UserBlock) -> np.ndarray:
    return np.bincount(block.tie_start)[block.tie_start]


def _best_cuts(shares: Shares, values: np.ndarray) -> tuple[int, int] | None:
    """The cuts of sorted values that come nearest to the shares, part no equal values and leave no split empty.

    The lowest value always trains. If too few rows are left, validation and test both shrink in proportion.
    """
    rows = len(values)
    spare = rows - int(np.searchsorted(values, values[0], side="right"))
    scale = min(rows, spare / (shares.valid + shares.test))
    valid_rows, test_rows = shares.valid * scale, shares.test * scale
    pairs = []
    for test_start in _gaps_around(values, round(rows - test_rows)) if shares.test else [rows]:
        earlier = values[:test_start]
        valid_starts = _gaps_around(earlier, round(test_start - valid_rows)) if shares.valid else [test_start]
        pairs += [(valid_start, test_start) for valid_start in valid_starts]

    def error(cuts: tuple[int, int]) -> float:
        return abs(cuts[1] - cuts[0] - valid_rows) + abs(rows - cuts[1] - test_rows)

    return min(pairs, key=error, default=None)


def _gaps_around(values: np.ndarray, wanted: int) -> list[int]:
    """The cuts on either side of `wanted`, within the sorted values, that have different values on their two sides."""
    at = values[np.clip(wanted, 0, len(values) - 1)]
    edges = int(np.searchsorted(values, at, side="left")), int(np.searchsorted(values, at, side="right"))
    return [edge for edge in edges if 0 < edge < len(values)]


def _nearest_gap(values: np.ndarray, wanted: int) -> int:
    """The end, if there is no gap."""
    return min(_gaps_around(values, wanted), key=lambda edge: abs(edge - wanted), default=len(values))


def _sort(index: EventIndex, column: str) -> None:
    def write() -> None:
        values = (index.chunk(number).kept()[column] for number in range(index.chunks))
        index.write_whole(f"sorted {column}", values, sort=True)

    index.scheduler.call(f"Sorting by {column}", write)


def _cut(index: EventIndex, column: str, cuts: tuple[int, int]) -> None:
    """`cuts` are the places in the sorted column at which validation and test start."""
    values = index.whole(f"sorted {column}")
    _assign(index, column, [values[cut - 1] if cut else values[0] - 1 for cut in cuts])


def _assign(index: EventIndex, column: str, last_values: list[int]) -> None:
    """`last_values` are the highest that train, and the highest that are not tested."""

    def assign(chunk: Chunk) -> Columns:
        return {"split": np.where(chunk["split"] == DROPPED, DROPPED, np.searchsorted(last_values, chunk[column]))}

    index.update("Splitting", assign)
