import errno
import json
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tiercel import InputError, RunResult, TiercelError, run
from tiercel.child_process import failure_of
from tiercel.store import given_inputs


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
        ({"items": {"id": "a", "path": pa.table({"a": [1]})}}, "items holds a Table.*to_parquet"),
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
    assert str(failure_of(-9, ["epoch 1\n"])) == "The run was killed (Killed). Its last lines:\nepoch 1"


@pytest.mark.slow
def test_the_manuals_example_runs_and_keeps_the_callers_process_clean(trained_job, tmp_path):
    shutil.copytree(trained_job.parent, tmp_path / "demo", ignore=shutil.ignore_patterns("run"))
    manual = (Path(__file__).parents[1] / "docs" / "python.md").read_text()
    example = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    check = "import sys; assert not {'merlin', 'nvtabular', 'dask'} & set(sys.modules)"
    done = subprocess.run([sys.executable, "-c", example + check], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "personal" in done.stdout and "similar_item_id" in done.stdout


JOB = {"version": 1, "events": {"time": "ts"}, "users": {"id": "user"}, "items": {"id": "item"}, "retrieval": {}}
FRAME = pd.DataFrame({"user": ["a"], "item": ["b"], "ts": [1]})


@pytest.mark.parametrize(
    ("job", "tables", "message"),
    [
        (JOB, FRAME, "`tables` is a DataFrame"),
        (JOB, {"event": FRAME}, "the key 'event'. Its keys are events, users and items"),
        (JOB, {"events": "events.csv"}, r'tables\["events"\] is a str'),
        (JOB, {"events": {"train": FRAME, "test": FRAME[:0]}}, r'tables\["events"\]\["test"\] has no rows'),
        (JOB, {"events": FRAME[["user", "user"]]}, "two columns called 'user'"),
        (JOB | {"events": {"path": FRAME}}, None, "`events` holds a DataFrame. Give it in `tables`"),
        (JOB | {"sede": 1}, {"events": FRAME}, r"^The job: unknown key `sede`. Did you mean `seed`\?$"),
    ],
)
def test_a_bad_dict_or_table_is_explained_in_the_callers_words(tmp_path, job, tables, message):
    with pytest.raises(InputError, match=message):
        run(job, tmp_path, tables=tables, quiet=True)


@pytest.mark.parametrize(
    ("code", "kind", "message"),
    [
        (errno.EROFS, InputError, "Choose another `run_dir`"),
        (errno.EACCES, InputError, "Choose another `run_dir`"),
        (errno.ENOSPC, TiercelError, "The disk is full"),
    ],
)
def test_a_run_dir_that_takes_no_tables_is_explained(tmp_path, monkeypatch, code, kind, message):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(given_inputs, "write_table", refuse)
    with pytest.raises(TiercelError, match=message) as raised:
        run(JOB, tmp_path, tables={"events": FRAME}, quiet=True)
    assert raised.type is kind


def test_a_dicts_paths_start_from_the_current_folder_and_its_credentials_stay_off_the_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="unknown key `sede`"):
        run(
            JOB | {"sede": 1}, None, {"events.path": Path("e.csv"), "items.path": "s3://me:secret@bucket/i"}, quiet=True
        )
    written = (tmp_path / "runs/job/inputs/job.yaml").read_text()
    assert str(tmp_path / "e.csv") in written and "secret" not in written


def test_a_result_shows_its_report_as_text_in_a_frame(trained):
    frames = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: frames.append((tag, dict(attributes)["srcdoc"]))
    parser.feed(RunResult({}, trained.bundle, trained.report)._repr_html_())
    assert frames == [("iframe", trained.report.read_text())]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_example_notebook_runs_and_a_second_call_trains_nothing(tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(Path(__file__).parents[1] / "docs/examples/data_frames.ipynb", 4)
    again = 'tiercel.run(job, "runs/shop", tables={"events": events.copy(), "items": catalogue});'
    notebook.cells.append(nbformat.v4.new_code_cell(again))
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=280)
    _, report, lists, second = (json.dumps(cell.outputs) for cell in notebook.cells if cell.cell_type == "code")
    assert "Tiercel report&lt;/title&gt;" in report and "personal" in lists and "bundle is up to date" in second
