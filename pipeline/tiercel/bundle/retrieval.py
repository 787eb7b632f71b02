"""A bundle's retrieval model: the signals' arrays, the users' vectors, and how candidates are ordered."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from tiercel.bundle import layout
from tiercel.bundle.files import BundleFiles
from tiercel.errors import TiercelError
from tiercel.features.popularity import Counts
from tiercel.progress import say
from tiercel.ranking.blend import Blend
from tiercel.ranking.ordering import Ordering
from tiercel.ranking.reranker import CandidateRanking
from tiercel.search.faiss_index import build_index
from tiercel.search.popular import PopularSearch
from tiercel.signals.interface import Arrays, Networks, NetworkSignal, Signal
from tiercel.signals.registry import SIGNALS
from tiercel.signals.towers import Towers
from tiercel.store.arrays import save_array
from tiercel.store.event_log import Pace


@dataclass(frozen=True)
class RetrievalModel:
    """As it stands after all events. Rows follow the bundle's users and items."""

    ordering: Ordering
    signals: Sequence[Signal]  # those of `ordering.weights`
    user_vectors: Arrays  # by signal
    popularity: np.ndarray  # [items], the scores for an unknown user
    baselines: Arrays = field(default_factory=dict)  # each [items]
    basket_signals: Sequence[Signal] = ()  # those of `ordering.basket_weights`, but for the towers
    candidate_ranking: CandidateRanking | None = None
    pace: Pace = field(default_factory=Pace)
    weight_scale: float = 1.0  # what the events' weights were divided by
    trained_until: int | None = None  # the newest time that training had
    embedding_dim: int | None = None  # how many of the towers' columns say what an item is like, if not all

    @cached_property
    def blend(self) -> Blend:
        """For users' lists."""
        return Blend(self.signals, self.ordering.weights, self.ordering.by_novelty)

    @cached_property
    def basket_blend(self) -> Blend | None:
        """For a job with sessions."""
        weights = self.ordering.basket_weights
        return Blend([self.blend.towers, *self.basket_signals], weights) if weights else None

    @cached_property
    def popular(self) -> PopularSearch:
        """For users of whom nothing is known."""
        return PopularSearch(self.popularity)

    @property
    def item_embeddings(self) -> np.ndarray:
        """[items, dim], of unit length."""
        return self.blend.towers.embeddings[:, : self.embedding_dim]

    def write(self, bundle: Path, with_index: bool, seed: int) -> None:
        """Into a bundle that is being written."""
        groups = {signal.name: signal.arrays for signal in self.signals}
        groups |= {layout.BASKET_PREFIX + signal.name: signal.arrays for signal in self.basket_signals}
        arrays = {layout.SIGNAL_ARRAY.format(g, name): own for g in groups for name, own in groups[g].items()}
        arrays |= {layout.USER_VECTORS.format(name): own for name, own in self.user_vectors.items()}
        arrays[layout.POPULARITY] = self.popularity.astype(np.float32)
        arrays[layout.BASELINES] = np.array(list(self.baselines.values()), np.float32)
        (bundle / layout.RETRIEVAL).parent.mkdir()
        for name, array in arrays.items():
            if not np.isfinite(array.sum(dtype=np.float64)):
                raise TiercelError(f"{name} holds NaN or infinity, so no bundle was written. Lower the learning rate.")
            save_array(bundle / name, array)
        index = None
        if with_index:
            content, index = build_index(self.blend.towers.item_vectors, self.user_vectors[Towers.name], seed)
            (bundle / layout.INDEX).write_bytes(content)
            say(f"FAISS index: recall@10 of {index['recall@10']:.3f} against exact search")
        settings = {
            "ordering": asdict(self.ordering),
            "arrays": {group: list(own) for group, own in groups.items()},
            "baselines": list(self.baselines),
            "index": index,
            "candidate_ranking": self.candidate_ranking and asdict(self.candidate_ranking),
            "pace": asdict(self.pace),
            "weight_scale": self.weight_scale,
            "trained_until": self.trained_until,
            "embedding_dim": self.embedding_dim,
        }
        (bundle / layout.RETRIEVAL).write_text(json.dumps(settings, indent=1) + "\n")


def read_fields(files: BundleFiles, networks_of: Callable[[type[NetworkSignal]], Networks]) -> dict:
    """The fields of the `RetrievalModel` that was written there."""
    settings = files.json(layout.RETRIEVAL)
    ordering, ranking = Ordering(**settings["ordering"]), settings["candidate_ranking"]

    def signal(name: str, prefix: str = "") -> Signal:
        kind, group = SIGNALS[name], prefix + name
        arrays = {own: files.array(layout.SIGNAL_ARRAY.format(group, own)) for own in settings["arrays"][group]}
        return kind(arrays, networks_of(kind) if issubclass(kind, NetworkSignal) else None)

    signals = [signal(name) for name in ordering.weights]
    with_networks = [each.name for each in signals if isinstance(each, NetworkSignal)]
    return {
        "ordering": ordering,
        "signals": signals,
        "user_vectors": {name: files.array(layout.USER_VECTORS.format(name)) for name in with_networks},
        "popularity": files.array(layout.POPULARITY),
        "baselines": dict(zip(settings["baselines"], files.array(layout.BASELINES), strict=True)),
        "basket_signals": [signal(name, layout.BASKET_PREFIX) for name in list(ordering.basket_weights or ())[1:]],
        "candidate_ranking": ranking and CandidateRanking(**ranking),
        "pace": Pace(**settings["pace"]),
        **{name: settings[name] for name in ("weight_scale", "trained_until", "embedding_dim")},
    }


def popular_lists(counts: Counts, ordering: Ordering, towers: Towers) -> Mapping:
    """The fields of a `RetrievalModel` that follow from the counts."""
    return {"popularity": counts.fallback(ordering.fallback, towers.prior.half_life), "baselines": counts.baselines()}
