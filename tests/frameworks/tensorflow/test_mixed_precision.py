"""TensorFlow rewrites a graph to float16 only for a GPU, so here it is run for a described A100."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.device_properties_pb2 import DeviceProperties, NamedDevice
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.grappler import cluster, tf_optimizer

from tiercel.frameworks.interface import Position
from tiercel.frameworks.tensorflow.framework import TensorFlow
from tiercel.frameworks.tensorflow.learner import signature
from tiercel.frameworks.tensorflow.randomness import RandomSource
from tiercel.hardware import Gpu
from tiercel.models.optimizers import Optimizer

A100 = DeviceProperties(type="GPU", environment={"architecture": "8.0", "cuda": "11080", "cudnn": "8600"})


def rewritten(function):
    """The concrete function's graph after the rewrite, with its weights as constants, and the frozen function."""
    frozen = convert_variables_to_constants_v2(function, lower_control_flow=False)
    meta = tf.compat.v1.train.export_meta_graph(graph=frozen.graph, graph_def=frozen.graph.as_graph_def())
    meta.collection_def["train_op"].node_list.value.extend(each.name for each in (*frozen.inputs, *frozen.outputs))
    for node in meta.graph_def.node:
        node.device = "/device:CPU:0" if "CPU" in node.device else "/device:GPU:0"
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.optimizers.append("auto_mixed_precision")
    machine = cluster.Cluster(devices=[NamedDevice(name="/device:GPU:0", properties=A100)])
    graph = tf_optimizer.OptimizeGraph(config, meta, cluster=machine)
    for node in graph.node:
        node.device = ""
    return graph, frozen


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="built without GPU kernels")
@pytest.mark.slow
@pytest.mark.parametrize("model", ["dlrm", "joint", "sequence"])
def test_the_rewritten_loss_and_gradients_stay_near_float32s(problem_for, rows, model):
    learner = TensorFlow(gpu=Gpu("0")).learner(problem_for(model))
    specs = signature(learner.problem.inputs, tf.int64)

    def loss_and_gradients(*columns):
        random = RandomSource.at(0, Position(*tf.unstack(tf.constant([0, 0, 1, 0, 40], tf.int64))))
        loss = learner.loss(dict(zip(specs, columns, strict=True)), random, None)
        return [loss, *map(tf.convert_to_tensor, tf.gradients(loss, learner.trained))]

    function = tf.function(loss_and_gradients, autograph=False).get_concrete_function(*specs.values())
    columns = [rows(40)[name].astype(spec.dtype.name) for name, spec in specs.items()]
    graph, frozen = rewritten(function)
    assert tf.float16 in {tf.as_dtype(node.attr["T"].type) for node in graph.node if "MatMul" in node.op}
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph, name="")
        feeds = {each.name: values for each, values in zip(frozen.inputs, columns, strict=True)}
        found = session.run([each.name for each in frozen.outputs], feeds)
    expected = function(*map(tf.constant, columns))
    assert found[0] == pytest.approx(float(expected[0]), rel=2e-3)
    ours, theirs = (np.concatenate([np.ravel(gradient) for gradient in each[1:]]) for each in (found, expected))
    assert 0 < np.linalg.norm(ours - theirs) < 0.03 * np.linalg.norm(theirs)


def test_precision_is_lowered_only_while_an_epoch_lasts(problem_for):
    def lowered():
        options = tf.config.optimizer.get_experimental_options()
        return options["auto_mixed_precision"], tf.config.experimental.tensor_float_32_execution_enabled()

    framework, problem = TensorFlow(gpu=Gpu("0"), mixed_precision=True), problem_for("dcn", names=["price"])
    step = framework.step(framework.learner(problem), Optimizer.of(problem))
    before = lowered()
    during = [lowered() for _ in step.batches(SimpleNamespace(arrays=lambda epoch, step: [{}]), 0, 0)]
    assert [before, *during, lowered()] == [(False, False), (True, True), (False, False)]
