"""From a bundle and newer files to a new bundle."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from tiercel.bundle import layout
from tiercel.bundle.attributes import Attributes
from tiercel.bundle.contents import Bundle
from tiercel.bundle.entities import Entities
from tiercel.bundle.known_events import TESTED, bundle_samples
from tiercel.bundle.writing import write_bundle
from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.evaluate import event_digests
from tiercel.job.redaction import redact
from tiercel.migrations.bundles import require_updatable
from tiercel.progress import say
from tiercel.recommend.from_bundle import store_ready_lists
from tiercel.store.manifest import make_key
from tiercel.store.ownership import foreign_files
from tiercel.store.processed import ID
from tiercel.store.publishing import publish_folder
from tiercel.update.catalogue import differing_items, read_items, without_withdrawn
from tiercel.update.entities import updated_items, updated_users
from tiercel.update.feed import read_feed
from tiercel.update.lock import only_writer
from tiercel.update.new_events import NewEvents, are_new, log_with, numbered
from tiercel.update.retrieval import advanced


@dataclass(frozen=True)
class Feeds:
    """The files of an update, and what the user has said of them."""

    events: str | None = None
    items: str | None = None
    trusts_events: bool = False
    has_all_items: bool | None = None


def update_bundle(folder: Path, feeds: Feeds, output: Path, scratch: Path) -> None:
    """`output` may be `folder`. It is replaced whole, or not at all."""
    _check(folder, feeds, output)
    with only_writer(output) as check_unchanged:
        bundle = Bundle(folder, whole=True)
        known = bundle.retrieval
        require_updatable(bundle.files)
        listed = read_items(bundle, feeds.items, scratch) if feeds.items else None
        events = _new_events(bundle, feeds, listed, scratch)
        items, attributes = _new_items(bundle, feeds, events, listed)
        with publish_folder(output, lambda place: foreign_files(place, layout.KIND)) as new:
            if len(events) or differing_items(bundle, items, attributes).any():
                _write(bundle, new, events, items, attributes)
            else:
                say("Nothing has changed.")
                bundle.files.copy_all(new)
            check_unchanged()
    added = f"{len(events.user_ids) - len(known.users):,} new users and {len(items) - len(known.items):,} new items"
    say(f"Bundle: {output}, with {added}.")


def _check(folder: Path, feeds: Feeds, output: Path) -> None:
    if not (feeds.events or feeds.items):
        raise InputError("There is nothing to update with. Give --events FILE, --items FILE or both.")
    if output.resolve() != folder.resolve() and output.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{output} is inside the bundle. Choose another --output, or the bundle itself.")
    if foreign := foreign_files(output, layout.KIND):
        raise InputError(f"Tiercel did not write {foreign[0]}, and would lose it. Choose another --output.")


def _new_events(bundle: Bundle, feeds: Feeds, listed: pa.Table | None, scratch: Path) -> NewEvents:
    known, source = bundle.entities["items"], feeds.events or ""
    item_ids = known.ids if listed is None else numbered(known, whole(listed[ID]))[0]
    rows, dropped = read_feed(bundle, feeds.events, item_ids[len(known) :], feeds.trusts_events, scratch)
    kept = are_new(bundle, NewEvents.of(bundle, rows, item_ids, source), feeds.trusts_events, dropped)
    reasons = "".join(f"; {count:,} left out: {reason}" for reason, count in (+dropped).items())
    say(f"{kept.sum():,} new events{reasons}.")
    return NewEvents.of(bundle, rows.filter(pa.array(kept, pa.bool_())), item_ids, source)


def _new_items(
    bundle: Bundle, feeds: Feeds, events: NewEvents, listed: pa.Table | None
) -> tuple[Entities, pa.Table | None]:
    items, attributes = updated_items(bundle, events, listed)
    if feeds.items and listed is not None:
        attributes = without_withdrawn(bundle, feeds.items, listed, items, attributes, feeds.has_all_items)
    assert bundle.job.items is not None
    rules = Attributes(attributes, len(items), bundle.job.items)
    rules.check_available(redact(feeds.items or feeds.events or ""))
    if rules.listed is not None and (waiting := int((~rules.listed[len(bundle.retrieval.items) :]).sum())):
        say(f"{waiting:,} new items are not in the item table. They are recommended once --items has them.")
    return items, attributes


def _write(bundle: Bundle, new: Path, events: NewEvents, items: Entities, attributes: pa.Table | None) -> None:
    log = log_with(bundle, events)
    users, changed = updated_users(bundle, events, log, items)
    for name in (layout.ENCODING, layout.MODELS, layout.WEIGHTS):
        bundle.files.copy(name, new)
    _record_events(bundle, new, events)
    metrics = bundle.files.json(layout.METRICS)
    if log.times is not None and "times" in metrics.get("data", {}):
        metrics["data"]["times"] = [int(log.times.min()), int(log.times.max())]
    write_bundle(
        new,
        key=make_key("update", bundle.files.fingerprint),
        job=bundle.job,
        features=bundle.features,
        entities={layout.USERS: [users], layout.ITEMS: [items]},
        attributes=attributes,
        metrics=metrics,
        retrieval=advanced(bundle, users, items, changed),
    )
    store_ready_lists(Bundle(new))


def _record_events(bundle: Bundle, new: Path, events: NewEvents) -> None:
    """So that `evaluate` and `compare` can tell when they are given these events. No network has learnt from them."""
    splits = np.full(len(events), TESTED)
    added = event_digests.EventHasher(bundle.job).samples(events.rows, splits, len(events)) if len(events) else {}
    event_digests.save_samples(
        new / event_digests.FILE_NAME, event_digests.joined_samples([bundle_samples(bundle), added])
    )
