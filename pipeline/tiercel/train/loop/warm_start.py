"""Weights kept in a bundle, and a later training that starts from them."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
from merlin.schema import Tags

from tiercel.bundle import layout
from tiercel.encoding.encoder import Encoder
from tiercel.errors import InputError
from tiercel.frameworks.tensorflow.layers.embeddings import vocabulary_sizes
from tiercel.frameworks.tensorflow.learner import Learner
from tiercel.progress import say


def save_weights(bundle: Path, section: str, learner: Learner) -> None:
    (bundle / "weights").mkdir(exist_ok=True)
    np.savez(bundle / f"weights/{section}.npz", *(np.asarray(variable.value()) for variable in learner.variables))
    rows = {name: learner.table.rows_of(name) for name in vocabulary_sizes(learner.features)}
    layout_of_weights = {"features": _described(learner), "rows": {name: [r.start, r.stop] for name, r in rows.items()}}
    (bundle / f"weights/{section}.json").write_text(json.dumps(layout_of_weights, indent=1))


class EarlierModel:
    def __init__(self, bundle: Path) -> None:
        self._bundle = bundle

    def load_into(self, learner: Learner, section: str, encoder: Encoder, warn: Callable[[str], None]) -> None:
        """Known ids keep their embeddings. Other weights carry over if the model is alike."""
        stem = self._bundle / "weights" / section
        if not stem.with_suffix(".npz").exists():
            warn(f"{self._bundle} has no {section} model, so {section} starts from scratch.")
            return
        saved = json.loads(stem.with_suffix(".json").read_text())
        with np.load(stem.with_suffix(".npz")) as archive:
            table, *dense = (archive[f"arr_{position}"] for position in range(len(archive.files)))
        if table.shape[1] != learner.table.dim:
            raise InputError(
                f"{self._bundle} has {table.shape[1]} dimensions, and this job {learner.table.dim}. "
                f"Set `{section}.embedding_dim: {table.shape[1]}`, or remove `training.warm_start`."
            )
        kept = self._carry_embeddings(learner, table, saved["rows"], encoder)
        say(f"{section}: {kept:,} ids keep their embeddings from {self._bundle}")
        shapes = [tuple(variable.shape) for variable in learner.dense_variables]
        if saved["features"] != _described(learner) or shapes != [values.shape for values in dense]:
            warn(f"The {section} model in {self._bundle} has other features or layers, so only embeddings carry over.")
            return
        for variable, values in zip(learner.dense_variables, dense, strict=True):
            variable.assign(values)

    def _carry_embeddings(
        self, learner: Learner, table: np.ndarray, spans: dict[str, list[int]], encoder: Encoder
    ) -> int:
        earlier, rows, kept = Encoder.load(self._bundle / layout.ENCODING), learner.table.rows.numpy(), 0
        for name in vocabulary_sizes(learner.features).keys() & spans.keys():
            old, new = table[slice(*spans[name])], rows[learner.table.rows_of(name)]
            if encoder.rules[name].vocabulary and earlier.rules[name].vocabulary:
                before, after = earlier.vocabulary(name), encoder.vocabulary(name)
                positions = before.positions(after.values)
                new[after.first_code :][positions >= 0] = old[before.first_code + positions[positions >= 0]]
                kept += int((positions >= 0).sum())
                if before.first_code == after.first_code:
                    new[: after.first_code] = old[: before.first_code]
            elif encoder.rules[name].kind == earlier.rules[name].kind and old.shape == new.shape:
                new[:] = old  # Quantile buckets have no ids, only an order.
        learner.table.rows.assign(rows)
        return kept


def _described(learner: Learner) -> list[list[object]]:
    return [[column.name, column.is_list, Tags.CATEGORICAL in column.tags] for column in learner.features]
