"""What users chose after a bundle was made, against what it and the baselines would have recommended."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import as_lists
from tiercel.evaluate.retrieval_metrics import DEPTH, MODEL, K, RetrievalMetrics, Truth
from tiercel.features.popularity import Counts
from tiercel.features.seen import REPEATS
from tiercel.progress import step
from tiercel.recommend.files.judged_events import Numbering
from tiercel.recommend.from_bundle import USERS_AT_ONCE, among_available, recommend
from tiercel.recommend.pipeline import ListOptions, Queries
from tiercel.recommend.requested_users import RequestedUsers
from tiercel.signals.baselines import BASELINES, Baselines
from tiercel.signals.interface import Source, Users
from tiercel.signals.registry import SIGNALS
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
        metrics = RetrievalMetrics(
            np.bincount(model.users.log.item_nums, minlength=len(model.items) + len(self._items.new))
        )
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
        truth = Truth(chosen, as_lists(items, activity), self._model.include_seen)
        metrics.add(self._lists(nums, ListOptions(DEPTH)), truth, activity == 0, activity)
        for novelty, own in truth.by_novelty.items():
            if own.sizes.any():
                options = ListOptions(K, include_seen=novelty == REPEATS, only_seen=novelty == REPEATS)
                metrics.add_alone(novelty, self._lists(nums[own.sizes > 0], options), own)

    def _lists(self, nums: np.ndarray, options: ListOptions) -> dict[str, np.ndarray]:
        model, log = self._model, self._model.users.log.take(nums)
        lists = recommend(self._bundle, RequestedUsers(nums), options).item_nums
        queries = Queries.of(
            self._bundle.job, log, Users(log.timelines()), nums >= 0, options.novelty(model.include_seen)
        )
        limits = queries.limits(among_available(self._bundle, options), len(model.items))
        return {MODEL: lists, **self._baselines.lists(queries.users.timelines, lists.shape[1], limits)}

    @cached_property
    def _baselines(self) -> Baselines:
        """A signal among them is fitted here, on the bundle's events, if the blend has dropped it."""
        model, signals = self._model, {signal.name: signal for signal in self._model.signals}
        for name in set(BASELINES) - set(signals):
            counts = Counts.of(lambda: [model.users.log], len(model.items), model.include_seen)
            signals[name] = SIGNALS[name].fit(
                Source(counts, model.users.log.timelines), model.ordering.options.get(name, {})
            )
        return Baselines(model.baselines, [signals[name] for name in BASELINES], model.include_seen)
