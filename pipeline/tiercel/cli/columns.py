"""Tables as the commands print them."""

from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Rows of cells, in columns. A control character in a cell is spelt out, so that it cannot steer the terminal."""
    rows = [[cell if cell.isprintable() else repr(cell)[1:-1] for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows)
    return "\n".join(line.rstrip() for line in lines)


def figure(value: float | None) -> str:
    """A metric to four places, or a dash where there is none."""
    return "-" if value is None else f"{value:.4f}"
