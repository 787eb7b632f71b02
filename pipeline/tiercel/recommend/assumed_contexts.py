"""Contexts to average over, for a bundle that stores none. They are made up from what its encoder knows."""

import numpy as np
import pyarrow as pa
from scipy.special import ndtri

from tiercel.bundle.contents import Bundle
from tiercel.encoding.numeric import quantile_codes
from tiercel.tabular.contexts import MOST_QUICK, Contexts

_CONTEXTS = 32


def assumed_contexts(bundle: Bundle) -> Contexts:
    """Each feature is spread over its values independently of the others, in the full and in the quick set."""
    nulls = bundle.encoder.encode(pa.table({feature.name: pa.nulls(1) for feature in bundle.features_in("events")}))
    if bundle.job.ranks_candidates:  # That ranker was trained on rows without a context too.
        return Contexts(nulls, np.ones(1), np.ones(1))
    rng, rows, sizes = np.random.default_rng(0), {}, (_CONTEXTS, MOST_QUICK)
    for name, null in nulls.items():
        quantiles = np.concatenate([(rng.permutation(size) + 0.5) / size for size in sizes])
        values = rows[name] = null.repeat(len(quantiles), axis=0)
        if bundle.encoder.rules[name].kind in ("standard", "log"):
            values[:] = ndtri(quantiles)
        elif len(counts := _code_counts(bundle, name)):
            values.reshape(len(values), -1)[:, 0] = (counts.cumsum() / counts.sum()).searchsorted(quantiles)
    is_quick = np.arange(sum(sizes)) >= _CONTEXTS
    return Contexts(rows, ~is_quick / _CONTEXTS, is_quick / MOST_QUICK)


def _code_counts(bundle: Bundle, name: str) -> np.ndarray:
    """How common each of a feature's codes was. Only an ensemble with trees has counted them. Empty for a vector."""
    ensemble, rule = bundle.ranker.ensemble, bundle.encoder.rules[name]
    for label in ensemble.labels.values() if ensemble else ():
        if label.models and name in (sizes := label.models.encoding.columns.sizes):
            first = sum(list(sizes.values())[: list(sizes).index(name)])
            if (counts := label.models.encoding.table[1, first : first + sizes[name]]).any():
                return counts.astype(np.float64)
    if rule.vocabulary:
        vocabulary = bundle.encoder.vocabulary(name)
        first = vocabulary.first_code if len(vocabulary.values) else vocabulary.first_code - vocabulary.buckets
        return (np.arange(vocabulary.size) >= first).astype(np.float64)
    if rule.kind == "quantiles":
        return np.bincount(quantile_codes(np.array([*rule.boundaries, np.finfo(np.float32).max]), rule.boundaries))
    return np.zeros(0)
