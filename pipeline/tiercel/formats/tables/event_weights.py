"""How much each event teaches, and which events lists are judged by."""

import difflib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tiercel.encoding.list_columns import whole
from tiercel.encoding.numeric import as_floats
from tiercel.errors import InputError
from tiercel.formats.tables.event_columns import KIND, WEIGHT, label_values, places_among
from tiercel.job.redaction import redact
from tiercel.job.schema import Job


def event_weights(job: Job, rows: pa.Table, source: str) -> np.ndarray:
    """[rows], for typed rows of the file `source` that passed the job's tests. An event of weight 0 is only seen.

    So is one with a negative number, such as a return.
    """
    events, weights = job.events, np.ones(len(rows))
    if label := job.liking_label:
        weights *= label_values(label, whole(rows[label.output]))
    if events.type and events.type.weights:
        types, named = whole(rows[KIND]), list(events.type.weights)
        places = places_among(types, named)
        if (places < 0).any():
            raise _unweighted_type(str(types[int(places.argmin())].as_py()), named, events.type.column, source)
        weights *= np.array(list(events.type.weights.values()))[places]
    if events.weight:
        numbers = np.maximum(as_floats(whole(rows[WEIGHT])), 0)
        weights *= np.log1p(numbers) if events.weight.transform == "log" else numbers
    return np.minimum(weights, np.finfo(np.float32).max).astype(np.float32)


def are_targets(job: Job, rows: pa.Table, source: str) -> np.ndarray:
    """[rows]: whether a list should have held the event's item."""
    wanted = event_weights(job, rows, source) > 0
    if job.events.type and job.events.type.targets:
        wanted &= places_among(whole(rows[KIND]), job.events.type.targets) >= 0
    if label := job.positive_label:
        wanted &= label_values(label, whole(rows[label.output])) == 1
    return wanted


def _unweighted_type(found: str, named: Sequence[str], column: str, source: str) -> InputError:
    nearest = difflib.get_close_matches(found, named, n=1)
    hint = f"The job has {nearest[0]!r}; correct that, or add" if nearest else "Add"
    return InputError(
        f"{redact(source)}: the column {column!r} has the event type {found!r:.60}, which has no weight. "
        f"{hint} it under `events.type.weights`, with 0 if it shows no liking."
    )
