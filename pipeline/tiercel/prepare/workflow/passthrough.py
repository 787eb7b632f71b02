"""NVTabular's own output keeps its codes and its scaled numbers: only the split, padding and parts are new."""

from merlin.dag import Graph, Node

from tiercel import ops, progress
from tiercel.encoding.vocabulary import Vocabulary
from tiercel.job.schema import Numeric
from tiercel.prepare.events.rows import EventRows

SCALED_UP_TO = 10.0  # a number whose mean and deviation add up to more was never scaled, and would upset training


def given_vocabularies(rows: EventRows) -> dict[str, Vocabulary]:
    """Of the features that come as codes. Those that the user's workflow left raw are fitted as in any job."""
    columns = rows.pieces[0].source.columns
    codebooks = {feature.name: columns[feature.name].codes for feature in rows.features if feature.name in columns}
    return {name: Vocabulary(codes.ids) for name, codes in codebooks.items() if codes}


def keep_scaled_numbers(rows: EventRows, fitted: Node) -> None:
    """Make the graph leave alone the events' numbers that are scaled already."""
    standard = {f.name for f in rows.features if isinstance(f.options, Numeric) and f.options.transform == "standard"}
    for scale in (node.op for node in Graph.get_nodes_by_op_type([fitted], ops.Normalize)):
        for name in sorted(standard & rows.pieces[0].source.columns.keys() & scale.means.keys()):
            if abs(scale.means[name]) + scale.stds[name] <= SCALED_UP_TO:
                scale.means[name], scale.stds[name] = 0.0, 1.0
            else:
                progress.say(f"{name} was not scaled by its workflow, so it is standardised here.")
