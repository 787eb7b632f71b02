"""`tiercel experiment`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from tiercel.cli.columns import aligned
from tiercel.cli.results import report
from tiercel.errors import InputError


def experiment(
    database: Annotated[str, typer.Option(metavar="URL", help="The database of `tiercel serve`.", show_default=False)],
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every figure to this .json file.")] = None,
) -> None:
    """Show how the arms of the latest A/B test did."""
    from tiercel.experiment.results import experiment_results

    if output is not None and (output.suffix.lower() != ".json" or output.is_dir()):
        raise InputError(f"Cannot write to {output}. Name a file that ends in .json.")
    results = experiment_results(database)
    report(_lines(results), results, output)


def _lines(results: dict[str, Any]) -> Iterator[str]:
    arms = list(results["arms"].values())
    rows = [("", *results["arms"], "difference", "95% interval", "challenger is")]
    rows += [(name, *(f"{arm[name]:,}" for arm in arms), "", "", "") for name in ("users", "lists")]
    outcomes = [("chosen", results["chosen"], [arm["chosen"] for arm in arms])]
    outcomes += [(name, lead, [arm["types"][name] for arm in arms]) for name, lead in results["types"].items()]
    for name, lead, rates in outcomes:
        interval = " to ".join(f"{bound:+.2%}" for bound in lead["interval"])
        rows.append(
            (name, *(f"{own['rate']:.2%}" for own in rates), f"{lead['difference']:+.2%}", interval, lead["verdict"])
        )
    yield aligned(rows)
    more = results["more_users_needed"]
    need = f" About {more:,} more users would most likely show a difference of this size." if more else ""
    yield f"\nThe verdict on the challenger: {results['verdict']}.{need}"
