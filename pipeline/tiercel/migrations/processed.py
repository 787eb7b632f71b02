"""Processed data of format 1. Training migrates it in place; preprocessing makes it again from the raw files."""

import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel

from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.evaluate import event_digests
from tiercel.features.registry import model_inputs
from tiercel.formats.tables.attributes import LISTED
from tiercel.formats.tables.fingerprint import inputs_key
from tiercel.job.schema import Job
from tiercel.migrations import event_logs
from tiercel.migrations.digests import with_newest_time
from tiercel.search.exact import pairs_of
from tiercel.store.event_log import COLUMN_PREFIX, EventLog
from tiercel.store.manifest import MANIFEST, fast_checksums, is_altered, make_key, write_manifest
from tiercel.store.processed import ID, KIND, REMEDY, REPEAT, SPLITS, TRUTH, VERSION, Processed
from tiercel.store.publishing import publish_folder
from tiercel.store.timelines import Timelines

_SEEN, _ITEMS = "_seen", "_event_items"
# Format 1 wrote these keys into a job's digest even at their defaults, and any other key only if it was set.
_TABLE = "format csv max_bad_rows categorical numeric multi_hot vector path"
_ENTITY = f"{_TABLE} id event_column min_events"
_ALWAYS_WRITTEN = {
    "Job": "version events users items split parts refit seed",
    "Events": f"{_TABLE} time label where drop_repeats",
    "Users": f"{_ENTITY} history",
    "Items": f"{_ENTITY} title",
    "Time": "column unit format day_first",
    "Label": "column at_least kind name weight",
}


def migrate_processed(processed: Processed, job: Job) -> None:
    """Does nothing to a folder of today's format, or to one without a sound manifest."""
    manifest = processed.manifest()
    if manifest is None or manifest["format_version"] == VERSION or is_altered(manifest):
        return
    settings = {key: value for key, value in _dump(job).items() if key not in ("retrieval", "ranking", "training")}
    settings |= {"retrieval": job.retrieval is not None, "ranking": job.ranking is not None}
    if manifest["job_key"] != make_key(settings):
        raise InputError(f"{processed.root} was made from other data settings than this job has. {REMEDY}")
    if "checksums" in manifest and (damage := processed.damage()):
        raise InputError(f"{processed.root} is damaged: {damage}. {REMEDY}")
    if "revision" not in manifest and _took_features_from_held_out_events(job):
        raise InputError(f"{processed.root} describes users or items by held-out events, which flatters. {REMEDY}")
    details = {key: value for key, value in manifest.items() if key not in ("kind", "format_version", "key")}
    details.pop("manifest_checksum", None)
    # Checkpoints go by the content's key, which therefore stays what it was.
    details["content_key"] = (
        make_key(manifest["key"], details.pop("revision")) if "revision" in details else manifest["key"]
    )
    details |= {"job_key": make_key(job.data_settings()), "inputs_key": None}
    with suppress(InputError):  # A machine that only trains need not have the raw files.
        details["inputs_key"] = inputs_key(job) if manifest["key"] == make_key(settings, inputs_key(job)) else "changed"
    try:
        with publish_folder(processed.root) as folder:
            ignored = shutil.ignore_patterns(MANIFEST, "popularity.parquet")
            shutil.copytree(processed.root, folder, ignore=ignored, dirs_exist_ok=True)
            details |= _migrate_files(Processed(folder), job, manifest)
            write_manifest(folder, KIND, VERSION, "migrated", details | {"checksums": fast_checksums(folder)})
    except (FileNotFoundError, pa.ArrowInvalid) as error:
        raise InputError(f"{processed.root} is damaged: {error}. {REMEDY}") from None


def _dump(value: Any) -> Any:
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        always = _ALWAYS_WRITTEN.get(type(value).__name__, " ".join(fields)).split()
        return {k: _dump(own) for k, own in value if k in always or own != fields[k].default}
    if isinstance(value, dict):
        return {key: _dump(own) for key, own in value.items()}
    return [_dump(own) for own in value] if isinstance(value, list) else value


def _took_features_from_held_out_events(job: Job) -> bool:
    owners = {feature.table for feature in model_inputs(job) if feature.role == "feature"} - {"events"}
    return job.retrieval is not None and any(getattr(job, owner).path is None for owner in owners)


def _migrate_files(view: Processed, job: Job, manifest: dict[str, Any]) -> dict[str, Any]:
    """Returns what the manifest gains."""
    for split, sizes in manifest["parts"].items():
        if [pq.read_metadata(path).num_rows for path in sorted(view.split(split).glob("part-*.parquet"))] != sizes:
            raise FileNotFoundError(f"a part of {split} is missing")
    has_timelines = view.users.exists() and _ITEMS in pq.read_schema(view.users).names
    log = None
    for own in (view.refit, view):
        if own.users.exists():
            log = _migrate_users(own.users, own, job)
        if own.attributes.exists() and job.items and job.items.table_is_catalogue:  # Which it lacked is not known.
            table = pq.read_table(own.attributes)
            pq.write_table(table.append_column(LISTED, pa.array(np.ones(len(table), bool))), own.attributes)
    if log is not None and job.retrieval and not has_timelines:
        log = _log_from_parts(view, job, log)
        table = pq.read_table(view.users)
        others = {name: table[name] for name in table.column_names if not name.startswith(COLUMN_PREFIX)}
        pq.write_table(pa.table(others | log.as_columns()), view.users)
    for path in filter(Path.exists, map(view.queries, SPLITS)):
        _migrate_users(path, view, job)
    if view.baskets.exists():
        pq.write_table(pq.read_table(view.baskets).rename_columns(["split", f"{COLUMN_PREFIX}item_nums"]), view.baskets)
    _migrate_digests(view, log)
    times = log.times if log is not None and has_timelines else None
    return {"times": None if times is None else [int(times.min()), int(times.max())]}


def _migrate_users(path: Path, view: Processed, job: Job) -> EventLog | None:
    table, log = pq.read_table(path), None
    others = {name: table[name] for name in table.column_names if name != _SEEN and not name.startswith(COLUMN_PREFIX)}
    seen = Timelines.of_events(len(table), (pairs := pairs_of(table[_SEEN]))[0], item_nums=pairs[1])
    if _ITEMS in table.column_names:
        names = [f"{COLUMN_PREFIX}item_nums" if name == _ITEMS else name for name in table.column_names]
        log = event_logs.log_from_timelines(job, seen, EventLog.of(table.rename_columns(names)))
    elif job.items:
        name = next((feature.name for feature in model_inputs(job) if feature.role == "history"), None)
        histories = whole(table[name]).flatten().to_numpy().reshape(len(table), -1) if name else None
        log = event_logs.log_from_histories(job, seen, histories, _codes(view, job, "items"))
    pq.write_table(pa.table(others | (log.as_columns() if log is not None else {})), path, row_group_size=16_384)
    return log


def _codes(view: Processed, job: Job, owner: str) -> np.ndarray:
    name = next(feature.name for feature in model_inputs(job) if (feature.table, feature.role) == (owner, "id"))
    return pq.read_table(getattr(view, owner), columns=[name])[name].to_numpy()


def _log_from_parts(view: Processed, job: Job, known: EventLog) -> EventLog:
    """The training rows, the held-out choices, and whatever else is `known` to have been seen. It has no times."""
    parts = pa.concat_tables(map(pq.read_table, sorted(view.split("train").glob("part-*.parquet"))))
    if REPEAT in parts.column_names and not (job.retrieval and job.retrieval.include_seen):
        parts = parts.filter(pa.array(parts[REPEAT].to_numpy() == 0))
    trained = []
    for feature in (feature for feature in model_inputs(job) if feature.role == "id"):
        codes = _codes(view, job, feature.table)
        trained.append(codes.argsort()[np.sort(codes).searchsorted(parts[feature.name].to_numpy())])
    liked = parts[job.positive_label.output].to_numpy() > 0 if job.positive_label else np.ones(len(parts), bool)
    events, user_ids = [(*trained, liked, np.zeros(len(parts)))], whole(pq.read_table(view.users, columns=[ID])[ID])
    for split in (1, 2):
        if (path := view.queries(SPLITS[split])).exists():
            queries = pq.read_table(path, columns=[ID, TRUTH])
            rows, item_nums = pairs_of(queries[TRUTH])
            users = pc.index_in(whole(queries[ID]), user_ids).to_numpy()[rows]
            events.append((users, item_nums, np.ones(len(rows), bool), np.full(len(rows), split)))
    listed = np.concatenate([(users.astype(np.int64) << 32) + item_nums for users, item_nums, *_ in events])
    rest = known.where(~np.isin(known.pairs, listed))
    events.append((rest.rows, rest.item_nums, np.zeros(len(rest.rows), bool), np.full(len(rest.rows), 2)))
    users, item_nums, liked, splits = map(np.concatenate, zip(*events, strict=True))
    log = EventLog.of_events(
        len(known), users, item_nums=item_nums.astype(np.int32), liked=liked, splits=splits.astype(np.int8)
    )
    return replace(
        log, times=np.zeros(len(users), np.int64) if job.events.time else None, inexact=np.ones(len(users), bool)
    )


def _migrate_digests(view: Processed, log: EventLog | None) -> None:
    path = view.root / event_digests.FILE_NAME
    if path.exists():
        path.write_bytes(with_newest_time(path.read_bytes(), None))
        return
    samples = {}
    if log is not None and log.splits is not None:
        users, items = (
            whole(pq.read_table(own, columns=[ID])[ID].cast(pa.string())) for own in (view.users, view.items)
        )
        samples = event_logs.samples_of_pairs(
            log, event_digests.hash_ids(users), event_digests.hash_ids(items), log.splits
        )
    event_digests.save_samples(path, samples)
