"""An update's item file, which is either the whole catalogue or only its new and changed rows."""

import numpy as np
import pyarrow as pa

from tiercel.advance.entities import changed_rows
from tiercel.bundle.contents import Bundle
from tiercel.bundle.entities import Entities
from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.formats.tables.attributes import LISTED
from tiercel.job.redaction import redact
from tiercel.progress import say
from tiercel.store.processed import ID
from tiercel.values.arrow import as_mask


def differing_items(bundle: Bundle, items: Entities, attributes: pa.Table | None) -> np.ndarray:
    """[items]: which are new, or are described otherwise than in the bundle."""
    known, differs = bundle.entities["items"], np.zeros(len(items), bool)
    differs[changed_rows(known, items)] = True
    pairs: list[tuple[pa.Array, pa.Array]] = [(known.titles, items.titles)] if items.titles is not None else []
    if attributes is not None and bundle.attributes is not None:
        pairs += zip(bundle.attributes.columns, attributes.columns, strict=True)
    for before, after in pairs:  # As text, one NaN equals another.
        texts = (np.array(list(map(repr, column[: len(before)].to_pylist())), object) for column in (before, after))
        differs[: len(before)] |= np.not_equal(*texts).astype(bool) if not before.equals(after) else False
    return differs


def without_withdrawn(
    bundle: Bundle, path: str, listed: pa.Table, items: Entities, attributes: pa.Table | None, is_whole: bool | None
) -> pa.Table | None:
    """The attributes, where a file that is the whole catalogue has withdrawn the items that it lacks.

    Unless `is_whole` says so, a file is whole if it has most of the catalogue, with some rows that did not change.
    """
    if attributes is None or LISTED not in attributes.column_names:
        if is_whole:
            raise InputError("This bundle's item table is partial, so it withdraws nothing. Use `items.available`.")
        return attributes
    in_file = np.bincount(items.nums_of(whole(listed[ID])), minlength=len(items)) > 0
    was_listed = as_mask(whole(attributes[LISTED]))
    if not (absent := int((was_listed & ~in_file).sum())):
        return attributes
    if is_whole is None:
        is_whole = absent < in_file[: len(bundle.retrieval.items)].sum()
        if is_whole and differing_items(bundle, items, attributes)[in_file].all():
            raise InputError(
                f"{redact(path)} lacks {absent:,} items and changes all the others. Pass --all-items if it is the "
                "whole catalogue, which withdraws those, or --changed-items if they are to stay."
            )
    if not is_whole:
        say(f"{absent:,} items are not in {redact(path)}, and stay as they were. --all-items would withdraw them.")
        return attributes
    say(f"{absent:,} items are not in {redact(path)}, and are withdrawn. --changed-items would keep them.")
    return attributes.set_column(attributes.column_names.index(LISTED), LISTED, pa.array(in_file))
