"""Judges a retriever's lists on a split, against the whole catalogue, as the bundle would have made them before it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from merlin.schema import Tags

from tiercel import progress
from tiercel.evaluate.ranking_metrics import merged
from tiercel.evaluate.retrieval_metrics import DEPTH, MODEL, K, RetrievalMetrics, Truth
from tiercel.loader.arrays import to_batch
from tiercel.recommend.reranking import CANDIDATES, rerank
from tiercel.search.exact import top_k
from tiercel.signals.blend import Blend
from tiercel.signals.popularity import Popularity
from tiercel.store.processed import SEEN, SPLITS, TRUTH
from tiercel.train.data import TrainingData, user_tables
from tiercel.train.session import Session
from tiercel.train.tasks.ranking import LabelModel
from tiercel.train.tasks.retriever import Retriever

# Settings are chosen on this many validation users at most; reported figures cover all.
SAMPLE_USERS = 4_096


@dataclass(frozen=True)
class Choices:
    """What validation has settled about the lists."""

    blend: Blend
    fallback: str = "popularity"  # the list that serves users of whom nothing is known
    rerank_weight: float = 0.0


class Audience:
    """Some users as they stood before the split, and what they chose in it."""

    def __init__(self, table: pa.Table, include_seen: bool, has_features: bool) -> None:
        self.table = table
        seen = table[SEEN].combine_chunks()
        self.excluded = None if include_seen else seen
        self.truth = Truth(table[TRUTH].combine_chunks(), self.excluded)
        self.activity = seen.value_lengths().to_numpy()
        self.personal = (self.activity > 0) | has_features

    def popular(self, scores: np.ndarray) -> np.ndarray:
        """Only the best items, and as many more as a user has seen, can be in a list."""
        shortlist = np.sort(np.argsort(-scores, kind="stable")[: DEPTH + self.activity.max()])
        return top_k(np.ones((len(self.table), 1)), scores[:, None], DEPTH, self.excluded, shortlist)[0]


class Judge:
    def __init__(
        self, session: Session, data: TrainingData, retriever: Retriever, split: str, sample: int = SAMPLE_USERS
    ) -> None:
        assert session.job.retrieval is not None
        self._session, self._data, self._retriever, self._split = session, data, retriever, split
        self._include_seen = session.job.retrieval.include_seen
        self.now = Popularity(data.view.popularity, len(retriever.counts), SPLITS.index(split), self._include_seen)
        self._users = pq.read_metadata(data.view.queries(split)).num_rows
        self._user_id = data.schema.select_by_tag(Tags.USER_ID).first.name
        self._sample = list(self._audiences(min(self._users, sample)))
        scored = sum(int((audience.truth.sizes > 0).sum()) for audience in self._sample)
        self.can_choose = sum(session.workers.gather(scored)) > 0

    def blend_measure(self) -> Callable[[Blend], np.ndarray]:
        """For the weights as they are now: each user's mean of NDCG@10 and NDCG@50, which is steadier than either."""
        retriever, item_vectors = self._retriever, self._retriever.blender(self.now)
        vectors: dict[bool, list[np.ndarray]] = {}

        def measure(blend: Blend) -> np.ndarray:
            linear, items = bool(blend.item_item), item_vectors(blend)
            if linear not in vectors:
                vectors[linear] = [retriever.user_vectors(audience.table, linear) for audience in self._sample]
            lists = [top_k(v, items, DEPTH, a.excluded)[0] for v, a in zip(vectors[linear], self._sample, strict=True)]
            return self._ndcg(lists, (K, DEPTH), lambda audience: audience.personal)

        return measure

    def best_fallback(self, blend: Blend) -> str:
        """The better list for users with no earlier events, or for all users if there are none such."""
        fallbacks = self.now.fallbacks(blend.half_life)

        def measure(name: str) -> tuple[float, float]:
            lists = [audience.popular(fallbacks[name]) for audience in self._sample]
            return mean_of(self._ndcg(lists, (K,), lambda a: a.activity == 0)), mean_of(self._ndcg(lists, (K,)))

        return max(fallbacks, key=measure)

    def rerank_measures(self, choices: Choices, ranker: LabelModel, weights: list[float]) -> list[float]:
        """NDCG@10 with each weight for the ranker."""
        items = self._retriever.blender(self.now)(choices.blend)
        by_audience = [self._lists(audience, items, choices, ranker, weights) for audience in self._sample]
        return [mean_of(self._ndcg([lists[n] for lists in by_audience], (K,))) for n in range(len(weights))]

    def evaluate(self, choices: Choices, ranker: LabelModel | None, weights: list[float]) -> list[dict[str, Any]]:
        """Every figure, over every user of the split, with each weight for the ranker."""
        title, workers = f"retrieval, evaluating on {self._split}", self._session.workers
        self._session.heartbeat.enter(title)
        items = self._retriever.blender(self.now)(choices.blend)
        baselines = self.now.baselines()
        states = [RetrievalMetrics(baselines["popularity"]) for _ in weights]
        with progress.step(title, len(workers.share(self._users)), "users") as advance:
            for audience in self._audiences(self._users):
                others = {name: audience.popular(scores) for name, scores in baselines.items()}
                cold = self._data.encoder.unknown(self._user_id, audience.table[self._user_id].to_numpy())
                for state, lists in zip(states, self._lists(audience, items, choices, ranker, weights), strict=True):
                    state.add({MODEL: lists, **others}, audience.truth, cold, audience.activity)
                advance(len(audience.table))
        return [merged(own).result() for own in zip(*workers.gather(states), strict=True)]

    def _lists(
        self, audience: Audience, items: np.ndarray, choices: Choices, ranker: LabelModel | None, weights: list[float]
    ) -> list[np.ndarray]:
        queries = self._retriever.user_vectors(audience.table, bool(choices.blend.item_item))
        nums, scores = top_k(queries, items, max(DEPTH, CANDIDATES), audience.excluded)
        lists = [nums] * len(weights)
        if ranker and any(weights):
            predicted = self._ranker_scores(ranker, audience.table, nums)
            lists = [rerank(nums, scores, predicted, weight, ranker.targets[0].kind)[0] for weight in weights]
        fallback = audience.popular(self.now.fallbacks(choices.blend.half_life)[choices.fallback])
        self._session.heartbeat.beat()
        return [np.where(audience.personal[:, None], own[:, :DEPTH], fallback) for own in lists]

    def _ranker_scores(self, ranker: LabelModel, users: pa.Table, nums: np.ndarray) -> np.ndarray:
        """No event has happened yet, so the features of events are null."""
        user_features = to_batch(users.select(ranker.learner.features.select_by_tag(Tags.USER).column_names))
        rows = {name: values.repeat(nums.shape[1], axis=0) for name, values in user_features.items()}
        rows |= {name: values[nums.ravel()] for name, values in self._data.catalogue.items()}
        context = {name: pa.nulls(1) for name in ranker.learner.features.column_names if name not in rows}
        rows |= {name: v.repeat(nums.size, axis=0) for name, v in self._data.encoder.encode(pa.table(context)).items()}
        return ranker.predict(rows)[ranker.targets[0].name].reshape(nums.shape)

    def _audiences(self, users: int) -> Iterator[Audience]:
        """This worker's share of the first so many users, who are in a random order."""
        features = self._retriever.learner.user_features.excluding_by_tag(Tags.USER_ID)
        has_features = len(features) > self._retriever.has_history
        for table in user_tables(self._data.view.queries(self._split), self._session.workers.share(users)):
            yield Audience(table, self._include_seen, has_features)

    def _ndcg(
        self, lists: list[np.ndarray], cutoffs: tuple[int, ...], among: Callable[[Audience], Any] = lambda _: True
    ) -> np.ndarray:
        """Of every worker's users."""
        values = [np.zeros(0)]
        for audience, nums in zip(self._sample, lists, strict=True):
            scored, hits = (audience.truth.sizes > 0) & among(audience), audience.truth.hits(nums)
            values.append(np.mean([audience.truth.ndcg(hits, k)[scored] for k in cutoffs], axis=0))
        self._session.heartbeat.beat()
        return np.concatenate(self._session.workers.gather(np.concatenate(values)))


def mean_of(values: np.ndarray) -> float:
    return float(values.sum() / max(len(values), 1))
