"""The labels that a model predicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiercel.errors import InputError


@dataclass(frozen=True)
class Target:
    """A label, with its mean and deviation over the training rows.

    A model's output for it is a logit or, for a regression, a value in deviations from the mean.
    """

    name: str
    kind: str
    weight: float
    mean: float
    deviation: float
    row_weights: str | None = None  # the column that says how much each row counts, unless all count alike

    def weights_in(self, rows: Mapping[str, Any]) -> Any:
        """[rows], with 0 where the label is null; or None."""
        return rows[self.row_weights] if self.row_weights else None

    @property
    def constant_output(self) -> float:
        """The output that predicts the training rows' mean."""
        if self.kind != "binary":
            return 0.0
        rate = np.clip(self.mean, 1e-6, 1 - 1e-6)
        return float(np.log(rate / (1 - rate)))


def outputs_by_label(outputs: Any, targets: Sequence[Target], model: str) -> list[Any]:
    """Each label's tensor, [rows] or [rows, 1], from any of the forms in which a model may return them."""
    names = [target.name for target in targets]
    if isinstance(outputs, Mapping):
        # Merlin names an output `label/binary_output`.
        by_name = {str(key).rpartition("/")[0]: value for key, value in outputs.items()} | dict(outputs)
        if set(names) <= set(by_name):
            return [_one_column(by_name[name], model) for name in names]
        found = f"the keys {', '.join(map(str, outputs))}"
    elif not hasattr(outputs, "shape"):
        found = f"a {type(outputs).__name__}"
    elif len(names) == 1:
        return [_one_column(outputs, model)]
    elif tuple(outputs.shape[1:]) == (len(names),):
        return [outputs[:, position] for position in range(len(names))]
    else:
        found = f"the shape {tuple(outputs.shape)}"
    raise InputError(f"{model} should return [rows, {len(names)}], or a dict with {', '.join(names)}; got {found}.")


def _one_column(output: Any, model: str) -> Any:
    if len(output.shape) == 0 or tuple(output.shape[1:]) not in ((), (1,)):
        raise InputError(f"{model} should return one value a row for each label; got the shape {tuple(output.shape)}.")
    return output
