"""What encoding did to each column."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tiercel.encoding.encoder import Encoder
from tiercel.encoding.list_columns import elements_of, lengths_of, whole
from tiercel.encoding.numeric import as_floats, is_present, lacks_only_nulls
from tiercel.encoding.unicode import look_alikes
from tiercel.encoding.vocabulary import NULL
from tiercel.job.features import Feature

Tally = Counter[tuple[str, str]]  # by column and what was counted
_VALUES_COMPARED = 50_000


def tally(encoder: Encoder, raw: pa.Table, encoded: Mapping[str, pa.Array], *, validation: bool) -> Tally:
    """Count nulls and cut lists in some rows, and in validation rows, unknown ids too."""
    counts: Tally = Counter()
    for name, rule in encoder.rules.items():
        column = whole(raw[name])
        if rule.kind == "vector":
            counts[name, "nulls"] = np.count_nonzero(lengths_of(column) == 0)
        elif rule.vocabulary or lacks_only_nulls(column):
            counts[name, "nulls"] = column.null_count
        else:
            counts[name, "nulls"] = len(column) - np.count_nonzero(is_present(as_floats(column)))
        if rule.kind == "multi_hot":
            counts[name, "truncated"] = np.count_nonzero(lengths_of(column) > rule.length)
        if rule.vocabulary and validation:
            codes = elements_of(encoded[name]).to_numpy()
            counts[name, "ids"] = np.count_nonzero(codes > NULL)
            counts[name, "unknown"] = np.count_nonzero(encoder.unknown(name, codes))
    return counts


def describe_columns(features: list[Feature], encoder: Encoder, counts: Tally) -> dict[str, dict[str, Any]]:
    """A figure that does not apply to a column is None."""
    columns = {}
    for feature in features:
        name, ids = feature.name, counts[feature.name, "ids"]
        columns[name] = {
            "kind": feature.kind,
            "nulls_filled": int(counts[name, "nulls"]),
            "vocabulary_size": len(encoder.vocabulary(name).values) if feature.vocabulary else None,
            "unknown_share_valid": float(counts[name, "unknown"] / ids) if ids else None,
            "lists_truncated": int(counts[name, "truncated"]) if feature.kind == "multi_hot" else None,
        }
    return columns


def look_alike_warnings(features: list[Feature], encoder: Encoder) -> list[str]:
    """One for each column whose commonest values include two that may be one. Only the user can tell."""
    warnings = []
    for feature in features:
        if feature.vocabulary != feature.name or feature.text:
            continue
        if pairs := look_alikes(encoder.vocabulary(feature.name).values[:_VALUES_COMPARED]):
            shown = "; ".join(f"{first!r:.60} and {second!r:.60}" for first, second in pairs[:3])
            warnings.append(
                f"The column {feature.column!r} has values that differ only in case, width, outer spaces or a final "
                f"full stop, and they count as different: {shown}{'; and more' * (len(pairs) > 3)}. "
                "If they are the same, spell them alike in the data."
            )
    return warnings
