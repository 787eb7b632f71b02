"""How much work is enough: when training stops, and how many users are judged."""

import numpy as np
import pandas as pd
import pytest

from tiercel.job.schema import SequenceEncoder
from tiercel.models import sequence_settings
from tiercel.store.timelines import Timelines
from tiercel.train.loop.trainer import Monitor
from tiercel.train.tasks.list_evaluation import users_to_judge


def test_a_figure_that_does_not_leave_its_untrained_value_has_levelled_off():
    monitor = Monitor("lift", float, True, 0.003, (1.0,))
    assert monitor.has_levelled_off([1.001, 1.002], patience=2)
    assert not monitor.has_levelled_off([1.001], patience=2)
    assert not monitor.has_levelled_off([1.001, 1.004], patience=2)


@pytest.mark.parametrize(("hit_rate", "expected"), [(0.5, 8_192), (0.125, 10_756), (0.01, 16_384), (0, 16_384)])
def test_the_test_has_enough_users_for_five_percent_either_way(hit_rate, expected):
    """For hits and misses, that takes (1.96 / 0.05)^2 (1 - p) / p users."""
    margin = 1.96 * np.sqrt(hit_rate * (1 - hit_rate) / 4_000)
    figures = {"ndcg@10": hit_rate, "intervals": {"ndcg@10": [hit_rate - margin, hit_rate + margin]}}
    assert users_to_judge(figures | {"users": 4_000, "users_with_nothing_new": 0}) == expected


def test_workers_that_take_more_events_get_as_many_epochs_and_steps_as_one(monkeypatch):
    monkeypatch.setattr(sequence_settings, "MOST_EVENTS", 400_000)

    def settings(users, workers):
        timelines = Timelines(np.arange(users + 1) * 32, np.arange(users * 32) % 5_000)
        return sequence_settings.sequence_settings(SequenceEncoder(), timelines, 1, workers)

    one, same, more = settings(12_500, 1), settings(12_500, 3), settings(37_500, 3)
    assert same == one
    assert (more.epochs, more.batch_size) == (one.epochs, 3 * one.batch_size)


@pytest.mark.slow
def test_the_transformer_stays_where_it_adds_to_the_blend_and_is_soon_given_up_elsewhere(run_of, tmp_path):
    """Each item is followed by one of two others. Without `next_item`, only the transformer knows which came last."""
    rng = np.random.default_rng(0)
    successors, walks = rng.integers(0, 400, (400, 2)), [rng.integers(0, 400, 2_500)]
    for _ in range(9):
        walks.append(successors[walks[-1], rng.integers(0, 2, 2_500)])

    def results(items):
        events = {"user": np.tile(np.arange(2_500), 10), "item": items, "time": np.arange(25_000)}
        pd.DataFrame(events).to_csv(tmp_path / "events.csv", index=False)
        (tmp_path / "job.yaml").write_text(
            "version: 1\nevents: {path: events.csv, time: time}\nusers: {id: user}\nitems: {id: item}\n"
            "split: {test: 0}\nretrieval: {epochs: 1, catch_up: false, signals: {next_item: false},\n"
            "  sequence: {layers: 1, embedding_dim: 32, patience: 1, epochs: 3}}\n"
        )
        return run_of(tmp_path / "job.yaml").preprocessed().trained_here().metrics["retrieval"]

    ordered, random = results(np.concatenate(walks)), results(rng.integers(0, 400, 25_000))
    assert "sequence" in ordered["signals"]["weights"]
    assert ordered["sequence"]["epochs"][-1]["valid"] > 1.1
    assert "sequence" in random["signals"]["dropped"]
    assert [epoch["valid"] for epoch in random["sequence"]["epochs"]] == [pytest.approx(1, abs=0.003)]
