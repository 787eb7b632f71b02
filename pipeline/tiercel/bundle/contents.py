"""An opened bundle. Parts that are slow to load do so on first use."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from tiercel.bundle import layout
from tiercel.bundle.attributes import Attributes
from tiercel.bundle.candidate_ranking import CandidateRanking
from tiercel.bundle.entities import Entities
from tiercel.bundle.files import BundleFiles
from tiercel.bundle.network import Network
from tiercel.bundle.ranker import Ranker
from tiercel.bundle.sequence import SequenceNetwork
from tiercel.bundle.stored_signals import StoredSignals, WeightedSignals
from tiercel.encoding.encoder import Encoder
from tiercel.errors import InputError
from tiercel.job.features import Feature, Owner, features_of
from tiercel.job.schema import Job
from tiercel.search.exact import ExactSearch
from tiercel.search.faiss_index import IndexSearch
from tiercel.search.popular import PopularSearch
from tiercel.signals.blend import Blend


@dataclass(frozen=True)
class StoredRetrieval:
    """All that a bundle's lists are made from."""

    users: Entities
    items: Entities
    user_vectors: np.ndarray  # [users, dim]
    item_vectors: np.ndarray  # [items, dim]
    embedding_dim: int  # how many of the first columns are learnt
    rerank_weight: float
    include_seen: bool
    baselines: dict[str, np.ndarray]
    index_record: dict[str, Any] | None
    popular: PopularSearch
    ready: tuple[np.ndarray, np.ndarray] | None  # each user's top item_nums and their scores, if they are stored
    stored: StoredSignals | None  # The first release had none.
    blend: Blend
    basket_blend: Blend | None  # for a job with sessions
    attributes: Attributes
    candidate_ranking: CandidateRanking | None  # for a ranker without a label


class Bundle:
    """A verified bundle. `search` builds the exact search over its item vectors; by default that runs on the CPU."""

    def __init__(
        self,
        folder: Path,
        in_memory: bool = False,
        search: Callable[[np.ndarray], ExactSearch] | None = None,
        whole: bool = False,
    ) -> None:
        self._search = search or partial(ExactSearch, for_requests=True)
        self.files = BundleFiles(folder, in_memory, whole)
        self.job = Job.model_validate(self.files.json(layout.JOB))
        self.features = features_of(self.job)
        folders: dict[Owner, str] = {"users": layout.USERS, "items": layout.ITEMS}
        self.entities = {owner: Entities(self.files, name) for owner, name in folders.items() if self.files.has(name)}
        self.ids = {feature.table: feature for feature in self.features if feature.role == "id"}
        self.can_recommend = self.files.has(layout.RETRIEVAL)
        self.can_score = self.files.has(layout.RANKER_MODEL)

    def features_in(self, owner: Owner) -> list[Feature]:
        """The features of the users, the items or the events, ids included."""
        return [feature for feature in self.features if feature.table == owner]

    @cached_property
    def retrieval(self) -> StoredRetrieval:
        """Raises InputError if the job had no retrieval model."""
        if not self.can_recommend or self.job.retrieval is None or self.job.items is None:
            raise InputError("This bundle has no retrieval model. Add `retrieval` to the job, and train it again.")
        settings, array = self.files.json(layout.RETRIEVAL), self.files.array
        item_vectors = array(layout.ITEM_VECTORS)
        exact = self._search(item_vectors)
        index = settings["index"] and IndexSearch.load(self.files.content(layout.INDEX), settings["index"], exact)
        ready = (array(layout.READY_ITEMS), array(layout.READY_SCORES)) if self.files.has(layout.READY_ITEMS) else None
        record, items = settings.get("signals"), self.entities["items"]
        stored = StoredSignals.read(self.files, record, None if index else self._search) if record else None

        def blend_of(own: WeightedSignals) -> Blend:
            return Blend(index or exact, item_vectors, own.signals, own.weights)

        attributes = self.files.table(layout.ATTRIBUTES) if self.files.has(layout.ATTRIBUTES) else None
        candidate_ranking = settings.get("candidate_ranking")
        return StoredRetrieval(
            users=self.entities["users"],
            items=items,
            user_vectors=array(layout.USER_VECTORS),
            item_vectors=item_vectors,
            embedding_dim=settings["embedding_dim"],
            rerank_weight=settings["rerank_weight"],
            include_seen=self.job.retrieval.include_seen,
            baselines=dict(zip(settings["baselines"], array(layout.BASELINES), strict=True)),
            index_record=settings["index"],
            popular=PopularSearch(array(layout.POPULARITY)),
            ready=ready,
            stored=stored,
            blend=blend_of(stored.for_users if stored else WeightedSignals()),
            basket_blend=blend_of(stored.for_baskets) if stored and stored.for_baskets else None,
            attributes=Attributes(attributes, len(items), self.job.items),
            candidate_ranking=candidate_ranking and CandidateRanking(**candidate_ranking),
        )

    @cached_property
    def similarity(self) -> ExactSearch:
        """A search over the items' learnt embeddings, which have unit length."""
        return ExactSearch(self.retrieval.item_vectors[:, : self.retrieval.embedding_dim])

    @cached_property
    def encoder(self) -> Encoder:
        """What turns raw values into the networks' inputs."""
        with self.files.unpacked(layout.ENCODING) as folder:
            encoder = Encoder.load(folder)
            for name, rule in encoder.rules.items():
                if rule.vocabulary:
                    encoder.vocabulary(name)  # read now, while the folder exists
        return encoder

    @cached_property
    def query_tower(self) -> Network:
        """From users' encoded features to `vector` [users, dim]."""
        with self.files.unpacked(layout.QUERY_MODEL) as folder:
            return Network(folder)

    @cached_property
    def sequence_encoder(self) -> SequenceNetwork:
        """Only a bundle whose blend has the `sequence` signal has one."""
        with self.files.unpacked(layout.SEQUENCE_MODEL) as folder:
            return SequenceNetwork(folder)

    @cached_property
    def ranker(self) -> Ranker:
        """From encoded events to a prediction [rows] for each label."""
        self.require_ranker()
        with self.files.unpacked(layout.RANKER_MODEL) as folder:
            return Ranker(folder)

    @property
    def has_loaded_models(self) -> bool:
        """Whether any call has needed a network yet."""
        return not {"query_tower", "sequence_encoder", "ranker"}.isdisjoint(vars(self))

    def require_ranker(self) -> None:
        """Raise InputError if the bundle cannot score."""
        if not self.can_score:
            raise InputError("This bundle has no ranker. Add a label and `ranking` to the job, and train it again.")
