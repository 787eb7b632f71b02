"""The ranking part of quality.py: Tiercel's ranker beside scikit-learn's regression and boosted trees."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from merlin.io import Dataset
from merlin.schema import Tags
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import TargetEncoder

from measuring import TIERCEL, measure

WORKFLOWS = Path(__file__).resolve().parents[1] / "workflows"
SPLITS = ("train", "valid", "test")


def ranking_jobs(data: Path) -> dict[str, list[object]]:
    """The arguments of `tiercel run` for each data set. Criteo keeps its rare values, since it has so few rows."""
    movies = data / "ml-latest-small"
    settings = {
        "movielens": [f"events.path={movies}/ratings.csv", f"items.path={movies}/movies.csv", "split.by=random"],
        "criteo": [f"events.path={data}/criteo-10k/train_10k.tsv", "events.categorical=[C1..C26]"],
    }
    settings["movielens"].append("retrieval=null")
    return {name: [WORKFLOWS / f"{name}.yaml", *(f"--set={s}" for s in own)] for name, own in settings.items()}


class Rivals:
    """Test AUC of other models on a run's own rows. Neither gets the history, and only the trees get the streak."""

    def __init__(self, processed: Path) -> None:
        schema = Dataset(str(processed / "train"), engine="parquet", cpu=True).schema
        label = schema.select_by_tag(Tags.TARGET).first.name
        self._features = [column for column in schema if column.name != label and not column.name.endswith("_history")]
        self._rows = [pd.concat(map(pd.read_parquet, sorted((processed / s).glob("*.parquet")))) for s in SPLITS]
        self._labels = [rows[label].to_numpy() for rows in self._rows]

    def logistic_regression(self) -> float:
        """Validation picks the penalty."""
        columns = [column for column in self._features if not column.name.endswith("_streak")]
        train, valid, test = (scipy.sparse.hstack([_matrix(r, c) for c in columns]).tocsr() for r in self._rows)
        models = [LogisticRegression(C=c, max_iter=500).fit(train, self._labels[0]) for c in (0.03, 0.1, 0.3, 1)]
        best = max(models, key=lambda model: roc_auc_score(self._labels[1], model.decision_function(valid)))
        return roc_auc_score(self._labels[2], best.decision_function(test))

    def boosted_trees(self) -> float:
        """On target and count encodings. Validation picks the depth, the size of a leaf and the number of trees."""
        train, valid, test = self._encoded()
        tried = []
        for depth, leaf in itertools.product((3, 5, 7), (20, 100)):
            model = HistGradientBoostingClassifier(
                learning_rate=0.04, max_iter=300, max_depth=depth, min_samples_leaf=leaf, max_features=0.3
            )
            model.set_params(l2_regularization=10, early_stopping=False, random_state=0).fit(train, self._labels[0])
            stages = zip(model.staged_decision_function(valid), model.staged_decision_function(test), strict=True)
            for on_valid, on_test in itertools.islice(stages, 24, None, 25):
                tried.append((roc_auc_score(self._labels[1], on_valid), on_test))
        return roc_auc_score(self._labels[2], max(tried, key=lambda pair: pair[0])[1])

    def _encoded(self) -> list[np.ndarray]:
        ids = [column.name for column in self._features if column.int_domain and not column.is_list]
        train, encoder = self._rows[0], TargetEncoder(smooth=10.0, cv=10, random_state=0)
        means = [encoder.fit_transform(train[ids], self._labels[0])]  # out of fold
        means += [encoder.transform(rows[ids]) for rows in self._rows[1:]]
        encoded = []
        for rows, own_means in zip(self._rows, means, strict=True):
            # A training row must not count itself, or its counts would differ from a later row's.
            counts = [rows[name].map(train[name].value_counts()).fillna(0) - (rows is train) for name in ids]
            others = [_matrix(rows, column).toarray() for column in self._features if column.name not in ids]
            encoded.append(np.column_stack([own_means, *counts, *others]))
        return encoded


def ranking(job: list[object], folder: Path, seeds: int) -> str:
    """One line of test figures: the mean and range over the seeds."""
    found: list[dict[str, float]] = []
    for seed in range(seeds):
        run = folder / f"seed-{seed}"
        measure(TIERCEL, "run", *job, "--run-dir", run, "--set", f"seed={seed}")
        result, rivals = _result(run), Rivals(run / "processed")
        found.append(
            {
                **{name: result[name] for name in ("auc", "log_loss", "calibration_error")},
                "the network's auc": result["network"]["auc"],
                "the report's logistic regression": result["baselines"]["logistic_regression"]["auc"],
                "scikit-learn's logistic regression": rivals.logistic_regression(),
                "boosted trees": rivals.boosted_trees(),
            }
        )
    return ", ".join(f"{name} {spread([figures[name] for figures in found])}" for name in found[0])


def by_ranks(job: list[object], run: Path) -> Iterator[str]:
    """Test AUC on 1 to 4 Horovod ranks."""
    measure(TIERCEL, "preprocess", *job, "--run-dir", run)
    for ranks in range(1, 5):
        measure(TIERCEL.with_name("horovodrun"), "--gloo", "-np", ranks, TIERCEL, "train", *job, "--run-dir", run)
        yield f"{ranks}: {_result(run)['auc']:.4f}"


def _result(run: Path) -> dict[str, Any]:
    return json.loads((run / "metrics.json").read_text())["ranking"]["test"]


def _matrix(rows: pd.DataFrame, column: Any) -> scipy.sparse.coo_matrix:
    """[rows, width]: codes as one-hot, and numbers as they are."""
    values = np.array(rows[column.name].tolist()).reshape(len(rows), -1)
    if not column.int_domain:
        return scipy.sparse.coo_matrix(values)
    entries = (values > 0).ravel(), (np.arange(len(rows)).repeat(values.shape[1]), values.ravel())
    return scipy.sparse.coo_matrix(entries, (len(rows), column.int_domain.max + 1), float)


def spread(values: list[float]) -> str:
    """The mean, and the range."""
    return f"{np.mean(values):.4f} ({min(values):.4f} to {max(values):.4f})"
