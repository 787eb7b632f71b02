"""Run by test_ranks.py on each rank: rank_step.py JOB RUN_DIR OUTPUT. Takes two steps on the same global rows."""

import sys
from pathlib import Path

import numpy as np

from tiercel.cli.options import open_job
from tiercel.frameworks.starting import start_framework
from tiercel.train.launch.launchers import launched_workers

BATCH = 100
# The ids that each of three ranks has looked up.
LOOK_UPS = {
    "mixed": [[5, 1, 5, 9], [2, 9, 7], [9, 1, 3, 3]],
    "all shared": [[4, 2], [2, 4], [4, 2, 2]],
    "none shared": [[0], [1, 2], [3]],
    "one rank has none": [[], [6, 8], [8]],
}


def problems_of(job, data):
    from tiercel.models.problems import RankingProblem, RetrievalProblem
    from tiercel.models.settings import ranking_settings, retrieval_settings

    items = len(data.catalogue["item_id"])
    towers = data.schema, retrieval_settings(job.retrieval, 1000, items, True), data.catalogue, np.ones(items), 0
    ranking = ranking_settings(job.ranking, data.schema, 1000, True)
    return {
        "dlrm": RankingProblem(data.schema, ranking, data.targets, 0, data.code_counts),
        "two_tower": RetrievalProblem(*towers),
        "joint": RetrievalProblem(*towers, data.targets),
    }


def weights_after_two_steps(job, run, framework):
    import pyarrow.parquet as pq

    from tiercel.frameworks.interface import Position
    from tiercel.loader.arrays import to_batch
    from tiercel.models.optimizers import Optimizer
    from tiercel.store.processed import Processed
    from tiercel.train.data import TrainingData
    from tiercel.train.session import Session

    data = TrainingData(Session(framework, run.checkpoints), Processed(run.processed), job.events.label)
    rows = to_batch(pq.read_table(run.processed / "train" / "part-00000.parquet"))
    workers, weights = framework.workers, {}
    convert = sys.modules["torch"].tensor if framework.name == "torch" else np.asarray
    for name, problem in problems_of(job, data).items():
        learner = framework.learner(problem)
        weights[f"{name} before"] = np.concatenate([weight.read().ravel() for weight in learner.weights])
        step, mine = framework.step(learner, Optimizer.of(problem)), workers.share(BATCH)
        for number in range(2):
            first = 3000 + number * BATCH
            batch = {column: convert(values[first:][mine.start : mine.stop]) for column, values in rows.items()}
            step(batch, Position(0, number, number + 1, mine.start, BATCH), [False, workers.rank == workers.size - 1])
            assert step.report().flags == [False, True]
        weights[name] = np.concatenate([weight.read().ravel() for weight in learner.weights])
    return weights


def rows_for(ids, rank):
    return (np.array(ids)[:, None] * 10 + rank + np.arange(4) / 4).astype(np.float32)


def exchanged(framework, ids):
    """Each id that came back beside its summed row, and the bytes received."""
    rows, ids = rows_for(ids, framework.workers.rank), np.array(ids, np.int32)
    if framework.name == "torch":
        import torch

        exchange, look_up = framework._exchange, (torch.tensor(ids), torch.tensor(rows))
        exchange.received = 0
        ids, rows = map(torch.cat, zip(*exchange.summed_rows(exchange.announce([look_up[0]]), [look_up]), strict=True))
        return np.column_stack([ids, rows]), exchange.received
    import tensorflow as tf

    from tiercel.frameworks.tensorflow.exchange import Exchange

    summed = tf.function(Exchange.over(framework.workers).summed, autograph=False)
    gradient = tf.IndexedSlices(tf.constant(rows), tf.constant(ids))
    sums, _, received = summed({0: gradient}, tf.zeros(1), [tf.zeros([10, 4])], distinct=False)
    return np.column_stack([sums[0].indices, sums[0].values]), received


if __name__ == "__main__":
    group, name = launched_workers()
    started = start_framework(name, "cpu", group, False, print)
    found = weights_after_two_steps(*open_job(Path(sys.argv[1]), Path(sys.argv[2]), None), started)
    for case, look_ups in LOOK_UPS.items():
        found[case], found[f"{case} bytes"] = exchanged(started, look_ups[group.rank])
    np.savez(Path(sys.argv[3], f"{group.rank}-of-{group.size}.npz"), **found)
