"""The saved workflow, as a user of NVTabular meets it."""

import shutil
import subprocess
import sys

import numpy as np
import nvtabular as nvt
import pandas as pd
import pytest

from tiercel.errors import InputError
from tiercel.prepare.executors.single_pass import OnePassExecutor

TRANSFORM = """
import sys
sys.modules["tensorflow"] = sys.modules["torch"] = None
import nvtabular as nvt
import pandas as pd

folder, raw, encoded = sys.argv[1:]
dataset = nvt.Dataset(pd.read_csv(raw), npartitions=2, cpu=True)
nvt.Workflow.load(folder).transform(dataset).compute().to_pickle(encoded)
"""


@pytest.fixture
def job(write_job):
    """A CSV file with text lists, a rating to make a label from, and an id under another name."""
    random, rows = np.random.default_rng(0), 60
    events = {
        "customer": random.integers(0, 8, rows),
        "item": random.choice(list("pqrs"), rows),
        "tags": random.choice(["a|b", "b", "c|a|d", ""], rows),
        "price": np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows)),
        "rating": random.integers(1, 6, rows),
        "time": 1_700_000_000 + np.arange(rows),
    }
    features = {"multi_hot": {"tags": {"separator": "|"}}, "numeric": ["price"]}
    settings = {
        "events": {"path": "events.csv", "time": "time", "label": {"column": "rating", "at_least": 4}, **features},
        "users": {"id": "user", "event_column": "customer"},
        "items": {"id": "item"},
        "ranking": {},
    }
    path = write_job(settings, unused={"x": [1]})
    pd.DataFrame(events).to_csv(path.with_name("events.csv"), index=False)
    return path


def assert_as_in_the_parts(encoded, written):
    for name in ("user", "item", "tags", "price", "rating"):
        np.testing.assert_allclose(np.stack(encoded[name]), np.stack(written[name]), atol=1e-6, err_msg=name)
    assert np.stack(encoded["item_history"]).tolist() == [[0] * 50] * 60
    assert np.stack(encoded["rating_streak"]).tolist() == [[0] * 3] * 60


def test_it_has_nvtabulars_operators_fitted_in_one_pass(job, run_job, monkeypatch):
    phases, fit_phase = [], OnePassExecutor.fit_phase
    monkeypatch.setattr(OnePassExecutor, "fit_phase", lambda *given: phases.append(fit_phase(*given)))
    graph = nvt.Workflow.load(run_job(job).workflow).graph
    assert len(phases) == 1
    found = {
        name: [node.op for node in graph.get_nodes_by_op_type([graph.output_node], getattr(nvt.ops, name))]
        for name in ("Categorify", "ListSlice", "ValueCount", "FillMissing", "Normalize")
    }
    assert [len(operators) for operators in found.values()] == [1, 2, 1, 2, 3]  # with those of the aggregates
    assert found["ValueCount"][0].stats["tags"] == {"value_count": {"min": 0, "max": 3}}
    assert found["Categorify"][0].get_embedding_sizes(["tags"]) == {"tags": (7, 16)}


def test_it_transforms_the_raw_file_as_a_frame(job, run_job):
    output = run_job(job)
    workflow, raw = nvt.Workflow.load(output.workflow), pd.read_csv(job.with_name("events.csv"))
    assert_as_in_the_parts(workflow.transform(raw), output.events())
    assert list(workflow.transform(raw[59:])["tags"].iloc[0]) == list(output.events()["tags"][59])
    with pytest.raises(InputError, match="no column 'price'"):
        workflow.transform(raw.drop(columns="price"))
    assert "rating" not in workflow.remove_inputs(["rating"]).transform(raw.drop(columns="rating"))


def test_it_transforms_a_dataset_in_a_new_process_without_its_run_folder(job, run_job, tmp_path):
    output = run_job(job)
    written, moved = output.events(), shutil.move(output.workflow, tmp_path / "moved")
    shutil.rmtree(output.root)
    command = [sys.executable, "-c", TRANSFORM, moved, job.with_name("events.csv"), tmp_path / "encoded"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert_as_in_the_parts(pd.read_pickle(tmp_path / "encoded"), written)
