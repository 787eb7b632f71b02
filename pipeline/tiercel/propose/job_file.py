"""The text that `tiercel init` prints."""

import glob
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.errors import InputError
from tiercel.formats.databases.connecting import is_database
from tiercel.formats.databases.interface import literal, quoted
from tiercel.formats.files.source_file import is_url
from tiercel.formats.sql.results import query_results
from tiercel.formats.tables.conditions import BLANKS_REMEDY, MANY_BLANKS
from tiercel.formats.tables.outlier_rows import note_on_first_rows
from tiercel.job.redaction import redact
from tiercel.job.rules import MAX_FEATURES
from tiercel.job.schema import POSITION, Events, Job, Time
from tiercel.propose import evaluation, features, groups, joins, quick_models, roles, shop_columns
from tiercel.propose.checking import checked_text
from tiercel.propose.column_profiles import Profile, profile_column
from tiercel.propose.quick_models import Outcomes
from tiercel.propose.sections import DOUBT, Section, yaml_line
from tiercel.propose.table_profiles import TableProfile, profile_database, profile_table, unfolded_profile
from tiercel.values.arrow import NULL_VALUES, null_where
from tiercel.values.ids import dominant_value
from tiercel.values.parsing import id_text

HEADING = f"# Proposed by `tiercel init` from the first rows of the data. Look over the lines marked {DOUBT[:-1]}."
ID_ROLES = {"users": "user_id", "items": "item_id"}
_HISTORY_NAME = r".*history|(recent|previous|last|past)(items|views|clicks|purchases)"
_MANY_REPEATS, _SOME_REPEATS = 0.15, 0.03


def propose_job(events: str, users: str | None = None, items: str | None = None, table: str | None = None) -> str:
    """A job file for the tables at these paths, with its doubts marked. In a database, the events are the `table`."""
    if table is not None and not is_database(events):
        raise InputError(f"--table is unused, as {redact(events)} is no database. Remove it.")
    with query_results(first_rows_only=True):
        log = profile_database(events, "events", table) if is_database(events) else profile_table(events, "events")
        proposal = _Proposal(log, {"users": users, "items": items})
        return checked_text(proposal.text, proposal.sections)


class _Proposal:
    """Each step takes its columns out of `_free`; those that remain are features, or are left out with a reason."""

    def __init__(self, table: TableProfile, table_paths: dict[str, str | None]) -> None:
        self._table = table
        self._events = Section("events", self._table)
        self._free = list(self._table.columns)
        self._entities: dict[str, tuple[Section, Profile]] = {}
        self._joined: dict[str, tuple[Profile, list[Profile]]] = {}  # a table's key, and its columns yet to be placed
        self._listed_item: Profile | None = None
        self._time: Profile | None = None
        self._positive: np.ndarray | None = None
        self._feature_count = 0
        self._sessions_are_users = False
        self._unfold()
        self._choose_time()
        for owner, table_path in table_paths.items():
            if table_path:
                self._join(owner, table_path)
        self._choose_ids()
        self._keep_usable_rows()
        self._choose_label()
        if len(self._entities) == 2:
            self._choose_shop_keys()
        for owner in self._joined:
            self._place_table_columns(owner)
        self._place_event_columns()

    @property
    def sections(self) -> list[Section]:
        return [self._events, *(self._entities[owner][0] for owner in ID_ROLES if owner in self._entities)]

    @property
    def _times(self) -> np.ndarray | None:
        if self._time is None:
            return None
        return self._time.numbers if self._time.times is None else self._time.times

    def text(self) -> str:
        has_ranking = self._positive is not None and (self._entities or self._events.has_features)
        if len(self._entities) < 2 and not has_ranking:
            raise InputError(
                f"{redact(self._table.path)} shows neither a user and an item column, nor a label with features. "
                "Call those columns `user_id`, `item_id` and `label`, or write the job by hand: see docs/data.md."
            )
        models = [self._split()]
        models += self._retrieval() if len(self._entities) == 2 else []
        if has_ranking or self._events.has_features:
            why = "" if has_ranking else "there is no label, so it learns which candidates were chosen"
            models.append(yaml_line("ranking", {"model": "dlrm"}, why))
        sections = self.sections
        if self._sessions_are_users and not sections[1].has_features:
            del sections[1]
        parts = [f"{HEADING}\nversion: 1", *(section.text() for section in sections), "\n".join(models)]
        return "\n\n".join(parts) + "\n"

    def _take(self, column: Profile, role: str) -> str:
        self._free = [other for other in self._free if other is not column]
        return self._events.name(column, role)

    def _unfold(self) -> None:
        if (found := roles.find_list_of_items(self._free, self._table.lists)) is None:
            return
        listed = next(column for column in self._free if column.name == found[0])
        has_users = bool(roles.find_named_ids(self._free, "users"))
        recurring = [column.name for column in roles.find_recurring(self._free)]
        self._free = unfolded_profile(self._table, listed.name).columns
        if not has_users:  # unfolded, even the number of a row recurs
            self._free.sort(key=lambda column: column.name not in recurring)
        self._listed_item = next(column for column in self._free if column.name == found[1])
        name = self._events.name(listed, "item_id")
        value = {"column": name, "separator": listed.separator} if listed.separator else name
        self._events.set("unfold", value, f"{DOUBT} one event for each element of this list")

    def _choose_time(self) -> None:
        found = roles.find_times(self._free, self._table.has_header)
        if not found:
            if self._listed_item:
                self._events.set("time", POSITION, f"{DOUBT} takes each list to be oldest first; remove it if not")
            return
        time, *others = found
        self._time = time
        name = self._take(time, "time")
        doubt = ""
        if time.time_keys:
            doubt = "the first dates do not prove the order of day, month and year"
        elif time.stray is not None:
            doubt = f"{time.stray[:30]!r} is no time; `csv.nulls` or `max_bad_rows` can set it aside"
        elif time.times is None and time.known_numbers.max() < 1.9e7:
            doubt = "small numbers; remove this if they do not say when the event was"
        elif self._table.has_header and not roles.holds_times(time):
            doubt = "guessed from its values"
        elif others:
            doubt = f"or {others[0].name!r}"
        value = {"column": name, **time.time_keys} if time.time_keys else name
        self._events.set("time", value, doubt and f"{DOUBT} {doubt}")
        keys: dict[str, Any] = {**dict(self._table.source.options), "path": self._table.path, "format": None}
        events = Events(**keys, time=Time(column=time.name, **time.time_keys or {}))
        if not self._listed_item and (note := note_on_first_rows(Job(version=1, events=events), [self._table.path])):
            self._events.comment(f"{DOUBT} {' '.join(note.split())}")

    def _join(self, owner: str, path: str) -> None:
        sections = [self._events, *(section for section, _ in self._entities.values())]
        if self._table.source.options.database and not is_url(path) and not glob.glob(path):  # noqa: PTH207
            table = profile_database(self._table.path, owner, path)
        else:
            table = profile_table(path, owner, [section.sheet for section in sections])
        listed = [self._listed_item] if owner == "items" and self._listed_item else None
        join = joins.find_join(listed or self._free, table, owner, self._table.path)
        section = Section(owner, table)
        in_events = self._take(join.column, section.name(join.key, ID_ROLES[owner]))
        doubt = ""
        if join.share < 0.99:
            doubt = f"only {join.share:.1%} of the events have an id that is in this table"
        elif join.rival:
            doubt = f"the events' {join.rival!r} matches too"
        elif not join.is_named:
            doubt = "chosen since the events hold its values"
        section.set("id", section.name(join.key, in_events), doubt and f"{DOUBT} {doubt}")
        if in_events != section.id_name:
            section.set("event_column", in_events)
        self._entities[owner] = section, join.column
        key, columns = join.key, [column for column in table.columns if column is not join.key]
        if key.filled < len(key.codes):
            key, *columns = (column.where(join.key.codes >= 0) for column in (key, *columns))
        others = self._fold(section, key, columns)
        if owner == "items" and (
            title := roles.find_title(
                others, by_name_only=not set(others) <= set(columns) or len(key.words) < key.filled
            )
        ):
            section.set("title", section.name(title, "title"), "shown in the report")
            others = [other for other in others if other is not title or shop_columns.is_text(title)]
        conditions = {other: shop_columns.availability(other) for other in others if owner == "items"}
        if stock := next((other for other in conditions if conditions[other]), None):
            section.set("available", [conditions[stock]], f"{DOUBT} no list holds any other item")
            others = [other for other in others if other is not stock]
        self._joined[owner] = key, others

    def _place_table_columns(self, owner: str) -> None:
        (section, in_events), (key, others) = self._entities[owner], self._joined[owner]
        for other in others:
            if owner == "items" and shop_columns.is_text(other):
                section.add_feature(other, "text", {}, section.name(other, other.name))
            elif features.is_made_from_labels(other):
                section.leave_out(other, "since it may be made from the labels")
            elif reason := features.why_useless(other):
                section.leave_out(other, reason)
            else:
                is_by_row = len(other.codes) == len(key.codes) == len(key.words)
                self._add_feature(section, other, joins.table_rows(in_events, key) if is_by_row else None)

    def _fold(self, section: Section, key: Profile, columns: list[Profile]) -> list[Profile]:
        """Sets `long` if ids have several rows. Returns the columns that the table then has."""
        varying = joins.varying_columns(key, columns)
        if self._time and (period := joins.find_period(key, varying)):
            for name, column in zip(("valid_from", "valid_to"), period, strict=False):
                value = {"column": section.name(column, name), **column.time_keys} if column.time_keys else None
                section.set(
                    name, value or section.name(column, name), f"{DOUBT} an id's rows follow each other in time"
                )
            return [column for column in columns if column not in period]
        long = joins.find_long(key, varying)
        if long is None:
            if varying:
                section.comment(f"{DOUBT} some ids have rows that differ in {varying[0].name!r}; keep one row for each")
            return columns
        names, values = long
        for column in varying:
            if column is not names and column is not values:
                section.leave_out(column, "since an id has several values of it")
        steady = [column for column in columns if column not in varying]
        keys = {"key": section.name(names, "property")} if names else {}
        keys["value"] = section.name(values, "value") if names else values.name
        section.set("long", keys, f"{DOUBT} the table has several rows for each id")
        if names is None:
            return [*steady, replace(values, shape="list")]
        taken = {column.name for column in (key, *columns)}
        return steady + [column for column in joins.property_profiles(key, names, values) if column.name not in taken]

    def _choose_ids(self) -> None:
        if self._listed_item and "items" not in self._entities:
            self._add_entity("items", self._listed_item, "")
        for owner in ID_ROLES:
            named = [] if owner in self._entities else roles.find_named_ids(self._free, owner)
            rivals = [column for column in named[1:] if not roles.is_named(column, "session.*")]
            if rivals:
                self._add_entity(owner, named[0], f"{DOUBT} or {rivals[0].name!r}")
            elif named:
                self._add_entity(owner, named[0], "" if len(named[0].words) > 3 else f"{DOUBT} it has very few values")
        if "users" not in self._entities and (emails := groups.find_emails(self._free)):
            self._add_entity("users", emails, f"{DOUBT} it holds e-mail addresses")
        sessions = [column for column in self._free if shop_columns.is_session(column)]
        if sessions and list(self._entities) == ["items"] and not any(map(roles.has_label_name, self._free)):
            self._add_entity("users", sessions[0], "")
        if len(self._table.columns) > roles.NARROW_TABLE:
            lacks_user = list(self._entities) == ["items"] and not any(map(roles.has_label_name, self._free))
            if lacks_user and (user := groups.find_user(self._free, self._entities["items"][1], self._time)):
                self._add_entity("users", user, f"{DOUBT} its values come back at other times, with other items")
            return
        missing = [owner for owner in ID_ROLES if owner not in self._entities]
        recurring = roles.find_recurring(self._free)
        has_named_label = any(roles.has_label_name(column) for column in self._free)
        if len(recurring) >= len(missing) and (len(missing) == 1 or not has_named_label or len(recurring) == 2):
            for owner, column in zip(missing, recurring, strict=False):
                self._add_entity(owner, column, f"{DOUBT} guessed from its place and its values")

    def _add_entity(self, owner: str, column: Profile, comment: str) -> None:
        section = Section(owner)
        section.set("id", self._take(column, ID_ROLES[owner]), comment)
        self._entities[owner] = section, column

    def _keep_usable_rows(self) -> None:
        """From here on, only the rows that the job keeps count. An id that stands for a missing one is none."""
        for owner, (section, column) in self._entities.items():
            counts = np.bincount(column.codes[column.codes >= 0])
            if (code := dominant_value(counts)) is not None:
                self._mend_placeholder(owner, section, column, code, counts[code] / counts.sum())
        needed = [column for _, column in self._entities.values()] + ([self._time] if self._time else [])
        kept = np.logical_and.reduce([column.codes >= 0 for column in needed])
        if needed and kept.any() and not kept.all():
            if kept.mean() < 1 - MANY_BLANKS:
                self._events.comment(f"{DOUBT} {1 - kept.mean():.0%} of the rows lack an id or a time. {BLANKS_REMEDY}")
            self._free, self._time = (
                [column.where(kept) for column in self._free],
                self._time and self._time.where(kept),
            )
            self._entities = {owner: (section, own.where(kept)) for owner, (section, own) in self._entities.items()}

    def _mend_placeholder(self, owner: str, section: Section, column: Profile, code: int, share: float) -> None:
        value, name = column.words[code].as_py(), self._events.name(column, ID_ROLES[owner])
        doubt = f"{DOUBT} {value[:30]!r} is the {owner[:-1]} of {share:.0%} of the events"
        if owner == "items" and value.lower() not in (*NULL_VALUES, "0", "-1"):  # It may well be a best seller.
            self._events.comment(doubt)
            return
        session, stand_ins = next(filter(shop_columns.is_session, self._free), None), pa.nulls(len(column.codes), "str")
        if owner == "users" and session and self._table.takes_a_query and not self._listed_item:
            given = f"nullif(CAST({quoted(name)} AS VARCHAR), {literal(value)})"
            self._events.replaced[name] = f"coalesce({given}, 'session ' || {quoted(session.name)})"
            self._events.comment(f"{doubt}, so it is taken for a missing one. The query puts the session in its place")
            stand_ins = pc.binary_join_element_wise("session ", id_text(session.values), "")
        else:
            self._events.set(
                "where", [{"column": name, "none_of": [value]}], f"{doubt}, so it is taken for a missing one"
            )
        ids = null_where(column.words.take(pa.array(column.codes, mask=column.codes < 0)), column.codes == code)
        self._entities[owner] = section, profile_column(column.name, pc.coalesce(ids, stand_ins))

    def _choose_label(self) -> None:
        item = self._entities["items"][1] if "items" in self._entities else None
        # An item's mean rating, repeated in each of its events, says nothing of what this user thought.
        means = [c for c in self._free if item and c.shape == "number" and roles.describes(c, item) and not c.is_whole]
        possible = [column for column in self._free if column not in means]
        label = roles.find_label(possible, len(self._entities) < 2, self._table.has_header)
        doubt = "" if label and roles.has_label_name(label) else f"{DOUBT} the first column of only 0 and 1"
        if label is None and len(self._entities) == 2 and not shop_columns.find_event_types(self._free):
            ids = [self._entities[owner][1] for owner in ID_ROLES]
            own = (column for column in possible if not any(roles.describes(column, each) for each in ids))
            label = next((column for column in own if quick_models.shows_liking(column, *ids)), None)
            doubt = f"{DOUBT} items and users differ in it, as they do in being liked"
        if label is None or label.numbers is None:
            return
        if label.shape == "flag":
            self._events.set("label", self._take(label, "label"), doubt)
            self._positive = label.numbers == 1
            return
        threshold = roles.good_rating(label)
        self._positive = label.numbers >= threshold
        self._events.needs_decimal |= label.needs_decimal
        value = {"column": self._take(label, "rating"), "at_least": int(threshold) if threshold % 1 == 0 else threshold}
        self._events.set("label", value, f"{DOUBT} this makes {np.mean(self._positive):.0%} of the rows positive")

    def _choose_shop_keys(self) -> None:
        (users, user), (_, item) = (self._entities[owner] for owner in ID_ROLES)
        if found := shop_columns.find_event_types(self._free):
            value = {"column": self._take(found[0], "type"), **found[1]}
            self._events.set("type", value, f"{DOUBT} every type needs a weight; 0 is seen but not wanted")
        weight = shop_columns.find_weight(self._free)
        if (
            weight
            and self._positive is None
            and not roles.describes(weight, item)
            and not roles.describes(weight, user)
        ):
            self._events.needs_decimal |= weight.needs_decimal
            value = {"column": self._take(weight, "weight"), "transform": "log"}
            self._events.set("weight", value, f"{DOUBT} an event with more of this teaches more")
        self._sessions_are_users = users.table is None and not self._listed_item and shop_columns.is_session(user)
        if self._sessions_are_users:
            self._events.set("session", users.id_name, "each held-out one is judged on a part of itself")
        elif session := next(filter(shop_columns.is_session, self._free), None):
            self._events.set("session", self._take(session, "session"), "teaches `together`")
        elif not self._listed_item and (order := groups.find_order(self._free, self._time)):
            self._events.set(
                "session", self._take(order, "session"), f"{DOUBT} the rows of each value share their time"
            )

    def _place_event_columns(self) -> None:
        if "items" in self._entities and self._entities["items"][0].table is None:
            section, item = self._entities["items"]
            if title := roles.find_title([column for column in self._free if roles.describes(column, item)]):
                section.set("title", self._take(title, "title"), "shown in the report")
                if roles.has_words(title):
                    section.add_feature(title, "text", {}, self._events.name(title, "title"))
        for column in self._leaks():
            self._events.leave_out(column, "since it may give the label away")
            self._free.remove(column)
        for column in self._free:
            if roles.is_named(column, "quantity|qty") and (column.known_numbers < 0).any():
                self._events.suggest("where", {"column": column.name, "above": 0}, f"{DOUBT} would drop the returns")
            self._place(column)
        if self._events.has_features:
            self._events.comment(f"{DOUBT} keep only the features that are known before the event")

    def _leaks(self) -> list[Profile]:
        """The columns that are probably known only once the label is."""
        if self._positive is None:
            return []
        labels, ids = Outcomes(np.arange(len(self._positive)), 1.0 * self._positive), self._entities.values()
        own = [column for column in self._free if not any(roles.describes(column, key) for _, key in ids)]
        found = {c for c in self._free if roles.has_label_name(c) or quick_models.gives_away(c, labels)}
        if feedback := {column for column in own if quick_models.follows_label(column, labels)}:
            found |= feedback | set(filter(features.is_rare_flag, own))
        used = [c for c in own if c not in found and not (features.why_useless(c) or features.may_come_afterwards(c))]
        found.add(quick_models.give_away_together(used, labels))  # type: ignore[arg-type]
        return [column for column in self._free if column in found]

    def _place(self, column: Profile) -> None:
        described = {section: key for section, key in self._entities.values() if roles.describes(column, key)}
        owner = next((section for section in described if section.table is None), None)
        if described and features.is_made_from_labels(column):
            self._events.leave_out(column, "since it may be made from the labels")
        elif reason := features.why_useless(column):
            self._events.leave_out(column, reason)
        elif self._is_history(column):
            self._add_history(column)
        elif owner and column.shape == "word" and len(column.words) > 0.9 * len(described[owner].words) > 18:
            self._events.leave_out(column, "since it is only another name for an id")
        elif owner:
            self._add_feature(owner, column, joins.table_rows(described[owner], described[owner]))
        elif self._positive is None and not self._is_context(column):
            self._events.leave_out(column, "since there is no label, and it does not look like a request's context")
        elif not described and features.may_come_afterwards(column):
            self._events.leave_out(column, "since it may be known only after the event")
        else:
            self._add_feature(self._events, column, np.arange(len(column.codes)))

    def _add_feature(self, section: Section, column: Profile, rows: np.ndarray | None, **more: Any) -> None:
        """`rows` has the column's row for each event."""
        self._feature_count += 1
        if self._feature_count > MAX_FEATURES:
            section.leave_out(column, f"since a job may have {MAX_FEATURES:,} features")
            return
        outcomes = None if rows is None or self._positive is None else Outcomes.by_row(rows, self._positive)
        kind, options = features.declaration(column, outcomes)
        section.add_feature(column, kind, options | more)
        reader = section if section.table else self._events
        reader.needs_decimal |= column.needs_decimal and kind == "numeric"

    def _is_context(self, column: Profile) -> bool:
        return len(self._entities) == 2 and shop_columns.is_context(column, [key for _, key in self._entities.values()])

    def _is_history(self, column: Profile) -> bool:
        in_events = len(self._entities) == 2 and self._entities["users"][0].table is None
        return in_events and column.shape == "list" and roles.is_named(column, _HISTORY_NAME)

    def _add_history(self, column: Profile) -> None:
        users, items = (self._entities[owner][0] for owner in ID_ROLES)
        self._add_feature(users, column, None, keep="last", vocabulary=items.id_name)
        users.comment(f"{DOUBT} {column.name!r} is taken to list earlier items, oldest first")

    def _split(self) -> str:
        if self._listed_item and self._times is None:
            return yaml_line("split", {"by": "user_time"}, "the end of each user's list is held out")
        users = self._entities["users"][1].codes if len(self._entities) == 2 and not self._sessions_are_users else None
        by, doubt = evaluation.choose_split(self._times, users)
        return yaml_line("split", {"by": by}, doubt and f"{DOUBT} {doubt}")

    def _retrieval(self) -> list[str]:
        wanted = slice(None) if self._positive is None else self._positive
        users, items = (self._entities[owner][1].codes[wanted] for owner in ID_ROLES)
        share = evaluation.repeat_share(users, items, None if self._times is None else self._times[wanted])
        why = f"{DOUBT} {share:.0%} of the events repeat an item of their user"
        if share >= _MANY_REPEATS:
            return [yaml_line("retrieval", {"model": "two_tower", "include_seen": True}, why)]
        hint = f"{why}; `include_seen: true` recommends those too" if share >= _SOME_REPEATS else ""
        return [yaml_line("retrieval", {"model": "two_tower"}, hint)]
