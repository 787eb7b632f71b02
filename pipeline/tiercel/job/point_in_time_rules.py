"""Rules on aggregates, joins, dated tables and the ranker's rows. Each gives a place and a remedy, as in `rules`."""

import difflib
from collections import Counter
from collections.abc import Iterator

from tiercel.job.aggregates import all_windows
from tiercel.job.document import KeyPath
from tiercel.job.features import KINDS, all_tables, features_of
from tiercel.job.schema import POSITION, Dated, Job

Broken = Iterator[tuple[KeyPath, str]]
_NEEDS_TIMES = "needs the events' times; add `time: COLUMN` under `events`"


def aggregates(job: Job) -> Broken:
    """Under `events.aggregates`."""
    names = Counter([feature.name for feature in features_of(job)] + [label.output for label in job.events.label])
    tables = [name for name, table in all_tables(job).items() if getattr(table, "has_table", True)]
    for name, own in (job.events.aggregates or {}).items():
        keys = "events", "aggregates", name
        if not job.ranking:
            yield keys, f"{name} is unused: only `ranking` reads aggregates; add `ranking: {{model: dlrm}}`"
        if not _has_times(job):
            yield keys, f"the aggregate {name} {_NEEDS_TIMES}"
        if own.sum and own.mean:
            yield keys, f"{name} has both `sum` and `mean`; make an aggregate for each"
        for label in job.events.label:
            if label.column in own.by:
                yield (
                    (*keys, "by"),
                    f"{label.column} is a label, so as a key it gives itself away; test it under `where`",
                )
        for position, test in enumerate(own.where):
            if len(test.model_dump(exclude_none=True)) == 1:
                yield (*keys, "where", position), f"the condition on {test.column} needs a test, such as `above: 0`"
        for column, table in own.tables.items():
            if column not in own.columns or table not in tables:
                yield (*keys, "tables"), f"map one of {', '.join(own.columns)} to one of {', '.join(tables)}"
    for window in all_windows(job):
        if names[window.feature] > 1:
            yield ("events", "aggregates", window.aggregate), f"two features are called {window.feature}; rename one"


def dated_tables(job: Job) -> Broken:
    """The joins, and `valid_from` anywhere."""
    tables: dict[KeyPath, Dated | None] = {("users",): job.users, ("items",): job.items}
    used = {table for own in (job.events.aggregates or {}).values() for table in own.tables.values()}
    for name, join in job.events.joins.items():
        keys: KeyPath = "events", "joins", name
        tables[keys] = join
        if name in ("events", "users", "items"):
            yield keys, f"a join cannot be called {name}; rename it"
        if not join.has_table:
            yield keys, f"the join {name} needs a table; add `path`"
        if not (any(getattr(join, kind) for kind in KINDS) or name in used):
            yield keys, f"the join {name} has no feature; declare one, as in `numeric: [discount]`"
        for label in job.events.label:
            if label.column in join.keys.values():
                yield (*keys, "keys"), f"{label.column} is a label, so as a key it gives itself away; remove it here"
    for keys, table in tables.items():
        if table and table.valid_to and not table.valid_from:
            yield (*keys, "valid_to"), "`valid_to` needs `valid_from`; add it"
        if not (table and table.valid_from):
            continue
        if not table.has_table:
            yield (*keys, "valid_from"), "`valid_from` is unused without a table; add `path`, or remove it"
        if not _has_times(job):
            yield (*keys, "valid_from"), f"`valid_from` {_NEEDS_TIMES}"
        if getattr(table, "long", None):
            yield (*keys, "valid_from"), "a table is either `long` or dated; remove one of them"


def ranker_rows(job: Job) -> Broken:
    """`sample_weight`, `position` and `objectives`."""
    if not job.ranking:
        return
    for key in ("sample_weight", "position", "objectives"):
        if getattr(job.ranking, key) and not job.events.label:
            yield ("ranking", key), f"`{key}` needs a label; add `label: COLUMN` under `events`"
    names = [label.name or label.column for label in job.events.label]
    for name in (name for name in job.ranking.objectives or () if names and name not in names):
        nearest = difflib.get_close_matches(name, names, n=1, cutoff=0)[0]
        yield ("ranking", "objectives"), f"no label is called {name}. Did you mean `{nearest}`?"
    if job.ranking.objectives and not any(job.ranking.objectives.values()):
        yield ("ranking", "objectives"), "every objective's weight is 0; raise one"


def _has_times(job: Job) -> bool:
    return job.events.time is not None and job.events.time.column != POSITION
