"""The manual, held to the code."""

import json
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


def shell(script, folder):
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, check=True, timeout=500)


def test_the_job_page_lists_exactly_the_keys_of_the_schema():
    sections = [each for each in vars(schema).values() if isinstance(each, type) and issubclass(each, BaseModel)]
    keys = {key for section in sections for key in section.model_fields}
    tables = [(ROOT / "docs/job-file.md").read_text()]
    # That page sends the reader to the first table of these two for the signals' names and the transformer's keys.
    tables += [re.search(r"(\n\|.*)+", (ROOT / f"docs/{page}.md").read_text())[0] for page in ("signals", "sequence")]
    first_cells = re.findall(r"^\| (`.*?) \|", "\n".join(tables), re.MULTILINE)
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
    shell("".join(blocks("docs/tutorial.md", "sh")), tmp_path)
    assert (tmp_path / "runs/job/report.html").exists()
    assert set(pd.read_csv(tmp_path / "recommendations.csv").groupby("user_id").size()) == {5}
    assert len(pd.read_csv(tmp_path / "scores.csv")) == len(pd.read_csv(tmp_path / "shop/events.csv"))


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_shops_page_runs_as_written(tmp_path):
    shell(blocks("docs/shop.md", "sh")[0], tmp_path)
    lists = pd.read_csv(tmp_path / "lists.csv").merge(pd.read_csv(tmp_path / "shop/catalogue.csv"))
    assert set(lists["category"]) == {"camping", "kitchen"} and lists["price"].max() < 50 and lists["because"].all()
    assert lists.groupby(["user_id", "brand"]).size().max() == 2


@pytest.mark.slow
def test_the_rankers_page_runs_as_written(tmp_path):
    shell(blocks("docs/ranker.md", "sh")[0], tmp_path)
    (tmp_path / "grocer/page.yaml").write_text(blocks("docs/ranker.md", "yaml")[0])
    assert load_job(tmp_path / "grocer/page.yaml") == load_job(tmp_path / "grocer/offers.yaml")
    assert pd.read_csv(tmp_path / "scores.csv")[["objective", "sales_7d", "price"]].notna().all(axis=None)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_daily_loop_runs_as_written_and_loses_no_request(tmp_path):
    """The simulated shop takes its job and its script from the page, and stops at any answer but 200."""
    shell(f"python {ROOT}/benchmarks/week.py --days 2 --visits 200 --ways exploring --folder .", tmp_path)
    shop = tmp_path / "exploring"
    (test,) = (json.loads(path.read_text()) for path in shop.glob("cycles/*/experiment.json"))
    assert test["split"]["as_set"] and all(arm["chosen"]["rate"] > 0.1 for arm in test["arms"].values())
    assert len({(shop / link).resolve() for link in ("previous", "live")}) == 2
