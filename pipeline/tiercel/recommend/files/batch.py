"""Recommending and scoring from file to file, out of core."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import whole
from tiercel.formats.tables.event_columns import TIME
from tiercel.formats.tables.opening import OpenTable
from tiercel.job.redaction import redact
from tiercel.progress import say, step
from tiercel.recommend.caller_columns import RESULT_IDS, misspelt_row_columns, row_columns
from tiercel.recommend.files.inputs import open_ids, open_input, warn
from tiercel.recommend.files.outputs import Output, open_output
from tiercel.recommend.id_spellings import listed_item_nums, spelling_warnings
from tiercel.recommend.pipeline import ListOptions
from tiercel.recommend.requested_users import RequestedUsers
from tiercel.recommend.results import first_rows, recommendation_schema, recommendation_tables, score_table, users_in
from tiercel.recommend.scoring import score_names
from tiercel.values.columns import Column
from tiercel.values.parsing import id_text

SCORED_AT_ONCE = 32_768


def recommend_to_file(bundle: Bundle, users: str | None, options: ListOptions, output: Output, scratch: Path) -> None:
    """For all known users, or once for each user in the file `users`, in its order."""
    known = bundle.retrieval.users
    if users is None:
        everyone = known.ids, RequestedUsers(np.arange(len(known))), 0
        _write_lists(bundle, [everyone], len(known), options, output)
    else:
        table = open_ids(bundle, users, "users", scratch)
        pieces = _checking_spellings(bundle, table.batches(), users)
        _write_lists(bundle, _distinct_users(bundle, pieces), table.rows, options, output)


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


def score_to_file(bundle: Bundle, path: str, output: Output, scratch: Path) -> None:
    """One row of scores for each row of the file, in its order."""
    bundle.require_ranker()
    warnings: list[str] = []

    def match(names: Sequence[str], where: str) -> dict[str, Column]:
        columns = row_columns(bundle, names, where)
        warnings[:] = misspelt_row_columns(bundle, names, columns, where)
        return columns

    table, names = open_input(bundle, path, match, scratch)
    for text in warnings:
        warn(text)
    context = [feature for feature in bundle.features_in("events") if feature.role != "clock" or TIME not in names]
    if absent := [feature.column for feature in context if feature.name not in names]:
        say(f"The file has no context features ({', '.join(absent)}), so each score is an average over contexts.")
    fields = [(RESULT_IDS[owner], pa.string()) for owner in bundle.ids]
    schema = pa.schema(fields + [(name, pa.float32()) for name in score_names(bundle).values()])
    unknown = dict.fromkeys(bundle.entities, 0)
    with open_output(output, schema) as write, step("Scoring", table.rows) as advance:
        for rows in _checking_spellings(bundle, slices_of(table), path):
            write(score_table(bundle, rows))
            for owner, entities in bundle.entities.items():
                unknown[owner] += int((entities.nums_of(whole(rows[bundle.ids[owner].name])) < 0).sum())
            advance(rows.num_rows)
    notes = "".join(f"; {count:,} have unknown {owner}" for owner, count in unknown.items() if count)
    say(f"Scored {table.rows:,} rows into {output.path}{notes}.")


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
) -> None:
    served = unknown = written = 0
    with open_output(output, recommendation_schema(options)) as write, step("Recommending", total, "users") as advance:
        for ids, users, skipped in groups:
            for covered, table in recommendation_tables(bundle, ids, users, options):
                write(table)
                written += table.num_rows
                advance(covered)
            served += len(ids)
            unknown += int((users.nums < 0).sum())
            advance(skipped)
    notes = f"; the bundle does not know {unknown:,} of them" if unknown else ""
    notes += f"; {total - served:,} rows repeat an id or have none" if total > served else ""
    say(f"Wrote {written:,} recommendations to {output.path} for {served:,} users{notes}.")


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
