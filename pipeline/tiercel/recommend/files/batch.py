"""Recommending and scoring from file to file, out of core."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.formats.tables.event_columns import TIME
from tiercel.formats.tables.lookups import context_keys
from tiercel.formats.tables.opening import OpenTable
from tiercel.job.redaction import redact
from tiercel.progress import say, step
from tiercel.recommend.audience import audiences
from tiercel.recommend.caller_columns import lookup_keys, misspelt_row_columns, row_columns, typed_ids
from tiercel.recommend.files.inputs import open_events, open_ids, warn
from tiercel.recommend.files.outputs import Output, open_output
from tiercel.recommend.id_spellings import known_nums, listed_item_nums, spelling_warnings
from tiercel.recommend.item_columns import item_columns
from tiercel.recommend.pipeline import ListOptions
from tiercel.recommend.requested_users import RequestedUsers
from tiercel.recommend.results import (
    count_too_early,
    first_rows,
    recommendation_schema,
    recommendation_tables,
    score_schema,
    score_table,
    too_early_notes,
    users_in,
)
from tiercel.values.columns import Column
from tiercel.values.parsing import id_text

SCORED_AT_ONCE = 32_768


def recommend_to_file(
    bundle: Bundle, users: str | None, options: ListOptions, output: Output, scratch: Path, columns: Sequence[str] = ()
) -> None:
    """For all known users, or once for each user in the file `users`, in its order. `columns` are the items'."""
    known, added = bundle.retrieval.users, item_columns(bundle, columns, recommendation_schema(options).names)
    if users is None:
        everyone = known.ids, RequestedUsers(np.arange(len(known))), 0
        _write_lists(bundle, [everyone], len(known), options, output, added)
    else:
        table = open_ids(bundle, users, "users", scratch)
        pieces = _checking_spellings(bundle, table.batches(), users)
        _write_lists(bundle, _distinct_users(bundle, pieces), table.rows, options, output, added)


def audiences_to_file(bundle: Bundle, items: Sequence[str], options: ListOptions, output: Output) -> None:
    """The likeliest users for each of the `items`."""
    model, ids = bundle.retrieval, typed_ids(items, "ITEM").unique()
    if bundle.job.sessions_are_users:
        raise InputError("This bundle knows sessions and no users, so it has no audience. Add `users` to the job.")
    nums = known_nums(model.items, ids, "item")
    if (available := model.attributes.available) is not None and not available[nums].all():
        warn(f"{ids[int(available[nums].argmin())].as_py()!r:.60} is not available, so no list would hold it.")
    with step("Scoring users", len(model.users), "users") as advance:
        users, scores = audiences(bundle, nums, options, advance)
    rows, places = (users >= 0).nonzero()
    columns = (
        ids.take(rows),
        model.users.ids.take(users[rows, places]),
        places.astype(np.int32) + 1,
        scores[rows, places],
    )
    table = pa.table(list(columns), ["item_id", "user_id", "rank", "score"])
    with open_output(output, table.schema, bundle) as write:
        write(table)
    say(f"Wrote {len(table):,} users to {output.place} for {len(ids):,} items.")


def read_item_nums(bundle: Bundle, path: str | None, scratch: Path) -> np.ndarray | None:
    """The known items in a file of items to exclude or allow."""
    if path is None:
        return None
    name, items = bundle.ids["items"].name, bundle.retrieval.items
    parts = [id_text(rows[name]).unique() for rows in open_ids(bundle, path, "items", scratch).batches()]
    ids = pa.chunked_array(parts, pa.string()).unique().drop_null()
    nums = listed_item_nums(items, ids, redact(path), warn)
    if 0 < len(nums) < len(ids):
        say(f"Some ids in {Path(redact(path)).name} are not in the catalogue; {len(nums):,} of {len(ids):,} are.")
    return nums


def score_to_file(bundle: Bundle, path: str, output: Output, scratch: Path, with_features: bool = False) -> None:
    """One row of scores for each row of the file, in its order."""
    bundle.require_ranker()
    warnings: list[str] = []

    def match(names: Sequence[str], where: str) -> dict[str, Column]:
        columns = row_columns(bundle, names, where)
        warnings[:] = misspelt_row_columns(bundle, names, columns, where)
        return columns

    table, names = open_events(bundle, path, match, scratch)
    for text in warnings:
        warn(text)
    context = [
        own
        for own in bundle.features_in("events")
        if own.role == "feature" or (own.role == "clock" and TIME not in names)
    ]
    absent = [feature.column for feature in context if feature.name not in names]
    absent += [
        column.name
        for name, column in lookup_keys(bundle).items()
        if name in context_keys(bundle.job) and name not in names
    ]
    if absent := list(dict.fromkeys(absent)):
        say(f"The file has no context features ({', '.join(absent)}), so each score is an average over contexts.")
    schema, too_early = score_schema(bundle, with_features), 0
    unknown = dict.fromkeys(bundle.entities, 0)
    with open_output(output, schema, bundle) as write, step("Scoring", table.rows) as advance:
        for rows in _checking_spellings(bundle, slices_of(table), path):
            write(score_table(bundle, rows, with_features))
            too_early += count_too_early(bundle, rows)
            for owner, entities in bundle.entities.items():
                unknown[owner] += int((entities.nums_of(whole(rows[bundle.ids[owner].name])) < 0).sum())
            advance(rows.num_rows)
    for text in too_early_notes(bundle, too_early):
        warn(text)
    notes = "".join(f"; {count:,} have unknown {owner}" for owner, count in unknown.items() if count)
    say(f"Scored {table.rows:,} rows into {output.place}{notes}.")


def slices_of(table: OpenTable) -> Iterator[pa.Table]:
    """Pieces that stay small once histories and vectors are joined to them."""
    for piece in table.batches():
        yield from (piece.slice(start, SCORED_AT_ONCE) for start in range(0, piece.num_rows, SCORED_AT_ONCE))


def _checking_spellings(bundle: Bundle, pieces: Iterable[pa.Table], path: str) -> Iterator[pa.Table]:
    """The pieces as they are, with a warning for the first one that has misspelt ids."""
    warnings: list[str] = []
    for rows in pieces:
        if not warnings:
            warnings = spelling_warnings(bundle, rows, redact(path))
            for text in warnings:
                warn(text)
        yield rows


def _write_lists(
    bundle: Bundle,
    groups: Iterable[tuple[pa.Array, RequestedUsers, int]],
    total: int,
    options: ListOptions,
    output: Output,
    added: Mapping[str, pa.Array],
) -> None:
    served = unknown = written = 0
    schema = pa.schema([*recommendation_schema(options), *((name, own.type) for name, own in added.items())])
    with open_output(output, schema, bundle) as write, step("Recommending", total, "users") as advance:
        for ids, users, skipped in groups:
            for covered, table in recommendation_tables(bundle, ids, users, options):
                nums = bundle.retrieval.items.nums_of(whole(table["item_id"])) if added else None
                write(pa.table([*table.columns, *(own.take(nums) for own in added.values())], schema=schema))
                written += table.num_rows
                advance(covered)
            served += len(ids)
            unknown += int((users.nums < 0).sum())
            advance(skipped)
    notes = f"; the bundle does not know {unknown:,} of them" if unknown else ""
    notes += f"; {total - served:,} rows repeat an id or have none" if total > served else ""
    say(f"Wrote {written:,} recommendations to {output.place} for {served:,} users{notes}.")


def _distinct_users(bundle: Bundle, pieces: Iterable[pa.Table]) -> Iterator[tuple[pa.Array, RequestedUsers, int]]:
    """Each user's first row, piece by piece, with the number of rows passed over."""
    known = bundle.retrieval.users
    done = np.zeros(len(known) + 1, bool)  # The last place, for a num of -1, stays false.
    strangers: set[str] = set()
    for rows in pieces:
        ids = id_text(rows[bundle.ids["users"].name])
        nums = known.nums_of(ids)
        fresh = first_rows(ids) & ids.is_valid().to_numpy(zero_copy_only=False) & ~done[nums]
        new = np.flatnonzero(fresh & (nums < 0))
        new_ids = ids.take(new).to_pylist()
        fresh[new] = [user_id not in strangers for user_id in new_ids]
        strangers.update(new_ids)
        done[nums[nums >= 0]] = True
        yield *users_in(bundle, rows.filter(fresh)), int((~fresh).sum())
