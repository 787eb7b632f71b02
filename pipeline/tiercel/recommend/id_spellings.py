"""Ids that miss the bundle's only by their spelling, as when a spreadsheet has turned `01000` into `1000`."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.bundle.entities import Entities
from tiercel.encoding.list_columns import elements_of, whole
from tiercel.errors import InputError
from tiercel.job.features import Owner
from tiercel.recommend.requested_users import RECENT_ITEMS
from tiercel.values.parsing import id_text, shown

Warn = Callable[[str], object]

_REMEDY = "Spell them as the training data does, and keep the column as text."


class UnknownIdError(InputError):
    """An id that has to be known is not."""


def known_nums(entities: Entities, ids: pa.Array, noun: str) -> np.ndarray:
    """The nums of ids that must all be known. `noun` is `user` or `item`."""
    nums = entities.nums_of(ids)
    if (nums < 0).any():
        unknown = ids.slice(int(nums.argmin()), 1)
        twin = int(entities.look_alikes(unknown)[0])
        remedy = "Check the id's spelling." if twin < 0 else f"Did you mean {shown(entities.ids, twin)}?"
        raise UnknownIdError(f"The bundle has no {noun} {shown(unknown, 0)}. {remedy}")
    return nums


def listed_item_nums(items: Entities, ids: pa.Array, where: str, warn: Warn) -> np.ndarray:
    """The known item_nums in a list of items to exclude or allow.

    Such a list may name items that are newer than the bundle. It is refused if it misspells as many as it matches.
    """
    ids = ids.drop_null().unique()
    nums = items.nums_of(ids)
    matched = nums[nums >= 0]
    count, message = _misspelt(items, ids, nums, "items", where)
    if count and count >= len(matched):
        raise InputError(message)
    if count:
        warn(message)
    elif len(ids) and not len(matched):
        example = f"It has ids like {shown(ids, 0)}; the catalogue has ids like {shown(items.ids, 0)}."
        warn(f"No id in {where} is in the catalogue. {example}")
    return matched


def spelling_warnings(bundle: Bundle, rows: pa.Table, where: str) -> list[str]:
    """For the user ids, item ids and recent items among typed columns. Misspelt ones would pass for new ones."""
    owners: dict[str, Owner] = {feature.name: owner for owner, feature in bundle.ids.items()}
    if "items" in bundle.entities:
        owners[RECENT_ITEMS] = "items"
    warnings = []
    for name, owner in owners.items():
        if name in rows.column_names:
            known, ids = bundle.entities[owner], id_text(elements_of(whole(rows[name]))).drop_null().unique()
            count, message = _misspelt(known, ids, known.nums_of(ids), owner, where)
            if count:
                warnings.append(message)
    return warnings


def _misspelt(known: Entities, ids: pa.Array, nums: np.ndarray, owner: Owner, where: str) -> tuple[int, str]:
    """How many of the distinct `ids` look like a known id that is not itself among them, and both spellings of one."""
    unknown = ids.filter(pa.array(nums < 0))
    if not len(unknown):
        return 0, ""
    twins = known.look_alikes(unknown)
    places = np.flatnonzero((twins >= 0) & ~np.isin(twins, nums))
    if not len(places):
        return 0, ""
    given, meant = shown(unknown, int(places[0])), shown(known.ids, int(twins[places[0]]))
    return len(places), (
        f"{where} spells {len(places):,} of {len(ids):,} {owner} otherwise than the bundle does, "
        f"so they match nothing: it has {given} where the bundle has {meant}. {_REMEDY}"
    )
