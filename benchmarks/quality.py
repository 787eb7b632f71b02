"""Default settings on public data. DATA holds ml-latest-small, movietweetings, online-retail and criteo-10k.

retrieval   NDCG@10 on a hidden future, for each seed
no-times    the same on two of the sets without their times
rivals      popularity, recent popularity and EASE on all five
ranking     test AUC and calibration, for each seed, beside logistic regression on the same split
ranks       test AUC on criteo-10k with 1 to 4 Horovod ranks
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from merlin.io import Dataset
from merlin.schema import Tags
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import holdouts
from measuring import TIERCEL, measure

PARTS = ("retrieval", "no-times", "rivals", "ranking", "ranks")
WORKFLOWS = Path(__file__).resolve().parents[1] / "workflows"
READERS = {
    "ml-latest-small": holdouts.movielens,
    "movietweetings": holdouts.movietweetings,
    "online-retail": holdouts.online_retail,
}


def spread(values: list[float]) -> str:
    return f"{np.mean(values):.4f} ({min(values):.4f} to {max(values):.4f})"


def retrieval(holdout: holdouts.Holdout, folder: Path, seeds: int) -> str:
    job, scores, seconds = holdout.write(folder), [], []
    for seed in range(seeds):
        run = folder / f"seed-{seed}"
        seconds.append(measure(TIERCEL, "run", job, "--run-dir", run, "--set", f"seed={seed}").seconds)
        measure(TIERCEL, "recommend", run / "bundle", "--output", run / "lists.csv")
        scores.append(holdout.ndcg(pd.read_csv(run / "lists.csv", dtype=dict.fromkeys(holdouts.PAIR, str))))
    return f"NDCG@10 {spread(scores)}, at most {max(seconds):.0f} s a run"


def ranking_jobs(data: Path) -> dict[str, list[object]]:
    movies = data / "ml-latest-small"
    settings = {
        "movielens": [f"events.path={movies}/ratings.csv", f"items.path={movies}/movies.csv", "split.by=random"],
        "criteo": [f"events.path={data}/criteo-10k/train_10k.tsv", "events.categorical=[C1..C26]"],
    }
    settings["movielens"].append("retrieval=null")
    return {name: [WORKFLOWS / f"{name}.yaml", *(f"--set={s}" for s in own)] for name, own in settings.items()}


def ranker_result(run: Path) -> dict[str, Any]:
    return json.loads((run / "metrics.json").read_text())["ranking"]["test"]


def logistic_regression(processed: Path) -> float:
    """On the job's own features, without the history and the streak. Validation picks the penalty."""
    schema = Dataset(str(processed / "train"), engine="parquet", cpu=True).schema
    label = schema.select_by_tag(Tags.TARGET).first.name
    features = [c for c in schema if c.name != label and not c.name.endswith(("_history", "_streak"))]

    def design(split: str) -> tuple[scipy.sparse.csr_matrix, pd.Series]:
        rows, pieces = pd.concat(map(pd.read_parquet, sorted((processed / split).glob("*.parquet")))), []
        for column in features:
            values = np.array(rows[column.name].tolist()).reshape(len(rows), -1)
            if column.int_domain:
                entries = (values > 0).ravel(), (np.arange(len(rows)).repeat(values.shape[1]), values.ravel())
                values = scipy.sparse.coo_matrix(entries, (len(rows), column.int_domain.max + 1), float)
            pieces.append(values)
        return scipy.sparse.hstack(pieces).tocsr(), rows[label]

    def auc(model: LogisticRegression, matrix: scipy.sparse.csr_matrix, labels: pd.Series) -> float:
        return roc_auc_score(labels, model.decision_function(matrix))

    train, valid, test = map(design, ("train", "valid", "test"))
    models = [LogisticRegression(C=strength, max_iter=500).fit(*train) for strength in (0.03, 0.1, 0.3, 1)]
    return auc(max(models, key=lambda model: auc(model, *valid)), *test)


def ranking(job: list[object], folder: Path, seeds: int) -> str:
    results, linear = [], []
    for seed in range(seeds):
        run = folder / f"seed-{seed}"
        measure(TIERCEL, "run", *job, "--run-dir", run, "--set", f"seed={seed}")
        results.append(ranker_result(run))
        linear.append(logistic_regression(run / "processed"))
    figures = [f"{name} {spread([r[name] for r in results])}" for name in ("auc", "log_loss", "calibration_error")]
    return f"{', '.join(figures)}; logistic regression auc {spread(linear)}"


def by_ranks(job: list[object], run: Path) -> Iterator[str]:
    measure(TIERCEL, "preprocess", *job, "--run-dir", run)
    for ranks in range(1, 5):
        measure(TIERCEL.with_name("horovodrun"), "--gloo", "-np", ranks, TIERCEL, "train", *job, "--run-dir", run)
        yield f"{ranks}: {ranker_result(run)['auc']:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path("runs/quality"), help="where the runs go")
    arguments = parser.parse_args()
    data, folder, parts = arguments.data.resolve(), arguments.folder, arguments.parts

    timed = {name: read(data / name) for name, read in READERS.items()}
    untimed = {f"{name}-no-times": timed[name].without_times() for name in ("ml-latest-small", "online-retail")}
    for name, holdout in (timed | untimed).items():
        if ("retrieval" if name in timed else "no-times") in parts:
            print(f"{name}: {retrieval(holdout, folder / name, arguments.seeds)}", flush=True)
        if "rivals" in parts:
            print(f"{name}:", ", ".join(f"{rival} {ndcg:.4f}" for rival, ndcg in holdout.rivals().items()), flush=True)
    jobs = ranking_jobs(data)
    for name, job in jobs.items() if "ranking" in parts else ():
        print(f"{name}: {ranking(job, folder / name, arguments.seeds)}", flush=True)
    if "ranks" in parts:
        print("criteo auc by ranks:", ", ".join(by_ranks(jobs["criteo"], folder / "ranks")))


if __name__ == "__main__":
    main()
