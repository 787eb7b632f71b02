"""The flat list of model inputs that a job declares."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

from tiercel.job.aggregates import all_windows
from tiercel.job.schema import POSITION, Categorical, Job, MultiHot, Numeric, Table, Text, Vector, is_reserved

Kind = Literal["categorical", "numeric", "multi_hot", "vector"]
Owner = Literal["events", "users", "items"]
KINDS: tuple[Kind, ...] = ("categorical", "numeric", "multi_hot", "vector")
STREAK_TAG = "streak"  # of the averages of recent labels, which only a ranker reads
HOUR, WEEKDAY = CLOCK = "hour", "weekday"


@dataclass(frozen=True)
class Feature:
    """One input of the models."""

    name: str  # in the processed data
    column: str  # in the raw table
    table: Owner
    kind: Kind
    options: Categorical | Numeric | MultiHot | Vector
    role: str = "feature"  # or `id`, `clock`, `position`, `joined`, `aggregate`, or one that `features/` derives
    text: Text | None = None  # how a column of free text becomes this list or vector
    source: str | None = None  # the join that it comes from

    @property
    def vocabulary(self) -> str | None:
        """The name of the feature whose vocabulary and embedding this one uses: its own, unless shared."""
        if not isinstance(self.options, Categorical):
            return None
        return self.options.vocabulary or self.name


def tables_of(job: Job) -> dict[Owner, Table]:
    """The sections of the job that describe a table."""
    tables: dict[Owner, Table | None] = {"users": job.users, "items": job.items, "events": job.events}
    return {owner: table for owner, table in tables.items() if table is not None}


def all_tables(job: Job) -> dict[str, Table]:
    """The same, and the joins by their names."""
    return {**{str(owner): table for owner, table in tables_of(job).items()}, **job.events.joins}


def declared_features(job: Job) -> list[Feature]:
    """Ids and features under their raw names, which may clash."""
    features = []
    for owner, table in tables_of(job).items():
        if id_column := getattr(table, "id", None):
            # A session never comes back, so its id is worth no embedding of its own.
            coding = Categorical(hash_buckets=1) if owner == "users" and job.sessions_are_users else Categorical()
            features.append(Feature(id_column, id_column, owner, "categorical", coding, "id"))
        for kind in KINDS:
            features += [Feature(name, name, owner, kind, options) for name, options in getattr(table, kind).items()]
        for name, text in getattr(table, "text", {}).items():
            as_vector = Feature(name, name, owner, "vector", Vector(), text=text)
            features.append(as_vector if text.encoder else replace(as_vector, kind="multi_hot", options=MultiHot()))
    for source, join in job.events.joins.items():
        for kind in KINDS:
            features += [
                Feature(n, n, "events", kind, own, "joined", source=source) for n, own in getattr(join, kind).items()
            ]
    if slot := job.ranking and job.ranking.position:
        features.append(Feature(slot, slot, "events", "categorical", Categorical(), "position"))
    return features


def features_of(job: Job) -> list[Feature]:
    """The model inputs that come from the job's columns, each under a name that nothing else has.

    A column of two tables becomes `users_x` and `items_x`, and so does one that is named as a column of Tiercel's own.
    """
    declared = declared_features(job)
    uses = Counter([feature.name for feature in declared] + [label.output for label in job.events.label])
    taken = set(uses)
    features = [
        replace(f, name=unused_name(f"{f.source or f.table}_{f.name}", taken))
        if uses[f.name] > 1 or is_reserved(f.name)
        else f
        for f in declared
    ]
    features = [_with_vocabulary_resolved(feature, features, job) for feature in features]
    if job.ranks_candidates and job.events.time and job.events.time.column != POSITION:
        features += [Feature(n, n, "events", "categorical", Categorical(), "clock") for n in CLOCK if n not in uses]
    for window in all_windows(job):
        options = Numeric(fill="mean") if window.kind == "mean" else Numeric(transform="log")
        features.append(Feature(window.feature, window.feature, "events", "numeric", options, "aggregate"))
    return features


def id_features(job: Job) -> dict[str, Feature]:
    """By table: `users`, `items`."""
    return {feature.table: feature for feature in features_of(job) if feature.role == "id"}


def _with_vocabulary_resolved(feature: Feature, features: list[Feature], job: Job) -> Feature:
    """`vocabulary:` may name a feature's raw column, or what the events call an id."""
    wanted = getattr(feature.options, "vocabulary", None)
    if wanted is None or any(other.name == wanted for other in features):
        return feature
    for other in features:
        alias = getattr(job, other.table).id_in_events if other.role == "id" else other.column
        if other is not feature and wanted in (other.column, alias):
            return replace(feature, options=feature.options.model_copy(update={"vocabulary": other.name}))
    return feature


def unused_name(name: str, taken: set[str]) -> str:
    """That name, or the nearest that is not `taken`. It is added to those."""
    while name in taken:
        name += "_"
    taken.add(name)
    return name
