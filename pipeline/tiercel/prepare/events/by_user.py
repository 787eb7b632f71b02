"""Work on whole users."""

import numpy as np

from tiercel.prepare.events.dealing import Dealer, block_size
from tiercel.prepare.events.event_index import DROPPED, Chunk, EventIndex, Events
from tiercel.prepare.events.user_block import UserBlock, changes
from tiercel.prepare.executors.task_files import map_array, write_array

# The splits often change, and the others seldom.
_DEALT = ("split",), ("users", "items", "time", "label 0", "known 0", "weight", "target", "session")


class ByUser(Dealer[UserBlock]):
    """Blocks depend on the events alone, and no event may be dropped between two runs."""

    def __init__(self, index: EventIndex, users: int, seed: int) -> None:
        before = np.concatenate([[0], np.cumsum(index.count_by("users", users))])
        # A user weighs one more than their events, which bounds a block of users who have none.
        opens_block = changes((before[:-1] + np.arange(users)) // block_size(index.kept_rows))
        super().__init__(index, int(opens_block.sum()), _DEALT)
        self._seed, self._first_users = seed, np.append(np.flatnonzero(opens_block), users)
        self._block_of_user = (np.cumsum(opens_block) - 1).astype(np.min_scalar_type(len(self)))

    def _blocks_of(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        kept = np.flatnonzero(chunk["split"] != DROPPED)
        return kept, self._block_of_user[chunk["users"][kept]]

    def _block(self, number: int) -> tuple[UserBlock, np.ndarray]:
        """Sorted by user and time."""
        records = self._records(number)
        names = list(records)
        first_user, stop = self._first_users[number : number + 2].tolist()
        order_file = self._folder / f"order-{number}"
        if not order_file.exists():
            # NumPy sorts 16-bit keys in linear time.
            user = (records["users"] - first_user).astype(np.min_scalar_type(stop - first_user))
            write_array(order_file, np.lexsort([records["time"], user] if "time" in names else [user]).astype(np.int32))
        order = map_array(order_file, np.dtype(np.int32))
        columns = {name: records[name][order] for name in names}
        events = Events(len(order), names, columns.__getitem__)
        return UserBlock(events, number, first_user, stop - first_user, self._seed), order

    def _blank(self, name: str) -> float:
        return DROPPED if name == "split" else 0
