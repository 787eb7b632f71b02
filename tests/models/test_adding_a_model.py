"""The manual's recipe for a built-in model, followed in a copy of the package."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_a_spec_and_a_network_are_all_that_a_model_needs(tiercel, trained_job, tmp_path):
    pytest.importorskip("torch")
    spec, network = re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-model.md").read_text(), re.DOTALL)
    package = shutil.copytree(ROOT / "pipeline/tiercel", tmp_path / "tiercel")
    specs = package / "job/model_specs.py"
    specs.write_text(specs.read_text().replace("MODELS = {\n", f"MODELS = {{\n{spec}"))
    (package / "frameworks/torch/models/fm.py").write_text(network)

    def run(*keys, status=0):
        options = (f"--set={key}" for key in ("retrieval=null", "ranking.model=fm", "training.framework=torch", *keys))
        environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
        return tiercel("run", trained_job, "--run-dir", tmp_path / "run", *options, env=environment, status=status)

    assert "`top` is unused by fm" in run("ranking.top=[8]", status=2).stderr
    run("ranking.epochs=3")
    ranking = json.loads((tmp_path / "run/metrics.json").read_text())["ranking"]
    assert (ranking["model"], ranking["settings"]["optimizer"]) == ("fm", "adagrad")
    assert ranking["test"]["network"]["auc"] > 0.68
