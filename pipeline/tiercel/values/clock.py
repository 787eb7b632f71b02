"""The features that come from an event's time."""

import pyarrow as pa
import pyarrow.compute as pc

from tiercel.job.features import HOUR, WEEKDAY


def clock_of(times: pa.Array) -> dict[str, pa.Array]:
    """For typed times: the hour in UTC, and the weekday from 0 for Monday."""
    moments = times.cast(pa.timestamp("us"))
    return {HOUR: pc.hour(moments), WEEKDAY: pc.day_of_week(moments)}
