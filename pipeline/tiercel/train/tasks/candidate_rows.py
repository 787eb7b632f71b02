"""Labelled rows from a log of positives alone: each chosen item, beside retrieved ones that were not chosen."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from tiercel.loader.arrays import Batch, to_batch
from tiercel.loader.blocks import parquet_files
from tiercel.ranking.reranker import CHOSEN, SIGNAL_SCORES, CandidateRanking
from tiercel.store.processed import ITEM_NUM, USER_NUM
from tiercel.tabular.columns import take

NEGATIVES = 7
MOST_EVENTS = 25_000
# So many events lose their context, since a request need not give one.
SHARE_WITHOUT_CONTEXT = 0.2


@dataclass(frozen=True)
class CandidateLists:
    """Some users' lists, as they were made before a held-out split."""

    user_nums: np.ndarray  # [users], rising
    features: Batch
    item_nums: np.ndarray  # [users, candidates]
    scores: np.ndarray  # [users, candidates]
    parts: np.ndarray  # [users, candidates, parts of the blend]
    are_chosen: np.ndarray  # [users, candidates]

    @classmethod
    def joined(cls, parts: Sequence["CandidateLists"]) -> "CandidateLists":
        """The users of one part after another's."""
        names = [name for name in vars(parts[0]) if name != "features"]
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        features = {name: np.concatenate([part.features[name] for part in parts]) for name in parts[0].features}
        return cls(features=features, **arrays)


@dataclass(frozen=True)
class ListedEvents:
    """The split's events whose item was in their user's list. A ranker could do nothing for the others."""

    lists: CandidateLists
    rows: np.ndarray  # [events]: the user's position in `lists`
    places: np.ndarray  # [events]: the item's place in that list
    context: Batch

    @classmethod
    def read(cls, lists: CandidateLists, folder: Path, context: Sequence[str], seed: int) -> "ListedEvents":
        """From the parts in `folder`. Past MOST_EVENTS, a sample stands for all."""
        last = int(lists.user_nums[-1])
        wanted = [(USER_NUM, "<=", last), (ITEM_NUM, ">=", 0)]
        files = [str(file) for file in parquet_files(folder)]
        table = pq.read_table(files, columns=[USER_NUM, ITEM_NUM, *context], filters=wanted)
        table = table.take(np.sort(np.random.default_rng(seed).permutation(len(table))[: 20 * MOST_EVENTS]))
        users, items = table[USER_NUM].to_numpy(), table[ITEM_NUM].to_numpy()
        rows = lists.user_nums.searchsorted(users)
        matches = (lists.item_nums[rows] == items[:, None]) & lists.are_chosen[rows]
        kept = np.flatnonzero(matches.any(axis=1) & (lists.user_nums[rows] == users))
        kept = np.sort(np.random.default_rng(seed).permutation(kept)[:MOST_EVENTS])
        return cls(lists, rows[kept], matches[kept].argmax(axis=1), take(to_batch(table.select(context)), kept))

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, kept: np.ndarray | slice) -> "ListedEvents":
        """The events that a mask or a slice keeps."""
        return ListedEvents(self.lists, self.rows[kept], self.places[kept], take(self.context, kept))

    def labelled_rows(self, ranking: CandidateRanking, no_context: Batch | None, seed: int) -> Batch:
        """The user's features, the context, `ITEM_NUM`, the blend's parts and the label.

        With `no_context`, one row of nulls, some events get that in place of their own.
        """
        lists, rng = self.lists, np.random.default_rng(seed)
        draws = rng.random((len(self), lists.item_nums.shape[1]))
        draws[(lists.are_chosen | (lists.item_nums < 0))[self.rows]] = np.inf
        draws[np.arange(len(self)), self.places] = -1
        places = draws.argsort(axis=1)[:, : 1 + NEGATIVES]
        events, columns = np.isfinite(np.take_along_axis(draws, places, axis=1)).nonzero()
        rows, places = self.rows[events], places[events, columns]
        context, is_hidden = take(self.context, events), (rng.random(len(self)) < SHARE_WITHOUT_CONTEXT)[events]
        for name, nulls in (no_context or {}).items():
            context[name][is_hidden] = nulls
        return {
            **take(lists.features, rows),
            **context,
            USER_NUM: lists.user_nums[rows],
            ITEM_NUM: lists.item_nums[rows, places],
            SIGNAL_SCORES: ranking.signal_scores(lists.parts[rows, places]),
            CHOSEN: (columns == 0).astype(np.float32),
        }
