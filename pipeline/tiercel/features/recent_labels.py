"""`<label>_streak`: averages of a user's last few labels, taken as +1 and -1.

People like and dislike in runs, which a list of liked items does not show.
"""

from collections.abc import Sequence

import numpy as np

from tiercel.features.interface import DerivedFeature
from tiercel.job.features import Feature
from tiercel.job.schema import Job, Vector
from tiercel.store.event_log import EventLog

SPANS = (2, 8, 40)


class RecentLabels(DerivedFeature):
    """One average for each of SPANS."""

    role = "streak"

    @classmethod
    def declare(cls, job: Job, others: Sequence[Feature]) -> Feature | None:
        has_history = any(other.role == "history" for other in others)
        if not (has_history and job.ranking and job.events.time and job.positive_label):
            return None
        name = f"{job.positive_label.output}_streak"
        return Feature(name, name, "users", "vector", Vector(), cls.role)

    def before(self, log: EventLog, users: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Dividing by one more than the count keeps a short record near zero."""
        labels = np.zeros(len(log.item_nums), np.int8) if log.labels is None else log.labels
        counted, totals = np.append(0, (labels != 0).cumsum()), np.append(0, labels[labels != 0].cumsum())
        ends = counted[positions][:, None]
        starts = np.maximum(ends - np.array(SPANS), counted[log.bounds[users]][:, None])
        return ((totals[ends] - totals[starts]) / (ends - starts + 1)).astype(np.float32)
