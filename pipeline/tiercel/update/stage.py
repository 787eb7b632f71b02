"""From a bundle and newer files to a new bundle."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiercel.bundle import layout
from tiercel.bundle.attributes import Attributes
from tiercel.bundle.contents import Bundle
from tiercel.bundle.known_events import TESTED, bundle_samples
from tiercel.bundle.update_state import UpdateState
from tiercel.bundle.writing import write_bundle
from tiercel.errors import InputError
from tiercel.evaluate import event_digests
from tiercel.formats.tables.side_tables import read_side_table
from tiercel.job.redaction import redact
from tiercel.progress import say
from tiercel.recommend.files.inputs import warn
from tiercel.recommend.from_bundle import store_ready_lists
from tiercel.recommend.id_spellings import spelling_warnings
from tiercel.store.manifest import make_key
from tiercel.store.ownership import foreign_files
from tiercel.store.processed import ID, TITLE, Processed
from tiercel.store.publishing import publish_folder
from tiercel.update.new_events import NewEvents, read_new_events
from tiercel.update.scores import updated_scores
from tiercel.update.tables import Updated, updated_items, updated_users


def update_bundle(folder: Path, events_path: str | None, items_path: str | None, output: Path, scratch: Path) -> None:
    """`output` may be `folder`. It is replaced whole, or not at all."""
    _check(folder, events_path, items_path, output)
    bundle = Bundle(folder, whole=True)
    if bundle.retrieval.stored is None:
        raise InputError(f"{folder} lacks the timelines that an update needs. Run its job again, in a new --run-dir.")
    state = UpdateState.read(bundle.files)
    events = read_new_events(bundle, state, events_path, scratch)
    items, attributes = updated_items(bundle, events, _read_items(bundle, items_path, scratch))
    assert bundle.job.items is not None
    Attributes(attributes, len(items.ids), bundle.job.items).check_available(redact(items_path or events_path or ""))
    users, reasons = updated_users(bundle, events, items), events.dropped.items()
    say(f"{len(events):,} new events" + "".join(f"; {count:,} left out: {reason}" for reason, count in reasons) + ".")
    with publish_folder(output, lambda place: foreign_files(place, layout.KIND)) as new:
        if len(events) or _differ(bundle, items, attributes):
            _write(bundle, new, state, events, users, items, attributes, scratch)
        else:
            say("Nothing has changed.")
            bundle.files.copy_all(new)
    known = bundle.retrieval
    added = f"{len(users.ids) - len(known.users):,} new users and {len(items.ids) - len(known.items):,} new items"
    say(f"Bundle: {output}, with {added}.")


def _check(folder: Path, events_path: str | None, items_path: str | None, output: Path) -> None:
    if not (events_path or items_path):
        raise InputError("There is nothing to update with. Give --events FILE, --items FILE or both.")
    if output.resolve() != folder.resolve() and output.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{output} is inside the bundle. Choose another --output, or the bundle itself.")
    if foreign := foreign_files(output, layout.KIND):
        raise InputError(f"Tiercel did not write {foreign[0]}, and would lose it. Choose another --output.")


def _read_items(bundle: Bundle, path: str | None, scratch: Path) -> pa.Table | None:
    job = bundle.job
    if path is None or job.items is None:
        return None
    if not job.items.path:
        raise InputError("This bundle's job has no item table: its items are described by their events. Omit --items.")
    job = job.model_copy(update={"items": job.items.model_copy(update={"format": None, "sheet": None})})
    listed = read_side_table(job, "items", scratch, path)[0]
    for text in spelling_warnings(bundle, pa.table({bundle.ids["items"].name: listed[ID]}), redact(path)):
        warn(text)
    known = bundle.retrieval.items
    if absent := len(known) - int((known.nums_of(listed[ID].combine_chunks()) >= 0).sum()):
        say(f"{absent:,} known items are not in the file, and stay as they were. `items.available` withdraws an item.")
    return listed


def _differ(bundle: Bundle, items: Updated, attributes: pa.Table | None) -> bool:
    known = bundle.retrieval
    if len(items.changed) or (
        known.items.titles and not known.items.titles.combine_chunks().equals(items.others[TITLE])
    ):
        return True
    before = known.attributes.table  # To pandas, unlike Arrow, one NaN equals another.
    return before is not None and attributes is not None and not attributes.to_pandas().equals(before.to_pandas())


def _write(
    bundle: Bundle,
    new: Path,
    state: UpdateState,
    events: NewEvents,
    users: Updated,
    items: Updated,
    attributes: pa.Table | None,
    scratch: Path,
) -> None:
    view = Processed(scratch / "tables")
    bundle.files.copy(layout.ENCODING, view.root)
    for path, table in ((view.users, users.table()), (view.items, items.table()), (view.attributes, attributes)):
        if table is not None:
            pq.write_table(table, path)
    for name in (layout.MODELS, "weights"):
        bundle.files.copy(name, new)
    _record_events(bundle, new, events)
    export, metrics = updated_scores(bundle, state, events, users, items), bundle.files.json(layout.METRICS)
    key = make_key("update", bundle.files.fingerprint)
    write_bundle(new, job=bundle.job, view=view.root, key=key, metrics=metrics, retrieval=export)
    store_ready_lists(Bundle(new))


def _record_events(bundle: Bundle, new: Path, events: NewEvents) -> None:
    """So that `evaluate` and `compare` can tell when they are given these events. No network has learnt from them."""
    if known := bundle_samples(bundle):
        splits = np.full(len(events), TESTED[0])
        added = event_digests.EventHasher(bundle.job).samples(events.rows, splits, len(events)) if len(events) else {}
        event_digests.save_samples(new / event_digests.FILE_NAME, event_digests.joined_samples([known, added]))
