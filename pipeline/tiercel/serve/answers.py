"""One bundle's answers to requests: a translation to and from JSON, with no ranking logic of its own."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle, with_parts
from tiercel.bundle.layout import READY_K
from tiercel.errors import InputError
from tiercel.job.features import Owner
from tiercel.recommend.call_options import list_options, with_context, with_rules
from tiercel.recommend.caller_columns import (
    detail_columns,
    misspelt_row_columns,
    row_columns,
    spellings,
    typed_ids,
    typed_table,
)
from tiercel.recommend.from_bundle import is_rescored, ready_lists, recommend, similar, together
from tiercel.recommend.id_spellings import known_nums, listed_item_nums, spelling_warnings
from tiercel.recommend.pipeline import ListOptions, Lists
from tiercel.recommend.reasons import reasons
from tiercel.recommend.requested_users import RECENT_ITEMS, RequestedUsers
from tiercel.recommend.results import SOURCES, count_too_early, too_early_notes
from tiercel.recommend.row_scores import score_columns, score_rows
from tiercel.recommend.scoring import score_names, stored
from tiercel.serve.messages import (
    MAX_ROW_SHAPES,
    ListRequest,
    RecommendRequest,
    Scalar,
    ScoreRequest,
    SimilarRequest,
    TogetherRequest,
)
from tiercel.signals.interface import Users
from tiercel.store.event_log import EventLog
from tiercel.values.columns import Column, plain_name

# A scan of this many numbers takes about a millisecond: too little to be worth handing to a thread.
QUICK_SCAN = 8_000_000


class _RowGroup(NamedTuple):
    columns: dict[str, Column]
    where: str  # for messages
    positions: list[int]


def with_warnings(answer: dict[str, Any], warnings: list[str]) -> dict[str, Any]:
    """The key is there only if there is something to say."""
    return {**answer, "warnings": warnings} if warnings else answer


class Answers:
    """Each method that takes a request returns the JSON body of its answer."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self._nums: dict[Owner, dict[str, int]] = {}

    def for_bundle(self, bundle: Bundle) -> "Answers":
        """From a later state of the same bundle, whose users and first items are the same."""
        return with_parts(self, bundle=bundle)

    def num_of_user(self, user_id: str) -> int:
        """-1 for an unknown one. The id is in its one spelling."""
        return self._nums_of("users").get(user_id, -1)

    def num_of_item(self, item_id: str) -> int:
        """The same."""
        return self._nums_of("items").get(item_id, -1)

    @cached_property
    def item_events(self) -> np.ndarray:
        """[items]: how many events the bundle has of each."""
        return np.bincount(self.bundle.retrieval.users.log.item_nums, minlength=len(self.bundle.retrieval.items))

    @staticmethod
    def id_text(given: Any, where: str = "user_id") -> str:
        """A request's id in its one spelling. Most need no change."""
        is_plain = (isinstance(given, str) and given.isascii() and "." not in given) or type(given) is int
        return str(given) if is_plain else typed_ids(given, where)[0].as_py() or ""

    def user_ids_in(self, rows: list[dict[str, Any]]) -> list[str]:
        """The distinct ones, of rows to score."""
        names = (
            set(map(plain_name, spellings(self.bundle, self.bundle.ids["users"]))) if "users" in self.bundle.ids else ()
        )
        given = (
            own for row in rows for key, own in row.items() if plain_name(key) in names and isinstance(own, Scalar)
        )
        return [own for own in dict.fromkeys(self.id_text(own) for own in given if own is not None) if own]

    def warm_up(self, models: bool) -> None:
        """Do now what the first requests would wait for. Without `models`, only what every request needs."""
        bundle = self.bundle
        if bundle.can_recommend:
            self.num_of_user("")
            if models or (ready := bundle.retrieval.ready) is None or ready.user_nums is not None:
                recommend(bundle, RequestedUsers(np.zeros(1, int)), ListOptions(READY_K + 1))
            if models:
                visitor = EventLog.empty(1).continued(np.zeros(1, int), np.zeros(1, int), bundle.retrieval.pace)
                bundle.retrieval.blend.encoded(Users(visitor, stored(bundle, "users", np.full(1, -1))))
        if bundle.can_score and (models or not bundle.can_recommend):
            ids = {feature.name: pa.nulls(1, pa.string()) for feature in bundle.ids.values()}
            score_rows(bundle, pa.table(ids or {bundle.features[0].name: pa.nulls(1)}))

    def recommend_at_once(self, request: RecommendRequest) -> dict[str, Any] | None:
        """The answer, if it takes less time than handing the request to a thread would."""
        if not request.is_plain or request.user_id is None or not self.bundle.can_recommend:
            return None
        is_quick = self.bundle.retrieval.blend.towers.item_vectors.size <= QUICK_SCAN and not is_rescored(self.bundle)
        return self.stored_list(request) or (self.recommend(request) if is_quick else None)

    def stored_list(self, request: RecommendRequest) -> dict[str, Any] | None:
        """For a plain request, if the bundle has the answer."""
        num, options = self.num_of_user(self.id_text(request.user_id)), ListOptions(request.k, request.include_seen)
        lists = ready_lists(self.bundle, np.array([num]), options) if num >= 0 else None
        return self.as_answer(lists) if lists else None

    def recommend(self, request: RecommendRequest) -> dict[str, Any]:
        """For `/recommend`. May load a network, so it belongs on a thread."""
        if request.user_id is None and request.features is None and request.recent_items is None:
            raise InputError("Give a `user_id`, or describe a new user by `recent_items` or `features`.")
        nums = np.array([-1 if request.user_id is None else self.num_of_user(self.id_text(request.user_id))])
        details = self._details(request)
        warnings = spelling_warnings(self.bundle, details, "`recent_items`") if details else []
        options = replace(
            self.options(request, warnings), include_seen=request.include_seen, only_seen=request.only_seen
        )
        options = with_context(self.bundle, options, request.context, warnings.append)
        lists = recommend(self.bundle, users := RequestedUsers(nums, details), options)
        answer = self.as_answer(lists)
        if request.explain:
            for item, because in zip(answer["items"], reasons(self.bundle, users, lists, options)[0], strict=False):
                item["because"] = because
        return with_warnings(answer, warnings)

    def together(self, request: TogetherRequest) -> dict[str, Any]:
        """For `/together`."""
        warnings: list[str] = []
        ids = typed_ids(request.item_ids, "item_ids")
        nums = listed_item_nums(self.bundle.retrieval.items, ids, "`item_ids`", warnings.append)
        lists = together(self.bundle, nums, self.options(request, warnings))
        return with_warnings({"items": self._items(lists.item_nums[0], lists.scores[0])}, warnings)

    def similar(self, request: SimilarRequest) -> dict[str, Any]:
        """For `/similar`."""
        nums = known_nums(self.bundle.retrieval.items, typed_ids(request.item_id, "item_id"), "item")
        warnings: list[str] = []
        item_nums, scores = similar(self.bundle, nums, self.options(request, warnings))
        return with_warnings({"items": self._items(item_nums[0], scores[0])}, warnings)

    def score(self, request: ScoreRequest) -> dict[str, Any]:
        """For `/score`."""
        names = score_names(self.bundle)
        scores = np.empty((len(score_columns(self.bundle)), len(request.rows)), np.float32)
        warnings: list[str] = []
        for group in self._row_groups(request.rows, warnings):
            rows = [request.rows[position] for position in group.positions]
            values = {column.name: [row[column.name] for row in rows] for column in group.columns.values()}
            table = typed_table(values, group.columns, group.where)
            scores[:, group.positions] = list(score_rows(self.bundle, table).values())
            warnings += too_early_notes(self.bundle, count_too_early(self.bundle, table))
        first, *others = scores.tolist()
        objectives = {"objectives": others.pop()} if self.bundle.job.objectives else {}
        other_scores = dict(zip(list(names)[1:], others, strict=True))
        return with_warnings({"scores": first, "other_scores": other_scores, **objectives}, warnings)

    def options(self, request: ListRequest, warnings: list[str]) -> ListOptions:
        """The request's rules."""
        options = list_options(self.bundle, request.k, None, request.exclude or None, request.allow, warnings.append)
        return with_rules(self.bundle, options, request.where, request.at_most, warnings.append)

    def _row_groups(self, rows: list[dict[str, Any]], warnings: list[str]) -> list[_RowGroup]:
        """An absent key is not a null: the bundle's own value stands. So rows go by the features that they have."""
        by_keys = defaultdict(list)
        for position, row in enumerate(rows):
            by_keys[frozenset(row)].append(position)
        if len(by_keys) > MAX_ROW_SHAPES:
            raise InputError(f"The rows have over {MAX_ROW_SHAPES} different sets of keys. Send nulls instead.")
        groups: dict[frozenset[str], _RowGroup] = {}
        for keys, positions in by_keys.items():
            where = "`rows`" if len(by_keys) == 1 else f"`rows` with the features of rows[{positions[0]}]"
            names = sorted(keys)
            columns = row_columns(self.bundle, names, where)
            used = frozenset(column.name for column in columns.values())
            groups.setdefault(used, _RowGroup(columns, where, [])).positions.extend(positions)
            if not warnings:
                warnings += misspelt_row_columns(self.bundle, names, columns, where)
        for group in groups.values():
            group.positions.sort()
        return list(groups.values())

    def _details(self, request: RecommendRequest) -> pa.Table | None:
        values: dict[str, list[Any]] = {name: [value] for name, value in (request.features or {}).items()}
        if request.recent_items:
            values[RECENT_ITEMS] = [request.recent_items]
        if not values:
            return None
        columns = detail_columns(self.bundle, list(values), "`features`")
        if unknown := values.keys() - {column.name for column in columns.values()}:
            known = [feature.column for feature in self.bundle.features_in("users") if feature.role == "feature"]
            raise InputError(
                f"There is no user feature {min(unknown)[:60]!r}. The model has: {', '.join(known) or 'none'}."
            )
        return typed_table(values, columns, "`features`")

    def as_answer(self, lists: Lists, k: int | None = None) -> dict[str, Any]:
        """The first list, or its first k items."""
        items = self._items(lists.item_nums[0, :k], lists.scores[0, :k])
        return {"items": items, "source": SOURCES[int(lists.personal[0])]}

    def _items(self, nums: np.ndarray, scores: np.ndarray) -> list[dict[str, Any]]:
        pairs = zip(self.bundle.retrieval.items.id_list(nums[nums >= 0]), scores.tolist(), strict=False)
        return [{"item_id": item_id, "score": score} for item_id, score in pairs]

    def _nums_of(self, owner: Owner) -> dict[str, int]:
        if owner not in self._nums:
            known = self.bundle.entities[owner].ids.to_numpy(False) if owner in self.bundle.entities else ()
            self._nums[owner] = {own: num for num, own in enumerate(known)}
        return self._nums[owner]
