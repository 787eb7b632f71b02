"""A bundle's users and items after an update."""

import numpy as np
import pyarrow as pa

from tiercel.advance.new_events import NewEvents, stored_log, time_span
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


def updated_items(bundle: Bundle, events: NewEvents, listed: pa.Table | None) -> tuple[Entities, pa.Table | None]:
    """The items and their attributes. Rows of `listed` replace known ones; without an item table, last events do."""
    known, ids, attributes = bundle.entities["items"], events.ids["items"], bundle.attributes
    features, titles, (source, nums) = (
        extended(bundle, "items", ids),
        known.titles,
        _rows(bundle, events, "items", listed),
    )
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


def updated_users(
    bundle: Bundle, events: NewEvents, listed: pa.Table | None, log: EventLog | None, items: Entities | None
) -> tuple[Entities, np.ndarray]:
    """The users, given everyone's events, and the nums of those whose events or features have changed."""
    known, ids = bundle.entities["users"], events.ids["users"]
    features, (source, nums) = extended(bundle, "users", ids), _rows(bundle, events, "users", listed)
    if source:
        _describe(bundle, "users", features, source, nums)
    changed = changed_rows(known, Entities(ids, features))
    if log is not None and items is not None:
        have_lost_events = log.lengths[: len(known)] < known.log.lengths
        followed = np.union1d(events.nums["users"], np.flatnonzero(have_lost_events))
        item_codes = items.features[bundle.ids["items"].name]
        for name, values in look_up_all(bundle.features, log.take(followed), item_codes).items():
            features[name][followed] = values
        changed = np.union1d(changed, followed)
    return Entities(ids, features, events=log), changed


def changed_rows(before: Entities, after: Entities) -> np.ndarray:
    """The nums of those that are new, or whose features differ."""
    differs, known = np.ones(len(after), bool), len(before)
    by_feature = [(own != after.features[name][:known]).reshape(known, -1) for name, own in before.features.items()]
    differs[:known] = np.hstack(by_feature).any(axis=1)
    return np.flatnonzero(differs)


def extended(bundle: Bundle, owner: Owner, ids: pa.Array) -> Encoded:
    """The known ones' features, and nulls for the new."""
    known, id_name = len(bundle.entities[owner]), bundle.ids[owner].name
    features = stored(bundle, owner, np.append(np.arange(known), np.full(len(ids) - known, -1)))
    features[id_name][known:] = bundle.encoder.encode(pa.table({id_name: ids[known:]}))[id_name]
    return features


def _rows(
    bundle: Bundle, events: NewEvents, owner: Owner, listed: pa.Table | None
) -> tuple[pa.Table | None, np.ndarray]:
    """The rows that describe some of them, and their nums.

    Without a table, that is each one's last new event. It is left out if the bundle has a later one.
    """
    ids, nums, log = events.ids[owner], events.nums[owner], stored_log(bundle)
    if getattr(bundle.job, owner).has_table:
        return listed, Entities(ids, {}).nums_of(whole(listed[ID]) if listed else ids[:0])
    distinct, from_the_end = np.unique(nums[::-1], return_index=True)
    lasts = len(nums) - 1 - from_the_end
    if log is not None and log.times is not None and len(nums):
        known, newest = (
            log.rows if owner == "users" else log.item_nums,
            np.full(distinct[-1] + 1, np.iinfo(np.int64).min),
        )
        among = np.isin(known, distinct)
        np.maximum.at(newest, known[among], log.times[among])
        lasts = lasts[events.columns["times"][lasts] >= newest[distinct]]
    elif span := time_span(bundle):  # Without a log, only what is later than all its events is sure to be.
        lasts = lasts[(events.columns["times"][lasts] >= span[1]) | (distinct >= len(bundle.entities[owner]))]
    return events.rows.take(lasts), nums[lasts]


def _describe(bundle: Bundle, owner: Owner, features: Encoded, rows: pa.Table, nums: np.ndarray) -> None:
    names = [feature.name for feature in bundle.features_in(owner) if feature.role == "feature"]
    for name, values in bundle.encoder.encode(rows.select(names if len(nums) else [])).items():
        features[name][nums] = values
