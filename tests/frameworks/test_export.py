"""What a bundle's networks hold, and how they are opened."""

import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel.bundle import network
from tiercel.bundle.network import ONNX_FILE, Network
from tiercel.errors import InputError
from tiercel.frameworks.interface import Position
from tiercel.frameworks.starting import framework_class
from tiercel.job.schema import Ranking
from tiercel.models.columns import sample_rows
from tiercel.models.optimizers import Optimizer
from tiercel.models.problems import RankingProblem
from tiercel.models.settings import ranking_settings
from tiercel.models.targets import Target

# Operators, attributes of modules and layers, Merlin's blocks, Python's words, and names that an identifier blurs.
CODES = [
    "cat",
    "Cat",
    "embedding",
    "training",
    "class",
    "self",
    "categorical",
    "embeddings",
    "a b",
    "a_b",
    "tags__values",
]
NUMBERS = ["view", "stack", "forward", "mask", "continuous", "bottom_block", "unknown", "args_0", "é", "1", "val_0"]
NUMBERS += ["name", "identity", "kwargs", "saver_filename", "StatefulPartitionedCall", "inputs", "unknown_0", "lambda"]
LABELS = ["sigmoid", "SIGMOID", "VIEW", "loss", "a/b"]


def started(name):
    if not find_spec(name):
        pytest.skip(f"{name} is not installed")
    return framework_class(name)()


@pytest.mark.parametrize(("name", "model"), [("torch", "dlrm"), ("tensorflow", "dlrm"), ("tensorflow", "merlin_dlrm")])
@pytest.mark.slow
def test_no_column_or_label_collides_with_a_name_of_ours(name, model, tmp_path):
    """There are also more labels than the embeddings have columns."""
    coded = {"tags": [Tags.CATEGORICAL], "properties": {"domain": {"min": 0, "max": 5}}, "dtype": np.int32}
    schema = Schema(
        [
            *(ColumnSchema(column, **coded) for column in CODES),
            ColumnSchema("tags", **coded, dims=(None, 3)),
            *(ColumnSchema(column, [Tags.CONTINUOUS], dtype=np.float32) for column in NUMBERS),
            *(ColumnSchema(column, [Tags.TARGET], dtype=np.float32) for column in LABELS),
        ]
    )
    settings = ranking_settings(Ranking(model=model, embedding_dim=2), schema, 1000, True)
    problem = RankingProblem(schema, settings, [Target(label, "binary", 1.0, 0.5, 0.5) for label in LABELS], 0)
    framework, rows = started(name), sample_rows(schema, 9)
    learner = framework.learner(problem)
    batch = (
        {column: sys.modules["torch"].tensor(values) for column, values in rows.items()} if name == "torch" else rows
    )
    framework.step(learner, Optimizer.of(problem))(batch, Position(0, 0, 1, 0, 9), [False, False])
    learner.export("ranker", tmp_path / "ranker")
    found, expected = Network(tmp_path / "ranker")(rows), learner.run("ranker", rows)
    assert list(found) == LABELS
    assert len({values.tobytes() for values in found.values()}) == len(LABELS)
    for label in LABELS:
        np.testing.assert_allclose(found[label], expected[label], atol=1e-5)


def test_by_default_every_label_has_a_column_of_the_embeddings(schema):
    labels = Schema([ColumnSchema(f"label {n}", [Tags.TARGET], dtype=np.float32) for n in range(15)])
    assert [ranking_settings(Ranking(), each, 1000, True).embedding_dim for each in (schema, schema + labels)] == [
        16,
        32,
    ]


@pytest.fixture(scope="module")
def exported(problem_for, tmp_path_factory):
    def export(name):
        folder, problem = tmp_path_factory.mktemp(name) / "ranker", problem_for("dcn", names=["device", "price"])
        problem.settings = replace(problem.settings, cross_layers=1)
        started(name).learner(problem).export("ranker", folder)
        return folder

    return export


def test_an_onnx_file_is_portable_and_runs_on_this_processs_cores(exported, monkeypatch):
    folder = exported("torch")
    import onnx
    import onnxruntime

    model = onnx.load(folder / ONNX_FILE)
    onnx.checker.check_model(model)
    assert model.ir_version <= 9 and max(each.version for each in model.opset_import) <= 19  # ONNX Runtime 1.15's
    assert [each.name for each in (*model.graph.input, *model.graph.output)] == ["device", "price", "liked"]
    assert b".py" not in (folder / ONNX_FILE).read_bytes()

    sessions, start = [], onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *a: sessions.append(start(*a)) or sessions[-1])
    monkeypatch.setattr(network, "usable_cores", lambda: 3)
    Network(folder)
    assert sessions[0].get_session_options().intra_op_num_threads == 3

    model.ir_version = 99
    onnx.save(model, folder / ONNX_FILE)
    with pytest.raises(InputError, match=r"too old .* --upgrade onnxruntime"):
        Network(folder)


@pytest.mark.slow
def test_opening_a_saved_model_leaves_tensorflow_no_gpu(exported):
    script = """
import pathlib, sys, wrapt
from tiercel.bundle.network import Network
wrapt.register_post_import_hook(lambda tf: setattr(tf.config, "set_visible_devices", print), "tensorflow")
Network(pathlib.Path(sys.argv[1]))"""
    assert subprocess.check_output([sys.executable, "-c", script, exported("tensorflow")], text=True) == "[] GPU\n"
