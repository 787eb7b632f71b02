"""A trained bundle, with data frames in and out."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.bundle.entities import Entities
from tiercel.errors import InputError
from tiercel.recommend.call_options import list_options, with_context, with_rules
from tiercel.recommend.caller_columns import (
    misspelt_row_columns,
    row_columns,
    typed_ids,
    typed_table,
    unused_user_columns,
    user_columns,
)
from tiercel.recommend.from_bundle import similar
from tiercel.recommend.id_spellings import known_nums, spelling_warnings
from tiercel.recommend.results import (
    basket_table,
    count_too_early,
    first_rows,
    ranked,
    recommendation_schema,
    recommendation_tables,
    score_table,
    too_early_notes,
    users_in,
)
from tiercel.signals.towers import Towers
from tiercel.values.parsing import id_text

Id = str | int
Ids = Id | Iterable[Id]
Rule = str | Mapping[str, Any]
Where = Rule | Sequence[Rule]

_FRAME = "The data frame"


class Recommender:
    """Open one with `Recommender.load`. Ids go in as text or numbers and come back as text. Threads may share one."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Recommender":
        """Verify a bundle and open it. The folder may be moved, replaced or deleted afterwards."""
        return cls(Bundle(Path(path).expanduser()))

    def recommend(
        self,
        users: Ids | pd.DataFrame | None = None,
        k: int = 10,
        *,
        include_seen: bool | None = None,
        exclude: Ids | None = None,
        allow: Ids | None = None,
        where: Where | None = None,
        at_most: Mapping[str, int] | None = None,
        context: Mapping[str, Any] | None = None,
        explain: bool = False,
        only_seen: bool = False,
    ) -> pd.DataFrame:
        """The top `k` items for each user, as `user_id`, `item_id`, `rank` (from 1), `score` and `source`.

        `users` is an id, many ids, or None for all known users. A data frame may add user features and
        `recent_items` (a list, oldest first) to the id, which is how a new user gets a personal list. Any other
        unknown user gets popular items, and `source` is then "popular" instead of "personal".

        `include_seen` defaults to the job's `retrieval.include_seen`, and `only_seen` lists nothing but items that the
        user has met. Items in `exclude` never come back; with `allow`, only those items do. Columns that the model does
        not know, and misspelt ids, give a warning.

        `where` holds conditions on item columns, such as `{"column": "price", "below": 50}` or "price<50", and
        `at_most={"brand": 2}` limits the items with one value of a column. `context` gives the ranker features of the
        moment, such as `{"hour": 18}`. `explain` adds the column `because`.
        """
        bundle, model = self._bundle, self._bundle.retrieval
        notices: list[str] = []
        options = list_options(bundle, k, include_seen, exclude, allow, notices.append)
        options = with_rules(
            bundle, replace(options, explain=explain, only_seen=only_seen), where, at_most, notices.append
        )
        options = with_context(bundle, options, context, notices.append)
        id_name = bundle.ids["users"].name
        if isinstance(users, pd.DataFrame):
            columns = user_columns(bundle, _names(users), _FRAME)
            table = typed_table(users, columns, _FRAME)
            notices += unused_user_columns(bundle, [str(name) for name in users.columns], columns, _FRAME)
        else:
            table = pa.table({id_name: model.users.ids if users is None else typed_ids(users, "users")})
        if users is not None:
            table = table.filter(first_rows(id_text(table[id_name])))
            notices += spelling_warnings(bundle, table, "`users`")
        _warn(notices)
        parts = [part for _, part in recommendation_tables(bundle, *users_in(bundle, table), options)]
        return pa.concat_tables([recommendation_schema(options).empty_table(), *parts]).to_pandas()

    def score(self, rows: pd.DataFrame, *, features: bool = False) -> pd.DataFrame:
        """The ranker's `score` for each row of raw events, after `user_id` and `item_id`, under the same index.

        What the bundle knows of the user and the item is joined by id. Further labels come as `score_NAME`, and the
        job's objectives as `objective`. `features` adds each feature, as it was before encoding.
        """
        self._bundle.require_ranker()
        if not isinstance(rows, pd.DataFrame):
            raise InputError(f"Expected a pandas data frame, got a {type(rows).__name__}.")
        columns = row_columns(self._bundle, _names(rows), _FRAME)
        table = typed_table(rows, columns, _FRAME)
        _warn(misspelt_row_columns(self._bundle, _names(rows), columns, _FRAME))
        _warn(spelling_warnings(self._bundle, table, _FRAME))
        _warn(too_early_notes(self._bundle, count_too_early(self._bundle, table)))
        return score_table(self._bundle, table, features).to_pandas().set_index(rows.index)

    def similar_items(
        self,
        items: Ids,
        k: int = 10,
        *,
        exclude: Ids | None = None,
        allow: Ids | None = None,
        where: Where | None = None,
        at_most: Mapping[str, int] | None = None,
    ) -> pd.DataFrame:
        """Each item's `k` nearest others, as `item_id`, `similar_item_id`, `rank` and `score` (the cosine)."""
        notices: list[str] = []
        options = list_options(self._bundle, k, None, exclude, allow, notices.append)
        options = with_rules(self._bundle, options, where, at_most, notices.append)
        _warn(notices)
        ids = typed_ids(items, "items").unique()
        nums = known_nums(self._bundle.retrieval.items, ids, "item")
        rows, columns = ranked(self._bundle, *similar(self._bundle, nums, options))
        return pa.table([ids.take(rows), *columns], ["item_id", "similar_item_id", "rank", "score"]).to_pandas()

    def together(
        self,
        items: Ids,
        k: int = 10,
        *,
        exclude: Ids | None = None,
        allow: Ids | None = None,
        where: Where | None = None,
        at_most: Mapping[str, int] | None = None,
    ) -> pd.DataFrame:
        """The `k` items that complete one basket, as `item_id`, `rank` and `score`. Unknown ids are passed over."""
        notices: list[str] = []
        options = list_options(self._bundle, k, None, exclude, allow, notices.append)
        options = with_rules(self._bundle, options, where, at_most, notices.append)
        table = basket_table(self._bundle, items, options, notices.append)
        _warn(notices)
        return table.to_pandas()

    def user_embeddings(self, users: Ids | None = None) -> pd.DataFrame:
        """A row for each known user, or for each of `users`, indexed by `user_id`."""
        model = self._bundle.retrieval
        return _embeddings(model.users, model.user_vectors[Towers.name], users, "user")

    def item_embeddings(self, items: Ids | None = None) -> pd.DataFrame:
        """A row for each known item, or for each of `items`. Its product with a user's row is the towers' score."""
        model = self._bundle.retrieval
        return _embeddings(model.items, model.blend.towers.item_vectors, items, "item")


def _warn(notices: Iterable[str]) -> None:
    for notice in notices:
        warnings.warn(notice, stacklevel=3)  # at the caller of the public method


def _names(frame: pd.DataFrame) -> list[str]:
    return [name for name in frame.columns if isinstance(name, str)]


def _embeddings(entities: Entities, vectors: np.ndarray, wanted: Ids | None, noun: str) -> pd.DataFrame:
    nums = np.arange(len(entities)) if wanted is None else known_nums(entities, typed_ids(wanted, f"{noun}s"), noun)
    return pd.DataFrame(vectors[nums], pd.Index(entities.ids.take(nums).to_pandas(), name=f"{noun}_id"))
