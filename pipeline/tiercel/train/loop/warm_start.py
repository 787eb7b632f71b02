"""Weights kept in a bundle, and a later training that starts from them, in either framework."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from merlin.schema import Tags

from tiercel.bundle.contents import Bundle
from tiercel.bundle.known_events import TESTED, VALIDATED, overlap, processed_samples, validated_share
from tiercel.encoding.encoder import Encoder
from tiercel.errors import InputError
from tiercel.evaluate.event_digests import in_splits
from tiercel.frameworks.interface import EmbeddingRows, Learner
from tiercel.progress import say
from tiercel.store.arrays import save_arrays
from tiercel.store.processed import Processed


def save_weights(bundle: Path, section: str, learner: Learner) -> None:
    """The weights in their order, and which rows of which ones are each vocabulary's embeddings."""
    (bundle / "weights").mkdir(exist_ok=True)
    arrays = {f"arr_{position}": weight.read() for position, weight in enumerate(learner.weights)}
    save_arrays(bundle / f"weights/{section}.npz", arrays)
    record = {
        "features": _described(learner),
        "rows": {rows.vocabulary: [rows.start, rows.stop] for rows in learner.embeddings if rows.position == 0},
        "other_rows": [rows for rows in learner.embeddings if rows.position > 0],
    }
    (bundle / f"weights/{section}.json").write_text(json.dumps(record, indent=1))


class EarlierModel:
    """The bundle that `training.warm_start` names."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.bundle = Bundle(folder)

    def check_held_out(self, processed: Processed, rows: Mapping[str, int], warn: Callable[[str], None]) -> None:
        """Training on the same events again is harmless. Being judged on them is not. `rows` are counts by split."""
        total, samples = sum(rows.values()), processed_samples(processed)
        if total == rows["train"]:
            return
        valid, test = in_splits(samples, VALIDATED), in_splits(samples, TESTED)
        if rows.get("test") and (met := overlap(self.bundle, test, "this job's test events", total)):
            warn(
                f"{met} A warm start from it makes the validation and test figures too high. "
                "Hold out only newer events, or remove `training.warm_start`."
            )
        elif rows.get("valid") and (met := overlap(self.bundle, valid, "this job's validation events", total)):
            warn(f"{met} That makes the validation figures too high; the test figures are not affected.")
        elif validated_share(self.bundle, valid) > 0.5:
            warn(
                f"The warm start brings little that is new: {self._folder} was already trained on this log, and chosen "
                "by the same validation events. Validation figures may be too high; the test figures are not affected."
            )

    def load_into(self, learner: Learner, section: str, encoder: Encoder, warn: Callable[[str], None]) -> None:
        """Known ids keep their embeddings. Other weights carry over if the model is alike."""
        stem = self._folder / "weights" / section
        if not stem.with_suffix(".npz").exists():
            warn(f"{self._folder} has no {section} model, so {section} starts from scratch.")
            return
        record = json.loads(stem.with_suffix(".json").read_text())
        embeddings = [EmbeddingRows(0, name, *span) for name, span in record["rows"].items()]
        embeddings += [EmbeddingRows(*rows) for rows in record.get("other_rows", [])]
        with np.load(stem.with_suffix(".npz")) as archive:
            arrays = [archive[f"arr_{position}"] for position in range(len(archive.files))]
        kept = self._carry_embeddings(learner, section, arrays, embeddings, encoder)
        say(f"{section}: {kept:,} ids keep their embeddings from {self._folder}")

        old, new = _besides(arrays, embeddings), _besides(learner.weights, learner.embeddings)
        if record["features"] != _described(learner) or [each.shape for each in old] != [each.shape for each in new]:
            warn(f"The {section} model in {self._folder} has other features or layers, so only embeddings carry over.")
            return
        for weight, values in zip(new, old, strict=True):
            weight.assign(values)

    def _carry_embeddings(
        self, learner: Learner, section: str, arrays: list[np.ndarray], saved: list[EmbeddingRows], encoder: Encoder
    ) -> int:
        earlier, unused, kept = self.bundle.encoder, list(saved), 0
        tables = {n: learner.weights[n].read().copy() for n in {rows.position for rows in learner.embeddings}}
        for rows in learner.embeddings:
            # A model may embed one vocabulary twice. Then its first is matched with the first, and so on.
            match = next((each for each in unused if each.vocabulary == rows.vocabulary), None)
            if match is None:
                continue
            unused.remove(match)
            old, new = arrays[match.position][match.start : match.stop], tables[rows.position][rows.start : rows.stop]
            if old.shape[1] != new.shape[1]:
                raise InputError(
                    f"{self._folder} has {old.shape[1]} dimensions, and this job {new.shape[1]}. "
                    f"Set `{section}.embedding_dim: {old.shape[1]}`, or remove `training.warm_start`."
                )
            kept += copy_by_id(rows.vocabulary, old, earlier, new, encoder)
        for position, table in tables.items():
            learner.weights[position].assign(table)
        return kept


def copy_by_id(name: str, old: np.ndarray, earlier: Encoder, new: np.ndarray, encoder: Encoder) -> int:
    """Fill the `new` embeddings from the `old`. Returns how many ids both vocabularies have."""
    if not (encoder.rules[name].vocabulary and earlier.rules[name].vocabulary):
        if encoder.rules[name].kind == earlier.rules[name].kind and old.shape == new.shape:
            new[:] = old  # Quantile buckets have no ids, only an order.
        return 0
    before, after = earlier.vocabulary(name), encoder.vocabulary(name)
    positions = before.positions(after.values)
    known = positions >= 0
    new[after.first_code :][known] = old[before.first_code + positions[known]]
    if before.first_code == after.first_code:
        new[: after.first_code] = old[: before.first_code]
    return int(known.sum())


def _besides(weights: Sequence, embeddings: list[EmbeddingRows]) -> list:
    tables = {rows.position for rows in embeddings}
    return [weight for position, weight in enumerate(weights) if position not in tables]


def _described(learner: Learner) -> list[list[object]]:
    return [[column.name, column.is_list, Tags.CATEGORICAL in column.tags] for column in learner.problem.features]
