"""A bundle's users and items after an update. Known ones keep their nums, and new ones follow."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import as_column, as_lists, pad_rows, whole
from tiercel.formats.tables.attributes import attribute_columns, attribute_table
from tiercel.formats.tables.event_columns import label_values
from tiercel.job.features import STREAK_SPANS, Owner
from tiercel.recommend.pipeline import Encoded
from tiercel.recommend.scoring import stored
from tiercel.store.processed import ID, SEEN, TITLE
from tiercel.store.timelines import Timelines
from tiercel.update.new_events import NewEvents


@dataclass(frozen=True)
class Updated:
    """Every user, or every item."""

    ids: pa.Array
    features: Encoded
    changed: np.ndarray  # the nums of those who need a new vector
    of_events: np.ndarray  # [new events]: each one's num
    others: dict[str, pa.Array]  # the titles, or the seen items

    def table(self) -> pa.Table:
        """As preprocessing writes it."""
        return pa.table({ID: self.ids, **{name: as_column(own) for name, own in self.features.items()}, **self.others})


def updated_items(bundle: Bundle, events: NewEvents, listed: pa.Table | None) -> tuple[Updated, pa.Table | None]:
    """The items and their attributes. Rows of `listed` replace known ones; without an item table, last events do."""
    known, section = bundle.entities["items"], bundle.job.items
    in_events = whole(events.rows[bundle.ids["items"].name])
    ids, (listed_nums, of_events) = _numbered(
        bundle, "items", [whole(listed[ID]) if listed else in_events[:0], in_events]
    )
    features, source, nums = _extended(bundle, "items", ids), listed, listed_nums
    if section and not section.path:
        source, nums = _last_rows(events.rows, of_events)
    titles, attributes = known.titles, bundle.retrieval.attributes.table
    picks = np.append(np.arange(len(known)), np.full(len(ids) - len(known), -1))
    if source:
        _describe(bundle, "items", features, source, nums)
        picks[nums] = len(known) + np.arange(len(nums))
        if titles is not None:
            titles = pa.chunked_array([*titles.chunks, whole(source[TITLE])])
        if attributes is not None:
            attributes = pa.concat_tables([attributes, attribute_table(source, attribute_columns(bundle.job))])
    rows = pa.array(picks, mask=picks < 0)
    others = {} if titles is None else {TITLE: whole(titles.take(rows))}
    items = Updated(ids, features, _changed(known.features, features), of_events, others)
    return items, attributes and attributes.take(rows)


def updated_users(bundle: Bundle, events: NewEvents, items: Updated) -> Updated:
    """Their histories, seen items and recent labels move on."""
    known = bundle.entities["users"]
    ids, (of_events,) = _numbered(bundle, "users", [whole(events.rows[bundle.ids["users"].name])])
    features = _extended(bundle, "users", ids)
    if bundle.job.users and not bundle.job.users.path and len(events):
        _describe(bundle, "users", features, *_last_rows(events.rows, of_events))
    liked = events.weights > 0
    for feature in bundle.features_in("users"):
        if feature.role == "history":
            codes = items.features[bundle.ids["items"].name][items.of_events[liked]]
            _extend_histories(features[feature.name], of_events[liked], codes)
        elif feature.role == "streak" and (label := bundle.job.positive_label):
            signs = 2 * label_values(label, whole(events.rows[label.output])) - 1
            _move_streaks(features[feature.name], of_events, signs)
    seen = _seen(bundle, len(ids), of_events, items.of_events)
    return Updated(ids, features, _changed(known.features, features), of_events, {SEEN: seen})


def _numbered(bundle: Bundle, owner: Owner, columns: list[pa.Array]) -> tuple[pa.Array, list[np.ndarray]]:
    """All the ids, and the nums of each column's."""
    coded = pa.concat_arrays([bundle.entities[owner].ids, *columns]).dictionary_encode()
    ends = np.cumsum([len(bundle.entities[owner]), *map(len, columns)])
    return coded.dictionary, np.split(coded.indices.to_numpy(), ends[:-1])[1:]


def _extended(bundle: Bundle, owner: Owner, ids: pa.Array) -> Encoded:
    """The known ones' features, and nulls for the new."""
    known, id_name = len(bundle.entities[owner]), bundle.ids[owner].name
    features = stored(bundle, owner, np.append(np.arange(known), np.full(len(ids) - known, -1)))
    features[id_name][known:] = bundle.encoder.encode(pa.table({id_name: ids[known:]}))[id_name]
    return features


def _last_rows(rows: pa.Table, nums: np.ndarray) -> tuple[pa.Table, np.ndarray]:
    distinct, from_the_end = np.unique(nums[::-1], return_index=True)
    return rows.take(len(nums) - 1 - from_the_end), distinct


def _describe(bundle: Bundle, owner: Owner, features: Encoded, rows: pa.Table, nums: np.ndarray) -> None:
    names = [feature.name for feature in bundle.features_in(owner) if feature.role == "feature"]
    for name, values in bundle.encoder.encode(rows.select(names)).items():
        features[name][nums] = values


def _changed(before: Encoded, after: Encoded) -> np.ndarray:
    differs = np.ones(len(next(iter(after.values()))), bool)
    known = len(next(iter(before.values())))
    by_feature = [(values != after[name][:known]).reshape(known, -1).any(axis=1) for name, values in before.items()]
    differs[:known] = np.logical_or.reduce(by_feature)
    return np.flatnonzero(differs)


def _extend_histories(histories: np.ndarray, users: np.ndarray, codes: np.ndarray) -> None:
    active, rows = np.unique(users, return_inverse=True)
    old, length = histories[active], histories.shape[1]
    both = Timelines.of_events(
        len(active), np.append(old.nonzero()[0], rows), item_nums=np.append(old[old != 0], codes)
    )
    both = both.last(length)
    histories[active] = pad_rows(both.item_nums, both.lengths, length)


def _move_streaks(streaks: np.ndarray, users: np.ndarray, signs: np.ndarray) -> None:
    """The labels that leave a span are not kept, so they are taken to have been its average."""
    new = Timelines.of_events(len(streaks), users, item_nums=signs)
    for column, span in enumerate(STREAK_SPANS):
        latest = new.last(span)
        totals = np.bincount(latest.rows, latest.item_nums, len(streaks))
        streaks[:, column] = streaks[:, column] * (1 - latest.lengths / span) + totals / (span + 1)


def _seen(bundle: Bundle, users: int, new_users: np.ndarray, new_items: np.ndarray) -> pa.Array:
    """Each user's distinct items, in the order of their last event."""
    known = bundle.entities["users"]
    rows, items = known.seen(np.arange(len(known)))
    rows, items = np.append(rows, new_users), np.append(items, new_items)
    from_the_end = np.unique((rows.astype(np.int64) << 32 | items)[::-1], return_index=True)[1]
    last = np.sort(len(rows) - 1 - from_the_end)
    seen = Timelines.of_events(users, rows[last], item_nums=items[last].astype(np.int32))
    return as_lists(seen.item_nums, seen.lengths)
