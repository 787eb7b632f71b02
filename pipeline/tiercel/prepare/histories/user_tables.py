"""The pass over each user's events, which records histories and writes `users.parquet` and the queries."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from tiercel.encoding.encoder import Encoder
from tiercel.encoding.list_columns import as_column, as_lists
from tiercel.prepare.events.by_user import ByUser
from tiercel.prepare.events.event_index import KEPT, TEST, VALID, Columns
from tiercel.prepare.events.rows import EventRows, as_ids
from tiercel.prepare.events.sessions import with_known_starts
from tiercel.prepare.events.user_block import UserBlock
from tiercel.prepare.executors.task_files import write_tables
from tiercel.prepare.histories import history, recent_labels
from tiercel.prepare.histories.profiles import NO_ROW, Profiles, chosen_rows, event_feature_names, gather_profiles
from tiercel.prepare.parts.fragments import fragment_paths, join_fragments
from tiercel.store.processed import SEEN, SPLITS, TRUTH, USER_NUM, Processed
from tiercel.store.timelines import EVENT_ITEMS, EVENT_SPLITS, EVENT_TIMES, EVENT_WEIGHTS

GROUP_USERS = 16_384


def write_users(rows: EventRows, by_user: ByUser, encoder: Encoder, view: Processed) -> int:
    """Record the histories, and write the users and the queries. Returns how many histories were cut short."""
    asked = [split for split in (VALID, TEST) if rows.job.retrieval and any(rows.sizes(split))]
    splits = {"users": None, **{SPLITS[split]: split for split in asked}}
    profiles = gather_profiles(rows, encoder, "users", _describing_rows(rows, splits))
    files = {key: _UserFile(split, profiles[key], rows) for key, split in splits.items()}
    fragments = {key: fragment_paths(rows.index.folder, key, len(by_user)) for key in files}

    def follow(block: UserBlock) -> tuple[Columns, int]:
        for key, file in files.items():
            write_tables(fragments[key][block.number], file.tables(block))
        return _event_columns(rows, encoder, block)

    truncated = sum(by_user.update("Following users", follow))
    joins: list[Callable[[], None]] = [
        partial(join_fragments, fragments[key], view.users if split is None else view.queries(key))
        for key, split in splits.items()
    ]
    if rows.history:
        joins.append(partial(history.join_histories, rows.index, len(by_user)))
    rows.index.scheduler.map("Writing users", lambda join: join(), joins)
    for fragment in (fragment for own in fragments.values() for fragment in own):
        fragment.unlink()
    return truncated


def _event_columns(rows: EventRows, encoder: Encoder, block: UserBlock) -> tuple[Columns, int]:
    """What each event has to know of its user's others, and how many histories were cut short."""
    columns: dict[str, np.ndarray] = {}
    is_weighted, truncated = "weight" in block.events, 0
    if rows.history:
        length = encoder.rules[rows.history.name].length
        windows, truncated = history.record_histories(rows.index, block, length, ordered=not rows.are_baskets)
        columns |= windows
    if rows.recent_labels:
        columns |= recent_labels.recent_label_columns(block)
    if rows.job.retrieval:
        columns["repeat"] = history.repeats(block, block.positive if is_weighted else True)
    if is_weighted:
        columns["pair_weight"] = history.pair_weights(block, block.events["weight"])
    return columns, truncated


def _describing_rows(rows: EventRows, files: dict[str, int | None]) -> dict[str, np.ndarray]:
    """By file, each user's last event before its split, which is the one that a bundle trained then would hold."""
    if not event_feature_names(rows, "users"):
        return dict.fromkeys(files, np.zeros(0, np.int64))
    chosen = {key: chosen_rows(rows, "users", KEPT[:split], last=True) for key, split in files.items()}
    for key, split in files.items():
        if split is not None:  # Other users are not asked about.
            chosen[key][rows.index.count_by("users", len(chosen[key]), [split]) == 0] = NO_ROW
    return chosen


class _UserFile:
    """The users who have a target event in `split`, as they were before it; or everyone, after all events."""

    def __init__(self, split: int | None, profiles: Profiles, rows: EventRows) -> None:
        self._split, self._profiles, self._history = split, profiles, rows.history
        self._recent_labels, self._job = rows.recent_labels, rows.job
        self._items = rows.id_tables.get("items")
        list_bytes = 4 * sum(rule.length for rule in profiles.encoder.rules.values())
        self._group = min(GROUP_USERS, rows.slice_rows(list_bytes))

    def tables(self, block: UserBlock) -> Iterator[pa.Table]:
        """The block's row groups. With no user to write there is an empty one, which has the schema."""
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
            lists[TRUTH] = history.distinct_items(block, block.events.target() & (block.split == self._split))
            users = np.flatnonzero(np.diff(lists[TRUTH].bounds))
        liked = history.liked(block, up_to)
        latest_labels = recent_labels.latest(block, up_to) if self._recent_labels else np.empty(0)
        for start in range(0, max(len(users), 1), self._group):
            group = users[start : start + self._group]
            columns = self._profiles.columns(block.first_user + group) | self._encoded_history(liked, group)
            if self._recent_labels:
                columns[self._recent_labels.name] = as_column(latest_labels[group])
            columns |= {name: as_lists(*found.last(group)) for name, found in lists.items()}
            if self._split is not None and self._job.ranks_candidates:
                columns[USER_NUM] = pa.array(block.first_user + group)
            yield pa.table(columns)

    def _timelines(self, block: UserBlock, up_to: int) -> dict[str, history.ItemLists]:
        visible = block.positive & (block.split <= up_to)
        columns = {EVENT_ITEMS: block.item[visible]}
        if block.timed:
            columns[EVENT_TIMES] = block.events["time"][visible]
        if "weight" in block.events:
            columns[EVENT_WEIGHTS] = block.events["weight"][visible]
        if self._split is None:
            columns[EVENT_SPLITS] = block.split[visible]
        bounds = block.bounds_of(block.user[visible])
        return {name: history.ItemLists(values, bounds) for name, values in columns.items()}

    def _encoded_history(self, liked: history.ItemLists, users: np.ndarray) -> dict[str, pa.Array]:
        if self._history is None or self._items is None:
            return {}
        name, encoder = self._history.name, self._profiles.encoder
        items, lengths = liked.last(users, encoder.rules[name].length)
        raw = pa.table({name: as_lists(as_ids(items, self._items.read()), lengths)})
        return {name: as_column(encoder.encode(raw)[name])}
