"""What the sequence encoder is in either framework: its columns, its first weights and its sample of negatives."""

from collections.abc import Iterator, Mapping

import numpy as np
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel.encoding.vocabulary import UNKNOWN
from tiercel.job.features import STREAK_TAG
from tiercel.models.columns import first_rows
from tiercel.models.problems import Problem
from tiercel.models.sequence_rows import ROW_COLUMNS, SequenceRows
from tiercel.models.sequence_settings import SequenceSettings

# The encoder has a vocabulary of item ids of its own, so that catching up can add to it.
LEARNT_ITEMS = "_learnt_items"
FIRST_CODE = UNKNOWN + 1
MOST_LEARNT_ITEMS = 250_000
# An item that is a negative in every step holds this many tickets.
TICKETS = 1 << 24
# A position's target is picked by a random integer below this.
TARGET_DRAWS = 1 << 30
# Added to a logit, it leaves no chance.
BLOCKED = -1e4
NORM_EPSILON = 1e-6
_DEVIATION = 0.02
_UNKNOWN_RATE = 0.1


class SequenceProblem(Problem):
    """`catalogue` holds every item's features, and `counts` [items] its events in the timelines.

    `features` are the item's, with the id in the encoder's own codes: `learnt_items` lists the item_nums that have one,
    from FIRST_CODE on. `source_features` has the id in the data's codes, which `own_codes` maps to the encoder's.
    """

    settings: SequenceSettings
    dense_damping = 0.0

    def __init__(
        self,
        schema: Schema,
        settings: SequenceSettings,
        catalogue: Mapping[str, np.ndarray],
        counts: np.ndarray,
        rows: SequenceRows,
        include_seen: bool,
        seed: int,
    ) -> None:
        super().__init__(schema, (), seed)
        self.settings, self.include_seen, self.target_items = settings, include_seen, rows.targets
        self.marks, self.target_weights = rows.marks, rows.target_weights
        self.loss_scale = len(rows) / max(rows.events, 1)  # The loop's mean over rows is then one over events.
        shape = None, settings.length
        self.inputs = Schema([ColumnSchema(name, [Tags.CATEGORICAL], {}, np.int32, dims=shape) for name in ROW_COLUMNS])

        self.source_features = schema.excluding_by_tag([Tags.TARGET, STREAK_TAG]).select_by_tag(Tags.ITEM)
        source_id = self.source_features.select_by_tag(Tags.ITEM_ID).first
        self.item_id = source_id.name
        commonest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MOST_LEARNT_ITEMS)]
        self.learnt_items = np.sort(commonest)
        codes = np.full(len(counts), UNKNOWN, np.int32)
        codes[self.learnt_items] = FIRST_CODE + np.arange(len(commonest))
        self.own_codes = _code_map(catalogue[self.item_id], codes, source_id.int_domain.max + 1)

        domain = {"domain": {"min": 0, "max": UNKNOWN + len(commonest), "name": LEARNT_ITEMS}}
        own_id = ColumnSchema(self.item_id, source_id.tags, domain, np.int32)
        self.features = Schema([own_id, *self.source_features.without([self.item_id])])
        self.catalogue = {name: catalogue[name] for name in self.features.column_names} | {self.item_id: codes}
        self.unknown_rates = dict.fromkeys(self.features.column_names, _UNKNOWN_RATE)

        tickets = negative_tickets(counts, settings.negatives)
        self.ticket_ends = np.cumsum(tickets)
        self.negatives = int(self.ticket_ends[-1] // TICKETS)
        self.log_q = np.log(np.maximum(tickets, 1) / TICKETS).astype(np.float32)

    def first_rows(self) -> Iterator[tuple[slice, np.ndarray]]:
        return first_rows(self.features, self.settings.embedding_dim, _DEVIATION, self.seed)

    def first_marks(self) -> dict[str, np.ndarray]:
        """The weights that add an event's marks to its item's vector. They come last, and at first add nothing."""
        return {"table": np.zeros((self.marks.shape[1], self.settings.embedding_dim), np.float32)}

    def first_layer(self, number: int) -> dict[str, np.ndarray]:
        """The weights of one layer of the transformer before training, which are the same in both frameworks."""
        dim, heads, rng = self.settings.embedding_dim, self.settings.heads, np.random.default_rng([self.seed, number])
        weights = {
            "attend": rng.normal(0, 0.5 * dim**-0.5, (dim, 3 * dim)),
            "slopes": (2 * np.arange(heads) + 1) / heads,
            "merge": rng.normal(0, 0.25 * dim**-0.5, (dim, dim)),
            "expand": rng.normal(0, 0.5 * dim**-0.5, (dim, 2 * dim)),
            "expand_bias": np.zeros(2 * dim),
            "contract": rng.normal(0, 0.25 * dim**-0.5, (2 * dim, dim)),
        }
        return {name: values.astype(np.float32) for name, values in weights.items()}


def negative_tickets(counts: np.ndarray, negatives: int) -> np.ndarray:
    """[items]: each item's chance to be a negative in a step, times TICKETS. The sum is a multiple of TICKETS.

    A step draws one ticket and takes every TICKETS-th from there, so it has a fixed number of distinct items. Chances
    follow the root of the count. If there are no more than `negatives` items with events, the softmax is a full one.
    """
    weights = np.sqrt(counts if counts.any() else np.ones(len(counts)))
    if np.count_nonzero(weights) <= negatives:
        return (weights > 0) * np.int64(TICKETS)
    # The commonest items are always taken, and the rest share the remaining places.
    falling = np.sort(weights)[::-1]
    scales = (negatives - np.arange(negatives)) / np.cumsum(falling[::-1])[::-1][:negatives]
    scale = scales[np.argmax(scales * falling[:negatives] <= 1)]
    tickets = np.floor(np.minimum(weights * scale, 1) * TICKETS).astype(np.int64)
    rounded_down = np.flatnonzero((weights > 0) & (tickets < TICKETS))
    tickets[rounded_down[: negatives * TICKETS - tickets.sum()]] += 1
    return tickets


def _code_map(source_codes: np.ndarray, own_codes: np.ndarray, size: int) -> np.ndarray:
    """[size + 1]. A code that several items share is unknown, as is the last, which stands for any larger one."""
    mapped = np.full(size + 1, UNKNOWN, np.int32)
    is_sole = (np.bincount(source_codes, minlength=size)[source_codes] == 1) & (source_codes > UNKNOWN)
    mapped[source_codes[is_sole]] = own_codes[is_sole]
    return mapped
