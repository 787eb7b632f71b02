import json
import re
import shutil

import pytest

from tiercel import InputError
from tiercel.cli.runs import runs


def test_each_run_has_a_row_with_its_metrics_and_what_differs(trained, tmp_path, capsys):
    for name in ("plain", "wide\x1b[2J", "begun"):
        shutil.copytree(trained.root, tmp_path / name, ignore=shutil.ignore_patterns("checkpoints", "*.np?", "models"))
    job = json.loads((trained.bundle / "job.json").read_text())
    job["ranking"]["embedding_dim"] = 48
    (tmp_path / "wide\x1b[2J/bundle/job.json").write_text(json.dumps(job))
    (tmp_path / "begun/metrics.json").unlink()
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/metrics.json").write_text('{"mine": 1}')

    runs(tmp_path)

    heading, *lines = (re.split("  +", line) for line in capsys.readouterr().out.splitlines())
    begun, plain, wide = (dict(zip(heading, line, strict=True)) for line in lines)
    assert (begun["finished"], wide["run"]) == ("no", r"wide\x1b[2J")
    assert heading[-2:] == ["seconds", "ranking.embedding_dim"] and [plain[heading[-1]], wide[heading[-1]]] == [
        "-",
        "48",
    ]
    assert plain["test auc"] == f"{json.loads(trained.metrics.read_text())['ranking']['test']['auc']:.4f}"


@pytest.mark.parametrize(("name", "message"), [("", "holds no run folder"), ("absent", "Cannot list")])
def test_a_folder_without_runs_is_explained(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        runs(tmp_path / name)
