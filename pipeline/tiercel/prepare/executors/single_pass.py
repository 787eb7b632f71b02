"""Fitting an `nvt.Workflow` with one read of each partition."""

import warnings
from collections.abc import Hashable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask
import dask.dataframe as dd
import nvtabular as nvt
import pandas as pd
import pyarrow as pa
from merlin.dag import Graph, Node
from merlin.dag.executors import DaskExecutor, LocalExecutor, clear_stats
from merlin.dag.ops.stat_operator import StatOperator
from merlin.schema import Schema

from tiercel.ops.fitting import merge_summaries, merge_tree
from tiercel.ops.frames import to_frame
from tiercel.ops.lists import ValueCount
from tiercel.prepare.events.event_index import TRAIN
from tiercel.prepare.events.rows import EventRows
from tiercel.prepare.executors.scheduling import Threads, constant, tasks_of
from tiercel.prepare.parts.balancing import PieceSpan, sizes_within


class OnePassExecutor(DaskExecutor):
    """The stock executor fits on one thread, gives each operator tasks of its own, and transforms a partition
    to learn types that our operators declare. Here one task summarises a partition for every operator."""

    def __init__(self, scheduler: Threads, title: str, partition_rows: list[int]) -> None:
        super().__init__()
        self._scheduler, self._title, self._partition_rows = scheduler, title, partition_rows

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
        """Fit these nodes in one pass."""
        shared = constant(nodes)
        tasks = [dask.delayed(_summarise)(shared, part) for part in dataset.to_ddf().to_delayed(optimize_graph=False)]
        merged = self._scheduler.compute(self._title, merge_tree(tasks, merge_summaries), tasks, self._partition_rows)
        for number, node in enumerate(nodes):
            node.op.fit_finalize({name: summary for (owner, name), summary in merged.items() if owner == number})
            node.op.fitted = True


def _summarise(nodes: list[Node], frame: pd.DataFrame) -> dict[Hashable, Any]:
    summaries: dict[Hashable, Any] = {}
    for number, node in enumerate(nodes):
        found = node.op.summarise(node.input_columns, LocalExecutor().transform(frame, node.parents))
        summaries.update({(number, name): summary for name, summary in found.items()})
    return summaries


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


def _training_frame(rows: EventRows, names: list[str], span: PieceSpan) -> pd.DataFrame:
    return to_frame(training_table(rows, names, span))


def fit_workflow(output: Node, schema: Schema, rows: EventRows, scheduler: Threads, title: str) -> nvt.Workflow:
    """Fit the graph that ends in `output` on the training rows, and on no others."""
    spans = training_spans(rows)
    tasks = tasks_of(partial(_training_frame, rows, schema.column_names), spans)
    frames = dd.from_delayed(tasks, meta=pd.DataFrame(columns=schema.column_names), verify_meta=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Initializing an NVTabular Dataset in CPU mode")
        dataset = nvt.Dataset(frames, schema=schema, cpu=True)
    workflow = nvt.Workflow(output)
    stock = workflow.executor
    workflow.executor = OnePassExecutor(scheduler, title, [span.rows for span in spans])
    workflow.fit(dataset)
    workflow.executor = stock  # the workflow is sent to workers, and ours holds the connection to their cluster
    return workflow
