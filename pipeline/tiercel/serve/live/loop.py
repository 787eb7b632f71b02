"""All that `serve --database` adds to a server: its writes, its arms, and the threads that follow the tables."""

import hashlib
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tiercel.errors import InputError
from tiercel.formats.databases.interface import Unavailable
from tiercel.job.periods import clock_time
from tiercel.progress import say
from tiercel.serve.answers import with_warnings
from tiercel.serve.live import showing
from tiercel.serve.live.arm import Arm
from tiercel.serve.live.item_changes import checked_changes
from tiercel.serve.live.recorder import Recorder, ShownList
from tiercel.serve.live.tables import DELETED, EVENTS, IMPRESSIONS, TEXT, USER, LiveTables
from tiercel.serve.live.user_events import forgotten_key
from tiercel.serve.messages import EventsRequest, ItemsRequest, RecommendRequest

CONTROL, CHALLENGER = "control", "challenger"
POLL_SECONDS = 0.2
_SECONDS_BETWEEN_ORDERINGS = 1.0


@dataclass(frozen=True)
class LiveOptions:
    """As on the command line."""

    database: str
    challenger: Path | None = None
    share: float = 0.1
    explore: float = 0.0


class LiveLoop:
    """One for each process. The processes of a server, and several servers, meet only in the database."""

    def __init__(self, folder: Path, options: LiveOptions, copies: Path | None) -> None:
        self._options, self.shown = options, showing.Shown()
        self._writer, self._reader = LiveTables(options.database), LiveTables(options.database)
        self._recorder = Recorder(self._writer)
        self.control = Arm(CONTROL, folder, self._reader, copies)
        self.telemetry, self.arms = self.control.served.telemetry, [self.control]
        if options.challenger:
            self.arms.append(Arm(CHALLENGER, options.challenger, self._reader, copies))
            if not all(arm.state.stored.bundle.can_recommend for arm in self.arms):
                raise InputError("An A/B test compares lists, so both bundles need a retrieval model.")
        self.is_away = False
        self._impressions_after = self._reader.before_newest(IMPRESSIONS, showing.MOST_PAIRS)
        self._forgotten, self._next_ordering = 0, 0.0
        self._follow()
        self._order_by_showings()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Follow the tables and the bundles' folders, and record impressions, for as long as the block runs."""
        stop = threading.Event()
        tasks = self._follow, self._recorder.flush, self._work
        threads = [threading.Thread(target=self._repeat, args=(task, stop), daemon=True) for task in tasks]
        with closing(self._reader), closing(self._writer), ExitStack() as stack:
            for arm in self.arms:
                stack.enter_context(arm.served.following())
            for thread in threads:
                thread.start()
            try:
                yield
            finally:
                stop.set()
                for thread in threads:
                    thread.join(10)
                try:
                    self._recorder.flush()
                except Unavailable as error:
                    say(f"warning: {self._recorder.unwritten:,} impressions were not recorded. {error}")

    def arm_of(self, user_id: str | None) -> tuple[Arm, tuple[str, str, float] | None]:
        """And its part in a test. A test is named for the challenger's networks, so each new one splits users anew."""
        if user_id is None or len(self.arms) == 1:
            return self.control, None
        test, share = self.arms[1].state.stored.bundle.files.training, self._options.share
        arm = self.arms[
            int.from_bytes(hashlib.sha256(f"{test} {user_id}".encode()).digest()[:8], "big") < share * 2**64
        ]
        return arm, (test, arm.name, share)

    def deepened(
        self, request: RecommendRequest, arm: Arm, user_id: str | None
    ) -> tuple[RecommendRequest, dict[str, int]]:
        """The request for a list long enough that others can take the places of items that sink, and those items."""
        excess = self.shown.too_often(user_id)
        if not (excess and user_id):
            return request, excess
        bundle = arm.state.stored.bundle
        if request.only_seen or request.include_seen or (bundle.can_recommend and bundle.retrieval.include_seen):
            chosen = arm.chosen_by(user_id)
            excess = {
                item_id: count for item_id, count in excess.items() if arm.state.num_of_item(item_id) not in chosen
            }
        return request.model_copy(update={"k": max(request.k, 10) + len(excess)}), excess

    def finish(
        self, request: RecommendRequest, arm: Arm, user_id: str | None, answer: dict[str, Any], excess: dict[str, int]
    ) -> list[float] | None:
        """Let a list's items sink, and explore. Returns the propensities, unless they are all 1."""
        answer["items"] = showing.sunk(answer["items"], excess, request.k)
        return arm.explore(request, user_id, answer["items"], self._options.explore) if self._options.explore else None

    def record(
        self,
        answer: dict[str, Any],
        user_id: str | None = None,
        test: Any = None,
        propensities: list[float] | None = None,
    ) -> None:
        """A list that has its `request_id` and `bundle`."""
        item_ids, user_id = [item["item_id"] for item in answer["items"]], user_id and user_id.replace("\0", "")
        chances = propensities or [1.0] * len(item_ids)
        if not self._recorder.add(
            ShownList(answer["request_id"], clock_time(), user_id, answer["bundle"], test, item_ids, chances)
        ):
            self.telemetry.unrecorded()

    def add_events(self, request: EventsRequest) -> dict[str, Any]:
        """For `/events`. They are on the disk when it returns."""
        if not request.events:
            return {"stored": 0, "duplicates": 0}
        checked = [(arm.state.rows.stored_columns, *arm.state.rows.checked(request.events)) for arm in self.arms]
        columns, rows, unused = checked[0]
        for more, further, others in checked[1:]:  # The challenger's job may have further columns.
            places = [place for place, name in enumerate(more) if name not in columns]
            rows = [(*row, *(own[place] for place in places)) for row, own in zip(rows, further, strict=True)]
            columns, unused = (
                columns | {n: kind for n, kind in more.items() if n not in columns},
                [n for n in unused if n in others],
            )
        with self._writer.writing() as database:
            stored = self._writer.insert(database, EVENTS, columns, rows)
        self.telemetry.stored(stored)
        self._follow_now()
        return with_warnings({"stored": stored, "duplicates": len(rows) - stored}, _unused_warning(unused))

    def change_items(self, request: ItemsRequest) -> dict[str, Any]:
        """For `/items`."""
        checked = [checked_changes(arm.state.stored.bundle, request.items) for arm in self.arms]
        with self._writer.writing() as database:
            self._writer.change(database, list(dict.fromkeys(tuple(row) for rows, _ in checked for row in rows)))
        self._follow_now()
        for arm in self.arms:
            arm.state.refresh(events_too=False)
        unused = [name for name in checked[0][1] if name in checked[-1][1]]
        return with_warnings({"stored": len(request.items)}, _unused_warning(unused))

    def delete_user(self, user_id: str) -> dict[str, int]:
        """For `/users/{user_id}`. Returns how many rows each table lost."""
        self._recorder.flush()
        with self._writer.writing() as database:
            deleted = {
                table: len(database.execute(f"DELETE FROM {table} WHERE {column} = ? RETURNING 1", [user_id]))
                for table, column in {EVENTS: USER, IMPRESSIONS: "user_id"}.items()
            }
            self._writer.change(database, [(DELETED, forgotten_key(user_id), "", str(clock_time()))])
        self._follow_now()
        return deleted

    def _follow_now(self) -> None:
        """So that a client's next request sees what it wrote."""
        with suppress(Unavailable):
            for arm in self.arms:
                arm.state.follow()

    def _follow(self) -> None:
        for arm in self.arms:
            arm.state.follow()
        if len(forgotten := self.control.state.users.forgotten) != self._forgotten:
            self._forgotten = len(forgotten)
            self.shown.forget(lambda user_id: forgotten_key(user_id) in forgotten)
        columns = {"user_id": TEXT, "item_id": TEXT}
        for rows in self._reader.batches_after(IMPRESSIONS, columns, self._impressions_after):
            self._impressions_after = rows[-1][0]
            self.shown.add((user_id, item_id) for _, user_id, item_id in rows)
        if self.is_away:
            self.is_away = False
            say(f"{self._reader.name} is back.")

    def _work(self) -> None:
        for arm in self.arms:
            arm.work()
        self._order_by_showings()

    def _order_by_showings(self) -> None:
        if self._options.explore and (started := time.monotonic()) >= self._next_ordering:
            for arm in (arm for arm in self.arms if arm.state.stored.bundle.can_recommend):
                arm.order_by_showings(self.shown.by_item)
            self._next_ordering = started + max(_SECONDS_BETWEEN_ORDERINGS, 20 * (time.monotonic() - started))

    def _repeat(self, task: Callable[[], None], stop: threading.Event) -> None:
        """It rests for at least as long as it worked, so that requests get their turn."""
        rest, last_fault = POLL_SECONDS, ""
        while not stop.wait(rest):
            started = time.monotonic()
            try:
                task()
            except Unavailable as error:
                if not self.is_away:
                    say(f"warning: {error} Lists are still served, and writes get 503.")
                self.is_away = True
            except Exception as error:  # One bad batch must not end the following.
                if last_fault != (last_fault := repr(error)):
                    say(f"warning: The live state could not be advanced: {last_fault}")
            rest = max(POLL_SECONDS, time.monotonic() - started) if task == self._work else POLL_SECONDS


def _unused_warning(names: list[str]) -> list[str]:
    shown = ", ".join(repr(name[:40]) for name in names[:12])
    return [f"The job has no use for these keys, which were not stored: {shown}."] if names else []
