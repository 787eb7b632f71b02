"""Public data sets cut into a past to train on and a future that Tiercel never sees, with rivals to compare."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

PAIR = ["user_id", "item_id"]
K = 10


@dataclass(frozen=True)
class Holdout:
    past: pd.DataFrame
    future: pd.DataFrame
    split_by: str
    genres: pd.DataFrame | None = None
    include_seen: bool = False

    def write(self, folder: Path) -> Path:
        """A job that names the columns and sets nothing else."""
        folder.mkdir(parents=True, exist_ok=True)
        self.past.to_csv(folder / "events.csv", index=False)
        time, items = ", time: time" if "time" in self.past else "", ""
        if self.genres is not None:
            self.genres.to_csv(folder / "items.csv", index=False)
            items = ', path: items.csv, multi_hot: {genres: {separator: "|"}}'
        lines = [f"events: {{path: events.csv{time}}}", "users: {id: user_id}", f"items: {{id: item_id{items}}}"]
        lines += [f"split: {{by: {self.split_by}}}", f"retrieval: {{include_seen: {self.include_seen}}}"]
        (folder / "job.yaml").write_text("\n".join(["version: 1", *lines, ""]))
        return folder / "job.yaml"

    def ndcg(self, lists: pd.DataFrame) -> float:
        """Over known users who went on to choose an item that was new to them, or with `include_seen` any."""
        seen = self.past.groupby("user_id")["item_id"].agg(set)
        ranked = lists.sort_values("rank").groupby("user_id")["item_id"].agg(list)
        discounts, values = 1 / np.log2(np.arange(K) + 2), []
        for user, chosen in self.future.groupby("user_id")["item_id"].agg(set).items():
            if user in seen.index and (new := chosen if self.include_seen else chosen - seen[user]):
                gain = sum(worth for worth, item in zip(discounts, ranked[user], strict=False) if item in new)
                values.append(gain / discounts[: len(new)].sum())
        return float(np.mean(values))

    def rivals(self) -> dict[str, float]:
        """EASE gets the best of three penalties on the future itself, which flatters it."""
        (rows, users), (columns, items) = (pd.factorize(self.past[name]) for name in PAIR)
        met = scipy.sparse.coo_matrix((np.ones(len(rows), np.float32), (rows, columns))).tocsr().sign()
        asked = np.flatnonzero(users.isin(self.future["user_id"]))

        def judged(scores: np.ndarray) -> float:
            top = np.argsort(np.where(met[asked].toarray() * (not self.include_seen), np.inf, -scores), kind="stable")[
                :, :K
            ]
            lists = {"user_id": users[asked.repeat(K)], "item_id": items[top.ravel()], "rank": np.arange(top.size) % K}
            return self.ndcg(pd.DataFrame(lists))

        def ease(penalty: float) -> np.ndarray:
            precision = np.linalg.inv((met.T @ met + penalty * scipy.sparse.eye(len(items), dtype="f")).toarray())
            return met[asked] @ (np.eye(len(items), dtype="f") - precision / precision.diagonal())

        found = {"popularity": judged(np.bincount(columns))}
        if "time" in self.past:
            late = self.past["time"] >= self.past["time"].quantile(0.95)
            found["recent popularity"] = judged(np.bincount(columns, late))
        if self.include_seen:
            counts = scipy.sparse.coo_matrix((np.ones(len(rows)), (rows, columns))).tocsr()[asked].toarray()
            return found | {"own favourites": judged(counts + np.bincount(columns) / len(columns))}
        return found | {"EASE": max(judged(ease(penalty)) for penalty in (50, 200, 800))}

    def without_times(self) -> "Holdout":
        """The past alone, as distinct pairs, of which a random fifth is hidden."""
        pairs = self.past[PAIR].drop_duplicates()
        hidden = np.random.default_rng(0).random(len(pairs)) < 0.2
        return Holdout(pairs[~hidden], pairs[hidden], "random")


def movielens(data: Path) -> Holdout:
    """The last fifth of each user's ratings is hidden; ties in time are broken at random."""
    events, genres = _ratings(data / "ratings.csv", data / "movies.csv", header=0)
    events = events.iloc[np.random.RandomState(0).permutation(len(events))].sort_values("time", kind="stable")
    of_user = events.groupby("user_id")["time"]
    hidden = of_user.rank(method="first") > np.ceil(0.8 * of_user.transform("size"))
    return Holdout(events[~hidden], events[hidden], "user_time", genres)


def movietweetings(data: Path) -> Holdout:
    return _by_time(*_ratings(data / "ratings.dat", data / "movies.dat", sep="::", engine="python"))


def amazon_beauty(data: Path) -> Holdout:
    """Each user's last item is hidden. A line of the file is a user and their items, oldest first."""
    lines = [line.split() for line in (data / "Beauty.txt").read_text().splitlines()]
    rows = [(user, item, place) for user, *items in lines for place, item in enumerate(items)]
    events = pd.DataFrame(rows, columns=[*PAIR, "time"])
    attributes = json.loads((data / "Beauty_item2attributes.json").read_text())
    genres = pd.DataFrame(
        {"item_id": list(attributes), "genres": ["|".join(map(str, own)) for own in attributes.values()]}
    )
    hidden = ~events.duplicated("user_id", keep="last")
    return Holdout(events[~hidden], events[hidden], "user_time", genres)


def retail_sales(data: Path, known_customers: bool = True) -> pd.DataFrame:
    """Purchases, without returns."""
    sales = pd.read_csv(data / "online_retail.csv.gz", dtype=str).dropna(subset=["CustomerID"] * known_customers)
    names = {"CustomerID": "user_id", "StockCode": "item_id", "InvoiceNo": "invoice", "Description": "text"}
    sales = sales[sales["Quantity"].astype(int) > 0].rename(columns=names)
    return sales[list(names.values())].assign(time=pd.to_datetime(sales["InvoiceDate"]).astype("int64") // 10**9)


def online_retail(data: Path) -> Holdout:
    return _by_time(retail_sales(data)[[*PAIR, "time"]])


def online_retail_again(data: Path) -> Holdout:
    """Each customer's first day of shopping in the last tenth is hidden, with the items that they had bought before."""
    whole = online_retail(data)
    days = whole.future["time"] // 86_400
    firsts = whole.future[days == days.groupby(whole.future["user_id"]).transform("min")]
    return replace(whole, future=firsts, include_seen=True)


def _ratings(ratings: Path, movies: Path, **dialect: object) -> tuple[pd.DataFrame, pd.DataFrame]:
    events = pd.read_csv(ratings, names=[*PAIR, "rating", "time"], dtype=str, **dialect).astype({"time": int})
    titles = pd.read_csv(movies, names=["item_id", "title", "genres"], dtype=str, **dialect)
    return events[[*PAIR, "time"]], titles[["item_id", "genres"]]


def _by_time(events: pd.DataFrame, genres: pd.DataFrame | None = None) -> Holdout:
    """The last tenth of all events is hidden."""
    hidden = events["time"] > events["time"].quantile(0.9)
    return Holdout(events[~hidden], events[hidden], "time", genres)
