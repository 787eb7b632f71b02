"""A bundle's vectors and signals after an update. The networks and the blend's weights stay as they were trained."""

from dataclasses import replace

import numpy as np

from tiercel.bundle import layout
from tiercel.bundle.contents import Bundle
from tiercel.bundle.network import Network
from tiercel.bundle.stored_signals import StoredSignals, WeightedSignals
from tiercel.bundle.update_state import UpdateState
from tiercel.bundle.writing import RetrievalExport
from tiercel.formats.tables.event_columns import TIME
from tiercel.signals.crowd import Popularity, Trend
from tiercel.signals.interface import Histories, Signal
from tiercel.signals.item_terms import expected_counts
from tiercel.signals.linear import LinearSignal
from tiercel.signals.popularity import Counts
from tiercel.signals.repeats import Repeats
from tiercel.signals.sequence import SequenceSignal
from tiercel.store.processed import PERIODS
from tiercel.store.timelines import LONGEST_TIMELINE, Timelines
from tiercel.update.new_events import NewEvents
from tiercel.update.tables import Updated

_TYPICAL_USERS = 512


def updated_scores(
    bundle: Bundle, state: UpdateState, events: NewEvents, users: Updated, items: Updated
) -> RetrievalExport:
    """For a bundle that has stored signals."""
    model, size = bundle.retrieval, len(items.ids)
    assert model.stored is not None
    user_vectors = _vectors(bundle, layout.QUERY_MODEL, model.user_vectors, users)
    embeddings = _vectors(bundle, layout.ITEM_MODEL, model.item_vectors[:, :-1], items)
    trained = np.pad(state.trained_counts, (0, size - len(model.items)))
    expected = np.pad(state.expected_counts, (0, size - len(model.items))).astype(np.float64)
    if state.terms.trend and size > len(model.items):
        typical = user_vectors[:_TYPICAL_USERS, :-1]
        expected[len(model.items) :] = expected_counts(trained, typical, embeddings)[len(model.items) :]
    cells, applied = _cells(bundle, state, events, users, items), np.append(state.applied, events.digests)
    state = replace(state, cells=cells, trained_counts=trained, expected_counts=expected, applied=applied)

    timelines = _timelines(model.stored.histories.timelines, events, users, items)
    now = Counts(cells, size, model.include_seen)
    for_users = _moved_on(bundle, model.stored.for_users, timelines, now, items)
    for_baskets = model.stored.for_baskets
    for_baskets = for_baskets and _moved_on(bundle, for_baskets, timelines, Counts(cells, size, True), items)
    histories = Histories(timelines, _encoded(bundle, for_users, timelines, users))
    return RetrievalExport(
        item_vectors=np.column_stack([embeddings, state.terms.item_scores(now, trained, expected)]),
        user_vectors=user_vectors,
        popularity=now.fallbacks(state.terms.half_life)[state.fallback],
        embedding_dim=model.embedding_dim,
        rerank_weight=model.rerank_weight,
        baselines=now.baselines(),
        signals=StoredSignals(histories, state.terms.trend_scores(now, expected), for_users, for_baskets),
        update_state=state,
        candidate_ranking=model.candidate_ranking,
    )


def _vectors(bundle: Bundle, network: str, old: np.ndarray, table: Updated) -> np.ndarray:
    vectors = np.pad(old, [(0, len(table.ids) - len(old)), (0, 0)])
    if len(table.changed):
        with bundle.files.unpacked(network) as folder:
            features = {name: values[table.changed] for name, values in table.features.items()}
            vectors[table.changed] = Network(folder)(features)["vector"]
    return vectors


def _timelines(old: Timelines, events: NewEvents, users: Updated, items: Updated) -> Timelines:
    """An event that comes late takes its place by its time."""
    liked, columns = events.weights > 0, {"item_nums": items.of_events, "weights": events.weights}
    columns |= {} if old.times is None else {"times": events.rows[TIME].to_numpy()}
    everyone = replace(old, bounds=np.pad(old.bounds, (0, len(users.ids) - len(old)), "edge"))
    both = everyone.with_events(users.of_events[liked], {name: values[liked] for name, values in columns.items()})
    if both.times is not None:
        order = np.lexsort([both.times, both.rows])
        both = Timelines(both.bounds, **{name: values[order] for name, values in both.columns.items()})
    return both.last(LONGEST_TIMELINE)


def _cells(
    bundle: Bundle, state: UpdateState, events: NewEvents, users: Updated, items: Updated
) -> dict[str, np.ndarray]:
    """A cell for each new positive event. Its period holds about as many events as each of training's did."""
    old, liked = state.cells, events.weights > 0
    user_nums, item_nums, weights = users.of_events[liked], items.of_events[liked], events.weights[liked]
    periods = np.zeros(len(weights), np.int64)
    if old["period"].any():
        last, size = int(old["period"].max()), max(int(old["events"][old["period"] < PERIODS].sum()) // PERIODS, 1)
        periods = last + (old["events"][old["period"] == last].sum() + np.arange(len(weights))) // size
    assert bundle.retrieval.stored is not None
    earlier = bundle.retrieval.stored.histories.timelines
    pairs = user_nums.astype(np.int64) << 32 | item_nums
    is_first = np.isin(np.arange(len(pairs)), np.unique(pairs, return_index=True)[1])
    is_first &= ~np.isin(pairs, earlier.rows.astype(np.int64) << 32 | earlier.item_nums)
    new = {"period": periods, "item_num": item_nums, "events": np.ones(len(pairs)), "first_events": is_first}
    new |= {"targets": events.targets[liked], "weights": weights, "first_weights": weights * is_first}
    types = {name: np.int32 if name == "period" else values.dtype for name, values in old.items()}
    return {name: np.append(values, new[name]).astype(types[name]) for name, values in old.items()}


def _moved_on(
    bundle: Bundle, old: WeightedSignals, timelines: Timelines, now: Counts, items: Updated
) -> WeightedSignals:
    """Counting is done afresh. A regression only makes room for the new items, which it has no weights for."""

    def moved_on(signal: Signal) -> Signal:
        if isinstance(signal, Popularity | Trend):
            return signal.fit(now)
        if isinstance(signal, LinearSignal):
            bounds = np.pad(signal.arrays["bounds"], (0, len(items.ids) - signal.items), "edge")
            return type(signal)(signal.arrays | {"bounds": bounds})
        if isinstance(signal, SequenceSignal):
            vectors = _vectors(bundle, layout.SEQUENCE_ITEM_MODEL, signal.arrays["item_vectors"], items)
            return SequenceSignal({"item_vectors": vectors})
        return Repeats.fit(timelines, len(items.ids))

    return WeightedSignals([moved_on(signal) for signal in old.signals], old.weights)


def _encoded(bundle: Bundle, signals: WeightedSignals, timelines: Timelines, users: Updated) -> np.ndarray | None:
    stored, sequence = bundle.retrieval.stored, signals.named(SequenceSignal.name)
    if not (stored and sequence) or stored.histories.encoded is None:
        return None
    encoded, active = stored.histories.encoded, np.unique(users.of_events)
    encoded = np.pad(encoded, [(0, len(users.ids) - len(encoded)), (0, 0)])
    if len(active):
        encoded[active] = bundle.sequence_encoder.user_vectors(timelines.take(active), sequence.arrays["item_vectors"])
    return encoded
