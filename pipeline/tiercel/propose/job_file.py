"""The text that `tiercel init` prints."""

import numpy as np

from tiercel.errors import InputError
from tiercel.job.redaction import redact
from tiercel.propose import roles
from tiercel.propose.column_profiles import Profile, profile_table
from tiercel.propose.sections import DOUBT, Section

HEADING = f"# Proposed by `tiercel init` from the first rows of the data. Look over the lines marked {DOUBT[:-1]}."
ID_ROLES = {"users": "user_id", "items": "item_id"}


def propose_job(events: str, users: str | None = None, items: str | None = None) -> str:
    return _Proposal(events, {"users": users, "items": items}).text()


class _Proposal:
    """Each step takes its columns out of `_free`; those that remain are features, or are left out with a reason."""

    def __init__(self, path: str, table_paths: dict[str, str | None]) -> None:
        self._table = profile_table(path)
        self._events = Section("events", self._table)
        self._free = list(self._table.columns)
        self._entities: dict[str, tuple[Section, Profile]] = {}
        self._positive: np.ndarray | None = None
        self._has_time = self._choose_time()
        for owner, table_path in table_paths.items():
            if table_path:
                self._join(owner, table_path)
        self._choose_ids()
        self._choose_label()
        self._place_event_columns()

    def text(self) -> str:
        models = []
        if len(self._entities) == 2:
            models.append("retrieval: {model: two_tower}")
        if self._positive is not None and (self._entities or self._events.has_features):
            models.append("ranking: {model: dlrm}")
        if not models:
            raise InputError(
                f"{redact(self._table.path)} shows neither a user and an item column, nor a label with features. "
                "Call those columns `user_id`, `item_id` and `label`, or write the job by hand: see docs/data.md."
            )
        split = (
            "split: {by: time}" if self._has_time else f"split: {{by: random}}  # {DOUBT} or row_order, if oldest first"
        )
        sections = [self._events, *(self._entities[owner][0] for owner in ID_ROLES if owner in self._entities)]
        parts = [f"{HEADING}\nversion: 1", *(section.text() for section in sections), "\n".join([split, *models])]
        return "\n\n".join(parts) + "\n"

    def _take(self, column: Profile, role: str) -> str:
        self._free = [other for other in self._free if other is not column]
        return self._events.name(column, role)

    def _choose_time(self) -> bool:
        if (time := roles.find_time(self._free, self._table.has_header)) is None:
            return False
        name = self._take(time, "time")
        if time.day_order_unknown:
            self._events.set("time", {"column": name, "day_first": True}, f"{DOUBT} no date shows if the day is first")
        else:
            self._events.set("time", name)
        return True

    def _join(self, owner: str, path: str) -> None:
        table = profile_table(path)
        if (pair := roles.find_join(self._free, table.columns, owner)) is None:
            raise InputError(
                f"{redact(path)} has no column of ids that {redact(self._table.path)} shares. "
                f"Check that it is the table of {owner}, and that both files spell the ids alike."
            )
        (column, key), section = pair, Section(owner, table)
        in_events = self._take(column, section.name(key, ID_ROLES[owner]))
        sure = self._table.has_header and roles.is_named(column, roles.ID_NAMES[owner])
        section.set(
            "id", section.name(key, in_events), "" if sure else f"{DOUBT} chosen since the events hold its values"
        )
        if in_events != section.name(key, in_events):
            section.set("event_column", in_events)
        self._entities[owner] = section, column
        others = [other for other in table.columns if other is not key]
        if owner == "items" and (title := roles.find_title(others)):
            section.set("title", section.name(title, "title"), "shown in the report; not a feature")
            others = [other for other in others if other is not title]
        for other in others:
            if roles.has_label_name(other):
                section.leave_out(other, "since it may be made from the labels")
            elif reason := _why_useless(other):
                section.leave_out(other, reason)
            else:
                section.add_feature(other)

    def _choose_ids(self) -> None:
        for owner in ID_ROLES:
            if owner not in self._entities and (column := roles.find_named_id(self._free, owner)):
                self._add_entity(owner, column, "")
        if len(self._table.columns) > roles.NARROW_TABLE:
            return
        missing = [owner for owner in ID_ROLES if owner not in self._entities]
        recurring = [
            column
            for column in self._free
            if roles.could_be_id(column) and 2 < len(column.words) < column.filled and not roles.has_label_name(column)
        ]
        has_named_label = any(roles.has_label_name(column) for column in self._free)
        if len(recurring) >= len(missing) and (len(missing) == 1 or not has_named_label or len(recurring) == 2):
            for owner, column in zip(missing, recurring, strict=False):
                self._add_entity(owner, column, f"{DOUBT} guessed from its place and its values")

    def _add_entity(self, owner: str, column: Profile, comment: str) -> None:
        section = Section(owner)
        section.set("id", self._take(column, ID_ROLES[owner]), comment)
        self._entities[owner] = section, column

    def _choose_label(self) -> None:
        label = roles.find_label(self._free, len(self._entities) < 2, self._table.has_header)
        if label is None or label.numbers is None:
            return
        if label.shape == "flag":
            doubt = "" if roles.has_label_name(label) else f"{DOUBT} the first column of only 0 and 1"
            self._events.set("label", self._take(label, "label"), doubt)
            self._positive = label.numbers == 1
            return
        threshold = roles.good_rating(label)
        self._positive = label.numbers >= threshold
        value = {"column": self._take(label, "rating"), "at_least": int(threshold) if threshold % 1 == 0 else threshold}
        self._events.set("label", value, f"{DOUBT} this makes {np.mean(self._positive):.0%} of the rows positive")

    def _place_event_columns(self) -> None:
        if "items" in self._entities and self._entities["items"][0].table is None:
            section, item = self._entities["items"]
            if title := roles.find_title([column for column in self._free if roles.describes(column, item)]):
                section.set("title", self._take(title, "title"), "shown in the report; not a feature")
        for column in self._free:
            owners = (s for s, key in self._entities.values() if s.table is None and roles.describes(column, key))
            if roles.is_named(column, "quantity|qty") and (column.known_numbers < 0).any():
                self._events.suggest("where", {"column": column.name, "above": 0}, f"{DOUBT} would drop the returns")
            if self._positive is not None and (
                roles.has_label_name(column) or roles.gives_away(column, self._positive)
            ):
                self._events.leave_out(column, "since it may give the label away")
            elif reason := _why_useless(column):
                self._events.leave_out(column, reason)
            elif self._is_history(column):
                self._entities["users"][0].add_history(column, self._entities["items"][0].id_name)
            elif owner := next(owners, None):
                owner.add_feature(column)
            elif self._positive is None:
                self._events.leave_out(column, "since only a ranker reads features of events, and there is no label")
            else:
                self._events.add_feature(column)

    def _is_history(self, column: Profile) -> bool:
        in_events = len(self._entities) == 2 and self._entities["users"][0].table is None
        return in_events and column.shape == "list" and roles.is_named(column, roles.HISTORY_NAME)


def _why_useless(column: Profile) -> str | None:
    if len(column.words) + (column.filled < len(column.codes)) < 2 or column.shape == "empty":
        return "since it never changes or cannot be read"
    if column.shape == "date":
        return "since it is a date"
    is_name = column.shape == "word" or (column.is_whole and roles.has_id_name(column))
    if column.is_prose or (is_name and len(column.words) > 0.9 * column.filled > 18):
        return "since nearly every row has its own value"
    return None
