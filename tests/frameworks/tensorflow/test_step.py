"""The step as it is traced for a GPU. TensorFlow's x86-64 build lists its GPU kernels even without one."""

from functools import cache

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

from tiercel.frameworks.tensorflow.exchange import Exchange
from tiercel.frameworks.tensorflow.framework import TensorFlow
from tiercel.frameworks.tensorflow.step import GraphStep
from tiercel.hardware import Gpu
from tiercel.models.optimizers import Optimizer

GPU = Gpu("0")
ALONE = Exchange(1, *[lambda rows, name: tf.identity(rows, f"all_{name}")] * 2)
needs_gpu_kernels = pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="built without GPU kernels")
kernels_of = cache(kernels.get_registered_kernels_for_op)


def gpu_kernel(operation):
    def admits(constraint):
        value = operation.node_def.attr[constraint.name]
        return set(value.list.type or [value.type]) <= set(constraint.allowed_values.list.type)

    registered = kernels_of(operation.type).kernel
    fitting = [k for k in registered if k.device_type in ("GPU", "DEFAULT") and all(map(admits, k.constraint))]
    return max(fitting, key=lambda kernel: kernel.device_type == "GPU", default=None)


def on_host(operation, side, position):
    """Whether the kernel keeps this input or output in the host's memory."""
    if "CPU" in operation.device:
        return True
    for argument in getattr(op_def_registry.get(operation.type), side):
        position -= operation.get_attr(argument.number_attr) if argument.number_attr else 1
        if position < 0:
            return argument.name in gpu_kernel(operation).host_memory_arg


def operations_that_run(graph):
    """TensorFlow prunes the others."""
    found, waiting = set(), [*(tensor.op for tensor in graph.outputs), *graph.control_outputs]
    while waiting:
        found.add(operation := waiting.pop())
        waiting += {*(tensor.op for tensor in operation.inputs), *operation.control_inputs} - found
    return found


def copies(graph):
    """The tensors that cross between host and GPU in each step: the inputs, and what kernels want elsewhere."""
    crossing = {tensor.name: tensor for tensor in graph.inputs[1 : len(graph.inputs) - len(graph.captures)]}
    for operation in operations_that_run(graph):
        for position, tensor in enumerate(operation.inputs):
            if (
                tensor.op.type in ("Const", "Placeholder")
                or tensor.dtype == tf.resource
                or "/Assert/" in operation.name
            ):
                continue
            if on_host(tensor.op, "output_arg", tensor.value_index) != on_host(operation, "input_arg", position):
                crossing[tensor.name] = tensor
    return list(crossing.values())


def traced(problem, exchange=None, gpu=GPU):
    return GraphStep(TensorFlow(gpu=gpu).learner(problem), Optimizer.of(problem), exchange).graph.graph


@pytest.fixture(scope="module", params=["dlrm", "dcn", "joint"])
def graph(request, problem_for):
    """On one of several workers."""
    return traced(problem_for(request.param), ALONE)


@pytest.mark.parametrize("model", ["dlrm", "dcn", "joint"])
def test_on_a_cpu_no_sum_has_an_order_that_threads_can_change(problem_for, model):
    graph = traced(problem_for(model), ALONE, gpu=None)
    assert [each.name for each in graph.get_operations() if each.type == "AddN" and len(each.inputs) > 2] == []


def test_ids_travel_as_integers_which_mixed_precision_leaves_alone(graph):
    (message,) = graph.get_operation_by_name("all_table_0_ids").outputs
    assert message.dtype == tf.int64


def test_ids_can_be_sent_before_the_backward_pass(graph):
    waiting, needed = [graph.get_operation_by_name("all_table_0_ids")], set()
    while waiting:
        needed.add(operation := waiting.pop())
        waiting += {tensor.op for tensor in operation.inputs} - needed
    assert not {"MatMul", "Softmax"} & {operation.type for operation in needed}


@needs_gpu_kernels
@pytest.mark.slow
def test_every_operation_has_a_gpu_kernel_for_its_types(graph):
    computing = [each for each in graph.get_operations() if each.type != "Placeholder" and "/Assert/" not in each.name]
    assert len(computing) > 100
    assert {(each.type, each.name) for each in computing if "CPU" not in each.device and not gpu_kernel(each)} == set()
    assert "DenseBincount" not in {each.type for each in computing}


@needs_gpu_kernels
@pytest.mark.slow
@pytest.mark.parametrize("model", ["dlrm", "joint"])
def test_only_the_batch_and_a_few_sizes_cross_between_host_and_gpu(problem_for, model):
    graph = traced(problem_for(model))
    crossing = copies(graph)
    arrays = [
        tensor for tensor in crossing if tensor.op.type != "Placeholder" and (tensor.shape.num_elements() or 9) > 8
    ]
    assert arrays == []
    assert len(crossing) <= 26


@pytest.mark.parametrize(("model", "dim"), [("dlrm", 8), ("joint", 5)])
def test_a_gpus_step_with_its_exchange_gives_the_cpus_weights(problem_for, take_steps, model, dim):
    """Both run on the CPU here, but a GPU's has other integer types and sums."""
    problem, plain, gpu = problem_for(model, embedding_dim=dim), TensorFlow(), TensorFlow(gpu=GPU)
    gpu.step = lambda learner, optimizer: GraphStep(learner, optimizer, ALONE)
    expected, found = plain.learner(problem), gpu.learner(problem)
    np.testing.assert_allclose(take_steps(gpu, found), take_steps(plain, expected), rtol=1e-5)
    for ours, theirs in zip(found.weights, expected.weights, strict=True):
        np.testing.assert_allclose(ours.read(), theirs.read(), atol=1e-5)
