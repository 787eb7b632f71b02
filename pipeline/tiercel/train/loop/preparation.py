"""What surrounds the loop for any model: its memory check, its building, its warm start and its checkpoints' key."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from merlin.schema import Schema

from tiercel.errors import TiercelError
from tiercel.frameworks.interface import Learner, NetworkName
from tiercel.job.model_specs import MODELS
from tiercel.loader.arrays import Batch
from tiercel.models.problems import Problem
from tiercel.models.settings import Settings
from tiercel.store.manifest import make_key
from tiercel.train.data import TrainingData
from tiercel.train.loop.memory import MemoryEstimate, free_host_bytes
from tiercel.train.loop.trainer import Monitor, State, Trainer
from tiercel.train.session import Session

ROWS_AT_ONCE = 8_192


@contextmanager
def within_memory(session: Session, name: str, schema: Schema, settings: Settings) -> Iterator[None]:
    """Build and train a model inside this: a lack of memory is explained, and beforehand if possible."""
    framework, workers = session.framework, session.workers
    session.heartbeat.enter(f"{name}, building the model", patient=True)
    estimate = MemoryEstimate(schema, settings, name.removesuffix("-refit"), framework)
    for host, gpu in workers.gather((free_host_bytes(workers.local_size), framework.free_gpu_bytes())):
        estimate.refuse_above(host, gpu)
    try:
        yield
    except framework.memory_errors:
        raise TiercelError(f"Training ran out of memory. {estimate.advice()}") from None


def build_learner(session: Session, problem: Problem, networks: list[NetworkName]) -> Learner:
    """A user's model is exported once at the start, so that one that cannot be is refused before it is trained."""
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
    if session.earlier:
        session.earlier.load_into(learner, name.removesuffix("-refit"), data.encoder, session.warn)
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
