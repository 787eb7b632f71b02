"""Measure Tiercel's PyTorch path on one GPU, beside its baselines in the same run. Keep the machine otherwise idle.

preprocess  `clicks` on every core, beside hand-written SQL
small       DLRM of dimension 16 at batch 4,096, beside stock Merlin's and a plain one
large       DLRM of dimension 128 at batch 65,536 in bfloat16, beside the same
towers      the two-tower on `lists`, beside a plain one
quality     test AUC and NDCG, beside the CPU's with the same settings
search      the top 10 of a million items for 100,000 users

Training is `tiercel train` itself, reading Parquet. Its rate is that of the steps after the first ten.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from embeddings import draw_vectors
from measuring import CommandFailed, describe_machine, measure, script
from tiercel.hardware import visible_gpus
from workloads import GPU_SIZES, write_workload

PARTS = ("preprocess", "small", "large", "towers", "quality", "search")
TIERCEL = sys.executable, "-m", "tiercel"
CHECKED_USERS = 200

Row = tuple[str, str]


class Bench:
    """Each run is made once, when it is first needed."""

    def __init__(self, folder: Path, arguments: argparse.Namespace) -> None:
        self._folder, self._arguments = folder, arguments
        self._preprocessed, self._trained = cache(self._preprocess), cache(self._train)
        if set(arguments.parts) - {"search"}:
            with ProcessPoolExecutor() as pool:
                rows = arguments.clicks_rows, arguments.lists_rows
                list(pool.map(write_workload, ("clicks", "lists"), rows, (folder / "clicks", folder / "lists")))

    def preprocess(self) -> Iterator[Row]:
        """The whole process of each."""
        ours, sql = self._preprocessed("clicks"), measure(*script("sql_peer.py"), self._folder / "clicks").seconds
        yield "preprocess clicks", f"{ours:.1f} s; SQL {sql:.1f} s, so {ours / sql:.2f} times its time"

    def small(self) -> Iterator[Row]:
        """A step is bound by launches."""
        yield from self._against("small", "stock", "plain")

    def large(self) -> Iterator[Row]:
        """A step is bound by the GPU's memory and arithmetic."""
        yield from self._against("large", "stock", "plain")

    def towers(self) -> Iterator[Row]:
        """Stock Merlin has no two-tower in PyTorch."""
        yield from self._against("towers", "towers")

    def quality(self) -> Iterator[Row]:
        """The large model would take the CPU many minutes, so its bfloat16 is compared with the GPU's float32."""
        others = {"small": ("cpu",), "towers": ("cpu",), "large": ("gpu", "training.mixed_precision=false")}
        ours = {model: self._trained(model, "gpu") for model in others}
        with ThreadPoolExecutor() as pool:
            theirs = pool.map(lambda model: self._trained(model, *others[model]), others)
        for model, other in zip(others, theirs, strict=True):
            name, rival = "ndcg@10" if model == "towers" else "auc", "float32" if model == "large" else "CPU"
            yield f"{model}, test {name}", f"{ours[model]['test'][name]:.4f}; {rival} {other['test'][name]:.4f}"

    def search(self) -> Iterator[Row]:
        """From vectors in the host's memory to lists there, less each user's seen items, with the start of CUDA."""
        from tiercel.frameworks.torch.gpu.search import GpuSearch
        from tiercel.search.exact import ExactSearch

        users, items, seen = draw_vectors(self._arguments.users, self._arguments.items)
        barred = np.arange(len(users)).repeat(seen.shape[1]), seen.ravel()
        started = time.perf_counter()
        found = GpuSearch(items).search(users, 10, barred)[0]
        seconds = time.perf_counter() - started
        expected = ExactSearch(items).search(users[:CHECKED_USERS], 10, barred)[0]
        if not np.array_equal(found[:CHECKED_USERS], expected):
            raise CommandFailed("The GPU's lists differ from the CPU's.")
        yield f"top 10 of {len(items):,}", f"{seconds:.1f} s for {len(users):,} users; those checked equal the CPU's"

    def _against(self, model: str, *baselines: str) -> Iterator[Row]:
        ours, workload = self._trained(model, "gpu"), _workload_of(model)
        whole = f"{ours['seconds']:.0f} s to train, judge and export, after {self._preprocessed(workload):.0f} s"
        yield model, f"{ours['rows_per_second']:,.0f} rows/s; {whole} to preprocess"
        for name in baselines:
            processed, size = self._folder / workload / "run/processed", "large" if model == "large" else "small"
            rate = measure(*script("gpu_baselines.py"), name, processed, size).with_answer()["rows_per_second"]
            yield (
                f"{model}, {name.replace('towers', 'plain')}",
                f"{rate:,.0f} rows/s: {ours['rows_per_second'] / rate:.1f}x",
            )

    def _preprocess(self, workload: str) -> float:
        folder = self._folder / workload
        return measure(*TIERCEL, "preprocess", folder / "job.yaml", "--run-dir", folder / "run").seconds

    def _train(self, model: str, device: str, *overrides: str) -> dict[str, Any]:
        folder = self._folder / _workload_of(model)
        self._preprocessed(folder.name)
        run = Path(tempfile.mkdtemp(dir=folder))
        (run / "processed").symlink_to(folder / "run/processed")
        size = dict(GPU_SIZES.get(model, {}))
        keys = ["training.framework=torch", f"training.mixed_precision={size.pop('mixed_precision', False)}"]
        keys += [*(f"ranking.{key}={value}" for key, value in size.items()), *overrides]
        options = "--run-dir", run, "--device", device, *(f"--set={key}" for key in keys)
        seconds = measure(*TIERCEL, "train", folder / "job.yaml", *options).seconds
        metrics = json.loads((run / "metrics.json").read_text())
        for path, reason in metrics["fallbacks"].items():
            print(f"{model} ran without {path}. {reason}", file=sys.stderr, flush=True)
        return {**metrics["retrieval" if model == "towers" else "ranking"], "seconds": seconds}


def _workload_of(model: str) -> str:
    return "lists" if model == "towers" else "clicks"


def main() -> None:
    """Prints each figure as it comes."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    for name, default in {"clicks-rows": 10**7, "lists-rows": 2 * 10**6, "users": 10**5, "items": 10**6}.items():
        parser.add_argument(f"--{name}", type=int, default=default, metavar="N", help="default: %(default)s")
    arguments, started, failed = parser.parse_args(), time.monotonic(), False
    if not (gpus := visible_gpus()):
        sys.exit("This benchmark needs an NVIDIA GPU, and none is visible.")
    print(f"{gpus[0].name}, {describe_machine()}", flush=True)
    with tempfile.TemporaryDirectory(prefix="tiercel-bench-") as scratch:
        bench = Bench(Path(scratch), arguments)
        for part in arguments.parts:
            try:
                for name, summary in getattr(bench, part)():
                    print(f"{name:<24} {summary}", flush=True)
            except CommandFailed as error:  # The other parts are still worth their time.
                print(error, file=sys.stderr, flush=True)
                failed = True
    print(f"All of it took {time.monotonic() - started:.0f} s.")
    sys.exit(failed)


if __name__ == "__main__":
    main()
