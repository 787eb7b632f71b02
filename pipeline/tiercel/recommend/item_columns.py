"""`--with`: columns of the items, beside their ids in a list."""

import difflib
from collections.abc import Sequence

import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.formats.tables.attributes import LISTED
from tiercel.values.columns import NAMES_SHOWN, find_name


def item_columns(bundle: Bundle, wanted: Sequence[str], taken: Sequence[str]) -> dict[str, pa.Array]:
    """[items] each. A name that is `taken` gets `item_` in front. Commas part names, unless a column has them."""
    items, attributes, section = bundle.retrieval.items, bundle.attributes, bundle.job.items
    known = {section.title: items.titles} if section and section.title else {}
    known |= {name: whole(attributes[name]) for name in attributes.column_names if name != LISTED} if attributes else {}
    if items.titles is not None and not find_name("title", list(known), "The bundle"):
        known["title"] = items.titles
    found = {}
    for name in (part.strip() for text in wanted for part in ([text] if text in known else text.split(","))):
        if (stored := find_name(name, list(known), "The bundle")) is None:
            nearest = difflib.get_close_matches(name, list(known), n=1)
            remedy = f"Did you mean {nearest[0]!r}?" if nearest else "Add it under `items.attributes`, and train again."
            listed = ", ".join(map(repr, list(known)[:NAMES_SHOWN])) or "none"
            raise InputError(f"--with: the items have no column {name!r:.60}; they have {listed}. {remedy}")
        found[f"item_{name}" if name.casefold() in taken else name] = known[stored]
    return found
