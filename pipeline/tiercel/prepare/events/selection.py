"""From the job's files to numbered, filtered and split events."""

import shutil
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tiercel.bundle.contents import Bundle
from tiercel.errors import InputError
from tiercel.features.point_in_time.dated_rows import DatedRows
from tiercel.features.registry import model_inputs
from tiercel.formats.tables.fingerprint import paths_of
from tiercel.formats.tables.headers import check_headers
from tiercel.formats.tables.locating import with_columns_located
from tiercel.formats.tables.opening import OpenTable
from tiercel.formats.tables.side_tables import SideTable, read_side_table
from tiercel.job.aggregates import automatic_aggregates, windows_of, with_aggregates
from tiercel.job.features import all_tables, features_of, id_features
from tiercel.job.redaction import redact
from tiercel.job.schema import Job
from tiercel.prepare.events import checks, filters, numbering, sessions, splitting
from tiercel.prepare.events.by_user import ByUser
from tiercel.prepare.events.dated_tables import store_dated_tables
from tiercel.prepare.events.event_index import TEST, TRAIN, VALID, Chunk, EventIndex
from tiercel.prepare.events.point_in_time import backfill, newest_before
from tiercel.prepare.events.reading import EventPiece, open_events
from tiercel.prepare.events.rows import EventRows
from tiercel.prepare.events.screening import screen
from tiercel.prepare.events.warm_start import train_on_learnt_events
from tiercel.prepare.executors.scheduling import Threads


@dataclass
class InputReport:
    """What became of the input's rows."""

    read: int = 0
    rows: dict[str, int] = field(default_factory=dict)
    dropped: Counter[str] = field(default_factory=Counter)
    joins: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # which training repeats among its own
    known_items: dict[str, int] = field(default_factory=dict)  # see `Processed.known_items`
    ordered_sessions: bool = False  # the users are sessions whose events have an order
    weight_scale: float = 1.0  # what the events' weights were divided by
    unlabelled: Counter[str] = field(default_factory=Counter)  # how many events have a null for each label
    aggregates: dict[str, Any] | None = None  # the job's with their columns located, or else the automatic ones
    times: list[int] | None = None  # of the first and the last kept event, in microseconds


def select_events(
    job: Job, output: Path, scratch: Path, scheduler: Threads, earlier: Bundle | None = None
) -> tuple[EventRows, ByUser | None, InputReport]:
    """Read, filter, number and split the events. Malformed rows are kept in `output`. `earlier` is a warm start."""
    report = InputReport()
    checks.check_vocabulary_limits(features_of(job))
    job = with_columns_located(job)
    check_headers(job)
    pieces, sources = open_events(job, scratch)
    index = EventIndex(scratch / "index", [piece.source.rows for piece in pieces], scheduler)
    report.dropped += Counter({"malformed row": _set_aside(sources, "events", output, report)})
    report.read = index.rows + report.dropped.total()
    side_tables = _read_side_tables(job, output, scratch, report)
    checks.check_rows_left(job.events.location, report.read, report.dropped)

    id_tables = _filter_and_number(job, pieces, index, side_tables, report)
    by_user = ByUser(index, len(id_tables["users"]), job.seed) if job.users else None
    if job.split_by == "time" or job.split.by_calendar:
        splitting.sort_times(index)
    splitting.assign_splits(job, index, by_user, id_tables)
    if by_user and job.events.session and not _splits_sessions(job):
        sessions.keep_sessions_whole(by_user)
    report.notes += checks.check_splits(job, index)
    if earlier:
        report.warnings += train_on_learnt_events(job, earlier, pieces, index)

    job, dated = _look_back(job, pieces, index, side_tables, output, report)

    before = index.kept_rows
    filters.drop_rare(job, index, {name: len(id_table) for name, id_table in id_tables.items()}, report.dropped)
    if index.kept_rows < before:
        checks.check_training_left(job.events.location, index, report.dropped)
        id_tables = {name: numbering.without_dropped(name, id_table, index) for name, id_table in id_tables.items()}
        by_user = ByUser(index, len(id_tables["users"]), job.seed) if job.users else None
    for name in (name for name in side_tables if name in id_tables):
        report.joins[name], warning = numbering.describe_join(getattr(job, name), name, id_tables[name], index)
        report.notes += [warning] if warning else []
    for name, id_table in id_tables.items():
        report.warnings += numbering.dominant_id_warnings(name, getattr(job, name).id_in_events, id_table, index)
    if job.events.is_weighted:
        report.weight_scale = _scale_weights(index, "weight")
    if "sample_weight" in index:
        _scale_weights(index, "sample_weight")
    report.times = _first_and_last_time(index) if job.events.time else None
    report.rows = checks.split_sizes(index)
    report.notes += checks.check_labels(job, index)
    if job.retrieval and job.items:
        if join := report.joins.get("items"):
            report.notes += numbering.catalogue_notes(job.items, id_tables["items"], join["matched_share"])
        if not job.sessions_are_users:
            report.notes += checks.new_user_notes(job.split_by, index, len(id_tables["users"]))
        id_tables["items"], report.known_items = numbering.in_order_of_arrival(id_tables["items"], index)

    stored = {
        name: numbering.StoredIdTable.write(scratch / f"{name}.arrow", id_tables[name].table) for name in id_tables
    }
    are_baskets = by_user is not None and job.sessions_are_users and sessions.are_mostly_baskets(by_user)
    report.ordered_sessions = job.sessions_are_users and job.events.time is not None and not are_baskets
    dated_tables = store_dated_tables(job, dated, id_tables, index, scratch)
    return EventRows(job, pieces, index, stored, are_baskets, dated_tables, list(report.unlabelled)), by_user, report


def _look_back(
    job: Job,
    pieces: list[EventPiece],
    index: EventIndex,
    side_tables: dict[str, SideTable],
    output: Path,
    report: InputReport,
) -> tuple[Job, dict[str, DatedRows]]:
    """Work out the point-in-time features. Returns the job with any automatic aggregates, and the tables."""
    taken = {feature.name for feature in model_inputs(job)} | {label.output for label in job.events.label}
    automatic = {
        name: own
        for name, own in automatic_aggregates(job, index.kept_rows).items()
        if taken.isdisjoint(window.feature for window in windows_of(name, own))
    }
    automatic = automatic if automatic and _are_held_out_last(index) else {}
    job = with_aggregates(job, automatic) if automatic else job
    tables = {name: DatedRows(own.dated) for name, own in side_tables.items() if own.dated is not None}
    if not (tables or job.events.aggregates):
        return job, {}
    report.aggregates = {name: own.model_dump(mode="json") for name, own in (job.events.aggregates or {}).items()}
    matched = backfill(job, pieces, index, tables, bool(automatic), output)
    for name, table in all_tables(job).items():
        if not (name in job.events.joins or getattr(table, "valid_from", None)):
            continue
        if not matched[name]:
            raise InputError(
                f"No event finds a row of {redact(paths_of(table)[0])} at its time. Check that both tables spell their "
                "keys the same way, and that `valid_from` is early enough."
            )
        if name in job.events.joins:
            report.joins[name] = {"matched_share": matched[name] / index.kept_rows}
        elif missed := index.kept_rows - matched[name]:
            report.notes.append(f"Events for which the {name} table has no row in force, and gives nulls: {missed:,}.")
    return job, tables


def _are_held_out_last(index: EventIndex) -> bool:
    """Otherwise a training row's aggregates hold labels that are meant to judge the model."""
    first = index.fold("Finding the times", lambda chunk: chunk.kept([VALID, TEST])["time"].min(initial=2**62), min)
    return first >= newest_before(index, VALID)


def _splits_sessions(job: Job) -> bool:
    """Whether the job itself asks for a session's events to be parted."""
    return job.split_by == "given" or (job.split_by == "user_time" and job.sessions_are_users)


def _first_and_last_time(index: EventIndex) -> list[int]:
    def ends(times: np.ndarray) -> np.ndarray:
        return times[[times.argmin(), times.argmax()]] if len(times) else times

    return ends(index.fold("Finding the times", lambda chunk: ends(chunk.kept()["time"]), np.concatenate)).tolist()


def _scale_weights(index: EventIndex, name: str) -> float:
    """Bring the mean of the positive training events to 1, so that no setting depends on the unit. Returns the unit."""

    def add_up(chunk: Chunk) -> np.ndarray:
        weights = chunk.kept([TRAIN])[name]
        return np.array([weights.sum(dtype=np.float64), np.count_nonzero(weights)])

    total, count = index.fold("Adding up weights", add_up)
    scale = float(total / count) if count else 1.0
    index.update("Scaling weights", lambda chunk: {name: chunk[name] / scale})
    return scale


def _read_side_tables(job: Job, output: Path, scratch: Path, report: InputReport) -> dict[str, SideTable]:
    side_tables = {}
    for name in (name for name, table in all_tables(job).items() if name != "events" and paths_of(table)):
        own = side_tables[name] = read_side_table(job, name, scratch)
        _set_aside([own.source], name if name in ("users", "items") else f"join-{len(side_tables)}", output, report)
        if own.without_key:
            report.notes.append(f"Rows of the {name} table left out for having no id: {own.without_key:,}.")
    return side_tables


def _filter_and_number(
    job: Job, pieces: list[EventPiece], index: EventIndex, side_tables: dict[str, SideTable], report: InputReport
) -> dict[str, numbering.IdTable]:
    dropped, blanks, report.unlabelled, ids = screen(job, pieces, index)
    report.warnings += checks.blank_warnings(blanks, index.rows)
    report.notes += [
        f"Events with a null {name!r}, which are left out of its loss and metrics: {count:,}."
        for name, count in report.unlabelled.items()
    ]
    report.dropped += dropped
    checks.check_rows_left(job.events.location, report.read, report.dropped)
    report.notes += checks.check_named_values(job, ids)
    listed = {name: own.by_id for name, own in side_tables.items()}
    id_tables = {n: numbering.make_id_table(n, ids[n], listed.get(n), job.seed) for n in id_features(job)}
    numbering.number_events(id_features(job), pieces, id_tables, index)
    before = index.kept_rows
    if job.events.drops_time_outliers:
        report.warnings += filters.drop_time_outliers(job, index, report.dropped)
    if job.events.window:
        filters.drop_older(job.events.window, index, report.dropped)
    if job.events.drop_repeats:
        filters.drop_repeats(ByUser(index, len(id_tables["users"]), job.seed), index, report.dropped)
    if index.kept_rows == before:
        return id_tables
    return {name: numbering.without_dropped(name, id_table, index) for name, id_table in id_tables.items()}


def _set_aside(sources: list[OpenTable], name: str, output: Path, report: InputReport) -> int:
    """Keep the malformed rows that the job allows. Returns how many there were."""
    if count := sum(source.bad_rows for source in sources):
        path = output / f"bad-rows-{name}.jsonl"
        with path.open("wb") as kept:
            for file in filter(None, (source.bad_rows_file for source in sources)):
                with file.open("rb") as rows:
                    shutil.copyfileobj(rows, kept)
        report.notes.append(f"Malformed rows of the {name}: {count:,}. They are in processed/{path.name}.")
    return count
