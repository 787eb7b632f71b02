"""The trial of cuDF: a small job is preprocessed with it and without it, in the current folder."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiercel.job.loading import load_job
from tiercel.prepare.executors.old_numba import mend_driver_calls
from tiercel.prepare.process import dedicated_process

# No two training ids are equally frequent, alone or in lists, since the two paths may order such ids differently.
_TRAINING_ROWS = {"a": 3, "b": 5, "c": 11, "é": 17, None: 19, "e": 25}
_LIST_LENGTHS = {"b": 2, "é": 0, None: 0}
_JOB = {
    "version": 1,
    "events": {
        "path": "events.parquet",
        "label": "label",
        "categorical": ["text", "number"],
        "multi_hot": ["list"],
        "numeric": {"amount": {"transform": "log"}, "level": {}},
    },
    "split": {"by": "row_order", "valid": 0.1, "test": 0.1},
    "ranking": {},
}


def try_cudf(path: str) -> None:
    """Raises unless both write the same rows."""
    ids = [each for each, count in _TRAINING_ROWS.items() for _ in range(count)] + ["a", "new"] * 10
    amounts = [None if row % 7 == 0 else row * 1.5 for row in range(len(ids))]
    events = {
        "text": ids,
        "number": [each and ord(each[0]) for each in ids],
        "list": [[each] * _LIST_LENGTHS.get(each, 1) for each in ids],
        "amount": amounts,
        "level": amounts[::-1],
        "label": [row % 2 for row in range(len(ids))],
    }
    pq.write_table(pa.table(events), "events.parquet")
    Path("job.yaml").write_text(json.dumps(_JOB))
    mend_driver_calls()
    with dedicated_process():
        found, expected = _preprocessed(Path(path), on_gpu=True), _preprocessed(Path("plain"), on_gpu=False)
    for name in events:
        if not np.allclose(found[name].to_pylist(), expected[name].to_pylist(), atol=1e-4):
            raise ValueError(f"it encodes the column `{name}` otherwise than the CPU does")


def _preprocessed(output: Path, on_gpu: bool) -> pa.Table:
    from tiercel.prepare.views import write_processed

    output.mkdir()
    write_processed(load_job(Path("job.yaml")), output.resolve(), None, on_gpu)
    return pa.concat_tables([pq.read_table(part) for part in sorted(output.glob("*/part-*.parquet"))])
