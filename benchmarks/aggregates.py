"""What a ranker gains from the aggregates that it gets unasked, on real logs that are split by time.

Online Retail has only purchases. So each becomes an offer that was taken, beside one that was not: the item of another
purchase, from any time.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from measuring import TIERCEL, measure

JOB = """version: 1
events: {path: events.parquet, time: time, label: liked}
users: {id: user}
items: {id: item}
split: {by: time}
ranking: {model: dlrm}
"""


def movielens(data: Path) -> pd.DataFrame:
    rows = pd.read_csv(data / "ml-latest-small/ratings.csv")
    return pd.DataFrame({"user": rows.userId, "item": rows.movieId, "time": rows.timestamp, "liked": rows.rating >= 4})


def online_retail(data: Path) -> pd.DataFrame:
    rows = pd.read_csv(
        data / "online-retail/online_retail.csv.gz", dtype={"CustomerID": str}, parse_dates=["InvoiceDate"]
    )
    rows = rows[rows.CustomerID.notna() & (rows.Quantity > 0)]
    taken = pd.DataFrame({"user": rows.CustomerID, "item": rows.StockCode, "time": rows.InvoiceDate, "liked": True})
    others = taken.assign(item=np.random.default_rng(0).permutation(taken.item.to_numpy()), liked=False)
    return pd.concat([taken, others]).drop_duplicates(["user", "item", "time"]).sample(frac=1, random_state=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the data sets")
    data = parser.parse_args().data
    for read in (movielens, online_retail):
        with tempfile.TemporaryDirectory(prefix="tiercel-bench-") as scratch:
            read(data).to_parquet((folder := Path(scratch)) / "events.parquet", index=False)
            (folder / "job.yaml").write_text(JOB)
            for keys in (["--set=events.aggregates=false"], []):
                measure(TIERCEL, "run", "job.yaml", *keys, cwd=folder)
                ranking = json.loads((folder / "runs/job/metrics.json").read_text())["ranking"]
                kept, test = ranking.get("automatic_aggregates", {}).get("kept", "off"), ranking["test"]
                print(f"{read.__name__}, kept: {kept}: AUC {test['auc']:.4f}, GAUC {test['gauc']:.4f}", flush=True)


if __name__ == "__main__":
    main()
