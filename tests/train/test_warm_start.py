"""Nothing is judged, or chosen, on events that a model or its ancestors have learnt from."""

import numpy as np
import pandas as pd
import pytest

from tiercel.bundle import known_events
from tiercel.bundle.contents import Bundle
from tiercel.evaluate import event_digests
from tiercel.recommend.files.assessment import assess

JOB = """version: 1
events: {path: events.csv}
users: {id: user}
items: {id: item}
split: {by: random, valid: 0.2, test: 0.2}
retrieval: {epochs: 3, batch_size: 256}
"""


@pytest.fixture(scope="module")
def noise():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"user": rng.integers(0, 300, 8000), "item": rng.integers(0, 400, 8000)}).drop_duplicates()


@pytest.fixture(scope="module")
def job_on(run_of, noise, tmp_path_factory):
    def job_on(rows, *overrides):
        folder = tmp_path_factory.mktemp("night")
        noise[:rows].to_csv(folder / "events.csv", index=False)
        (folder / "job.yaml").write_text(JOB)
        return run_of(folder / "job.yaml", *overrides)

    return job_on


@pytest.fixture(scope="module")
def monday(job_on):
    """By default, it has learnt all of its 6,000 events."""
    return job_on(6000).preprocessed().trained_here()


def held_out(run):
    ids = pd.read_parquet(run.folder.processed / "items.parquet")["_id"].astype(int).to_numpy()
    queries = pd.concat(pd.read_parquet(path) for path in run.folder.processed.glob("queries-*"))
    return {
        (int(user), item) for user, truth in zip(queries["_id"], queries["_truth"], strict=True) for item in ids[truth]
    }


def test_noise_stays_at_chance_and_a_grandchild_knows_what_its_grandparent_learnt(job_on, monday, noise):
    tuesday = job_on(None, f"training.warm_start={monday.folder.bundle}", "retrieval.catch_up=false")
    tuesday = tuesday.preprocessed().trained_here()
    new = set(noise[6000:].itertuples(False))
    assert held_out(tuesday) == held_out(job_on(None).preprocessed()) & new
    test = tuesday.metrics["retrieval"]["test"]
    assert test["recall@10"] < 0.06 and test["baselines"]["popularity"]["verdict"] != "better"
    wednesday = job_on(None, f"training.warm_start={tuesday.folder.bundle}", "split.test=0.6", "seed=1").preprocessed()
    assert len(held_out(wednesday)) > 100 and held_out(wednesday) <= held_out(tuesday)


def test_a_sample_of_a_large_log_still_proves_each_held_out_event_new(job_on, monday, noise, monkeypatch):
    def thinned(known):
        return {
            name: event_digests.Sample.of(own.digests, own.splits, 2 * event_digests.SAMPLE_SIZE)
            for name, own in known.items()
        }

    samples = known_events.bundle_samples
    monkeypatch.setattr(known_events, "bundle_samples", lambda bundle: thinned(samples(bundle)))
    found = held_out(job_on(None, f"training.warm_start={monday.folder.bundle}").preprocessed())
    assert len(found) > 200 and found <= set(noise[6000:].itertuples(False))


@pytest.mark.parametrize("knows", [True, False], ids=["preprocessed for it", "preprocessed without it"])
def test_with_too_few_new_events_the_earlier_choices_stand_and_there_is_no_verdict(job_on, monday, knows):
    warm = f"training.warm_start={monday.folder.bundle}"
    run = job_on(6050, "retrieval.epochs=null", *[warm] * knows).preprocessed().but(warm).trained_here()
    results, earlier = run.metrics["retrieval"], monday.metrics["retrieval"]
    assert not {"valid", "test"} & results.keys()
    assert results["blend"]["weights"] == Bundle(monday.folder.bundle).retrieval.ordering.weights
    assert results["best_epoch"] == earlier["best_epoch"]
    assert ("too few to judge" if knows else "nothing is chosen or judged") in " ".join(run.metrics["warnings"])


def test_one_validation_user_drops_no_signal(job_on, noise, tmp_path):
    noise[:2000].to_csv(tmp_path / "train.csv", index=False)
    noise[2000:].query("user == 7").to_csv(tmp_path / "valid.csv", index=False)
    paths = f"events.path={{train: {tmp_path}/train.csv, valid: {tmp_path}/valid.csv}}"
    results = job_on(1, paths, "split={}", "retrieval.epochs=1").preprocessed().trained_here().metrics
    assert results["retrieval"]["blend"]["dropped"] == [] and "item_to_item" in results["retrieval"]["blend"]["weights"]
    assert {own["verdict"] for own in results["retrieval"]["valid"]["baselines"].values()} == {"unclear"}


def test_evaluate_knows_the_bundles_own_events_however_they_are_given(trained, trained_job, tmp_path):
    events = pd.read_csv(trained_job.parent / "events.csv", dtype=str).dropna(subset=["user_id", "item_id", "rating"])
    events = events.assign(time=pd.to_datetime(events["time"])).sort_values("time")
    # Later, a fifth of the events recur, among others.
    items = events["item_id"].where(events.index % 5 == 0, events["item_id"].sample(frac=1, random_state=0).to_numpy())
    newer = events.assign(time=events["time"] + pd.Timedelta(days=365), item_id=items)

    def warnings(rows):
        rows.to_parquet(tmp_path / "rows.parquet")
        return " ".join(
            assess(Bundle(trained.bundle), str(tmp_path / "rows.parquet"), tmp_path, trusted=True)["warnings"]
        )

    assert "trained on 100% of the events in rows.parquet" in warnings(events[:500])
    assert "trained on 10% of" in warnings(pd.concat([events[:100], newer[:900]]))
    assert "trained on 100% of" in warnings(events[:500].drop(columns="time"))
    assert "trained on" not in warnings(newer)
