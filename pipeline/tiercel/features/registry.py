"""The derived features that there are, and all of a job's model inputs."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tiercel.features.history import History
from tiercel.features.interface import DerivedFeature
from tiercel.features.recent_labels import RecentLabels
from tiercel.job.features import Feature, features_of, unused_name
from tiercel.job.schema import Job
from tiercel.store.event_log import EventLog

DERIVED: dict[str, type[DerivedFeature]] = {kind.role: kind for kind in (History, RecentLabels)}


def model_inputs(job: Job) -> list[Feature]:
    """The features that come from the job's columns, and those that are derived from earlier events."""
    features = features_of(job)
    taken = {feature.name for feature in features} | {label.output for label in job.events.label}
    for kind in DERIVED.values():
        if feature := kind.declare(job, features):
            name = unused_name(feature.name, taken)
            features.append(replace(feature, name=name, column=name))
    return sorted(features, key=lambda feature: feature.role == "clock")  # Stored weights depend on the order.


def derived_among(features: Iterable[Feature]) -> list[DerivedFeature]:
    """The definitions of those that are derived."""
    return [DERIVED[feature.role](feature) for feature in features if feature.role in DERIVED]


def look_up_all(features: Iterable[Feature], log: EventLog, item_codes: np.ndarray) -> dict[str, np.ndarray]:
    """Those of `features` that are derived, encoded, as they stand after each user's events."""
    return {derived.feature.name: derived.look_up(log, item_codes) for derived in derived_among(features)}
