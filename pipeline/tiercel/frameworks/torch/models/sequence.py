"""A causal transformer over a user's events, whose inputs and outputs share one tower for items."""

from merlin.schema import Schema
from torch import nn

from tiercel.frameworks.torch.layers.embeddings import EmbeddingTable
from tiercel.frameworks.torch.layers.transformer import Transformer
from tiercel.frameworks.torch.models.two_tower import Tower
from tiercel.models.sequence import SequenceProblem


def build(schema: Schema, problem: SequenceProblem) -> "SequenceModel":
    """The sequence encoder."""
    return SequenceModel(problem)


class SequenceModel(nn.Module):
    """`items` maps features to [rows, dim], and `transformer` maps those of a timeline to a vector at each event."""

    def __init__(self, problem: SequenceProblem) -> None:
        super().__init__()
        table = EmbeddingTable(problem.features, problem.first_table())
        self.items = Tower(problem.features, table, problem.unknown_rates)
        self.transformer = Transformer(problem)
