"""The fitted workflow, with the pickle-free encoder that does the same."""

from collections.abc import Mapping
from dataclasses import dataclass

import nvtabular as nvt
import pyarrow as pa
from merlin.schema import Schema

from tiercel.encoding.encoder import Encoder
from tiercel.ops.frames import to_arrow, to_frame
from tiercel.ops.raw_rows import RawColumn, RawRowsWorkflow
from tiercel.prepare.events.rows import EventRows
from tiercel.prepare.executors.scheduling import Threads
from tiercel.prepare.executors.single_pass import fit_workflow
from tiercel.prepare.workflow.graph import FeatureGraph, joined, raw_schema
from tiercel.store.processed import Processed


@dataclass(frozen=True)
class Fitted:
    """A workflow and an encoder that give the same codes and numbers."""

    workflow: nvt.Workflow
    encoder: Encoder

    def transform(self, table: pa.Table) -> dict[str, pa.Array]:
        """Encode joined rows whose labels are already made."""
        frame = self.workflow.transform(to_frame(table))
        return {name: to_arrow(frame[name]) for name in table.column_names}

    @property
    def schema(self) -> Schema:
        """Of what `transform` returns."""
        return self.workflow.output_schema

    def save(self, view: Processed, columns: Mapping[str, RawColumn]) -> None:
        """Write the encoder, and the same graph as a workflow that takes raw rows."""
        self.encoder.save(view.encoding)
        RawRowsWorkflow(self.workflow.output_node, columns).save(view.workflow)


def fit_features(rows: EventRows, scheduler: Threads) -> Fitted:
    """Fit Tiercel's operators on the training rows."""
    graph, schema = FeatureGraph(rows.features), raw_schema(rows.job)
    workflow = fit_workflow(joined(graph.nodes, list(rows.labels)), schema, rows, scheduler, "Fitting")
    graph.set_list_lengths()
    return Fitted(workflow.fit_schema(schema), graph.encoder())
