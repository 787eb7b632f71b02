"""The columns that aggregates and joins read, in the events and in the other tables."""

from tiercel.formats.tables.conditions import condition_columns
from tiercel.job.features import id_features
from tiercel.job.schema import Aggregate, Job, Label
from tiercel.values.columns import Column, plain_name

KEY_PREFIX = "\0key "


def key_name(job: Job, table: str, column: str) -> str:
    """What a key's column is called once it is typed. An id of the events goes by its feature's name."""
    for owner, feature in id_features(job).items() if table == "events" else ():
        if plain_name(column) == plain_name(getattr(job, owner).id_in_events):
            return feature.name
    return f"{KEY_PREFIX}{table} {plain_name(column)}"


def join_keys(job: Job, table: str) -> dict[str, str]:
    """For each key column of a join, or the id of `users` or `items`, the `key_name` of the events' column for it."""
    if table in ("users", "items"):
        return {getattr(job, table).id: id_features(job)[table].name}
    ids = {plain_name(own.id): own.id_in_events for own in (job.users, job.items) if own}
    keys = job.events.joins[table].keys
    return {own: key_name(job, "events", ids.get(plain_name(theirs), theirs)) for own, theirs in keys.items()}


def label_named(job: Job, column: str | None) -> Label | None:
    """The label that has this name, or else the first that is made from this column."""
    labels = [label for label in job.events.label if label.name == column]
    labels += [label for label in job.events.label if plain_name(label.column) == plain_name(column or "")]
    return labels[0] if labels and column else None


def amount_name(job: Job, name: str, aggregate: Aggregate) -> str:
    """The typed column that an aggregate adds up."""
    label = label_named(job, aggregate.amount) if aggregate.table_of(aggregate.amount) == "events" else None
    return label.output if label else f"\0amount {name}"


def lookup_columns(job: Job, table: str) -> dict[str, Column]:
    """Those that `table` has to provide, but for the ids and the labels."""
    columns: dict[str, Column] = {}
    for join, section in job.events.joins.items() if table == "events" else ():
        columns |= {name: Column(section.keys[column], "id") for column, name in join_keys(job, join).items()}
    for name, own in (job.events.aggregates or {}).items():
        columns |= {key_name(job, table, key): Column(key, "id") for key in own.by if own.table_of(key) == table}
        if own.amount and own.table_of(own.amount) == table:
            columns[amount_name(job, name, own)] = Column(own.amount, "number")
        for position, test in enumerate(own.where):
            if own.table_of(test.column) == table:
                columns |= condition_columns({f"{name} {position}": test}, job.events.time)
    return {name: column for name, column in columns.items() if name.startswith("\0")}


def describing_keys(job: Job, owner: str) -> list[str]:
    """The events' keys that the job declares as categories of the users or of the items, which have no table."""
    entity, keys = getattr(job, owner), lookup_columns(job, "events")
    declared = [key_name(job, "events", name) for name in entity.categorical] if entity and not entity.has_table else []
    return [name for name in declared if name in keys]


def context_keys(job: Job) -> list[str]:
    """The events' keys that do not follow from the user and the item."""
    described = {*describing_keys(job, "users"), *describing_keys(job, "items")}
    return [name for name in lookup_columns(job, "events") if name.startswith(KEY_PREFIX) and name not in described]
