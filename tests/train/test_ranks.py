"""Real ranks, under horovodrun and torchrun. Sharding is also held, for any sizes, by tests/loader/test_schedule.py."""

import os
import re
import runpy
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

from tiercel.bundle import layout
from tiercel.frameworks.starting import framework_class
from tiercel.store.manifest import fast_checksums, write_manifest
from tiercel.store.processed import Processed

pytestmark = pytest.mark.slow

RANK_STEP = Path(__file__).with_name("rank_step.py")
EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "own_merlin_script.py"
ENDLESS = "ranking.epochs=10000", "ranking.patience=10000"
WITH_A_LOW_BOUND = (
    "from tiercel.cli.main import main; from tiercel.train.tasks import signal_fitting; "
    "signal_fitting.MOST_EVENTS = 2_000; main()"
)
BROADCAST = """
import os, resource, numpy
from tiercel.frameworks.torch.workers import TorchrunWorkers

workers = TorchrunWorkers(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
workers.connect()
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
value = workers.broadcast(numpy.full(2**26, 7, "u1") if workers.leads else None)
copies = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 2**16
assert value.shape == (2**26,) and (value == 7).all() and copies < 4.5, copies
"""


def accept_changes(run):
    """Record the checksums of parts that a test has rewritten."""
    folder, manifest = run.folder.processed, Processed(run.folder.processed).manifest()
    details = {name: value for name, value in manifest.items() if name != "manifest_checksum"}
    write_manifest(folder, "processed", 1, manifest["key"], details | {"checksums": fast_checksums(folder)})


def test_steps_on_three_ranks_equal_those_of_one_process_on_the_same_rows(both_data, framework, start, ranks, tmp_path):
    """So the learning rate is not rescaled, and the two-tower's negatives come from the global batch."""
    run = both_data.but(framework)
    three = start(*ranks(run, 3), sys.executable, RANK_STEP, run.job_file, run.folder.root, tmp_path)
    script = runpy.run_path(RANK_STEP)
    alone = script["weights_after_two_steps"](run.job, run.folder, framework_class(run.framework)())
    three.succeeds()
    first, *others = (np.load(tmp_path / f"{rank}-of-3.npz") for rank in range(3))
    for model in ("dlrm", "two_tower", "joint"):
        assert np.abs(alone[model] - alone[f"{model} before"]).max() > 0.01
        np.testing.assert_allclose(first[model], alone[model], atol=2e-5)
        for other in others:
            np.testing.assert_array_equal(other[model], first[model])

    for case, look_ups in script["LOOK_UPS"].items():
        table = np.zeros((10, 4))
        for rank, ids in enumerate(look_ups):
            np.add.at(table, np.array(ids, int), script["rows_for"](ids, rank))
        expected = [[row, *table[row]] for row in sorted(set().union(*look_ups))]
        for found in (first, *others):
            assert sorted(found[case].tolist()) == expected
    # Two rows of 16 bytes are added up over a ring of three, and the other ranks' four ids come. The rest is framing.
    least = 2 * 16 * 4 / 3 + 4 * 4
    assert least <= first["all shared bytes"] <= least + 50


@pytest.mark.ci_runs("tensorflow")
def test_four_ranks_on_uneven_files_with_three_validation_rows(run_of, small_job, framework, start, ranks):
    """No rank alone may learn from more than a quarter of the events, and together they leave none out."""
    keys = "split.valid=0.0004", "ranking.batch_size=35", "ranking.patience=1", "retrieval.epochs=1"
    run = run_of(small_job, framework, *keys)
    (part,) = (run.preprocessed().folder.processed / "train").glob("*.parquet")
    rows = pq.read_table(part)
    cuts = np.cumsum([0, 53, 53, 47, 53]) * len(rows) // 206
    for number in range(4):
        pq.write_table(rows[cuts[number] : cuts[number + 1]], part.with_name(f"part-{number:05}.parquet"))
    accept_changes(run)
    start(*ranks(run, 4), sys.executable, "-c", WITH_A_LOW_BOUND, "train", *run.arguments).succeeds()
    many = run.metrics
    assert many["ranking"]["valid"]["rows"] == many["rows"]["valid"] == 3
    assert len(many["ranking"]["epochs"]) == many["ranking"]["best_epoch"] + 1

    # With the bundle gone, one process takes the finished weights from the checkpoints and only evaluates.
    stored = np.load(run.folder.bundle / layout.READY_SCORES)
    (run.folder.bundle / "manifest.json").unlink()
    alone = run.trained_here().metrics
    assert alone["ranking"]["epochs"] == many["ranking"]["epochs"]
    np.testing.assert_allclose(stored, np.load(run.folder.bundle / layout.READY_SCORES), atol=1e-3)
    for section, names in {
        "ranking": ["rows", "auc", "log_loss"],
        "retrieval": ["users", "ndcg@10", "coverage@10"],
    }.items():
        for name in names:
            assert many[section]["test"][name] == pytest.approx(alone[section]["test"][name], abs=1e-5)


@pytest.mark.ci_runs("torch")
def test_a_killed_rank_ends_the_job_and_another_worker_count_resumes_it(ranking, framework, train, ranks):
    run = ranking.but(
        framework, "ranking.epochs=4", "ranking.patience=4", "ranking.batch_size=16", "training.checkpoint_seconds=0.3"
    )
    job = train(run, launcher=ranks(run, 2))
    job.until(lambda: "ranking, epoch 1:" in job.output and len(run.checkpoints("ranking")) == 2)
    os.kill(run.pid_of(1), signal.SIGKILL)
    assert job.finish(60) != 0
    assert job.leftovers() == []
    assert "ranking: resuming at epoch" in train(run).succeeds()
    assert run.metrics["workers"] == 1
    assert run.metrics["ranking"]["test"]["auc"] > 0.68


@pytest.mark.ci_runs("tensorflow")
def test_a_frozen_rank_is_named_and_ends_the_job(ranking, framework, train, ranks):
    run = ranking.but(framework, *ENDLESS, "training.stall_seconds=5")
    job = train(run, launcher=ranks(run, 2))
    job.until(lambda: "ranking, epoch 2:" in job.output)
    os.kill(run.pid_of(1), signal.SIGSTOP)
    assert job.finish(60) != 0
    assert job.output.count("no progress for 5 s") == 1
    assert re.search(r"rank 1 \(process \d+ on \S+\): ranking, .*\[stopped by a signal\]", job.output)
    assert "Stack of rank 1" in job.output
    assert job.leftovers() == []


@pytest.mark.ci_runs("torch")
def test_an_error_on_one_rank_ends_the_job_with_that_error_on_top(ranking, framework, train, ranks):
    (part,) = (ranking.folder.processed / "train").glob("*.parquet")
    rows = pq.read_table(part)
    spoilt = rows["discount"].to_numpy().copy()
    spoilt[-1] = np.nan
    pq.write_table(rows.set_column(rows.schema.get_field_index("discount"), "discount", [spoilt]), part)
    accept_changes(run := ranking.but(framework))
    job = train(run, launcher=ranks(run, 2))
    assert job.finish(120) != 0
    first = re.search(r".*(error:|Traceback).*", job.output).group()
    assert first.startswith("[1]" if run.framework == "tensorflow" else "error: ")
    assert "the column discount holds a null, NaN or infinity" in first


@pytest.mark.exhaustive
def test_a_stock_model_fits_under_horovodrun_with_our_operators_and_loader(ranking, small_job, start, ranks, tmp_path):
    runpy.run_path(EXAMPLE)["preprocess"](small_job.parent, str(tmp_path / "parts"))
    output = start(*ranks(ranking, 2), sys.executable, EXAMPLE, "train", tmp_path / "parts").succeeds()
    results = sorted(re.findall(r"rank (\d): (\d+) steps an epoch, loss (\S+) to (\S+)", output))
    assert [result[:2] for result in results] == [("0", "32"), ("1", "32")]
    assert all(float(last) < float(first) for *_, first, last in results)


def test_a_broadcast_under_torchrun_holds_no_copy_for_each_rank(start, ranks):
    start(*ranks(SimpleNamespace(framework="torch"), 3), sys.executable, "-c", BROADCAST).succeeds()
