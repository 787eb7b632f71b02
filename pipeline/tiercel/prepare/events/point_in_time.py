"""Each event's aggregates and joined rows, and the state in which later rows look theirs up."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from tiercel.features.point_in_time import state
from tiercel.features.point_in_time.dated_rows import DatedRows
from tiercel.features.point_in_time.measures import Measures, latest_rows
from tiercel.features.point_in_time.recent_events import RECENT_FILE, digested_columns, digests_of, oldest_counted
from tiercel.features.point_in_time.totals import Totals
from tiercel.formats.tables.event_columns import TIME
from tiercel.formats.tables.lookups import context_keys, lookup_columns
from tiercel.job.aggregates import Grouping, all_windows
from tiercel.job.schema import Job
from tiercel.prepare.events.dealing import Dealer, block_size
from tiercel.prepare.events.event_index import DROPPED, KEPT, TEST, VALID, Chunk, Columns, EventIndex, Events
from tiercel.prepare.events.reading import EventPiece
from tiercel.prepare.executors.task_files import write_tables
from tiercel.prepare.parts.fragments import fragment_paths, join_fragments
from tiercel.store.processed import SPLITS

_Found = tuple[Counter[str], dict[str, pa.Table]]  # events that found a row, by table; and `Measures.descriptions`


def backfill(
    job: Job, pieces: list[EventPiece], index: EventIndex, tables: Mapping[str, DatedRows], automatic: bool, root: Path
) -> Counter[str]:
    """Write the index's columns, and the state under `root`. Returns how many events found a row in each table.

    The columns are `joined N` by the place in `tables`, `aggregate N` by that in `all_windows`, and `context N`.
    """
    measures = Measures(job, tables)
    measure = partial(_measure, measures, pieces, index)
    matched, descriptions = index.update_and_fold("Looking up keys", measure, _merged)
    befores = {state.AFTER_ALL: len(KEPT)} | ({SPLITS[n]: n for n in (VALID, TEST)} if job.retrieval else {})
    newest = {name: newest_before(index, split) for name, split in befores.items()}
    folder = root / state.FOLDER
    described = {owner: DatedRows(table) for owner, table in descriptions.items()}
    state.write_tables(folder, {**tables, **described}, newest, automatic)
    for number, grouping in enumerate(measures.groupings):
        by_key = _ByKey(index, job, number, grouping)
        fragments = {name: fragment_paths(index.folder, f"totals-{name}", len(by_key)) for name in befores}
        cuts = [(fragments[name], befores[name], newest[name]) for name in befores]
        by_key.update("Adding up windows", partial(_backfill_block, job, cuts))
        by_key.remove()
        for name, own in fragments.items():
            path = folder / state.TOTALS_FILE.format(name, number)
            index.scheduler.call("Writing totals", partial(join_fragments, own, path))
    # A bundle's log of each user's events has all that automatic aggregates read, and tells those events apart.
    if measures.groupings and not (automatic and job.users and job.items):
        _write_recent_events(job, pieces, index, newest[state.AFTER_ALL], folder / RECENT_FILE)
    return matched


def newest_before(index: EventIndex, split: int) -> int:
    """The time of the last event of the earlier splits, or 0 in a job without times."""
    if "time" not in index:
        return 0
    return int(
        index.fold("Finding the times", lambda chunk: chunk.kept(KEPT[:split])["time"].max(initial=-(2**62)), max)
    )


def _are_counted(events: Events) -> np.ndarray:
    """An event from before `events.window` is no row, but the first rows' windows reach back to it."""
    return (events["split"] != DROPPED) | events.get("too_old", False)


def _measure(measures: Measures, pieces: list[EventPiece], index: EventIndex, chunk: Chunk) -> tuple[Columns, _Found]:
    job, parts, found = measures.job, [], []
    names = [*measures.ids.values(), *(label.output for label in job.events.label), *lookup_columns(job, "events")]
    for number in range(len(pieces))[chunk.pieces]:
        events, rows = index.piece(number), pieces[number].read(names)
        times = events["time"] if "time" in events else np.zeros(1, np.int64)
        keys, counted = measures.keys(rows), _are_counted(events)
        places = measures.places(keys, times)
        columns = {f"joined {n}": places[name] for n, name in enumerate(measures.tables)}
        for grouping in range(len(measures.groupings)):
            key = measures.grouping_key(grouping, keys, places)
            assert key is not None
            columns[f"key {grouping}"] = key * counted
        amounts = measures.amounts(rows, places)
        columns |= {
            f"amount {n}": amounts[name] for n, name in enumerate(job.events.aggregates or ()) if name in amounts
        }
        columns |= {f"context {n}": keys[name] for n, name in enumerate(context_keys(job)) if job.ranks_candidates}
        parts.append(columns)
        kept = events["split"] != DROPPED
        matched = Counter({name: int((own[kept] >= 0).sum()) for name, own in places.items()})
        rows = rows.append_column(TIME, pa.array(times)) if "time" in events else rows
        found.append((matched, measures.descriptions(rows, kept)))
    return {name: np.concatenate([own[name] for own in parts]) for name in parts[0]}, _merged(found)


def _merged(parts: list[_Found]) -> _Found:
    descriptions = {owner: latest_rows([own[owner] for _, own in parts]) for owner in parts[0][1]}
    return sum((matched for matched, _ in parts), Counter()), descriptions


_Block = tuple[int, Totals, np.ndarray]  # its number, its events, and their splits


class _ByKey(Dealer[_Block]):
    """Blocks go by the keys' leading bits, so their totals end to end are in order."""

    def __init__(self, index: EventIndex, job: Job, number: int, grouping: Grouping) -> None:
        self._key, self._windows = f"key {number}", grouping.windows
        names = enumerate(job.events.aggregates or ())
        self._amounts = {
            name: f"amount {n}" for n, name in names if name in grouping.aggregates and f"amount {n}" in index
        }
        self._means = {f"aggregate {n}" for n, window in enumerate(all_windows(job)) if window.kind == "mean"}
        blocks = -(-index.rows // block_size(index.rows))
        super().__init__(index, blocks, [(self._key, "time", "split", *self._amounts.values())])

    def _blocks_of(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        keys = chunk[self._key]
        kept = np.flatnonzero(keys)
        blocks = (keys[kept] >> np.uint64(32)) * np.uint64(len(self)) >> np.uint64(32)
        return kept, blocks.astype(np.min_scalar_type(len(self)))

    def _block(self, number: int) -> tuple[_Block, slice]:
        records = {name: np.ascontiguousarray(own) for name, own in self._records(number).items()}
        amounts = {name: records[column] for name, column in self._amounts.items()}
        events = Totals.of_events(self._windows, records[self._key], records["time"], amounts)
        return (number, events, records["split"]), slice(None)

    def _blank(self, name: str) -> float:
        return np.nan if name in self._means else 0


def _backfill_block(job: Job, cuts: list[tuple[list[Path], int, int]], block: _Block) -> tuple[Columns, None]:
    number, events, splits = block
    for fragments, split, newest in cuts:
        write_tables(fragments[number], iter([events.compacted(newest, among=splits < split).as_table()]))
    (values, order), columns = events.backfill(), {}
    for position, window in enumerate(all_windows(job)):
        if window.feature in values:
            columns[f"aggregate {position}"] = own = np.empty(len(order), np.float32)
            with np.errstate(over="ignore"):  # A sum beyond float32 counts as missing, as any such number does.
                own[order] = values[window.feature]
    return columns, None


def _write_recent_events(job: Job, pieces: list[EventPiece], index: EventIndex, newest: int, path: Path) -> None:
    fragments, oldest = fragment_paths(index.folder, "recent", len(pieces)), oldest_counted(job, newest)

    def write(number: int) -> bool:
        events = index.piece(number)
        recent = _are_counted(events) & (events["time"] >= oldest)
        if recent.any():
            rows = pieces[number].read(digested_columns(job)).filter(pa.array(recent))
            write_tables(fragments[number], iter([digests_of(job, rows)]))
        return bool(recent.any())

    written = index.scheduler.map("Hashing recent events", write, range(len(pieces)))
    fragments = [fragment for fragment, has_rows in zip(fragments, written, strict=True) if has_rows]
    index.scheduler.call("Writing recent events", partial(join_fragments, fragments, path))
