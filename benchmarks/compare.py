"""Measure Tiercel beside stock Merlin, on the same data in one run. Keep the machine otherwise idle.

preprocess  whole process, against stock's better setting; on `clicks` also against hand-written SQL
load        one shuffled pass through the loader alone
train       one epoch, after warm-up; then the test AUC (clicks) or whole-catalogue recall@10 (lists)
horovod     DLRM on two ranks with a core each, against one process on one core
torchrun    the same in PyTorch
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from contest import LAUNCHERS, STOCK_WORKERS, TASKS, Contest, Result
from measuring import CommandFailed, describe_machine

RANK_PARTS = {"horovod": "tensorflow", "torchrun": "torch"}
PARTS = ("preprocess", "load", "train", *RANK_PARTS)
RANK_PAIRS = 3  # An epoch takes seconds, over which a virtual machine's speed can change by half.

Row = tuple[str, str, Result]  # name, summary, details


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--workloads", nargs="+", choices=TASKS, default=list(TASKS))
    add("--clicks-rows", type=int, default=5_000_000, metavar="N", help="default: %(default)s")
    add("--lists-rows", type=int, default=1_000_000, metavar="N", help="default: %(default)s")
    add("--horovod-rows", type=int, default=1_000_000, metavar="N", help="of `clicks`; default: %(default)s")
    add(
        "--stock",
        choices=["auto", "both", *STOCK_WORKERS, "none"],
        default="auto",
        help="stock preprocesses in one process or on two Dask workers: `auto` picks by small trials, `both` runs "
        "both at full size, and `none` measures Tiercel alone",
    )
    add("--stock-learning-rate", type=float, default=0.01, metavar="RATE", help="of Adagrad; default: %(default)s")
    add("--output", type=Path, default=Path("runs/bench.json"), help="default: %(default)s")
    return parser.parse_args()


def versus(name: str, ours: Result, rival: str, theirs: Result | None) -> Row:
    def speed(result: Result) -> float:
        return result.get("rows_per_second") or 1 / result["seconds"]

    def describe(result: Result) -> str:
        figure = f"{speed(result):,.0f} rows/s" if "rows_per_second" in result else f"{result['seconds']:.1f} s"
        return f"{figure}, {result['peak_mib']:,.0f} MiB"

    if theirs is None:
        return name, f"Tiercel {describe(ours)}", {"tiercel": ours}
    ratio, setting = speed(ours) / speed(theirs), f" ({theirs['setting']})" if "setting" in theirs else ""
    summary = f"{ratio:.2f}x   Tiercel {describe(ours)}; {rival}{setting} {describe(theirs)}"
    return name, summary, {"ratio": ratio, "tiercel": ours, rival: theirs}


def against_stock(workload: str, arguments: argparse.Namespace, folder: Path) -> Iterator[Row]:
    contest = Contest(workload, getattr(arguments, f"{workload}_rows"), folder, arguments.stock)
    with_stock = arguments.stock != "none"
    if "preprocess" in arguments.parts:
        ours = contest.tiercel_preprocess
        if workload == "clicks":
            yield versus("preprocess clicks, SQL", ours, "sql", contest.sql_preprocess())
        yield versus(f"preprocess {workload}", ours, "stock", contest.stock_preprocess if with_stock else None)
    if "load" in arguments.parts:
        yield versus(
            f"load {workload}", contest.load("tiercel"), "stock", contest.load("stock") if with_stock else None
        )
    if "train" in arguments.parts:
        trained = {"tiercel": contest.tiercel_train()}
        if with_stock:
            trained["stock"] = contest.stock_train(arguments.stock_learning_rate)
        yield versus(f"train {workload}", trained["tiercel"], "stock", trained.get("stock"))
        if len({result["train_rows"] for result in trained.values()}) > 1:
            raise CommandFailed("The two splits differ, so quality cannot be compared. Use a multiple of 20 rows.")
        quality = {system: result["quality"] for system, result in trained.items()}
        summary = "; ".join(f"{system} {value:.4f}" for system, value in quality.items())
        yield f"test {TASKS[workload][1]} {workload}", summary, quality


def efficiency_of(pair: tuple[Result, Result]) -> float:
    one, two = pair
    return two["rows_per_second"] / (2 * one["rows_per_second"])


def two_ranks(part: str, rows: int, folder: Path) -> Iterator[Row]:
    framework = RANK_PARTS[part]
    if not Path(str(LAUNCHERS[framework][0])).exists() or len(os.sched_getaffinity(0)) < 2:
        yield part, "not measured: it needs two cores and `make setup-all`", {}
        return
    contest = Contest("clicks", rows, folder)
    pairs = [(contest.on_ranks(framework, 1), contest.on_ranks(framework, 2)) for _ in range(RANK_PAIRS)]
    pairs.sort(key=efficiency_of)
    one, two = median = pairs[RANK_PAIRS // 2]
    efficiency, every = efficiency_of(median), ", ".join(f"{efficiency_of(pair):.0%}" for pair in pairs)
    speeds = f"one core {one['rows_per_second']:,.0f} rows/s; two ranks {two['rows_per_second']:,.0f} rows/s"
    summary = f"{efficiency:.0%} efficient, the median of {every}   {speeds}; {two['bytes_per_step']:,.0f} bytes a step"
    yield part, summary, {"efficiency": efficiency, "one_rank": one, "two_ranks": two}


def main() -> None:
    arguments = parse_arguments()
    record: Result = {"machine": describe_machine(), "arguments": vars(arguments), "results": {}, "failures": []}
    print(record["machine"], flush=True)
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="tiercel-bench-") as scratch:
        workloads = dict.fromkeys(arguments.workloads if set(arguments.parts) - set(RANK_PARTS) else [])
        series = [against_stock(workload, arguments, Path(scratch, workload)) for workload in workloads]
        for part in filter(RANK_PARTS.get, arguments.parts):
            series.append(two_ranks(part, arguments.horovod_rows, Path(scratch, part)))
        for rows in series:
            try:
                for name, summary, details in rows:
                    print(f"{name:<24} {summary}", flush=True)
                    record["results"][name] = details
            except CommandFailed as error:  # the other series are still worth their time
                print(error, file=sys.stderr, flush=True)
                record["failures"].append(str(error))
            finally:
                arguments.output.write_text(json.dumps(record, indent=2, default=str))
    print(f"Saved in {arguments.output}")
    sys.exit(bool(record["failures"]))


if __name__ == "__main__":
    main()
