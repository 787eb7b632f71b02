import shutil
import tracemalloc
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from tiercel.bundle.sequence import SequenceNetwork
from tiercel.errors import Interrupted
from tiercel.frameworks.starting import framework_class
from tiercel.job.schema import SequenceEncoder
from tiercel.models.sequence_rows import sequence_rows
from tiercel.models.sequence_settings import SequenceSettings, sequence_settings
from tiercel.signals.sequence import encode_timelines
from tiercel.store.event_log import EventLog, Pace
from tiercel.store.processed import Processed
from tiercel.store.timelines import Timelines
from tiercel.train.data import TrainingData
from tiercel.train.loop.interruption import stop_requested
from tiercel.train.loop.warm_start import EarlierModel
from tiercel.train.session import BYTES_AN_EVENT, Session
from tiercel.train.tasks.sequence import SequenceTask


def lessons(rows):
    """For each position with targets: the items that it sees, and those targets."""
    columns, found = rows.columns, []
    for row, at in np.argwhere(columns["target_count"]):
        own = columns["segments"][row, : at + 1] == columns["segments"][row, at]
        targets = rows.targets[columns["first_target"][row, at] :][: columns["target_count"][row, at]]
        found.append((columns["items"][row, : at + 1][own].tolist(), targets.tolist()))
    return sorted(found)


def test_short_users_share_a_row_and_a_long_one_is_cut_from_its_end():
    timelines = Timelines(np.array([0, 5, 5, 6, 9]), np.arange(9), np.arange(9))
    rows = sequence_rows(timelines, 3, 1, False, 1, 0)
    assert lessons(rows) == [([0], [1]), ([1], [2]), ([1, 2], [3]), ([1, 2, 3], [4]), ([6], [7]), ([6, 7], [8])]
    assert (len(rows), len(sequence_rows(timelines, 3, 1, False, 5, 0))) == (2, 5)


def test_repeats_are_targets_only_where_seen_items_may_be_recommended():
    timelines = Timelines(np.array([0, 4]), np.array([4, 4, 5, 4]), np.arange(4))
    assert lessons(sequence_rows(timelines, 8, 1, False, 1, 0)) == [([4], [5]), ([4, 4], [5])]
    assert lessons(sequence_rows(timelines, 8, 1, True, 1, 0)) == [([4], [4]), ([4, 4], [5]), ([4, 4, 5], [4])]


def test_a_basket_is_shuffled_and_its_targets_reach_through_the_next_basket():
    timelines = Timelines(np.array([0, 30]), np.arange(30), np.arange(30) // 10)
    found = {len(seen): (seen, targets) for seen, targets in lessons(sequence_rows(timelines, 32, 1, False, 1, 0))}
    seen, targets = found[10]
    assert seen != sorted(seen) == list(range(10))
    assert sorted(targets) == list(range(10, 20))
    assert sorted(found[4][0] + found[4][1]) == list(range(20))


def test_weights_move_with_their_shuffled_items_and_gaps_stay_in_place():
    weights = np.arange(1.0, 10.0)
    rows = sequence_rows(Timelines(np.array([0, 9]), np.arange(9), np.arange(9) // 3 * 5, weights), 8, 1, True, 1, 0, 5)
    items, marks = rows.columns["items"][0], rows.marks[rows.columns["events"][0]]
    assert items.tolist() != sorted(items)
    np.testing.assert_allclose(marks[:, 3], np.log(weights[items]), rtol=1e-6)
    assert marks[:, 0].tolist() == [0, 1, 1, 0, 1, 1, 0, 1]
    np.testing.assert_allclose(rows.target_weights, weights[rows.targets] ** 0.5 / (weights**0.5).mean(), rtol=1e-6)


def test_rows_are_made_within_the_memory_that_the_bound_on_events_allows_for():
    rng, events = np.random.default_rng(0), 200_000
    timelines = Timelines(np.arange(0, events + 1, 50), rng.integers(5000, size=events), np.arange(events))
    timelines = replace(timelines, weights=rng.random(events).astype(np.float32) + 0.5)
    tracemalloc.start()
    try:
        sequence_rows(timelines, 64, 4, False, 16, 0)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 20 < peak / events < BYTES_AN_EVENT


def test_timelines_that_teach_nothing_give_a_batch_of_empty_rows():
    for timelines in Timelines(np.zeros(3, int), np.zeros(0, int)), Timelines(np.arange(3), np.arange(2)):
        rows = sequence_rows(timelines, sequence_settings(SequenceEncoder(), timelines, None).length, 1, False, 4, 0)
        assert (len(rows), rows.events) == (4, 0)


@pytest.fixture(scope="module")
def run(run_of, small_job):
    return run_of(small_job, "refit=true").preprocessed()


@pytest.fixture(params=["tensorflow", "torch"])
def trained_in(request, run):
    pytest.importorskip(request.param)

    def trained_in(folder, epochs, measure, *overrides, earlier=None):
        session = Session(framework_class(request.param)(), folder, earlier=earlier)
        data = TrainingData(session, Processed(run.folder.processed), [])
        return (
            SequenceTask(session, data, run.but(f"retrieval.sequence.epochs={epochs}", *overrides).job, measure),
            data,
            session,
        )

    return trained_in


@pytest.mark.slow
def test_it_learns_keeps_its_vectors_through_other_vocabularies_and_exports_them(trained_in, monkeypatch, tmp_path):
    measured = []

    def measure(networks):
        measured.append(networks.items())
        return [0.1, 0.2, 0.3, 0.2][len(measured) - 1]

    task, data, session = trained_in(tmp_path / "checkpoints", 4, measure)
    assert task.results["epochs"][-1]["loss"] < task.results["epochs"][0]["loss"] - 0.1
    assert task.results["events_per_second"] > task.results["rows_per_second"]
    np.testing.assert_array_equal(task.networks().items(), measured[2])

    monkeypatch.setattr(SequenceSettings, "for_catching_up", lambda own, _: replace(own, epochs=1, learning_rate=1e-9))
    task.refit(TrainingData(session, data.view.refit, []))
    networks, timelines = task.networks(), data.timelines(1, 10**6)
    assert np.corrcoef(networks.items().ravel(), measured[2].ravel())[0, 1] > 0.99
    task.export(tmp_path / "bundle")
    saved = SequenceNetwork(tmp_path / "bundle/models/sequence")
    vectors = [
        encode_timelines(network, timelines, networks.items(), task.settings.length, timelines.usual_gap)
        for network in (networks.users, lambda events: saved(events)["vector"])
    ]
    np.testing.assert_allclose(*vectors, atol=1e-4)


@pytest.mark.slow
def test_a_warm_start_carries_the_whole_transformer(trained_in, trained, tmp_path):
    first = trained_in(tmp_path / "first", 1, lambda _: 1)[0]
    first.export(tmp_path / "bundle")
    shutil.copytree(trained.bundle, tmp_path / "bundle", dirs_exist_ok=True)
    earlier = EarlierModel(tmp_path / "bundle")
    second, data, _ = trained_in(
        tmp_path / "second", 1, lambda _: 1, "retrieval.sequence.learning_rate=1e-9", earlier=earlier
    )
    timelines = data.timelines(1, 10**6)
    vectors = [
        encode_timelines(own.users, timelines, own.items(), 8, 1) for own in (first.networks(), second.networks())
    ]
    np.testing.assert_allclose(*vectors, atol=1e-4)


@pytest.mark.parametrize(("times", "later"), [([0, 0, 0, 10, 10, 10], [20, 20]), ([0, 10, 20, 30, 40, 50], [60, 70])])
def test_recent_items_are_one_basket_or_follow_each_other_as_the_logs_events_do(times, later):
    log = EventLog(np.array([0, 6]), np.arange(6), np.array(times))
    assert log.continued(np.zeros(2, int), np.array([7, 8]), Pace.of(log)).times.tolist() == times + later


@pytest.mark.slow
def test_an_interrupted_training_resumes_to_the_same_weights(trained_in, tmp_path):
    figures = count(1)
    whole = trained_in(tmp_path / "whole", 2, lambda _: next(figures))[0]
    with pytest.raises(Interrupted):
        trained_in(tmp_path / "parts", 2, lambda _: stop_requested.set() or 1)
    resumed = trained_in(tmp_path / "parts", 2, lambda _: 2)[0]
    np.testing.assert_array_equal(resumed.networks().items(), whole.networks().items())
