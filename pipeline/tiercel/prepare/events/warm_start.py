"""Events that a warm start's model has learnt from cannot judge or choose anything, so they go to training."""

import numpy as np

from tiercel.bundle.contents import Bundle
from tiercel.bundle.known_events import has_learnt_from, learnt_samples
from tiercel.evaluate.event_digests import EventHasher, Samples, in_splits, joined_samples
from tiercel.job.schema import Job
from tiercel.prepare.events.event_index import TEST, TRAIN, VALID, Chunk, Columns, EventIndex
from tiercel.prepare.events.reading import EventPiece
from tiercel.store.processed import SPLITS

FEWEST_EVENTS = 100  # that are worth keeping of a held-out split


def train_on_learnt_events(job: Job, earlier: Bundle, pieces: list[EventPiece], index: EventIndex) -> list[str]:
    """Leave in the held-out splits only what is sure to be new to `earlier` and its ancestors. Returns notes."""
    hasher, learnt, before = EventHasher(job), learnt_samples(earlier), index.sizes.sum(0)

    def sample(chunk: Chunk) -> Samples:
        own = range(len(pieces))[chunk.pieces]
        return joined_samples(
            [hasher.samples(pieces[n].read(hasher.names), index.piece(n)["split"], index.rows) for n in own]
        )

    samples = index.fold("Hashing events", sample, joined_samples)
    spoilt = [
        split for split in (VALID, TEST) if before[split] and has_learnt_from(earlier, in_splits(samples, [split]))
    ]

    def move(chunk: Chunk) -> Columns:
        may_be_learnt = [hasher.may_be_among(learnt, piece.read(hasher.names)) for piece in pieces[chunk.pieces]]
        return {
            "split": np.where(np.concatenate(may_be_learnt) & np.isin(chunk["split"], spoilt), TRAIN, chunk["split"])
        }

    if spoilt:
        index.update("Finding learnt events", move)
    left = index.sizes.sum(0)
    if too_few := [split for split in spoilt if left[split] < FEWEST_EVENTS]:
        index.update(
            "Splitting", lambda chunk: {"split": np.where(np.isin(chunk["split"], too_few), TRAIN, chunk["split"])}
        )
    return [
        f"Of {before[split]:,} {SPLITS[split]} events, {left[split]:,} are sure to be new to {earlier.files.folder}. "
        + ("That is too few to judge or choose by, so all train." if split in too_few else "The others train.")
        for split in spoilt
    ]
