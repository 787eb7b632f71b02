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
from tiercel.encoding.list_columns import as_column
from tiercel.encoding.recoding import recoded
from tiercel.features.point_in_time.measures import NO_TIME
from tiercel.formats.tables.event_columns import TIME
from tiercel.formats.tables.lookups import context_keys
from tiercel.frameworks.interface import Learner
from tiercel.job.features import features_of
from tiercel.job.schema import Job, Label
from tiercel.loader.arrays import Batch
from tiercel.models.columns import vocabulary_of, vocabulary_sizes
from tiercel.ranking.candidates import Choices
from tiercel.ranking.reranker import (
    CHOSEN,
    SIGNAL_SCORES,
    CandidateRanking,
    Reranker,
    fitted_weight,
    head_ndcg,
    head_table,
)
from tiercel.store.manifest import make_key
from tiercel.store.processed import ID, ITEM_NUM, Processed, part_name
from tiercel.tabular.columns import take
from tiercel.tabular.context_lifts import CONTEXT_LIFTS, ContextLifts, Pair, count_pairs, countable_pairs
from tiercel.train.data import TrainingData
from tiercel.train.session import Session
from tiercel.train.tasks.candidate_rows import CandidateLists, ListedEvents
from tiercel.train.tasks.ranking import LabelModel, RankingTask

MOST_USERS = 20_000
LEAST_EVENTS = 20  # to train on, and to judge by
MOST_JUDGED_EVENTS = 4_000
ListsBefore = Callable[[str, int], CandidateLists | None]  # from a held-out split, and a bound on the users


class CandidateRanker:
    """Get one from `trained`. `results` says how the learning went."""

    def __init__(self, session: Session, data: TrainingData, job: Job, events: ListedEvents) -> None:
        assert job.ranking is not None
        self._session, self._data, self._job, section = session, data, job, job.ranking
        self._folder = tempfile.TemporaryDirectory(prefix="tiercel-candidates-")  # Each worker writes its own copy.
        self._rows: dict[str, Batch] = {}
        self._judged: dict[str, ListedEvents] = {}
        parts = events.lists.parts[events.lists.item_nums >= 0].astype(np.float64)
        self.record = CandidateRanking(parts.mean(axis=0).tolist(), np.maximum(parts.std(axis=0), 1e-3).tolist())
        self._lifts = self._counted(data)
        self._add("train", events.where(~_are_judges(events)))
        self._add("valid", events.where(_are_judges(events)))
        data_key = make_key(session.data_key, _digest(self._rows["train"]))
        session, rows = replace(session, data_key=data_key), self._written(data, self._rows, "first")
        self._task = RankingTask(session, rows, section)
        learning = self._task.train()
        self._model = LabelModel(session, rows, job, self._task)
        self.results: dict[str, Any] = learning | self._model.fit(section.calibrate) | {"learns_from": "candidates"}

    @classmethod
    def trained(
        cls, session: Session, data: TrainingData, job: Job, lists_before: ListsBefore
    ) -> "CandidateRanker | None":
        """None if there is too little to learn from."""
        progress.say("ranking: retrieving candidates for the validation users")
        events = _events(session, data, job, lists_before, "valid") if data.has("valid") else None
        judges = np.zeros(0, bool) if events is None else _are_judges(events)
        if events is None or min(judges.sum(), (~judges).sum()) < LEAST_EVENTS:
            session.warn(
                f"No ranker was trained: without a label it learns from validation events whose item was retrieved, "
                f"and there are only {len(judges):,}. Raise `split.valid`, or remove `ranking`."
            )
            return None
        return cls(session, data, job, events)

    @property
    def learner(self) -> Learner:
        """The network as last trained."""
        return self._task.learner

    def weigh(self, is_forced: bool) -> dict[str, Any]:
        """`retrieval.rerank` of metrics.json: the ranker's weight, and under `with_context` that in a given context."""
        results: dict[str, Any] = fitted_weight(self._choices("valid", with_context=False), is_forced)
        if self._judged["valid"].context:
            results["with_context"] = fitted_weight(self._choices("valid", with_context=True), is_forced)
        return self._session.workers.broadcast(results)

    def reranker(self, split: str) -> Reranker:
        """Scores candidates in no particular context, as the bundle would have just before the split."""
        return replace(self._model.reranker(split, self._lifts.added_to), of_candidates=self.record)

    def add_test(self, lists_before: ListsBefore) -> bool:
        """Make the test's labelled rows. Returns whether there are any."""
        if events := _events(self._session, self._data, self._job, lists_before, "test"):
            self._add("test", events)
            self._written(self._data, {"test": self._rows["test"]}, "first")
        return bool(events)

    def evaluate(self, split: str) -> dict[str, Any]:
        """The figures on the split's labelled rows."""
        return self._model.evaluate(split)

    def test_figures_in_context(self, weight: float) -> dict[str, float]:
        """NDCG@10 of the test's listed events, each in its own context, with the ranker and without."""
        choices = self._choices("test", with_context=True)
        return {"test_without": head_ndcg(choices, 0.0), "test_with": head_ndcg(choices, weight)}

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

    def _add(self, split: str, events: ListedEvents) -> None:
        data, no_context = self._data, None
        if split == "train":
            no_context = {
                name: np.full(1, NO_TIME if name == TIME else 0, own.dtype) for name, own in events.context.items()
            }
            no_context |= data.nulls(list(events.context))
        rows = events.labelled_rows(self.record, no_context, self._session.seed)
        ids = pq.read_table(data.view.items, columns=[ID])[ID]
        rows |= take(data.catalogue | data.entity_keys(Tags.ITEM_ID, ids), rows[ITEM_NUM])
        if state := data.point_in_time(self._job, "test" if split == "test" else "valid"):
            rows = state.encoded(rows, data.encoder)
        joined = self._lifts.added_to(rows)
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
        return TrainingData(self._session, view, [_Chosen(column=CHOSEN)], base.schema + Schema(added))

    def _choices(self, split: str, with_context: bool) -> Choices:
        """A row for each event, in which only its own item counts."""
        events = self._judged[split]
        lists, rows = events.lists, events.rows
        users, nums = take(lists.features, rows) | (events.context if with_context else {}), lists.item_nums[rows]
        table = head_table(nums, lists.scores[rows], self.reranker(split).bonuses(users, nums, lists.parts[rows]))
        gains = np.arange(nums.shape[1]) == events.places[:, None]
        return Choices.of(table, gains.astype(np.float32), len(rows), users=rows)


def _events(
    session: Session, data: TrainingData, job: Job, lists_before: ListsBefore, split: str
) -> ListedEvents | None:
    session.heartbeat.enter(f"ranking, retrieving candidates on {split}")
    # What is looked up belongs to the chosen item. The context has its keys and its time, to look up the others' too.
    looked_up = {feature.name for feature in features_of(job) if feature.role in ("aggregate", "joined")}
    context = [name for name in data.schema.select_by_tag(Tags.CONTEXT).column_names if name not in looked_up]
    context += [*context_keys(job), *([TIME] if job.events.time else [])] if looked_up else []
    lists = lists_before(split, MOST_USERS)
    return ListedEvents.read(lists, data.view.split(split), context, session.seed) if lists else None


def _are_judges(events: ListedEvents) -> np.ndarray:
    return events.rows % 3 == 0


class _Chosen(Label):
    @property
    def output(self) -> str:
        return CHOSEN  # A user's label of this name would be given another.


class _RowsElsewhere(Processed):
    def __init__(self, root: Path, rows: Path) -> None:
        super().__init__(root)
        self._rows = rows

    def split(self, name: str) -> Path:
        return self._rows / name


def _digest(rows: Batch) -> str:
    """Checkpoints go by it, as the rows change with retrieval's settings."""
    return hashlib.sha256(rows[ITEM_NUM].tobytes() + rows[SIGNAL_SCORES].round(2).tobytes()).hexdigest()
