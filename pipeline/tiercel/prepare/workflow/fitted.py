"""The fitted workflow, with the pickle-free encoder that does the same."""

import math
from dataclasses import dataclass

import nvtabular as nvt
import pandas as pd
import pyarrow as pa
from merlin.schema import Schema

from tiercel import ops
from tiercel.encoding.encoder import Encoder
from tiercel.job.schema import MultiHot
from tiercel.ops.frames import to_arrow, to_frame
from tiercel.prepare.events.rows import EventRows
from tiercel.prepare.executors.scheduling import Threads
from tiercel.prepare.executors.single_pass import fit_workflow
from tiercel.prepare.workflow.graph import FeatureGraph, joined, raw_schema

# With no `max_length`, short lists are kept whole; beyond that, a few long ones do not set the width for all.
WHOLE_UP_TO, SHARE_KEPT_WHOLE, LONGEST_DEFAULT = 32, 0.99, 256


@dataclass(frozen=True)
class Fitted:
    workflow: nvt.Workflow
    encoder: Encoder

    def transform(self, table: pa.Table) -> dict[str, pa.Array]:
        return self.columns_of(self.workflow.transform(to_frame(table)), table)

    @property
    def schema(self) -> Schema:
        return self.workflow.output_schema

    @staticmethod
    def columns_of(frame: pd.DataFrame, like: pa.Table) -> dict[str, pa.Array]:
        return {name: to_arrow(frame[name]) for name in like.column_names}


def fit_features(rows: EventRows, scheduler: Threads) -> Fitted:
    graph = FeatureGraph(rows.features, list_lengths(rows, scheduler))
    output = joined(graph.nodes, list(rows.labels))
    return Fitted(fit_workflow(output, raw_schema(rows.job), rows, scheduler, "Fitting"), graph.encoder())


def list_lengths(rows: EventRows, scheduler: Threads) -> dict[str, int]:
    given = {f.name: f.options.max_length or 0 for f in rows.features if isinstance(f.options, MultiHot)}
    if unset := [name for name, length in given.items() if not length]:
        counter = ops.ValueCount()
        fit_workflow(unset >> counter, raw_schema(rows.job).select_by_name(unset), rows, scheduler, "Measuring lists")
        for name, seen in counter.lengths.items():
            usual, longest = seen.quantiles([SHARE_KEPT_WHOLE, 1])
            given[name] = max(math.ceil(min(longest, max(usual, WHOLE_UP_TO), LONGEST_DEFAULT)), 1)
    return given
