"""Judges a retriever's lists on a split, as the bundle would have made them just before it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from merlin.schema import Tags

from tiercel import progress
from tiercel.evaluate.ranking_metrics import merged
from tiercel.evaluate.retrieval_metrics import DEPTH, MODEL, K, RetrievalMetrics, Truth
from tiercel.loader.arrays import Batch, to_batch
from tiercel.recommend.pipeline import ListMaker, ListOptions, Queries, Reranker
from tiercel.search.exact import pairs_of
from tiercel.search.faiss_index import IndexSearch, build_index
from tiercel.search.popular import PopularSearch
from tiercel.signals.blend import Blend
from tiercel.signals.popularity import Popularity
from tiercel.store.processed import SEEN, SPLITS, TRUTH
from tiercel.train.data import TrainingData, user_tables
from tiercel.train.session import Session
from tiercel.train.tasks.retriever import Retriever

# Settings are chosen on this many validation users at most; reported figures cover all.
SAMPLE_USERS = 4_096


@dataclass(frozen=True)
class ListSettings:
    """What validation has settled about the lists."""

    blend: Blend
    fallback: str = "popularity"  # the list that serves users of whom nothing is known
    rerank_weight: float = 0.0


class HeldOutUsers:
    """Some users as they stood before the split, and what they chose in it. `nulls` is one user's unknown features."""

    def __init__(self, table: pa.Table, include_seen: bool, nulls: Batch) -> None:
        self.table = table
        seen = table[SEEN].combine_chunks()
        self.barred = None if include_seen else pairs_of(seen)
        self.truth = Truth(table[TRUTH].combine_chunks(), None if include_seen else seen)
        self.activity = seen.value_lengths().to_numpy()
        self.personal = self.activity > 0
        for name, values in to_batch(table.select(list(nulls))).items():
            self.personal |= (values != nulls[name]).reshape(len(table), -1).any(axis=1)


class ListEvaluator:
    """Measures one split. Every worker takes its share of the users, and all get the same figures."""

    def __init__(
        self,
        session: Session,
        data: TrainingData,
        retriever: Retriever,
        split: str,
        include_seen: bool,
        sample: int = SAMPLE_USERS,
    ) -> None:
        self._session, self._data, self._retriever, self._split = session, data, retriever, split
        self._include_seen, self._sample_size = include_seen, sample
        self._now = Popularity(data.view.popularity, len(retriever.counts), SPLITS.index(split), include_seen)
        self._users = pq.read_metadata(data.view.queries(split)).num_rows
        self._user_id = data.schema.select_by_tag(Tags.USER_ID).first.name
        # An item that only this split or a later one names was not in the catalogue yet.
        known = data.view.known_items(split)
        self._options = ListOptions(DEPTH, allow=None if known is None else np.arange(known))
        self._baselines = {name: PopularSearch(scores) for name, scores in self._now.baselines().items()}

    def can_choose(self) -> bool:
        """Whether any sampled user chose something that a list could hold."""
        scored = sum(int((users.truth.sizes > 0).sum()) for users in self._sample)
        return sum(self._session.workers.gather(scored)) > 0

    def blend_measure(self) -> Callable[[Blend], np.ndarray]:
        """For the weights as they are now: each user's mean of NDCG@10 and NDCG@50, which is steadier than either."""
        queries: dict[bool, list[Queries]] = {}

        def measure(blend: Blend) -> np.ndarray:
            if (linear := bool(blend.item_item)) not in queries:
                queries[linear] = [self._queries(users, blend) for users in self._sample]
            maker = self._maker(ListSettings(blend), None)
            lists = [maker.lists(own, self._options)[0].item_nums for own in queries[linear]]
            return self._ndcg(lists, (K, DEPTH), lambda users: users.personal)

        return measure

    def best_fallback(self, blend: Blend) -> str:
        """The better list for users with no earlier events, or for all users if there are none such."""
        fallbacks = self._now.fallbacks(blend.half_life)

        def measure(name: str) -> tuple[float, float]:
            search = PopularSearch(fallbacks[name])
            lists = [self._popular(search, users) for users in self._sample]
            return mean_of(self._ndcg(lists, (K,), lambda users: users.activity == 0)), mean_of(self._ndcg(lists, (K,)))

        return max(fallbacks, key=measure)

    def rerank_measures(self, settings: ListSettings, reranker: Reranker, weights: Sequence[float]) -> list[float]:
        """NDCG@10 with each weight for the ranker."""
        maker = self._maker(settings, reranker)
        by_part = [self._lists(maker, users, settings.blend, weights) for users in self._sample]
        return [mean_of(self._ndcg([lists[n] for lists in by_part], (K,))) for n in range(len(weights))]

    def evaluate(
        self, settings: ListSettings, reranker: Reranker | None, weights: Sequence[float], with_index: bool
    ) -> list[dict[str, Any]]:
        """Every figure, over every user of the split, with each weight for the ranker."""
        title, workers = f"retrieval, evaluating on {self._split}", self._session.workers
        self._session.heartbeat.enter(title, patient=with_index)
        maker = self._maker(settings, reranker, with_index)
        states = [RetrievalMetrics(self._now.baselines()["popularity"]) for _ in weights]
        with progress.step(title, len(workers.share(self._users)), "users") as advance:
            for users in self._first_users(self._users):
                others = {name: self._popular(search, users) for name, search in self._baselines.items()}
                cold = self._data.encoder.unknown(self._user_id, users.table[self._user_id].to_numpy())
                for state, lists in zip(states, self._lists(maker, users, settings.blend, weights), strict=True):
                    state.add({MODEL: lists, **others}, users.truth, cold, users.activity)
                advance(len(users.table))
        return [merged(own).result() for own in zip(*workers.gather(states), strict=True)]

    def _maker(self, settings: ListSettings, reranker: Reranker | None, with_index: bool = False) -> ListMaker:
        items = self._retriever.item_vectors(settings.blend, self._now)
        popular = self._baselines.get(settings.fallback)
        popular = popular or PopularSearch(self._now.fallbacks(settings.blend.half_life)[settings.fallback])
        exact = self._session.framework.search(items)
        maker = ListMaker(len(items), exact, popular, reranker)
        if not with_index:
            return maker
        index = build_index(items, self._retriever.every_users_vector(settings.blend), self._session.seed)
        return replace(maker, personal=IndexSearch.load(*index, exact))

    def _lists(self, maker: ListMaker, users: HeldOutUsers, blend: Blend, weights: Sequence[float]) -> list[np.ndarray]:
        queries = self._queries(users, blend)
        if maker.reranker and any(weights):
            names = self._data.schema.select_by_tag(Tags.USER).column_names
            queries = replace(queries, features=to_batch(users.table.select(names)))
        return [lists.item_nums for lists in maker.lists(queries, self._options, weights)]

    def _popular(self, search: PopularSearch, users: HeldOutUsers) -> np.ndarray:
        depth = min(DEPTH, len(self._retriever.counts))
        return search.search(len(users.table), depth, users.barred, self._options.allow)[0]

    def _queries(self, users: HeldOutUsers, blend: Blend) -> Queries:
        return Queries(self._retriever.user_vectors(users.table, blend), users.personal, [users.barred])

    @cached_property
    def _sample(self) -> list[HeldOutUsers]:
        return list(self._first_users(min(self._users, self._sample_size)))

    def _first_users(self, count: int) -> Iterator[HeldOutUsers]:
        """This worker's share of the first so many users, who are in a random order."""
        nulls = self._data.nulls(self._retriever.problem.user_features.excluding_by_tag(Tags.USER_ID).column_names)
        for table in user_tables(self._data.view.queries(self._split), self._session.workers.share(count)):
            yield HeldOutUsers(table, self._include_seen, nulls)

    def _ndcg(
        self, lists: list[np.ndarray], cutoffs: tuple[int, ...], among: Callable[[HeldOutUsers], Any] = lambda _: True
    ) -> np.ndarray:
        """The mean over the cutoffs, for each of every worker's sampled users that `among` picks."""
        values = [np.zeros(0)]
        for users, nums in zip(self._sample, lists, strict=True):
            scored, hits = (users.truth.sizes > 0) & among(users), users.truth.hits(nums)
            values.append(np.mean([users.truth.ndcg(hits, k)[scored] for k in cutoffs], axis=0))
        self._session.heartbeat.beat()
        return np.concatenate(self._session.workers.gather(np.concatenate(values)))


def mean_of(values: np.ndarray) -> float:
    """The mean, or 0 of nothing."""
    return float(values.sum() / max(len(values), 1))
