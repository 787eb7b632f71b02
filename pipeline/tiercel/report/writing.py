"""The run's report."""

import html

from tiercel.store.publishing import publish_file
from tiercel.store.run_folder import RunFolder


def write_report(run: RunFolder) -> None:
    with publish_file(run.report) as staging:
        staging.write_text(f"<!doctype html><title>Tiercel</title><pre>{html.escape(run.metrics.read_text())}</pre>")
