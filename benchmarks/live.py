"""`tiercel serve --database` on loopback, for a bundle of the sample shop. Usage: live.py speed|soak BUNDLE

speed   events a second, the time of a list after an event, and what recording impressions costs
soak    writers that retry, under kill -9 and swaps: are all acknowledged events stored once, and is memory flat?

`shop.py DATA --parts requests` leaves a bundle of 50,000 items in runs/shop-benchmarks/requests/run.
"""

import argparse
import http.client
import itertools
import random
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

from serve import post, serving

Connection = http.client.HTTPConnection


class Traffic:
    """Events of a bundle's own users and items."""

    def __init__(self, bundle: Path) -> None:
        self.users, self._items = (
            list(pd.read_parquet(bundle / own / "ids.parquet")["_id"]) for own in ("users", "items")
        )
        self._numbers = itertools.count()

    def events(self, count: int, user: str | None = None) -> dict[str, Any]:
        def one() -> dict[str, Any]:
            ids = {"user_id": user or random.choice(self.users), "item_id": random.choice(self._items)}
            return {"event_id": f"e{next(self._numbers)}", **ids, "action": "view", "quantity": 1}

        return {"events": [one() for _ in range(count)]}


def median_ms(call: Callable[[Any], object], arguments: list[Any], before: Callable[[Any], object] = id) -> float:
    seconds = []
    for argument in arguments:
        before(argument)
        started = time.perf_counter()
        call(argument)
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds)) * 1e3


def lists_a_second(port: int, users: list[str], seconds: float = 4) -> float:
    """From four clients. No user is asked about often enough for an item to sink."""

    def client(own: list[str]) -> int:
        connection, end = Connection("127.0.0.1", port, timeout=30), time.perf_counter() + seconds
        asked = itertools.takewhile(lambda _: time.perf_counter() < end, own * 3)
        return len([post(connection, "/recommend", {"user_id": user}) for user in asked])

    started = time.perf_counter()
    with ThreadPoolExecutor(4) as pool:
        return sum(pool.map(client, [users[n::4] for n in range(4)])) / (time.perf_counter() - started)


def speed(bundle: Path, folder: Path, _: float) -> None:
    traffic, rates = Traffic(bundle), []
    for turn in range(3):
        for options in (["--preload"], [f"--database={folder}/{turn}.db"]):
            with serving(bundle, *options) as connection:
                rates.append(lists_a_second(connection.port, traffic.users))
    without, recorded = np.median(np.reshape(rates, (-1, 2)), axis=0)
    print(f"{without:,.0f} lists a second, and {recorded:,.0f} with impressions: {recorded / without - 1:+.0%}")
    with serving(bundle, f"--database={folder}/live.db") as connection:
        health = median_ms(lambda _: post(connection, "/health", None), traffic.users[:1000])

        def ask(user: str) -> None:
            post(connection, "/recommend", {"user_id": user})

        def send(user: str, wait: float = 0) -> None:
            post(connection, "/events", traffic.events(1, user))
            time.sleep(wait)

        times = {"at once": median_ms(ask, traffic.users[:200], send)}
        times["a second later"] = median_ms(ask, traffic.users[200:230], lambda user: send(user, 1))
        times["and again"] = median_ms(ask, traffic.users[200:230])
        for name, own in times.items():
            print(f"A list after an event, {name}: {own:.2f} ms, {own / health:.1f} times /health's {health:.2f} ms")
        rested = median_ms(
            lambda _: post(connection, "/health", None), traffic.users[230:260], lambda own: send(own, 1)
        )
        print(f"/health, likewise a second after an event: {rested:.2f} ms")
        for size in (100, 1_000):
            batches, started = [traffic.events(size) for _ in range(40_000 // size)], time.perf_counter()
            stored = sum(post(connection, "/events", batch)["stored"] for batch in batches)
            print(f"Batches of {size:,}: {stored / (time.perf_counter() - started):,.0f} events a second")


def soak(bundle: Path, folder: Path, minutes: float) -> None:
    traffic, stop, acknowledged, failed_lists = Traffic(bundle), threading.Event(), set[str](), [0]
    for name in "ab":
        shutil.copytree(bundle, folder / name)
    (folder / "live").symlink_to("a")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def start() -> psutil.Popen:
        options = f"--port={port}", f"--database={folder}/live.db", "--explore=0.05"
        server = psutil.Popen(
            [sys.executable, "-m", "tiercel", "serve", folder / "live", *options], stderr=subprocess.PIPE, text=True
        )
        if not re.search("http://", line := server.stderr.readline()):
            raise SystemExit(f"the server did not start: {line}")
        return server

    def client() -> None:
        batch = traffic.events(20)
        while not stop.wait(0.1):
            with closing(Connection("127.0.0.1", port, timeout=60)) as connection:
                try:
                    post(connection, "/events", batch)
                    acknowledged.update(event["event_id"] for event in batch["events"])
                    batch = batch if random.random() < 0.1 else traffic.events(20)  # as if the answer were lost
                    post(connection, "/recommend", {"user_id": batch["events"][0]["user_id"]})
                except (OSError, http.client.HTTPException):
                    pass
                except SystemExit:
                    failed_lists[0] += 1

    server, end, kills, swaps, memory = start(), time.monotonic() + 60 * minutes, 0, 0, []
    with ThreadPoolExecutor() as pool:
        running = pool.submit(client)
        while time.monotonic() < end:
            time.sleep(random.uniform(20, 40))
            memory.append(server.memory_info().rss // 2**20)
            # The second half has swaps alone, so that a leak has time to show.
            if end - time.monotonic() > 30 * minutes and random.random() < 0.5:
                server.kill()
                server.wait()
                server, kills = start(), kills + 1
            else:
                swaps += 1
                (folder / "next").symlink_to("ab"[swaps % 2])
                (folder / "next").replace(folder / "live")
        stop.set()
        running.result()
    server.terminate()
    warnings = [line for line in server.stderr if "Now serving" not in line]
    with closing(sqlite3.connect(folder / "live.db")) as database:
        stored = [own for (own,) in database.execute("SELECT event_id FROM events")]
    print(f"{kills} kills and {swaps} swaps; {len(acknowledged):,} events acknowledged and {len(stored):,} stored")
    print(
        f"Lost: {len(acknowledged - set(stored))}. Stored twice: {len(stored) - len(set(stored))}."
        f" Refused: {failed_lists[0]}"
    )
    print(f"MiB before each kill or swap: {memory}", *warnings, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["speed", "soak"])
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--minutes", type=float, default=30)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="tiercel-bench-") as folder:
        (speed if options.part == "speed" else soak)(options.bundle.resolve(), Path(folder), options.minutes)


if __name__ == "__main__":
    main()
