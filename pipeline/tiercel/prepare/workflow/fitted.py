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
from tiercel.prepare.executors.single_pass import TrainingFrames, fit_workflow
from tiercel.prepare.workflow import passthrough
from tiercel.prepare.workflow.graph import FeatureGraph, raw_schema
from tiercel.prepare.workflow.stock_graph import StockOperators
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


def fit_features(rows: EventRows, frames: TrainingFrames | None = None, stock: StockOperators | None = None) -> Fitted:
    """Fit the job's graph on the training rows. A GPU brings its own `frames`, and `stock` operators for them."""
    graph = FeatureGraph(rows.features, list(rows.labels), passthrough.given_vocabularies(rows), stock)
    schema = raw_schema(rows.job)
    workflow = fit_workflow(graph.output, schema, frames or TrainingFrames(rows, rows.index.scheduler))
    if rows.job.events.format == "merlin":
        passthrough.keep_scaled_numbers(rows, graph.output)
    encoder = graph.finish()
    return Fitted(workflow.fit_schema(schema), encoder)
