"""An example of a derived feature: how many events a user has had, and how many of them were positive."""

from collections.abc import Sequence

import numpy as np

from tiercel.features.interface import DerivedFeature
from tiercel.job.features import Feature
from tiercel.job.schema import Job, Vector
from tiercel.store.event_log import EventLog


class Activity(DerivedFeature):
    """A vector is not standardized, so this one holds logarithms."""

    role = "activity"

    @classmethod
    def declare(cls, job: Job, others: Sequence[Feature]) -> Feature | None:
        if not (job.users and job.items and job.events.time):
            return None
        return Feature("activity", "activity", "users", "vector", Vector(), cls.role)

    def before(self, log: EventLog, users: np.ndarray, positions: np.ndarray) -> np.ndarray:
        starts = log.bounds[users]
        positives = np.append(0, log.positive.cumsum())
        counts = np.column_stack([positions - starts, positives[positions] - positives[starts]])
        return np.log1p(counts).astype(np.float32)
