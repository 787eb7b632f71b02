"""What validation settles about the order of lists. Every worker makes each call."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from tiercel.features.popularity import FALLBACKS
from tiercel.features.seen import NEW, REPEATS
from tiercel.ranking.blend import TOWERS_ALONE
from tiercel.ranking.candidates import Choices, Weights
from tiercel.ranking.fitting import accepted_parts, are_enough, best_weights
from tiercel.ranking.item_prior import fitted_prior, with_prior_of
from tiercel.ranking.ordering import Ordering
from tiercel.signals.graph_filter import shared_with_the_regression
from tiercel.signals.interface import Networks
from tiercel.signals.item_to_item import has_many_items
from tiercel.signals.registry import SIGNALS, signals_for
from tiercel.signals.towers import ItemPrior, Towers
from tiercel.signals.trend import Trend
from tiercel.train.session import Session
from tiercel.train.tasks.first_blend import FirstBlend
from tiercel.train.tasks.list_evaluation import ListEvaluator, Scan, Tables
from tiercel.train.tasks.signal_fitting import SignalFitter

_PHASE = "retrieval, learning the blend"


def standing_weights(names: Sequence[str], inherited: Weights | None) -> Weights:
    """For the signals `names`, where validation says too little: an earlier model's weights, or else the defaults."""
    known = inherited or {name: kind.default_weights for name, kind in SIGNALS.items()}
    weights = {name: list(known[name]) for name in names if known.get(name)}
    return weights if len(weights) > 1 else TOWERS_ALONE


def standing_ordering(session: Session, fitter: SignalFitter, names: Sequence[str]) -> Ordering:
    """The same for all of an ordering."""
    earlier = session.earlier_ordering
    options = {name: fitter.options(name)[0] for name in names}
    if earlier is None:
        return Ordering(standing_weights(names, None), options)
    return replace(
        earlier,
        weights=standing_weights(names, earlier.weights),
        by_novelty={kind: standing_weights(names, own) for kind, own in earlier.by_novelty.items()},
        options=options | dict(earlier.options),
    )


def learnt_weights(session: Session, choices: Choices | None) -> Weights:
    """For the leader's `choices`."""

    def learn() -> Weights:
        is_a_blend = choices is not None and choices.choosers and len(choices.candidates.features) > 1
        return best_weights(choices) if choices and is_a_blend else TOWERS_ALONE

    return session.on_the_leader(_PHASE, learn)


def with_learnt_weights(session: Session, fitter: SignalFitter, ordering: Ordering, tables: Tables) -> Ordering:
    """A kind of list from which too few users chose goes by the usual list's weights."""
    kinds = session.workers.broadcast([kind for kind, own in tables.items() if kind and are_enough(own)])
    by_novelty = {kind: learnt_weights(session, tables[kind]) for kind in kinds}
    weights = learnt_weights(session, tables[None])
    if not fitter.shape.has_times and has_many_items(fitter.counts(1)):
        weights = shared_with_the_regression(weights)
    return replace(ordering, weights=weights, by_novelty=by_novelty)


def fit_ordering(
    session: Session,
    fitter: SignalFitter,
    validation: ListEvaluator,
    first: FirstBlend,
    networks: Mapping[str, Networks],
) -> tuple[Ordering, Scan, Tables, dict[str, Any]] | None:
    """The ordering, the scan and the tables that it was fitted on, and figures. None if too few chose a candidate."""
    names, options, counts = signals_for(fitter.shape), dict(first.options), fitter.counts(1)
    choices = first.choices(names, networks)

    def select() -> tuple[ItemPrior, list[str]] | None:
        if choices is None or not are_enough(choices):
            return None
        # The terms that a signal of the same name has go by its switch.
        prior = fitted_prior(choices, first.towers, counts, ["untrained", *names])
        standing = [name for name in names if SIGNALS[name].always_stays]
        return prior, accepted_parts(with_prior_of(choices, first.towers.with_prior(counts, prior)), standing)

    if not (selected := session.on_the_leader(_PHASE, select)):
        return None
    prior, kept = selected
    options[Towers.name] = asdict(prior)
    # The prior and the dropped signals change who the candidates are.
    kinds = (None, NEW, REPEATS) if fitter.shape.section.include_seen else (None,)
    blend = fitter.blend(1, dict.fromkeys(kept, ()), options, networks)
    scan = list(validation.scan(blend, kinds))
    tables = validation.tables(scan, kinds)
    ordering = with_learnt_weights(session, fitter, Ordering(options=options), tables)
    choices, weights = tables[None], ordering.weights
    fallbacks = FALLBACKS if Trend.applies(fitter.shape) else FALLBACKS[:1]
    fallback = max(fallbacks, key=lambda name: validation.popular_figures(counts.fallback(name, prior.half_life)))
    figures = choices and {"valid_without": choices.ndcg(TOWERS_ALONE), "valid_with": choices.ndcg(weights)}
    dropped = [name for name in names if name not in weights]
    blend = replace(blend, weights=weights, by_novelty=ordering.by_novelty)
    return (
        replace(ordering, fallback=fallback),
        [users.narrowed(blend) for users in scan],
        tables,
        {"dropped": dropped, **session.workers.broadcast(figures or {})},
    )
