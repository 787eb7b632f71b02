"""A bundle's users and items after an update."""

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.bundle.entities import Entities
from tiercel.encoding.list_columns import whole
from tiercel.features.registry import look_up_all
from tiercel.formats.tables.attributes import attribute_columns, attribute_table
from tiercel.job.features import Owner
from tiercel.ranking.reranker import Encoded
from tiercel.recommend.scoring import stored
from tiercel.store.event_log import EventLog
from tiercel.store.processed import ID, TITLE
from tiercel.update.new_events import NewEvents


def updated_items(bundle: Bundle, events: NewEvents, listed: pa.Table | None) -> tuple[Entities, pa.Table | None]:
    """The items and their attributes. Rows of `listed` replace known ones; without an item table, last events do."""
    known, section, ids = bundle.entities["items"], bundle.job.items, events.item_ids
    if section and section.path:
        source, nums = listed, Entities(ids, {}).nums_of(whole(listed[ID]) if listed else ids[:0])
    else:
        source, nums = _newest_rows(bundle, events, "items")
    features, titles, attributes = _extended(bundle, "items", ids), known.titles, bundle.retrieval.attributes.table
    picks = np.append(np.arange(len(known)), np.full(len(ids) - len(known), -1))
    if source:
        _describe(bundle, "items", features, source, nums)
        picks[nums] = len(known) + np.arange(len(nums))
        if titles is not None:
            titles = pa.concat_arrays([titles, whole(source[TITLE])])
        if attributes is not None:
            attributes = pa.concat_tables([attributes, attribute_table(source, attribute_columns(bundle.job))])
    rows = pa.array(picks, mask=picks < 0)
    return Entities(ids, features, titles and titles.take(rows)), attributes and attributes.take(rows)


def updated_users(bundle: Bundle, events: NewEvents, log: EventLog, items: Entities) -> tuple[Entities, np.ndarray]:
    """The users, given everyone's events, and the nums of those whose events have changed."""
    known, features = bundle.entities["users"], _extended(bundle, "users", events.user_ids)
    if bundle.job.users and not bundle.job.users.path and len(events):
        _describe(bundle, "users", features, *_newest_rows(bundle, events, "users"))
    have_lost_events = log.lengths[: len(known)] < known.log.lengths
    changed = np.union1d(events.user_nums, np.flatnonzero(have_lost_events))
    item_codes = items.features[bundle.ids["items"].name]
    for name, values in look_up_all(bundle.features, log.take(changed), item_codes).items():
        features[name][changed] = values
    return Entities(events.user_ids, features, events=log), changed


def changed_rows(before: Entities, after: Entities) -> np.ndarray:
    """The nums of those that are new, or whose features differ."""
    differs, known = np.ones(len(after), bool), len(before)
    by_feature = [(own != after.features[name][:known]).reshape(known, -1) for name, own in before.features.items()]
    differs[:known] = np.hstack(by_feature).any(axis=1)
    return np.flatnonzero(differs)


def _extended(bundle: Bundle, owner: Owner, ids: pa.Array) -> Encoded:
    """The known ones' features, and nulls for the new."""
    known, id_name = len(bundle.entities[owner]), bundle.ids[owner].name
    features = stored(bundle, owner, np.append(np.arange(known), np.full(len(ids) - known, -1)))
    features[id_name][known:] = bundle.encoder.encode(pa.table({id_name: ids[known:]}))[id_name]
    return features


def _newest_rows(bundle: Bundle, events: NewEvents, owner: Owner) -> tuple[pa.Table, np.ndarray]:
    """Each one's last new event, with their nums. It is left out if the bundle has a later one."""
    log = bundle.entities["users"].log
    nums, known = (events.user_nums, log.rows) if owner == "users" else (events.columns["item_nums"], log.item_nums)
    distinct, from_the_end = np.unique(nums[::-1], return_index=True)
    lasts = len(nums) - 1 - from_the_end
    if log.times is not None and len(nums):
        newest = np.full(distinct[-1] + 1, np.iinfo(np.int64).min)
        among = np.isin(known, distinct)
        np.maximum.at(newest, known[among], log.times[among])
        lasts = lasts[events.columns["times"][lasts] >= newest[distinct]]
    return events.rows.take(lasts), nums[lasts]


def _describe(bundle: Bundle, owner: Owner, features: Encoded, rows: pa.Table, nums: np.ndarray) -> None:
    names = [feature.name for feature in bundle.features_in(owner) if feature.role == "feature"]
    for name, values in bundle.encoder.encode(rows.select(names if len(nums) else [])).items():
        features[name][nums] = values
