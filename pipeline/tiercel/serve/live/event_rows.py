"""Between the events of a request, the rows of their table, and typed columns. The job's rules for files hold."""

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.formats.tables.attributes import attribute_columns
from tiercel.formats.tables.entities import plain
from tiercel.formats.tables.event_columns import KIND, TIME, event_columns, places_among, row_tests
from tiercel.formats.tables.event_weights import event_weights
from tiercel.job.periods import DAY, clock_time
from tiercel.job.schema import POSITION, plain_type
from tiercel.recommend.caller_columns import RESULT_IDS
from tiercel.serve.live.tables import COLUMNS, EVENTS, LIKED, MOMENT, NUMBER, TEXT, TYPE, USER, Row
from tiercel.store.processed import TITLE
from tiercel.values.columns import Column, plain_name
from tiercel.values.parsing import complaint, id_text, parse

MAX_ID_CHARACTERS = 256  # of an `event_id` or a `request_id`
_OWN_IDS = ("event_id", "request_id")
_LAST_POSITION = 10**15  # A list's later events come after those of training.


class EventRows:
    """For one bundle. `columns` are the job's own columns in the table, with their types."""

    def __init__(self, bundle: Bundle, newest: int | None) -> None:
        """`newest` is the time of the bundle's last event."""
        events = bundle.job.events
        self._time = events.time.column if events.time and events.time.column != POSITION else None
        where = [test for test in events.where if plain_name(test.column) != plain_name(self._time or "")]
        self.job = job = bundle.job.model_copy(update={"events": events.model_copy(update={"where": where})})
        typed = event_columns(job)
        if job.items and not job.items.has_table:
            typed |= attribute_columns(job) | ({TITLE: Column(job.items.title, "text")} if job.items.title else {})
        self._typed = {name: replace(own, codes=None) for name, own in typed.items() if own.kind != "position"}
        self._ids, self._newest = {owner: feature.name for owner, feature in bundle.ids.items()}, newest or 0
        self._spellings = {plain_name(name): name for name in _OWN_IDS}
        for column in self._typed.values():
            self._spellings.setdefault(plain_name(column.name), column.name)
        kinds = {
            name: {own.kind for own in self._typed.values() if self._stored_as(own) == name}
            for name in self._spellings.values()
        }
        self.columns = {
            name: MOMENT if name == self._time else NUMBER if own and own <= {"number", "flag"} else TEXT
            for name, own in kinds.items()
        }
        for owner, name in self._ids.items():
            self._spellings.setdefault(plain_name(RESULT_IDS[owner]), self._stored_as(self._typed[name]))

    @property
    def stored_columns(self) -> dict[str, str]:
        """Those of the rows that `checked` gives."""
        return COLUMNS[EVENTS] | self.columns

    def checked(self, events: Sequence[Mapping[str, Any]]) -> tuple[list[Row], list[str]]:
        """The rows to store, and the keys that the job has no use for. Raises InputError for the first bad event."""
        given, unused = raw_columns(events, self._spellings, "events")
        for name in _OWN_IDS:
            for row in (
                row for row, own in enumerate(given[name]) if own is not None and not 0 < len(own) <= MAX_ID_CHARACTERS
            ):
                raise fault("events", row, name, f"it needs 1 to {MAX_ID_CHARACTERS} characters")
        given["event_id"] = [own or uuid.uuid4().hex for own in given["event_id"]]
        rows = {name: typed_column(given[self._stored_as(own)], own, "events") for name, own in self._typed.items()}
        if self._time:
            rows[TIME] = self._checked_times(rows[TIME])
        tests = self._tests(rows)
        self._check_usable(rows, tests)
        for name, column in self._typed.items():
            if (kind := self.columns[stored_as := self._stored_as(column)]) == NUMBER:
                numbers = rows[name].cast(pa.float64()).to_numpy(zero_copy_only=False)
                given[stored_as] = [own if np.isfinite(own) else None for own in numbers.tolist()]
            elif name == TIME:
                given[stored_as] = np.datetime_as_string(
                    rows[name].to_numpy().astype("M8[us]"), timezone="UTC"
                ).tolist()
            elif kind == TEXT and name in self._ids.values():
                given[stored_as] = id_text(rows[name]).to_pylist()
        table = pa.table(rows)
        nulls: list[Any] = [None] * len(events)
        passed = np.all([np.ones(len(events), bool), *(own for _, own in tests)], axis=0)
        given[LIKED] = (passed & (event_weights(self.job, table, "events") > 0)).astype(int).tolist()
        given[TYPE] = list(map(plain_type, id_text(rows[KIND]).to_pylist())) if KIND in rows else nulls
        given[USER] = id_text(rows[self._ids["users"]]).to_pylist() if "users" in self._ids else nulls
        return list(zip(*(given[name] for name in self.stored_columns), strict=True)), unused

    def typed(self, stored: Sequence[Row]) -> pa.Table:
        """Those that the job keeps, of rows that have a sequence number and then the `columns`.

        Another job's server may have stored them, so a value that this one cannot read only loses its row.
        """
        sequences, *values = zip(*stored, strict=True)
        texts = {name: pa.array(own, pa.string()) for name, own in zip(self.columns, values, strict=True)}
        rows, kept = {}, np.ones(len(stored), bool)
        for name, column in self._typed.items():
            column = replace(column, time=None) if self._stored_as(column) == self._time else column
            parsed = parse(texts[self._stored_as(column)], column, EVENTS)
            rows[name] = plain(parsed.values, column)
            kept &= True if parsed.bad is None else ~parsed.bad
        if self.job.events.time and not self._time:
            rows[TIME] = pa.array(_LAST_POSITION + 10**6 * np.array(sequences))
        for _, passed in self._tests(rows):
            kept &= passed
        return pa.table(rows).filter(pa.array(kept & self._have_weights(rows)))

    def _stored_as(self, column: Column) -> str:
        return self._spellings[plain_name(column.name)]

    def _tests(self, rows: Mapping[str, pa.Array]) -> list[tuple[str, np.ndarray]]:
        some = next(iter(rows.values()))
        return list(row_tests(self.job, {TIME: pa.array(np.zeros(len(some), int))} | dict(rows)))

    def _have_weights(self, rows: Mapping[str, pa.Array]) -> np.ndarray | bool:
        types = self.job.events.type
        return places_among(rows[KIND], list(types.weights)) >= 0 if types and types.weights else True

    def _checked_times(self, times: pa.Array) -> pa.Array:
        """An event without one happens now. One from the future would end every window."""
        now = clock_time()
        micros = whole(times).fill_null(now).to_numpy()
        for row in np.flatnonzero((micros > max(now, self._newest) + DAY) | (micros < 0)).tolist():
            raise fault("events", row, self._time, "it is before 1970, or over a day from now. Check its unit")
        return pa.array(micros)

    def _check_usable(self, rows: Mapping[str, pa.Array], tests: list[tuple[str, np.ndarray]]) -> None:
        """An event that fails `events.where` is stored and not counted. One without an id is a mistake."""
        for reason, passed in tests:
            for row in np.flatnonzero(~passed).tolist() if reason.startswith("null") else ():
                raise fault("events", row, self._column_behind(reason), f"it is needed, and the event has a {reason}")
        if types := self.job.events.type:
            for row in np.flatnonzero(~np.asarray(self._have_weights(rows))).tolist():
                problem = (
                    f"{rows[KIND][row].as_py()!r:.60} is none of the job's types: {', '.join(types.weights or ())}"
                )
                raise fault("events", row, types.column, problem)

    def _column_behind(self, reason: str) -> str | None:
        for owner, name in self._ids.items():
            if reason.endswith(f" {owner.removesuffix('s')} id"):
                return self._typed[name].name
        job = self.job
        parts = {"null label": job.positive_label, "null event type": job.events.type, "null weight": job.events.weight}
        return part.column if (part := parts.get(reason)) else getattr(job.ranking, "sample_weight", None)


def raw_columns(
    rows: Sequence[Mapping[str, Any]], spellings: Mapping[str, str], where: str
) -> tuple[dict[str, list[str | None]], list[str]]:
    """The rows' values as a file would have them, by the names that `spellings` give, and the keys that have none."""
    columns: dict[str, list[str | None]] = {name: [None] * len(rows) for name in spellings.values()}
    names = {key: spellings.get(plain_name(key)) for key in {key for row in rows for key in row}}
    for position, row in enumerate(rows):
        for key, value in row.items():
            if (name := names[key]) is None or value is None:
                continue
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            if "\0" in text or columns[name][position] not in (None, text):
                raise fault(
                    where, position, key, "it holds a NUL character" if "\0" in text else f"{name} is given twice"
                )
            columns[name][position] = text
    return columns, sorted(key for key, name in names.items() if name is None)


def typed_column(texts: Sequence[str | None], column: Column, where: str) -> pa.Array:
    """Values that do not go together, such as times in two units, are read one by one."""
    parsed = parse(array := pa.array(texts, pa.string()), column, where)
    if parsed.bad is None:
        return plain(parsed.values, column)
    parts = []
    for row in range(len(array)):
        if (own := parse(array[row : row + 1], column, where)).bad is not None:
            raise fault(where, row, column.name, complaint(array, row, column, own))
        parts.append(plain(own.values, column))
    return pa.concat_arrays(parts)


def fault(where: str, row: int, name: str | None, problem: str) -> InputError:
    """The error for one field of one element of a request."""
    return InputError(f"{where}.{row}.{name:.60}: {problem}. Nothing was stored.")
