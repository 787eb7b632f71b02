"""Bundles of formats 1 and 2. They are migrated in memory, each time that they are opened."""

import io
from dataclasses import asdict, astuple
from typing import Any

import numpy as np
import pyarrow as pa

from tiercel.bundle import layout
from tiercel.bundle.files import BundleFiles
from tiercel.bundle.schema import schema_record
from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.evaluate import event_digests
from tiercel.features.registry import model_inputs
from tiercel.features.seen import barred_items
from tiercel.job.features import Feature
from tiercel.job.schema import Job
from tiercel.migrations import event_logs
from tiercel.migrations.digests import with_newest_time
from tiercel.ranking.ordering import Ordering
from tiercel.signals.towers import TYPICAL_USERS, ItemPrior
from tiercel.store.event_log import EventLog, Pace
from tiercel.store.processed import ID
from tiercel.store.timelines import Timelines


def migrate(files: BundleFiles) -> None:
    """Make the held files those of today's format."""
    if files.version == layout.VERSION:
        return
    job = _job(files)
    features = model_inputs(job)
    files.put(layout.SCHEMA, schema_record(features))
    settings = files.json(layout.RETRIEVAL) if files.has(layout.RETRIEVAL) else {}
    state = files.json("update/state.json") if files.has("update") else {}
    log = _log(files, job, features, settings) if job.users and job.items else None
    if log is not None:
        for name, values in {"bounds": log.bounds, **log.columns}.items():
            files.put(layout.EVENTS.format(name), values)
    _digests(files, log, state.get("trained_until"))
    if log is not None and log.times is not None and state.get("trained_until") is not None:
        files.put(
            layout.METRICS,
            files.json(layout.METRICS) | {"data": {"times": [int(log.times.min()), int(log.times.max())]}},
        )
    _trees(files)
    if settings and log is not None:
        _retrieval(files, settings, state, log)
        _drop_lists_with_dislikes(files, job, log)
    for prefix in ("update/", "users/seen_", "retrieval/timeline_"):
        files.drop(prefix)


def require_updatable(files: BundleFiles) -> None:
    """Without timelines, the rebuilt log serves requests and no more."""
    if files.version < layout.VERSION and not (
        files.has(layout.RETRIEVAL) and files.json(layout.RETRIEVAL).get("signals")
    ):
        raise InputError(f"{files.folder} does not hold the events that an update needs. Train it again.")


def _job(files: BundleFiles) -> Job:
    """An item table was never the catalogue then, and which items it had is not known."""
    record = files.json(layout.JOB)
    if record.get("retrieval") is not None and record["items"].get("path"):
        record["items"]["partial"] = True
    files.put(layout.JOB, record)
    return Job.model_validate(record)


def _log(files: BundleFiles, job: Job, features: list[Feature], settings: dict[str, Any]) -> EventLog:
    def feature(owner: str, role: str) -> np.ndarray | None:
        name = next((each.name for each in features if (each.table, each.role) == (owner, role)), None)
        file = files.json(f"{owner}/features.json").get(name)
        return files.array(f"{owner}/{file}") if file else None

    seen = Timelines(files.array("users/seen_offsets.npy"), files.array("users/seen_items.npy"))
    histories, item_codes, record = feature("users", "history"), feature("items", "id"), settings.get("signals")
    assert item_codes is not None
    if not record:
        return event_logs.log_from_histories(job, seen, histories, item_codes)
    names = [name for name in record["arrays"]["timeline"] if name != "encoded"]
    positives = EventLog(**{name: files.array(f"retrieval/timeline_{name}.npy") for name in names})
    log = event_logs.log_from_timelines(job, seen, positives)
    if job.events.time or histories is None or "repeats" in record["weights"]:  # Repeats go by the order as it is.
        return log
    return event_logs.with_history_last(log, histories, item_codes)


def _digests(files: BundleFiles, log: EventLog | None, newest: int | None) -> None:
    if files.has(event_digests.FILE_NAME):
        files.put(event_digests.FILE_NAME, with_newest_time(files.content(event_digests.FILE_NAME), newest))
        return
    samples = {}
    if log is not None:
        seen = Timelines(files.array("users/seen_offsets.npy"), files.array("users/seen_items.npy"))
        users, items = (
            whole(files.table(f"{owner}/ids.parquet")[ID].cast(pa.string())) for owner in ("users", "items")
        )
        # Which were held out is not known, so all count as trained on.
        splits = np.zeros(max(sum(files.json(layout.METRICS).get("rows", {}).values()), len(seen.item_nums)), np.int8)
        samples = event_logs.samples_of_pairs(
            seen, event_digests.hash_ids(users), event_digests.hash_ids(items), splits
        )
    event_digests.save_samples(content := io.BytesIO(), samples)
    files.put(event_digests.FILE_NAME, content.getvalue())


def _trees(files: BundleFiles) -> None:
    """A ranker's trees were oblivious: they asked one question at each level, whose answer is a bit of the leaf."""
    if not files.has(name := f"{layout.RANKER_MODEL}/stack.json"):
        return
    record = files.json(name) | {"ranges": {}}
    for number, arrays in enumerate(label["arrays"] for label in record["labels"].values()):
        if arrays:
            trees, depth = files.array(f"{layout.RANKER_MODEL}/{arrays['features']}").shape
            masks = [sum(1 << leaf for leaf in range(2**depth) if leaf >> bit & 1) for bit in reversed(range(depth))]
            arrays["masks"] = f"stack_{number}_masks.npy"
            files.put(f"{layout.RANKER_MODEL}/{arrays['masks']}", np.tile(np.array(masks, np.uint64), (trees, 1)))
    files.put(name, record)


def _retrieval(files: BundleFiles, settings: dict[str, Any], state: dict[str, Any], log: EventLog) -> None:
    """The towers become a signal, and all that validation chose becomes the ordering."""
    results, record = files.json(layout.METRICS).get("retrieval", {}), settings.get("signals") or {}
    terms, users = state.get("terms", results.get("blend", {})), files.array("retrieval/user_vectors.npy")
    prior = ItemPrior(**{name: terms[name] for name in asdict(ItemPrior()).keys() & terms.keys()})
    items = len(files.array(layout.POPULARITY))
    counts = np.bincount(log.item_nums, log.positive, items)
    towers = {
        "item_vectors": files.content("retrieval/item_vectors.npy"),
        "trained_counts": files.content("update/trained_counts.npy") if state else counts,
        "expected_counts": files.content("update/expected_counts.npy") if state else counts,
        "typical_users": users[: TYPICAL_USERS if prior.trend else 0, :-1],
        "trend": files.content("retrieval/added_trend.npy") if record else np.zeros(items, np.float32),
        "prior": np.array(astuple(prior)),
    }
    for name, content in towers.items():
        files.put(layout.SIGNAL_ARRAY.format("towers", name), content)
    files.put(layout.USER_VECTORS.format("towers"), files.content("retrieval/user_vectors.npy"))
    arrays = record.get("arrays", {}) | {"towers": list(towers)}
    if "sequence" in record.get("weights", {}):
        arrays["sequence"] += ["length", "gap"]
        files.put(layout.SIGNAL_ARRAY.format("sequence", "gap"), np.ones(1))  # Its network reads no gaps.
        length = files.json("models/sequence/settings.json")["length"]
        files.put(layout.SIGNAL_ARRAY.format("sequence", "length"), np.array([length]))
        files.put(layout.USER_VECTORS.format("sequence"), files.content("retrieval/timeline_encoded.npy"))
    ranking, weight = settings.get("candidate_ranking"), settings["rerank_weight"]
    penalty = {"item_to_item": {"penalty": results["signals"]["penalty"]}} if "signals" in results else {}
    ordering = Ordering(
        record.get("weights") or Ordering().weights,
        {"towers": asdict(prior), **penalty},
        state.get("fallback", results.get("fallback", "popularity")),
        weight,
        ranking.pop("context_weight") if ranking else weight,
        record.get("basket_weights"),
    )
    settings |= {"ordering": asdict(ordering), "arrays": arrays, "candidate_ranking": ranking}
    settings |= {"weight_scale": state.get("weight_scale", 1.0), "trained_until": state.get("trained_until")}
    wait = files.array(layout.SIGNAL_ARRAY.format("repeats", "gap"))[0] if "repeats" in ordering.weights else 1
    files.put(layout.RETRIEVAL, settings | {"pace": asdict(Pace(int(wait)))})


def _drop_lists_with_dislikes(files: BundleFiles, job: Job, log: EventLog) -> None:
    """Under `include_seen`, the stored lists could hold what their user had disliked. They are then made on request."""
    if job.retrieval and job.retrieval.include_seen and files.has(layout.READY_ITEMS):
        rows, item_nums = barred_items(job, log, None)
        if (files.array(layout.READY_ITEMS)[rows] == item_nums[:, None]).any():
            files.drop("retrieval/ready_")
