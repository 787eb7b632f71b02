import json
import re
import shutil
from html.parser import HTMLParser

import pandas as pd
import pytest

from tiercel import Recommender
from tiercel.report.page import write_report
from tiercel.store.manifest import checksums
from tiercel.store.run_folder import RunFolder

HOSTILE = '"><script>alert(1)</script><img src=x>&amp;{{ 7 * 7 }}'


class Page(HTMLParser):
    def __init__(self, run):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.source = run.report.read_text()
        self.feed(self.source)
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        if self.lasttag != "style" and data.strip():
            self.texts.append(" ".join(data.split()))


@pytest.fixture
def run(trained, tmp_path):
    return RunFolder(shutil.copytree(trained.root, tmp_path / "run"))


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_a_run_writes_one_self_contained_page_with_its_own_figures(trained, trained_job):
    page, metrics = Page(trained), json.loads(trained.metrics.read_text())
    assert not page.tags & {"script", "link", "img"} and not page.attributes & {"src", "href"}
    assert not re.search(r"url\(|@import|\bNone\b|\bnan\b", page.source)
    headings = ["NDCG@10 is", "Learning", "Recall against k", "ROC", "Calibration:", "item's popularity"]
    headings += ["The data", "Balance of the parts", "Time by stage", "Sample users"]
    places = [page.text.index(heading) for heading in headings]
    assert places == sorted(places)
    assert f"NDCG@10 is {metrics['retrieval']['test']['ndcg@10']:.4f}" in page.text
    assert f"AUC is {metrics['ranking']['test']['auc']:.4f}" in page.text

    user = next(text for text in page.texts if text.startswith("user-"))
    titles = pd.read_csv(trained_job.parent / "items.csv", index_col="item_id")["title"]
    recommended = titles[Recommender.load(trained.bundle).recommend(user, k=6)["item_id"]]
    shown = page.texts[page.texts.index("Recommended") + 1 :]
    assert shown[: 2 * len(recommended) : 2] == list(recommended)  # A reason follows each.


def test_the_framework_and_the_device_are_shown_where_the_run_recorded_them(run):
    edit(run.metrics, lambda metrics: metrics.update(framework="torch", device="NVIDIA H100"))
    write_report(run)
    assert "trained in PyTorch on NVIDIA H100 · bundle" in Page(run).text
    edit(run.metrics, lambda metrics: (metrics.pop("framework"), metrics.pop("device")))
    write_report(run)
    assert "trained in" not in Page(run).text


def test_text_from_the_data_stays_text(run):
    for table, column in (("items", "_title"), ("users", "_id")):
        path = run.bundle / table / "ids.parquet"
        pd.read_parquet(path).assign(**{column: HOSTILE}).to_parquet(path)
    edit(run.bundle / "manifest.json", lambda manifest: manifest.update(checksums=checksums(run.bundle)))
    changes = {"notes": [HOSTILE], "dropped": {HOSTILE: 1}, "columns": {HOSTILE: {"kind": "numeric"}}}
    edit(run.processed / "manifest.json", lambda manifest: manifest.update(changes))
    edit(run.metrics, lambda m: m["ranking"]["test"].update(labels={HOSTILE: dict(m["ranking"]["test"])}))
    write_report(run)
    page = Page(run)
    assert not page.tags & {"script", "img"}
    assert page.texts.count(HOSTILE) > 20 and f"ROC of {HOSTILE}" in page.text


@pytest.mark.parametrize(
    ("verdict", "headline"),
    [
        ("better", "Retrieval beats"),
        ("worse", "Retrieval loses to recent popularity"),
        ("unclear", "does not clearly beat recent popularity"),
    ],
)
def test_one_unbeaten_baseline_decides_the_headline(run, verdict, headline):
    def judge(metrics):
        for name, baseline in metrics["retrieval"]["test"]["baselines"].items():
            baseline["verdict"] = verdict if name == "recent_popularity" else "better"

    edit(run.metrics, judge)
    write_report(run)
    assert headline in Page(run).text
    assert ("Retrieval beats" in Page(run).text) == (verdict == "better")


@pytest.mark.parametrize(
    ("figures", "headline"),
    [
        ({"rows": 9, "rmse": 0.75, "mae": 0.5, "baseline_rmse": 1.0}, "25% below a constant's"),
        ({"rows": 9, "rmse": 1.25, "mae": 0.5, "baseline_rmse": 1.0}, "does not beat a constant"),
        ({"rows": 9, "auc": None, "log_loss": 0.1}, "cannot be judged"),
        ({"rows": 9, "auc": 0.6, "auc_interval": [0.4, 0.8], "log_loss": 0.1}, "does not clearly beat chance"),
        ({"rows": 9, "auc": 0.7, "auc_interval": [0.6, 0.8], "log_loss": 0.9, "baseline_log_loss": 0.6}, "no better"),
    ],
)
def test_the_rankers_verdicts(run, figures, headline):
    edit(run.metrics, lambda metrics: metrics["ranking"].update(test=figures))
    write_report(run)
    assert headline in Page(run).text


@pytest.mark.parametrize(
    ("verdict", "words"), [("better", "beats"), ("unclear", "does not clearly beat"), ("worse", "loses to")]
)
def test_the_regression_decides_the_rankers_headline(run, verdict, words):
    edit(run.metrics, lambda m: m["ranking"]["test"]["baselines"]["logistic_regression"].update(verdict=verdict))
    write_report(run)
    assert f"The ranker {words} logistic regression: AUC" in Page(run).text


def test_a_run_with_nothing_held_out_says_so(run):
    def hold_nothing_out(metrics):
        for section in (metrics["retrieval"], metrics["ranking"]):
            del section["valid"], section["test"]
            section.update(monitor=None, epochs=[{"epoch": 1, "loss": 0.0, "valid": None}])

    edit(run.metrics, hold_nothing_out)
    write_report(run)
    assert Page(run).text.count("has not been judged") == 2
