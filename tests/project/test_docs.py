"""The manual, held to the code."""

import os
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import yaml
from pydantic import BaseModel

from tiercel.bundle.contents import Bundle
from tiercel.bundle.files import BundleFiles
from tiercel.cli.main import build_app
from tiercel.job import schema
from tiercel.job.loading import load_job
from tiercel.sample.demo_files import write_sample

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
@pytest.mark.timeout(600)
def test_the_nightly_cycle_runs_as_written_and_loses_no_request(tmp_path, serving):
    write_sample(tmp_path, users=400, items=150, events=8_000)
    job, page = (
        yaml.safe_load((tmp_path / "shop.yaml").read_text()),
        yaml.safe_load(blocks("docs/nightly.md", "yaml")[0]),
    )
    job |= {"events": job["events"] | page["events"], "split": page["split"], "ranking": {"epochs": 1}}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job | {"retrieval": {"epochs": 2}}))
    (tmp_path / "cycle.sh").write_text(blocks("docs/nightly.md", "bash")[0])
    for folder in ("events", "inbox"):
        (tmp_path / folder).mkdir()
    visits, live = pd.read_csv(tmp_path / "visits.csv"), tmp_path / "live"
    visits[:-900].to_csv(tmp_path / "events/1.csv", index=False)
    shell(blocks("docs/nightly.md", "sh")[0], tmp_path)
    (tmp_path / "cycles/stale").mkdir()
    done, served = threading.Event(), {live.resolve(): BundleFiles(live).fingerprint}

    def ask(body):
        answers = Counter()
        while not done.wait(0.1):
            response = client.post("/recommend", json=body)
            answers[response.status_code, len(response.json().get("items", ()))] += 1
        return answers

    def cycle(mode, events=None, status=0):
        if events is not None:
            events.to_csv(tmp_path / "inbox/export.csv", index=False)
        shell(f"status=0; ./cycle.sh {mode} || status=$?; test $status = {status}", tmp_path)
        fingerprint, deadline = BundleFiles(live).fingerprint, time.monotonic() + 90
        assert served.setdefault(live.resolve(), fingerprint) == fingerprint
        while client.get("/health").json()["bundle"] != fingerprint:
            assert time.monotonic() < deadline
            time.sleep(0.2)
        return live.resolve()

    with serving(live) as client, ThreadPoolExecutor() as pool:
        loads = [pool.submit(ask, body) for body in ({"user_id": "user-0001"}, {"recent_items": ["item-0001"]})]
        try:
            (tmp_path / "inbox/a-quiet-hour.csv").touch()
            visits[:0].to_csv(tmp_path / "inbox/another.csv", index=False)
            by_day = cycle("update", visits[-900:-300])
            for old in (tmp_path / "cycles/stale", by_day.parent):
                os.utime(old, (0, 0))
            by_night = cycle("train", visits[-300:])
            assert by_night != by_day and (by_night.parent / "comparison.json").exists()
            assert cycle("train", status=2) == by_night
            swapped = visits[-300:].rename(columns={"user_id": "item_id", "item_id": "user_id"})
            visits[:-900].to_csv(tmp_path / "inbox/a-larger-good-file.csv", index=False)
            assert cycle("update", swapped, status=2) == by_night
            assert cycle("back") == by_day
        finally:
            done.set()
        for load in loads:
            assert list(load.result()) == [(200, 10)] and load.result().total() > 20
    assert len(set(served.values())) == 3 and not (tmp_path / "cycles/stale").exists()
    assert sum(len(pd.read_csv(file)) for file in tmp_path.glob("events/**/*.csv")) == len(visits)
    assert len(Bundle(by_night).entities["users"].log.item_nums) == len(visits)
    assert len(list(tmp_path.glob("held/*"))) == 2
