"""Run by the light install: it lacks the heavy packages, and answers as a full one does. See light-server.sh."""

import json
import math
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

HEAVY = "merlin", "nvtabular", "dask", "distributed", "numba", "tensorflow", "torch"
REQUESTS = [
    ("/recommend", {"user_id": "user-0001", "k": 5}),
    ("/recommend", {"user_id": "visitor", "recent_items": ["item-0007"], "k": 5}),
    ("/score", {"rows": [{"user_id": "user-0001", "item_id": "item-0007"}]}),
    ("/similar", {"item_id": "item-0007", "k": 5}),
]


@contextmanager
def serving(python: str, bundle: str) -> Iterator[str]:
    command = [python, "-m", "tiercel", "serve", bundle, "--port=0", "--preload"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr:
                if address := re.search(r"http://127\.0\.0\.1:\d+", line):
                    yield address[0]
                    return
                print(line, end="")
            sys.exit("The server ended before it listened.")
        finally:
            server.terminate()


def ask(address: str, route: str, body: dict) -> dict:
    request = urllib.request.Request(address + route, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as answer:
        return json.load(answer) | {"request_id": None}


def agree(first: object, second: object) -> bool:
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(agree(first[key], second[key]) for key in first)
    if isinstance(first, list):
        return len(first) == len(second) and all(map(agree, first, second))
    return math.isclose(first, second, rel_tol=1e-4, abs_tol=1e-5) if isinstance(first, float) else first == second


def main(full_python: str, bundle: str) -> None:
    assert not list(filter(find_spec, HEAVY)), "The light install has a heavy package."
    with serving(full_python, bundle) as address:
        expected = [ask(address, *request) for request in REQUESTS]
    seconds = []
    for _ in range(3):
        started = time.monotonic()
        with serving(sys.executable, bundle) as address:
            ask(address, *REQUESTS[0])
            seconds.append(time.monotonic() - started)
            answers = [ask(address, *request) for request in REQUESTS]
        assert agree(answers, expected), (answers, expected)
    with tempfile.TemporaryDirectory() as folder:
        tiercel = [sys.executable, "-m", "tiercel"]
        subprocess.run([*tiercel, "recommend", bundle, "--output", Path(folder, "lists.csv")], check=True)
        subprocess.run([*tiercel, "demo", folder], check=True, capture_output=True)
        refused = subprocess.run([*tiercel, "run", Path(folder, "sample.yaml")], capture_output=True, text=True)
        assert refused.returncode == 2 and "only answers from bundles" in refused.stderr, refused.stderr
    print(f"From start to first answer: {statistics.median(seconds):.2f} s, the median of {len(seconds)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
