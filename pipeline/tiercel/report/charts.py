"""The geometry of a line chart. The template draws it, and so escapes its text."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 340, 220
LEFT, RIGHT, TOP, BOTTOM = 54, 326, 10, 180
MAX_DOTS = 30

Point = Sequence[float]


@dataclass(frozen=True)
class Line:
    """One series of (x, y) points."""

    name: str
    style: str  # a class in the style sheet
    points: Sequence[Point]


@dataclass(frozen=True)
class Chart:
    """All that the template needs to draw a chart."""

    title: str
    x_name: str
    lines: list[Line]  # in pixels
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    mark: Point | None


def line_chart(
    title: str, x_name: str, lines: Sequence[Line], *, mark: Point | None = None, whole_x: bool = False
) -> Chart | None:
    """None where there is nothing to draw. `mark` is a point to ring."""
    lines = [Line(line.name, line.style, [p for p in line.points if _is_finite(p)]) for line in lines]
    points = [point for line in lines for point in line.points]
    if not points:
        return None
    to_x, x_ticks = _axis([x for x, _ in points], LEFT, RIGHT, smallest_step=1 if whole_x else 0)
    to_y, y_ticks = _axis([y for _, y in points], BOTTOM, TOP, smallest_step=0)
    drawn = [Line(line.name, line.style, [(to_x(x), to_y(y)) for x, y in line.points]) for line in lines]
    ring = (to_x(mark[0]), to_y(mark[1])) if mark and _is_finite(mark) else None
    return Chart(title, x_name, drawn, x_ticks, y_ticks, ring)


def _is_finite(point: Point) -> bool:
    return all(value is not None and math.isfinite(value) for value in point)


def _axis(
    values: Sequence[float], start: float, end: float, smallest_step: float
) -> tuple[Callable[[float], float], list[tuple[float, str]]]:
    """A scale from values to pixels, and about five round ticks that span the values."""
    low, high = min(values), max(values)
    rough = (high - low or abs(high) / 5 or 1) / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = max(next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough), smallest_step)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    if first == last:
        first, last = first - 1, last + 1
    decimals = max(0, -math.floor(math.log10(step)))

    def scale(value: float) -> float:
        return round(start + (value / step - first) / (last - first) * (end - start), 1)

    return scale, [(scale(n * step), f"{n * step:,.{decimals}f}") for n in range(first, last + 1)]
