"""`ranking.position`: the slot in which an item was shown. A ranker learns its bias, and scores for the top slot."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from tiercel.encoding.encoder import Encoder
from tiercel.job.features import Feature
from tiercel.values.arrow import matches


def top_slot(features: Iterable[Feature], encoder: Encoder) -> dict[str, np.ndarray]:
    """One encoded row, or nothing without a position: the slot with the lowest number, or else the commonest."""
    for feature in (feature for feature in features if feature.role == "position"):
        slots = encoder.vocabulary(feature.name).values
        numbered = slots.filter(pa.array(matches(slots, r"^\d{1,9}$"))).to_pylist()
        top = min(numbered, key=int) if numbered else next(iter(slots.to_pylist()), None)
        return encoder.encode(pa.table({feature.name: pa.array([top], pa.string())}))
    return {}


def in_slot(rows: dict[str, np.ndarray], slot: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Encoded rows, all in the `top_slot`."""
    count = len(next(iter(rows.values()), ()))
    return rows | {name: code.repeat(count) for name, code in slot.items()}
