"""The pass over each user's events, which records histories and writes `users.parquet` and the queries."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from tiercel.encoding.encoder import Encoder
from tiercel.encoding.list_columns import as_column, as_lists
from tiercel.features.registry import look_up_all
from tiercel.features.seen import first_met
from tiercel.job.features import id_features
from tiercel.prepare.events.by_user import ByUser
from tiercel.prepare.events.event_index import KEPT, TEST, VALID, Columns
from tiercel.prepare.events.rows import EventRows
from tiercel.prepare.events.sessions import with_known_starts
from tiercel.prepare.events.user_block import UserBlock
from tiercel.prepare.executors.task_files import write_tables
from tiercel.prepare.histories import backfill
from tiercel.prepare.histories.profiles import NO_ROW, Profiles, chosen_rows, event_feature_names, gather_profiles
from tiercel.prepare.histories.repeats import pair_weights, repeats
from tiercel.prepare.parts.fragments import fragment_paths, join_fragments
from tiercel.store.processed import ID, SPLITS, TRUTH, USER_NUM, Processed

GROUP_USERS = 16_384


def write_users(rows: EventRows, by_user: ByUser, encoder: Encoder, view: Processed) -> Counter[str]:
    """Record the derived features, and write the users and the queries. Returns how many lists were cut short."""
    asked = [split for split in (VALID, TEST) if rows.job.retrieval and any(rows.sizes(split))]
    splits = {"users": None, **{SPLITS[split]: split for split in asked}}
    profiles = gather_profiles(rows, encoder, "users", _describing_rows(rows, splits))
    item_codes = _item_codes(rows, encoder)
    files = {key: _UserFile(split, profiles[key], rows, item_codes) for key, split in splits.items()}
    fragments = {key: fragment_paths(rows.index.folder, key, len(by_user)) for key in files}

    def follow(block: UserBlock) -> tuple[Columns, Counter[str]]:
        for key, file in files.items():
            write_tables(fragments[key][block.number], file.tables(block))
        return _event_columns(rows, block)

    truncated = sum(by_user.update("Following users", follow), Counter[str]())
    joins: list[Callable[[], None]] = [
        partial(join_fragments, fragments[key], view.users if split is None else view.queries(key))
        for key, split in splits.items()
    ]
    lists = [each for each in rows.derived.values() if each.feature.kind == "multi_hot"]
    joins += [partial(backfill.join_lists, rows.index, each, len(by_user)) for each in lists]
    rows.index.scheduler.map("Writing users", lambda join: join(), joins)
    for fragment in (fragment for own in fragments.values() for fragment in own):
        fragment.unlink()
    return truncated


def _item_codes(rows: EventRows, encoder: Encoder) -> np.ndarray:
    if not rows.derived:
        return np.empty(0, np.int32)
    name = id_features(rows.job)["items"].name
    return encoder.encode(pa.table({name: rows.id_tables["items"].read()[ID]}))[name]


def _event_columns(rows: EventRows, block: UserBlock) -> tuple[Columns, Counter[str]]:
    """What each event has to know of its user's others, and how many of each list were cut short."""
    columns: dict[str, np.ndarray] = {}
    is_weighted, truncated = "weight" in block.events, Counter[str]()
    for name, feature in rows.derived.items():
        own, truncated[name] = backfill.record(rows.index, block, feature, block.timed and not rows.are_baskets)
        columns |= own
    if rows.job.retrieval and block.timed:
        columns["repeat"] = repeats(block, block.positive if is_weighted else True)
    if is_weighted:
        columns["pair_weight"] = pair_weights(block, block.events["weight"])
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

    def __init__(self, split: int | None, profiles: Profiles, rows: EventRows, item_codes: np.ndarray) -> None:
        self._split, self._profiles, self._item_codes = split, profiles, item_codes
        self._features, self._job = rows.features, rows.job
        list_bytes = 4 * sum(rule.length for rule in profiles.encoder.rules.values())
        self._group = min(GROUP_USERS, rows.slice_rows(list_bytes))

    def tables(self, block: UserBlock) -> Iterator[pa.Table]:
        """The block's row groups. With no user to write there is an empty one, which has the schema."""
        log, users, split = block.log, np.arange(block.users), self._split
        if split is not None:
            splits = with_known_starts(block, split) if self._job.sessions_are_users else block.split
            log, truth = replace(log, splits=splits), first_met(log.where(block.events.target() & (splits == split)))
            users = np.flatnonzero(truth.lengths)
        if not block.timed and self._job.split_by != "row_order":  # A user's last events are then a sample of them.
            log = log.in_order(block.pairs.order)
        log = log if split is None else log.before_split(split)
        for start in range(0, max(len(users), 1), self._group):
            group = users[start : start + self._group]
            own, columns = log.take(group), self._profiles.columns(block.first_user + group)
            derived = look_up_all(self._features, own, self._item_codes)
            columns |= {name: as_column(values) for name, values in derived.items()}
            columns |= own.as_columns() if self._job.items else {}
            if split is not None:
                columns[TRUTH] = as_lists(truth.take(group).item_nums, truth.lengths[group])
            if split is not None and self._job.ranks_candidates:
                columns[USER_NUM] = pa.array(block.first_user + group)
            yield pa.table(columns)
