"""The sequence encoder in each framework, against a transformer in NumPy that reads one user at a time."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from tiercel.bundle.network import Network
from tiercel.bundle.sequence import SequenceNetwork
from tiercel.frameworks.starting import framework_class
from tiercel.models.sequence import TICKETS, negative_tickets
from tiercel.signals.sequence import encode_timelines
from tiercel.store.timelines import Timelines


@pytest.fixture(params=["tensorflow", "torch"])
def framework(request):
    pytest.importorskip(request.param)
    return framework_class(request.param)()


def with_random_weights(learner):
    rng = np.random.default_rng(1)
    for weight in learner.weights:
        weight.assign(weight.read() + rng.normal(0, 0.1, weight.shape).astype("f"))
    return learner


def marks_of(times, weights, usual_gap):
    """One user's, an event at a time."""
    marks = []
    for at, weight in enumerate(weights):
        gap = times[at] - times[at - 1] if at else usual_gap
        longer, heavier = np.log(gap / usual_gap) if gap else 0, np.log(weight)
        marks.append([gap == 0, np.tanh(longer / 2), np.tanh(longer / 6), max(heavier, 0), max(-heavier, 0)])
    return np.array(marks)


def reference(learner, items, marks):
    """[dim] after the item vectors [events, dim] and the marks of one user."""
    settings = learner.problem.settings
    gain, bias, *rest, of_marks = (
        weight.read().astype(float) for weight in learner.weights[-3 - 6 * settings.layers :]
    )

    def normalised(values):
        return values / np.sqrt((values**2).mean(-1, keepdims=True) + 1e-6)

    states = normalised(items.astype(float)) + marks @ of_marks
    for first in range(0, len(rest), 6):
        attend, slopes, merge, expand, expand_bias, contract = rest[first : first + 6]
        queries, keys, values = np.split(normalised(states) @ attend, 3, axis=1)
        heard = np.zeros_like(states)
        for slope, head in zip(slopes, np.split(np.arange(len(gain)), len(slopes)), strict=True):
            for at in range(len(states)):
                scores = keys[: at + 1, head] @ queries[at, head] / np.sqrt(len(head))
                heard[at, head] = softmax(scores - slope * np.log(np.arange(at + 1, 0, -1))) @ values[: at + 1, head]
        states = states + heard @ merge
        states = states + np.maximum(normalised(states) @ expand + expand_bias, 0) @ contract
    return normalised(states[-1]) * gain + bias


@pytest.mark.slow
def test_user_vectors_equal_the_reference_before_and_after_export(framework, problem_for, tmp_path):
    learner = with_random_weights(framework.learner(problem_for("sequence", embedding_dim=64)))
    items = learner.run("item", learner.problem.catalogue)["vector"]
    bounds = np.cumsum([0, 3, 0, 1, 9, 4, 6, 5])
    rng, events, expected = np.random.default_rng(0), bounds[-1], np.zeros((7, 64))
    times, weights = rng.choice([0, 1, 7, 900], events).cumsum(), rng.choice([0.3, 1, 4], events)
    timelines = Timelines(bounds, rng.integers(0, 30, events), times, weights)
    for user in np.flatnonzero(timelines.lengths):
        own = slice(*bounds[user : user + 2])
        marks = marks_of(times[own], weights[own], 7)
        expected[user] = reference(learner, items[timelines.item_nums[own][-6:]], marks[-6:])
    found = encode_timelines(lambda events: learner.run("sequence", events)["vector"], timelines, items, 6, 7)
    np.testing.assert_allclose(found, expected, atol=1e-4)

    learner.export("sequence", tmp_path / "saved")
    saved = SequenceNetwork(tmp_path / "saved")
    for users in np.arange(7), np.array([0]):
        found = encode_timelines(lambda events: saved(events)["vector"], timelines.take(users), items, 6, 7)
        np.testing.assert_allclose(found, expected[users], atol=1e-4)


@pytest.mark.slow
def test_the_saved_item_network_takes_the_datas_codes_and_places_a_new_item_by_its_features(
    framework, problem_for, tmp_path
):
    learner = with_random_weights(framework.learner(problem_for("sequence")))
    catalogue = learner.problem.catalogue
    expected = learner.run("item", catalogue)["vector"]
    learner.export("item", tmp_path / "saved")
    saved = Network(tmp_path / "saved")
    np.testing.assert_allclose(saved(catalogue | {"item": np.arange(32, 2, -1, "i")})["vector"], expected, atol=1e-4)
    # The last two items have no events, so they are placed as new ones are.
    as_new = saved(catalogue | {"item": np.full(30, 1_000, "i")})["vector"]
    np.testing.assert_allclose(as_new[28:], expected[28:], atol=1e-4)
    assert np.abs(as_new[28] - as_new[29]).max() > 0.05


@pytest.mark.parametrize("include_seen", [False, True])
def test_the_loss_of_packed_rows_is_a_full_softmax_after_each_users_own_past(
    framework, problem_for, rows, take_steps, include_seen
):
    """The reference is given no later event and no other user, so this shows causality and that packing is harmless."""
    problem = problem_for("sequence", dropout=0, negatives=99, include_seen=include_seen)
    problem.unknown_rates = {}
    problem.target_items = np.full_like(problem.target_items, 7)  # Whichever is drawn, the reference knows it.
    problem.target_weights = np.full_like(problem.target_weights, 1.5)
    learner, batch, expected = with_random_weights(framework.learner(problem)), rows(80, 1), 0.0
    items = learner.run("item", problem.catalogue)["vector"]
    assert batch["segments"].max() > 1
    for row, at in np.argwhere(batch["target_count"]):
        own = np.flatnonzero(batch["segments"][row, : at + 1] == batch["segments"][row, at])
        past = batch["items"][row, own]
        logits = items @ reference(learner, items[past], problem.marks[batch["events"][row, own]])
        rivals = [item for item in range(28) if include_seen or item == 7 or item not in past]
        expected += 1.5 * (logsumexp(logits[rivals]) - logits[7])
    assert take_steps(framework, learner, [80]) == pytest.approx([expected * problem.loss_scale], rel=1e-4)


def test_a_sampled_softmax_is_corrected_to_the_full_one(framework, problem_for, take_steps):
    """While all logits are near 0 the loss is the log of the number of items, and would be log(9) uncorrected."""
    problem = problem_for("sequence", ["item"], include_seen=True, negatives=9, embedding_dim=4, learning_rate=1e-9)
    losses = take_steps(framework, framework.learner(problem), [160] * 8)
    assert np.mean(losses) / 160 == pytest.approx(np.log(28), abs=0.15)


@pytest.mark.parametrize("negatives", [1, 50, 899, 2_000])
def test_tickets_give_so_many_distinct_negatives_and_every_used_item_a_chance(negatives):
    counts = np.r_[np.zeros(100, int), np.random.default_rng(0).zipf(1.5, 900)]
    tickets = negative_tickets(counts, negatives)
    assert tickets.sum() == min(negatives, 900) * TICKETS
    assert tickets.max() <= TICKETS
    np.testing.assert_array_equal(tickets > 0, counts > 0)
