"""Bundles that `tiercel run` made: serving must see what training saw."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from tiercel import Recommender, run
from tiercel.bundle.contents import Bundle
from tiercel.cli.evaluate import evaluate
from tiercel.cli.score import score
from tiercel.recommend.from_bundle import ready_lists
from tiercel.recommend.pipeline import ListOptions
from tiercel.recommend.scoring import stored


def test_the_query_tower_gives_the_stored_vectors(trained):
    bundle = Bundle(trained.bundle)
    users = stored(bundle, "users", np.arange(len(bundle.retrieval.users)))
    np.testing.assert_allclose(bundle.vectors("query", users), bundle.retrieval.user_vectors["towers"], atol=1e-4)


@pytest.mark.slow
def test_scoring_is_quiet(tiercel, trained, trained_job, tmp_path):
    done = tiercel("score", trained.bundle, trained_job.parent / "events.csv", "--output", tmp_path / "scores.csv")
    assert [line for line in done.stderr.splitlines() if not line.startswith(("Scoring", "Scored 8,000 rows"))] == []


def test_no_list_holds_an_item_from_the_users_raw_events(trained, trained_job):
    events = pd.read_csv(trained_job.parent / "events.csv")
    lists = Recommender.load(trained.bundle).recommend(k=30)
    assert set(events["user_id"].dropna()) <= set(lists["user_id"])
    assert lists.merge(events, on=["user_id", "item_id"]).empty


def test_a_new_user_gets_items_like_their_recent_ones(trained, trained_job):
    items = pd.read_csv(trained_job.parent / "items.csv")
    recent = items.groupby("department")["item_id"].agg(lambda ids: list(ids)[:4]).rename("recent_items")
    lists = Recommender.load(trained.bundle).recommend(recent.rename_axis("user_id").reset_index(), k=3).merge(items)
    assert set(lists["source"]) == {"personal"}
    assert (lists["department"] == lists["user_id"]).mean() > 4 / len(recent)


@pytest.mark.slow
def test_raw_test_rows_score_as_they_did_in_training_and_reranked_lists_are_stored(trained_job, tmp_path):
    """Without a history or aggregates, the rows' features are all in the files, so the figures must agree."""
    events = pd.read_csv(trained_job.parent / "events.csv", dtype=str)
    paths = {"train": tmp_path / "train.tsv", "valid": tmp_path / "valid.tsv", "test": tmp_path / "test.tsv"}
    for path, rows in zip(paths.values(), np.split(events, [6_000, 7_000]), strict=True):
        rows.to_csv(path, sep="\t", header=False, index=False)
    overrides = {"events.path": paths, "events.csv.columns": list(events), "split": {}, "users.history": False}
    as_judged = {"retrieval.rerank": True, "ranking.catch_up": False, "events.aggregates": False}
    result = run(trained_job, tmp_path / "run", overrides | as_judged, quiet=True)

    score(result.bundle, str(paths["test"]), tmp_path / "scores.parquet")
    evaluate(result.bundle, str(paths["test"]), tmp_path / "judged.json", trusted=True)
    liked, scores = events["rating"][7_000:].astype(float) >= 4, pd.read_parquet(tmp_path / "scores.parquet")["score"]
    for figures in (result.metrics["ranking"]["test"], json.loads((tmp_path / "judged.json").read_text())["ranking"]):
        expected = roc_auc_score(liked, scores), log_loss(liked, scores)
        assert (figures["auc"], figures["log_loss"]) == pytest.approx(expected, abs=1e-5)

    bundle, recommender = Bundle(result.bundle), Recommender.load(result.bundle)
    assert bundle.retrieval.ordering.rerank_weight > 0
    for num, user in enumerate(bundle.retrieval.users.ids[:20].to_pylist()):
        ready = ready_lists(bundle, np.array([num]), ListOptions(10)).scores[0].tolist()
        assert ready == recommender.recommend(["stranger", user])["score"][10:].tolist()
        assert ready == pytest.approx(recommender.recommend(user, k=30)["score"][:10].tolist(), abs=1e-5)
