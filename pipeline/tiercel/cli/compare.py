"""`tiercel compare`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from tiercel.cli.bundles import Query, scratch_folder
from tiercel.cli.columns import aligned, figure
from tiercel.cli.evaluate import TrustEvents
from tiercel.cli.results import report
from tiercel.errors import InputError

WORSE_STATUS = 3
_VERDICTS = {
    "better": "NEW is better than OLD.",
    "worse": "NEW IS WORSE than OLD.",
    "unclear": "NEW is not clearly better or worse than OLD.",
}


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The bundle in use.", show_default=False)],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The bundle that would replace it.", show_default=False)],
    file: Annotated[str, typer.Argument(metavar="FILE", help="Events that are newer than both.", show_default=False)],
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every figure to this .json file.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 2 after any warning.")] = False,
    require_better: Annotated[
        bool, typer.Option("--require-better", help="Exit with 3 unless NEW is better beyond chance.")
    ] = False,
    trusted: TrustEvents = False,
    query: Query = None,
) -> None:
    """Judge two bundles on the same users. Exits with 3 if NEW is worse beyond chance, and 2 if it cannot judge."""
    from tiercel.bundle.contents import Bundle
    from tiercel.recommend.files.comparison.bundles import compare_bundles
    from tiercel.recommend.files.outputs import check_output

    if output is not None:
        for folder in (old, new):
            check_output(output, folder, [file], (".json",))
    with scratch_folder(query, file) as scratch:
        result = compare_bundles(Bundle(old), Bundle(new), file, scratch, trusted)
    report(_lines(result), result, output)
    if result["verdict"] == "worse" or (require_better and result["verdict"] != "better"):
        raise typer.Exit(WORSE_STATUS)
    if strict and result["warnings"]:
        raise InputError("The comparison gave warnings, which --strict refuses. See them above.")


def _lines(result: dict[str, Any]) -> Iterator[str]:
    yield f"{result['rows']:,} events; {result['rows_dropped']:,} more were dropped by the jobs' filters"
    if (lists := result.get("retrieval", {})).get("users"):
        yield "\nRetrieval:"
        yield _table(lists, "users", ("ndcg@10", "recall@10"))
        coverage, changed = lists["coverage@10"], lists["changed"]
        yield f"coverage@10: {coverage['old']:.1%} of OLD's catalogue, and {coverage['new']:.1%} of NEW's"
        yield (
            f"{changed['lists']:.1%} of the lists changed: {changed['items']:.1%} of their items were replaced, "
            f"and {changed['first_item']:.1%} have another first item"
        )
    for label, scores in result.get("ranking", {}).items():
        yield f"\nRanking of {label}, where lower is better:"
        yield _table(scores, "rows", ("log_loss" if "log_loss" in scores else "squared_error",))
        if auc := scores.get("auc"):
            interval = auc["interval"] and " (the difference is {:+.4f} to {:+.4f})".format(*auc["interval"])
            yield f"auc: {figure(auc['old'])} for OLD, and {figure(auc['new'])} for NEW{interval or ''}"
    yield f"\n{_VERDICTS[result['verdict']]}"


def _table(result: dict[str, Any], unit: str, measures: tuple[str, ...]) -> str:
    rows = [["", "", unit, "OLD", "NEW", "difference", "95% interval", "NEW is"]]
    for measure in measures:
        for group, figures in {"all": result, **result.get("by_user", {})}.items():
            paired = figures[measure]
            names = [measure.replace("_", " "), group.replace("_", " "), f"{figures[unit]:,}"]
            interval = " to ".join(f"{end:+.4f}" for end in paired["interval"] or ()) or "-"
            means = [figure(paired["old"]), figure(paired["new"]), f"{paired['difference']:+.4f}"]
            rows.append([*names, *means, interval, paired["verdict"]])
    return aligned(rows)
