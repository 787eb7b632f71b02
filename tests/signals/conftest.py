import numpy as np
import pytest

from tiercel.features.popularity import Counts
from tiercel.search.exact import ExactSearch
from tiercel.signals.interface import Networks, Source
from tiercel.store.event_log import EventLog


@pytest.fixture
def timelines_of():
    def make(items, times=None):
        bounds = np.cumsum([0, *map(len, items)])
        return EventLog(bounds, np.concatenate(items).astype(np.int32), times and np.concatenate(times).astype(int))

    return make


@pytest.fixture
def walks(timelines_of):
    """Each user goes up a ring of 30 items, from anywhere."""
    starts = np.random.default_rng(0).integers(0, 30, 600)
    return timelines_of([(start + np.arange(5)) % 30 for start in starts], [np.arange(5)] * 600)


@pytest.fixture
def source_of():
    """Sums stand in for the networks, which tests/train runs for real."""

    def make(log, items):
        def embeddings():
            return np.random.default_rng(0).normal(size=(items, 4)).astype("f")

        def tower(features):
            return np.pad(np.sin(features["age"][:, None] + np.arange(4)), [(0, 0), (0, 1)], constant_values=1).astype(
                "f"
            )

        def transformer(events):
            return (events["items"] * events["present"][:, :, None]).sum(axis=1)

        counts = Counts.of(lambda: [log], items, repeats_count=True)
        trained = {"trained_counts": counts.choices, "typical_users": np.eye(4, dtype="f")}
        networks = {
            "towers": Networks(tower, embeddings, ExactSearch, trained),
            "sequence": Networks(transformer, embeddings, ExactSearch, {"length": np.array([4]), "gap": np.ones(1)}),
        }
        return Source(counts, log.timelines, networks)

    return make
