"""Catching up: fine-tuning a network on the latest events, once those have served to choose or to judge."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiercel.frameworks.interface import Learner
from tiercel.loader.blocks import parquet_files
from tiercel.loader.scheduled import open_dataset
from tiercel.store.manifest import make_key
from tiercel.store.processed import SPLITS
from tiercel.train.data import SCAN_ROWS, TrainingData
from tiercel.train.loop.trainer import Trainer
from tiercel.train.loop.weight_copies import digest_of
from tiercel.train.session import Session

MOST_NEW_ROWS = 1_000_000
# Training rows are mixed in, or the model would forget them.
OLD_ROWS_PER_NEW = 3
# The optimizer's slots start afresh, which would make the first steps too large.
LEARNING_RATE_SHARE = 0.25


def catch_up(
    session: Session,
    data: TrainingData,
    learner: Learner,
    name: str,
    new: Sequence[str],
    wanted: Callable[[pa.RecordBatch], np.ndarray] | None = None,
) -> None:
    """One gentle pass over the splits `new`, or those of their rows that `wanted` picks. `name` is the checkpoint's."""
    problem, workers = learner.problem, session.workers
    trained = problem.settings
    gentle = replace(trained, epochs=1, learning_rate=trained.learning_rate * LEARNING_RATE_SHARE)
    session.heartbeat.enter(f"{name}, gathering rows")
    with tempfile.TemporaryDirectory(prefix="tiercel-catch-up-") as folder:
        # Each worker writes the same rows for itself, and reads its share of them.
        rows = 0
        for number, table in enumerate(_rows(session, data, problem.inputs.column_names, new, wanted)):
            pq.write_table(table, Path(folder, f"{number:06}.parquet"), compression="none", use_dictionary=False)
            rows += len(table)
        if rows < workers.size:
            return
        loader = session.framework.loader(
            open_dataset(Path(folder)),
            gentle.batch_size,
            seed=session.seed,
            schema=problem.inputs,
            global_size=workers.size,
            global_rank=workers.rank,
        )
        # A checkpoint of this pass holds only for the weights that it began with.
        key = make_key(
            session.data_key,
            name,
            gentle.identity(),
            list(map(digest_of, learner.weights)),
        )
        problem.settings = gentle
        try:
            Trainer(session, name, key, learner, loader).fit(None)
        finally:
            problem.settings = trained


def _rows(
    session: Session,
    data: TrainingData,
    names: list[str],
    new: Sequence[str],
    wanted: Callable[[pa.RecordBatch], np.ndarray] | None,
) -> Iterator[pa.Table]:
    old = SPLITS[: SPLITS.index(new[0])]
    old_rows, new_rows = (max(sum(map(data.rows, splits)), 1) for splits in (old, new))
    random, taken = np.random.default_rng(session.seed), min(new_rows, MOST_NEW_ROWS)
    shares = dict.fromkeys(old, OLD_ROWS_PER_NEW * taken / old_rows) | dict.fromkeys(new, taken / new_rows)
    batches = (
        (batch, shares[split])
        for split in filter(data.rows, shares)
        for file in parquet_files(data.view.split(split))
        for batch in pq.ParquetFile(file).iter_batches(4 * SCAN_ROWS)
    )
    for batch, share in session.counted(batches, old_rows + new_rows, size=lambda pair: len(pair[0])):
        kept = (random.random(len(batch)) < share) & (wanted(batch) if wanted else True)
        if kept.any():
            yield pa.Table.from_batches([batch]).select(names).filter(pa.array(kept))
