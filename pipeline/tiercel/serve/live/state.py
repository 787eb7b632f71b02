"""One bundle, advanced in memory by the rows of the live tables, as `update` would advance it on disk."""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import fields

import numpy as np
import pyarrow as pa

from tiercel.advance.entities import changed_rows
from tiercel.advance.new_events import time_span
from tiercel.advance.retrieval import advanced_signals
from tiercel.bundle.attributes import Attributes
from tiercel.bundle.contents import StoredRetrieval, with_parts
from tiercel.bundle.entities import Entities
from tiercel.bundle.retrieval import RetrievalModel
from tiercel.serve.answers import Answers
from tiercel.serve.live.event_rows import EventRows
from tiercel.serve.live.item_changes import by_column, changed_items
from tiercel.serve.live.tables import CHANGES, COLUMNS, EVENTS, ITEM, LiveTables
from tiercel.serve.live.user_events import UserEvents
from tiercel.signals.interface import Users

MOST_EVENTS = 1_000_000  # Past this, the state is made again from the newer half.
MOST_NEW_ITEMS = 100_000
_USERS_WAITING = 1_024


class LiveState:
    """`follow` makes new events count for their users and for aggregates. `refresh` takes in the rest, and is slower.

    `answers` come from a bundle that has today's items and aggregates, and the users as they were stored.
    """

    def __init__(self, stored: Answers, tables: LiveTables) -> None:
        self.stored = self.answers = stored
        bundle = self._bundle = stored.bundle
        stored.num_of_item("")  # Its numbering is that of the stored items.
        newest = span[1] if (span := time_span(bundle)) else None
        self.rows, self.users = EventRows(bundle, newest), UserEvents(bundle, stored.num_of_user, newest)
        self.events_read = self.catalogue_version = 0
        self.is_refreshed, self.has_forgotten, self.has_caught_up = True, False, False
        self.changed_users: deque[str] = deque(maxlen=_USERS_WAITING)  # until their lists are made
        self._tables, self._following, self._refreshing = tables, threading.Lock(), threading.Lock()
        self._after: dict[str, int] = {}
        self._item_nums: dict[str, int] = {}  # of the new ones
        self._item_values: dict[tuple[int, str], str | None] = {}
        self._items_have_changed = False

    def catch_up(self) -> None:
        """From the table's newest events, of which it passes over those that the bundle has."""
        self._tables.add_columns(self.rows.columns)
        self._after = {EVENTS: self._tables.before_newest(EVENTS, MOST_EVENTS // 2), CHANGES: 0}
        self.follow()
        self.refresh()
        self.has_forgotten, self.has_caught_up = False, True

    @property
    def is_spent(self) -> bool:
        """Whether a new state should take its place: it is at its bound, or its aggregates count a deleted user."""
        return self.events_read > MOST_EVENTS or (self.has_forgotten and self._bundle.point_in_time is not None)

    def follow(self) -> None:
        """Take in the rows that have been added since the last call."""
        with self._following:
            if not self._after:
                return
            for table, columns, take in (
                (CHANGES, COLUMNS[CHANGES], self._change),
                (EVENTS, self.rows.columns, self._add),
            ):
                for rows in self._tables.batches_after(table, columns, self._after[table]):
                    self._after[table] = rows[-1][0]
                    take(rows)

    def refresh(self, events_too: bool = True) -> None:
        """Take in new and changed items and, with `events_too`, what all the events say of popularity and trend."""
        with self._refreshing:
            if self._items_have_changed:
                self._items_have_changed = False
                self._take_in_items()
            if events_too and not self.is_refreshed:
                self._advance_signals(self.answers.bundle.entities.get("items"), self.answers.bundle.attributes)

    def with_users(self, user_ids: Sequence[str], with_vectors: bool = True) -> Answers:
        """From a bundle that knows these users alone, as they are now."""
        bundle = self.answers.bundle
        users = self.users.users(user_ids, bundle.item_codes if "items" in bundle.entities else None)
        keys = {"users": bundle.keys_of("users", users.ids)}
        parts = {"entities": bundle.entities | {"users": users}, "entity_keys": bundle.entity_keys | keys}
        if bundle.can_recommend:
            model = bundle.retrieval
            vectors = {
                name: np.zeros((len(users), own.shape[1]), np.float32) for name, own in model.user_vectors.items()
            }
            asked = np.arange(len(users) - 1 if with_vectors else 0)
            vectors = dict(model.blend.encoded(Users(users.log.timelines(), users.features, vectors), asked).vectors)
            parts["retrieval"] = with_parts(model, users=users, user_vectors=vectors, ready=None)
        return Answers(with_parts(bundle, **parts))

    def num_of_item(self, item_id: str) -> int:
        """-1 for an unknown one."""
        return num if (num := self.stored.num_of_item(item_id)) >= 0 else self._item_nums.get(item_id, -1)

    def _numbered(self, item_id: str) -> int:
        if (num := self.num_of_item(item_id)) < 0 and len(self._item_nums) < MOST_NEW_ITEMS:
            num = self._item_nums[item_id] = len(self._bundle.entities["items"]) + len(self._item_nums)
            self._items_have_changed = True
        return num

    def _change(self, rows: list[list]) -> None:
        for _, subject, key, name, value in rows:
            if subject != ITEM:
                self.users.forget(key, int(value))
                self.has_forgotten, self.catalogue_version = True, self.catalogue_version + 1
            elif "items" in self._bundle.entities and (num := self._numbered(key)) >= 0:
                self._item_values[num, name] = value
                self._items_have_changed = True

    def _add(self, stored: list[list]) -> None:
        bundle, rows, item_nums = self._bundle, self.rows.typed(stored), None
        self.events_read += len(stored)
        if "items" in bundle.ids:
            item_nums = np.array(list(map(self._numbered, rows[bundle.ids["items"].name].to_pylist())), np.int32)
            rows, item_nums = rows.filter(pa.array(item_nums >= 0)), item_nums[item_nums >= 0]
        if not len(rows):
            return
        rows, user_ids = self.users.add(rows, item_nums)
        self.changed_users.extend(user_ids)
        self.is_refreshed &= not len(rows)
        if (aggregates := self.answers.bundle.point_in_time) and len(rows):
            self._publish(point_in_time=aggregates.advanced(rows, in_layers=True))

    def _take_in_items(self) -> None:
        with self._following:
            new, values = list(self._item_nums), dict(self._item_values)
        ids = pa.concat_arrays([self._bundle.entities["items"].ids, pa.array(new, pa.string())])
        items, attributes = changed_items(self._bundle, ids, by_column((*key, own) for key, own in values.items()))
        current = self.answers.bundle.entities["items"]
        if len(items) == len(current):  # Stock need not wait for the networks.
            self._publish_items(current, attributes)
            self.catalogue_version += 1
        if len(changed_rows(current, items)):
            self._advance_signals(items, attributes)
        self.catalogue_version += 1

    def _advance_signals(self, items: Entities | None, attributes: pa.Table | None) -> None:
        self.is_refreshed, model = True, None
        if items is None:
            return
        if self._bundle.can_recommend:
            model = advanced_signals(self._bundle, self.users.everyone(len(items)), items)
        self._publish_items(items, attributes, model)

    def _publish_items(self, items: Entities, attributes: pa.Table | None, model: RetrievalModel | None = None) -> None:
        bundle, parts = self.answers.bundle, {}
        if items is not bundle.entities["items"]:
            keys = bundle.entity_keys | {"items": bundle.keys_of("items", items.ids)}
            parts = {"entities": bundle.entities | {"items": items}, "entity_keys": keys}
        if bundle.can_recommend and bundle.job.items:
            old = bundle.retrieval
            is_same = attributes is bundle.attributes and items is old.items
            rules = old.attributes if is_same else Attributes(attributes, len(items), bundle.job.items)
            own = {field.name: getattr(model or old, field.name) for field in fields(RetrievalModel)}
            parts["retrieval"] = StoredRetrieval(
                **own,
                users=old.users,
                items=items,
                attributes=rules,
                include_seen=old.include_seen,
                has_index=old.has_index,
                ready=None,
            )
        with self._following:
            self._publish(attributes=attributes, **parts)

    def _publish(self, **parts: object) -> None:
        """With the lock `_following`."""
        bundle = with_parts(self.answers.bundle, **parts)
        if "retrieval" in parts:
            vars(bundle).pop("similarity", None)
        elif (
            bundle.can_recommend and bundle.retrieval.ordering.rerank_weight
        ):  # The stored lists used the old aggregates.
            bundle = with_parts(bundle, retrieval=with_parts(bundle.retrieval, ready=None))
        self.answers = self.stored.for_bundle(bundle)
