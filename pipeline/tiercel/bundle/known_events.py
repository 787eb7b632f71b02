"""Whether some events are ones that a bundle has already met, so that it would be judged on its own answers."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tiercel.bundle import layout
from tiercel.bundle.contents import Bundle
from tiercel.evaluate import event_digests as digests
from tiercel.evaluate.event_digests import Sample, Samples
from tiercel.store.processed import Processed

TRAINED, VALIDATED, TESTED, HELD_OUT = (0,), (1,), (2,), (1, 2)  # splits
# Without digests, only so many known pairs of a user and an item are taken for the same events.
_LEAST_CHANCE, _MOST_CHANCE = 0.4, 0.9
_USERS_AT_ONCE = 65_536


def processed_samples(processed: Processed) -> Samples:
    """Empty for a folder of the first release."""
    path = processed.root / digests.FILE_NAME
    return digests.load_samples(path) if path.exists() else {}


def bundle_samples(bundle: Bundle) -> Samples:
    """Empty for a bundle of the first release."""
    if not bundle.files.has(digests.FILE_NAME):
        return {}
    return digests.load_samples(io.BytesIO(bundle.files.content(digests.FILE_NAME)))


def record_events(folder: Path, processed: Processed, also_trained: Sequence[int], earlier: Bundle | None) -> None:
    """Note in a new bundle which events it trained on, with those of the `earlier` bundle that it started from.

    `also_trained` are the held-out splits that it learnt from once they had been judged.
    """
    own = processed_samples(processed)
    for sample in own.values():
        sample.splits[np.isin(sample.splits, also_trained)] = TRAINED
    inherited = digests.in_splits(bundle_samples(earlier), TRAINED) if earlier else {}
    for name in inherited.keys() & own.keys():
        trained = own[name].where(own[name].splits == TRAINED)
        inherited[name] = inherited[name].where(~np.isin(inherited[name].digests, trained.digests))
    if own:
        digests.save_samples(folder / digests.FILE_NAME, digests.joined_samples([own, inherited]))


def overlap(bundle: Bundle, events: Samples, noun: str, log_rows: int, with_histories: bool = False) -> str | None:
    """A sentence on the `events` that the bundle has met, which it calls `noun`. None if there are none.

    `log_rows` counts the whole log that they come from. With `with_histories`, an event also counts if the bundle
    holds it among a user's items without having trained on it.
    """
    known, name = bundle_samples(bundle), bundle.files.folder
    trained = digests.shared_share(digests.in_splits(known, [*TRAINED, digests.DROPPED_REPEAT]), events)
    has_pairs = len(bundle.entities) == 2
    if trained:
        return f"{name} was already trained on {_percent(trained)} of {noun}."
    if trained is not None:
        held = digests.shared_share(known, events) if with_histories and has_pairs else None
        return f"{name} already has {_percent(held)} of {noun} among its users' seen items." if held else None
    rows = bundle.files.json(layout.METRICS).get("rows", {})
    if has_pairs and digests.PAIRS in events:
        share = _share_of_seen_pairs(bundle, events[digests.PAIRS], sum(rows.values()))
        evidence = share and f"it has seen the same user with the same item in {_percent(share)} of them"
    else:
        evidence = log_rows in (sum(rows.values()), rows.get("train")) and f"it too was made from {log_rows:,} events"
    return f"{name} was probably trained on {noun}: {evidence}." if evidence else None


def validated_share(bundle: Bundle, events: Samples) -> float:
    """The share of the `events` by which the bundle's epoch and settings were chosen."""
    validated = digests.in_splits(bundle_samples(bundle), [*VALIDATED, digests.DROPPED_REPEAT])
    return digests.shared_share(validated, events) or 0.0


def _share_of_seen_pairs(bundle: Bundle, asked: Sample, events: int) -> float:
    """For a bundle without digests. Its users' seen items say nothing of times or splits."""
    users = bundle.entities["users"]
    user_hashes, item_hashes = digests.hash_ids(users.ids), digests.hash_ids(bundle.entities["items"].ids)
    pairs, parts = int(users.activity().sum()), []
    for start in range(0, len(users), _USERS_AT_ONCE):
        rows, item_nums = users.seen(np.arange(start, min(start + _USERS_AT_ONCE, len(users))))
        seen = digests.combine([user_hashes[start + rows], item_hashes[item_nums]])
        parts.append(Sample.of(seen, np.zeros(len(seen), np.int8), pairs))
    # Repeats grow with a user's history, so the next event is one about twice as often as the average event was.
    repeats = 1 - pairs / max(events, pairs, 1)
    chance = float(np.clip(2 * repeats, _LEAST_CHANCE, _MOST_CHANCE))
    return digests.matched_share(Sample.joined(parts), asked, chance)


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"
