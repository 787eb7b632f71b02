"""A bundle's blend and its users' timelines, as arrays beside the towers' vectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tiercel.bundle import layout
from tiercel.bundle.files import BundleFiles
from tiercel.errors import TiercelError
from tiercel.search.exact import ExactSearch
from tiercel.signals.blend import SIGNALS, Weights
from tiercel.signals.interface import Histories, Signal
from tiercel.signals.sequence import SequenceSignal
from tiercel.store.timelines import Timelines

_USERS = "timeline"


@dataclass(frozen=True)
class StoredSignals:
    """`histories` has a row for each user_num. Without `signals`, lists come from the towers alone."""

    histories: Histories
    signals: Sequence[Signal]
    weights: Weights

    def write(self, folder: Path) -> dict[str, Any]:
        """Returns the record that `read` needs."""
        timelines = self.histories.timelines
        users = {"bounds": timelines.bounds, "item_nums": timelines.item_nums}
        optional = {"times": timelines.times, "encoded": self.histories.encoded}
        groups = {signal.name: signal.arrays for signal in self.signals}
        groups[_USERS] = users | {name: array for name, array in optional.items() if array is not None}
        for group, arrays in groups.items():
            for name, array in arrays.items():
                if not np.isfinite(array.sum(dtype=np.float64)):
                    raise TiercelError(f"The {group} signal holds NaN or infinity, so no bundle was written.")
                np.save(folder / layout.SIGNAL_ARRAY.format(group, name), np.ascontiguousarray(array))
        return {"weights": dict(self.weights), "arrays": {group: list(arrays) for group, arrays in groups.items()}}

    @classmethod
    def read(
        cls, files: BundleFiles, record: dict[str, Any], search: Callable[[np.ndarray], ExactSearch] | None
    ) -> "StoredSignals":
        """`search` builds the sequence encoder's own search, if it is to have one."""
        groups = {
            group: {name: files.array(layout.SIGNAL_ARRAY.format(group, name)) for name in names}
            for group, names in record["arrays"].items()
        }
        users = groups.pop(_USERS)
        signals = [SIGNALS[name](arrays) for name, arrays in groups.items()]
        for signal in signals:
            if search and isinstance(signal, SequenceSignal):
                signal.search = search(signal.arrays["item_vectors"])
        timelines = Timelines(users["bounds"], users["item_nums"], users.get("times"))
        return cls(Histories(timelines, users.get("encoded")), signals, record["weights"])

    def named(self, name: str) -> Signal | None:
        """The signal of this name, if the blend has it."""
        return next((signal for signal in self.signals if signal.name == name), None)
