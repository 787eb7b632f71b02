"""A shop's work. DATA holds ml-latest-small and online-retail.

baskets    `together` on Online Retail's last invoices, beside counts of co-occurrence
audience   `tiercel audience` for Online Retail's 200 best sellers, beside counts of past purchases
text       NDCG@10 among items with no events: without text, with its words, and with a sentence encoder
update     how much of the gain of retraining `tiercel update` recovers, after one week and after four
requests   the time of requests to a trained bundle of 50,000 synthetic items; it needs no DATA
"""

import argparse
import json
import time
import timeit
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
import yaml

import holdouts
from measuring import TIERCEL, measure
from serve import ask, post, serving
from tiercel import Recommender
from tiercel.bundle.contents import Bundle
from tiercel.recommend.scoring import encode_rows
from tiercel.sample.demo_files import write_sample

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
LOG: dict[str, Any] = {"events": {"time": "time"}, "users": {"id": "user_id"}, "items": {"id": "item_id"}}
TEXT_KEYS: dict[str, dict[str, Any]] = {
    "no text": {},
    "words": {"text": "text"},
    "encoder": {"text": {"text": {"encoder": ENCODER}}},
}
WEEK = 7 * 86_400
DISCOUNTS = 1 / np.log2(np.arange(holdouts.K) + 2)
# The transformer would take most of each run's time, and has no part in what is compared.
NO_TRANSFORMER = {"sequence": False}


def train(folder: Path, job: dict[str, Any], **tables: pd.DataFrame) -> tuple[Path, float]:
    """The bundle, and the seconds that it took."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.to_parquet(folder / f"{name}.parquet", index=False)
        job = job | {name: {"path": f"{name}.parquet", **job.get(name, {})}}
    (folder / "job.yaml").write_text(yaml.safe_dump({"version": 1, **job}))
    return folder / "run/bundle", measure(TIERCEL, "run", folder / "job.yaml", "--run-dir", folder / "run").seconds


def ndcg(found: list[str], wanted: set[str]) -> float:
    return (
        sum(worth for worth, item in zip(DISCOUNTS, found, strict=False) if item in wanted)
        / DISCOUNTS[: len(wanted)].sum()
    )


def baskets(data: Path, folder: Path) -> Iterator[str]:
    """The last tenth of the invoices is hidden. A random half of each is given, and the rest has to be found."""
    sales = holdouts.retail_sales(data / "online-retail", known_customers=False)[["invoice", "item_id", "time"]]
    is_late = sales.groupby("invoice")["time"].transform("min") > sales.groupby("invoice")["time"].min().quantile(0.9)
    past, rng = sales[~is_late], np.random.default_rng(0)
    job = {"events": {"time": "time", "session": "invoice"}, "items": {"id": "item_id"}}
    model = Recommender.load(train(folder, job | {"retrieval": {"signals": NO_TRANSFORMER}}, events=past)[0])
    (rows, _), (columns, items) = pd.factorize(past["invoice"]), pd.factorize(past["item_id"])
    met = scipy.sparse.coo_matrix((np.ones(len(rows)), (rows, columns))).tocsr().sign()
    counts, results = (met.T @ met).toarray(), []
    for basket in sales[is_late].groupby("invoice")["item_id"].unique():
        given, hidden = np.array_split(rng.permutation(basket), 2)
        known = items.get_indexer(given)
        if len(hidden) and (known := known[known >= 0]).size:
            scores = counts[known].sum(axis=0)
            scores[known] = -1
            lists = list(model.together(list(items[known]))["item_id"]), list(items[np.argsort(-scores)[: holdouts.K]])
            results.append([ndcg(found, set(hidden)) for found in lists])
    ours, theirs = np.mean(results, axis=0)
    yield f"{len(results):,} baskets: NDCG@10 {ours:.4f}; counts {theirs:.4f}, so {ours / theirs - 1:+.0%}"


def audience(data: Path, folder: Path) -> Iterator[str]:
    """The last tenth of the sales is hidden. Of 200 users mailed about an item, how many then bought it?"""
    holdout = holdouts.online_retail(data / "online-retail")
    past, future = (own.groupby("item_id")["user_id"].agg(Counter) for own in (holdout.past, holdout.future))
    items, best = holdout.past["item_id"][-20_000:].value_counts().index[:200], holdout.past["user_id"].value_counts()
    job = LOG | {"retrieval": {"include_seen": True, "signals": NO_TRANSFORMER}}
    bundle = train(folder, job, events=holdout.past)[0]
    for option in ("--exclude-seen", "--include-seen"):
        measure(TIERCEL, "audience", bundle, *items, "--k=200", option, "--output", folder / "users.parquet")
        ours, hits = pd.read_parquet(folder / "users.parquet").groupby("item_id")["user_id"].agg(list), []
        for item in items:
            buyers = sorted(best.index[best.index.isin(past[item])], key=past[item].get, reverse=True)
            by_count = [*buyers * (option == "--include-seen"), *best.index[~best.index.isin(buyers)][:200]][:200]
            hits.append([len(future.get(item, {}).keys() & set(users)) / 200 for users in (ours[item], by_count)])
        yield "{}: {:.2%} bought, and by past purchases {:.2%}".format(option, *np.mean(hits, axis=0))


def text(data: Path, folder: Path) -> Iterator[str]:
    """A random tenth of the items lose all their events. Each user's list is drawn from those items alone."""
    movies = pd.read_csv(data / "ml-latest-small/movies.csv", dtype=str, names=["item_id", "text", "_"], header=0)
    sales = holdouts.retail_sales(data / "online-retail")
    sets = {
        "MovieLens titles": (holdouts.movielens(data / "ml-latest-small").past, movies[["item_id", "text"]]),
        "Online Retail descriptions": (sales, sales.groupby("item_id", as_index=False)["text"].last()),
    }
    signals = dict.fromkeys(["sequence", "next_item", "item_to_item"], False)  # Only the towers can score such items.
    for name, (events, items) in sets.items():
        items = items.sample(frac=1, random_state=0)  # Without text, their order alone decides.
        new = items["item_id"][: len(items) // 10]
        is_new = events["item_id"].isin(new)
        past = events[~is_new][[*holdouts.PAIR, "time"]]
        truth = events[is_new & events["user_id"].isin(past["user_id"])].groupby("user_id")["item_id"].agg(set)
        for kind, keys in TEXT_KEYS.items():
            job = LOG | {"items": {"id": "item_id", **keys}}
            job |= {"split": {"by": "user_time", "test": 0}, "retrieval": {"signals": signals}}
            model = Recommender.load(train(folder / name / kind, job, events=past, items=items)[0])
            lists = model.recommend(truth.index, allow=new).groupby("user_id")["item_id"].agg(list)
            yield f"{name}, {kind}: NDCG@10 {np.mean([ndcg(lists[user], truth[user]) for user in truth.index]):.4f}"


def update(data: Path, folder: Path) -> Iterator[str]:
    """A model is trained up to six weeks before the end. Some weeks on, it is judged on the next two."""
    events = holdouts.retail_sales(data / "online-retail")[[*holdouts.PAIR, "time"]]
    job = LOG | {"retrieval": {"signals": NO_TRANSFORMER}, "refit": True}
    start = events["time"].max() - 6 * WEEK
    stale, _ = train(folder / "stale", job, events=events[events["time"] <= start])
    for weeks in (1, 4):
        now = start + weeks * WEEK
        past, future = events[events["time"] <= now], events[events["time"].between(now + 1, now + 2 * WEEK)]
        retrained, training = train(folder / f"retrained-{weeks}", job, events=past)
        past[past["time"] > start].to_parquet(folder / "new.parquet", index=False)
        updated = folder / f"updated-{weeks}"
        seconds = measure(TIERCEL, "update", stale, "--events", folder / "new.parquet", "--output", updated).seconds
        holdout, users = holdouts.Holdout(past, future, "time"), future["user_id"].unique()
        old, ours, new = (holdout.ndcg(Recommender.load(each).recommend(users)) for each in (stale, updated, retrained))
        yield (
            f"after {weeks} weeks: stale {old:.4f}, updated {ours:.4f}, retrained {new:.4f}, so "
            f"{(ours - old) / (new - old):.0%} of the gain, in {seconds:.0f} s against {training:.0f} s"
        )


def requests(_: Path, folder: Path) -> Iterator[str]:
    """One client on loopback. No list is a stored one, and none is reranked."""
    job = write_sample(folder / "sample", users=5_000, items=50_000, events=150_000).with_name("shop.yaml")
    keys = "ranking=null", "events.categorical=[]", "retrieval.epochs=2", "retrieval.sequence.epochs=2", "split.test=0"
    measure(TIERCEL, "run", job, "--run-dir", folder / "run", *(f"--set={key}" for key in keys))
    weights = json.loads((folder / "run/metrics.json").read_text())["retrieval"]["signals"]["weights"]
    yield f"the blend has {', '.join(weights or ['towers'])}"
    where, rng = [{"column": "price", "below": 40}, {"column": "brand", "none_of": ["Alder"]}], np.random.default_rng(0)
    bodies: dict[str, Callable[[], dict[str, Any]]] = {
        "21 items": lambda: {"k": 21},
        "where": lambda: {"where": where},
        "where and at_most": lambda: {"where": where, "at_most": {"brand": 2}},
        "recent_items": lambda: {"recent_items": [f"item-{num:04}" for num in rng.integers(1, 50_000, 5)]},
        "explain": lambda: {"explain": True},
    }
    with serving(folder / "run/bundle", "--preload") as connection:
        yield f"/health: median {np.median([ask(connection, None) for _ in range(300)]) * 1e3:.2f} ms"
        for name, body in bodies.items():
            seconds = []
            for user in rng.integers(1, 5_000, 300):
                request, started = {"user_id": f"user-{user:04}", **body()}, time.perf_counter()
                post(connection, "/recommend", request)
                seconds.append(time.perf_counter() - started)
            yield f"{name}: median {np.median(seconds) * 1e3:.1f} ms, p99 {np.percentile(seconds, 99) * 1e3:.1f} ms"


def lookups(_: Path, folder: Path) -> Iterator[str]:
    """The three aggregates and two dated tables of offers.yaml, for 100 candidates, beside a whole reranked request."""
    job = write_sample(folder / "sample").with_name("offers.yaml")
    measure(TIERCEL, "run", job, "--run-dir", folder / "run", "--set=retrieval={rerank: true, epochs: 2}")
    bundle, items = Bundle(folder / "run/bundle"), [f"item-{num:04}" for num in range(1, 101)]
    rows = encode_rows(bundle, pa.table({"user_id": ["user-0001"] * 100, "item_id": items}))
    state = bundle.point_in_time
    assert state is not None
    looking = timeit.repeat(lambda: state.encoded(rows, bundle.encoder), number=1, repeat=300)
    with serving(folder / "run/bundle", "--preload") as connection:
        body = {"user_id": "user-0001", "k": 21}
        asking = timeit.repeat(lambda: post(connection, "/recommend", body), number=1, repeat=300)
    yield f"looking up: {np.median(looking) * 1e3:.2f} ms; a reranked request: {np.median(asking) * 1e3:.2f} ms"


PARTS = {part.__name__: part for part in (baskets, audience, text, update, requests, lookups)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--folder", type=Path, default=Path("runs/shop-benchmarks"), help="where the runs go")
    arguments = parser.parse_args()
    for name in arguments.parts:
        for line in PARTS[name](arguments.data, arguments.folder / name):
            print(f"{name}: {line}", flush=True)


if __name__ == "__main__":
    main()
