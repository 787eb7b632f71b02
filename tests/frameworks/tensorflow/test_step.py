from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

from tiercel.frameworks.tensorflow.layers import direct
from tiercel.frameworks.tensorflow.layers.ranker import Ranker
from tiercel.frameworks.tensorflow.models.two_tower import TwoTower
from tiercel.frameworks.tensorflow.step import Step
from tiercel.frameworks.workers import Workers
from tiercel.models.settings import ranking_settings, retrieval_settings
from tiercel.store.processed import Processed
from tiercel.train.data import TrainingData
from tiercel.train.session import Session


def has_gpu_kernel(node):
    """TensorFlow's x86-64 build lists its GPU kernels even on a machine without a card."""

    def admits(constraint):
        value = node.attr[constraint.name]
        return set(value.list.type or [value.type]) <= set(constraint.allowed_values.list.type)

    registered = kernels.get_registered_kernels_for_op(node.op).kernel
    return any(k.device_type in ("GPU", "DEFAULT") and all(map(admits, k.constraint)) for k in registered)


@pytest.fixture(scope="module", params=["dlrm", "dcn", "joint"])
def nodes(request, both_data):
    """The operations of a step on one of two workers, as traced for a GPU."""
    job, model = both_data.job, request.param
    data = TrainingData(Session(job, both_data.folder), Processed(both_data.folder.processed))
    if model == "joint":
        items = len(data.catalogue["item_id"])
        settings = retrieval_settings(job.retrieval, 1000, items, True)
        learner = TwoTower(data.schema, settings, data.catalogue, np.ones(items), 0, data.targets)
    else:
        settings = ranking_settings(job.ranking.model_copy(update={"model": model}), data.schema, 1000, True)
        learner = Ranker(data.schema, settings, data.targets, 0, data.code_counts)
    with mock.patch.object(direct, "_on_gpu", return_value=True):
        return Step(learner, Workers(size=2), 0.1, 64, 0)._graph.graph.as_graph_def().node


def test_no_sum_has_an_order_that_threads_can_change(nodes):
    assert [node.name for node in nodes if node.op == "AddN" and node.attr["N"].i > 2] == []


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow was built without GPU kernels")
def test_every_operation_has_a_gpu_kernel_for_its_types(nodes):
    assert len(nodes) > 100
    computing = [node for node in nodes if node.op != "Placeholder" and "/Assert/" not in node.name]
    assert {(node.op, node.name) for node in computing if not has_gpu_kernel(node)} == set()
    assert "DenseBincount" not in {node.op for node in nodes}
