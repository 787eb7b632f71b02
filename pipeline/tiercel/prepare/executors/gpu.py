"""Preprocessing with NVTabular's own operators, which have GPU kernels. The same graph runs on pandas.

Features that those operators would encode differently from a bundle's encoder (hashing, `max_size`, quantiles,
fitted fills, vectors) stay with ours, in the same workflow.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import numpy as np
import pyarrow as pa
from merlin.core.utils import device_mem_size
from merlin.schema import ColumnSchema, Schema

from tiercel.encoding import numeric
from tiercel.encoding.list_columns import as_column, elements_of, lengths_of, pad_rows, whole
from tiercel.formats.tables.event_columns import column_of
from tiercel.hardware import visible_gpus
from tiercel.job.features import Feature
from tiercel.ops.categorify import domain_properties
from tiercel.ops.frames import to_arrow
from tiercel.ops.raw_rows import in_plain_form
from tiercel.prepare.events.rows import EventRows
from tiercel.prepare.executors import old_numba
from tiercel.prepare.executors.scheduling import Cluster, Threads, open_scheduler
from tiercel.prepare.executors.single_pass import TrainingFrames, training_spans, training_table
from tiercel.prepare.workflow.fitted import Fitted, fit_features
from tiercel.prepare.workflow.graph import raw_schema
from tiercel.prepare.workflow.stock_graph import StockOperators

SHARE_OF_GPU = 1 / 32  # for one raw partition; Categorify's group-by needs several times that

MakeFrame = Callable[[pa.Table], Any]


def fit(rows: EventRows) -> Fitted:
    """Fit on cuDF frames."""
    import dask_cudf  # noqa: F401  (teaches Dask about cuDF frames)

    with _on_every_gpu(rows.index.scheduler) as fitting:
        return fit_stock(rows, fitting, _cudf_frame, int(device_mem_size(kind="total") * SHARE_OF_GPU))


@contextmanager
def _on_every_gpu(scheduler: Threads) -> Iterator[Threads]:
    """Several GPUs get a worker each, for the fit alone: it has one thread, and the other stages need every core."""
    if isinstance(scheduler, Cluster) or len(visible_gpus()) < 2:
        yield scheduler
        return
    from dask_cuda import LocalCUDACluster

    with (
        LocalCUDACluster(host="127.0.0.1", dashboard_address=None, preload=[old_numba.__name__]) as cluster,
        open_scheduler(cluster.scheduler_address) as workers,
    ):
        yield workers


def _cudf_frame(table: pa.Table) -> Any:
    import cudf

    return cudf.DataFrame.from_arrow(table)


@dataclass(frozen=True)
class _StockFitted(Fitted):
    features: list[Feature]
    make_frame: MakeFrame

    def transform(self, table: pa.Table) -> dict[str, pa.Array]:
        frame = self.workflow.transform(self.make_frame(_cleaned(self.features, table)))
        columns = {name: to_arrow(frame[name]) for name in table.column_names}
        for name, rule in self.encoder.rules.items():
            if rule.kind == "multi_hot":  # on pandas, ListSlice does not pad
                codes = elements_of(columns[name]).cast(pa.int32()).to_numpy()
                columns[name] = as_column(pad_rows(codes, lengths_of(columns[name]), rule.length))
            elif rule.kind in ("standard", "log"):
                columns[name] = pa.array(numeric.bounded(columns[name].to_numpy()))
        return columns

    @property
    def schema(self) -> Schema:
        """Stock records paths in the scratch folder, and counts a null in an empty vocabulary as an id."""
        schema = self.workflow.output_schema.copy()
        for name, rule in self.encoder.rules.items():
            if rule.vocabulary:
                domain = domain_properties(rule.vocabulary, self.encoder.vocabulary(name).size)
                dims = (None, rule.length) if rule.length else None
                schema[name] = ColumnSchema(name, schema[name].tags, domain, np.int32, dims=dims)
        return schema


def fit_stock(rows: EventRows, scheduler: Threads, make_frame: MakeFrame, partition_bytes: int) -> Fitted:
    """Fit on frames that `make_frame` makes from Arrow tables of about `partition_bytes` each."""
    spans = training_spans(rows)
    sample = _cleaned(rows.features, training_table(rows, raw_schema(rows.job).column_names, spans[0]))
    span_bytes = max(sample.nbytes * max(span.rows for span in spans) // len(sample), 1)
    partition = partial(_partition, rows.features, make_frame)
    frames = TrainingFrames(rows, scheduler, partition, max(partition_bytes // span_bytes, 1), make_frame(sample[:0]))
    with dask.config.set(num_workers=1):  # A GPU holds one partition at a time.
        fitted = fit_features(rows, frames, StockOperators(sample, str(rows.index.folder.with_name("stock"))))
    return _StockFitted(fitted.workflow, fitted.encoder, rows.features, make_frame)


def _partition(features: list[Feature], make_frame: MakeFrame, *tables: pa.Table) -> Any:
    return make_frame(pa.concat_tables([_cleaned(features, table) for table in tables]))


def _cleaned(features: list[Feature], table: pa.Table) -> pa.Table:
    columns = {name: whole(table[name]) for name in table.column_names}
    for feature in features:
        columns[feature.name] = in_plain_form(columns[feature.name], column_of(feature).kind)
    return pa.table(columns)
