import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tiercel import InputError, TiercelError, run
from tiercel.api import _reason


def test_a_finished_run_comes_back_with_its_metrics_and_bundle(trained, trained_job, tmp_path, capsys):
    folder = shutil.copytree(trained.root, tmp_path / "run")
    result = run(trained_job, folder, {"seed": np.int64(0)}, quiet=True)
    assert result.metrics == json.loads(trained.metrics.read_text())
    assert (result.bundle, result.report) == (folder / "bundle", folder / "report.html")
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("overrides", [{"ranking.epocs": 1}, ["ranking.epocs=1"], "ranking.epocs=1"])
def test_a_bad_job_raises_the_commands_message(trained_job, tmp_path, overrides):
    with pytest.raises(InputError, match=r"^--set ranking.epocs: unknown key.*Did you mean `epochs`\?$") as raised:
        run(trained_job, tmp_path, overrides)
    assert isinstance(raised.value, TiercelError)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"events.path": pd.DataFrame({"a": [1]})}, "events.path is a DataFrame.*to_parquet"),
        ({"items": {"id": "a", "path": pa.table({"a": [1]})}}, "items is a Table.*to_parquet"),
        ({"events.path": pd.Series(range(10**5))}, "events.path is over 131,000 bytes"),
        ({"events": {(1, 2): 3}}, "events is not something that a job file can hold"),
        (pd.DataFrame({"seed": [1]}), "`overrides` is a DataFrame"),
        ([("seed", 1)], r"holds \('seed', 1\)"),
    ],
)
def test_an_override_that_no_job_file_could_hold_is_explained(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        run("job.yaml", tmp_path, overrides)


def test_a_run_that_dies_without_a_message_is_described():
    assert _reason(-9, ["epoch 1\n"]) == "The run was killed (Killed). Its last lines:\nepoch 1"


@pytest.mark.slow
def test_the_manuals_example_runs_and_keeps_the_callers_process_clean(trained_job, tmp_path):
    shutil.copytree(trained_job.parent, tmp_path / "demo", ignore=shutil.ignore_patterns("run"))
    manual = (Path(__file__).parents[1] / "docs" / "python.md").read_text()
    example = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    check = "import sys; assert not {'merlin', 'nvtabular', 'dask'} & set(sys.modules)"
    done = subprocess.run([sys.executable, "-c", example + check], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "personal" in done.stdout and "similar_item_id" in done.stdout
