"""From a bundle and newer files to a new bundle."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiercel.advance.entities import updated_items, updated_users
from tiercel.advance.new_events import NewEvents, are_new, log_with, numbered, recent_events
from tiercel.advance.retrieval import advanced
from tiercel.bundle import layout
from tiercel.bundle.attributes import Attributes
from tiercel.bundle.contents import Bundle
from tiercel.bundle.entities import Entities
from tiercel.bundle.known_events import TESTED, bundle_samples
from tiercel.bundle.writing import write_bundle
from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.evaluate import event_digests
from tiercel.features.point_in_time.recent_events import RECENT_FILE, digests_of, oldest_counted
from tiercel.features.point_in_time.state import FOLDER
from tiercel.job.redaction import redact
from tiercel.migrations.bundles import require_updatable
from tiercel.progress import say
from tiercel.recommend.stored_lists import store_ready_lists
from tiercel.store.manifest import make_key
from tiercel.store.ownership import foreign_files
from tiercel.store.processed import ID
from tiercel.store.publishing import publish_folder
from tiercel.update.catalogue import differing_items, without_withdrawn
from tiercel.update.feed import read_feed
from tiercel.update.lock import only_writer
from tiercel.update.tables import NewTables, read_tables


@dataclass(frozen=True)
class Feeds:
    """The files of an update, and what the user has said of them."""

    events: str | None = None
    items: str | None = None
    trusts_events: bool = False
    has_all_items: bool | None = None
    users: str | None = None
    joins: Mapping[str, str] = field(default_factory=dict)

    @property
    def tables(self) -> dict[str, str]:
        """The files beside the events, by their table."""
        return {name: path for name, path in {**self.joins, "users": self.users, "items": self.items}.items() if path}


def update_bundle(folder: Path, feeds: Feeds, output: Path, scratch: Path) -> None:
    """`output` may be `folder`. It is replaced whole, or not at all."""
    _check(folder, feeds, output)
    with only_writer(output) as check_unchanged:
        bundle = Bundle(folder, whole=True)
        require_updatable(bundle.files)
        if not (bundle.entities or bundle.point_in_time):
            raise InputError(
                f"{folder} has no users, items or aggregates, so there is nothing to update. Train it again."
            )
        tables = read_tables(bundle, feeds.tables, scratch)
        events = _new_events(bundle, feeds, tables, scratch)
        items, attributes = _new_items(bundle, feeds, events, tables.by_id.get("items"))
        log, users, changed = log_with(bundle, events), None, np.zeros(0, int)
        if "users" in bundle.entities:
            users, changed = updated_users(bundle, events, tables.by_id.get("users"), log, items)
        with publish_folder(output, lambda place: foreign_files(place, layout.KIND)) as new:
            if (
                len(events)
                or len(changed)
                or tables.dated
                or (items and differing_items(bundle, items, attributes).any())
            ):
                _write_point_in_time(bundle, new, events, tables)
                _write(bundle, new, events, users, changed, items, attributes)
            else:
                say("Nothing has changed.")
                bundle.files.copy_all(new)
            check_unchanged()
    added = " and ".join(f"{len(ids) - len(bundle.entities[owner]):,} new {owner}" for owner, ids in events.ids.items())
    say(f"Bundle: {output}{added and ', with '}{added}.")


def _check(folder: Path, feeds: Feeds, output: Path) -> None:
    if not (feeds.events or feeds.tables):
        raise InputError("There is nothing to update with. Give --events FILE, --items FILE or both.")
    if output.resolve() != folder.resolve() and output.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{output} is inside the bundle. Choose another --output, or the bundle itself.")
    if foreign := foreign_files(output, layout.KIND):
        raise InputError(f"Tiercel did not write {foreign[0]}, and would lose it. Choose another --output.")


def _new_events(bundle: Bundle, feeds: Feeds, tables: NewTables, scratch: Path) -> NewEvents:
    ids, source = {owner: known.ids for owner, known in bundle.entities.items()}, feeds.events or ""
    ids |= {owner: numbered(bundle.entities[owner], whole(rows[ID]))[0] for owner, rows in tables.by_id.items()}
    new_items = ids["items"][len(bundle.entities["items"]) :] if "items" in ids else None
    rows, dropped = read_feed(bundle, feeds.events, new_items, feeds.trusts_events, scratch)
    kept = are_new(bundle, NewEvents.of(bundle, rows, ids, source), feeds.trusts_events, dropped)
    reasons = "".join(f"; {count:,} left out: {reason}" for reason, count in (+dropped).items())
    say(f"{kept.sum():,} new events{reasons}.")
    return NewEvents.of(bundle, rows.filter(pa.array(kept, pa.bool_())), ids, source)


def _new_items(
    bundle: Bundle, feeds: Feeds, events: NewEvents, listed: pa.Table | None
) -> tuple[Entities | None, pa.Table | None]:
    if bundle.job.items is None:
        return None, None
    items, attributes = updated_items(bundle, events, listed)
    if not bundle.can_recommend:
        return items, attributes
    if feeds.items and listed is not None and not bundle.job.items.valid_from:  # A dated row says itself when it ends.
        attributes = without_withdrawn(bundle, feeds.items, listed, items, attributes, feeds.has_all_items)
    rules = Attributes(attributes, len(items), bundle.job.items)
    for text in rules.check_available(redact(feeds.items or feeds.events or "")):
        say(f"warning: {text}")
    if rules.listed is not None and (waiting := int((~rules.listed[len(bundle.retrieval.items) :]).sum())):
        say(f"{waiting:,} new items are not in the item table. They are recommended once --items has them.")
    return items, attributes


def _write_point_in_time(bundle: Bundle, new: Path, events: NewEvents, tables: NewTables) -> None:
    if bundle.point_in_time is None:
        return
    state = bundle.point_in_time.with_tables(tables.dated).advanced(events.rows)
    state.write(new / FOLDER)
    if (recent := recent_events(bundle)) is not None:
        recent = pa.concat_tables([recent, digests_of(bundle.job, events.rows)])
        are_counted = recent["time"].to_numpy() >= oldest_counted(bundle.job, state.newest)
        pq.write_table(recent.filter(pa.array(are_counted)), new / FOLDER / RECENT_FILE)


def _write(
    bundle: Bundle,
    new: Path,
    events: NewEvents,
    users: Entities | None,
    changed_users: np.ndarray,
    items: Entities | None,
    attributes: pa.Table | None,
) -> None:
    for name in (layout.ENCODING, layout.MODELS, layout.WEIGHTS):
        bundle.files.copy(name, new)
    _record_events(bundle, new, events)
    metrics = bundle.files.json(layout.METRICS)
    if span := metrics.get("data", {}).get("times"):
        metrics["data"].setdefault("trained_until", span[1])
        times = (
            np.append(span, events.columns["times"]) if users is None or users.log.times is None else users.log.times
        )
        metrics["data"]["times"] = [int(times.min()), int(times.max())]
    write_bundle(
        new,
        key=make_key("update", bundle.files.fingerprint),
        job=bundle.job,
        features=bundle.features,
        entities={owner: [own] for owner, own in ((layout.USERS, users), (layout.ITEMS, items)) if own is not None},
        attributes=attributes,
        metrics=metrics,
        retrieval=advanced(bundle, users, items, changed_users) if bundle.can_recommend and users and items else None,
    )
    if bundle.can_recommend:
        store_ready_lists(Bundle(new))


def _record_events(bundle: Bundle, new: Path, events: NewEvents) -> None:
    """So that `evaluate` and `compare` can tell when they are given these events. No network has learnt from them."""
    splits = np.full(len(events), TESTED)
    added = event_digests.EventHasher(bundle.job).samples(events.rows, splits, len(events)) if len(events) else {}
    event_digests.save_samples(
        new / event_digests.FILE_NAME, event_digests.joined_samples([bundle_samples(bundle), added])
    )
