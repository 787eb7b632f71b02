"""Whole trainings in this process, on data made for one question each."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tiercel import Recommender
from tiercel.bundle.contents import Bundle
from tiercel.errors import InputError, TiercelError
from tiercel.recommend.files.assessment import assess
from tiercel.train.launch.worker_process import begin

GROUPS, PER_GROUP = 6, 20


def tastes(users=300, each=8, seed=0):
    """A user chooses only among the items of their own group."""
    rng = np.random.default_rng(seed)
    user = np.arange(users).repeat(each)
    item = user % GROUPS * PER_GROUP + np.concatenate(
        [rng.choice(PER_GROUP, each, replace=False) for _ in range(users)]
    )
    return pd.DataFrame({"user": user, "item": item, "time": 1_700_000_000 + rng.permutation(len(user))})


@pytest.fixture
def run_on(tmp_path, run_of):
    def run_on(job, **tables):
        for name, table in tables.items():
            table.to_parquet(tmp_path / f"{name}.parquet")
        (tmp_path / "job.yaml").write_text("version: 1\n" + "\n".join(line.strip() for line in job.splitlines()))
        return run_of(tmp_path / "job.yaml").preprocessed().trained_here()

    return run_on


@pytest.mark.slow
def test_an_item_with_only_a_vector_and_a_user_with_only_items_get_fitting_recommendations(run_on):
    groups = np.r_[np.arange(GROUPS).repeat(PER_GROUP), np.arange(GROUPS)]
    items = pd.DataFrame({"item": np.arange(len(groups)), "look": list(np.eye(GROUPS)[groups] * 100)})
    job = """
        events: {path: events.parquet, time: time}
        users: {id: user}
        items: {id: item, path: items.parquet, vector: [look]}
        retrieval: {epochs: 6}
        refit: true"""
    recommender = Recommender.load(run_on(job, events=tastes(), items=items).folder.bundle)
    never_chosen = [str(GROUPS * PER_GROUP + group) for group in range(GROUPS)]
    assert recommender.recommend(list(range(GROUPS)), k=1, allow=never_chosen)["item_id"].tolist() == never_chosen
    newcomer = recommender.recommend(pd.DataFrame({"user_id": ["new"], "recent_items": [["41", "42"]]}), k=5)
    assert set(groups[newcomer["item_id"].astype(int)]) == {2}


@pytest.mark.slow
def test_items_that_came_after_training_do_not_crowd_out_those_that_fit(run_on):
    """Lately, a user is less likely to choose any one newcomer than any one item of their own group."""
    events = tastes(users=1200).sort_values("time", ignore_index=True)
    late = events.index[int(0.9 * len(events)) :: 4]
    events.loc[late, "item"] = 1000 + np.arange(len(late)) % 16
    job = """
        events: {path: events.parquet, time: time}
        users: {id: user}
        items: {id: item}
        split: {valid: 0, test: 0.1}
        retrieval: {epochs: 4}"""
    found = Recommender.load(run_on(job, events=events).folder.bundle).recommend(k=5)
    assert (found["item_id"].astype(int) >= 1000).mean() < 0.05


@pytest.mark.slow
def test_without_times_the_item_to_item_signal_is_fitted_and_shipped(run_on):
    job = """
        events: {path: events.parquet}
        users: {id: user}
        items: {id: item}
        split: {valid: 0, test: 0.1}
        retrieval: {epochs: 1}"""
    run = run_on(job, events=tastes())
    assert sum(run.metrics["retrieval"]["signals"]["weights"]["item_to_item"]) > 0
    assert list(run.metrics["retrieval"]["test"]["baselines"]) == ["popularity", "item_to_item"]
    users = pd.DataFrame({"user_id": ["3", "new"], "recent_items": [None, ["61", "62", "63"]]})
    found = Recommender.load(run.folder.bundle).recommend(users, k=5)
    assert (found["item_id"].astype(int) // PER_GROUP).tolist() == [3] * 10


@pytest.mark.slow
def test_repeats_and_new_items_are_two_lists_each_judged_as_it_is_served(run_on, tiercel, serving, tmp_path):
    """Each week a user buys their two staples, and tries one more item of their group."""
    chosen = tastes(users=120, each=11).assign(turn=np.tile(np.arange(11), 120))
    weeks = [chosen[chosen["turn"].isin([0, 1, 2 + week])] for week in range(9)]
    *past, future = (own.assign(time=own["time"] + 10_000 * week) for week, own in enumerate(weeks))
    job = """
        events: {path: events.parquet, time: time}
        users: {id: user}
        items: {id: item}
        split: {valid: 0.125, test: 0.125}
        retrieval: {include_seen: true, epochs: 4}"""
    run = run_on(job, events=pd.concat(past))
    test, recommender = run.metrics["retrieval"]["test"], Recommender.load(run.folder.bundle)
    assert test["by_novelty"]["repeats"]["ndcg@10"] > 0.99
    assert (
        test["by_novelty"]["new"]["recall@10"] > 0.7 > test["baselines"]["popularity"]["by_novelty"]["new"]["recall@10"]
    )

    own = chosen.query("user == 5")["item"].astype(str).tolist()
    assert set(recommender.recommend(5, k=2)["item_id"]) == set(own[:2])
    again = recommender.recommend([5, "nobody"], k=50, only_seen=True, exclude=[own[2]], explain=True)[
        "item_id"
    ].tolist()
    assert set(again[:2]) == set(own[:2]) and sorted(again) == sorted(own[:2] + own[3:10])
    with pytest.raises(InputError, match="Ask for one of the two"):
        recommender.recommend(5, only_seen=True, include_seen=False)

    future.to_parquet(tmp_path / "future.parquet")
    judged = assess(Bundle(run.folder.bundle), str(tmp_path / "future.parquet"), tmp_path)["retrieval"]["by_novelty"]
    for name, flag, wanted in (("repeats", "--only-seen", "turn < 2"), ("new", "--exclude-seen", "turn >= 2")):
        tiercel("recommend", run.folder.bundle, flag, "--output", tmp_path / "lists.csv")
        hits = future.query(wanted).merge(
            pd.read_csv(tmp_path / "lists.csv"), left_on=["user", "item"], right_on=["user_id", "item_id"]
        )
        assert judged[name]["mrr@10"] == pytest.approx((1 / hits.groupby("user")["rank"].min()).sum() / 120)
    with serving(run.folder.bundle) as client:
        answer = client.post("/recommend", json={"user_id": 5, "only_seen": True, "k": 50, "exclude": [own[2]]}).json()
        assert [item["item_id"] for item in answer["items"]] == again
        assert client.post("/recommend", json={"user_id": "nobody", "only_seen": True}).json()["items"] == []


@pytest.mark.parametrize(
    "section", ["ranking: {epochs: 3", "retrieval: {model: joint, epochs: 3"], ids=["dlrm", "joint"]
)
@pytest.mark.slow
def test_the_shipped_ranker_has_learnt_from_the_held_out_events_and_its_figures_have_not(run_on, section):
    """Item 0 is liked until the test begins, and then floods the log and is not."""
    rng = np.random.default_rng(0)
    events = pd.DataFrame({"user": rng.integers(0, 200, 4000), "item": rng.integers(0, 40, 4000), "time": range(4000)})
    events["y"] = (events["item"] % 2 == 0).astype(int)
    events.loc[3600::2, ["item", "y"]] = 0
    job = "events: {path: events.parquet, time: time, label: y, aggregates: false}\n"
    job += "users: {id: user}\nitems: {id: item}\n" + section
    rows, scores, figures = pd.DataFrame({"user": range(50), "item": 0}), [], []
    for ending in ("}", ", catch_up: false}"):
        run = run_on(job + ending, events=events)
        scores.append(Recommender.load(run.folder.bundle).score(rows)["score"].mean())
        figures.append(run.metrics["ranking"]["test"]["log_loss"])
    assert scores[0] < 0.7 < 0.9 < scores[1] and figures[0] == figures[1]


@pytest.mark.slow
def test_random_events_and_labels_score_at_chance_and_the_run_says_so(run_on):
    rng = np.random.default_rng(1)
    events = pd.DataFrame(
        {name: rng.integers(0, size, 6000) for name, size in {"user": 400, "item": 400, "y": 2}.items()}
    )
    job = """
        events: {path: events.parquet, time: time, label: y}
        users: {id: user}
        items: {id: item}
        split: {by: random, test: 0.3}
        retrieval: {batch_size: 16, epochs: 2}
        ranking: {epochs: 2}"""
    metrics = run_on(job, events=events.assign(time=1_700_000_000 + rng.integers(0, 50, 6000))).metrics
    assert metrics["retrieval"]["test"]["recall@10"] < 0.05
    assert metrics["ranking"]["test"]["auc"] == pytest.approx(0.5, abs=0.04)
    assert any("does not clearly beat popularity" in warning for warning in metrics["warnings"])


def test_several_labels_from_numbers_alone_with_a_last_batch_of_one(run_on):
    rng = np.random.default_rng(2)
    x = rng.normal(size=2001)
    events = pd.DataFrame({"x": x, "seconds": 5000 + 300 * x + rng.normal(0, 30, 2001), "click": x > 0.5})
    job = """
        events: {path: events.parquet, numeric: [x], label: [{column: seconds, kind: regression}, click]}
        split: {by: row_order}
        ranking: {batch_size: 32, epochs: 6}"""
    run = run_on(job, events=events)
    labels = run.metrics["ranking"]["test"]["labels"]
    assert run.metrics["rows"]["train"] % 32 == 1
    assert labels["seconds"]["rmse"] < 50 < 250 < labels["seconds"]["baseline_rmse"]
    assert labels["click"]["auc"] > 0.99
    scores = Recommender.load(run.folder.bundle).score(pd.DataFrame({"x": [1.5]}))
    assert scores["score"].item() == pytest.approx(5450, abs=80)
    assert scores["score_click"].item() > 0.8


@pytest.mark.slow
def test_a_warm_start_keeps_known_ids_embeddings_and_adds_rows_for_new_ones(run_on):
    job = """
        events: {path: events.parquet, time: time}
        users: {id: user}
        items: {id: item}
        retrieval: {epochs: 2}"""
    earlier = run_on(job, events=tastes())
    later_events = tastes(seed=1).replace({"item": {0: 500}})
    still = job.replace("epochs: 2", "epochs: 1, learning_rate: 1e-9")
    later = run_on(f"{still}\ntraining: {{warm_start: {earlier.folder.bundle}}}", events=later_events)
    before, after = (Recommender.load(run.folder.bundle).item_embeddings().iloc[:, :64] for run in (earlier, later))
    kept = before.index.drop("0")
    np.testing.assert_allclose(after.loc[kept], before.loc[kept], atol=1e-5)
    assert (before @ after.loc["500"]).max() < 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("first", "then"), [("tensorflow", "torch"), ("torch", "tensorflow")])
def test_a_warm_start_carries_a_whole_model_across_frameworks(ranking, tmp_path, first, then):
    earlier = ranking.but(f"training.framework={first}", "ranking.epochs=1", "ranking.catch_up=false").trained_here()
    keys = f"training.framework={then}", f"training.warm_start={earlier.folder.bundle}", "ranking.learning_rate=1e-9"
    later = earlier.but(*keys, root=tmp_path / "later").trained_here()
    assert later.metrics["ranking"]["test"]["auc"] == pytest.approx(earlier.metrics["ranking"]["test"]["auc"], abs=1e-4)


@pytest.mark.slow
def test_items_that_only_held_out_events_name_cannot_be_listed_before_them(run_on):
    """Listing the never-seen items would find half of what is chosen in this noise."""
    rng = np.random.default_rng(3)
    events = pd.DataFrame({"user": rng.integers(0, 300, 4000), "item": rng.integers(0, 400, 4000)})
    events.loc[3200:3599:2, "item"] = 1000 + rng.integers(0, 10, 200)
    events.loc[3600::2, "item"] = 2000 + rng.integers(0, 10, 200)
    job = """
        events: {path: events.parquet, time: time}
        users: {id: user}
        items: {id: item}
        retrieval: {epochs: 1}"""
    results = run_on(job, events=events.assign(time=1_700_000_000 + np.arange(4000))).metrics["retrieval"]
    assert max(results[split]["recall@10"] for split in ("valid", "test")) < 0.05


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.exhaustive
def test_the_frameworks_agree_on_movielens(shared_data, run_of):
    files = {"events": "ratings.csv", "items": "movies.csv"}
    paths = [f"{table}.path={shared_data / 'ml-latest-small' / name}" for table, name in files.items()]
    keras = run_of(Path(__file__).parents[2] / "workflows/movielens.yaml", *paths).preprocessed()
    runs = keras, keras.but("training.framework=torch", root=keras.folder.root.with_name("movielens-torch"))
    ours, theirs = (run.trained_here().metrics for run in runs)
    for section, name in (("retrieval", "ndcg@10"), ("ranking", "auc")):
        print(name, ours[section]["test"][name], theirs[section]["test"][name])
        assert ours[section]["test"][name] == pytest.approx(theirs[section]["test"][name], abs=0.01)


def test_divergence_stops_the_run_with_its_cause_and_writes_no_bundle(ranking, framework):
    with pytest.raises(TiercelError, match=r"diverged in ranking, epoch 1.*lower `learning_rate` \(now 1e\+30\)"):
        ranking.but(framework, "ranking.learning_rate=1e30").trained_here()
    assert not ranking.folder.bundle.exists()


def test_tables_that_cannot_fit_are_refused_before_training(ranking):
    with pytest.raises(InputError, match=r"largest tables are user_id \(\d+ ids.*`ranking.embedding_dim`"):
        ranking.but("ranking.embedding_dim=2000000000").trained_here()


def test_training_needs_processed_data_that_matches_the_job(ranking, run_of, small_job):
    for run, message in (
        (run_of(small_job), "no processed data"),
        (ranking.but("split.valid=0.2"), "other data settings"),
        (ranking.but("ranking.model=absent.module:build"), "there is no module absent.module"),
    ):
        with pytest.raises(InputError, match=message):
            begin(run.job, run.folder, 1, "tensorflow")
    assert not begin(ranking.but("ranking.learning_rate=0.5").job, ranking.folder, 1, "tensorflow").up_to_date


def test_a_finished_run_is_skipped(tiercel, trained, trained_job):
    written = trained.metrics.stat().st_mtime_ns
    assert tiercel("run", trained_job, "--run-dir", trained.root).stderr.count("is up to date") == 2
    assert trained.metrics.stat().st_mtime_ns == written


def test_a_damaged_part_is_one_message(ranking):
    with (ranking.folder.processed / "train/part-00000.parquet").open("r+b") as part:
        part.seek(9_000)
        part.write(bytes(8_192))
    with pytest.raises(InputError, match=r"is damaged: train/part-00000.parquet.*tiercel preprocess"):
        begin(ranking.job, ranking.folder, 1, "tensorflow")


def test_editing_a_users_model_makes_it_train_again(ranking, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    run, keys = ranking.but("ranking.model=edited:build"), []
    for width in (8, 8, 16):
        (tmp_path / "edited.py").write_text(f"WIDTH = {width}")
        keys.append(begin(run.job, run.folder, 1, "tensorflow").data_key)
    assert keys[0] == keys[1] != keys[2]
