"""As much of the GPU's step as a CPU can check. test_gpu.py does the rest on a GPU."""

import numpy as np
import pytest
import torch

from tiercel.frameworks.torch.framework import LEARNERS, Torch
from tiercel.frameworks.torch.randomness import RandomSource
from tiercel.frameworks.torch.step import EagerStep, random_index, update_rows_in_fixed_shapes

MODELS = ["dlrm", "dcn", "two_tower", "joint", "sequence"]


def learner_on(device, problem, mixed_precision=False):
    torch.manual_seed(problem.seed)
    return LEARNERS[type(problem)](problem, torch.device(device), mixed_precision)


def assert_trains_as_in_float32(framework, learner, take_steps, tolerance):
    expected = Torch().learner(learner.problem)
    np.testing.assert_allclose(take_steps(framework, learner), take_steps(Torch(), expected), rtol=tolerance)
    for ours, theirs in zip(learner.weights, expected.weights, strict=True):
        np.testing.assert_allclose(ours.read(), theirs.read(), atol=tolerance)


@pytest.mark.parametrize("model", MODELS)
def test_no_shape_or_branch_depends_on_values_so_a_graph_can_hold_the_step(problem_for, rows, model):
    """Tensors on the `meta` device have no values, and refuse whatever would read one."""
    learner = learner_on("meta", problem_for(model))
    batch = {name: torch.tensor(values, device="meta") for name, values in rows(40).items()}
    random = RandomSource(0, lambda seed, first, count: torch.empty(count, dtype=torch.int32, device="meta"))
    loss, dense, sparse = learner.gradients(batch, random, None)
    assert loss.is_meta
    assert sorted([*dense, *sparse]) == list(range(len(learner.trained)))


@pytest.mark.parametrize("model", MODELS)
def test_bfloat16_steps_stay_near_float32s(problem_for, take_steps, model):
    assert_trains_as_in_float32(Torch(), learner_on("cpu", problem_for(model), True), take_steps, 0.05)


def test_adam_in_fixed_shapes_gives_the_plain_steps_weights(problem_for, take_steps, monkeypatch):
    learner, framework = learner_on("cpu", problem_for("sequence")), Torch()
    sums = torch.zeros_like(learner.trained[0])

    class InFixedShapes(EagerStep):
        def _apply_sparse(self, sparse, count):
            state = [learner.trained[0], *self._slots[0]]
            update_rows_in_fixed_shapes(self._optimizer, state, sparse[0], sums, torch.tensor(float(count)))

    monkeypatch.setattr(framework, "step", lambda learner, optimizer: InFixedShapes(learner, optimizer, None))
    assert_trains_as_in_float32(framework, learner, take_steps, 1e-4)
    assert not sums.any()


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, the kernels are compiled for it")
@pytest.mark.parametrize("model", MODELS)
def test_the_kernels_in_tritons_interpreter_give_the_plain_steps_weights(problem_for, take_steps, monkeypatch, model):
    pytest.importorskip("triton", reason="Triton comes with PyTorch's GPU build")
    from tiercel.frameworks.torch.gpu.adam import ReplayedAdamStep
    from tiercel.frameworks.torch.gpu.kernels import gpu_words
    from tiercel.frameworks.torch.gpu.replay import ReplayedStep

    class NotReplayed(ReplayedAdamStep if model == "sequence" else ReplayedStep):
        def __call__(self, batch, position, flags):
            self._count = torch.tensor(float(position.number))
            self._run(batch, position, gpu_words(self._number.fill_(random_index(position))))

    framework = Torch()
    monkeypatch.setattr(torch.cuda, "Stream", lambda: None)
    monkeypatch.setattr(framework, "step", NotReplayed)
    assert_trains_as_in_float32(framework, learner_on("cpu", problem_for(model, embedding_dim=10)), take_steps, 1e-4)
