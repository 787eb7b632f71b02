"""Fitting an `nvt.Workflow` with one read of each partition."""

import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask
import dask.dataframe as dd
import nvtabular as nvt
import pandas as pd
import pyarrow as pa
from merlin.core.utils import set_dask_client
from merlin.dag import Graph, Node
from merlin.dag.executors import DaskExecutor, LocalExecutor, clear_stats
from merlin.dag.ops.stat_operator import StatOperator
from merlin.schema import Schema

from tiercel.ops.fitting import Summarising, merge_summaries, merge_tree
from tiercel.ops.frames import to_frame
from tiercel.ops.lists import ValueCount
from tiercel.prepare.events.event_index import TRAIN
from tiercel.prepare.events.rows import EventRows
from tiercel.prepare.executors.scheduling import Cluster, Threads, constant, tasks_of
from tiercel.prepare.parts.balancing import PieceSpan, sizes_within


class OnePassExecutor(DaskExecutor):
    """The stock executor fits on one thread, gives each operator tasks of its own, and transforms a partition
    to learn types that our operators declare. Here one task summarises a partition for every operator."""

    def __init__(self, scheduler: Threads, partition_rows: list[int]) -> None:
        super().__init__()
        self._scheduler, self._partition_rows = scheduler, partition_rows

    def fit(self, dataset: nvt.Dataset, graph: Graph, refit: bool = True) -> Graph:
        """An operator that takes the output of another fitted one waits for a later pass."""
        clear_stats(graph)
        graph.construct_schema(dataset.schema)
        waiting = set(Graph.get_nodes_by_op_type([graph.output_node], StatOperator))
        while waiting:
            # ValueCount passes its rows on as they are, so what follows it need not wait for its fit.
            blocking = {node for node in waiting if not isinstance(node.op, ValueCount)}
            ready = [n for n in waiting if blocking.isdisjoint(Graph.get_nodes_by_op_type(n.parents, StatOperator))]
            self.fit_phase(dataset, ready)
            waiting.difference_update(ready)
        return graph.construct_schema(dataset.schema)

    def fit_phase(self, dataset: nvt.Dataset, nodes: list[Node], strict: bool = False) -> None:
        """Fit Tiercel's operators among these nodes in one pass, and then any stock ones in the stock way."""
        if ours := [node for node in nodes if isinstance(node.op, Summarising)]:
            shared, parts = constant(ours), dataset.to_ddf().to_delayed(optimize_graph=False)
            tasks = [dask.delayed(_summarise)(shared, part) for part in parts]
            merged = self._scheduler.compute("Fitting", merge_tree(tasks, merge_summaries), tasks, self._partition_rows)
            for number, node in enumerate(ours):
                node.op.fit_finalize({name: summary for (owner, name), summary in merged.items() if owner == number})
                node.op.fitted = True
        if stock := [node for node in nodes if node not in ours]:
            set_dask_client(self._scheduler.client if isinstance(self._scheduler, Cluster) else None)
            try:
                super().fit_phase(dataset, stock, strict)
            finally:
                set_dask_client("auto")

    def transform(self, *arguments: Any, **options: Any) -> Any:
        """With the declared types. Inferring them fails where a partition has only empty lists."""
        return super().transform(*arguments, **{**options, "capture_dtypes": False})


def _summarise(nodes: list[Node], frame: pd.DataFrame) -> dict[Hashable, Any]:
    summaries: dict[Hashable, Any] = {}
    for number, node in enumerate(nodes):
        found = node.op.summarise(node.input_columns, LocalExecutor().transform(frame, node.parents))
        summaries.update({(number, name): summary for name, summary in found.items()})
    return summaries


@dataclass(frozen=True)
class TrainingFrames:
    """The training rows as partitions of frames, and where those are read. By default, a pandas frame for each span."""

    rows: EventRows
    scheduler: Threads
    make_frame: Callable[..., Any] = to_frame  # from a table for each span
    spans_each: int = 1
    empty: Any = None  # such a frame with no rows, for operators that read its types

    def dataset(self, schema: Schema) -> tuple[nvt.Dataset, list[int]]:
        """The columns of `schema`, and the rows of each partition."""
        spans, names = training_spans(self.rows), schema.column_names
        partitions = [spans[at : at + self.spans_each] for at in range(0, len(spans), self.spans_each)]
        read = partial(_training_frame, self.rows, names, self.make_frame)
        meta = pd.DataFrame(columns=names) if self.empty is None else self.empty
        frames = dd.from_delayed(tasks_of(read, partitions), meta=meta, verify_meta=False)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Initializing an NVTabular Dataset in CPU mode")
            dataset = nvt.Dataset(frames, schema=schema, cpu=isinstance(meta, pd.DataFrame))
        return dataset, [sum(span.rows for span in partition) for partition in partitions]


def training_spans(rows: EventRows) -> list[PieceSpan]:
    """The training rows, cut so that each span is within one piece and small enough to widen at once."""
    spans, limit = [], rows.slice_rows()
    for piece, size in enumerate(rows.sizes(TRAIN)):
        ends = accumulate(sizes_within(size, limit), initial=0)
        spans += [PieceSpan(piece, start, stop) for start, stop in pairwise(ends)]
    return spans


def training_table(rows: EventRows, names: list[str], span: PieceSpan) -> pa.Table:
    """A span's raw rows. Histories are left empty, as nothing is fitted on them."""
    return rows.widen(rows.select(TRAIN, span, names), names, histories=False)


def _training_frame(rows: EventRows, names: list[str], make_frame: Callable[..., Any], spans: list[PieceSpan]) -> Any:
    return make_frame(*(training_table(rows, names, span) for span in spans))


def fit_workflow(output: Node, schema: Schema, frames: TrainingFrames) -> nvt.Workflow:
    """Fit the graph that ends in `output` on the training rows, and on no others."""
    dataset, partition_rows = frames.dataset(schema)
    workflow = nvt.Workflow(output)
    stock = workflow.executor
    workflow.executor = OnePassExecutor(frames.scheduler, partition_rows)
    workflow.fit(dataset)
    workflow.executor = stock  # the workflow is sent to workers, and ours holds the connection to their cluster
    return workflow
