"""Users' modules: what is refused, and that the optimizers are PyTorch's own in effect."""

import numpy as np
import pytest
import torch
from torch import nn

from tiercel.errors import InputError
from tiercel.frameworks.torch.framework import Torch
from tiercel.frameworks.torch.gpu.search import GpuSearch
from tiercel.models.optimizers import Optimizer
from tiercel.search.exact import ExactSearch


class Price(nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.layer, self.finish = nn.Linear(1, 1), finish

    def forward(self, features):
        return self.finish(self.layer(features["price"][:, None]))


@pytest.fixture
def learner_of(problem_for, monkeypatch):
    def learner_of(function):
        monkeypatch.setattr(np, "users_model", function, raising=False)
        return Torch().learner(problem_for("numpy:users_model"))

    return learner_of


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda schema: Price(lambda logits: logits.sigmoid().squeeze(1)), "ends in a sigmoid"),
        (lambda schema: Price(lambda logits: logits.repeat(1, 3)), r"one value a row .* \(2, 3\)"),
        (lambda schema: Price(lambda logits: {"click": logits}), "a dict with liked; got the keys click"),
        (lambda schema: "a model", "should return a torch module, got a str"),
        (lambda schema: schema["prize"], "failed.*KeyError"),
    ],
)
def test_a_wrong_model_is_refused_with_its_fault(learner_of, function, message):
    with pytest.raises(InputError, match=message):
        learner_of(function)


def test_a_module_that_branches_on_values_is_refused_at_export(learner_of, tmp_path):
    learner = learner_of(lambda schema: Price(lambda logits: logits if logits.sum() > 0 else -logits))
    with pytest.raises(InputError, match="cannot be saved as ONNX"):
        learner.export("ranker", tmp_path / "ranker")


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("adagrad", lambda weights: torch.optim.Adagrad(weights, 0.1, initial_accumulator_value=0.1, eps=1e-7)),
        ("adam", lambda weights: torch.optim.Adam(weights, 0.1, eps=1e-7)),
        ("sgd", lambda weights: torch.optim.SGD(weights, 0.1 / 8)),
    ],
)
def test_each_optimizer_equals_pytorchs(name, reference):
    ours, weight = Optimizer(name, 0.1, 8, 1.0), torch.randn(5)
    theirs = reference([parameter := nn.Parameter(weight.clone())])
    slots = [torch.full([5], start) for start in ours.slot_starts(is_embedding=True)]
    for count in range(1, 6):
        parameter.grad = torch.randn(5)
        weight, *slots = ours.updated(weight, slots, parameter.grad, count)
        theirs.step()
    torch.testing.assert_close(weight, parameter.data)


def test_the_gpus_search_equals_the_exact_one_when_run_on_the_cpu():
    rng = np.random.default_rng(0)
    queries, items = rng.standard_normal((300, 9), np.float32), rng.standard_normal((15_001, 9), np.float32)
    items[100:400] = 3 * queries[0]
    barred = np.arange(300).repeat(30), rng.integers(-1, 15_001, 300 * 30)
    found, expected = (search.search(queries, 10, barred) for search in (GpuSearch(items, "cpu"), ExactSearch(items)))
    np.testing.assert_array_equal(found, expected)
