"""NVTabular's own output keeps its codes and its scaled numbers: only the split, padding and parts are new."""

from merlin.dag import Graph

from tiercel import ops, progress
from tiercel.encoding.vocabulary import Vocabulary
from tiercel.job.schema import Numeric
from tiercel.prepare.events.rows import EventRows
from tiercel.prepare.executors.scheduling import Threads
from tiercel.prepare.executors.single_pass import fit_workflow
from tiercel.prepare.workflow.fitted import Fitted
from tiercel.prepare.workflow.graph import FeatureGraph, joined, raw_schema

SCALED_UP_TO = 10.0  # a number whose mean and deviation add up to more was never scaled, and would upset training


def fit(rows: EventRows, scheduler: Threads) -> Fitted:
    """Columns that the user's workflow left raw, and those of side tables, are fitted as in any job."""
    columns = rows.pieces[0].source.columns
    codebooks = {feature.name: columns[feature.name].codes for feature in rows.features if feature.name in columns}
    given = {name: codes for name, codes in codebooks.items() if codes}
    graph = FeatureGraph(rows.features)
    output, schema = joined(graph.nodes, list(rows.labels)), raw_schema(rows.job)
    categorify = [node.op for node in Graph.get_nodes_by_op_type([output], ops.Categorify)]
    for operator in categorify:
        operator.uncounted |= given.keys()
    workflow = fit_workflow(output, schema, rows, scheduler, "Measuring")
    graph.set_list_lengths()
    for operator in categorify:
        operator.vocabularies |= {
            name: Vocabulary(codes.ids) for name, codes in given.items() if name not in operator.shared
        }
    standard = {f.name for f in rows.features if isinstance(f.options, Numeric) and f.options.transform == "standard"}
    for node in Graph.get_nodes_by_op_type([output], ops.Normalize):
        _keep_scaled_numbers(node.op, standard & columns.keys())
    return Fitted(workflow.fit_schema(schema), graph.encoder())


def _keep_scaled_numbers(scale: ops.Normalize, names: set[str]) -> None:
    for name in sorted(names & scale.means.keys()):
        if abs(scale.means[name]) + scale.stds[name] <= SCALED_UP_TO:
            scale.means[name], scale.stds[name] = 0.0, 1.0
        else:
            progress.say(f"{name} was not scaled by its workflow, so it is standardised here.")
