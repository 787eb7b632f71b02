"""What every model has to do."""

import json
import sys

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

from tiercel import Recommender

JOBS = {
    "two_tower and dlrm": ["retrieval.rerank=true"],
    "joint": ["retrieval.model=joint", "ranking=null", "events.categorical=[]", "events.numeric=[]"],
    "dcn": ["retrieval=null", "ranking.model=dcn"],
}

PLAIN_TENSORFLOW = """
import json, sys
from pathlib import Path
sys.modules.update(merlin=None, tiercel=None)
import numpy as np, pyarrow.parquet as pq, tensorflow as tf

run, outputs = Path(sys.argv[1]), {}
for model, table in {"ranker": "test/part-00000.parquet", "query": "queries-test.parquet"}.items():
    if (folder := run / "bundle/models" / model).exists():
        rows, loaded = pq.read_table(run / "processed" / table).to_pydict(), tf.saved_model.load(str(folder))
        names = json.loads((folder / "inputs.json").read_text())
        (result,) = loaded.signatures["serving_default"](**{names[n]: tf.constant(rows[n]) for n in names}).values()
        outputs[model] = result.numpy()
np.savez(sys.argv[2], **outputs)
"""


@pytest.fixture(scope="module", params=JOBS)
def run(request, run_of, small_job):
    return run_of(small_job, *JOBS[request.param]).preprocessed().trained_here()


def assert_learnt(metrics):
    ranking = metrics["ranking"]["test"]
    assert ranking["auc"] > 0.68
    assert ranking["log_loss"] < ranking["baseline_log_loss"]
    if "retrieval" in metrics:
        assert {baseline["verdict"] for baseline in metrics["retrieval"]["test"]["baselines"].values()} == {"better"}


def test_it_learns_the_planted_signal(run):
    assert_learnt(run.metrics)
    assert run.metrics["ranking"]["test"]["rows"] == run.metrics["rows"]["test"]
    assert run.metrics["warnings"] == []
    assert list(run.folder.tensorboard.glob("events.out.tfevents.*"))


def test_plain_tensorflow_in_a_new_process_reproduces_the_reported_metrics(run, start, tmp_path):
    start(sys.executable, "-c", PLAIN_TENSORFLOW, run.folder.root, tmp_path / "outputs.npz").succeeds()
    outputs, metrics = np.load(tmp_path / "outputs.npz"), run.metrics
    labels = pd.read_parquet(run.folder.processed / "test" / "part-00000.parquet")["rating"]
    assert metrics["ranking"]["test"]["auc"] == pytest.approx(roc_auc_score(labels, outputs["ranker"]), abs=1e-5)
    assert metrics["ranking"]["test"]["log_loss"] == pytest.approx(log_loss(labels, outputs["ranker"]), abs=1e-5)
    if run.job.retrieval:
        assert metrics["retrieval"]["rerank"]["test_without"] == pytest.approx(
            reference_ndcg(run, outputs["query"]), abs=1e-4
        )


def reference_ndcg(run, queries):
    """The bundle's item vectors carry popularity after all events, so that term is put back to before the test."""
    from tiercel.signals.blend import Blend
    from tiercel.signals.popularity import Popularity

    items = np.load(run.folder.bundle / "retrieval" / "item_vectors.npy")
    trained, before, after = (
        Popularity(run.folder.processed / "popularity.parquet", len(items), splits, False) for splits in (1, 2, 3)
    )
    blend, counts = Blend(**run.metrics["retrieval"]["blend"]), trained.counts
    items[:, -1] += blend.item_scores(before, counts, counts) - blend.item_scores(after, counts, counts)
    scores, truth = queries @ items.T, np.zeros((len(queries), len(items)))
    for row, user in enumerate(pq.read_table(run.folder.processed / "queries-test.parquet").to_pylist()):
        truth[row, user["_truth"]] = 1
        truth[row, user["_seen"]], scores[row, user["_seen"]] = 0, -1e9
    return ndcg_score(truth[truth.any(axis=1)], scores[truth.any(axis=1)], k=10)


def test_it_takes_unknown_ids_empty_lists_and_a_batch_of_one(run):
    recommender = Recommender.load(run.folder.bundle)
    rows = pd.DataFrame(
        {"user_id": ["user-0001", "nobody", "user-0002"], "item_id": ["nothing", "item-0001", "item-0150"]}
    )
    together = recommender.score(rows)["score"]
    assert together.between(0, 1, inclusive="neither").all()
    assert [recommender.score(rows[n : n + 1])["score"].item() for n in range(3)] == pytest.approx(
        list(together), abs=1e-6
    )


def test_it_ships_the_weights_of_its_best_epoch(run):
    results = run.metrics["ranking"]
    if "epochs" not in results:
        results = run.metrics["retrieval"]
        assert results["best_epoch"] == 1 + np.argmax([epoch["valid"] for epoch in results["epochs"]])
        return
    assert results["best_epoch"] < len(results["epochs"])
    assert results["valid"]["log_loss"] == pytest.approx(min(epoch["valid"] for epoch in results["epochs"]))
    assert json.loads((run.folder.bundle / "metrics.json").read_text())["ranking"] == results


@pytest.mark.slow
def test_it_trains_on_two_horovod_ranks(run, train, horovodrun, tmp_path):
    two = run.but(root=tmp_path / "run")
    output = train(two, launcher=horovodrun(2, "mpi" if run.job.ranking is None else "gloo")).succeeds()
    assert_learnt(two.metrics)
    assert two.metrics["workers"] == 2
    assert output.count("Ranking on test") == 1
    assert two.metrics["ranking"]["test"]["auc"] == pytest.approx(run.metrics["ranking"]["test"]["auc"], abs=0.02)
    if run.job.retrieval:
        found, alone = (each.metrics["retrieval"]["test"] for each in (two, run))
        assert found["users"] == alone["users"]
        assert found["ndcg@10"] == pytest.approx(alone["ndcg@10"], abs=0.03)
