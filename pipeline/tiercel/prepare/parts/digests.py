"""`event_digests.npz`, by which later runs recognise these events."""

from pathlib import Path

import numpy as np

from tiercel.evaluate.event_digests import DROPPED_REPEAT, FILE_NAME, EventHasher, Samples, joined_samples, save_samples
from tiercel.prepare.events.event_index import DROPPED
from tiercel.prepare.events.rows import EventRows


def write_digests(rows: EventRows, folder: Path) -> None:
    """Sample the kept events, each with its split."""
    hasher = EventHasher(rows.job)

    def sample(number: int) -> Samples:
        splits = rows.index.piece(number)["split"]
        if rows.job.events.drop_repeats:  # The index keeps no reason, so every dropped row is taken for a repeat.
            splits = np.where(splits == DROPPED, DROPPED_REPEAT, splits)
        return hasher.samples(rows.pieces[number].read(hasher.names), splits, rows.index.rows)

    parts = rows.map_pieces("Hashing events", sample)
    save_samples(folder / FILE_NAME, joined_samples(parts))
