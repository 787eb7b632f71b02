"""Judges lists on a split, as the bundle would have made them just before it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from merlin.schema import Tags

from tiercel.bundle.attributes import Attributes
from tiercel.encoding.list_columns import as_lists
from tiercel.evaluate.ranking_metrics import merged
from tiercel.evaluate.retrieval_metrics import DEPTH, LEAST_USERS, MODEL, K, RetrievalMetrics
from tiercel.features.popularity import Counts
from tiercel.job.schema import Job
from tiercel.loader.arrays import to_batch
from tiercel.ranking.blend import Blend
from tiercel.ranking.candidates import Choices
from tiercel.ranking.reranker import CANDIDATES, head_table
from tiercel.recommend.pipeline import ListMaker, ListOptions, Lists, Queries
from tiercel.search.exact import pairs_of
from tiercel.search.limits import best_of
from tiercel.search.popular import PopularSearch
from tiercel.signals.baselines import Baselines, own_lists
from tiercel.signals.interface import Signal, users_for_all_cores
from tiercel.signals.towers import Towers
from tiercel.store.processed import ID, TRUTH, USER_NUM
from tiercel.train.data import TrainingData, user_tables
from tiercel.train.session import Session
from tiercel.train.tasks.candidate_rows import CandidateLists
from tiercel.train.tasks.held_out_users import HeldOutUsers, Kind

# Settings are chosen on so many validation users at most. Where a test follows, its figures are theirs too.
SAMPLE_USERS = 4_096
# The last split is judged on enough users for a 95% interval of this share of NDCG either way, within these bounds.
MARGIN, FEWEST_JUDGED_USERS, JUDGED_USERS = 0.05, 8_192, 16_384
Scan = Sequence[HeldOutUsers]  # a worker's sampled users, with their candidates
Tables = Mapping[Kind, Choices | None]  # which only the leader has


def users_to_judge(validation: Mapping[str, Any]) -> int:
    """For the test, from validation's figures. Were it to stop once its own looked good, they would be flattered."""
    if not (figure := validation.get(f"ndcg@{K}")):
        return JUDGED_USERS
    low, high = validation["intervals"][f"ndcg@{K}"]
    drawn = validation["users"] + validation["users_with_nothing_new"]
    return int(np.clip(drawn * ((high - low) / 2 / (MARGIN * figure)) ** 2, FEWEST_JUDGED_USERS, JUDGED_USERS))


class ListEvaluator:
    """Measures one split. Every worker takes its share of the users, and all get the same figures."""

    def __init__(self, session: Session, data: TrainingData, job: Job, split: str) -> None:
        self._session, self._data, self._job, self.split = session, data, job, split
        self._users = pq.read_metadata(data.view.queries(split)).num_rows
        self._sampled = min(self._users, SAMPLE_USERS)
        self._user_id = data.schema.select_by_tag(Tags.USER_ID).first.name
        self._features = data.schema.select_by_tag(Tags.USER)
        self._nulls = data.nulls(self._features.excluding_by_tag(Tags.USER_ID).column_names)
        # An item that only this split or a later one names was not in the catalogue yet.
        known = data.view.known_items(split)
        self._options = ListOptions(DEPTH, allow=None if known in (None, data.items) else np.arange(known or 0))

    def can_choose(self) -> bool:
        """Whether enough sampled users chose something that a list could hold."""
        return sum(self._session.workers.gather(sum(users.asked() for users in self._sample))) >= LEAST_USERS

    def alone(self, signal: Signal) -> float:
        """The figure of a signal that makes the lists alone: the mean of NDCG@10 and NDCG@50, which is steadier."""
        sample = self._counted(self._sample)
        lists = [own_lists(signal, own.users, DEPTH, own.barred, self._options.allow) for own in sample]
        return self._ndcg(lists, (K, DEPTH), lambda users: users.personal)

    def towers_alone(self, towers: Towers, priors: Sequence[np.ndarray]) -> float:
        """The same with the best of some `priors` [items]. One scan serves them all, so the towers' own comes first."""
        found = [
            towers.search.search(towers.encode(own.users), 3 * DEPTH, own.barred, self._options.allow)
            for own in self._counted(self._sample)
        ]

        def figure(change: np.ndarray) -> float:
            lists = [best_of(nums, scores + change[nums], DEPTH)[0] for nums, scores in found]
            return self._ndcg(lists, (K, DEPTH), lambda users: users.personal)

        return max(figure(prior - priors[0]) for prior in priors)

    def popular_figures(self, scores: np.ndarray) -> tuple[float, float]:
        """NDCG@10 of one list for all: among the users with no earlier events, and among all."""
        search = PopularSearch(scores)
        lists = [search.search(len(own), K, own.barred, self._options.allow)[0] for own in self._sample]
        return self._ndcg(lists, (K,), lambda users: users.activity == 0), self._ndcg(lists, (K,), lambda _: True)

    def scan(self, blend: Blend, kinds: Sequence[Kind] = (None,)) -> Iterator[HeldOutUsers]:
        """This worker's sampled users, with their candidates. Those serve the blend, the ranker and the figures."""
        self._session.heartbeat.enter(f"retrieval, finding candidates on {self.split}", patient=True)
        return (users.scanned(blend, kinds, self._options) for users in self._counted(self._sample))

    def tables(self, scan: Scan, kinds: Sequence[Kind]) -> Tables:
        """What every worker's scanned users chose."""
        return {kind: self.leaders([users.choices(kind) for users in scan]) for kind in kinds}

    def leaders(self, parts: list[Choices]) -> Choices | None:
        """Every worker's parts as one table, which only the leader gets."""
        parts = [part for own in self._session.workers.gather(parts) for part in own]
        return Choices.joined(parts) if self._session.workers.leads and parts else None

    def head_choices(self, maker: ListMaker, scan: Scan | None) -> Choices | None:
        """The leader's table of the heads of the sampled users' lists, with the ranker's bonuses."""
        parts = []
        self._session.heartbeat.enter(f"retrieval, reranking on {self.split}")
        for users in self._counted(scan or self._sample):
            queries, heads = self._heads(maker, users)
            table = head_table(heads.item_nums, heads.scores, maker.bonuses(queries.users, heads.item_nums))
            parts.append(Choices.of(table, users.truth.gains(heads.item_nums, slice(0, len(users))), users.asked()))
        return self.leaders(parts)

    def candidates(self, maker: ListMaker, most_users: int) -> CandidateLists | None:
        """What a ranker would be given to reorder, for the first so many users. Every worker gets them all."""
        parts = []
        for users in self._first_users(min(self._users, most_users), None):
            queries, heads = self._heads(maker, users)
            nums, features = heads.item_nums, dict(queries.users.features)
            by_signal, are_chosen = maker.blend.parts(queries.users, nums), users.truth.hits(nums)
            parts.append(
                CandidateLists(users.table[USER_NUM].to_numpy(), features, nums, heads.scores, by_signal, are_chosen)
            )
        parts = [part for own in self._session.workers.gather(parts) for part in own]
        return CandidateLists.joined(parts) if parts else None

    def evaluate(
        self,
        maker: ListMaker,
        rerank_weights: Sequence[float],
        baselines: Baselines,
        counts: Counts,
        most_users: int,
        scan: Scan | None,
    ) -> list[dict[str, Any]]:
        """Every figure, with each weight for the ranker."""
        title, workers, options = f"retrieval, evaluating on {self.split}", self._session.workers, self._options
        if (available := self._available()) is not None:
            allowed = np.flatnonzero(available)
            options = replace(
                options, allow=allowed if options.allow is None else allowed[allowed < len(options.allow)]
            )

        def systems(queries: Queries, k: int) -> list[dict[str, np.ndarray]]:
            others = baselines.lists(queries.users.timelines, min(k, maker.items), queries.limits(options, maker.items))
            ours = maker.lists(queries, replace(options, k=k), rerank_weights)
            return [{MODEL: lists.item_nums, **others} for lists in ours]

        self._session.heartbeat.enter(title)
        states = [RetrievalMetrics(counts.events) for _ in rerank_weights]
        count = min(self._users, most_users)
        for users in self._first_users(count, scan):
            if not len(table := users.table if available is None else _with_truth_among(users.table, available)):
                continue
            # With some items withdrawn, a scan's candidates do not hold.
            users = (users if available is None else self._held_out(table)).encoded(maker.blend)
            cold = self._data.encoder.unknown(self._user_id, users.users.features[self._user_id])
            for state, lists in zip(states, systems(users.queries(), DEPTH), strict=True):
                state.add(lists, users.truth, cold, users.activity)
            for novelty, truth in users.truth.by_novelty.items():
                if truth.sizes.any():
                    queries = users.queries(novelty).take(np.flatnonzero(truth.sizes))
                    for state, lists in zip(states, systems(queries, K), strict=True):
                        state.add_alone(novelty, lists, truth)
        sampled = {"sampled_from": self._users} if count < self._users else {}
        return [merged(own).result() | sampled for own in zip(*workers.gather(states), strict=True)]

    def _available(self) -> np.ndarray | None:
        """The items that the bundle may list. Attributes that come from events are held-out ones', and are not used."""
        items, path = self._job.items, self._data.view.attributes
        return (
            Attributes(pq.read_table(path), self._data.items, items).available
            if items and items.has_table and path.exists()
            else None
        )

    def _heads(self, maker: ListMaker, users: HeldOutUsers) -> tuple[Queries, Lists]:
        """Users who get popular items have none."""
        queries = users.encoded(maker.blend).queries()
        (lists,) = maker.lists(queries, replace(self._options, k=CANDIDATES))
        self._session.heartbeat.beat()
        return queries, replace(lists, item_nums=np.where(users.personal[:, None], lists.item_nums, -1))

    @cached_property
    def _sample(self) -> list[HeldOutUsers]:
        return list(self._read(self._session.workers.share(self._sampled)))

    def _counted(self, parts: Sequence[HeldOutUsers]) -> Iterator[HeldOutUsers]:
        return self._session.counted(parts, sum(map(len, parts)), "users")

    def _first_users(self, count: int, scan: Scan | None) -> Iterator[HeldOutUsers]:
        """This worker's share of the first so many users, who are in a random order and begin with a scan's."""
        first, scan = (0, []) if scan is None else (self._sampled, scan)
        share = self._session.workers.share(count - first)
        others = self._read(range(first + share.start, first + share.stop))
        return self._session.counted(chain(scan, others), sum(map(len, scan)) + len(share), "users")

    def _read(self, rows: range) -> Iterator[HeldOutUsers]:
        return map(self._held_out, user_tables(self._data.view.queries(self.split), rows, users_for_all_cores()))

    def _held_out(self, table: pa.Table) -> HeldOutUsers:
        own = to_batch(table.select(self._features.column_names)) | self._data.entity_keys(Tags.USER_ID, table[ID])
        return HeldOutUsers.of(table, self._job, own, self._nulls, self._data.asks_for_next_items)

    def _ndcg(self, lists: list[np.ndarray], cutoffs: tuple[int, ...], among: Callable[[HeldOutUsers], Any]) -> float:
        """The mean over the cutoffs, and over those of every worker's sampled users that `among` picks."""
        values = [np.zeros(0)]
        for users, nums in zip(self._sample, lists, strict=True):
            scored, hits = (users.truth.sizes > 0) & among(users), users.truth.hits(nums)
            values.append(np.mean([users.truth.ndcg(hits, k)[scored] for k in cutoffs], axis=0))
        self._session.heartbeat.beat()
        everyones = np.concatenate(self._session.workers.gather(np.concatenate(values)))
        return float(everyones.sum() / max(len(everyones), 1))


def _with_truth_among(users: pa.Table, available: np.ndarray) -> pa.Table:
    """No list can find a withdrawn item, so it is not asked for, nor is a user who chose nothing else."""
    rows, nums = pairs_of(users[TRUTH])
    lengths = np.bincount(rows[available[nums]], minlength=len(users))
    truth = as_lists(nums[available[nums]], lengths)
    return users.set_column(users.column_names.index(TRUTH), TRUTH, truth).filter(pa.array(lengths > 0))
