"""Between the user's own ids and the positions that lists and scores are made with."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.bundle.contents import Bundle
from tiercel.features.point_in_time.totals import earliest_moment
from tiercel.formats.tables.event_columns import TIME
from tiercel.job.periods import moment_text
from tiercel.recommend.caller_columns import RESULT_IDS, typed_ids
from tiercel.recommend.from_bundle import recommend_in_parts, together
from tiercel.recommend.id_spellings import Warn, listed_item_nums
from tiercel.recommend.pipeline import ListOptions
from tiercel.recommend.reasons import reasons
from tiercel.recommend.requested_users import RequestedUsers
from tiercel.recommend.row_features import feature_columns, feature_type, raw_features
from tiercel.recommend.row_scores import score_columns, score_rows
from tiercel.values.parsing import id_text

SOURCES = ("popular", "personal")
RECOMMENDATIONS = pa.schema(
    {"user_id": pa.string(), "item_id": pa.string(), "rank": pa.int32(), "score": pa.float32(), "source": pa.string()}
)


def users_in(bundle: Bundle, rows: pa.Table) -> tuple[pa.Array, RequestedUsers]:
    """The ids as text, and the users, from typed columns as `user_columns` names them."""
    id_name = bundle.ids["users"].name
    ids = id_text(rows[id_name])
    details = [name for name in rows.column_names if name != id_name]
    return ids, RequestedUsers(bundle.retrieval.users.nums_of(ids), rows.select(details) if details else None)


def recommendation_schema(options: ListOptions) -> pa.Schema:
    """The columns of `recommendation_tables`."""
    return RECOMMENDATIONS.append(pa.field("because", pa.string())) if options.explain else RECOMMENDATIONS


def first_rows(ids: pa.Array) -> np.ndarray:
    """A mask of each id's first row. Rows without an id all count."""
    places = pc.dictionary_encode(ids).indices.fill_null(-1).to_numpy()
    first = places < 0
    first[np.unique(places, return_index=True)[1]] = True
    return first


def recommendation_tables(
    bundle: Bundle, ids: pa.Array, users: RequestedUsers, options: ListOptions
) -> Iterator[tuple[int, pa.Table]]:
    """Parts of the result, each with the number of users that it covers."""
    for start, lists in recommend_in_parts(bundle, users, options):
        rows, columns = ranked(bundle, lists.item_nums, lists.scores)
        columns = [ids.take(rows + start), *columns, pa.array(SOURCES).take(lists.personal[rows].astype(np.int8))]
        if options.explain:
            because = reasons(bundle, users.slice(start, len(lists.personal)), lists, options)
            columns.append(pa.array(because[lists.item_nums >= 0], pa.string()))
        yield len(lists.personal), pa.table(columns, schema=recommendation_schema(options))


def basket_table(bundle: Bundle, items: Any, options: ListOptions, warn: Warn) -> pa.Table:
    """What completes the basket of a caller's item ids."""
    nums = listed_item_nums(bundle.retrieval.items, typed_ids(items, "items"), "the basket", warn)
    lists = together(bundle, nums, options)
    return pa.table(ranked(bundle, lists.item_nums, lists.scores)[1], ["item_id", "rank", "score"])


def ranked(bundle: Bundle, item_nums: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, list[pa.Array]]:
    """For each filled place in the lists: its row, and its item's id, rank and score."""
    rows, places = (item_nums >= 0).nonzero()
    ids = bundle.retrieval.items.ids.take(item_nums[rows, places])
    return rows, [ids, pa.array(places + 1, pa.int32()), pa.array(scores[rows, places])]


def score_schema(bundle: Bundle, with_features: bool = False) -> pa.Schema:
    """The columns of `score_table`."""
    fields = {RESULT_IDS[owner]: pa.string() for owner in bundle.ids} | dict.fromkeys(
        score_columns(bundle), pa.float32()
    )
    features = feature_columns(bundle, list(fields)) if with_features else {}
    return pa.schema(fields | {name: feature_type(feature) for name, feature in features.items()})


def score_table(bundle: Bundle, rows: pa.Table, with_features: bool = False) -> pa.Table:
    """The ids and the scores of typed rows, as callers get them."""
    schema = score_schema(bundle, with_features)
    if not len(rows):
        return schema.empty_table()
    ids = [id_text(rows[feature.name]) for feature in bundle.ids.values()]
    features = raw_features(bundle, rows) if with_features else {}
    return pa.table([*ids, *score_rows(bundle, rows).values(), *features.values()], schema=schema)


def too_early_notes(bundle: Bundle, count: int) -> list[str]:
    """For so many rows whose moment the aggregates no longer reach. Nothing is said of ones that nobody asked for."""
    state = bundle.point_in_time
    if not (count and state) or state.automatic:
        return []
    return [
        f"{count:,} rows are from before {moment_text(earliest_moment(state.newest))}. The bundle no longer has the "
        "aggregates of those moments, so they are null, and the rows' scores are averaged over typical ones."
    ]


def count_too_early(bundle: Bundle, rows: pa.Table) -> int:
    """Of typed rows."""
    state = bundle.point_in_time
    early = (
        state.are_too_early(state.measures.keys(rows.select([TIME]))) if state and TIME in rows.column_names else None
    )
    return 0 if early is None else int(early.sum())
