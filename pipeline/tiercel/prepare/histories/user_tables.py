"""The pass over each user's events, which records histories and writes `users.parquet` and the queries."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiercel.encoding.encoder import Encoder
from tiercel.encoding.list_columns import as_column, as_lists
from tiercel.prepare.events.by_user import ByUser, UserBlock
from tiercel.prepare.events.event_index import TEST, TRAIN, VALID, EventIndex
from tiercel.prepare.events.rows import EventRows, as_ids
from tiercel.prepare.events.sessions import with_known_starts
from tiercel.prepare.histories import history, recent_labels
from tiercel.prepare.histories.profiles import NO_ROW, Profiles, chosen_rows, event_feature_names, gather_profiles
from tiercel.prepare.parts.balancing import open_writer
from tiercel.store.processed import SEEN, SPLITS, TRUTH, USER_NUM, Processed
from tiercel.store.timelines import EVENT_ITEMS, EVENT_SPLITS, EVENT_TIMES, EVENT_WEIGHTS

GROUP_USERS = 16_384


def write_users(rows: EventRows, by_user: ByUser, encoder: Encoder, view: Processed) -> int:
    """Record the histories, and write the users and the queries. Returns how many histories were cut short."""
    asked = [split for split in (VALID, TEST) if rows.job.retrieval and any(rows.sizes(split))]
    splits = {"users": None, **{SPLITS[split]: split for split in asked}}
    profiles = gather_profiles(rows, encoder, "users", _describing_rows(rows, splits))
    index, truncated = rows.index, 0
    if rows.history:
        history.start_histories(index)
    if rows.recent_labels:
        recent_labels.start_recent_labels(index)
    index.create("repeat")
    is_weighted = "weight" in index
    if is_weighted:
        index.create("pair_weight")
    with ExitStack() as stack:
        files = [
            stack.enter_context(_UserFile(view.users if at is None else view.queries(key), at, profiles[key], rows))
            for key, at in splits.items()
        ]
        for block in by_user.blocks("Following users"):
            if rows.history:
                length = encoder.rules[rows.history.name].length
                truncated += history.record_histories(index, block, length, ordered=not rows.are_baskets)
            if rows.recent_labels:
                recent_labels.record_recent_labels(index, block)
            if rows.job.retrieval:
                index["repeat"][block.rows] = history.repeats(block, block.positive if is_weighted else True)
            if is_weighted:
                index["pair_weight"][block.rows] = history.pair_weights(block, index["weight"][block.rows])
            for file in files:
                file.add(block)
    return truncated


def _describing_rows(rows: EventRows, files: dict[str, int | None]) -> dict[str, np.ndarray]:
    """By file, each user's last event before its split, which is the one that a bundle trained then would hold."""
    if not event_feature_names(rows, "users"):
        return dict.fromkeys(files, np.zeros(0, np.int64))
    so_far, by_split = np.full(rows.id_tables["users"].size, NO_ROW), {}
    for split in (TRAIN, VALID, TEST):
        in_split = chosen_rows(rows, "users", split, last=True)
        by_split[split] = np.where(in_split == NO_ROW, NO_ROW, so_far)  # other users are not asked about
        so_far = _later(rows.index, so_far, in_split)
    return {key: so_far if split is None else by_split[split] for key, split in files.items()}


def _later(index: EventIndex, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of two rows for each user, the later: by time, then by place in the input. NO_ROW is before any row."""
    later = np.maximum(first, second)
    if "time" not in index:
        return later
    earlier = np.minimum(first, second)
    is_reversed = (earlier != NO_ROW) & (index["time"][earlier] > index["time"][later])
    return np.where(is_reversed, earlier, later)


class _UserFile(ExitStack):
    """The users who have a target event in `split`, as they were before it; or everyone, after all events."""

    def __init__(self, path: Path, split: int | None, profiles: Profiles, rows: EventRows) -> None:
        super().__init__()
        self._path, self._split, self._profiles, self._history = path, split, profiles, rows.history
        self._recent_labels, self._index = rows.recent_labels, rows.index
        self._job = rows.job
        self._items = rows.id_tables["items"].read() if "items" in rows.id_tables else None
        list_bytes = 4 * sum(rule.length for rule in profiles.encoder.rules.values())
        self._group = min(GROUP_USERS, rows.slice_rows(list_bytes))
        self._writer: pq.ParquetWriter | None = None

    def add(self, block: UserBlock) -> None:
        if self._split is not None and self._job.sessions_are_users:
            block = with_known_starts(block, self._split)
        up_to = TEST if self._split is None else self._split - 1
        lists = {SEEN: history.seen(block, up_to)}
        if self._items is None:
            lists[SEEN] = history.ItemLists(block.item[:0], np.zeros(block.users + 1, np.int64))
        if self._job.retrieval:
            lists |= self._timelines(block, up_to)
        users = np.arange(block.users)
        if self._split is not None:
            lists[TRUTH] = history.distinct_items(block, self._index.target(block.rows) & (block.split == self._split))
            users = np.flatnonzero(np.diff(lists[TRUTH].bounds))
        liked = history.liked(block, up_to)
        latest_labels = recent_labels.latest(block, up_to) if self._recent_labels else np.empty(0)
        at_least = 1 if self._writer is None else 0  # a file with no users still gets its schema
        for start in range(0, max(len(users), at_least), self._group):
            group = users[start : start + self._group]
            columns = self._profiles.columns(block.first_user + group) | self._encoded_history(liked, group)
            if self._recent_labels:
                columns[self._recent_labels.name] = as_column(latest_labels[group])
            columns |= {name: as_lists(*found.last(group)) for name, found in lists.items()}
            if self._split is not None and self._job.ranks_candidates:
                columns[USER_NUM] = pa.array(block.first_user + group)
            self._write(pa.table(columns))

    def _timelines(self, block: UserBlock, up_to: int) -> dict[str, history.ItemLists]:
        visible = block.positive & (block.split <= up_to)
        columns = {EVENT_ITEMS: block.item[visible]}
        if block.timed:
            columns[EVENT_TIMES] = self._index["time"][block.rows[visible]]
        if "weight" in self._index:
            columns[EVENT_WEIGHTS] = self._index["weight"][block.rows[visible]]
        if self._split is None:
            columns[EVENT_SPLITS] = block.split[visible]
        bounds = block.bounds_of(block.user[visible])
        return {name: history.ItemLists(values, bounds) for name, values in columns.items()}

    def _encoded_history(self, liked: history.ItemLists, users: np.ndarray) -> dict[str, pa.Array]:
        if self._history is None:
            return {}
        name, encoder = self._history.name, self._profiles.encoder
        items, lengths = liked.last(users, encoder.rules[name].length)
        raw = pa.table({name: as_lists(as_ids(items, self._items), lengths)})
        return {name: as_column(encoder.encode(raw)[name])}

    def _write(self, table: pa.Table) -> None:
        if self._writer is None:
            self._writer = self.enter_context(open_writer(self._path, table.schema))
        if len(table):
            self._writer.write_table(table)
