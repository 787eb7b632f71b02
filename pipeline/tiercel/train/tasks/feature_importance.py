"""How much each feature matters to a ranker, and how much it says of the label by itself."""

import numpy as np

from tiercel.evaluate.ranking_metrics import metrics_for
from tiercel.loader.arrays import Batch
from tiercel.models.targets import Target
from tiercel.tabular.columns import Columns, row_count, take
from tiercel.tabular.contexts import Predict
from tiercel.tabular.losses import Loss
from tiercel.train.tasks.ranking_rows import labelled

PREDICTIONS, FEWEST_ROWS, MOST_ROWS = 30_000, 200, 4_000  # in all, and for each feature
_ROWS_ALONE, _BINS, _PRIOR_ROWS = 20_000, 64, 2.0


def weigh_features(
    predict: Predict, columns: Columns, target: Target, train: Batch, valid: Batch, seed: int
) -> dict[str, dict[str, float]]:
    """By feature, the most important first.

    `importance` is the share by which the validation loss rises when the feature's values are shuffled. `alone` is the
    AUC, or for a regression the share of the variance explained, of a model that has this feature and no other.
    """
    rng, names = np.random.default_rng(seed), [*columns.sizes, *columns.numeric]
    train, valid = (labelled(rows, target)[0] for rows in (train, valid))
    train, valid = (take(rows, rng.permutation(row_count(rows))[:_ROWS_ALONE]) for rows in (train, valid))
    some = take(valid, slice(int(np.clip(PREDICTIONS // len(names), FEWEST_ROWS, MOST_ROWS))))
    loss, shuffle = Loss(target.kind, target.mean, target.deviation), rng.permutation(row_count(some))

    def total(rows: Batch) -> float:
        return loss.total(
            loss.goals(some[target.name]), loss.outputs(predict(rows)[target.name]), target.weights_in(some)
        )

    whole = max(total(some), 1e-9)
    found = {
        name: {
            "importance": total(some | {name: some[name][shuffle]}) / whole - 1,
            "alone": _alone(name, name in columns.sizes, target, train, valid),
        }
        for name in names
    }
    return dict(sorted(found.items(), key=lambda pair: -pair[1]["importance"]))


def _alone(name: str, is_coded: bool, target: Target, train: Batch, valid: Batch) -> float:
    """The model is each value's mean label. A list or a vector goes by its first element."""
    known, asked = (rows[name].reshape(row_count(rows), -1)[:, 0] for rows in (train, valid))
    values = np.unique(known if is_coded else np.quantile(known, np.linspace(0, 1, _BINS + 1), method="nearest"))
    # A value that equals an edge has a bin to itself.
    known, asked = (values.searchsorted(own) + values.searchsorted(own, "right") for own in (known, asked))
    labels, size = train[target.name].astype(np.float64), 2 * len(values) + 1
    means = (np.bincount(known, labels, size) + _PRIOR_ROWS * labels.mean()) / (
        np.bincount(known, None, size) + _PRIOR_ROWS
    )
    state = metrics_for(target.kind)
    state.add(valid[target.name], means[asked], weights=target.weights_in(valid))
    figures = state.result(target.mean)
    if target.kind == "binary":
        return figures["auc"] or 0.5
    return 1 - (figures["rmse"] / figures["baseline_rmse"]) ** 2 if figures["baseline_rmse"] else 0.0
