"""What follows a ranker's network: a regression and trees beside it, and the calibration that weighs all three."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tiercel.store.arrays import save_array
from tiercel.tabular.calibration import UserGroups, calibrated
from tiercel.tabular.code_statistics import CodeStatistics
from tiercel.tabular.columns import Columns, Rows
from tiercel.tabular.losses import Loss
from tiercel.tabular.regression import Regression
from tiercel.tabular.trees import Trees

STACK_FILE = "stack.json"
MODELS = ("network", "regression", "trees")


@dataclass(frozen=True)
class Companions:
    """The two models of one label that stand beside the network."""

    regression: Regression
    statistics: CodeStatistics
    trees: Trees

    def arrays(self) -> dict[str, np.ndarray]:
        """All that was fitted, by name."""
        regression = {"slots": self.regression.slots, "weights": self.regression.weights}
        return {**regression, "statistics": self.statistics.table, **vars(self.trees)}

    @classmethod
    def of(cls, columns: Columns, arrays: Mapping[str, np.ndarray]) -> "Companions":
        """The inverse of `arrays`."""
        return cls(
            Regression(columns, arrays["slots"], arrays["weights"]),
            CodeStatistics(columns, arrays["statistics"]),
            Trees(arrays["features"], arrays["thresholds"], arrays["leaves"]),
        )


def model_outputs(loss: Loss, companions: Companions | None, rows: Rows, predictions: np.ndarray) -> np.ndarray:
    """[rows, models], in the order of MODELS. `predictions` [rows] are the network's."""
    outputs = [loss.outputs(predictions)]
    if companions:
        outputs += [companions.regression(rows), loss.constant + companions.trees(companions.statistics(rows))]
    return np.stack(outputs, axis=1)


@dataclass(frozen=True)
class LabelStack:
    """One label's part of the stack."""

    loss: Loss
    companions: Companions | None
    weights: np.ndarray  # [groups, models + 1]


@dataclass(frozen=True)
class Stack:
    """Training judges, and a bundle scores, through this one class."""

    columns: Columns
    groups: UserGroups
    labels: dict[str, LabelStack]

    def __call__(self, rows: Rows, predictions: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """From the network's `predictions`, [rows] for each label, to the final ones. Other labels pass unchanged."""
        groups, final = self.groups(rows), dict(predictions)
        for name, label in self.labels.items():
            outputs = model_outputs(label.loss, label.companions, rows, predictions[name])
            final[name] = label.loss.predictions(calibrated(label.weights, outputs, groups))
        return final

    def save(self, folder: Path) -> None:
        """Write STACK_FILE and its arrays beside the network. With no label, there is nothing to write."""
        labels: dict[str, Any] = {}
        for number, (name, label) in enumerate(self.labels.items()):
            arrays = label.companions.arrays() if label.companions else {}
            files = {key: f"stack_{number}_{key}.npy" for key in arrays}  # A label's name may not suit a file.
            for key, array in arrays.items():
                save_array(folder / files[key], array)
            labels[name] = {"loss": asdict(label.loss), "weights": label.weights.tolist(), "arrays": files}
        if labels:
            record = {"columns": asdict(self.columns), "groups": asdict(self.groups), "labels": labels}
            (folder / STACK_FILE).write_text(json.dumps(record, indent=1, allow_nan=False))

    @classmethod
    def load(cls, folder: Path) -> "Stack":
        """From a folder that holds STACK_FILE."""
        record = json.loads((folder / STACK_FILE).read_text())
        columns, labels = Columns(**record["columns"]), {}
        for name, label in record["labels"].items():
            arrays = {key: np.load(folder / file, allow_pickle=False) for key, file in label["arrays"].items()}
            companions = Companions.of(columns, arrays) if arrays else None
            labels[name] = LabelStack(Loss(**label["loss"]), companions, np.array(label["weights"]))
        return cls(columns, UserGroups(**record["groups"]), labels)
