"""The manual, held to the code."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from pydantic import BaseModel

from tiercel.cli.main import build_app
from tiercel.job import schema
from tiercel.job.loading import load_job

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "data" / "README.md"])


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_job_page_lists_exactly_the_keys_of_the_schema():
    sections = [each for each in vars(schema).values() if isinstance(each, type) and issubclass(each, BaseModel)]
    keys = {key for section in sections for key in section.model_fields}
    first_cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/job-file.md").read_text(), re.MULTILINE)
    assert {key for cell in first_cells for key in re.findall(r"`(\w+)`", cell)} | {"column"} == keys


@pytest.mark.parametrize("page", ["README.md", "docs/job-file.md"])
def test_the_example_job_is_valid(page, tmp_path):
    (tmp_path / "job.yaml").write_text(blocks(page, "yaml")[0])
    assert load_job(tmp_path / "job.yaml").retrieval.model == "two_tower"


def test_the_commands_page_lists_exactly_the_commands():
    listed = re.findall(r"^\| `tiercel (\w+)", (ROOT / "docs/commands.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(command.callback.__name__ for command in build_app().registered_commands)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.slow
def test_the_tutorial_runs_as_written(tmp_path):
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    script = "".join(blocks("docs/tutorial.md", "sh"))
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, check=True, timeout=280)
    assert (tmp_path / "runs/job/report.html").exists()
    assert set(pd.read_csv(tmp_path / "recommendations.csv").groupby("user_id").size()) == {5}
    assert len(pd.read_csv(tmp_path / "scores.csv")) == len(pd.read_csv(tmp_path / "shop/events.csv"))
