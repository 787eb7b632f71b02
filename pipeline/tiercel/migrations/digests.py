"""`event_digests.npz` of processed data 1 and of bundle 2."""

import io
from typing import Any

import numpy as np

from tiercel.evaluate.event_digests import NO_TIME
from tiercel.store.arrays import save_arrays


def with_newest_time(content: Any, newest: int | None) -> bytes:
    """The file's bytes, where each sample also has the time of its newest event, if that is known."""
    with np.load(io.BytesIO(content)) as stored:
        arrays = dict(stored)
    names = [name.removesuffix(".limit") for name in arrays if name.endswith(".limit")]
    arrays |= {f"{name}.newest": np.array(NO_TIME if newest is None else newest) for name in names}
    save_arrays(migrated := io.BytesIO(), arrays)
    return migrated.getvalue()
