"""What surrounds the loop for any model: its seed, its memory, its warm start and its checkpoints' key."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict

import tensorflow as tf
from merlin.schema import Schema

from tiercel.errors import TiercelError
from tiercel.frameworks.tensorflow.learner import Learner
from tiercel.models.settings import Settings
from tiercel.store.manifest import make_key
from tiercel.train.data import TrainingData
from tiercel.train.loop.memory import MemoryEstimate, free_bytes
from tiercel.train.loop.trainer import Monitor, State, Training
from tiercel.train.session import Session


@contextmanager
def guarded(session: Session, name: str, schema: Schema, settings: Settings) -> Iterator[None]:
    """Build and train a model inside this: it is seeded, and a lack of memory is explained, beforehand if possible."""
    session.heartbeat.enter(f"{name}, building the model", patient=True)
    estimate = MemoryEstimate(schema, settings, name.removesuffix("-refit"), session.workers.size)
    estimate.refuse_above(min(session.workers.gather(free_bytes(session.workers.local_size))))
    tf.keras.utils.set_random_seed(session.job.seed)
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError):
        raise TiercelError(f"Training ran out of memory. {estimate.advice()}") from None


def fit(
    session: Session,
    name: str,
    data: TrainingData,
    learner: Learner,
    settings: Settings,
    monitor: Monitor | None,
    where: Mapping[str, int] | None = None,
) -> State:
    if session.earlier and session.workers.leads:
        session.earlier.load_into(learner, name.removesuffix("-refit"), data.encoder, session.warn)
    loader = data.training_loader(learner.inputs, settings.batch_size, where)
    key = make_key(session.data_key, name, asdict(settings))
    return Training(session, name, key, learner, loader, settings).fit(monitor)
