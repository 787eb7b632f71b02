"""A bundle's ranker."""

from tiercel.bundle.network import Network


class Ranker(Network):
    """From encoded events to a prediction [rows] for each label."""
