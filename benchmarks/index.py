"""The FAISS index beside exact search, on one core, for users whom building the index never met."""

import argparse
import time

import numpy as np
from threadpoolctl import threadpool_limits

from embeddings import draw_vectors
from tiercel.search.exact import ExactSearch
from tiercel.search.faiss_index import MEASURED_K, MEASURED_USERS, IndexSearch, build_index

SINGLE_QUERIES = 100


def measure(search: ExactSearch | IndexSearch, users: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The lists without seen items, and CPU milliseconds a user: in one batch, and one at a time."""
    rows = np.arange(len(seen)).repeat(seen.shape[1])
    with threadpool_limits(1):
        started = time.process_time()
        lists = search.search(users, MEASURED_K, (rows, seen.ravel()))[0]
        batched = time.process_time()
        for user in range(SINGLE_QUERIES):
            search.search(users[user : user + 1], MEASURED_K, (rows[: seen.shape[1]], seen[user]))
        return lists, (batched - started) * 1e3 / len(users), (time.process_time() - batched) * 1e3 / SINGLE_QUERIES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    args = parser.parse_args()
    used = 2 * MEASURED_USERS
    users, items, seen = draw_vectors(2 * used, args.items)
    started = time.process_time()
    content, record = build_index(items, users[:used], seed=0)
    building = time.process_time() - started
    print(f"{args.items:,} items: {len(content) / 2**20:.0f} MiB, built in {building:.0f} CPU s")
    print(f"recorded at export: {record}")
    exact = ExactSearch(items)
    truth, *slow = measure(exact, users[used:], seen[used:])
    found, *fast = measure(IndexSearch.load(content, record, exact), users[used:], seen[used:])
    print(f"recall@{MEASURED_K} {(found[:, :, None] == truth[:, None, :]).any(axis=1).mean():.3f}")
    for mode, before, after in zip(("in a batch", "one at a time"), slow, fast, strict=True):
        print(f"{mode:14} exact {before:.2f} ms   index {after:.3f} ms   {before / after:.1f} times as fast")
    print(f"building it takes as long as exact search for {1e3 * building / slow[0]:,.0f} users in a batch")


if __name__ == "__main__":
    main()
