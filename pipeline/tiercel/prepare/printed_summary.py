"""What preprocessing did, in words and a table."""

from collections.abc import Mapping
from typing import Any

_HEADINGS = {
    "nulls_filled": "nulls filled",
    "vocabulary_size": "vocabulary",
    "unknown_share_valid": "unknown in valid",
    "lists_truncated": "lists truncated",
}


def summary_of(details: Mapping[str, Any]) -> str:
    """The text to print, from the manifest's details."""
    lines = [f"Read {details['read']:,} rows and dropped {sum(details['dropped'].values()):,}."]
    lines += [f"  {count:,}: {reason}" for reason, count in details["dropped"].items()]
    lines += [
        f"{join['matched_share']:.1%} of events match the {name} table." for name, join in details["joins"].items()
    ]
    table = [["column", "kind", *_HEADINGS.values()]]
    for name, column in details["columns"].items():
        table.append([name, column["kind"], *(_figure(column.get(key)) for key in _HEADINGS)])
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    for row in table:
        cells = (cell.ljust(widths[at]) if at < 2 else cell.rjust(widths[at]) for at, cell in enumerate(row))
        lines.append("  ".join(cells).rstrip())
    lines += [f"Note: {note}" for note in details["notes"]]
    lines += [f"warning: {text}" for text in details["warnings"]]
    splits = (
        f"{sum(sizes):,} {name} rows in {len(sizes)} part{'s' * (len(sizes) > 1)}"
        for name, sizes in details["parts"].items()
    )
    return "\n".join([*lines, f"Wrote {', '.join(splits)}, in {details['seconds']:.1f} s."])


def _figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.1%}" if isinstance(value, float) else f"{value:,}"
