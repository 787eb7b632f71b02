"""Which rows of a file a bundle is judged on: the job's filters, applied as preprocessing applies them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.bundle.entities import Entities
from tiercel.bundle.known_events import overlap
from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.evaluate.event_digests import EventHasher, joined_samples
from tiercel.formats.tables.event_columns import TIME, event_columns, row_tests
from tiercel.formats.tables.opening import OpenTable
from tiercel.formats.tables.outlier_rows import outlier_note
from tiercel.job.features import Owner
from tiercel.job.periods import moment_text
from tiercel.job.redaction import redact
from tiercel.job.schema import POSITION
from tiercel.progress import step
from tiercel.recommend.caller_columns import row_columns
from tiercel.recommend.files.batch import slices_of
from tiercel.recommend.files.feed_check import TRUST_FLAG, check_feed, evenly_spaced, known_times
from tiercel.recommend.files.inputs import for_any_format, open_events
from tiercel.values import time_outliers
from tiercel.values.columns import Column, find_name
from tiercel.values.parsing import id_text

_NO_TIME = np.iinfo(np.int64).max
Nums = dict[Owner, np.ndarray]
# With fewer cases, even one system's winning every time is no evidence at the 95% level.
FEWEST_CASES = 6


@dataclass(frozen=True)
class JudgedEvents:
    """A file of events, and what the filters made of it."""

    table: OpenTable
    kept: np.ndarray  # [rows]
    dropped: dict[str, int]  # by reason
    overlap: str | None  # says so, if the bundle has met some of these events
    warnings: list[str]

    def kept_rows(self) -> Iterator[pa.Table]:
        """The rows that passed the filters, in slices of bounded size."""
        start = 0
        with step("Reading events", self.table.rows) as advance:
            for rows in slices_of(self.table):
                kept = self.kept[start : start + rows.num_rows]
                start += rows.num_rows
                if kept.any():
                    yield rows.filter(pa.array(kept))
                advance(rows.num_rows)


class Numbering:
    """Known ids keep their nums, and new ones are numbered after them."""

    def __init__(self, known: Entities) -> None:
        self._known = known
        self.new: dict[str, int] = {}

    def nums_of(self, ids: pa.Array) -> np.ndarray:
        """[ids] int64, for ids as text."""
        nums = self._known.nums_of(ids).astype(np.int64)
        new_ids = ids.filter(pa.array(nums < 0)).to_pylist()
        nums[nums < 0] = [len(self._known) + self.new.setdefault(new_id, len(self.new)) for new_id in new_ids]
        return nums


def select_judged_events(bundle: Bundle, path: str, scratch: Path, trusted: bool = False) -> JudgedEvents:
    """Raises InputError for a broken feed, unless it is `trusted`. The time is used where the file has it."""
    features, time = {own.name for own in bundle.features if own.role != "position"}, bundle.job.events.time
    judging = {name: column for name, column in event_columns(bundle.job).items() if name not in features}
    time_column = judging.pop(TIME, None)

    def match(names: Sequence[str], where: str) -> dict[str, Column]:
        has_time = time and time.column != POSITION and find_name(time.column, names, where)
        return row_columns(bundle, names, where) | judging | ({TIME: time_column} if has_time and time_column else {})

    table, names = open_events(bundle, path, match, scratch)
    job, hasher = bundle.job, EventHasher(bundle.job)
    timeless = job.model_copy(update={"events": job.events.model_copy(update={"time": None})})
    counts_events = job.events.drop_repeats or any(getattr(job, owner).min_events > 1 for owner in bundle.entities)
    numberings = {owner: Numbering(known) for owner, known in bundle.entities.items() if counts_events}
    dropped: Counter[str] = Counter()
    masks, times, samples, checked = [np.zeros(0, bool)], [np.zeros(0, np.int64)], [], []
    nums = {owner: [np.zeros(0, np.int64)] for owner in numberings}
    with step("Checking events", table.rows) as advance:
        for piece in table.pieces:
            rows, kept = piece.read(names), np.ones(piece.rows, bool)
            checked.append(evenly_spaced(rows, table.rows))
            for reason, passed in row_tests(timeless, {name: whole(rows[name]) for name in names}):
                dropped[reason] += int((kept & ~passed).sum())
                kept &= passed
            masks.append(kept)
            samples.append(hasher.samples(rows, np.where(kept, 0, -1), table.rows))
            for owner, numbering in numberings.items():
                nums[owner].append(numbering.nums_of(id_text(rows[bundle.ids[owner].name]).filter(pa.array(kept))))
            if TIME in names:
                times.append(whole(rows[TIME]).fill_null(_NO_TIME).to_numpy()[kept])
            advance(piece.rows)
    if checked and not trusted:
        check_feed(bundle, pa.concat_tables(checked), redact(path))
    kept = np.concatenate(masks)
    noun = f"the events in {Path(redact(path)).name}"
    met = overlap(bundle, joined_samples(samples), noun)
    all_nums, all_times = {owner: np.concatenate(parts) for owner, parts in nums.items()}, np.concatenate(times)
    far_off, warnings = _far_off(bundle, path, all_times) if not trusted else (np.zeros(0, bool), [])
    if far_off.any():
        dropped[time_outliers.REASON] = int(far_off.sum())
        kept[kept.copy()] = ~far_off
        all_nums, all_times = {owner: own[~far_off] for owner, own in all_nums.items()}, all_times[~far_off]
    if counts_events:
        # Newer events go on from the bundle's. A file that holds those too must not have them counted twice.
        kept[kept.copy()] = _passes_counts(bundle, all_nums, all_times, met is None, dropped)
    return JudgedEvents(table, kept, dict(+dropped), met, warnings)


def _far_off(bundle: Bundle, path: str, times: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Which of the times are isolated far from the others, and a warning that names their rows."""
    job, has_time = bundle.job, times != _NO_TIME
    if not (job.events.drops_time_outliers and has_time.any()):
        return np.zeros(0, bool), []
    usual = time_outliers.usual_range(time_outliers.events_by_hour(times[has_time]), known_times(bundle))
    if not (far_off := usual.lacks(times) & has_time).any():
        return far_off, []
    job = job.model_copy(update={"events": for_any_format(job.events)})
    try:
        return far_off, [outlier_note(job, [path], usual, int(far_off.sum()))]
    except InputError:  # The file is not laid out as the job's own are.
        return far_off, [
            f"{far_off.sum():,} events are set aside for a time outside {' to '.join(map(moment_text, usual))}."
        ]


def too_few(count: int, cases: str) -> list[str]:
    """The obstacle to a verdict, if so many users or rows are one."""
    return [f"It has too few {cases}: {count:,}, where {FEWEST_CASES} are needed."] if count < FEWEST_CASES else []


def refuse_unless_trusted(path: str, obstacles: Sequence[str], trusted: bool) -> None:
    """`obstacles` are sentences on why the file can give no verdict."""
    if obstacles and not trusted:
        raise InputError(
            f"{redact(path)} can give no verdict. {' '.join(dict.fromkeys(obstacles))} "
            f"Give other events, or pass {TRUST_FLAG} to see the figures all the same."
        )


def _passes_counts(bundle: Bundle, nums: Nums, times: np.ndarray, goes_on: bool, dropped: Counter[str]) -> np.ndarray:
    """[events]: which pass `drop_repeats` and `min_events`. The others are added to `dropped`."""
    kept = np.ones(len(next(iter(nums.values()))), bool)
    if bundle.job.events.drop_repeats:
        pairs = nums["users"] << 32 | nums["items"]
        order = np.argsort(times, kind="stable") if len(times) else np.arange(len(pairs))
        kept[:] = False
        kept[order[np.unique(pairs[order], return_index=True)[1]]] = True
        if goes_on:
            users = np.unique(nums["users"][nums["users"] < len(bundle.entities["users"])])
            rows, seen = bundle.entities["users"].seen(users)
            kept &= ~np.isin(pairs, users[rows] << 32 | seen)
        dropped["repeat of an earlier event"] += int((~kept).sum())
    exempt = {owner: np.isin(nums[owner], _with_events(bundle, owner) if goes_on else []) for owner in nums}
    # Dropping an item's events can take a user under the minimum, and the other way round.
    while True:
        before = dropped.total()
        for owner, own in nums.items():
            least = getattr(bundle.job, owner).min_events
            rare = kept & ~exempt[owner] & (np.bincount(own, kept)[own] < least)
            dropped[f"{owner.removesuffix('s')} with fewer than {least} events"] += int(rare.sum())
            kept &= ~rare
        if dropped.total() == before:
            return kept


def _with_events(bundle: Bundle, owner: Owner) -> np.ndarray:
    """The nums of those who reached `min_events` in the job's own events. A table may list others too."""
    if len(bundle.entities) == 1:
        return np.arange(len(bundle.entities[owner]))
    users = bundle.entities["users"]
    return np.flatnonzero(users.activity()) if owner == "users" else users.items_seen_by_any()
