"""Which rows of a file a bundle is judged on: the job's filters, applied as preprocessing applies them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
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
from tiercel.job.features import Owner
from tiercel.job.redaction import redact
from tiercel.progress import step
from tiercel.recommend.caller_columns import row_columns
from tiercel.recommend.files.batch import slices_of
from tiercel.recommend.files.inputs import open_input
from tiercel.values.columns import Column
from tiercel.values.parsing import id_text

Nums = dict[Owner, np.ndarray]


@dataclass(frozen=True)
class JudgedEvents:
    """A file of events, and what the filters made of it."""

    table: OpenTable
    kept: np.ndarray  # [rows]
    dropped: dict[str, int]  # by reason
    overlap: str | None  # says so, if the bundle has met some of these events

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


def select_judged_events(bundle: Bundle, path: str, scratch: Path) -> JudgedEvents:
    """The time is used where the file has it, spelt as in the job. Judging itself needs none."""
    features = {feature.name for feature in bundle.features}
    judging = {name: column for name, column in event_columns(bundle.job).items() if name not in features}
    if EventHasher(bundle.job).has_time:
        with suppress(InputError):
            return _select(bundle, path, judging, scratch)
    judging.pop(TIME, None)
    return _select(bundle, path, judging, scratch)


def _select(bundle: Bundle, path: str, judging: dict[str, Column], scratch: Path) -> JudgedEvents:
    def match(names: Sequence[str], where: str) -> dict[str, Column]:
        return row_columns(bundle, names, where) | judging

    table, names = open_input(bundle, path, match, scratch)
    job, hasher = bundle.job, EventHasher(bundle.job)
    timeless = job.model_copy(update={"events": job.events.model_copy(update={"time": None})})
    counts_events = job.events.drop_repeats or any(getattr(job, owner).min_events > 1 for owner in bundle.entities)
    numberings = {owner: Numbering(known) for owner, known in bundle.entities.items() if counts_events}
    needed = [name for name in names if name in judging or name in hasher.names]
    dropped: Counter[str] = Counter()
    masks, times, samples = [np.zeros(0, bool)], [np.zeros(0, np.int64)], []
    nums = {owner: [np.zeros(0, np.int64)] for owner in numberings}
    with step("Checking events", table.rows) as advance:
        for piece in table.pieces:
            rows, kept = piece.read(needed), np.ones(piece.rows, bool)
            for reason, passed in row_tests(timeless, {name: whole(rows[name]) for name in needed}):
                dropped[reason] += int((kept & ~passed).sum())
                kept &= passed
            masks.append(kept)
            samples.append(hasher.samples(rows, np.where(kept, 0, -1), table.rows))
            for owner, numbering in numberings.items():
                nums[owner].append(numbering.nums_of(id_text(rows[bundle.ids[owner].name]).filter(pa.array(kept))))
            if job.events.drop_repeats and TIME in needed:
                times.append(whole(rows[TIME]).fill_null(np.iinfo(np.int64).max).to_numpy()[kept])
            advance(piece.rows)
    kept = np.concatenate(masks)
    noun = f"the events in {Path(redact(path)).name}"
    met = overlap(bundle, joined_samples(samples), noun, int(kept.sum()), with_histories=True)
    if counts_events:
        all_nums = {owner: np.concatenate(parts) for owner, parts in nums.items()}
        # Newer events go on from the bundle's. A file that holds those too must not have them counted twice.
        kept[kept.copy()] = _passes_counts(bundle, all_nums, np.concatenate(times), met is None, dropped)
    return JudgedEvents(table, kept, dict(+dropped), met)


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
