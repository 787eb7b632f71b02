"""The events that aggregates still count, as digests of all their columns. By these, none is counted twice."""

import numpy as np
import pyarrow as pa

from tiercel.encoding.keys import combine, hash_ids
from tiercel.encoding.list_columns import whole
from tiercel.encoding.numeric import as_floats
from tiercel.features.point_in_time.totals import earliest_moment
from tiercel.formats.tables.event_columns import TIME, event_columns
from tiercel.job.aggregates import all_windows
from tiercel.job.schema import Job

RECENT_FILE = "recent-events.parquet"


def oldest_counted(job: Job, newest: int) -> int:
    """No event before this time is in any window."""
    return min(window.edges(earliest_moment(newest))[0] for window in all_windows(job))


def digested_columns(job: Job) -> list[str]:
    """The typed columns of single values that every file of events has, the time first."""
    columns = event_columns(job)
    return [TIME, *sorted(n for n, own in columns.items() if own.kind in ("id", "number", "flag") and not own.optional)]


def digests_of(job: Job, rows: pa.Table) -> pa.Table:
    """`digest` and `time`, for typed rows. Numbers go by their float32 bits, so that CSV and Parquet agree."""
    kinds, hashes = event_columns(job), [whole(rows[TIME]).to_numpy()]
    for name in digested_columns(job)[1:]:
        if kinds[name].kind == "id":
            hashes.append(hash_ids(whole(rows[name])))
        else:
            with np.errstate(over="ignore"):
                numbers = np.nan_to_num(as_floats(whole(rows[name])).astype(np.float32), nan=-3e38)
            hashes.append((numbers + np.float32(0)).view(np.uint32).astype(np.uint64))
    return pa.table({"digest": combine(hashes), "time": hashes[0]})
