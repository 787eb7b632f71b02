"""`tiercel runs`."""

import json
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tiercel.cli.columns import aligned, figure

if TYPE_CHECKING:
    from tiercel.store.run_listing import ListedRun

_MEASURES = [("retrieval", "ndcg@10"), ("retrieval", "recall@10"), ("ranking", "auc"), ("ranking", "rmse")]
_MOST_KEY_COLUMNS = 6
_LONGEST_VALUE = 48


def runs(folder: Annotated[Path, typer.Argument(help="The folder that holds the run folders.")] = Path("runs")) -> None:
    """List run folders side by side: their metrics, and what differs in their jobs."""
    from tiercel.store.run_listing import differing_keys, list_runs

    listed = list_runs(folder)
    columns = {"run": [run.folder.root.resolve().name for run in listed], "finished": list(map(_finished, listed))}
    for section, name in _MEASURES:
        for split in ("valid", "test"):
            figures = [run.metrics.get(section, {}).get(split, {}).get(name) for run in listed]
            if any(value is not None for value in figures):
                columns[f"{split} {name}"] = list(map(figure, figures))
    columns["seconds"] = [f"{sum(run.metrics['seconds'].values()):,.0f}" if run.metrics else "-" for run in listed]
    keys = differing_keys(listed)
    if len(keys) <= _MOST_KEY_COLUMNS:
        columns |= {key: [_text(run.settings[key]) if key in run.settings else "-" for run in listed] for key in keys}
    else:
        own_keys = ([f"{key}={_text(run.settings[key])}" for key in keys if key in run.settings] for run in listed)
        columns["differences"] = [" ".join(own) for own in own_keys]
    typer.echo(aligned([list(columns), *zip(*columns.values(), strict=True)]))


def _finished(run: "ListedRun") -> str:
    if not run.metrics:
        return "no"
    return f"{datetime.fromtimestamp(run.folder.metrics.stat().st_mtime):%Y-%m-%d %H:%M}"


def _text(value: Any) -> str:
    """Paths differ at their ends, so a long value loses its start."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text if len(text) <= _LONGEST_VALUE else f"...{text[-_LONGEST_VALUE:]}"
