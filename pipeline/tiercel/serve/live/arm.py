"""The lists of one bundle's folder, under live events."""

import threading
import time
from collections import Counter, OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tiercel.features.seen import barred_items
from tiercel.formats.databases.interface import Unavailable
from tiercel.recommend.from_bundle import among_available, recommend
from tiercel.recommend.pipeline import ListOptions, Lists
from tiercel.recommend.requested_users import RequestedUsers
from tiercel.serve.answers import Answers
from tiercel.serve.live import showing
from tiercel.serve.live.state import LiveState
from tiercel.serve.live.tables import LiveTables
from tiercel.serve.messages import RecommendRequest, ScoreRequest
from tiercel.serve.swapping import LiveBundle

KEPT_LISTS, KEPT_ITEMS, KEPT_SECONDS = 20_000, 100, 60
_LISTS_AT_ONCE = 64
_REFRESHING_SHARE = 0.05  # of the time


class _KeptList(NamedTuple):
    lists: Lists
    records: bytes | None  # of the user, when it was made
    catalogue_version: int
    made: float


class Arm:
    """`state` is replaced when the bundle is."""

    def __init__(self, name: str, folder: Path, tables: LiveTables, copies: Path | None) -> None:
        self.name, self._tables, self._taking = name, tables, threading.RLock()
        self._kept: OrderedDict[str, _KeptList] = OrderedDict()
        self._next_refresh = 0.0
        self._seldom = np.zeros(0, int)
        self.served = LiveBundle(folder, True, copies, self._take)

    def at_once(self, request: RecommendRequest, user_id: str | None) -> dict[str, Any] | None:
        """The answer, if it is at hand."""
        state = self.state
        if user_id is None or not request.is_plain or request.include_seen is not None:
            return None
        if not state.users.differs_for(user_id) and (answer := state.answers.stored_list(request)):
            return answer
        if (kept := self._kept.get(user_id)) and request.k <= KEPT_ITEMS and self._holds(kept, state, user_id):
            return state.answers.as_answer(kept.lists, request.k)
        return None

    def recommend(self, request: RecommendRequest, user_id: str | None) -> dict[str, Any]:
        """On a thread."""
        state = self.state
        if user_id is not None and request.is_plain and request.include_seen is None and request.k <= KEPT_ITEMS:
            answers, lists = self._keep_lists(state, [user_id])
            return answers.as_answer(lists, request.k)
        return self._answers_for(state, [user_id] if user_id else []).recommend(request)

    def score(self, request: ScoreRequest) -> dict[str, Any]:
        """With each row's user as they are now."""
        state = self.state
        user_ids = state.answers.user_ids_in(request.rows)
        return self._answers_for(state, user_ids, state.answers.bundle.job.ranks_candidates).score(request)

    def chosen_by(self, user_id: str) -> set[int]:
        """The item_nums of the user's positive events."""
        return set(self.state.users.log_of([user_id], 2**31 - 1).timelines().item_nums.tolist())

    def explore(
        self, request: RecommendRequest, user_id: str | None, items: list[showing.Item], share: float
    ) -> list[float]:
        """Give some places to items that are seldom shown, within the list's rules. Returns the propensities."""
        if request.only_seen:
            return [1.0] * len(items)
        state, seldom = self.state, self._seldom
        answers = state.answers
        bundle, model = answers.bundle, answers.bundle.retrieval
        options = ListOptions(1) if request.is_plain else answers.options(request, [])
        seldom = seldom[seldom < len(model.items)]
        if (allowed := among_available(bundle, options).allow) is not None:
            seldom = seldom[np.bincount(allowed, minlength=len(model.items))[seldom] > 0]
        novelty = ListOptions(1, request.include_seen).novelty(model.include_seen)
        barred = barred_items(bundle.job, state.users.log_of([user_id or ""], len(model.items)), novelty)[1].tolist()
        barred += [] if options.exclude is None else options.exclude.tolist()
        barred += [state.num_of_item(answers.id_text(own)) for own in request.recent_items or ()]
        pool = showing.pool_for(seldom, [state.num_of_item(item["item_id"]) for item in items], barred, options.caps)
        outcomes = showing.explored(len(items), pool, share)
        for item, (num, _) in zip(items, outcomes, strict=True):
            if num is not None:
                item |= {"item_id": model.items.ids[num].as_py()} | (
                    {"because": showing.EXPLORING} if request.explain else {}
                )
        return [chance for _, chance in outcomes]

    def order_by_showings(self, shown: Counter[str]) -> None:
        """Put first the items that have been shown and chosen least. Of those alike, the newest comes first."""
        state = self.state
        model = state.answers.bundle.retrieval
        counts = np.pad(state.stored.item_events, (0, len(model.items) - len(state.stored.item_events)))
        for item_id, count in shown.copy().items():
            if 0 <= (num := state.num_of_item(item_id)) < len(counts):
                counts[num] += count
        self._seldom = len(counts) - 1 - np.argsort(counts[::-1], kind="stable")

    def work(self) -> None:
        """What need not be done at once: a new state if one is due, the signals, and the lists of active users."""
        if self.state.is_spent or not self.state.has_caught_up:
            with self._taking:
                self._take(self.state.stored)
        state, started = self.state, time.monotonic()
        is_due = started >= self._next_refresh and not state.is_refreshed
        state.refresh(events_too=is_due)
        if is_due:
            self._next_refresh = started + (time.monotonic() - started) / _REFRESHING_SHARE
        user_ids = list({state.changed_users.pop() for _ in range(min(len(state.changed_users), _LISTS_AT_ONCE))})
        if user_ids and state.answers.bundle.can_recommend:
            self._keep_lists(state, user_ids)

    def _take(self, stored: Answers) -> None:
        """While the database is away, the bundle answers as it is, and `work` catches up later."""
        with self._taking:
            state = LiveState(stored, self._tables)
            try:
                state.catch_up()
            except Unavailable:
                if (old := getattr(self, "state", None)) and old.stored is stored:
                    raise
            self.state, self._kept, self._seldom = state, OrderedDict(), np.zeros(0, int)

    def _answers_for(self, state: LiveState, user_ids: list[str], with_vectors: bool = True) -> Answers:
        return (
            state.with_users(user_ids, with_vectors) if any(map(state.users.differs_for, user_ids)) else state.answers
        )

    def _keep_lists(self, state: LiveState, user_ids: list[str]) -> tuple[Answers, Lists]:
        kept, records, version = self._kept, [state.users.records.get(own) for own in user_ids], state.catalogue_version
        answers = self._answers_for(state, user_ids)
        nums = np.array(list(map(answers.num_of_user, user_ids)))
        lists = recommend(answers.bundle, RequestedUsers(nums), ListOptions(KEPT_ITEMS))
        for row, user_id in enumerate(user_ids) if state is self.state else ():
            own = Lists(*(array[row : row + 1].copy() for array in (lists.item_nums, lists.scores, lists.personal)))
            kept.pop(user_id, None)
            kept[user_id] = _KeptList(own, records[row], version, time.monotonic())
        while len(kept) > KEPT_LISTS:
            with suppress(KeyError):
                kept.popitem(last=False)
        return answers, lists

    @staticmethod
    def _holds(kept: _KeptList, state: LiveState, user_id: str) -> bool:
        is_current = (
            kept.records is state.users.records.get(user_id) and kept.catalogue_version == state.catalogue_version
        )
        return is_current and time.monotonic() - kept.made < KEPT_SECONDS
