"""The figures in metrics.json are those of the code that ships.

A job with no test split ships the model that the same job with one was judged as. Its public `Recommender` then has
to give the reported test figures.
"""

import numpy as np
import pandas as pd
import pytest

from tiercel import Recommender
from tiercel.ranking.blend import Blend
from tiercel.train import models
from tiercel.train.tasks import list_evaluation

SAMPLED = 150
JOBS = {
    "reranked": ["retrieval.rerank=true", "ranking.epochs=2", "ranking.catch_up=false"],
    # Whole histories, since which items a shorter one holds is drawn anew for another set of files.
    "without times": [
        "events.time=null",
        "users.history.last=150",
        "ranking=null",
        "events.categorical=[]",
        "events.numeric=[]",
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_the_recommender_reproduces_the_reported_test_figures(run_of, small_job, tmp_path, monkeypatch, job):
    # Some test users are then judged from the candidates that the weights learn from, and the rest afresh.
    for module in (list_evaluation, models):
        monkeypatch.setattr(module, "SAMPLE_USERS", SAMPLED)
    scanned, candidates = [], Blend.candidates
    monkeypatch.setattr(Blend, "candidates", lambda *given: scanned.append(len(given[1])) or candidates(*given))
    events = pd.read_csv(small_job.with_name("events.csv"))
    train, valid, test = events[:6400], events[6400:7200], events[7200:].copy()
    test.loc[test.index[:40], "user_id"] = [f"newcomer-{number % 20}" for number in range(40)]
    for name, rows in {"train": train, "valid": valid, "test": test}.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)

    def trained(*splits):
        paths = ", ".join(f"{name}: {tmp_path / name}.csv" for name in splits)
        keys = f"events.path={{{paths}}}", "split={}", "retrieval.epochs=2", *JOBS[job]
        return run_of(small_job, *keys).preprocessed().trained_here()

    reported = trained("train", "valid", "test").metrics
    judged = sum(reported["retrieval"]["test"][key] for key in ("users", "users_with_nothing_new"))
    # Validation is scanned before the signals are chosen and after, the test once, and everyone for the stored lists.
    *for_validation, sampled, others = scanned[: scanned.index(pd.concat([events, test])["user_id"].nunique())]
    assert for_validation == [SAMPLED, SAMPLED]
    assert sampled == SAMPLED < sampled + others <= judged
    model = Recommender.load(trained("train", "valid").folder.bundle)

    seen = pd.concat([train, valid]).groupby("user_id")["item_id"].agg(set)
    liked = test.query("rating >= 4").groupby("user_id")["item_id"].agg(set)
    truth = {user: new for user, items in liked.items() if (new := items - seen.get(user, set()))}
    lists = model.recommend(list(truth), k=10).groupby("user_id")["item_id"].agg(list)
    gains = 1 / np.log2(np.arange(10) + 2)
    hits = {user: np.isin(lists[user], list(items)) for user, items in truth.items()}
    expected = {
        "users": len(truth),
        "recall@10": np.mean([hits[user].sum() / len(items) for user, items in truth.items()]),
        "ndcg@10": np.mean([hits[user] @ gains / gains[: len(items)].sum() for user, items in truth.items()]),
        "coverage@10": lists.explode().nunique() / 150,
    }
    assert {name: reported["retrieval"]["test"][name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert reported["retrieval"]["test"]["by_user"]["cold"]["users"] > 5
