"""Copying, averaging and sharing a model's weights. The leader holds each copy, and a large one is on disk."""

import zlib
from collections.abc import Sequence

import numpy as np

from tiercel.frameworks.interface import ShardedWeight, Weight
from tiercel.migrations.checkpoints import with_later_weights
from tiercel.store.mapped import blocks, copied, is_large, new_file, on_disk, write_rows
from tiercel.train.session import Session


def publish(session: Session, weights: Sequence[Weight]) -> None:
    """Every worker calls this. Until the next step, each can then run the model, or read a sharded weight, alone."""
    for weight in weights:
        if isinstance(weight, ShardedWeight):
            weight.publish(session.heartbeat.beat)


def copies(session: Session, weights: Sequence[Weight]) -> list[np.ndarray]:
    """Every worker calls this, and the leader gets them."""
    publish(session, weights)
    if not session.workers.leads:
        return []
    return [own.read() if isinstance(own, ShardedWeight) else copied(own.rows(), session.scratch) for own in weights]


def moved_towards(session: Session, old: np.ndarray, new: np.ndarray, share: float) -> np.ndarray:
    """A step of a moving average."""
    if not isinstance(new, np.memmap) or session.scratch is None:
        return np.asarray(old + share * (new - old), new.dtype)
    average = new_file(session.scratch, new.shape)
    for (place, before), (_, now) in zip(blocks(old), blocks(new), strict=True):
        write_rows(average.filename, place.start, before + share * (now - before))
        session.heartbeat.beat()
    return average


def share(session: Session, weights: Sequence[Weight], values: Sequence[np.ndarray | None] | None) -> None:
    """Set every worker's weights to the leader's `values`, or else to the leader's weights."""
    workers, beat = session.workers, session.heartbeat.beat
    given: Sequence[np.ndarray | None] = with_later_weights(list(values or []), [own.shape for own in weights])  # type: ignore[arg-type]
    for weight, value in zip(weights, given or [None] * len(weights), strict=False):
        if isinstance(weight, ShardedWeight):
            if value is not None:
                assert session.scratch is not None
                weight.assign(value if isinstance(value, np.memmap) else on_disk(value, session.scratch))
            weight.spread(beat)
        elif value is None and workers.size == 1:
            continue
        elif is_large(weight.shape):
            for place, block in blocks(weight.rows() if value is None else value):
                workers.broadcast_into(block := block.copy())
                weight.assign_rows(place, block)
                beat()
        else:
            workers.broadcast_into(value := np.array(weight.read() if value is None else value))
            weight.assign(value)
            beat()


def digest_of(weight: Weight) -> int:
    """The CRC-32 of its values."""
    digest = 0
    for block in (own for _, own in blocks(weight.rows())) if is_large(weight.shape) else [weight.read()]:
        digest = zlib.crc32(block.tobytes(), digest)
    return digest
