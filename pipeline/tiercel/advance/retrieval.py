"""A bundle's signals after an update. The networks and the ordering stay as they were trained."""

from dataclasses import fields, replace
from functools import cache, partial

import numpy as np

from tiercel.advance.entities import changed_rows
from tiercel.bundle.contents import Bundle
from tiercel.bundle.entities import Entities
from tiercel.bundle.retrieval import RetrievalModel, popular_lists
from tiercel.features.popularity import Counts
from tiercel.signals.interface import Networks, NetworkSignal, Source, Users
from tiercel.store.event_log import EventLog


def advanced(bundle: Bundle, users: Entities, items: Entities, changed_users: np.ndarray) -> RetrievalModel:
    """For the `users` and `items` as they now are. Only new and changed ones go through the networks."""
    model = advanced_signals(bundle, users.log, items)
    vectors = {name: _padded(own, len(users)) for name, own in model.user_vectors.items()}
    everyone = model.blend.encoded(Users(users.log.timelines(), users.features, vectors), changed_users)
    return replace(model, user_vectors=everyone.vectors)


def advanced_signals(bundle: Bundle, log: EventLog, items: Entities) -> RetrievalModel:
    """The same from everyone's events, with the users' vectors left as they were."""
    old, changed_items = bundle.retrieval, changed_rows(bundle.retrieval.items, items)

    def item_vectors(signal: NetworkSignal) -> np.ndarray:
        vectors = _padded(signal.embeddings, len(items))
        if len(changed_items):
            features = {name: values[changed_items] for name, values in items.features.items()}
            vectors[changed_items] = bundle.vectors(signal.item_network, features)
        return vectors

    networks: dict[str, Networks] = {
        signal.name: replace(signal.networks, items=partial(item_vectors, signal)) for signal in old.blend.with_networks
    }
    count = cache(partial(Counts.of, lambda: [log], len(items)))
    source = Source(count(old.include_seen), cache(log.timelines), networks)
    model = RetrievalModel(**{field.name: getattr(old, field.name) for field in fields(RetrievalModel)})
    model = replace(
        model,
        signals=[signal.advance(source) for signal in old.signals],
        basket_signals=[signal.advance(replace(source, counts=count(True))) for signal in old.basket_signals],
    )
    return replace(model, **popular_lists(source.counts, model.ordering, model.blend.towers))


def _padded(vectors: np.ndarray, rows: int) -> np.ndarray:
    return np.pad(vectors, [(0, rows - len(vectors)), (0, 0)])
