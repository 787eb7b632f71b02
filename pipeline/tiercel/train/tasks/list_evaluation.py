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
from tiercel.recommend.pipeline import CANDIDATES, ListMaker, ListOptions, Queries, Reranker, restrictions
from tiercel.search.exact import ExactSearch, pairs_of
from tiercel.search.faiss_index import IndexSearch, build_index
from tiercel.search.popular import PopularSearch
from tiercel.signals.baselines import Baselines, linked_items
from tiercel.signals.blend import Blend, Weights
from tiercel.signals.item_terms import ItemTerms
from tiercel.signals.learning import Choices
from tiercel.signals.linear import LinearSignal
from tiercel.store.processed import SEEN, SPLITS, TRUTH, USER_NUM
from tiercel.store.timelines import EVENT_ITEMS, LONGEST_TIMELINE, Timelines
from tiercel.train.data import TrainingData, user_tables
from tiercel.train.session import Session
from tiercel.train.tasks.candidate_rows import CandidateLists
from tiercel.train.tasks.retriever import Retriever
from tiercel.train.tasks.signal_fitting import SignalFitter

# Settings are chosen on this many validation users at most; reported figures cover all.
SAMPLE_USERS = 4_096


@dataclass(frozen=True)
class ListSettings:
    """What validation has settled about the lists."""

    terms: ItemTerms
    fallback: str = "popularity"  # the list that serves users of whom nothing is known
    weights: Weights | None = None  # the blend's
    rerank_weight: float = 0.0


class HeldOutUsers:
    """Some users as they stood before the split, and what they chose in it. `nulls` is one user's unknown features."""

    def __init__(self, table: pa.Table, include_seen: bool, nulls: Batch) -> None:
        self.table = table
        seen = table[SEEN].combine_chunks()
        self.barred = None if include_seen else pairs_of(seen)
        self.truth = Truth(table[TRUTH].combine_chunks(), seen, include_seen)
        self.timelines = Timelines.of(table).last(LONGEST_TIMELINE) if EVENT_ITEMS in table.column_names else None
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
        fitter: SignalFitter,
        split: str,
        include_seen: bool,
    ) -> None:
        self._session, self._data, self._retriever, self._fitter = session, data, retriever, fitter
        self._split, self._earlier_splits, self._include_seen = split, SPLITS.index(split), include_seen
        self._now = fitter.counts(self._earlier_splits)
        self._users = pq.read_metadata(data.view.queries(split)).num_rows
        self._user_id = data.schema.select_by_tag(Tags.USER_ID).first.name
        # An item that only this split or a later one names was not in the catalogue yet.
        known = data.view.known_items(split)
        self._options = ListOptions(DEPTH, allow=None if known is None else np.arange(known))

    def can_choose(self) -> bool:
        """Whether any sampled user chose something that a list could hold."""
        scored = sum(int((users.truth.sizes > 0).sum()) for users in self._sample)
        return sum(self._session.workers.gather(scored)) > 0

    def terms_measure(self) -> Callable[[ItemTerms], np.ndarray]:
        """For the towers as they are now: each user's mean of NDCG@10 and NDCG@50, which is steadier than either."""
        queries = [self._queries(users, blended=False) for users in self._sample]

        def measure(terms: ItemTerms) -> np.ndarray:
            maker = self._maker(ListSettings(terms), None)
            lists = [maker.lists(own, self._options)[0].item_nums for own in queries]
            return self._ndcg(lists, (K, DEPTH), lambda users: users.personal)

        return measure

    def signal_measure(self, lists_of: Callable[[Timelines, HeldOutUsers], np.ndarray]) -> float:
        """The same figure for one signal's own lists, as a mean over the users who have events."""
        lists = [lists_of(users.timelines, users) for users in self._sample if users.timelines is not None]
        return mean_of(self._ndcg(lists, (K, DEPTH), lambda users: users.activity > 0))

    def item_to_item_measure(self, signal: LinearSignal) -> float:
        """As `signal_measure`."""
        return self.signal_measure(lambda timelines, users: linked_items(signal, timelines, DEPTH, users.barred))

    def sequence_measure(self) -> float:
        """As `signal_measure`, for the sequence encoder as it is now."""
        sequence = self._fitter.sequence
        assert sequence is not None
        search, allowed = self._session.framework.search(sequence.item_vectors()), self._options.allow
        return self.signal_measure(
            lambda timelines, users: search.search(sequence.user_vectors(timelines), DEPTH, users.barred, allowed)[0]
        )

    def choices(self, terms: ItemTerms) -> Choices | None:
        """The sampled users' candidates from the towers and every signal, and what they chose. Only the leader's."""
        blend, parts = self._maker(ListSettings(terms, weights={}), None).blend, []
        for users in self._sample:
            queries = self._queries(users, blended=True)
            assert queries.histories is not None
            limits = restrictions(self._options, queries.barred, len(users.table), len(blend.item_vectors))
            for rows, pool in blend.pools(queries.vectors, queries.histories, *limits):
                parts.append(Choices(pool, users.truth.gains(pool.item_nums, rows) * users.personal[rows, None]))
                self._session.heartbeat.beat()
        parts = [part for own in self._session.workers.gather(parts) for part in own]
        return Choices.joined(parts) if self._session.workers.leads and parts else None

    def candidates(self, settings: ListSettings, most_users: int) -> CandidateLists | None:
        """What a ranker would be given to reorder, for the first so many users. Every worker gets them all."""
        maker, parts = self._maker(settings, None), []
        for users in self._first_users(min(self._users, most_users)):
            queries = self._queries(users, blended=bool(maker.blend.signals))
            (lists,) = maker.lists(queries, replace(self._options, k=CANDIDATES))
            nums = np.where(users.personal[:, None], lists.item_nums, -1)
            by_signal = maker.blend.parts(queries.vectors, queries.histories, nums)
            user_nums, are_chosen = users.table[USER_NUM].to_numpy(), users.truth.hits(nums)
            parts.append(CandidateLists(user_nums, self._features_of(users), nums, lists.scores, by_signal, are_chosen))
            self._session.heartbeat.beat()
        parts = [part for own in self._session.workers.gather(parts) for part in own]
        return CandidateLists.joined(parts) if parts else None

    def best_fallback(self, terms: ItemTerms) -> str:
        """The better list for users with no earlier events, or for all users if there are none such."""
        fallbacks = self._now.fallbacks(terms.half_life)

        def measure(name: str) -> tuple[float, float]:
            search = PopularSearch(fallbacks[name])
            lists = [self._popular(search, users) for users in self._sample]
            return mean_of(self._ndcg(lists, (K,), lambda users: users.activity == 0)), mean_of(self._ndcg(lists, (K,)))

        return max(fallbacks, key=measure)

    def measures(self, settings: ListSettings, reranker: Reranker | None, weights: Sequence[float]) -> list[float]:
        """NDCG@10 with each weight for the ranker."""
        maker = self._maker(settings, reranker)
        by_part = [self._lists(maker, users, weights) for users in self._sample]
        return [mean_of(self._ndcg([lists[n] for lists in by_part], (K,))) for n in range(len(weights))]

    def evaluate(
        self, settings: ListSettings, reranker: Reranker | None, weights: Sequence[float], with_index: bool
    ) -> list[dict[str, Any]]:
        """Every figure, over every user of the split, with each weight for the ranker."""
        title, workers = f"retrieval, evaluating on {self._split}", self._session.workers
        baselines = Baselines(self._now.baselines(), self._fitter.baselines(self._earlier_splits), self._include_seen)
        maker = self._maker(settings, reranker, with_index)
        depth, allowed = min(DEPTH, maker.items), self._options.allow
        self._session.heartbeat.enter(title)
        states = [RetrievalMetrics(self._now.baselines()["popularity"]) for _ in weights]
        with progress.step(title, len(workers.share(self._users)), "users") as advance:
            for users in self._first_users(self._users):
                others = baselines.lists(len(users.table), users.timelines, depth, users.barred, allowed)
                cold = self._data.encoder.unknown(self._user_id, users.table[self._user_id].to_numpy())
                for state, lists in zip(states, self._lists(maker, users, weights), strict=True):
                    state.add({MODEL: lists, **others}, users.truth, cold, users.activity)
                advance(len(users.table))
        return [merged(own).result() for own in zip(*workers.gather(states), strict=True)]

    def _maker(self, settings: ListSettings, reranker: Reranker | None, with_index: bool = False) -> ListMaker:
        items = self._retriever.item_vectors(settings.terms, self._now)
        popular = PopularSearch(self._now.fallbacks(settings.terms.half_life)[settings.fallback])
        exact = self._session.framework.search(items)
        search: ExactSearch | IndexSearch = exact
        if with_index:
            self._session.heartbeat.enter("retrieval, building the index", patient=True)
            search = IndexSearch.load(
                *build_index(items, self._retriever.every_users_vector(), self._session.seed), exact
            )
        blend = Blend(search, items)
        if settings.weights is not None:
            blend = Blend(search, items, self._fitter.signals(self._earlier_splits), settings.weights)
        return ListMaker(blend, popular, reranker)

    def _lists(self, maker: ListMaker, users: HeldOutUsers, weights: Sequence[float]) -> list[np.ndarray]:
        queries = self._queries(users, blended=bool(maker.blend.signals))
        if maker.reranker and any(weights):
            queries = replace(queries, features=self._features_of(users))
        return [lists.item_nums for lists in maker.lists(queries, self._options, weights)]

    def _features_of(self, users: HeldOutUsers) -> Batch:
        return to_batch(users.table.select(self._data.schema.select_by_tag(Tags.USER).column_names))

    def _popular(self, search: PopularSearch, users: HeldOutUsers) -> np.ndarray:
        depth = min(DEPTH, len(self._retriever.counts))
        return search.search(len(users.table), depth, users.barred, self._options.allow)[0]

    def _queries(self, users: HeldOutUsers, blended: bool) -> Queries:
        histories = self._fitter.histories(users.timelines) if blended and users.timelines is not None else None
        return Queries(self._retriever.user_vectors(users.table), users.personal, [users.barred], histories=histories)

    @cached_property
    def _sample(self) -> list[HeldOutUsers]:
        return list(self._first_users(min(self._users, SAMPLE_USERS)))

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
