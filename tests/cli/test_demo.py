import shlex

from typer.testing import CliRunner

from tiercel.cli.main import build_app
from tiercel.job.loading import load_job


def test_it_prints_a_command_that_names_a_valid_job(tmp_path):
    result = CliRunner().invoke(build_app(), ["demo", str(tmp_path / "my shop")])
    assert "synthetic" in result.output
    program, command, job = shlex.split(result.output.splitlines()[-1])
    assert (program, command) == ("tiercel", "run")
    assert load_job(tmp_path / job).events.path == str(tmp_path / "my shop" / "events.csv")
