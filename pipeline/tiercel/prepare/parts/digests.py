"""`event_digests.npz`, by which later runs recognise these events."""

from pathlib import Path

from tiercel.evaluate.event_digests import FILE_NAME, EventHasher, Samples, joined_samples, save_samples
from tiercel.prepare.events.reading import EventPiece
from tiercel.prepare.events.rows import EventRows
from tiercel.prepare.executors.scheduling import Threads


def write_digests(rows: EventRows, folder: Path) -> None:
    """Sample the kept events, each with its split."""
    hasher = EventHasher(rows.job)

    def sample(piece: EventPiece) -> Samples:
        return hasher.samples(piece.read(hasher.names), rows.index["split"][piece.rows], rows.index.rows)

    parts = Threads().map("Hashing events", sample, rows.pieces, [piece.source.rows for piece in rows.pieces])
    save_samples(folder / FILE_NAME, joined_samples(parts))
