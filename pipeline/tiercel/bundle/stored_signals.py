"""A bundle's blend and its users' timelines, as arrays beside the towers' vectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tiercel.bundle import layout
from tiercel.bundle.files import BundleFiles
from tiercel.errors import TiercelError
from tiercel.search.exact import ExactSearch
from tiercel.signals.blend import SIGNALS, TOWERS, TOWERS_ALONE, Weights
from tiercel.signals.interface import Histories, Signal
from tiercel.signals.sequence import SequenceSignal
from tiercel.store.arrays import save_array
from tiercel.store.timelines import Timelines

_USERS, _ITEMS, _BASKETS = "timeline", "added", "basket_"


@dataclass(frozen=True)
class WeightedSignals:
    """Some signals, with the weights of their features and of the towers'."""

    signals: Sequence[Signal] = ()
    weights: Weights = field(default_factory=lambda: TOWERS_ALONE)

    def named(self, name: str) -> Signal | None:
        """The signal of this name, if there is one."""
        return next((signal for signal in self.signals if signal.name == name), None)


@dataclass(frozen=True)
class StoredSignals:
    """`histories` has a row for each user_num. `trend` [items] is the trend's part of the towers' added score."""

    histories: Histories
    trend: np.ndarray
    for_users: WeightedSignals
    for_baskets: WeightedSignals | None = None

    def write(self, folder: Path) -> dict[str, Any]:
        """Returns the record that `read` needs."""
        timelines, encoded, baskets = self.histories.timelines, self.histories.encoded, self.for_baskets
        groups = {signal.name: signal.arrays for signal in self.for_users.signals}
        groups |= {_BASKETS + signal.name: signal.arrays for signal in (baskets.signals if baskets else ())}
        groups[_USERS] = {"bounds": timelines.bounds, **timelines.columns}
        groups[_USERS] |= {} if encoded is None else {"encoded": encoded}
        groups[_ITEMS] = {"trend": self.trend.astype(np.float32)}
        for group, arrays in groups.items():
            for name, array in arrays.items():
                if not np.isfinite(array.sum(dtype=np.float64)):
                    raise TiercelError(f"The {group} signal holds NaN or infinity, so no bundle was written.")
                save_array(folder / layout.SIGNAL_ARRAY.format(group, name), np.atleast_1d(array))
        return {
            "weights": dict(self.for_users.weights),
            "basket_weights": baskets and dict(baskets.weights),
            "arrays": {group: list(arrays) for group, arrays in groups.items()},
        }

    @classmethod
    def read(
        cls, files: BundleFiles, record: dict[str, Any], search: Callable[[np.ndarray], ExactSearch] | None
    ) -> "StoredSignals":
        """`search` builds the sequence encoder's own search, if it is to have one."""

        def arrays(group: str) -> dict[str, np.ndarray]:
            return {name: files.array(layout.SIGNAL_ARRAY.format(group, name)) for name in record["arrays"][group]}

        def weighted(weights: Weights, prefix: str) -> WeightedSignals:
            return WeightedSignals(
                [SIGNALS[name](arrays(prefix + name)) for name in weights if name != TOWERS], weights
            )

        for_users, users = weighted(record["weights"], ""), arrays(_USERS)
        if search and isinstance(sequence := for_users.named(SequenceSignal.name), SequenceSignal):
            sequence.search = search(sequence.arrays["item_vectors"])
        encoded = users.pop("encoded", None)
        for_baskets = record["basket_weights"] and weighted(record["basket_weights"], _BASKETS)
        return cls(Histories(Timelines(**users), encoded), arrays(_ITEMS)["trend"], for_users, for_baskets)
