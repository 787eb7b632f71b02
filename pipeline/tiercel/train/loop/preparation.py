"""What surrounds the loop for any model: its memory check, its building, its warm start and its checkpoints' key."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from merlin.schema import Schema

from tiercel.errors import InputError, TiercelError
from tiercel.frameworks.interface import Learner, NetworkName
from tiercel.job.model_specs import MODELS
from tiercel.loader.arrays import Batch
from tiercel.models.columns import vocabulary_sizes
from tiercel.models.problems import Problem
from tiercel.models.settings import Settings
from tiercel.progress import say
from tiercel.store.manifest import make_key
from tiercel.train.data import TrainingData
from tiercel.train.loop.memory import MemoryEstimate, free_host_bytes, obstacle_to_sharding
from tiercel.train.loop.trainer import Monitor, State, Trainer
from tiercel.train.loop.weight_copies import publish
from tiercel.train.session import Session

ROWS_AT_ONCE = 8_192


@contextmanager
def within_memory(session: Session, name: str, schema: Schema, settings: Settings) -> Iterator[bool]:
    """Build and train a model inside this: a lack of memory is explained, and beforehand if possible.

    Yields whether its table is to be sharded.
    """
    framework, workers = session.framework, session.workers
    session.heartbeat.enter(f"{name}, building the model", patient=True)
    estimate = MemoryEstimate(schema, settings, name.removesuffix("-refit"), framework)
    free = workers.gather((free_host_bytes(workers.local_size), framework.free_gpu_bytes()))
    whole, sharded = (
        next(filter(None, (estimate.shortfall(*own, n) for own in free)), None) for n in (1, workers.size)
    )
    obstacle, wish = obstacle_to_sharding(settings, framework), session.shard_embeddings
    # One worker's shard is the whole table, and the transformer's is small.
    if wish is True and obstacle and (workers.size > 1 or not framework.can_shard) and not name.startswith("sequence"):
        raise InputError(f"`training.shard_embeddings` is true. To shard the table of {name}, {obstacle}.")
    shards = not obstacle and (wish is True or (wish == "auto" and whole is not None))
    if problem := sharded if shards else whole:
        remedy = "add workers" if shards else obstacle or "set `training.shard_embeddings: auto`"
        raise InputError(f"{problem} {estimate.advice()} Or, to divide the table among workers, {remedy}.")
    if shards:
        say(f"{name}: the embedding table is sharded over {workers.size} workers")
    try:
        yield shards
    except framework.memory_errors:
        raise TiercelError(f"Training ran out of memory. {estimate.advice()}") from None


def build_learner(session: Session, problem: Problem, networks: list[NetworkName], shards: bool = False) -> Learner:
    """A user's model is exported once at the start, so that one that cannot be is refused before it is trained."""
    problem.shard_folder = session.scratch if shards and vocabulary_sizes(problem.features) else None
    learner = session.framework.learner(problem)
    if problem.settings.model not in MODELS and session.workers.leads:
        with tempfile.TemporaryDirectory(prefix="tiercel-export-") as scratch:
            for network in networks:
                learner.export(network, Path(scratch, network))
    return learner


def fit(
    session: Session,
    name: str,
    data: TrainingData,
    learner: Learner,
    monitor: Monitor | None,
    where: Mapping[str, int] | None = None,
) -> State:
    """Train on the rows whose columns equal `where`, from a checkpoint called `name` if there is one."""
    settings = learner.problem.settings
    if session.earlier_metrics:
        publish(session, learner.weights)
    if session.earlier:
        session.earlier.load_into(learner, name.removesuffix("-refit"), data.encoder, session.warn, session.scratch)
    loader = data.training_loader(learner.problem.inputs, settings.batch_size, where)
    key = make_key(session.data_key, name, settings.identity())
    return Trainer(session, name, key, learner, loader).fit(monitor)


def run_in_pieces(session: Session, learner: Learner, network: NetworkName, batch: Batch) -> Batch:
    """A network's outputs for any number of rows."""
    names, pieces = learner.inputs_of(network).column_names, []
    for start in range(0, len(batch[names[0]]), ROWS_AT_ONCE):
        pieces.append(learner.run(network, {name: batch[name][start : start + ROWS_AT_ONCE] for name in names}))
        session.heartbeat.beat()
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
