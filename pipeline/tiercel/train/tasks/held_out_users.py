"""The users on whom lists are fitted and judged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from tiercel.encoding.list_columns import as_lists, whole
from tiercel.evaluate.retrieval_metrics import DEPTH, Truth
from tiercel.features.seen import REPEATS, barred_items, seen_items
from tiercel.job.schema import Job
from tiercel.loader.arrays import Batch
from tiercel.ranking.blend import Blend
from tiercel.ranking.candidates import Candidates, Choices
from tiercel.ranking.reranker import CANDIDATES
from tiercel.recommend.pipeline import ListOptions, Queries
from tiercel.search.exact import Pairs
from tiercel.signals.interface import Users
from tiercel.store.event_log import EventLog
from tiercel.store.processed import TRUTH

Kind = str | None  # of list: NEW, REPEATS, or None for the usual one
_MOST_REPEATS = 300  # of each user, which bounds the table that their order is fitted on


@dataclass(frozen=True)
class HeldOutUsers:
    """Some users as they stood before a split, and what they chose in it."""

    job: Job
    table: pa.Table
    log: EventLog
    users: Users
    truth: Truth
    activity: np.ndarray  # [users]: how many distinct items each had
    personal: np.ndarray  # [users]; nothing is known of the others
    barred: Pairs  # from the usual list
    candidates: Mapping[Kind, Candidates] = field(default_factory=dict)  # once they have been scanned

    @classmethod
    def of(cls, table: pa.Table, job: Job, features: Batch, nulls: Batch, in_order: bool) -> "HeldOutUsers":
        """From rows of a split's table of users. `nulls` is one user's unknown features."""
        log, usual = EventLog.of(table), _usual_novelty(job)
        seen = seen_items(log)
        truth = Truth(whole(table[TRUTH]), as_lists(seen.item_nums, seen.lengths), usual is None, in_order)
        personal = seen.lengths > 0
        for name, null in nulls.items():
            personal |= (features[name] != null).reshape(len(table), -1).any(axis=1)
        users = Users(log.timelines(), features)
        return cls(job, table, log, users, truth, seen.lengths, personal, barred_items(job, log, usual))

    def __len__(self) -> int:
        return len(self.table)

    def asked(self, kind: Kind = None) -> int:
        """How many of them get such a list of their own, and chose something that it could hold."""
        return int((self.personal & (self._truth_of(kind).sizes > 0)).sum())

    def encoded(self, blend: Blend) -> "HeldOutUsers":
        """With their vectors, which scanned users have already."""
        return self if self.users.vectors else replace(self, users=blend.encoded(self.users))

    def queries(self, kind: Kind = None) -> Queries:
        """For users who have been encoded."""
        queries = Queries.of(self.job, self.log, self.users, self.personal, kind or _usual_novelty(self.job))
        return replace(queries, candidates=self.candidates.get(kind))

    def scanned(self, blend: Blend, kinds: Sequence[Kind], options: ListOptions) -> "HeldOutUsers":
        """With every signal's candidates for these kinds of list."""
        own, found = self.encoded(blend), {}
        for kind in kinds:
            limits = own.queries(kind).limits(options, blend.items)
            if limits.only is not None:
                limits = replace(limits, only=limits.only.last(_MOST_REPEATS))
            found[kind] = Candidates.joined([table for _, table in blend.candidates(own.users, limits)])
        return replace(own, candidates=found)

    def narrowed(self, blend: Blend) -> "HeldOutUsers":
        """With only the candidates that this blend's lists begin with, which take an eighth of the memory.

        A list of repeats is chosen from more than were scanned, and needs no search.
        """
        heads = {
            kind: own.best(blend.for_list(kind).weights, max(DEPTH, CANDIDATES))
            for kind, own in self.candidates.items()
            if kind != REPEATS
        }
        return replace(self, candidates=heads)

    def choices(self, kind: Kind = None) -> Choices:
        """What scanned users chose among their candidates."""
        return Choices.of(self.candidates[kind], self._gains(kind), self.asked(kind))

    def choosers(self) -> Users:
        """Those whom the rows of the usual list's `choices` stand for."""
        return self.users.take(np.flatnonzero(self._gains(None).any(axis=1)))

    def _gains(self, kind: Kind) -> np.ndarray:
        gains = self._truth_of(kind).gains(self.candidates[kind].item_nums, slice(0, len(self)))
        return gains * self.personal[:, None]

    def _truth_of(self, kind: Kind) -> Truth:
        return self.truth.by_novelty[kind] if kind else self.truth


def _usual_novelty(job: Job) -> Kind:
    return ListOptions(1).novelty(job.retrieval is not None and job.retrieval.include_seen)
