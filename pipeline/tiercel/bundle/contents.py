"""An opened bundle. Parts that are slow to load do so on first use."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tiercel.bundle import layout
from tiercel.bundle.attributes import Attributes
from tiercel.bundle.entities import Entities
from tiercel.bundle.files import BundleFiles
from tiercel.bundle.network import Network
from tiercel.bundle.ranker import Ranker
from tiercel.bundle.retrieval import RetrievalModel, read_fields
from tiercel.bundle.schema import features_in_record
from tiercel.bundle.sequence import SequenceNetwork
from tiercel.encoding.encoder import Encoder
from tiercel.errors import InputError
from tiercel.features.point_in_time.state import FOLDER, RECORD, PointInTime
from tiercel.features.position import top_slot
from tiercel.job.features import Feature, Owner
from tiercel.job.schema import Job
from tiercel.migrations.bundles import migrate
from tiercel.search.exact import ExactSearch
from tiercel.search.faiss_index import IndexSearch
from tiercel.signals.interface import Arrays, Networks, NetworkSignal, Search
from tiercel.signals.sequence import Transformer
from tiercel.signals.towers import Towers

T = TypeVar("T")


def with_parts(whole: T, **parts: object) -> T:
    """A bundle or a model with these attributes in place of its own. It shares all else, and what has been loaded."""
    vars(changed := copy.copy(whole)).update(parts)
    return changed


@dataclass(frozen=True)
class ReadyLists:
    """The top item_nums and their scores, of the users `user_nums` or else of all."""

    item_nums: np.ndarray
    scores: np.ndarray
    user_nums: np.ndarray | None

    @classmethod
    def read(cls, files: BundleFiles) -> "ReadyLists | None":
        """None if none are stored."""
        if not files.has(layout.READY_ITEMS):
            return None
        user_nums = files.array(layout.READY_USERS) if files.has(layout.READY_USERS) else None
        return cls(files.array(layout.READY_ITEMS), files.array(layout.READY_SCORES), user_nums)

    def rows_of(self, user_nums: np.ndarray) -> np.ndarray:
        """Each user's row, or -1."""
        if self.user_nums is None:
            return user_nums
        rows = self.user_nums.searchsorted(user_nums)
        return np.where(self.user_nums.take(rows, mode="clip") == user_nums, rows, -1)


@dataclass(frozen=True, kw_only=True)
class StoredRetrieval(RetrievalModel):
    """All that a bundle's lists are made from."""

    users: Entities
    items: Entities
    attributes: Attributes
    include_seen: bool
    has_index: bool
    ready: ReadyLists | None


class Bundle:
    """A verified bundle. `search` builds the exact search over item vectors; by default that runs on the CPU."""

    def __init__(
        self,
        folder: Path,
        in_memory: bool = False,
        search: Callable[[np.ndarray], ExactSearch] | None = None,
        whole: bool = False,
        copies: Path | None = None,
        unheld: str = layout.NOT_FOR_SERVING,
    ) -> None:
        self._exact_search = search or partial(ExactSearch, for_requests=True)
        self._networks: dict[str, Network] = {}
        self.files = BundleFiles(folder, in_memory, whole, copies, unheld)
        migrate(self.files)
        self.job = Job.model_validate(self.files.json(layout.JOB))
        self.features = features_in_record(self.files.json(layout.SCHEMA))
        folders: dict[Owner, str] = {"users": layout.USERS, "items": layout.ITEMS}
        self.entities = {own: Entities.read(self.files, name) for own, name in folders.items() if self.files.has(name)}
        self.ids = {feature.table: feature for feature in self.features if feature.role == "id"}
        self.can_recommend = self.files.has(layout.RETRIEVAL)
        self.can_score = self.files.has(layout.RANKER_MODEL)

    def features_in(self, owner: Owner) -> list[Feature]:
        """The features of the users, the items or the events, ids included."""
        return [feature for feature in self.features if feature.table == owner]

    @property
    def item_codes(self) -> np.ndarray:
        """[items]: the encoded id of each."""
        return self.entities["items"].features[self.ids["items"].name]

    @cached_property
    def retrieval(self) -> StoredRetrieval:
        """Raises InputError if the job had no retrieval model."""
        files, job = self.files, self.job
        if not self.can_recommend or job.retrieval is None or job.items is None:
            raise InputError("This bundle has no retrieval model. Add `retrieval` to the job, and train it again.")
        return StoredRetrieval(
            **read_fields(files, self._networks_of),
            users=self.entities["users"],
            items=self.entities["items"],
            attributes=Attributes(self.attributes, len(self.entities["items"]), job.items),
            include_seen=job.retrieval.include_seen,
            has_index=files.has(layout.INDEX),
            ready=ReadyLists.read(files),
        )

    @cached_property
    def similarity(self) -> ExactSearch:
        """A search over the items' learnt embeddings, which have unit length."""
        return ExactSearch(self.retrieval.item_embeddings)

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
    def point_in_time(self) -> PointInTime | None:
        """None for a job without aggregates, joins or dated tables."""
        if not self.files.has(FOLDER):
            return None
        return PointInTime.read(
            self.job, self.files.json(f"{FOLDER}/{RECORD}"), lambda n: self.files.table(f"{FOLDER}/{n}")
        )

    @cached_property
    def entity_keys(self) -> dict[Owner, dict[str, np.ndarray]]:
        """What point-in-time features are looked up by, for each user and item, and last for one that is unknown."""
        return {owner: self.keys_of(owner, known.ids) for owner, known in self.entities.items()}

    def keys_of(self, owner: Owner, ids: pa.Array) -> dict[str, np.ndarray]:
        """As in `entity_keys`."""
        state = self.point_in_time
        return state.id_keys(owner, pa.concat_arrays([ids, pa.nulls(1, pa.string())])) if state else {}

    @cached_property
    def top_slot(self) -> dict[str, np.ndarray]:
        """The position in which the ranker scores rows."""
        return top_slot(self.features, self.encoder)

    @cached_property
    def attributes(self) -> pa.Table | None:
        """The items' raw columns that rules can test."""
        return self.files.table(layout.ATTRIBUTES) if self.files.has(layout.ATTRIBUTES) else None

    def vectors(self, network: str, inputs: Arrays) -> np.ndarray:
        """[rows, dim], from one of a signal's networks."""
        if network not in self._networks:
            with self.files.unpacked(layout.NETWORK.format(network)) as folder:
                self._networks[network] = (SequenceNetwork if network == Transformer.user_network else Network)(folder)
        return self._networks[network](inputs)["vector"]

    @cached_property
    def ranker(self) -> Ranker:
        """From encoded events to a prediction [rows] for each label."""
        self.require_ranker()
        with self.files.unpacked(layout.RANKER_MODEL) as folder:
            return Ranker(folder)

    @property
    def has_loaded_models(self) -> bool:
        """Whether any call has needed a network yet."""
        return bool(self._networks) or "ranker" in vars(self)

    def require_ranker(self) -> None:
        """Raise InputError if the bundle cannot score."""
        if not self.can_score:
            raise InputError("This bundle has no ranker. Add a label and `ranking` to the job, and train it again.")

    def _networks_of(self, signal: type[NetworkSignal]) -> Networks:
        def items() -> np.ndarray:
            return self.vectors(signal.item_network, self.entities["items"].features)

        return Networks(partial(self.vectors, signal.user_network), items, partial(self._search, signal.name))

    def _search(self, signal: str, vectors: np.ndarray) -> Search | None:
        """With an index only the towers search, since a second scan would undo what it saves."""
        if not (record := self.files.json(layout.RETRIEVAL)["index"]):
            return self._exact_search(vectors)
        if signal != Towers.name:
            return None
        return IndexSearch.load(self.files.content(layout.INDEX), record, self._exact_search(vectors))
