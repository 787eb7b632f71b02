"""Weights kept in a bundle, and a later training that starts from them, in either framework."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from merlin.schema import Tags

from tiercel.bundle.contents import Bundle
from tiercel.bundle.known_events import has_learnt_from, processed_samples
from tiercel.encoding.encoder import Encoder
from tiercel.errors import InputError
from tiercel.evaluate.event_digests import in_splits
from tiercel.frameworks.interface import EmbeddingRows, Learner
from tiercel.job.schema import Job
from tiercel.progress import say
from tiercel.ranking.ordering import Ordering
from tiercel.store.arrays import save_arrays
from tiercel.store.processed import SPLITS, Processed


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

    def spoilt_splits(self, processed: Processed, warn: Callable[[str], None]) -> tuple[str, ...]:
        """The held-out splits that it has learnt from. Preprocessing leaves none, if it knew of this model."""
        manifest = processed.manifest() or {}
        if manifest.get("warm_start") == self.bundle.files.fingerprint:
            return ()
        samples, held_out = processed_samples(processed), [name for name in SPLITS[1:] if manifest["rows"].get(name)]
        spoilt = tuple(n for n in held_out if has_learnt_from(self.bundle, in_splits(samples, [SPLITS.index(n)])))
        if spoilt:
            warn(
                f"{self._folder} may have learnt from this job's {' and '.join(spoilt)} events, so nothing is chosen "
                "or judged on them. To use those that are new to it, preprocess with the same `training.warm_start`."
            )
        return spoilt

    def ordering_for(self, job: Job) -> Ordering | None:
        """How its lists were ordered, if its signals have the same features as this job's would."""
        bundle = self.bundle
        if not (job.retrieval and bundle.can_recommend):
            return None
        is_alike = bundle.job.events.is_weighted == job.events.is_weighted
        return (
            bundle.retrieval.ordering
            if is_alike and bundle.retrieval.include_seen == job.retrieval.include_seen
            else None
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
