"""Users' modules: what is refused, and that the optimizers are PyTorch's own in effect."""

import numpy as np
import pytest
import torch
from torch import nn

from tiercel.errors import InputError
from tiercel.frameworks.torch.exchange import Exchange
from tiercel.frameworks.torch.framework import Torch
from tiercel.frameworks.torch.step import EagerStep
from tiercel.frameworks.torch.workers import gradient_group
from tiercel.frameworks.workers import Workers
from tiercel.models.optimizers import Optimizer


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
        weight, *slots = ours.updated(weight, slots, parameter.grad, count, torch.sqrt)
        theirs.step()
    torch.testing.assert_close(weight, parameter.data)


class TwoTables(nn.Module):
    def __init__(self, schema):
        super().__init__()
        self.users, self.items = nn.Embedding(23, 3, sparse=True), nn.Embedding(33, 3, sparse=True)
        self.devices = nn.Embedding(6, 1, sparse=True)

    def forward(self, features):
        products = self.users(features["user"]) * self.items(features["item"])
        return products.sum(1, keepdim=True) + self.devices(features["device"])


def test_tables_of_one_width_are_exchanged_as_one_and_each_gets_its_own_rows(learner_of, take_steps, monkeypatch):
    exchange, together, announced = Exchange(gradient_group(Workers(), on_gpu=False)), Torch(), []
    monkeypatch.setattr(
        exchange, "announce", lambda ids: announced.append(len(ids)) or Exchange.announce(exchange, ids)
    )
    together.step = lambda learner, optimizer: EagerStep(learner, optimizer, exchange)
    found, expected = learner_of(TwoTables), learner_of(TwoTables)
    try:
        np.testing.assert_allclose(take_steps(together, found), take_steps(Torch(), expected), rtol=1e-5)
    finally:
        torch.distributed.destroy_process_group()
    assert announced == [2, 1] * 3
    for ours, theirs in zip(found.weights, expected.weights, strict=True):
        np.testing.assert_allclose(ours.read(), theirs.read(), atol=1e-6)
