"""Recommending and scoring from file to file, out of core."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import whole
from tiercel.formats.tables.opening import OpenTable
from tiercel.progress import say, step
from tiercel.recommend.caller_columns import RESULT_IDS, row_columns
from tiercel.recommend.files.inputs import open_ids, open_input
from tiercel.recommend.files.outputs import open_output
from tiercel.recommend.pipeline import ListOptions
from tiercel.recommend.requested_users import RequestedUsers
from tiercel.recommend.results import RECOMMENDATIONS, first_rows, recommendation_tables, requested_in, score_table
from tiercel.recommend.scoring import score_names
from tiercel.values.parsing import id_text

SCORED_AT_ONCE = 32_768


def recommend_to_file(bundle: Bundle, users: str | None, options: ListOptions, output: Path, scratch: Path) -> None:
    """For all known users, or once for each user in the file `users`, in its order."""
    known = bundle.retrieval.users
    if users is None:
        _write_lists(bundle, iter([(known.ids, RequestedUsers(np.arange(len(known))), 0)]), len(known), options, output)
    else:
        table = open_ids(bundle, users, "users", scratch)
        _write_lists(bundle, _distinct_users(bundle, table), table.rows, options, output)


def read_item_nums(bundle: Bundle, path: str | None, scratch: Path) -> np.ndarray | None:
    """The known items among those in a file."""
    if path is None:
        return None
    name, items = bundle.ids["items"].name, bundle.retrieval.items
    parts = [np.unique(items.nums_of(whole(rows[name]))) for rows in open_ids(bundle, path, "items", scratch).batches()]
    nums = np.unique(np.concatenate([np.empty(0, np.int32), *parts]))
    if len(nums) and nums[0] < 0:
        say(f"Some ids in {Path(path).name} are not in the catalogue; {len(nums) - 1:,} are.")
    return nums[nums >= 0]


def score_to_file(bundle: Bundle, path: str, output: Path, scratch: Path) -> None:
    bundle.require_ranker()
    table, names = open_input(bundle, path, partial(row_columns, bundle), scratch)
    if absent := [feature.column for feature in bundle.features_in("events") if feature.name not in names]:
        say(f"The file has no context features ({', '.join(absent)}), so they count as null.")
    fields = [(RESULT_IDS[owner], pa.string()) for owner in bundle.ids]
    schema = pa.schema(fields + [(name, pa.float32()) for name in score_names(bundle).values()])
    unknown = dict.fromkeys(bundle.entities, 0)
    with open_output(output, schema) as write, step("Scoring", table.rows) as advance:
        for rows in slices_of(table):
            write(score_table(bundle, rows))
            for owner, entities in bundle.entities.items():
                unknown[owner] += int((entities.nums_of(whole(rows[bundle.ids[owner].name])) < 0).sum())
            advance(rows.num_rows)
    notes = "".join(f"; {count:,} have unknown {owner}" for owner, count in unknown.items() if count)
    say(f"Scored {table.rows:,} rows into {output}{notes}.")


def slices_of(table: OpenTable) -> Iterator[pa.Table]:
    """Pieces that stay small once histories and vectors are joined to them."""
    for piece in table.batches():
        yield from (piece.slice(start, SCORED_AT_ONCE) for start in range(0, piece.num_rows, SCORED_AT_ONCE))


def _write_lists(
    bundle: Bundle,
    groups: Iterator[tuple[pa.Array, RequestedUsers, int]],
    total: int,
    options: ListOptions,
    output: Path,
) -> None:
    served = unknown = written = 0
    with open_output(output, RECOMMENDATIONS) as write, step("Recommending", total, "users") as advance:
        for ids, requested, skipped in groups:
            for users, table in recommendation_tables(bundle, ids, requested, options):
                write(table)
                written += table.num_rows
                advance(users)
            served, unknown = served + len(ids), unknown + int((requested.nums < 0).sum())
            advance(skipped)
    notes = f"; the bundle does not know {unknown:,} of them" if unknown else ""
    notes += f"; {total - served:,} rows repeat an id or have none" if total > served else ""
    say(f"Wrote {written:,} recommendations to {output} for {served:,} users{notes}.")


def _distinct_users(bundle: Bundle, table: OpenTable) -> Iterator[tuple[pa.Array, RequestedUsers, int]]:
    """Each user's first row, piece by piece, with the number of rows passed over."""
    known = bundle.retrieval.users
    done, strangers = np.zeros(len(known) + 1, bool), set()
    for rows in table.batches():
        ids = id_text(rows[bundle.ids["users"].name])
        nums = known.nums_of(ids)
        fresh = first_rows(ids) & ids.is_valid().to_numpy(zero_copy_only=False) & ~done[nums]
        new = np.flatnonzero(fresh & (nums < 0))
        new_ids = ids.take(new).to_pylist()
        fresh[new] = [user_id not in strangers for user_id in new_ids]
        strangers.update(new_ids)
        done[nums[nums >= 0]] = True
        yield *requested_in(bundle, rows.filter(fresh)), int((~fresh).sum())
