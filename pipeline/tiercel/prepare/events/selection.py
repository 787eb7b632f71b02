"""From the job's files to numbered, filtered and split events. These steps run on this machine."""

import shutil
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tiercel.formats.tables.headers import check_headers
from tiercel.formats.tables.opening import OpenTable
from tiercel.job.schema import Job
from tiercel.prepare.events import checks, splitting
from tiercel.prepare.events import numbering as entities
from tiercel.prepare.events.by_user import ByUser
from tiercel.prepare.events.event_index import Ledger
from tiercel.prepare.events.filters import apply_filters
from tiercel.prepare.events.reading import open_events
from tiercel.prepare.events.rows import EventRows
from tiercel.prepare.events.screening import screen
from tiercel.prepare.events.side_tables import read_side_table


@dataclass
class Account:
    """What became of the input's rows."""

    read: int = 0
    rows: dict[str, int] = field(default_factory=dict)
    dropped: Counter[str] = field(default_factory=Counter)
    joins: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def select_events(job: Job, output: Path, scratch: Path) -> tuple[EventRows, ByUser | None, Account]:
    account = Account()
    checks.check_vocabulary_limits(job)
    check_headers(job)
    pieces, sources = open_events(job, scratch)
    ledger = Ledger(scratch / "ledger", sum(source.rows for source in sources))
    account.dropped += Counter({"malformed row": _set_aside(sources, "events", output, account)})
    account.read = ledger.rows + account.dropped.total()
    side_tables = {}
    for name in ("users", "items"):
        if getattr(getattr(job, name), "path", None):
            side_tables[name], source, without_id = read_side_table(job, name, scratch)
            _set_aside([source], name, output, account)
            if without_id:
                account.notes.append(f"Rows of the {name} table left out for having no id: {without_id:,}.")
    checks.check_rows_left(job, account.read, account.dropped)

    ledger.folder.mkdir()
    dropped, ids = screen(job, pieces, ledger)
    account.dropped += dropped
    checks.check_rows_left(job, account.read, account.dropped)
    rosters = {name: entities.make_roster(name, ids[name], side_tables.get(name), job.seed) for name in ids}
    entities.number_events(job, pieces, rosters, ledger)
    if dropped := apply_filters(job, ledger, {name: len(roster) for name, roster in rosters.items()}):
        account.dropped += dropped
        checks.check_rows_left(job, account.read, account.dropped)
        rosters = {name: entities.without_dropped(name, roster, ledger) for name, roster in rosters.items()}
    for name in side_tables:
        account.joins[name], warning = entities.describe_join(job, name, rosters[name], ledger)
        account.notes += [warning] if warning else []

    stored = {name: entities.StoredRoster.write(scratch / f"{name}.arrow", rosters[name]) for name in rosters}
    rows = EventRows(job, pieces, ledger, stored)
    by_user = ByUser(ledger, len(rosters["users"]), job.seed) if job.users else None
    if job.split_by == "time" or (job.events.time and job.retrieval):
        splitting.sort_times(ledger)
        rows.period_ends = splitting.period_ends(ledger)
    splitting.assign_splits(job, ledger, by_user)
    account.rows, warnings = checks.check_splits(job, ledger)
    account.notes += warnings
    return rows, by_user, account


def _set_aside(sources: list[OpenTable], name: str, output: Path, account: Account) -> int:
    """Keep the malformed rows that the job allows. Returns how many there were."""
    if count := sum(source.bad_rows for source in sources):
        path = output / f"bad-rows-{name}.jsonl"
        with path.open("wb") as kept:
            for file in filter(None, (source.bad_rows_file for source in sources)):
                with file.open("rb") as rows:
                    shutil.copyfileobj(rows, kept)
        account.notes.append(f"Malformed rows of the {name}: {count:,}. They are in processed/{path.name}.")
    return count
