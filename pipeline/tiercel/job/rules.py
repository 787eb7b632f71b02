"""Rules that span several keys of a job. A key that would have no effect is an error."""

import difflib
import re
from collections import Counter
from itertools import pairwise

from tiercel.job.features import all_tables, declared_features, features_of
from tiercel.job.model_specs import spec_of, unread_keys
from tiercel.job.periods import is_date, start_of
from tiercel.job.point_in_time_rules import Broken, aggregates, dated_tables, ranker_rows
from tiercel.job.schema import POSITION, Categorical, Job, SplitPaths, plain_type

MAX_FEATURES = 1_000  # Merlin's time to build a workflow grows with the square of their number


def broken_rules(job: Job) -> Broken:
    """The place and the remedy of each rule that the job breaks."""
    on_models = _size, _models, _retrieval, _ranking, ranker_rows
    on_events = _places, _labels, _event_types, _sessions, _conditions, _split, _periods
    on_features = _entities, _shapes, dated_tables, _features, _vocabularies, aggregates
    for rules in (*on_models, *on_events, *on_features):
        yield from rules(job)


def _size(job: Job) -> Broken:
    if (count := sum(feature.role not in ("id", "clock") for feature in features_of(job))) > MAX_FEATURES:
        remedy = "Declare fewer, or join numbers into one `vector` column and flags into one `multi_hot` column"
        yield (), f"the job declares {count:,} features; the limit is {MAX_FEATURES:,}. {remedy}"


def _models(job: Job) -> Broken:
    if not (job.retrieval or job.ranking):
        yield (), "the job trains nothing; add `retrieval: {model: two_tower}`, `ranking: {model: dlrm}` or both"
    if job.retrieval and not (job.users and job.items):
        yield (
            ("retrieval",),
            "retrieval needs `users: {id: COLUMN}`, or `events.session`, and `items: {id: COLUMN}`; add them",
        )
    if job.ranks_candidates and not job.retrieval:
        yield ("ranking",), "ranking needs a label; add `label: COLUMN` under `events`, or `retrieval` for candidates"
    if job.ranking and not features_of(job):
        yield ("ranking",), "ranking needs a feature; add `users`, `items`, or `categorical` columns under `events`"


def _retrieval(job: Job) -> Broken:
    if not job.retrieval:
        return
    given, joint = job.retrieval.model_fields_set, spec_of(job.retrieval.model).predicts_labels
    if joint and not job.positive_label:
        yield ("retrieval", "model"), "the joint model needs a binary label; add `label` under `events`"
    if not joint and "loss_weights" in given:
        yield ("retrieval", "loss_weights"), "`loss_weights` is unused; remove it, or set `model: joint`"
    if job.retrieval.rerank is True and not (job.ranking or joint):
        yield ("retrieval", "rerank"), "reranking needs a ranker; add `ranking: {model: dlrm}`"


def _ranking(job: Job) -> Broken:
    if not (ranking := job.ranking):
        return
    for key, reader in unread_keys("ranking", ranking.model).items():
        if getattr(ranking, key) is not None:
            yield ("ranking", key), f"`{key}` is unused by {ranking.model}; remove it, or set `model: {reader}`"
    if ranking.bottom and ranking.embedding_dim not in (None, ranking.bottom[-1]):
        yield ("ranking", "bottom"), f"`bottom` must end with `embedding_dim`; end it with {ranking.embedding_dim}"


def _places(job: Job) -> Broken:
    if not job.events.location:
        yield ("events", "path"), "`events.path` is missing; add it, or `database` and `query`"
    for name, table in all_tables(job).items():
        keys = ("events", "joins", name) if name in job.events.joins else (name,)
        if table.database and getattr(table, "path", None):
            yield (*keys, "database"), "a table has either `path` or `database`; remove one of them"
        if table.database and not table.query:
            yield (*keys, "database"), "`database` needs a query; add one, such as `query: SELECT * FROM orders`"
        if table.database and re.search(r"(?i)\b(password|host|dbname) ?=", table.database.partition("?")[0]):
            yield (*keys, "database"), "`database` should be a URL, such as postgresql://HOST/NAME, or a file's path"
        for key in sorted(table.model_fields_set & {"format", "sheet", "query_folder"}) if table.database else ():
            yield (*keys, key), f"`{key}` is unused with a `database`; remove it"
        if table.query and table.format == "merlin":
            yield (*keys, "query"), "a query would lose the Merlin schema; remove it, or `format: merlin`"
        if table.query_folder and not table.query:
            yield (*keys, "query_folder"), "`query_folder` is unused without a `query`; remove it"


def _labels(job: Job) -> Broken:
    outputs = Counter(label.output for label in job.events.label)
    for label in job.events.label:
        if outputs[label.output] > 1:
            yield ("events", "label"), f"two labels are called {label.output}; give each its own `name`"
        if label.kind == "regression" and label.at_least is not None:
            yield ("events", "label"), "`at_least` makes a binary label; remove it or `kind: regression`"
        if label.one_of and (label.kind == "regression" or label.at_least is not None):
            yield ("events", "label"), "`one_of` makes a binary label from text; remove `at_least` and `kind`"


def _event_types(job: Job) -> Broken:
    if job.events.weight and not job.retrieval:
        yield ("events", "weight"), "`weight` is unused, as it weighs retrieval; move it to `ranking.sample_weight`"
    types = job.events.type
    if not (types and types.weights):
        return
    weights = {plain_type(name): weight for name, weight in types.weights.items()}
    if len(weights) < len(types.weights):
        yield ("events", "type", "weights"), "two types differ only in case, which is ignored; keep one"
    if not any(weights.values()):
        yield ("events", "type", "weights"), "every weight is 0, so no event teaches anything; raise one"
    for name in types.target or ():
        if plain_type(name) not in weights:
            nearest = difflib.get_close_matches(name, list(types.weights), n=1, cutoff=0)[0]
            yield ("events", "type", "target"), f"the target {name} is not among `weights`. Did you mean `{nearest}`?"
        elif not weights[plain_type(name)]:
            yield ("events", "type", "target"), f"the target {name} has the weight 0, which means not wanted; raise it"


def _sessions(job: Job) -> Broken:
    if job.events.session and not job.items:
        yield ("events", "session"), "`session` needs `items: {id: COLUMN}`; add it, or remove `session`"


def _conditions(job: Job) -> Broken:
    available = job.items.available if job.items else []
    for keys, conditions in {("events", "where"): job.events.where, ("items", "available"): available}.items():
        for position, condition in enumerate(conditions):
            if len(condition.model_dump(exclude_none=True)) == 1:
                yield (*keys, position), f"the condition on {condition.column} needs a test, such as `above: 0`"
    for key in ("attributes", "available"):
        if job.items and getattr(job.items, key) and not job.retrieval:
            yield ("items", key), f"`{key}` is unused, as only lists have rules; remove it, or add `retrieval`"
    if job.items and job.items.partial is not None and not (job.items.has_table and job.retrieval):
        yield ("items", "partial"), "`partial` is unused without an item table and `retrieval`; remove it"


def _split(job: Job) -> Broken:
    if isinstance(job.events.path, SplitPaths) and job.split.model_fields_set:
        yield ("split",), "`split` is unused, as `events.path` is already split; remove one of them"
    if not job.split.by_calendar and float(job.split.valid) + float(job.split.test) >= 1:
        yield ("split",), "`valid` and `test` leave no rows to train on; lower them"
    if job.split_by in ("time", "user_time") and not job.events.time:
        yield ("split", "by"), f"a split by {job.split_by} needs `time: COLUMN` under `events`; add it, or use `random`"
    if job.split_by == "user_time" and not job.users:
        yield ("split", "by"), "a split by user_time needs `users: {id: COLUMN}`; add it, or use `time`"


def _periods(job: Job) -> Broken:
    sizes = {("events", "window"): job.events.window}
    sizes |= {("split", key): getattr(job.split, key) for key in ("valid", "test")}
    periods = {keys: size for keys, size in sizes.items() if isinstance(size, str)}
    for keys, period in periods.items():
        if not job.events.time or job.events.time.column == POSITION:
            yield keys, f"`{keys[1]}: {period}` needs the events' times; add `time: COLUMN` under `events`"
        if keys[0] == "split" and job.split_by != "time":
            yield keys, f"`{keys[1]}: {period}` needs `by: time`; set that, or give a share such as 0.1"
    dates = [(keys, period) for keys, period in periods.items() if is_date(period)]
    for (earlier_keys, earlier), (keys, later) in pairwise(dates):
        if start_of(earlier, 0) >= start_of(later, 0):
            yield (
                keys,
                f"`{keys[1]}` must start after `{earlier_keys[1]}`, which starts on {earlier}; give a later date",
            )


def _entities(job: Job) -> Broken:
    for name, entity in (("users", job.users), ("items", job.items)):
        if entity and not entity.has_table:
            for key in sorted(entity.model_fields_set & {"csv", "format", "sheet", "long", "max_bad_rows", "query"}):
                yield (name, key), f"`{key}` is unused, as `{name}` has no `path`; remove it, or move it to `events`"
    if job.users and job.items and job.users.id_in_events == job.items.id_in_events:
        yield ("items", "id"), f"users and items both use the column {job.items.id_in_events}; set `event_column`"
    if job.users and job.users.history and job.users.history.last and not job.items:
        yield ("users", "history"), "a history needs `items: {id: COLUMN}`; add it, or remove `history`"
    if job.events.drop_repeats and not (job.users and job.items):
        yield ("events", "drop_repeats"), "`drop_repeats` needs `users` and `items`; add them, or remove it"


def _shapes(job: Job) -> Broken:
    if job.events.time and job.events.time.column == POSITION and not job.events.unfold:
        yield ("events", "time"), f"{POSITION} is the place in a list; add `unfold: COLUMN`, or name a column of times"
    for name, entity in (("users", job.users), ("items", job.items)):
        if not (entity and entity.long):
            continue
        key, value = entity.long.key, entity.long.value
        if len({entity.id, key, value}) < 3:
            yield (name, "long"), "`id`, `key` and `value` must be different columns"
        single = {*entity.categorical, *entity.numeric}
        if key and (declared := {key, value} & {*single, *entity.multi_hot, *entity.vector}):
            yield (name, "long"), f"{min(declared)} cannot be a feature; declare the properties that {key} names"
        if not key and value in single:
            yield (name, "long"), f"the rows of {value} become a list; declare it under `multi_hot` or `vector`"


def _features(job: Job) -> Broken:
    labels = {label.column for label in job.events.label}
    declared: set[tuple[str, str]] = set()
    for feature in declared_features(job):
        keys: tuple[str, ...]
        key = "text" if feature.text else feature.kind
        keys = (feature.table, "id") if feature.role == "id" else (feature.table, key, feature.column)
        if feature.role in ("joined", "position"):
            keys = (
                ("events", "joins", feature.source, key, feature.column) if feature.source else ("ranking", "position")
            )
        entity = None if feature.table == "events" else getattr(job, feature.table)
        in_events = not feature.source and (entity is None or not entity.has_table or feature.role == "id")
        column = entity.id_in_events if entity and feature.role == "id" else feature.column
        if in_events and column in labels:
            yield keys, f"{column} is the label's column, so it cannot be a feature; remove it here"
        if feature.table == "events" and not job.ranking:
            yield keys, f"{column} is unused: only `ranking` reads features of events; move it to `users` or `items`"
        places = {(feature.source or feature.table, feature.column)} | ({("events", column)} if in_events else set())
        if declared & places:
            yield keys, f"{column} is declared twice; keep it under the one table that it describes"
        declared |= places


def _vocabularies(job: Job) -> Broken:
    coded = {feature.name: feature for feature in features_of(job) if feature.vocabulary}
    for feature in coded.values():
        options, keys = feature.options, (feature.table, feature.kind, feature.column, "vocabulary")
        if not isinstance(options, Categorical) or options.vocabulary in (None, feature.name):
            continue
        owner = coded.get(options.vocabulary or "")
        if owner is None:
            others = [name for name in coded if name != feature.name]
            nearest = difflib.get_close_matches(options.vocabulary or "", others, n=1, cutoff=0)
            remedy = f"Did you mean `{nearest[0]}`?" if nearest else "Remove `vocabulary`."
            yield keys, f"no id or categorical feature is called {options.vocabulary}. {remedy}"
        elif owner.vocabulary != owner.name:
            yield keys, f"{owner.name} has no vocabulary of its own; write `vocabulary: {owner.vocabulary}`"
        elif unused := options.model_fields_set & {"min_count", "max_size", "hash_buckets"}:
            yield keys, f"`{min(unused)}` is unused on a shared vocabulary; remove it, or set it on {owner.name}"
