"""What every model has to do, in each framework: built-in, Merlin's stock ones and a user's own."""

import json
import sys

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

from tiercel import Recommender
from tiercel.bundle.contents import Bundle
from tiercel.loader.arrays import to_batch

TOWERS_ALONE = "retrieval.signals={next_item: false, item_to_item: false, popularity: false, trend: false}"
BUILT_IN = {
    "two_tower and dlrm": ["retrieval.rerank=true"],
    "joint": ["retrieval.model=joint", "ranking=null", "events.categorical=[]", "events.numeric=[]"],
    "dcn": ["retrieval=null", "ranking.model=dcn"],
}
JOBS = {
    **BUILT_IN,
    "stock": ["retrieval.model=merlin_two_tower", "ranking.model=merlin_dlrm"],
    "own": ["retrieval.model=own_keras_models:towers", "ranking.model=own_keras_models:ranker", TOWERS_ALONE],
    **{f"torch {name}": ["training.framework=torch", *keys] for name, keys in BUILT_IN.items()},
    "torch own": [
        "training.framework=torch",
        "retrieval.model=own_torch_models:towers",
        "ranking.model=own_torch_models:ranker",
        TOWERS_ALONE,
    ],
}

# Neither Tiercel, Merlin nor a user's module can be imported here, nor any framework that the file does not need.
BARE_RUNTIME = """
import json, sys
from pathlib import Path
sys.modules.update(merlin=None, tiercel=None, torch=None)
import numpy as np, pyarrow.parquet as pq

def run_network(folder, arguments):
    if (folder / "model.onnx").exists():
        sys.modules.update(tensorflow=None)
        import onnxruntime
        return onnxruntime.InferenceSession(folder / "model.onnx").run(None, arguments)[0]
    import tensorflow as tf
    loaded = tf.saved_model.load(str(folder))
    (result,) = loaded.signatures["serving_default"](**{n: tf.constant(v) for n, v in arguments.items()}).values()
    return result.numpy()

run, outputs = Path(sys.argv[1]), {}
for model, table in {"ranker": "test/part-00000.parquet", "query": "queries-test.parquet"}.items():
    if (folder := run / "bundle/models" / model).exists():
        rows, names = pq.read_table(run / "processed" / table), json.loads((folder / "inputs.json").read_text())
        outputs[model] = run_network(folder, {names[n]: np.stack(rows[n].to_numpy()) for n in names})
np.savez(sys.argv[2], **outputs)
"""


MARKS = {
    **dict.fromkeys(JOBS, pytest.mark.slow),
    **dict.fromkeys(["torch joint", "torch dcn"], (pytest.mark.slow, pytest.mark.exhaustive)),
}


@pytest.fixture(scope="module", params=[pytest.param(name, marks=MARKS[name]) for name in JOBS])
def run(request, run_of, small_job):
    """Most ship the model that was judged, so that its figures can be worked out again."""
    job = run_of(small_job, *JOBS[request.param]).job
    catching_up = {"stock": ("retrieval", "ranking"), "own": ("ranking",), "torch own": ("ranking",)}.get(
        request.param, ()
    )
    keys = [f"{name}.catch_up={name in catching_up}" for name in ("retrieval", "ranking") if getattr(job, name)]
    return run_of(small_job, *JOBS[request.param], *keys).preprocessed().trained_here()


def assert_gives(run, figures, labels, scores):
    """A ranker that has since caught up with the test rows does better on them."""
    if run.job.ranking and run.job.ranking.catch_up:
        assert figures["auc"] < roc_auc_score(labels, scores) < figures["auc"] + 0.1
    else:
        assert figures["auc"] == pytest.approx(roc_auc_score(labels, scores), abs=1e-5)
        assert figures["log_loss"] == pytest.approx(log_loss(labels, scores), abs=1e-5)


def assert_learnt(metrics):
    ranking = metrics["ranking"]["test"]
    assert ranking["auc"] > 0.68
    assert ranking["log_loss"] < ranking["baseline_log_loss"]
    if "retrieval" in metrics:
        verdicts = {name: own["verdict"] for name, own in metrics["retrieval"]["test"]["baselines"].items()}
        assert verdicts.pop("item_to_item") != "worse"
        assert set(verdicts.values()) == {"better"}


def test_it_learns_the_planted_signal(run):
    assert_learnt(run.metrics)
    assert run.metrics["ranking"]["test"]["rows"] == run.metrics["rows"]["test"]
    assert (run.metrics["framework"], run.metrics["device"]) == (run.framework, "cpu")
    verdict = run.metrics["ranking"]["test"]["baselines"]["logistic_regression"]["verdict"]
    assert ["logistic regression" in text for text in run.metrics["warnings"]].count(True) == (verdict != "better")
    assert list(run.folder.tensorboard.glob("events.out.tfevents.*"))
    assert not [path for path in run.folder.bundle.rglob("*.*") if path.read_bytes().startswith(b"\x80\x04\x95")]


def test_the_bare_runtime_in_a_new_process_reproduces_the_reported_metrics(run, start, tmp_path):
    start(sys.executable, "-c", BARE_RUNTIME, run.folder.root, tmp_path / "outputs.npz").succeeds()
    outputs, metrics = np.load(tmp_path / "outputs.npz"), run.metrics
    labels = pd.read_parquet(run.folder.processed / "test" / "part-00000.parquet")["rating"]
    assert_gives(run, metrics["ranking"]["test"]["network"], labels, outputs["ranker"])
    if run.job.retrieval and list(metrics["retrieval"]["blend"]["weights"]) == ["towers"]:
        expected = reference_ndcg(run, outputs["query"])
        assert metrics["retrieval"]["rerank"]["test_without"] == pytest.approx(expected, abs=1e-4)


def test_the_bundles_ranker_gives_what_was_judged(run):
    rows = to_batch(pq.read_table(run.folder.processed / "test" / "part-00000.parquet"))
    scores, judged = Bundle(run.folder.bundle).ranker(rows)["rating"], run.metrics["ranking"]["test"]
    assert_gives(run, judged, rows["rating"], scores)


def reference_ndcg(run, queries):
    """The bundle's item vectors carry popularity after all events, so that term is put back to before the test."""
    items = Recommender.load(run.folder.bundle).item_embeddings().to_numpy(copy=True)
    items[:, -1] += added_scores(run, splits=2) - added_scores(run, splits=3)
    scores, truth = queries @ items.T, np.zeros((len(queries), len(items)))
    for row, user in enumerate(pq.read_table(run.folder.processed / "queries-test.parquet").to_pylist()):
        truth[row, user["_truth"]] = 1
        truth[row, user["_event_item_nums"]], scores[row, user["_event_item_nums"]] = 0, -1e9
    return ndcg_score(truth[truth.any(axis=1)], scores[truth.any(axis=1)], k=10)


def added_scores(run, splits):
    """By the manual's formulas, from the events of the first so many splits. Right for items with training rows."""
    blend, columns = (
        run.metrics["retrieval"]["blend"],
        ["_event_item_nums", "_event_times", "_event_liked", "_event_splits"],
    )
    events = (
        pd.read_parquet(run.folder.processed / "users.parquet", columns=columns).explode(columns).dropna().astype(int)
    )
    events = events.set_axis(["item", "time", "liked", "split"], axis=1).reset_index().query("split < @splits")
    events["first"] = events["time"] == events.groupby(["index", "item"])["time"].transform("min")
    counts = events.query("liked == 1")
    period = 400 * (counts["time"].rank(method="min") - 1) // len(counts)
    age = 1 - period.rank(method="max") / len(counts)

    def total(weights):
        return (counts["first"] * weights).groupby(counts["item"]).sum().reindex(range(150), fill_value=0)

    overall, trained = total(1), total(counts["split"] == 0)
    current = (overall + 2) / (overall + 2).sum()
    for half_life in (each for each in (0.08, 0.02, 0.005) if each >= blend["half_life"]):
        recent = total(0.5 ** (age / half_life))
        current *= (recent + 2) / (recent.sum() * current + 2)
        current /= current.sum()
    trend = np.log(current / ((trained + 2) / (trained + 2).sum()))
    return (
        blend["trend"] * trend + blend["popularity"] * np.log1p(overall) + blend["untrained"] * (trained == 0)
    ).to_numpy("f")


def test_an_items_added_score_is_what_the_manual_says(run):
    if not run.job.retrieval:
        assert not (run.folder.bundle / "retrieval").exists()
        return
    shipped = Recommender.load(run.folder.bundle).item_embeddings().iloc[:, -1].to_numpy()
    trained = Bundle(run.folder.bundle).retrieval.blend.towers.arrays["trained_counts"] > 0
    # What is expected of the untrained items moves every item's score by one constant.
    assert np.ptp((shipped - added_scores(run, splits=3))[trained]) < 1e-4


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
    assert results["valid"]["network"]["log_loss"] == pytest.approx(min(epoch["valid"] for epoch in results["epochs"]))
    assert json.loads((run.folder.bundle / "metrics.json").read_text())["ranking"] == results


def test_its_weights_say_which_rows_a_warm_start_can_keep(run):
    section = "ranking" if run.job.ranking else "retrieval"
    record = json.loads((run.folder.bundle / f"weights/{section}.json").read_text())
    embedded = {*record["rows"], *(vocabulary for _, vocabulary, *_ in record["other_rows"])}
    assert {"user_id", "item_id", "tags"} <= embedded


@pytest.mark.slow
@pytest.mark.exhaustive
def test_it_trains_on_two_ranks(run, train, ranks, tmp_path):
    two = run.but(root=tmp_path / "run")
    output = train(two, launcher=ranks(two, 2, "mpi" if run.job.ranking is None else "gloo")).succeeds()
    assert_learnt(two.metrics)
    assert two.metrics["workers"] == 2
    assert output.count("Ranking on test") == 1
    assert two.metrics["ranking"]["test"]["auc"] == pytest.approx(run.metrics["ranking"]["test"]["auc"], abs=0.02)
    if run.job.retrieval:
        found, alone = (each.metrics["retrieval"]["test"] for each in (two, run))
        assert found["users"] == alone["users"]
        assert found["ndcg@10"] == pytest.approx(alone["ndcg@10"], abs=0.03)
