"""Any Keras model as a learner, and the loss of one that ranks."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import merlin.models.tf as mm
import numpy as np
import tensorflow as tf
from merlin.schema import Schema

from tiercel.encoding.vocabulary import UNKNOWN
from tiercel.errors import InputError
from tiercel.frameworks.interface import EmbeddingRows, Learner, NetworkName, Weight
from tiercel.frameworks.tensorflow.export import export_model
from tiercel.frameworks.tensorflow.layers.embeddings import EmbeddingTable
from tiercel.frameworks.tensorflow.layers.sums import added
from tiercel.frameworks.tensorflow.losses import label_loss, predictions
from tiercel.frameworks.tensorflow.randomness import RandomSource
from tiercel.loader.arrays import Batch
from tiercel.models.columns import Fields, holds_codes, row_shape, sample_rows, vocabulary_sizes
from tiercel.models.registry import build_model, takes, vocabulary_of_embedding
from tiercel.models.targets import outputs_by_label
from tiercel.store.mapped import blocks, is_large

Tensors = Mapping[str, tf.Tensor]
# Inside a graph: every worker's rows, in rank order.
Concat = Callable[[tf.Tensor, str], tf.Tensor]


class KerasWeight(Weight):
    """A `tf.Variable`."""

    def __init__(self, variable: tf.Variable) -> None:
        self.variable, self.name, self.shape = variable, variable.name, tuple(variable.shape)

    def read(self) -> np.ndarray:
        return np.asarray(self.variable.value())

    def assign(self, values: np.ndarray) -> None:
        self.variable.assign(values)

    def __getitem__(self, rows: Any) -> np.ndarray:
        """A table that has had sparse updates is copied whole by any other way of reading it."""
        if not isinstance(rows, slice):
            return self.read()[rows]
        return self.variable.sparse_read(tf.range(*rows.indices(self.shape[0]))).numpy()

    def assign_rows(self, rows: slice, values: np.ndarray) -> None:
        self.variable.scatter_update(tf.IndexedSlices(tf.constant(values), tf.range(rows.start, rows.stop)))

    def is_finite(self) -> bool:
        if is_large(self.shape):
            return all(np.isfinite(block.sum()) for _, block in blocks(self))
        return bool(tf.math.is_finite(tf.reduce_sum(self.variable)))


class KerasLearner(Learner):
    """`code_type` is the integer type in which the model gets codes."""

    def __init__(self, problem: Any, code_type: tf.DType) -> None:
        self.problem, self.code_type = problem, code_type
        self.name = name = problem.settings.model
        schema = problem.features + problem.labels
        self.model = build_model(name, "tensorflow", schema, settings=problem.settings, problem=problem)
        if not isinstance(self.model, tf.keras.layers.Layer):
            raise InputError(
                f"{name} should return a Keras model, got a {type(self.model).__name__}. "
                "For a torch module, set `training.framework: torch`."
            )
        self._graphs: dict[str, Any] = {}
        self.kept_step: Any = None
        self._first_call({name: tf.constant(rows) for name, rows in sample_rows(problem.features, 2).items()})
        self._collect_weights()

    @abstractmethod
    def loss(self, batch: Tensors, random: RandomSource, concat: Concat | None) -> tf.Tensor:
        """Summed over this worker's rows, so that workers' gradients add up."""

    def run(self, network: NetworkName, features: Batch) -> Batch:
        specs = self._signature(network)
        if network not in self._graphs:
            self._graphs[network] = tf.function(self._network(network), input_signature=[specs], autograph=False)
        outputs = self._graphs[network]({name: features[name] for name in specs})
        return {name: values.numpy() for name, values in outputs.items()}

    def export(self, network: NetworkName, folder: Path) -> None:
        function = self._network(network)
        if network == "query":
            function = _whole_vector(function, self.problem.settings.temperature)  # type: ignore[attr-defined]
        export_model(
            folder, function, signature(self.inputs_of(network)), self.outputs_of(network), self.model.variables
        )

    @abstractmethod
    def _network(self, network: NetworkName) -> Callable[[Tensors], Tensors]:
        """The function from a network's inputs to its outputs."""

    @abstractmethod
    def _first_call(self, features: Tensors) -> None:
        """Keras makes a layer's weights on its first call."""

    def _signature(self, network: NetworkName) -> dict[str, tf.TensorSpec]:
        return signature(self.inputs_of(network))

    def _kept(self, values: np.ndarray) -> tf.Variable:
        """A variable stays on the GPU, where a constant may be uploaded for every step."""
        return tf.Variable(tf.cast(values, self.code_type if values.dtype.kind == "i" else tf.float32), trainable=False)

    def _call(self, layer: Any, batch: Tensors, columns: Schema, random: RandomSource | None = None) -> Any:
        """With `random`, as in training. A layer that takes it hides ids by itself."""
        if isinstance(layer, mm.Model) and layer.input_schema:  # It refuses columns that it does not use.
            columns = columns.select_by_name(layer.input_schema.column_names)
        features = {c.name: tf.cast(batch[c.name], self.code_type if holds_codes(c) else tf.float32) for c in columns}
        if takes(layer.call, "random"):
            return layer(features, random=random)
        if random is not None:
            for name in Fields(columns).scalars:
                hidden = random.chance(features[name][:, None], self.problem.unknown_rates[name])
                features[name] = tf.where(hidden[:, 0], tf.cast(UNKNOWN, self.code_type), features[name])
        return layer(features, training=random is not None)

    def _by_label(self, outputs: Any) -> list[tf.Tensor]:
        """[rows] for each label. Keras keeps the logits of a last sigmoid, as its own losses use them."""
        outputs = tf.nest.map_structure(lambda output: getattr(output, "_keras_logits", output), outputs)
        return [tf.reshape(output, [-1]) for output in outputs_by_label(outputs, self.problem.targets, self.name)]

    def _penalties(self, rows: tf.Tensor) -> list[tf.Tensor]:
        """Keras adds a model's `losses` to a mean over rows, and the loss here is a sum."""
        return [penalty * tf.cast(tf.size(rows), tf.float32) for penalty in self.model.losses]

    def _collect_weights(self) -> None:
        layers = [self.model, *self.model.submodules]
        tables = [layer for layer in layers if isinstance(layer, EmbeddingTable)]
        trained = _distinct([*(table.rows for table in tables), *self.model.trainable_variables])
        of_metrics = {id(v) for layer in layers if isinstance(layer, tf.keras.metrics.Metric) for v in layer.variables}
        others = [v for v in self.model.non_trainable_variables if v.dtype.is_floating and id(v) not in of_metrics]
        if not trained:
            raise InputError(f"{self.name} has no trainable weights. Keep its layers as attributes of the model.")
        self.trained, self.statistics = trained, [KerasWeight(variable) for variable in _distinct(others)]
        self.weights = [*map(KerasWeight, trained), *self.statistics]

        positions = {id(variable): position for position, variable in enumerate(trained)}
        self.embeddings = [
            EmbeddingRows(positions[id(table.rows)], name, rows.start, rows.stop)
            for table in tables
            for name, rows in table.rows_by_vocabulary().items()
        ]
        sizes = vocabulary_sizes(self.problem.features)
        for layer in (layer for layer in layers if isinstance(layer, tf.keras.layers.Embedding) and layer.built):
            name = vocabulary_of_embedding(layer.embeddings.name, layer.input_dim, sizes)
            if name is not None and id(layer.embeddings) in positions:
                self.embeddings.append(EmbeddingRows(positions[id(layer.embeddings)], name, 0, layer.input_dim))


class RankingLearner(KerasLearner):
    """The model maps features to an output for each label."""

    def loss(self, batch: Tensors, random: RandomSource, concat: Concat | None) -> tf.Tensor:
        outputs = self._by_label(self._call(self.model, batch, self.problem.features, random))
        prior = getattr(self.model, "prior_loss", None)
        penalties = self._penalties(outputs[0]) if prior is None else prior()
        return added([label_loss(self.problem.targets, outputs, batch), *penalties])

    def _network(self, network: NetworkName) -> Callable[[Tensors], Tensors]:
        def ranker(features: Tensors) -> Tensors:
            outputs = self._by_label(self._call(self.model, features, self.problem.features))
            return predictions(self.problem.targets, outputs)

        return ranker

    def _first_call(self, features: Tensors) -> None:
        self._network("ranker")(features)


def signature(schema: Schema, code_type: tf.DType = tf.int32) -> dict[str, tf.TensorSpec]:
    """Each column's shape and type, for any number of rows."""
    return {
        column.name: tf.TensorSpec([None, *row_shape(column)], code_type if holds_codes(column) else tf.float32)
        for column in schema
    }


def _whole_vector(tower: Callable[[Tensors], Tensors], temperature: float) -> Callable[[Tensors], Tensors]:
    def query(features: Tensors) -> Tensors:
        scaled = tower(features)["vector"] / temperature
        return {"vector": tf.concat([scaled, tf.ones_like(scaled[:, :1])], 1)}

    return query


def _distinct(variables: list[tf.Variable]) -> list[tf.Variable]:
    return list({id(variable): variable for variable in variables}.values())
