"""Processed data as training reads it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from merlin.io import Dataset
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel.encoding.encoder import Encoder
from tiercel.encoding.keys import hash_ids
from tiercel.encoding.list_columns import whole
from tiercel.encoding.vocabulary import UNKNOWN
from tiercel.errors import InputError
from tiercel.evaluate.ranking_metrics import RegressionMetrics, merged
from tiercel.features.point_in_time.measures import keyed
from tiercel.features.point_in_time.state import AFTER_ALL, FOLDER, RECORD, PointInTime
from tiercel.features.popularity import Counts
from tiercel.job.schema import Job, Label
from tiercel.loader.arrays import Batch, to_batch
from tiercel.loader.blocks import parquet_files
from tiercel.loader.scheduled import ScheduledLoader, open_dataset
from tiercel.models.columns import vocabulary_of, vocabulary_sizes
from tiercel.models.targets import Target
from tiercel.store.event_log import COLUMN_PREFIX, EventLog
from tiercel.store.manifest import read_json_object
from tiercel.store.processed import LABEL_WEIGHT, SPLITS, Processed
from tiercel.store.timelines import Timelines
from tiercel.tabular.columns import row_count
from tiercel.train.session import Session

SCAN_ROWS = 16_384


class TrainingData:
    """A processed folder, as one worker sees it."""

    def __init__(
        self, session: Session, view: Processed, labels: Sequence[Label], schema: Schema | None = None
    ) -> None:
        self._session, self.view, self._labels = session, view, labels
        self._datasets: dict[str, Dataset] = {}
        self._counts: dict[tuple[int, bool], Counts] = {}
        self.schema = schema or self._dataset("train").schema
        stored = pq.read_schema(parquet_files(view.split("train"))[0]).names
        weights = {label.output: LABEL_WEIGHT.format(number) for number, label in enumerate(labels)}
        self._row_weights = {label: name for label, name in weights.items() if name in stored}
        self._items_file = view.items

    def like(self, view: Processed) -> "TrainingData":
        """The same features and labels in another view of the events."""
        other = TrainingData(self._session, view, self._labels)
        other.schema = other.schema.excluding_by_name(
            list(set(other.schema.column_names) - set(self.schema.column_names))
        )
        return other

    def move_to_today(self) -> None:
        """From now on, a dated item table gives today's rows. Nothing may be judged after that."""
        if self.view.todays_items.exists():
            self._items_file = self.view.todays_items
            vars(self).pop("catalogue", None)

    def point_in_time(self, job: Job, before: str = AFTER_ALL) -> PointInTime | None:
        """As it stood before a held-out split, or after all events. None for a job without such features."""
        folder = self.view.root / FOLDER
        if not (record := read_json_object(folder / RECORD)):
            return None
        return PointInTime.read(job, record, lambda name: pq.read_table(folder / name), before)

    def entity_keys(self, owner: Tags, ids: pa.ChunkedArray) -> Batch:
        """What point-in-time features are looked up by, for some users or items. `owner` is the tag of their id."""
        return {keyed(str(self.id_of(owner))): hash_ids(whole(ids))} if (self.view.root / FOLDER).is_dir() else {}

    def has(self, split: str) -> bool:
        """Whether the split has rows that may be used as such."""
        return self.view.split(split).is_dir() and split not in self._session.spoilt_splits

    def id_of(self, tag: Tags) -> str | None:
        """The name of the column with this tag."""
        return next(iter(self.schema.select_by_tag(tag).column_names), None)

    @cached_property
    def encoder(self) -> Encoder:
        """What encodes raw values as the parts have them."""
        return Encoder.load(self.view.encoding)

    def nulls(self, names: Sequence[str]) -> Batch:
        """One row in which these features are null, encoded."""
        return self.encoder.encode(pa.table({name: pa.nulls(1) for name in names}))

    @cached_property
    def catalogue(self) -> Batch:
        """Every item's features; a row's number is its item_num."""
        return to_batch(pq.read_table(self._items_file, columns=self.schema.select_by_tag(Tags.ITEM).column_names))

    @cached_property
    def targets(self) -> list[Target]:
        """The labels, with their moments over the training rows."""
        labels = self._labels
        moments = [RegressionMetrics() for _ in labels]
        for batch in self.scan("train", [*(label.output for label in labels), *self._row_weights.values()]):
            for label, state in zip(labels, moments, strict=True):
                weights = batch.get(self._row_weights.get(label.output, ""))
                state.add(batch[label.output], batch[label.output], weights=weights)
        totals = map(merged, zip(*self._session.workers.gather(moments), strict=True))
        return [
            Target(
                label.output,
                label.kind,
                label.weight,
                state.mean,
                state.deviation or 1.0,
                self._row_weights.get(label.output),
            )
            for label, state in zip(labels, totals, strict=True)
        ]

    @cached_property
    def code_counts(self) -> np.ndarray:
        """How often training rows use each code, vocabulary after vocabulary. Reserved codes are not counted."""
        columns = self.schema.excluding_by_tag(Tags.TARGET).select_by_tag(Tags.CATEGORICAL)
        counts = {name: np.zeros(size, np.float32) for name, size in vocabulary_sizes(columns).items()}
        for batch in self.scan("train", columns.column_names) if counts else ():
            for column in columns:
                own, codes = counts[vocabulary_of(column)], batch[column.name].ravel()
                if len(own) <= len(codes):  # Sorting a batch of long lists would take most of the time.
                    own += np.bincount(codes, minlength=len(own))
                else:
                    distinct, uses = np.unique(codes, return_counts=True)
                    own[distinct] += uses
                own[: UNKNOWN + 1] = 0
        return np.sum(self._session.workers.gather(np.concatenate([np.zeros(0, np.float32), *counts.values()])), axis=0)

    def training_loader(
        self, columns: Schema, batch_size: int, where: Mapping[str, int] | None = None
    ) -> ScheduledLoader:
        """Shuffled batches of the training rows whose columns equal `where`."""
        size = self._session.workers.size
        if batch_size < size:
            raise InputError(f"`batch_size` is global, and {batch_size} rows cannot go round {size} workers. Raise it.")
        loader = self._loader("train", columns, batch_size, shuffle=True, where=where)
        if loader.schedule.rows < size:
            raise InputError(f"{loader.schedule.rows} training rows cannot go round {size} workers. Use fewer.")
        return loader

    def scan(self, split: str, names: Sequence[str]) -> Iterator[Batch]:
        """This worker's share of the split: all workers together see each row once."""
        columns = self.schema + Schema([ColumnSchema(name, dtype=np.float32) for name in self._row_weights.values()])
        loader = self._loader(split, columns.select_by_name(list(names)), SCAN_ROWS * self._session.workers.size)
        rows = len(self._session.workers.share(self.rows(split)))
        return self._session.counted(filter(None, loader.arrays()), rows, size=row_count)

    def sample(self, columns: Schema, rows: int) -> Batch:
        """Some training rows: the same on every worker, and for any number of workers."""
        workers, batch = self._session.workers, None
        if workers.leads:
            dataset, seed = self._dataset("train"), self._session.seed
            batch = self._session.framework.loader(
                dataset, rows, seed=seed, schema=columns, global_size=1
            ).first_batch()
        return workers.broadcast(batch)

    def logs(self, splits: int) -> Iterator[EventLog]:
        """All users' events in the first so many splits, a part of the users at a time."""
        file = pq.ParquetFile(self.view.users)
        batches = file.iter_batches(16_384, columns=[n for n in file.schema_arrow.names if n.startswith(COLUMN_PREFIX)])
        for batch in self._session.counted(batches, file.metadata.num_rows, "users"):
            yield EventLog.of(pa.Table.from_batches([batch])).before_split(splits)

    def counts(self, splits: int, repeats_count: bool) -> Counts:
        """Of each item's events in the first so many splits. Every worker calls this."""
        key = self.last_filled(splits), repeats_count
        if key not in self._counts:
            count = partial(Counts.of, partial(self.logs, splits), self.items, repeats_count)
            self._counts[key] = self._session.on_the_leader("counting popularity", count)
        return self._counts[key]

    def timelines(self, splits: int, most_events: int) -> Timelines:
        """Users' positive events in the first so many splits, the same on every worker.

        Past about `most_events`, a sample of the users stands for all.
        """
        stride, parts, first = -(-sum(map(self.rows, SPLITS[:splits])) // most_events), [], 0
        for log in self.logs(splits):
            parts.append(log.timelines().take(np.arange(-first % stride, len(log), stride)))
            first += len(log)
        return Timelines.joined(parts)

    @cached_property
    def items(self) -> int:
        """The size of the catalogue."""
        return pq.read_metadata(self.view.items).num_rows

    @cached_property
    def asks_for_next_items(self) -> bool:
        """Whether users are sessions whose events have an order, so that the very next item matters most."""
        return bool((self.view.manifest() or {}).get("ordered_sessions"))

    def rows(self, split: str) -> int:
        """How many rows the split has."""
        folder = self.view.split(split)
        return sum(pq.read_metadata(file).num_rows for file in parquet_files(folder)) if folder.is_dir() else 0

    def last_filled(self, splits: int) -> int:
        """The fewest splits that have the same rows as the first so many."""
        return max(number + 1 for number in range(splits) if self.view.split(SPLITS[number]).is_dir())

    def _loader(
        self,
        split: str,
        columns: Schema,
        batch_size: int,
        shuffle: bool = False,
        where: Mapping[str, int] | None = None,
    ) -> ScheduledLoader:
        workers, seed = self._session.workers, self._session.seed
        return self._session.framework.loader(
            self._dataset(split),
            batch_size,
            shuffle,
            seed=seed,
            schema=columns,
            _where=where,
            global_size=workers.size,
            global_rank=workers.rank,
        )

    def _dataset(self, split: str) -> Dataset:
        if split not in self._datasets:
            self._datasets[split] = open_dataset(self.view.split(split))
        return self._datasets[split]


def user_tables(path: Path, wanted: range, rows_at_once: int) -> Iterator[pa.Table]:
    """The wanted rows of a table of users, in bounded pieces."""
    file, first = pq.ParquetFile(path), 0
    for group in range(file.num_row_groups):
        rows = file.metadata.row_group(group).num_rows
        start, stop = np.clip([wanted.start - first, wanted.stop - first], 0, rows)
        first += rows
        if start < stop:
            table = file.read_row_group(group)
            yield from (table.slice(at, min(rows_at_once, stop - at)) for at in range(start, stop, rows_at_once))
