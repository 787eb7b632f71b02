"""Whether a file of events is like those that a bundle was trained on, or something upstream has broken.

Each test needs a large departure and enough rows to rule out chance, so a small file passes. New users alone are
never a fault.
"""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import betainc

from tiercel.bundle import layout
from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import elements_of, whole
from tiercel.encoding.vocabulary import NULL
from tiercel.errors import InputError
from tiercel.formats.tables.event_columns import TIME, are_labelled, features_in_events, row_tests
from tiercel.job.features import Owner
from tiercel.job.schema import POSITION
from tiercel.values.parsing import id_text, shown
from tiercel.values.time_outliers import are_outliers

TRUST_FLAG = "--trust-events"
MOST_ROWS = 200_000  # Evenly spaced rows stand for a larger file.
FEWEST_ROWS = 30  # for a share to mean anything
# A share is a fault once it has gone this far from training's share towards all rows.
NULL_SLACK, UNKNOWN_ID_SLACK, FEATURE_SLACK = 1 / 5, 1 / 3, 1 / 2
_CHANCE = 1e-4
# What stands in for training's shares where a bundle has no record of them.
_ASSUMED_NULL_IDS, _ASSUMED_NULL_FEATURES = 0.5, 0.9
_ROWS_WORTH_A_VALUE = 20
_USERS_COUNTED = 100_000
_DAY = 86_400 * 10**6

Profile = dict[str, Any]  # `data` in metrics.json


def check_feed(bundle: Bundle, rows: pa.Table, where: str, new_items: pa.Array | None = None) -> None:
    """Raise InputError, with the cause, if the events look broken. `where` names their file.

    `rows` has typed columns as `event_columns` names them, before any row is dropped. The time and the features may
    be absent. `new_items` are ids, as text, that count as known though the bundle lacks them. A few isolated times
    pass, for the caller to set aside.
    """
    rows = evenly_spaced(rows, rows.num_rows)
    profile = bundle.files.json(layout.METRICS).get("data", {})
    if fault := next(_faults(bundle, profile, rows, new_items), None):
        raise InputError(f"{where} {fault}. Mend the file or, if it is right as it is, pass {TRUST_FLAG}.")


def evenly_spaced(rows: pa.Table, total: int) -> pa.Table:
    """The share of MOST_ROWS that falls to these of a file's `total` rows."""
    return rows.take(np.arange(0, rows.num_rows, max(1, -(-total // MOST_ROWS))))


def _faults(bundle: Bundle, profile: Profile, rows: pa.Table, new_items: pa.Array | None) -> Iterator[str]:
    job = bundle.job
    if TIME not in rows.column_names:
        job = job.model_copy(update={"events": job.events.model_copy(update={"time": None})})
    kept = np.ones(rows.num_rows, bool)
    for reason, passed in row_tests(job, {name: whole(rows[name]) for name in rows.column_names}):
        if reason.startswith("null") and rows.num_rows >= FEWEST_ROWS:
            share = (kept & ~passed).mean()
            usual = profile["dropped"].get(reason, 0) / profile["read"] if "read" in profile else None
            if _exceeds(share, rows.num_rows, _ASSUMED_NULL_IDS if usual is None else usual, NULL_SLACK):
                yield f"has a {reason} in {share:.0%} of its rows{_against(usual)}"
        kept &= passed
    rows = rows.filter(pa.array(kept, pa.bool_()))
    if not rows.num_rows:
        return
    for label in job.events.label if rows.num_rows >= FEWEST_ROWS else ():
        share = 1 - are_labelled(label, whole(rows[label.output])).mean()
        usual = profile.get("unlabelled", {}).get(label.output, 0) + profile.get("dropped", {}).get("null label", 0)
        usual = usual / profile["read"] if "read" in profile else None
        if _exceeds(share, rows.num_rows, _ASSUMED_NULL_IDS if usual is None else usual, NULL_SLACK):
            yield f"has a null label in {share:.0%} of its rows{_against(usual)}"
    ids = {owner: id_text(rows[bundle.ids[owner].name]) for owner in bundle.entities}
    if len(ids) == 2 and _are_swapped(bundle, profile, ids):
        users, items = (getattr(job, owner).id_in_events for owner in ("users", "items"))
        yield f"seems to have users and items swapped: {users!r} holds item ids, and {items!r} holds user ids"
    if job.events.time and job.events.time.column != POSITION:
        yield from _time_faults(bundle, whole(rows[TIME]).to_numpy())
    if rows.num_rows >= FEWEST_ROWS:
        yield from _id_faults(bundle, profile, ids, new_items)
        yield from _feature_faults(bundle, profile, rows)


def _id_faults(
    bundle: Bundle, profile: Profile, ids: dict[Owner, pa.Array], new_items: pa.Array | None
) -> Iterator[str]:
    for owner, given in ids.items():
        known = bundle.entities[owner]
        strangers = given.filter(pa.array(known.nums_of(given) < 0))
        if owner == "items" and new_items is not None:
            strangers = strangers.filter(pc.invert(pc.is_in(strangers, value_set=new_items)))
        if not len(strangers):
            continue
        twins = known.look_alikes(strangers)
        misspelt = float((twins >= 0).sum() / len(given))
        # Short ids, such as `aB` and `Ab`, can differ in case alone and still be two.
        are_distinct = (twins >= 0).any() and np.isin(twins[twins >= 0], known.nums_of(given)).mean() > 0.5
        if not are_distinct and _exceeds(misspelt, _cases(given), 0, UNKNOWN_ID_SLACK):
            place = int((twins >= 0).argmax())
            yield (
                f"spells the {owner} of {misspelt:.0%} of its events otherwise than the bundle does: it has "
                f"{shown(strangers, place)} where the bundle has {shown(known.ids, int(twins[place]))}"
            )
        share = len(strangers) / len(given)
        if owner == "items" and _exceeds(share, _cases(given), _usual_new_items(bundle, profile), UNKNOWN_ID_SLACK):
            yield (
                f"has an unknown item in {share:.0%} of its events{_against(_usual_new_items(bundle, profile))}. "
                f"It has ids like {shown(strangers, 0)}, and the bundle has ids like {shown(known.ids, 0)}"
            )


def _feature_faults(bundle: Bundle, profile: Profile, rows: pa.Table) -> Iterator[str]:
    for feature in features_in_events(bundle.job):
        if feature.name not in rows.column_names:
            continue
        column, seen = whole(rows[feature.name]), profile.get("columns", {}).get(feature.name, {})
        # Preprocessing counts the nulls of the events' own columns by event, and those of others by user or item.
        if feature.table == "events" and feature.kind in ("categorical", "numeric"):
            share = pc.mean(pc.is_null(column, nan_is_null=True).cast(pa.int8())).as_py()
            usual = seen["nulls_filled"] / sum(profile["rows"].values()) if seen else None
            if _exceeds(share, len(column), _ASSUMED_NULL_FEATURES if usual is None else usual, FEATURE_SLACK):
                yield f"has no {feature.column!r} in {share:.0%} of its events{_against(usual)}"
        if feature.table == "events" and feature.vocabulary and (usual := seen.get("unknown_share_valid")) is not None:
            codes = bundle.encoder.encode(rows.select([feature.name]))[feature.name]
            share = bundle.encoder.unknown(feature.name, codes).sum() / max((codes > NULL).sum(), 1)
            if _exceeds(share, _cases(id_text(elements_of(column)).drop_null()), usual, FEATURE_SLACK):
                yield f"has values of {feature.column!r} of which {share:.0%} are unknown{_against(usual)}"


def _time_faults(bundle: Bundle, times: np.ndarray) -> Iterator[str]:
    """A time makes sense within a year of training's times, or as long again as they span, and in the last month."""
    span = known_times(bundle)
    now = int(time.time()) * 10**6
    odd = times > now + 2 * _DAY
    if span:
        first, last = span
        margin = max(last - first, 365 * _DAY)
        odd &= last <= now  # A log that is dated in the future goes on there.
        odd |= ((times < first - margin) | (times > last + margin)) & (np.abs(times - now) > 31 * _DAY)
    are_isolated = not bundle.job.events.drops_time_outliers or are_outliers(times, span)[odd].all()
    if odd.mean() > NULL_SLACK or not are_isolated:
        trained = f", and training's were from {_date(span[0])} to {_date(span[1])}" if span else ""
        yield f"has times that make no sense: {odd.sum():,} of {len(odd):,} are like {_date(times[odd][0])}{trained}"


def known_times(bundle: Bundle) -> tuple[int, int] | None:
    """The first and the last time of the bundle's events, in microseconds, if it has a record of them."""
    if span := bundle.files.json(layout.METRICS).get("data", {}).get("times"):
        return span[0], span[1]
    return None


def _are_swapped(bundle: Bundle, profile: Profile, ids: dict[Owner, pa.Array]) -> bool:
    """Whether the events are far likelier with the two columns exchanged.

    Whole numbers are often ids of users and of items at once, so how common each id is counts too.
    """
    users, items = bundle.entities["users"], bundle.entities["items"]
    seen = users.seen(np.arange(0, len(users), len(users) // _USERS_COUNTED + 1))[1]
    new_items = float(np.clip(_usual_new_items(bundle, profile), 0.01, 0.5))
    gain = 0.0
    for known, counts, new, own, other in (
        (users, users.activity(), 0.5, ids["users"], ids["items"]),
        (items, np.bincount(seen, minlength=len(items)), new_items, ids["items"], ids["users"]),
    ):
        # The last place, for a num of -1, is the chance of one particular new id.
        chances = np.log(np.r_[(1 - new) * (counts + 1) / (counts + 1).sum(), new / (len(known) + counts.sum())])
        gain += chances[known.nums_of(other)].mean() - chances[known.nums_of(own)].mean()
    cases = min(len(own.unique()) for own in ids.values())
    holds_users = (users.nums_of(ids["items"]) >= 0).mean() > 0.1
    holds_items = (items.nums_of(ids["users"]) >= 0).mean() > 0.5
    return bool(holds_users and holds_items and gain > np.log(2) and gain * cases > -2 * np.log(_CHANCE))


def _usual_new_items(bundle: Bundle, profile: Profile) -> float:
    """The share of validation's events whose item training lacked, or else that of all events which were a first."""
    name = bundle.ids["items"].name
    seen = profile.get("columns", {}).get(name, {})
    if seen.get("vocabulary_size") and seen.get("unknown_share_valid") is not None:
        return seen["unknown_share_valid"]
    events = sum(bundle.files.json(layout.METRICS).get("rows", {}).values())
    return min(len(bundle.entities["items"]) / max(events, 1), 0.5)


def _cases(values: pa.Array) -> int:
    """Rows of one value are not independent: a single new item may fill a small file."""
    return max(len(values.unique()), len(values) // _ROWS_WORTH_A_VALUE)


def _exceeds(share: float, cases: int, usual: float, slack: float) -> bool:
    """Whether a share of so many cases is above the limit beyond chance, by the binomial's tail."""
    limit, count = usual + slack * (1 - usual), share * cases
    return share > limit and betainc(count, cases - count + 1, limit) < _CHANCE


def _against(usual: float | None) -> str:
    return "" if usual is None else f", against {usual:.0%} in training"


def _date(micros: int) -> str:
    return str(np.datetime64(int(micros), "us").astype("datetime64[D]"))
