"""What weights, sessions and text have to teach, in each framework."""

import numpy as np
import pandas as pd
import pytest
import yaml

from tiercel import Recommender


@pytest.fixture
def trained_on(run_of, tmp_path):
    def trained_on(job, *overrides, **tables):
        for name, table in tables.items():
            table.to_csv(tmp_path / f"{name}.csv", index=False)
        (tmp_path / "job.yaml").write_text(yaml.safe_dump({"version": 1, **job}))
        return run_of(tmp_path / "job.yaml", *overrides).preprocessed().trained_here()

    return trained_on


@pytest.mark.parametrize("model", ["two_tower", pytest.param("joint", marks=pytest.mark.slow)])
def test_the_towers_and_the_signals_prefer_what_weighs_more(trained_on, framework, model):
    rng = np.random.default_rng(0)
    events = pd.DataFrame({"user": rng.integers(0, 400, 2400), "item": rng.integers(0, 40, 2400)})
    events["hours"], events["liked"] = np.where(events["item"] % 2, 200, 0.1), rng.random(2400) < 0.9
    job = {"events": {"path": "events.csv", "weight": "hours", "label": "liked"}, "split": {"valid": 0, "test": 0}}
    job |= {"users": {"id": "user"}, "items": {"id": "item"}, "retrieval": {"model": model, "epochs": 3}}
    found = Recommender.load(trained_on(job, framework, events=events).folder.bundle)
    towers = (found.user_embeddings() @ found.item_embeddings().T).idxmax(axis=1)
    assert (towers.astype(int) % 2).mean() > 0.9 and (found.recommend(k=5)["item_id"].astype(int) % 2).mean() > 0.9


@pytest.mark.parametrize("is_ordered", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["sessions", "baskets"])
def test_new_sessions_are_judged_from_their_own_items_and_a_new_item_is_placed_by_its_words(trained_on, is_ordered):
    rng, topics = np.random.default_rng(0), np.arange(130) % 10
    items = pd.DataFrame({"item": range(130), "title": [f"Topic{t} thing{n % 7}" for n, t in enumerate(topics)]})
    visits = np.arange(4000) // 4
    events = pd.DataFrame({"visit": visits, "item": visits % 10 + 10 * rng.integers(0, 12, 4000)})
    events["time"] = 10**9 + (np.arange(4000) if is_ordered else visits)
    job = {"events": {"path": "events.csv", "time": "time", "session": "visit"}, "retrieval": {"epochs": 4}}
    job["items"] = {"id": "item", "path": "items.csv", "text": "title"}
    run = trained_on(job, events=events, items=items)
    for test in (run.metrics["retrieval"]["test"], run.metrics["retrieval"]["together"]["test"]):
        assert test["recall@10"] > 0.85 and test["baselines"]["co_occurrence"]["recall@10"] > 0.85
        assert test["baselines"]["popularity"]["verdict"] == "better"
    model = Recommender.load(run.folder.bundle)
    for new in range(120, 130):
        assert set(model.similar_items(new, k=5)["similar_item_id"].astype(int) % 10) == {new % 10}
    assert set(model.together([3, 13], k=5)["item_id"].astype(int) % 10) == {3}


@pytest.mark.slow
def test_a_pretrained_encoder_places_a_new_item_that_shares_no_word(trained_on, sentence_encoder, tiercel, tmp_path):
    titles = ["dog", "kitten", "puppy", "hamster", "guitar", "violin", "piano", "trumpet"]
    rng, users = np.random.default_rng(0), np.arange(1500) // 3
    events = pd.DataFrame({"user": users, "item": 4 * (users % 2) + rng.integers(0, 4, 1500)})
    job = {"events": {"path": "events.csv"}, "users": {"id": "user"}, "retrieval": {"epochs": 5}}
    job["items"] = {"id": "item", "path": "items.csv", "text": {"title": {"encoder": sentence_encoder}}}
    run = trained_on(job, events=events, items=pd.DataFrame({"item": range(8), "title": titles}))
    (tmp_path / "new.csv").write_text("item,title\n8,cat\n9,cello\n")
    tiercel("update", run.folder.bundle, "--items", tmp_path / "new.csv", "--output", tmp_path / "updated")
    tiercel("preprocess", run.job_file, "--run-dir", tmp_path / "again")
    vectors = Recommender.load(tmp_path / "updated").item_embeddings().to_numpy()[:, :-1]
    assert (vectors[8] - vectors[9]) @ (vectors[:4].mean(axis=0) - vectors[4:8].mean(axis=0)) > 0


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_shops_job_runs_on_two_ranks_with_a_refit_and_an_index(run_of, small_job, framework, train, ranks):
    keys = "refit=true", "retrieval.index=faiss", "retrieval.rerank=true", "retrieval.epochs=1", "ranking.epochs=1"
    run = run_of(small_job.with_name("shop.yaml"), framework, *keys, "retrieval.sequence.epochs=1").preprocessed()
    train(run, launcher=ranks(run, 2)).succeeds()
    assert run.metrics["ranking"]["test"]["auc"] > 0.5 and run.metrics["retrieval"]["together"]["test"]["users"] > 50
    lists = Recommender.load(run.folder.bundle).recommend(k=7, where="price<60", at_most={"brand": 1})
    brands = lists.merge(pd.read_csv(small_job.with_name("catalogue.csv"))).groupby("user_id")["brand"].nunique()
    assert set(brands) == {7}
