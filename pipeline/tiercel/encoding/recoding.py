"""Encoded rows as another encoder of the same features would have given them."""

from collections.abc import Mapping

import numpy as np

from tiercel.encoding import numeric
from tiercel.encoding.encoder import Encoder


def recoded(rows: Mapping[str, np.ndarray], old: Encoder, new: Encoder) -> dict[str, np.ndarray]:
    """What the old one lost stays lost: an unknown id, the end of a long list, or a number's place in its bucket."""
    return {name: _column(name, values, old, new) if name in old.rules else values for name, values in rows.items()}


def _column(name: str, values: np.ndarray, old: Encoder, new: Encoder) -> np.ndarray:
    before, after = old.rules[name], new.rules[name]
    if before.vocabulary:
        vocabulary = old.vocabulary(name)
        codes = np.append(np.arange(vocabulary.first_code), new.vocabulary(name).encode(vocabulary.values))
        codes = codes.astype(values.dtype)[values]
        if codes.ndim == 1:
            return codes
        return np.pad(codes[:, : after.length], [(0, 0), (0, max(after.length - before.length, 0))])
    if before.kind == "quantiles":
        return np.minimum(values, numeric.quantile_codes(np.array([np.finfo(np.float32).max]), after.boundaries)[0])
    if before.kind == "vector":
        return values
    raw = values.astype(np.float64) * before.deviation + before.mean
    return numeric.standardise(raw, after.mean, after.deviation).astype(np.float32)
