"""Null labels, sample weights, a position bias and objectives, on planted data."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.metrics import log_loss, roc_auc_score

from tiercel import Recommender
from tiercel.sample.demo_files import write_sample

pytestmark = pytest.mark.slow

KEPT = 0.5  # of the rows without a click


def planted(rows):
    """Good items are mostly shown in low slots. A conversion is known only for a click."""
    rng = np.random.default_rng(0)
    item = rng.integers(0, 20, rows)
    slot = np.where(rng.random(rows) < 0.7, np.where(item % 2, 4, 1), rng.integers(1, 5, rows))
    click = rng.random(rows) < np.where(item % 2, 0.6, 0.3) / slot
    log = pd.DataFrame({"user": rng.integers(0, 300, rows), "item": item, "slot": slot, "click": click * 1})
    log["conversion"] = pd.Series(rng.random(rows) < 0.3, dtype=float).where(click)
    log["weight"] = np.where(click, 1, 1 / KEPT)
    return log[click | (rng.random(rows) < KEPT)]


@pytest.fixture(scope="module", params=["tensorflow", "torch"])
def clicks(request, tiercel, made_once):
    def make(folder):
        folder.mkdir()
        planted(40_000).to_csv(folder / "log.csv", index=False)
        job = {"version": 1, "events": {"path": "log.csv", "label": ["click", "conversion"]}}
        job |= {"users": {"id": "user"}, "items": {"id": "item"}, "training": {"framework": request.param}}
        job["ranking"] = {"epochs": 3, "position": "slot", "sample_weight": "weight"}
        (folder / "job.yaml").write_text(yaml.safe_dump(job))
        tiercel("run", folder / "job.yaml", "--run-dir", folder)

    return made_once(f"planted-{request.param}", make)


@pytest.mark.ci_runs("tensorflow")
def test_scores_are_those_of_the_top_slot_in_the_unsampled_log(clicks):
    rows = planted(2_000)
    scores = Recommender.load(clicks / "bundle").score(rows)
    assert scores.score.groupby(rows.item % 2).mean().tolist() == pytest.approx([0.3, 0.6], abs=0.05)
    assert scores.score_conversion.mean() == pytest.approx(0.3, abs=0.03)
    assert scores.equals(Recommender.load(clicks / "bundle").score(rows.drop(columns="slot")))


def test_a_null_label_drops_no_row_and_the_metrics_are_weighted(clicks):
    metrics, log = json.loads((clicks / "metrics.json").read_text()), planted(40_000)
    assert sum(metrics["rows"].values()) == len(log)
    click, conversion = metrics["ranking"]["test"]["labels"].values()
    assert conversion["rows"] == pytest.approx(click["rows"] * log.click.mean(), rel=0.1)
    rate = np.average(log.click, weights=log.weight)
    assert (click["positive_rate"], click["mean_prediction"]) == pytest.approx((rate, rate), abs=0.02)
    assert click["network"]["mean_prediction"] == pytest.approx(rate, abs=0.03)


def test_evaluate_weighs_and_masks_as_scikit_learn_does(clicks, tiercel, tmp_path):
    rows = planted(3_000).assign(slot=1)
    rows.to_csv(tmp_path / "new.csv", index=False)
    tiercel("evaluate", clicks / "bundle", tmp_path / "new.csv", "--trust-events", "--output", tmp_path / "found.json")
    found = json.loads((tmp_path / "found.json").read_text())["ranking"]["labels"]
    scores, known = Recommender.load(clicks / "bundle").score(rows), rows.conversion.notna()
    assert found["click"]["auc"] == pytest.approx(roc_auc_score(rows.click, scores.score, sample_weight=rows.weight))
    assert found["click"]["log_loss"] == pytest.approx(log_loss(rows.click, scores.score, sample_weight=rows.weight))
    assert found["conversion"]["auc"] == pytest.approx(
        roc_auc_score(rows.conversion[known], scores.score_conversion[known])
    )


@pytest.fixture(scope="module")
def offers(tiercel, made_once):
    """The sample's offers slot, with retrieval in front."""

    def make(folder):
        write_sample(folder, users=300, items=90, events=12_000)
        keys = "retrieval.epochs=1", "retrieval.signals.item_to_item=false", "ranking.epochs=2"
        tiercel("run", folder / "offers.yaml", "--run-dir", folder / "run", *(f"--set={key}" for key in keys))

    return made_once("offers", make)


@pytest.mark.parametrize("context", [{}, {"store": "north", "time": "2024-06-30 12:00"}])
def test_the_objective_of_score_orders_the_lists_and_explains_them(offers, context):
    model = Recommender.load(offers / "run/bundle")
    users = pd.read_csv(offers / "pages.csv").user_id.unique()[:5]
    lists = model.recommend(users, context=context, explain=True)
    scores = model.score(lists[["user_id", "item_id"]].assign(**context))
    assert scores.objective.to_numpy() == pytest.approx((scores.score + 0.05 * scores.score_spend).to_numpy(), abs=1e-6)
    assert lists.score.to_numpy() == pytest.approx(scores.objective.to_numpy(), abs=1e-5)
    assert (lists.groupby("user_id").score.diff().dropna() <= 0).all()
    assert lists.because.isin(["predicted bought", "predicted spend"]).mean() > 0.5


def test_the_report_shows_what_matters_and_how_rows_are_ordered_where_they_compete(offers):
    ranking = json.loads((offers / "run/metrics.json").read_text())["ranking"]
    assert {"slot", "discount"} <= set(list(ranking["features"])[:5])
    assert ranking["test"]["gauc"] > 0.55 and ranking["test"]["request_ndcg"] > 0.65
    assert "What the ranker goes by" in (offers / "run/report.html").read_text()


def crazes(folder, **columns):
    """Each week, other items sell. Nothing but their recent rate tells which."""
    rng = np.random.default_rng(0)
    day, item = np.sort(rng.random(12_000) * 140), rng.integers(0, 15, 12_000)
    bought = rng.random(12_000) < np.where(rng.random((15, 20)) < 0.3, 0.6, 0.1)[item, day.astype(int) // 7]
    log = pd.DataFrame({"user": rng.integers(0, 200, 12_000), "item": item, "bought": bought * 1})
    log.assign(time=1_700_000_000 + (day * 86_400).astype(int), **columns).to_csv(folder / "log.csv", index=False)
    return ranker_job(folder, list(columns))


def ranker_job(folder, numeric):
    job = {"version": 1, "events": {"path": "log.csv", "time": "time", "label": "bought", "numeric": numeric}}
    (folder / "job.yaml").write_text(
        yaml.safe_dump(job | {"users": {"id": "user"}, "items": {"id": "item"}, "ranking": {"epochs": 2}})
    )
    return folder / "job.yaml"


def test_a_ranker_gets_recent_rates_unasked_where_they_help(tiercel, tmp_path):
    tiercel("run", crazes(tmp_path), "--run-dir", tmp_path / "run")
    ranking = json.loads((tmp_path / "run/metrics.json").read_text())["ranking"]
    assert ranking["automatic_aggregates"]["kept"] and ranking["test"]["auc"] > 0.65
    # Nobody keeps them fresh, so a later row is not told that nothing has sold since.
    rows, model = pd.DataFrame({"user": 1, "item": range(15)}), Recommender.load(tmp_path / "run/bundle")
    assert model.score(rows.assign(time=1_800_000_000), features=True).equals(model.score(rows, features=True))


def test_recent_rates_are_left_out_where_they_tell_only_what_the_ids_do(tiercel, tmp_path):
    # Rates never change. A sample of the rows shows little of each item's, and its last 28 days show much.
    rng, rows = np.random.default_rng(0), 250_000
    item, time = rng.integers(0, 8_000, rows), np.sort(rng.integers(0, 60 * 86_400, rows)) + 1_700_000_000
    log = {"user": rng.integers(0, 5_000, rows), "item": item, "time": time}
    pd.DataFrame(log | {"bought": (rng.random(rows) < rng.random(8_000)[item]) * 1}).to_csv(
        tmp_path / "log.csv", index=False
    )
    keys = "--run-dir", tmp_path / "run", "--set=ranking={epochs: 1, calibrate: false, catch_up: false}"
    assert "recent counts and rates are off" in tiercel("run", ranker_job(tmp_path, []), *keys).stderr
    trial = json.loads((tmp_path / "run/metrics.json").read_text())["ranking"]["automatic_aggregates"]
    # Knowing each rate exactly, which is uniform, gives a log loss of 1/2.
    assert not trial["kept"] and 0.49 < trial["valid_without"] < 0.54


def test_a_feature_that_gives_the_label_away_is_named(tiercel, tmp_path):
    said = tiercel(
        "run", crazes(tmp_path, paid=lambda log: log.bought * (log.user + 1)), "--run-dir", tmp_path / "run"
    ).stderr
    assert "The feature 'paid' alone has an AUC of " in said


def test_recent_rates_are_left_out_where_they_tell_nothing(tiercel, tmp_path):
    job = crazes(tmp_path, bought=np.random.default_rng(1).integers(0, 2, 12_000))
    keys = "--set=events.numeric=[]", "--set=ranking.epochs=1", "--set=ranking.calibrate=false"
    assert "recent counts and rates are off" in tiercel("run", job, "--run-dir", tmp_path / "run", *keys).stderr


def test_a_ranker_without_a_label_looks_up_each_candidates_own_features(tiercel, tmp_path):
    """Were the chosen item's discount given to the others too, it could not tell them apart."""
    write_sample(tmp_path, users=300, items=90, events=60_000)
    keys = [
        "events.label=null",
        "ranking={epochs: 3}",
        "retrieval.epochs=1",
        "retrieval.include_seen=true",
        "refit=true",
    ]
    keys += [
        "events.where=[{column: bought, above: 0}]",
        "events.aggregates={sales: {by: [item_id, store], windows: 7d}}",
    ]
    tiercel("run", tmp_path / "offers.yaml", "--run-dir", tmp_path / "run", *(f"--set={key}" for key in keys))
    offers = pd.read_csv(tmp_path / "offers.csv").nlargest(30, "discount").assign(user_id="user-001")
    model = Recommender.load(tmp_path / "run/bundle")
    during, elsewhere = (model.score(offers.assign(time=offers.starts, **own)).score for own in ({}, {"store": "east"}))
    assert during.mean() > 1.2 * elsewhere.mean()
