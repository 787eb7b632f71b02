"""Run by test_horovod.py on each rank: rank_step.py JOB RUN_DIR OUTPUT. Takes two steps on the same global rows."""

import sys
from pathlib import Path

import numpy as np

from tiercel.cli.options import open_job
from tiercel.frameworks.tensorflow.devices import start_tensorflow
from tiercel.frameworks.tensorflow.workers import launched_workers

BATCH = 100


def weights_after_two_steps(job, run, workers):
    import pyarrow.parquet as pq
    import tensorflow as tf

    from tiercel.frameworks.tensorflow.layers.ranker import Ranker
    from tiercel.frameworks.tensorflow.models.two_tower import TwoTower
    from tiercel.frameworks.tensorflow.step import Step
    from tiercel.loader.arrays import to_batch
    from tiercel.models.settings import ranking_settings, retrieval_settings
    from tiercel.store.processed import Processed
    from tiercel.train.data import TrainingData
    from tiercel.train.session import Session

    data = TrainingData(Session(job, run, workers), Processed(run.processed))
    rows = to_batch(pq.read_table(run.processed / "train" / "part-00000.parquet"))
    items = len(data.catalogue["item_id"])
    weights = {}
    for name in ("dlrm", "two_tower"):
        tf.keras.utils.set_random_seed(0)
        if name == "dlrm":
            settings = ranking_settings(job.ranking, data.schema, 1000, True)
            learner = Ranker(data.schema, settings, data.targets, 0, data.code_counts)
        else:
            settings = retrieval_settings(job.retrieval, 1000, items, True)
            learner = TwoTower(data.schema, settings, data.catalogue, np.ones(items), 0)
        weights[f"{name} before"] = np.concatenate([variable.numpy().ravel() for variable in learner.variables])
        step, mine = Step(learner, workers, 0.1, BATCH, 0), workers.share(BATCH)
        for number in range(2):
            batch = {column: values[3000 + number * BATCH :][mine.start : mine.stop] for column, values in rows.items()}
            result = step(batch, number, mine.start, BATCH, [False, workers.rank == workers.size - 1])
            assert result.flags == [False, True]
        weights[name] = np.concatenate([variable.numpy().ravel() for variable in learner.variables])
    return weights


if __name__ == "__main__":
    group = launched_workers()
    start_tensorflow("cpu", group, mixed_precision=False)
    found = weights_after_two_steps(*open_job(Path(sys.argv[1]), Path(sys.argv[2]), None), group)
    np.savez(Path(sys.argv[3], f"{group.rank}-of-{group.size}.npz"), **found)
