"""What a job's aggregates mean: their windows, their groups of keys, and those that a ranker gets unasked."""

from dataclasses import dataclass
from typing import Any

from tiercel.job.periods import DAY, HOUR, MINUTE, microseconds
from tiercel.job.schema import POSITION, Aggregate, Job

GRAINS = (MINUTE, HOUR, DAY)
# A pair's state has about an entry for each event in its window, so a larger log does not get one unasked.
MOST_EVENTS_FOR_PAIRS = 5_000_000


@dataclass(frozen=True)
class Window:
    """One feature of an aggregate. Lengths are in microseconds."""

    feature: str
    aggregate: str
    kind: str  # `count`, `sum` or `mean`
    length: int
    delay: int

    @property
    def grain(self) -> int:
        """What the far edge is rounded down to."""
        return DAY if self.length >= 7 * DAY else HOUR if self.length >= DAY else MINUTE

    def edges(self, moments: Any) -> tuple[Any, Any]:
        """At these moments, the window holds the events from the first edge up to just before the second."""
        return (moments - self.delay - self.length) // self.grain * self.grain, moments - self.delay


@dataclass(frozen=True)
class Grouping:
    """The aggregates that have the same keys. `by` holds the table and the column of each."""

    by: tuple[tuple[str, str], ...]
    aggregates: dict[str, Aggregate]

    @property
    def windows(self) -> list[Window]:
        """One for each feature."""
        return [window for name, own in self.aggregates.items() for window in windows_of(name, own)]


def windows_of(name: str, aggregate: Aggregate) -> list[Window]:
    """Each is named as `sales_7d`."""
    kind = "sum" if aggregate.sum else "mean" if aggregate.mean else "count"
    delay = microseconds(aggregate.delay) if aggregate.delay else 0
    return [Window(f"{name}_{each}", name, kind, microseconds(each), delay) for each in aggregate.windows]


def all_windows(job: Job) -> list[Window]:
    """In the order of the job."""
    return [window for name, own in (job.events.aggregates or {}).items() for window in windows_of(name, own)]


def groupings_of(job: Job) -> list[Grouping]:
    """In the order in which the job first names them."""
    groups: dict[tuple[tuple[str, str], ...], dict[str, Aggregate]] = {}
    for name, own in (job.events.aggregates or {}).items():
        groups.setdefault(tuple(sorted((own.table_of(column), column) for column in own.by)), {})[name] = own
    return [Grouping(by, aggregates) for by, aggregates in groups.items()]


def automatic_aggregates(job: Job, events: int) -> dict[str, Aggregate]:
    """For a ranker with a label and times whose job names none: recent counts and rates of the ids and of the pair."""
    time, labels = job.events.time, job.events.label
    if job.events.aggregates is not None or not (job.ranking and labels and time) or time.column == POSITION:
        return {}
    keys = {name: [own.id_in_events] for name, own in (("item", job.items), ("user", job.users)) if own}
    if len(keys) == 2 and events <= MOST_EVENTS_FOR_PAIRS:
        keys["pair"] = keys["user"] + keys["item"]
    found = {}
    for name, by in keys.items():
        windows = ["28d"] if name == "pair" else ["1d", "28d"]
        found[f"{name}_events"] = Aggregate(by=by, windows=windows)
        found[f"{name}_rate"] = Aggregate(by=by, windows=windows, mean=labels[0].name or labels[0].column)
    return found


def with_aggregates(job: Job, aggregates: dict[str, Any] | None) -> Job:
    """The job with these in place of its own. They may be given as plain values."""
    checked = aggregates and {name: Aggregate.model_validate(own) for name, own in aggregates.items()}
    return job.model_copy(update={"events": job.events.model_copy(update={"aggregates": checked})})
