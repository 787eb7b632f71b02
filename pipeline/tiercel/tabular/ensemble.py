"""The stacking ensemble: a ranker's network, a regression and boosted trees, weighed by a calibration."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tiercel.store.arrays import save_array
from tiercel.tabular.calibration import UserGroups, calibrated
from tiercel.tabular.columns import Columns, Rows
from tiercel.tabular.losses import Loss
from tiercel.tabular.regression import Regression
from tiercel.tabular.target_encoding import TargetEncoding
from tiercel.tabular.trees import Trees

ENSEMBLE_FILE = "stack.json"
MODELS = ("network", "regression", "trees")


@dataclass(frozen=True)
class TabularModels:
    """The two models of one label that stand beside the network."""

    regression: Regression
    encoding: TargetEncoding
    trees: Trees

    def arrays(self) -> dict[str, np.ndarray]:
        """All that was fitted, by name."""
        regression = {"slots": self.regression.slots, "weights": self.regression.weights}
        return {**regression, "statistics": self.encoding.table, **asdict(self.trees)}

    @classmethod
    def of(cls, columns: Columns, arrays: Mapping[str, np.ndarray]) -> "TabularModels":
        """The inverse of `arrays`."""
        return cls(
            Regression(columns, arrays["slots"], arrays["weights"]),
            TargetEncoding(columns, arrays["statistics"]),
            Trees(arrays["features"], arrays["thresholds"], arrays["masks"], arrays["leaves"]),
        )


def model_outputs(loss: Loss, models: TabularModels | None, rows: Rows, predictions: np.ndarray) -> np.ndarray:
    """[rows, models], in the order of MODELS. `predictions` [rows] are the network's."""
    outputs = [loss.outputs(predictions)]
    if models:
        outputs += [models.regression(rows), loss.constant + models.trees(models.encoding(rows))]
    return np.stack(outputs, axis=1)


@dataclass(frozen=True)
class LabelEnsemble:
    """One label's part of the ensemble."""

    loss: Loss
    models: TabularModels | None
    weights: np.ndarray  # [groups, models + 1]


@dataclass(frozen=True)
class Ensemble:
    """Training judges, and a bundle scores, through this one class."""

    columns: Columns
    groups: UserGroups
    labels: dict[str, LabelEnsemble]  # those that are calibrated
    ranges: dict[str, tuple[float, float]]  # the least and the greatest training value of each regression label

    def __call__(self, rows: Rows, predictions: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """From the network's `predictions`, [rows] for each label, to the final ones."""
        groups, final = self.groups(rows), dict(predictions)
        for name, label in self.labels.items():
            outputs = model_outputs(label.loss, label.models, rows, predictions[name])
            final[name] = label.loss.predictions(calibrated(label.weights, outputs, groups))
        return {name: self.within_range(name, values) for name, values in final.items()}

    def within_range(self, name: str, predictions: np.ndarray) -> np.ndarray:
        """A label's predictions, none of them beyond the values that training saw."""
        return predictions.clip(*np.array(self.ranges[name], np.float32)) if name in self.ranges else predictions

    def save(self, folder: Path) -> None:
        """Write ENSEMBLE_FILE and its arrays beside the network, unless it would change no prediction."""
        labels: dict[str, Any] = {}
        for number, (name, label) in enumerate(self.labels.items()):
            arrays = label.models.arrays() if label.models else {}
            files = {key: f"stack_{number}_{key}.npy" for key in arrays}  # A label's name may not suit a file.
            for key, array in arrays.items():
                save_array(folder / files[key], array)
            labels[name] = {"loss": asdict(label.loss), "weights": label.weights.tolist(), "arrays": files}
        if labels or self.ranges:
            record = {"columns": asdict(self.columns), "groups": asdict(self.groups), "labels": labels}
            (folder / ENSEMBLE_FILE).write_text(json.dumps(record | {"ranges": self.ranges}, indent=1, allow_nan=False))

    @classmethod
    def load(cls, folder: Path) -> "Ensemble":
        """From a folder that holds ENSEMBLE_FILE."""
        record = json.loads((folder / ENSEMBLE_FILE).read_text())
        columns, labels = Columns(**record["columns"]), {}
        for name, label in record["labels"].items():
            arrays = {key: np.load(folder / file, allow_pickle=False) for key, file in label["arrays"].items()}
            models = TabularModels.of(columns, arrays) if arrays else None
            labels[name] = LabelEnsemble(Loss(**label["loss"]), models, np.array(label["weights"]))
        return cls(columns, UserGroups(**record["groups"]), labels, record["ranges"])
