"""A job on NVTabular's output takes its ids, labels and features from the Merlin schema's tags."""

from typing import TYPE_CHECKING, Any

from tiercel.errors import InputError
from tiercel.job.features import KINDS, declared_features
from tiercel.job.redaction import redact
from tiercel.job.schema import Job

if TYPE_CHECKING:
    from tiercel.formats.files.source_file import SourceFile
    from tiercel.formats.merlin.stored_schema import MerlinColumn

_ENTITY_TAGS = {"users": "user", "items": "item"}
_BINARY_TAGS, _REGRESSION_TAGS = {"binary", "binary_classification"}, {"regression", "continuous"}


def training_files(job: Job) -> list["SourceFile"]:
    """The files whose schema and categories count for the whole job."""
    from tiercel.formats.files.listing import find_files

    path = job.events.location
    return find_files(path if isinstance(path, str) else path.train)


def completed(job: Job) -> Job:
    """What the job says wins. One that names no format and no feature is taken for such a job if it has a schema."""
    events = job.events
    may_be_merlin = not events.format and not declared_features(job) and (job.retrieval or job.ranking)
    if events.format != "merlin" and not may_be_merlin:
        return job
    from tiercel.formats.merlin.stored_schema import merlin_columns  # Arrow takes a while to import

    try:
        files = training_files(job)
    except InputError:
        if events.format:
            raise
        return job
    if not (columns := merlin_columns(files)):
        if not events.format:
            return job
        raise InputError(
            f"{redact(files[0].name)} has no Merlin schema beside it (schema.pbtxt or .merlin/schema.json). "
            "Name the folder that NVTabular's `to_parquet` wrote, or remove `format: merlin`."
        )
    values = job.model_dump(exclude_unset=True, exclude_none=True)
    values["events"]["format"] = "merlin"
    _add_ids_and_labels(values, list(columns.values()))
    if not any(feature.role == "feature" and _in_events(values, feature.table) for feature in declared_features(job)):
        _add_features(values, columns)
    _share_vocabularies(values, columns)
    return Job.model_validate(values)


def _in_events(values: dict[str, Any], table: str) -> bool:
    return table == "events" or (table in values and "path" not in values[table])


def _is_target(column: "MerlinColumn") -> bool:
    return bool(column.tags & {"target", "regression", *_BINARY_TAGS}) and not column.is_list


def _add_ids_and_labels(values: dict[str, Any], columns: list["MerlinColumn"]) -> None:
    for table, tag in _ENTITY_TAGS.items():
        ids = [c.name for c in columns if not c.is_list and (f"{tag}_id" in c.tags or {tag, "id"} <= c.tags)]
        if ids and table not in values:
            values[table] = {"id": ids[0]}
    labels = []
    for column in filter(_is_target, columns):
        is_regression = column.tags & _REGRESSION_TAGS and not column.tags & _BINARY_TAGS
        labels.append({"column": column.name, "kind": "regression" if is_regression else "binary"})
    if labels:
        values["events"].setdefault("label", sorted(labels, key=lambda label: label["kind"]))


def _id_columns(values: dict[str, Any]) -> dict[str, str]:
    """Each id's feature name, by what the events call it."""
    entities = [values[table] for table in _ENTITY_TAGS if table in values]
    return {entity.get("event_column", entity["id"]): entity["id"] for entity in entities}


def _add_features(values: dict[str, Any], columns: dict[str, "MerlinColumn"]) -> None:
    events = values["events"]
    taken = {*_id_columns(values), *(part["column"] for part in (events.get("time"), *events.get("label", ())) if part)}
    for column in columns.values():
        if column.name in taken or _is_target(column) or not (declaration := _declaration(column)):
            continue
        tagged = [table for table, tag in _ENTITY_TAGS.items() if tag in column.tags]
        # A list of items says something about the user, whatever it inherited from the item id.
        if column.is_list and column.tags & {"item_id", "id"}:
            tagged = ["users"]
        table = next((table for table in tagged if _in_events(values, table)), "events")
        if table != "events" or "ranking" in values:
            kind, options = declaration
            values[table].setdefault(kind, {})[column.name] = options


def _declaration(column: "MerlinColumn") -> tuple[str, dict[str, Any]] | None:
    if column.domain or "categorical" in column.tags:
        if not column.is_list:
            return "categorical", {}
        return "multi_hot", {
            "max_length": column.padded_length,
            "keep": "last" if "sequence" in column.tags else "first",
        }
    if column.is_list:
        is_vector = "embedding" in column.tags or ("continuous" in column.tags and column.padded_length)
        return ("vector", {}) if is_vector else None
    return ("numeric", {}) if "continuous" in column.tags else None


def _share_vocabularies(values: dict[str, Any], columns: dict[str, "MerlinColumn"]) -> None:
    """Columns that were encoded together share an embedding: the id's, if one of them is an id."""
    owners = {columns[name].domain: feature for name, feature in _id_columns(values).items() if name in columns}
    for table in (table for table in (*_ENTITY_TAGS, "events") if _in_events(values, table)):
        for name, options in (pair for kind in KINDS for pair in values[table].get(kind, {}).items()):
            if name not in columns or not (domain := columns[name].domain):
                continue
            if unused := options.keys() & {"min_count", "max_size", "hash_buckets"}:
                raise InputError(
                    f"`{min(unused)}` is unused on {name}, which NVTabular has encoded already. Remove it."
                )
            if owners.setdefault(domain, name) != name:
                options.setdefault("vocabulary", owners[domain])
