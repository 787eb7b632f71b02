"""What users chose after a bundle was made, against what it and the baselines would have recommended."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import as_lists
from tiercel.evaluate.retrieval_metrics import DEPTH, MODEL, K, RetrievalMetrics, Truth
from tiercel.progress import step
from tiercel.recommend.files.judged_events import Numbering
from tiercel.recommend.from_bundle import USERS_AT_ONCE, among_available, recommend
from tiercel.recommend.pipeline import ListOptions
from tiercel.recommend.requested_users import RequestedUsers
from tiercel.signals.baselines import Baselines
from tiercel.signals.linear import ITEM_TO_ITEM_PENALTIES, ItemToItem
from tiercel.values.parsing import id_text


class ChosenItems:
    """Holds 8 bytes for each distinct pair of a user and an item. An item outside the catalogue counts as a miss."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._model = bundle, bundle.retrieval
        self._users, self._items = Numbering(self._model.users), Numbering(self._model.items)
        self._pairs = [np.empty(0, np.int64)]

    def add(self, positives: pa.Table) -> None:
        """Note the user and the item of each positive event."""
        users, items = (id_text(positives[self._bundle.ids[owner].name]) for owner in ("users", "items"))
        self._pairs.append(np.unique(self._users.nums_of(users) << 32 | self._items.nums_of(items)))

    @property
    def has_known_items(self) -> bool:
        """Whether anybody chose an item of the bundle's catalogue."""
        return any(((pairs & 0xFFFFFFFF) < len(self._model.items)).any() for pairs in self._pairs)

    def judge(self) -> dict[str, Any]:
        """The figures of the bundle's lists and the baselines', for every user who chose something."""
        model, pairs = self._model, np.unique(np.concatenate(self._pairs))
        users, counts = np.unique(pairs >> 32, return_counts=True)
        chosen = as_lists((pairs & 0xFFFFFFFF).astype(np.int32), counts)
        popularity = model.baselines.get("popularity", np.zeros(len(model.items)))
        metrics = RetrievalMetrics(np.pad(popularity, (0, len(self._items.new))))
        with step("Recommending", len(users), "users") as advance:
            for start in range(0, len(users), USERS_AT_ONCE):
                nums = users[start : start + USERS_AT_ONCE]
                self._judge_some(metrics, np.where(nums < len(model.users), nums, -1), chosen.slice(start, len(nums)))
                advance(len(nums))
        result = metrics.result()
        systems = [result, *result["baselines"].values()] if result["users"] else []
        for system in systems:
            system[f"coverage@{K}"] *= 1 + len(self._items.new) / len(model.items)  # of the bundle's own catalogue
        return {**result, "items_outside_the_catalogue": len(self._items.new)}

    def _judge_some(self, metrics: RetrievalMetrics, nums: np.ndarray, chosen: pa.ListArray) -> None:
        rows, items = self._model.users.seen(nums)
        activity = np.bincount(rows, minlength=len(nums))
        lists = {MODEL: recommend(self._bundle, RequestedUsers(nums), ListOptions(DEPTH)).item_nums}
        include_seen, stored = self._model.include_seen, self._model.stored
        timelines = stored.histories.timelines.take(nums) if stored else None
        barred = None if include_seen else (rows, items)
        allowed = among_available(self._bundle, ListOptions(DEPTH)).allow
        lists |= self._baselines.lists(len(nums), timelines, lists[MODEL].shape[1], barred, allowed)
        metrics.add(lists, Truth(chosen, as_lists(items, activity), include_seen), activity == 0, activity)

    @cached_property
    def _baselines(self) -> Baselines:
        """Item to item is fitted here, on the bundle's timelines, if the blend has dropped it."""
        model, linear = self._model, {}
        if model.stored:
            signal = model.stored.for_users.named(ItemToItem.name)
            if not isinstance(signal, ItemToItem):
                with step("Fitting the item to item baseline", len(model.items), "items") as advance:
                    timelines = model.stored.histories.timelines
                    signal = ItemToItem.fit(timelines, len(model.items), ITEM_TO_ITEM_PENALTIES[0], advance)
            linear[signal.name] = signal
        return Baselines(model.baselines, linear, model.include_seen)
