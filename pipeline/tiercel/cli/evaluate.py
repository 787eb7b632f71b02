"""`tiercel evaluate`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from tiercel.cli.bundles import BundleFolder, Query, scratch_folder
from tiercel.cli.results import report

TrustEvents = Annotated[
    bool, typer.Option("--trust-events", help="Take the events even if they look broken, or are too few to judge by.")
]


def evaluate(
    folder: BundleFolder,
    file: Annotated[str, typer.Argument(metavar="FILE", help="Newer events, with their labels.", show_default=False)],
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every figure to this .json file.")] = None,
    trusted: TrustEvents = False,
    query: Query = None,
) -> None:
    """Judge a bundle on newer events, and show how many of their ids it does not know."""
    from tiercel.bundle.contents import Bundle
    from tiercel.recommend.files.assessment import assess
    from tiercel.recommend.files.outputs import check_output

    if output is not None:
        check_output(output, folder, [file], (".json",))
    with scratch_folder(query, file) as scratch:
        result = assess(Bundle(folder), file, scratch, trusted)
    report(_lines(result), result, output)


def _lines(result: dict[str, Any]) -> Iterator[str]:
    yield f"{result['rows']:,} events" + "".join(f"; {n:,} dropped: {why}" for why, n in result["dropped"].items())
    if retrieval := result.get("retrieval"):
        yield from _retrieval_lines(retrieval)
    if ranking := result.get("ranking"):
        for name, figures in ranking.get("labels", {"": ranking}).items():
            keys = [key for key in ("auc", "log_loss", "calibration_error", "rmse", "mae") if key in figures]
            shown = ", ".join(f"{key} {_figure(figures[key])}" for key in keys)
            yield f"Ranking of {name}: {shown}" if name else f"Ranking: {shown}"
    if shares := result["unknown_share"]:
        yield "Ids that training never met:"
        yield from (f"  {name:{max(map(len, shares))}} {share:7.1%}" for name, share in shares.items())


def _figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4f}"


def _retrieval_lines(result: dict[str, Any]) -> Iterator[str]:
    if seen := result.get("chosen_items_already_seen"):
        yield f"{seen:,} chosen items are left out, as the bundle already has them among their user's seen items."
    if not result["users"]:
        yield "Retrieval: no user has a new positive event. Give events that are newer than the bundle's."
        return
    yield f"Retrieval, over {result['users']:,} users, {result['cold_users']:,} of them new:"
    verdicts = {"better": "the model is better", "worse": "THE MODEL IS WORSE", "unclear": "no clear difference"}
    for name, figures in {"model": result, **result["baselines"]}.items():
        line = f"  {name.replace('_', ' '):18} recall@10 {figures['recall@10']:.4f}  ndcg@10 {figures['ndcg@10']:.4f}"
        yield f"{line}  {verdicts.get(figures.get('verdict'), '')}".rstrip()
