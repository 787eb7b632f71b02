"""What a training row has to know of its user's other events on the same item."""

import numpy as np

from tiercel.prepare.events.event_index import KEPT
from tiercel.prepare.events.user_block import UserBlock


def pair_weights(block: UserBlock, weights: np.ndarray) -> np.ndarray:
    """For each event, the largest of the `weights` of its user on its item in its split."""
    found = np.zeros_like(weights)
    for split in KEPT:
        own = block.split == split
        found[own] = block.pairs.reduce(np.maximum, weights * own)[block.pairs.of_event[own]]
    return found


def repeats(block: UserBlock, among: np.ndarray | bool = True) -> np.ndarray:
    """Which events can see a strictly earlier one on the same item, of those that the mask `among` picks."""
    positions = np.arange(len(block.events), dtype=np.int32)
    found = np.zeros(len(positions), bool)
    for split in KEPT:
        first = block.pairs.reduce(np.minimum, np.where(among & (block.split <= split), positions, len(positions)))
        found |= (block.split == split) & (first[block.pairs.of_event] < block.tie_start)
    return found
