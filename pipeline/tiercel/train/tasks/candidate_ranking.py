"""A ranker for a log without a label. It learns which of the retrieved candidates were chosen.

Only held-out events can teach that: retrieval has seen the others, so its scores for them are too good. Two thirds of
the validation users train the ranker, and the rest stop it, calibrate it and decide whether it reorders the lists.
"""

import hashlib
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel import progress
from tiercel.bundle import layout
from tiercel.bundle.candidate_ranking import CHOSEN, SIGNAL_SCORES, CandidateRanking
from tiercel.encoding.list_columns import as_column
from tiercel.encoding.recoding import recoded
from tiercel.evaluate.retrieval_metrics import K
from tiercel.frameworks.interface import Learner
from tiercel.job.schema import Label, Ranking
from tiercel.loader.arrays import Batch
from tiercel.models.columns import vocabulary_of, vocabulary_sizes
from tiercel.recommend.pipeline import Reranker
from tiercel.store.manifest import make_key
from tiercel.store.processed import ITEM_NUM, Processed, part_name
from tiercel.tabular.columns import take
from tiercel.tabular.context_lifts import CONTEXT_LIFTS, ContextLifts, Pair, count_pairs, countable_pairs
from tiercel.train.data import TrainingData
from tiercel.train.session import Session
from tiercel.train.tasks.candidate_rows import CandidateLists, ListedEvents
from tiercel.train.tasks.ranking import LabelModel, RankingTask

MOST_USERS = 20_000
LEAST_EVENTS = 20  # to train on, and to judge by
MOST_JUDGED_EVENTS = 4_000
WEIGHTS = (0.25, 0.5, 1.0, 2.0, 4.0)


class CandidateRanker:
    """Call `train` first, and go on only if it returns results. `lists_before` makes a held-out split's lists."""

    record: CandidateRanking
    _model: LabelModel
    _task: RankingTask
    _lifts: ContextLifts

    def __init__(
        self,
        session: Session,
        data: TrainingData,
        section: Ranking,
        lists_before: Callable[[str, int], CandidateLists | None],
    ) -> None:
        self._session, self._data, self._section, self._lists_before = session, data, section, lists_before
        self._context = data.schema.select_by_tag(Tags.CONTEXT).column_names
        self._folder = tempfile.TemporaryDirectory(prefix="tiercel-candidates-")  # Each worker writes its own copy.
        self._rows: dict[str, Batch] = {}
        self._judged: dict[str, ListedEvents] = {}

    @property
    def learner(self) -> Learner:
        """The network as last trained."""
        return self._task.learner

    def train(self) -> dict[str, Any] | None:
        """How the learning went, or None if there was too little to learn from."""
        progress.say("ranking: retrieving candidates for the validation users")
        events = self._events("valid") if self._data.has("valid") else None
        judges = np.zeros(0, bool) if events is None else events.rows % 3 == 0
        if events is None or min(judges.sum(), (~judges).sum()) < LEAST_EVENTS:
            self._session.warn(
                f"No ranker was trained: without a label it learns from validation events whose item was retrieved, "
                f"and there are only {len(judges):,}. Raise `split.valid`, or remove `ranking`."
            )
            return None
        parts = events.lists.parts[events.lists.item_nums >= 0].astype(np.float64)
        self.record = CandidateRanking(parts.mean(axis=0).tolist(), np.maximum(parts.std(axis=0), 1e-3).tolist())
        self._lifts = self._counted(self._data)
        self._add("train", events.where(~judges))
        self._add("valid", events.where(judges))
        session = replace(self._session, data_key=make_key(self._session.data_key, _digest(self._rows["train"])))
        data = self._written(self._data, self._rows, "first")
        self._task = RankingTask(session, data, self._section)
        results = self._task.train()
        self._model = LabelModel(session, data, self._task)
        return results | self._model.fit(self._section.calibrate) | {"learns_from": "candidates"}

    def choose_reranking(self, is_forced: bool) -> dict[str, Any]:
        """`retrieval.rerank` of metrics.json: the ranker's weight, and under `with_context` that in a given context."""
        results = self._choose(is_forced, with_context=False)
        if self._context:
            results["with_context"] = self._choose(is_forced, with_context=True)
        self.record = replace(self.record, context_weight=results.get("with_context", results)["weight"])
        return results

    def reranker(self) -> Reranker:
        """Scores candidates in no particular context."""
        model, lifts = self._model.reranker(), self._lifts
        return replace(model, predict=lambda rows: model.predict(lifts.added_to(rows)), of_candidates=self.record)

    def evaluate(self, split: str) -> dict[str, Any] | None:
        """The figures on the split's labelled rows, if it has any."""
        if split not in self._rows:
            if not (events := self._events(split)):
                return None
            self._add(split, events)
            self._written(self._data, {split: self._rows[split]}, "first")
        return self._model.evaluate(split)

    def figures_in_context(self, split: str, weight: float) -> dict[str, float]:
        """NDCG@10 of an evaluated split's listed events, each in its own context, with the ranker and without."""
        if split not in self._judged:
            return {}
        without, reranked = self._gains(self._judged[split], (0.0, weight), with_context=True).mean(axis=1).tolist()
        return {f"{split}_without": without, f"{split}_with": reranked}

    def refit(self, data: TrainingData) -> None:
        """Train afresh on all the labelled rows, in the codes of `data`. They keep the lifts counted without them."""
        self._lifts = self._counted(data, self._lifts.pairs)
        rows = {name: np.concatenate([own[name] for own in self._rows.values()]) for name in self._rows["train"]}
        data = self._written(data, {"train": recoded(rows, self._data.encoder, data.encoder)}, "refit")
        self._task.refit(data)
        self._model.refit(data)

    def export(self, bundle: Path) -> None:
        """Save all that the bundle scores with, but for `record`."""
        self._model.export(bundle)
        self._lifts.save(bundle / layout.RANKER_MODEL)

    def _counted(self, data: TrainingData, pairs: list[Pair] | None = None) -> ContextLifts:
        coded = data.schema.select_by_tag(Tags.CATEGORICAL)
        sizes = {column.name: vocabulary_sizes(coded)[vocabulary_of(column)] for column in coded}
        if pairs is None:
            context = {
                column.name: sizes[column.name] for column in coded.select_by_tag(Tags.CONTEXT) if not column.is_list
            }
            pairs = countable_pairs(
                context, {name: sizes[name] for name in coded.select_by_tag(Tags.ITEM).column_names}
            )
        names = list(dict.fromkeys(name for pair in pairs for name in pair))
        counts = self._session.workers.gather(count_pairs(pairs, sizes, data.scan("train", names) if pairs else ()))
        return ContextLifts.of_counts(pairs, (np.sum(own, axis=0) for own in zip(*counts, strict=True)))

    def _events(self, split: str) -> ListedEvents | None:
        self._session.heartbeat.enter(f"ranking, retrieving candidates on {split}")
        lists = self._lists_before(split, MOST_USERS)
        if lists is None:
            return None
        return ListedEvents.read(lists, self._data.view.split(split), self._context, self._session.seed)

    def _add(self, split: str, events: ListedEvents) -> None:
        no_context = self._data.nulls(self._context) if split == "train" else None
        rows = events.labelled_rows(self.record, no_context, self._session.seed)
        joined = self._lifts.added_to(rows | take(self._data.catalogue, rows[ITEM_NUM]))
        self._rows[split] = {name: values for name, values in joined.items() if name not in self._data.catalogue}
        self._judged[split] = events.where(slice(MOST_JUDGED_EVENTS))

    def _written(self, base: TrainingData, splits: dict[str, Batch], name: str) -> TrainingData:
        """These rows, joined with their items' features, as data with the encoder and the items of `base`."""
        view = _RowsElsewhere(base.view.root, Path(self._folder.name, name))
        for split, rows in splits.items():
            columns = rows | take(base.catalogue, rows[ITEM_NUM])
            view.split(split).mkdir(parents=True)
            table = pa.table({column: as_column(values) for column, values in columns.items()})
            pq.write_table(table, view.split(split) / part_name(0), row_group_size=16_384)
        tags, widths = [Tags.CONTEXT, Tags.EMBEDDING, Tags.LIST], {SIGNAL_SCORES: len(self.record.means)}
        widths |= {CONTEXT_LIFTS: len(self._lifts.pairs)} if self._lifts.pairs else {}
        added = [ColumnSchema(column, tags, dtype=np.float32, dims=(None, width)) for column, width in widths.items()]
        added.append(ColumnSchema(CHOSEN, [Tags.TARGET, Tags.BINARY_CLASSIFICATION], dtype=np.float32))
        return TrainingData(self._session, view, [Label(column=CHOSEN)], base.schema + Schema(added))

    def _choose(self, is_forced: bool, with_context: bool) -> dict[str, Any]:
        """A gain within one standard error is no win, since the best of several weights is taken."""
        without, *others = self._gains(self._judged["valid"], (0.0, *WEIGHTS), with_context)
        best = int(np.argmax([gains.mean() for gains in others]))
        lead = others[best] - without
        wins = lead.mean() > lead.std() / np.sqrt(len(lead))
        weight = WEIGHTS[best] if is_forced or wins else 0.0
        figures = {"valid_without": float(without.mean()), "valid_with": float(others[best].mean())}
        return {"weight": weight, "best_weight": WEIGHTS[best], **figures}

    def _gains(self, events: ListedEvents, weights: tuple[float, ...], with_context: bool) -> np.ndarray:
        """[weights, events]: NDCG@10, where only the event's own item counts."""
        lists, rows = events.lists, events.rows
        users = take(lists.features, rows) | (events.context if with_context else {})
        bonuses = self.reranker().bonuses(users, lists.item_nums[rows], lists.parts[rows])
        scores = lists.scores[rows] + np.array(weights)[:, None, None] * bonuses
        ranks = (scores > scores[:, np.arange(len(rows)), events.places, None]).sum(axis=2)
        return (ranks < K) / np.log2(ranks + 2)


class _RowsElsewhere(Processed):
    def __init__(self, root: Path, rows: Path) -> None:
        super().__init__(root)
        self._rows = rows

    def split(self, name: str) -> Path:
        return self._rows / name


def _digest(rows: Batch) -> str:
    """Checkpoints go by it, as the rows change with retrieval's settings."""
    return hashlib.sha256(rows[ITEM_NUM].tobytes() + rows[SIGNAL_SCORES].round(2).tobytes()).hexdigest()
