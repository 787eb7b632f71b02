"""Default settings on public data. DATA holds a folder for each set.

They are amazon-beauty, ml-latest-small, movietweetings, online-retail and criteo-10k.

retrieval   NDCG@10 on a hidden future, for each seed
no-times    the same on two of the sets without their times
rivals      popularity, recent popularity, and EASE or the user's own favourites
ranking     test AUC and calibration, for each seed, beside logistic regression and tuned boosted trees
ranks       test AUC on criteo-10k with 1 to 4 Horovod ranks
"""

import argparse
from pathlib import Path

import pandas as pd

import holdouts
from measuring import TIERCEL, measure
from ranking_quality import by_ranks, ranking, ranking_jobs, spread

PARTS = ("retrieval", "no-times", "rivals", "ranking", "ranks")
READERS = {
    "amazon-beauty": holdouts.amazon_beauty,
    "ml-latest-small": holdouts.movielens,
    "movietweetings": holdouts.movietweetings,
    "online-retail": holdouts.online_retail,
    "online-retail-again": holdouts.online_retail_again,
}


def retrieval(holdout: holdouts.Holdout, folder: Path, seeds: int, framework: str) -> str:
    job, scores, seconds = holdout.write(folder), [], []
    for seed in range(seeds):
        run, keys = folder / f"{framework}-{seed}", (f"--set=seed={seed}", f"--set=training.framework={framework}")
        seconds.append(measure(TIERCEL, "run", job, "--run-dir", run, *keys).seconds)
        measure(TIERCEL, "recommend", run / "bundle", "--output", run / "lists.csv")
        scores.append(holdout.ndcg(pd.read_csv(run / "lists.csv", dtype=dict.fromkeys(holdouts.PAIR, str))))
    return f"NDCG@10 {spread(scores)}, at most {max(seconds):.0f} s a run"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--framework", choices=["tensorflow", "torch"], default="tensorflow", help="for retrieval")
    parser.add_argument("--folder", type=Path, default=Path("runs/quality"), help="where the runs go")
    arguments = parser.parse_args()
    data, folder, parts = arguments.data.resolve(), arguments.folder, arguments.parts

    timed = {name: read(data / name.removesuffix("-again")) for name, read in READERS.items()}
    untimed = {f"{name}-no-times": timed[name].without_times() for name in ("ml-latest-small", "online-retail")}
    for name, holdout in (timed | untimed).items():
        if ("retrieval" if name in timed else "no-times") in parts:
            print(f"{name}: {retrieval(holdout, folder / name, arguments.seeds, arguments.framework)}", flush=True)
        if "rivals" in parts:
            print(f"{name}:", ", ".join(f"{rival} {ndcg:.4f}" for rival, ndcg in holdout.rivals().items()), flush=True)
    jobs = ranking_jobs(data)
    for name, job in jobs.items() if "ranking" in parts else ():
        print(f"{name}: {ranking(job, folder / name, arguments.seeds)}", flush=True)
    if "ranks" in parts:
        print("criteo auc by ranks:", ", ".join(by_ranks(jobs["criteo"], folder / "ranks")))


if __name__ == "__main__":
    main()
