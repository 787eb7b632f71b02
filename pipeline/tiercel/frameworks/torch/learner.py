"""Any torch module as a learner, and the loss of one that ranks."""

import operator
from abc import abstractmethod
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from merlin.schema import Schema
from torch import nn

from tiercel.encoding.vocabulary import UNKNOWN
from tiercel.errors import InputError
from tiercel.frameworks.interface import EmbeddingRows, Learner, NetworkName, Weight
from tiercel.frameworks.torch.exchange import LookUps
from tiercel.frameworks.torch.export import export_model
from tiercel.frameworks.torch.layers.dense import precision_kind
from tiercel.frameworks.torch.layers.embeddings import EmbeddingTable
from tiercel.frameworks.torch.losses import label_losses, predictions
from tiercel.frameworks.torch.mapped_table import MappedTable
from tiercel.frameworks.torch.randomness import RandomSource
from tiercel.frameworks.workers import Workers
from tiercel.loader.arrays import Batch
from tiercel.models.columns import Fields, holds_codes, sample_rows, table_rows, vocabulary_sizes
from tiercel.models.dropout import in_256ths
from tiercel.models.registry import build_model, takes, vocabulary_of_embedding
from tiercel.models.targets import outputs_by_label
from tiercel.store.mapped import is_large

if TYPE_CHECKING:
    from tiercel.frameworks.torch.sharded import ShardedTable

Tensors = dict[str, torch.Tensor]
# From a value for each of this worker's rows to one for each row of the global batch.
Concat = Callable[[torch.Tensor], torch.Tensor]


class TorchWeight(Weight):
    """A parameter, a buffer or an optimizer's slot."""

    def __init__(self, name: str, tensor: torch.Tensor) -> None:
        self.name, self.shape, self._tensor = name, tuple(tensor.shape), tensor

    def read(self) -> np.ndarray:
        return self._tensor.detach().cpu().contiguous().numpy()

    def assign(self, values: np.ndarray) -> None:
        self._tensor.detach().copy_(torch.from_numpy(np.require(values, requirements="W")))

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.state[rows].cpu().contiguous().numpy()

    def assign_rows(self, rows: slice, values: np.ndarray) -> None:
        self.state[rows] = torch.from_numpy(np.require(values, requirements="W"))

    @property
    def state(self) -> torch.Tensor:
        """What `torch.distributed.checkpoint` fills."""
        return self._tensor.detach()

    def is_finite(self) -> bool:
        return bool(self._tensor.detach().sum().isfinite())


class TorchLearner(Learner):
    """`trained` are the weights that gradients move, and `sparse` the positions of those that get rows of one."""

    shards: "ShardedTable | None" = None

    def __init__(self, problem: Any, device: torch.device, mixed_precision: bool = False) -> None:
        self.problem, self.device, self._mixed_precision = problem, device, mixed_precision
        self.name = name = problem.settings.model
        schema = problem.features + problem.labels
        self.model: Any = build_model(name, "torch", schema, settings=problem.settings, problem=problem)
        if not isinstance(self.model, nn.Module):
            raise InputError(
                f"{name} should return a torch module, got a {type(self.model).__name__}. "
                "For a Keras model, set `training.framework: tensorflow`."
            )
        self.table = next((module for module in self.model.modules() if isinstance(module, EmbeddingTable)), None)
        # Lazy modules make their weights on the first call. On the CPU they are then the same for every device.
        self.model.eval()
        self._first_call({name: torch.from_numpy(rows) for name, rows in sample_rows(problem.features, 2).items()})
        self.model.to(device)
        self._collect_weights()

    def shard(self, workers: Workers, group: Any) -> None:
        """Give TorchRec the table of a problem that has a `shard_folder`."""
        from tiercel.frameworks.torch.sharded import ShardedTable

        assert self.table is not None
        self.shards = ShardedTable(self.table, self.problem, workers, group, self.device)
        self.weights[0] = self.shards.weight

    @abstractmethod
    def loss(self, batch: Tensors, random: RandomSource, concat: Concat | None) -> torch.Tensor:
        """Summed over this worker's rows, so that workers' gradients add up."""

    def gradients(
        self,
        batch: Tensors,
        random: RandomSource,
        concat: Concat | None,
        on_ids: Callable[[list[torch.Tensor]], None] | None = None,
    ) -> tuple[torch.Tensor, dict[int, torch.Tensor], dict[int, LookUps]]:
        """The loss, and by position the dense gradients and the sparse ones.

        `on_ids` is given the ids that a built-in model has looked up, before the backward pass.
        """
        self._set_training(True)
        with torch.autocast(
            precision_kind(self.trained[0]), torch.bfloat16, self._mixed_precision, cache_enabled=False
        ):
            loss = self.loss(batch, random, concat)
        uses = self.table.take_uses() if self.table else []
        if uses and on_ids:
            on_ids([use.ids for use in uses])
        leaves = [leaf for use in uses for leaf in use.leaves]
        wanted = {n: weight for n, weight in enumerate(self.trained) if weight.requires_grad}
        found = iter(torch.autograd.grad(loss, [*wanted.values(), *leaves], materialize_grads=True))
        dense = dict(zip(wanted, found, strict=False))
        sparse = {n: _as_look_ups(dense.pop(n)) for n in self.sparse if n in dense}
        if uses:
            sparse[0] = [(use.ids, use.gradient([next(found) for _ in use.leaves])) for use in uses]
        return loss.detach(), {n: gradient.contiguous() for n, gradient in dense.items()}, sparse

    def forget_forward_pass(self) -> None:
        """After a step that failed halfway: drop what it left for its backward pass."""
        if self.table:
            self.table.take_uses()
        if hasattr(self.model, "prior_loss"):
            self.model.prior_loss()

    def run(self, network: NetworkName, features: Batch) -> Batch:
        self._set_training(False)
        names = self.inputs_of(network).column_names
        with torch.no_grad():
            outputs = self._network(network)({name: torch.tensor(features[name], device=self.device) for name in names})
        return {name: values.cpu().numpy() for name, values in outputs.items()}

    def export(self, network: NetworkName, folder: Path) -> None:
        function = self._network(network)
        if network == "query":
            function = _whole_vector(function, self.problem.settings.temperature)  # type: ignore[attr-defined]
        self._set_training(False)
        table = (
            self.table
            and (self.shards or is_large(self.weights[0].shape))
            and MappedTable(self.table, self.weights[0].rows())
        )
        inputs, outputs = self.inputs_of(network), self.outputs_of(network)
        try:
            export_model(folder, self.model.cpu(), function, inputs, outputs, self.name, table or None)
        finally:
            self.model.to(self.device)

    @abstractmethod
    def _network(self, network: NetworkName) -> Callable[[Tensors], Tensors]:
        """The function from a network's inputs to its outputs."""

    @abstractmethod
    def _first_call(self, features: Tensors) -> None:
        """Runs the model on two rows, and checks what it returns."""

    def _set_training(self, training: bool) -> None:
        if self.model.training != training:
            self.model.train(training)

    def _call(self, module: nn.Module, batch: Tensors, columns: Schema, random: RandomSource | None = None) -> Any:
        """With `random`, as in training. A module that takes it hides ids by itself, and takes codes of any width."""
        if takes(module.forward, "random"):
            return module(batch, random=random)
        features = {c.name: batch[c.name].long() if holds_codes(c) else batch[c.name].float() for c in columns}
        if random is not None:
            for name in Fields(columns).scalars:
                hidden = random.chance(features[name][:, None], int(in_256ths(self.problem.unknown_rates[name])))
                features[name] = features[name].masked_fill(hidden[:, 0], UNKNOWN)
        return module(features)

    def _by_label(self, outputs: Any) -> list[torch.Tensor]:
        """[rows] for each label."""
        return [output.reshape(-1).float() for output in outputs_by_label(outputs, self.problem.targets, self.name)]

    def _collect_weights(self) -> None:
        names = {id(tensor): name for name, tensor in self.model.state_dict(keep_vars=True).items()}
        table = [self.table.rows] if self.table else []
        self.trained = [*table, *(parameter for parameter in self.model.parameters() if parameter.requires_grad)]
        positions = {id(weight): position for position, weight in enumerate(self.trained)}
        if not self.trained:
            raise InputError(f"{self.name} has no trainable weights. Keep its layers as attributes of the module.")
        # Moving a module to another device replaces its buffers, so those are found by name when they are needed.
        others = [name for key, name in names.items() if key not in positions]
        self.statistics = [_NamedWeight(name, self.model) for name in others]
        self.weights = [*(TorchWeight(names[id(weight)], weight) for weight in self.trained), *self.statistics]

        in_table = table_rows(self.problem.features) if self.table else {}
        self.embeddings = [EmbeddingRows(0, name, rows.start, rows.stop) for name, rows in in_table.items()]
        self.sparse, sizes = {0} if self.table else set(), vocabulary_sizes(self.problem.features)
        for name, layer in self.model.named_modules():
            if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and id(layer.weight) in positions:
                position = positions[id(layer.weight)]
                self.sparse |= {position} if layer.sparse else set()
                if vocabulary := vocabulary_of_embedding(name, layer.num_embeddings, sizes):
                    self.embeddings.append(EmbeddingRows(position, vocabulary, 0, layer.num_embeddings))


class _NamedWeight(TorchWeight):
    def __init__(self, name: str, model: nn.Module) -> None:
        self.name, self._model = name, model
        self.shape = tuple(self._tensor.shape)

    @property
    def _tensor(self) -> torch.Tensor:  # type: ignore[override]
        return self._model.state_dict(keep_vars=True)[self.name]


class RankingLearner(TorchLearner):
    """The model maps features to an output for each label."""

    def loss(self, batch: Tensors, random: RandomSource, concat: Concat | None) -> torch.Tensor:
        outputs = self._by_label(self._call(self.model, batch, self.problem.features, random))
        penalties = self.model.prior_loss() if hasattr(self.model, "prior_loss") else []
        return reduce(operator.add, [*label_losses(self.problem.targets, outputs, batch), *penalties])

    def _network(self, network: NetworkName) -> Callable[[Tensors], Tensors]:
        def ranker(features: Tensors) -> Tensors:
            outputs = self._by_label(self._call(self.model, features, self.problem.features))
            return predictions(self.problem.targets, outputs)

        return ranker

    def _first_call(self, features: Tensors) -> None:
        for output in self._by_label(self._call(self.model, features, self.problem.features)):
            operation = output.grad_fn
            while operation and operation.name().startswith(("View", "Squeeze", "Select", "Reshape", "UnsafeView")):
                operation = operation.next_functions[0][0]
            if operation and operation.name().startswith("Sigmoid"):
                raise InputError(
                    f"{self.name} ends in a sigmoid. Remove it: Tiercel takes logits, and applies its own."
                )


def _as_look_ups(gradient: torch.Tensor) -> LookUps:
    """Of an `nn.Embedding(sparse=True)`. One that a step did not use has a dense gradient of zeros."""
    gradient = gradient if gradient.is_sparse else gradient.to_sparse(1)
    return [(gradient._indices()[0], gradient._values())]


def _whole_vector(tower: Callable[[Tensors], Tensors], temperature: float) -> Callable[[Tensors], Tensors]:
    def query(features: Tensors) -> Tensors:
        scaled = tower(features)["vector"] / temperature
        return {"vector": torch.cat([scaled, torch.ones_like(scaled[:, :1])], 1)}

    return query
