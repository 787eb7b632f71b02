"""What encoding did to each column."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tiercel.encoding.encoder import Encoder
from tiercel.encoding.list_columns import elements_of, lengths_of, whole
from tiercel.encoding.numeric import as_floats, is_present, lacks_only_nulls
from tiercel.encoding.vocabulary import NULL
from tiercel.job.features import Feature

Tally = Counter[tuple[str, str]]  # by column and what was counted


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
