"""The same weights and batches give the same outputs, losses and updates in both frameworks, random draws included."""

import numpy as np
import pytest

from tiercel.bundle.network import Network
from tiercel.frameworks.starting import framework_class

CASES = {
    "dlrm": {"model": "dlrm", "labels": 2, "dropout": 0.2},
    "dlrm without numbers or a prior": {"model": "dlrm", "names": ["genres", "device"], "prior": False},
    "dlrm of a history alone": {"model": "dlrm", "names": ["history"]},
    "dcn with more labels than columns": {"model": "dcn", "labels": 2, "embedding_dim": 1},
    "dcn of numbers alone, by sgd": {"model": "dcn", "names": ["price", "look"], "optimizer": "sgd"},
    "two_tower": {"model": "two_tower", "negatives": 9},
    "two_tower by adam": {"model": "two_tower", "optimizer": "adam", "learning_rate": 0.002},
    "joint": {"model": "joint", "labels": 2, "loss_weights": {"label": 2}},
}


def twins(problem):
    frameworks = [framework_class(name)() for name in ("tensorflow", "torch")]
    keras, torch = (framework.learner(problem) for framework in frameworks)
    assert [weight.shape for weight in torch.weights] == [weight.shape for weight in keras.weights]
    assert torch.embeddings == keras.embeddings
    for ours, theirs in zip(torch.weights, keras.weights, strict=True):
        ours.assign(theirs.read())
    return list(zip(frameworks, (keras, torch), strict=True))


@pytest.mark.parametrize("case", CASES)
def test_losses_updates_and_outputs_agree(problem_for, take_steps, rows, case):
    problem = problem_for(**CASES[case])
    (_, keras), (_, torch) = pair = twins(problem)
    before = [weight.read().copy() for weight in keras.weights]
    np.testing.assert_allclose(*(take_steps(*each) for each in pair), rtol=1e-4)
    for ours, theirs in zip(torch.weights, keras.weights, strict=True):
        np.testing.assert_allclose(ours.read(), theirs.read(), atol=5e-5, err_msg=ours.name)
    assert max(np.abs(w.read() - first).max(initial=0) for w, first in zip(keras.weights, before, strict=True)) > 1e-3
    networks = ["ranker"] * bool(problem.targets) + ["query", "item"] * hasattr(problem, "catalogue")
    for network in networks:
        found, expected = (learner.run(network, rows(11, 9)) for learner in (torch, keras))
        assert list(found) == list(expected) == keras.outputs_of(network)
        for name in expected:
            np.testing.assert_allclose(found[name], expected[name], atol=1e-4)


@pytest.mark.parametrize("keys", [{"embedding_dim": 64}, {"names": ["item"], "include_seen": True, "negatives": 99}])
@pytest.mark.slow
def test_the_sequence_encoders_losses_and_updates_agree(problem_for, take_steps, keys):
    (_, keras), (_, torch) = pair = twins(problem_for("sequence", **keys))
    np.testing.assert_allclose(*(take_steps(*each) for each in pair), rtol=1e-4)
    for ours, theirs in zip(torch.weights, keras.weights, strict=True):
        np.testing.assert_allclose(ours.read(), theirs.read(), atol=1e-4, err_msg=ours.name)
    assert np.abs(keras.weights[0].read() - keras.problem.first_table()).max() > 1e-3


@pytest.mark.slow
def test_the_exported_user_vectors_agree(problem_for, rows, tmp_path):
    vectors = []
    for framework, learner in twins(problem_for("two_tower", embedding_dim=8)):
        learner.export("query", tmp_path / framework.name)
        vectors.append(Network(tmp_path / framework.name)(rows(5))["vector"])
    assert vectors[0].shape == (5, 8 + 1)
    np.testing.assert_allclose(*vectors, atol=1e-4)
