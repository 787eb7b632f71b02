import numpy as np
import pytest

from tiercel.report import charts
from tiercel.report.charts import Line, line_chart


@pytest.mark.parametrize("values", [(0, 1), (0.2601, 0.2736), (-3, 1_200), (4.5, 4.5), (0, 0), (1e-6, 3e-6)])
def test_points_lie_where_the_axis_labels_say(values):
    chart = line_chart("", "", [Line("", "", list(enumerate(values)))], whole_x=True)
    pixels, labels = zip(*chart.y_ticks, strict=True)
    drawn = [y for _, y in chart.lines[0].points]
    assert drawn == pytest.approx(np.interp(values, [float(text.replace(",", "")) for text in labels], pixels), abs=0.2)
    assert (pixels[0], pixels[-1]) == (charts.BOTTOM, charts.TOP) and len(set(labels)) == len(labels) <= 7
    assert [text for _, text in chart.x_ticks] == ["0", "1"]


def test_missing_values_are_not_drawn():
    assert line_chart("", "", [Line("", "", [(1, None), (2, float("nan"))])]) is None
