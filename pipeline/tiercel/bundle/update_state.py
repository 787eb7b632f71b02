"""What a bundle keeps so that later events can be folded into it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from tiercel.bundle import layout
from tiercel.bundle.files import BundleFiles
from tiercel.signals.item_terms import ItemTerms
from tiercel.store.arrays import save_array

_STATE = f"{layout.UPDATE}/state.json"
_ARRAYS = ("trained_counts", "expected_counts", "applied")


@dataclass(frozen=True)
class UpdateState:
    """As training left it, or as the last update moved it on."""

    cells: Mapping[str, np.ndarray]  # of `Counts`
    trained_counts: np.ndarray  # [items]
    expected_counts: np.ndarray  # [items]
    terms: ItemTerms
    fallback: str
    weight_scale: float
    trained_until: int | None  # the newest time that training had
    applied: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))  # a digest of each event added since

    def write(self, folder: Path) -> None:
        """Into a bundle that is being written."""
        (folder / layout.UPDATE).mkdir()
        for name, array in {**self.cells, **{name: getattr(self, name) for name in _ARRAYS}}.items():
            save_array(folder / layout.UPDATE / f"{name}.npy", np.atleast_1d(array))
        record = {name: getattr(self, name) for name in ("fallback", "weight_scale", "trained_until")}
        (folder / _STATE).write_text(json.dumps({**record, "terms": asdict(self.terms), "cells": list(self.cells)}))

    @classmethod
    def read(cls, files: BundleFiles) -> "UpdateState":
        """From files that were opened `whole`."""
        record = files.json(_STATE)
        arrays = {name: files.array(f"{layout.UPDATE}/{name}.npy") for name in (*record["cells"], *_ARRAYS)}
        record |= {"terms": ItemTerms(**record["terms"]), "cells": {name: arrays.pop(name) for name in record["cells"]}}
        return cls(**(record | arrays))
