"""An update's rows of the users, the items and the joins."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.errors import InputError
from tiercel.features.point_in_time.dated_rows import DatedRows
from tiercel.formats.tables.dated import with_newer_rows
from tiercel.formats.tables.side_tables import key_columns, read_side_table, todays_rows
from tiercel.job.features import Owner
from tiercel.job.redaction import redact
from tiercel.job.schema import Dated, Job
from tiercel.recommend.files.inputs import for_any_format, warn
from tiercel.recommend.id_spellings import spelling_warnings
from tiercel.store.processed import ID


@dataclass(frozen=True)
class NewTables:
    """`by_id` has the rows that now describe some users or items, and `dated` each looked-up table that has changed."""

    by_id: dict[Owner, pa.Table]
    dated: dict[str, DatedRows]


def read_tables(bundle: Bundle, paths: Mapping[str, str], scratch: Path) -> NewTables:
    """`paths` are by `users`, `items` or a join's name. Dated users and items move on to today even without a file."""
    state, by_id, dated = bundle.point_in_time, {}, {}
    for name, path in paths.items():
        table = read_side_table(_for_any_format(bundle.job, name), name, scratch, path)
        if table.by_id is not None:
            by_id[name] = table.by_id
            for text in spelling_warnings(bundle, pa.table({bundle.ids[name].name: table.by_id[ID]}), redact(path)):  # type: ignore[index]
                warn(text)
        if state and table.dated is not None and name in state.measures.tables:
            old = state.measures.tables[name].table
            if not (new := with_newer_rows(old, table.dated, key_columns(bundle.job, name), redact(path))).equals(old):
                dated[name] = DatedRows(new)
    for owner in bundle.entities:
        if state and getattr(bundle.job, owner).valid_from:
            by_id[owner] = todays_rows(dated.get(owner, state.measures.tables[owner]).table)
    return NewTables({owner: by_id[owner] for owner in bundle.entities if owner in by_id}, dated)


def _for_any_format(job: Job, name: str) -> Job:
    """The job, with that table as `for_any_format` makes it."""
    section: Dated | None = getattr(job, name) if name in ("users", "items") else job.events.joins.get(name)
    if name in ("users", "items") and not (section and section.has_table):
        noun = name.removesuffix("s")
        raise InputError(
            f"This bundle's job has no {noun} table: its {name} are described by their events. Omit --{name}."
        )
    if section is None:
        raise InputError(
            f"This bundle's job has no join called {name!r:.60}; it has {', '.join(job.events.joins) or 'none'}."
        )
    section = for_any_format(section)
    if name in ("users", "items"):
        return job.model_copy(update={name: section})
    return job.model_copy(
        update={"events": job.events.model_copy(update={"joins": job.events.joins | {name: section}})}
    )
