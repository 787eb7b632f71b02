"""Fills the page's template from a finished run."""

import json
from typing import Any

import jinja2

from tiercel.bundle.contents import Bundle
from tiercel.report import charts
from tiercel.report.findings import judge_ranking, judge_retrieval, learning_charts, quality_charts
from tiercel.report.samples import sample_users
from tiercel.store.processed import Processed
from tiercel.store.publishing import publish_file
from tiercel.store.run_folder import RunFolder


def write_report(run: RunFolder) -> None:
    """From `metrics.json`, the processed data's manifest and the bundle."""
    metrics, bundle = json.loads(run.metrics.read_text()), Bundle(run.bundle)
    models = {name: metrics[name] for name in ("retrieval", "ranking") if metrics.get(name)}
    retrieval, ranking = judge_retrieval(models.get("retrieval", {})), judge_ranking(models.get("ranking", {}))
    page = _template().render(
        name=run.root.name,
        job=bundle.job,
        digest=bundle.files.fingerprint,
        metrics=metrics,
        models=models,
        retrieval=retrieval,
        together=judge_retrieval(models.get("retrieval", {}).get("together", {}), "Completing baskets"),
        ranking=ranking,
        learning=[chart for name, section in models.items() for chart in learning_charts(name.title(), section)],
        quality=quality_charts(retrieval, ranking),
        data=Processed(run.processed).manifest() or {},
        samples=sample_users(bundle) if bundle.can_recommend else [],
    )
    with publish_file(run.report) as staging:
        staging.write_text(page, encoding="utf-8", errors="replace")


def _template() -> jinja2.Template:
    def formatter(spec: str) -> Any:
        return lambda value: format(value, spec) if isinstance(value, int | float) else "\N{EN DASH}"

    loader = jinja2.PackageLoader("tiercel.report", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    specs = {"whole": ",.0f", "figure": ".4f", "share": ".1%", "seconds": ",.1f"}
    environment.filters |= {name: formatter(spec) for name, spec in specs.items()}
    environment.globals["frame"] = charts
    return environment.get_template("page.html")
