"""What a model is built for: its columns, its settings and what the training rows show. No framework is involved."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel.errors import InputError
from tiercel.job.features import STREAK_TAG
from tiercel.models.columns import descriptive, first_rows, vocabulary_of, vocabulary_sizes
from tiercel.models.settings import RankingSettings, RetrievalSettings, Settings
from tiercel.models.targets import Target

INITIAL_DEVIATION = 0.05
# Precisions of normal priors. The first is for each field, so that the sum over fields has one prior however many.
LINEAR_PRECISION = 0.4
FACTOR_PRECISION = 8.0
UNKNOWN_RATE = 0.05
# A user's id is hidden far more often where a history can stand in, since it only memorises what was already seen.
UNKNOWN_USER_RATE = 0.5
# The log-probability of a candidate that only fills a place. No row can choose it.
FILLER_LOG_Q = 1e4


class Problem:
    """`features` is what the model takes, and `inputs` is what its loss reads from a training row."""

    settings: Settings
    features: Schema
    inputs: Schema
    unknown_rates: dict[str, float]  # how often training hides each column's id, which trains the unknown one's row
    dense_damping: float  # where Adagrad's accumulators start for dense weights, for each row of a batch
    shard_folder: Path | None = None  # If the table is to be sharded: a folder that all workers share.

    def __init__(self, schema: Schema, targets: Sequence[Target], seed: int) -> None:
        self.targets, self.seed = targets, seed
        self.labels = schema.select_by_name([target.name for target in targets])
        self.row_weights = Schema([ColumnSchema(t.row_weights, dtype=np.float32) for t in targets if t.row_weights])

    def first_rows(self) -> Iterator[tuple[slice, np.ndarray]]:
        """The rows of the embedding table before training, with their places."""
        raise NotImplementedError

    def first_table(self) -> np.ndarray:
        """The same as one array, [codes, dim]. For a table that is to be sharded, it has no rows."""
        size = 0 if self.shard_folder else sum(vocabulary_sizes(self.features).values())
        table = np.empty((size, self.settings.embedding_dim), np.float32)
        for place, values in self.first_rows() if size else ():
            table[place] = values
        return table


class RankingProblem(Problem):
    """`code_counts` says how often an epoch uses each row of the table. Without it, embeddings have no prior."""

    settings: RankingSettings
    dense_damping = 10.0  # The deep part has to learn more slowly than the wide one, or it memorises.

    def __init__(
        self,
        schema: Schema,
        settings: RankingSettings,
        targets: Sequence[Target],
        seed: int,
        code_counts: np.ndarray | None = None,
    ) -> None:
        super().__init__(schema, targets, seed)
        self.settings, self._code_counts = settings, code_counts
        self.features = schema.excluding_by_tag(Tags.TARGET)
        self.inputs = self.features + self.labels + self.row_weights
        self.unknown_rates = dict.fromkeys(self.features.column_names, settings.dropout)

    def first_rows(self) -> Iterator[tuple[slice, np.ndarray]]:
        """The first columns, one for each label, are a regression's weights and start at zero."""
        deviations = np.where(self._is_linear(), 0, INITIAL_DEVIATION)
        return first_rows(self.features, self.settings.embedding_dim, deviations, self.seed)

    def prior(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The share of its row's penalty that one use bears, [codes], and half of each column's precision, [dim].

        Over an epoch, each row of the table is thus penalised once.
        """
        if (counts := self._code_counts) is None:
            return None
        shares = np.where(counts > 0, 1 / np.maximum(counts, 1), 0)
        precisions = np.where(self._is_linear(), LINEAR_PRECISION * len(descriptive(self.features)), FACTOR_PRECISION)
        return shares.astype(np.float32), precisions.astype(np.float32) / 2

    def _is_linear(self) -> np.ndarray:
        return np.arange(self.settings.embedding_dim) < len(self.targets)


class RetrievalProblem(Problem):
    """`catalogue` holds every item's features, and `counts` [items] its positive training rows.

    With `targets` the model is joint: it sees all rows, and retrieval learns from those where `liked` is above 0.
    `weight` names a column by which each row's retrieval loss is multiplied.
    """

    settings: RetrievalSettings
    dense_damping = 0.1

    def __init__(
        self,
        schema: Schema,
        settings: RetrievalSettings,
        catalogue: Mapping[str, np.ndarray],
        counts: np.ndarray,
        seed: int,
        targets: Sequence[Target] = (),
        weight: str | None = None,
    ) -> None:
        super().__init__(schema, targets, seed)
        self.settings = settings
        features = schema.excluding_by_tag([Tags.TARGET, STREAK_TAG])
        self.user_features, self.item_features = features.select_by_tag(Tags.USER), features.select_by_tag(Tags.ITEM)
        self.features = self.user_features + self.item_features
        item_id = self.item_features.select_by_tag(Tags.ITEM_ID)
        self.item_id = item_id.first.name
        self.inputs = self.features + self.labels + self.row_weights if targets else self.user_features + item_id
        self.inputs += Schema([ColumnSchema(weight, dtype=np.float32)] if weight else [])
        positive = next((target for target in targets if target.kind == "binary"), None)
        self.weight = weight
        self.liked = (weight or positive.name) if positive else None
        self.unknown_rates = self._unknown_rates(vocabulary_of(item_id.first))

        self.catalogue = {name: catalogue[name] for name in self.item_features.column_names}
        self.nums_by_code = np.zeros(item_id.first.int_domain.max + 1, np.int32)
        self.nums_by_code[catalogue[self.item_id]] = np.arange(len(counts))
        self.trained_items = np.flatnonzero(counts).astype(np.int32)
        positives = settings.batch_size * (positive.mean if positive and not weight else 1)
        self.log_q = log_inclusion(counts / counts.sum(), min(positives, counts.sum()), settings.negatives)

    def first_rows(self) -> Iterator[tuple[slice, np.ndarray]]:
        return first_rows(self.features, self.settings.embedding_dim, INITIAL_DEVIATION, self.seed)

    def check_towers(self, model: object) -> None:
        """Refuse a model that lacks a tower."""
        if missing := [name for name in ("query_encoder", "candidate_encoder") if not hasattr(model, name)]:
            raise InputError(f"{self.settings.model} returned a model without `{missing[0]}`. See docs/own-model.md.")

    def check_vectors(self, queries: tuple[int, ...], items: tuple[int, ...]) -> None:
        """Refuse towers whose outputs have these shapes, unless both are [rows, dim]."""
        if len(queries) != 2 or queries != items:
            raise InputError(
                f"The towers of {self.settings.model} should both return [rows, dim]; got {queries} and {items}."
            )

    def _unknown_rates(self, item_vocabulary: str) -> dict[str, float]:
        coded = self.user_features.select_by_tag(Tags.CATEGORICAL)
        rates = dict.fromkeys(self.features.column_names, UNKNOWN_RATE)
        if any(vocabulary_of(column) == item_vocabulary for column in coded):
            rates |= dict.fromkeys(coded.select_by_tag(Tags.USER_ID).column_names, UNKNOWN_USER_RATE)
        return rates


def log_inclusion(frequencies: np.ndarray, batch_rows: float, sampled: int) -> np.ndarray:
    """The log of each item's chance to be a candidate in a step: the logQ correction.

    `frequencies` [items] are shares of the positive rows. Items with none are never sampled.
    """
    known = frequencies > 0
    expected = batch_rows * frequencies + sampled * known / max(known.sum(), 1)
    return np.log(np.maximum(-np.expm1(-expected), 1e-12)).astype(np.float32)
