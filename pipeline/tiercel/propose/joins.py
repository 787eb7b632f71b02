"""How a table of users or items fits the events: on which columns, and with how many rows for each id."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.errors import InputError
from tiercel.job.redaction import redact
from tiercel.propose import roles
from tiercel.propose.column_profiles import Profile, profile_column
from tiercel.propose.table_profiles import TableProfile, batches_for_a_while
from tiercel.values.arrow import as_mask, decoded
from tiercel.values.columns import Column, plain_name
from tiercel.values.parsing import parse

MAX_CANDIDATES = 20  # columns on each side
MAX_PROPERTIES = 50
_KEY_NAME = r".*(property|attribute|attr|feature|field|variable)(name|key|id)?|key"
_VALUE_NAME = r".*(value|val)"
_TAG_NAME = r".*(tag|genre|category|keyword|topic|interest|label)(name|id)?"


@dataclass(frozen=True)
class Join:
    """The events' `column` holds ids of the table's `key` in this `share` of its rows."""

    column: Profile
    key: Profile
    share: float
    is_named: bool  # the names say so too
    rival: str | None = None  # another column of the events that matches as well


def find_join(events: Sequence[Profile], table: TableProfile, owner: str, events_path: str) -> Join:
    """The pair of columns that match best. Small whole numbers also match by chance, so names count too."""
    other = roles.ID_NAMES["users" if owner == "items" else "items"]
    columns = [c for c in events if not roles.is_named(c, other) and not roles.has_label_name(c)]
    columns, keys = _candidates(columns, owner), _candidates(table.columns, owner)
    keys = [key for key in keys if _is_unique(key) or _names_ids(key, owner) or key is table.columns[0]]
    known, is_whole = _known_ids(columns, keys, table)
    joins = []
    for key in keys:
        for column in columns:
            matched = np.append(as_mask(pc.is_in(column.words, value_set=known[key.name])), False)[column.codes]
            alike = plain_name(column.bare_name) == plain_name(key.bare_name) and roles.has_id_name(key)
            is_named = roles.is_named(column, roles.ID_NAMES[owner]) and _names_ids(key, owner)
            share = 1.0 if (is_named or alike) and not is_whole else matched.sum() / column.filled
            joins.append(Join(column, key, share, is_named or alike))

    def merit(join: Join) -> tuple[float, int]:
        names = (
            0.1 * (plain_name(join.column.bare_name) == plain_name(join.key.bare_name))
            + 0.3 * roles.is_named(join.column, roles.ID_NAMES[owner])
            + 0.1 * join.is_named
        )
        by_chance = join.column.is_whole and not join.is_named
        # A column of few values, such as a brand, may be in both files too.
        variety = min(len(join.column.words) / max(len(join.key.words), 1), 1) * (0.2 if by_chance else 0)
        score = join.share + names - 0.3 * by_chance + variety - 0.5 * (not _is_unique(join.key))
        return round(score, 2), len(join.column.words)

    matching = [join for join in joins if join.share > 0]
    named = [
        join for join in joins if roles.is_named(join.column, roles.ID_NAMES[owner]) and _names_ids(join.key, owner)
    ]
    if named and not any(join.share > 0 for join in named):
        matching = [join for join in matching if not join.column.is_whole or join.is_named]
    if not matching:
        raise _no_shared_ids(named, table, owner, events_path)
    best = max(matching, key=merit)
    rivals = (j for j in matching if j.column is not best.column and j.is_named and j.share >= best.share)
    return replace(best, rival=next((join.column.name for join in rivals), None))


def varying_columns(key: Profile, columns: Sequence[Profile]) -> list[Profile]:
    """Those that have several values for some id."""
    if len(key.words) == key.filled:
        return []
    return [column for column in columns if roles.agreement(key.codes, column.codes) < 1]


def find_period(key: Profile, varying: Sequence[Profile]) -> list[Profile]:
    """The columns for `valid_from` and perhaps `valid_to`, if an id's rows follow each other in time."""
    dates = [column for column in varying if roles.holds_times(column)]
    if len(dates) == len(varying) or any(roles.is_named(column, _KEY_NAME) for column in varying):
        return []
    times = {own: own.numbers if own.times is None else own.times for own in dates}
    starts = [own for own in dates if own.filled == len(np.unique(key.codes + 1j * own.codes)) == len(own.codes)]
    if (start := min(starts, key=lambda column: np.nanmean(times[column]), default=None)) is None:  # type: ignore[arg-type]
        return []
    ends = [own for own in dates if own is not start and not (times[own] < times[start]).any()]  # type: ignore[operator]
    return [start, *(own for own in ends[:1] if roles.is_named(own, ".*(to|until|end|ends|expir).*"))]


def table_rows(column: Profile, key: Profile) -> np.ndarray:
    """For each event, the first row of the table's sample that has its id, or -1."""
    firsts = np.unique(np.append(key.codes, -1), return_index=True)[1][1:]
    places = pc.index_in(column.words, value_set=key.words).fill_null(-1).to_numpy()
    return np.append(firsts, -1)[np.append(places, -1)[column.codes]]


def find_long(key: Profile, varying: Sequence[Profile]) -> tuple[Profile | None, Profile] | None:
    """The columns for `long.key` and `long.value`. None if ids repeat so seldom that it looks like a mistake."""
    if not varying or len(key.words) > 0.9 * key.filled:
        return None
    varying = [column for column in varying if not roles.holds_times(column)] or varying
    names = [column for column in varying if roles.is_named(column, _KEY_NAME)]
    values = [column for column in varying if roles.is_named(column, _VALUE_NAME)]
    others = [column for column in varying if not values or column is not values[0]]
    if values and others:
        return (names or others)[0], values[0]
    tags = [column for column in varying if roles.is_named(column, _TAG_NAME)]
    if len(varying) == 2 and not tags and varying[0].shape == "word" and len(varying[0].words) <= MAX_PROPERTIES:
        return varying[0], varying[1]
    words = [column for column in varying if column.shape == "word"]
    return None, (tags or words or varying)[0]


def property_profiles(key: Profile, names: Profile, values: Profile) -> list[Profile]:
    """The commonest properties of a long table, each as a column of its own."""
    counts = np.bincount(names.codes[names.codes >= 0])
    profiles = []
    for code in np.sort(np.argsort(-counts, kind="stable")[:MAX_PROPERTIES]):
        rows = (names.codes == code) & (values.codes >= 0)
        profile = profile_column(names.words[int(code)].as_py(), values.words.take(values.codes[rows]))
        ids = key.codes[rows]
        has_several = len(np.unique(ids)) < len(ids) and roles.agreement(ids, values.codes[rows]) < 1
        profiles.append(replace(profile, shape="list") if has_several and profile.shape != "empty" else profile)
    return profiles


def _names_ids(column: Profile, owner: str) -> bool:
    return roles.is_named(column, f"{roles.ID_NAMES[owner]}|id")


def _is_unique(key: Profile) -> bool:
    return len(key.words) > 0.5 * len(key.codes)


def _candidates(columns: Sequence[Profile], owner: str) -> list[Profile]:
    possible = [column for column in columns if roles.could_be_id(column) or _names_ids(column, owner)]
    possible = [column for column in possible if column.filled and column.lengths is None]
    return sorted(possible, key=lambda column: (not _names_ids(column, owner), -len(column.words)))[:MAX_CANDIDATES]


def _known_ids(
    columns: Sequence[Profile], keys: Sequence[Profile], table: TableProfile
) -> tuple[dict[str, pa.Array], bool]:
    """Each key's values, and whether those are all that matter. The events' ids may lie anywhere in a large table."""
    if table.is_complete or not columns:
        return {key.name: key.words for key in keys}, True
    wanted = pc.unique(pa.concat_arrays([column.words for column in columns]))
    found, batch = {key.name: [key.words] for key in keys}, None
    for batch in batches_for_a_while(table.source, {key.name: Column(key.name, "id") for key in keys}):
        for name, array in batch.columns.items() if batch else ():
            ids = decoded(parse(array, Column(name, "id"), table.source.name).values).cast(pa.string())
            found[name].append(pc.unique(ids.filter(pc.is_in(ids, value_set=wanted))))
    return {name: pa.concat_arrays(arrays) for name, arrays in found.items()}, batch is not None


def _no_shared_ids(named: Sequence[Join], table: TableProfile, owner: str, events_path: str) -> InputError:
    examples = ""
    if named:
        column, key = named[0].column, named[0].key
        examples = (
            f": its {key.name!r} has {key.words[0].as_py()[:40]!r}, "
            f"and the events' {column.name!r} has {column.words[0].as_py()[:40]!r}"
        )
    return InputError(
        f"{redact(table.path)} has no column of ids that {redact(events_path)} shares{examples}. "
        f"Check that it is the table of {owner}, and that both files spell the ids alike, with the same zeros and case."
    )
