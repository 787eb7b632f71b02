import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import ndcg_score

from tiercel.evaluate.ranking_metrics import merged
from tiercel.evaluate.retrieval_metrics import DEPTH, MODEL, RetrievalMetrics, Truth
from tiercel.search.exact import top_k

USERS, ITEMS = 300, 400


def as_lists(mask):
    return pa.array([np.flatnonzero(row) for row in mask], pa.list_(pa.int32()))


def judged(scores, chosen, seen, batch):
    states = []
    for start in range(0, len(chosen), batch):
        rows = slice(start, start + batch)
        excluded = as_lists(seen[rows])
        lists = {name: top_k(own[rows], np.eye(ITEMS), DEPTH, excluded)[0] for name, own in scores.items()}
        states.append(RetrievalMetrics(seen.sum(axis=0)))
        activity = seen[rows].sum(axis=1)
        states[-1].add(lists, Truth(as_lists(chosen[rows]), excluded), activity == 0, activity)
    return merged(states).result()


@pytest.mark.parametrize("batch", [16, USERS])
def test_metrics_match_a_plain_reference_at_any_batch_size(batch):
    rng = np.random.default_rng(0)
    chosen, seen = rng.random((USERS, ITEMS)) < 0.01, rng.random((USERS, ITEMS)) < 0.2
    seen[:40] = False
    scores = (rng.normal(size=chosen.shape) + 2 * chosen).astype(np.float32)
    result = judged({MODEL: scores, "popularity": rng.normal(size=chosen.shape)}, chosen, seen, batch)

    fresh = chosen & ~seen
    scored = fresh.any(axis=1)
    masked = np.where(seen, -1e9, scores)[scored]
    top = np.argsort(-masked, axis=1)[:, :10]
    hits = np.take_along_axis(fresh[scored], top, axis=1)
    assert result["ndcg@10"] == pytest.approx(ndcg_score(fresh[scored], masked, k=10))
    assert result["recall_at"]["10"] == pytest.approx(result["recall@10"])
    assert result["recall@10"] == pytest.approx(np.mean(hits.sum(1) / fresh[scored].sum(1)))
    assert result["mrr@10"] == pytest.approx(
        np.mean([1 / (list(row).index(True) + 1) if any(row) else 0 for row in hits])
    )
    assert result["hit_rate@10"] == pytest.approx(hits.any(axis=1).mean())
    assert result["coverage@10"] == len(set(top.ravel())) / ITEMS
    assert (result["users"], result["users_with_nothing_new"]) == (scored.sum(), USERS - scored.sum())
    assert result["cold_users"] == scored[:40].sum()
    assert result["baselines"]["popularity"]["verdict"] == "better"


def test_random_scores_get_chance_at_a_small_batch_and_no_verdict():
    rng = np.random.default_rng(1)
    chosen = np.eye(ITEMS, dtype=bool)[rng.integers(0, ITEMS, 2000)]
    scores = {name: rng.normal(size=chosen.shape) for name in (MODEL, "popularity")}
    result = judged(scores, chosen, np.zeros_like(chosen), batch=16)
    low, high = result["intervals"]["recall@10"]
    assert low < 10 / ITEMS < high < 0.05
    assert result["baselines"]["popularity"]["verdict"] == "unclear"


def test_of_items_chosen_in_order_each_gains_half_as_much_as_the_one_before():
    truth = Truth(pa.array([[7, 2, 5], [3]]), pa.array([[2], []]), include_seen=True, in_order=True)
    listed = np.array([[2, 5, 7, 9], [7, 3, -1, -1]])
    assert truth.gains(listed, slice(0, 2)).tolist() == [[0.5, 0.25, 1, 0], [0, 1, 0, 0]]
    assert truth.by_novelty["new"].gains(listed, slice(0, 2)).tolist() == [[0, 0.5, 1, 0], [0, 1, 0, 0]]
