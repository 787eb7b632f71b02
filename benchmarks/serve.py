"""`tiercel serve` on loopback: /recommend for known users beside /health."""

import argparse
import http.client
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from embeddings import write_synthetic_bundle
from tiercel.bundle.layout import READY_K

USERS = 20_000
WARM_UP = 200


@contextmanager
def serving(bundle: Path, *options: str) -> Iterator[http.client.HTTPConnection]:
    """A connection to a server of its own."""
    command = [sys.executable, "-m", "tiercel", "serve", str(bundle), "--port=0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = server.stderr.readline() if server.stderr else ""
            if not (port := re.search(r"http://.*:(\d+)$", line)):
                raise SystemExit(f"the server did not start: {line}")
            yield http.client.HTTPConnection("127.0.0.1", int(port[1]), timeout=30)
        finally:
            server.terminate()


def post(connection: http.client.HTTPConnection, route: str, body: dict | None) -> dict:
    """The answer. Without a body, the request is a GET."""
    connection.request("POST" if body else "GET", route, body and json.dumps(body).encode())
    response = connection.getresponse()
    answer = response.read()
    if response.status != 200:
        raise SystemExit(f"unexpected answer: {response.status} {answer!r}")
    return json.loads(answer)


def ask(connection: http.client.HTTPConnection, user: int | None, k: int = 10) -> float:
    """Seconds for one user's top k, or for /health."""
    body, started = None if user is None else {"user_id": f"user-{user}", "k": k}, time.perf_counter()
    answer = post(connection, "/recommend" if body else "/health", body)
    seconds = time.perf_counter() - started
    if body and answer["source"] != "personal":
        raise SystemExit(f"unexpected answer: {answer}")
    return seconds


def measure(port: int, requests: int, clients: int) -> None:
    """One client on one connection for the latencies, then several for the rate."""
    users = random.Random(0).sample(range(USERS), min(requests + WARM_UP, USERS))
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    times = {
        "/health": [ask(connection, None) for _ in users],
        "/recommend, top 10 (stored)": [ask(connection, user) for user in users],
        f"/recommend, top {READY_K + 1} (scanned)": [ask(connection, user, READY_K + 1) for user in users],
    }
    health = np.median(times["/health"][WARM_UP:]) * 1e3
    for name, seconds in times.items():
        median, p99 = np.percentile(seconds[WARM_UP:], (50, 99)) * 1e3
        print(f"{name:29} median {median:.2f} ms   p99 {p99:.2f} ms   {median / health:.2f} times /health")

    def client(number: int) -> None:
        own = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        for user in users[number::clients]:
            ask(own, user)

    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    print(
        f"{len(users) / (time.perf_counter() - started):,.0f} requests a second for the top 10 from {clients} clients"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=50_000)
    parser.add_argument("--requests", type=int, default=3_000)
    parser.add_argument("--clients", type=int, default=4)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bundle = write_synthetic_bundle(Path(folder), USERS, args.items)
        with serving(bundle) as connection:
            measure(connection.port, args.requests, args.clients)


if __name__ == "__main__":
    main()
