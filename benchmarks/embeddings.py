"""Synthetic vectors with the structure of trained ones, and a bundle made of them."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from tiercel.bundle import layout
from tiercel.bundle.contents import Bundle
from tiercel.bundle.entities import Entities
from tiercel.bundle.retrieval import RetrievalModel
from tiercel.bundle.writing import write_bundle
from tiercel.encoding.encoder import Encoder
from tiercel.job.features import features_of
from tiercel.job.schema import Job
from tiercel.ranking.ordering import Ordering
from tiercel.recommend.stored_lists import store_ready_lists
from tiercel.signals.towers import Towers
from tiercel.store.event_log import EventLog

DIM = 64
TEMPERATURE = 0.15
TREND_WEIGHT = 0.3
ITEMS_PER_TOPIC = 500
SEEN_ITEMS = 20


def draw_vectors(users: int, items: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """User vectors, item vectors, and the items that each user has seen.

    As in a trained two-tower model: variance falls off from one direction to the next, items lie in overlapping topics
    of very uneven size (half of an item's variance is its own), a user mixes three topics, both are of unit length,
    and a last column carries each item's trend.
    """
    rng = np.random.default_rng(seed)
    spectrum = np.arange(1, DIM + 1, dtype=np.float32) ** -0.35
    rotation = np.linalg.qr(rng.normal(size=(DIM, DIM)))[0].astype(np.float32)

    def noise(rows: int) -> np.ndarray:
        return rng.standard_normal((rows, DIM), np.float32) * spectrum @ rotation

    def unit(vectors: np.ndarray) -> np.ndarray:
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    topics = max(items // ITEMS_PER_TOPIC, 3)
    centres = (noise(30)[rng.integers(30, size=topics)] + noise(topics)) / 2**0.5
    shares = np.arange(1, topics + 1) ** -0.7
    topic_of = np.sort(rng.choice(topics, items, p=shares / shares.sum()))
    embeddings = unit(centres[topic_of] + noise(items))
    interests = rng.integers(items, size=(users, 3))[:, rng.choice(3, SEEN_ITEMS, p=(0.6, 0.3, 0.1))]
    seen = np.clip(interests + rng.integers(-50, 50, interests.shape), 0, items - 1)
    tastes = unit(sum((embeddings[column] for column in seen.T), np.zeros((users, DIM), np.float32)))
    user_vectors = np.hstack([tastes / TEMPERATURE, np.full((users, 1), TREND_WEIGHT, np.float32)])
    item_vectors = np.hstack([embeddings, rng.standard_normal((items, 1), np.float32) * 0.5])
    order = rng.permutation(items)
    return user_vectors, item_vectors[order], order.argsort()[seen].astype(np.int32)


def write_synthetic_bundle(folder: Path, users: int, items: int) -> Path:
    """A bundle that can serve its known users, `user-0` and up. It has no towers."""
    user_vectors, item_vectors, seen = draw_vectors(users, items)
    bundle, log = folder / "bundle", EventLog.of_lengths(np.full(users, SEEN_ITEMS), item_nums=seen.ravel())
    Encoder({}, {}).save(bundle / layout.ENCODING)
    sections = {"events": {"path": "events"}, "users": {"id": "user"}, "items": {"id": "item"}, "retrieval": {}}
    job, towers = Job.model_validate({"version": 1, **sections}), Towers({"item_vectors": item_vectors})
    write_bundle(
        bundle,
        key="synthetic",
        job=job,
        features=features_of(job),
        entities={
            layout.USERS: [Entities(pa.array([f"user-{n}" for n in range(users)]), {}, events=log)],
            layout.ITEMS: [Entities(pa.array([f"item-{n}" for n in range(items)]), {})],
        },
        attributes=None,
        metrics={},
        retrieval=RetrievalModel(Ordering(), [towers], {Towers.name: user_vectors}, item_vectors[:, -1]),
    )
    store_ready_lists(Bundle(bundle))
    return bundle
