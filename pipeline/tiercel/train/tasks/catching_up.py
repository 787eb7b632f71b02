"""Catching up: fine-tuning the towers on the latest events, once those have served to choose or to judge."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiercel.frameworks.interface import Learner
from tiercel.loader.blocks import parquet_files
from tiercel.loader.scheduled import open_dataset
from tiercel.models.problems import RetrievalProblem
from tiercel.store.manifest import make_key
from tiercel.store.processed import SPLITS
from tiercel.train.data import SCAN_ROWS, TrainingData
from tiercel.train.loop.trainer import Trainer
from tiercel.train.session import Session

MOST_NEW_ROWS = 1_000_000
# Training rows are mixed in, or the model would forget them.
OLD_ROWS_PER_NEW = 3
# The optimizer's slots start afresh, which would make the first steps too large.
LEARNING_RATE_SHARE = 0.25


def catch_up(
    session: Session, data: TrainingData, learner: Learner, where: Mapping[str, int], epochs: int, splits: int
) -> None:
    """One gentle pass over the last of so many splits, or its rows whose columns equal `where`.

    The learner was trained for `epochs` epochs.
    """
    problem, workers = learner.problem, session.workers
    name = "retrieval-catch-up" if splits < len(SPLITS) else "retrieval-final"
    assert isinstance(problem, RetrievalProblem)
    trained = problem.settings
    gentle = replace(trained, epochs=1, learning_rate=trained.learning_rate * LEARNING_RATE_SHARE)
    session.heartbeat.enter(f"{name}, gathering rows")
    with tempfile.TemporaryDirectory(prefix="tiercel-catch-up-") as folder:
        # Each worker writes the same rows for itself, and reads its share of them.
        rows = 0
        for number, table in enumerate(_rows(data, problem, where, splits, session.seed)):
            pq.write_table(table, Path(folder, f"{number:06}.parquet"))
            rows += len(table)
            session.heartbeat.beat()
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
        key = make_key(session.data_key, name, trained.identity(), epochs)
        problem.settings = gentle
        try:
            Trainer(session, name, key, learner, loader).fit(None)
        finally:
            problem.settings = trained


def _rows(
    data: TrainingData, problem: RetrievalProblem, where: Mapping[str, int], splits: int, seed: int
) -> Iterator[pa.Table]:
    """Rows on items that training never met are left out: the model has no embedding to keep them apart."""
    *earlier, latest = (split for split in SPLITS[:splits] if data.rows(split))
    random, new_rows = np.random.default_rng(seed), min(data.rows(latest), MOST_NEW_ROWS)
    shares = dict.fromkeys(earlier, OLD_ROWS_PER_NEW * new_rows / sum(map(data.rows, earlier)))
    trained_codes = problem.catalogue[problem.item_id][problem.trained_items]
    names = problem.inputs.column_names
    for split, share in (shares | {latest: new_rows / data.rows(latest)}).items():
        for file in parquet_files(data.view.split(split)):
            for batch in pq.ParquetFile(file).iter_batches(4 * SCAN_ROWS, columns=[*names, *where]):
                kept = np.isin(batch[problem.item_id].to_numpy(), trained_codes) & (random.random(len(batch)) < share)
                for name, value in where.items():
                    kept &= batch[name].to_numpy(zero_copy_only=False) == value
                if kept.any():
                    yield pa.Table.from_batches([batch]).select(names).filter(pa.array(kept))
