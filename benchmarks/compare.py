"""Measure Tiercel beside stock Merlin, on the same data in one run. Keep the machine otherwise idle.

preprocess  whole process, against stock's better setting; on `clicks` also against hand-written SQL
load        one shuffled pass through the loader alone
train       one epoch, after warm-up; then the test AUC (clicks) or whole-catalogue recall@10 (lists)
horovod     DLRM on two ranks with a core each, against one process on one core
torchrun    the same in PyTorch

A virtual machine's speed can change by half within minutes. So the two sides take turns, and a line gives the median
pair and the range of all. Stock's preprocessing takes minutes, and is run once.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from contest import LAUNCHERS, STOCK_WORKERS, TASKS, Contest, Result
from measuring import CommandFailed, describe_machine

RANK_PARTS = {"horovod": "tensorflow", "torchrun": "torch"}
PARTS = ("preprocess", "load", "train", *RANK_PARTS)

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
    add("--runs", type=int, default=3, metavar="N", help="of each side; default: %(default)s")
    add("--stock-learning-rate", type=float, default=0.01, metavar="RATE", help="of Adagrad; default: %(default)s")
    add("--output", type=Path, default=Path("runs/bench.json"), help="default: %(default)s")
    return parser.parse_args()


def speed(result: Result) -> float:
    return result.get("rows_per_second") or 1 / result["seconds"]


def in_turn(runs: int, ours: Callable[[], Result], theirs: Callable[[], Result]) -> tuple[Result, Result, list[float]]:
    """The median pair, and each pair's ratio of speeds, rising."""
    pairs = sorted(((ours(), theirs()) for _ in range(runs)), key=lambda pair: speed(pair[0]) / speed(pair[1]))
    return *pairs[(runs - 1) // 2], [speed(own) / speed(other) for own, other in pairs]


def versus(name: str, runs: int, ours: Callable[[], Result], rival: str, theirs: Callable[[], Result] | None) -> Row:
    def describe(result: Result) -> str:
        figure = f"{speed(result):,.0f} rows/s" if "rows_per_second" in result else f"{result['seconds']:.1f} s"
        return f"{figure}, {result['peak_mib']:,.0f} MiB"

    if theirs is None:
        own = sorted((ours() for _ in range(runs)), key=speed)[(runs - 1) // 2]
        return name, f"Tiercel {describe(own)}", {"tiercel": own}
    own, other, ratios = in_turn(runs, ours, theirs)
    ratio, setting = speed(own) / speed(other), f" ({other['setting']})" if "setting" in other else ""
    sides = f"Tiercel {describe(own)}; {rival}{setting} {describe(other)}"
    summary = f"{ratio:.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})   {sides}"
    return name, summary, {"ratio": ratio, "ratios": ratios, "tiercel": own, rival: other}


def against_stock(workload: str, arguments: argparse.Namespace, folder: Path) -> Iterator[Row]:
    contest = Contest(workload, getattr(arguments, f"{workload}_rows"), folder, arguments.stock)

    def row(part: str, ours: Callable[[], Result], stock: Callable[[], Result]) -> Row:
        return versus(f"{part} {workload}", arguments.runs, ours, "stock", None if arguments.stock == "none" else stock)

    if "preprocess" in arguments.parts:
        if workload == "clicks":
            ours, sql = contest.tiercel_preprocess, contest.sql_preprocess
            yield versus("preprocess clicks, SQL", arguments.runs, ours, "sql", sql)
        yield row("preprocess", contest.tiercel_preprocess, lambda: contest.stock_preprocess)
    if "load" in arguments.parts:
        yield row("load", lambda: contest.load("tiercel"), lambda: contest.load("stock"))
    if "train" in arguments.parts:
        yield (found := row("train", contest.tiercel_train, lambda: contest.stock_train(arguments.stock_learning_rate)))
        trained: Result = {system: found[2][system] for system in ("tiercel", "stock") if system in found[2]}
        if len({result["train_rows"] for result in trained.values()}) > 1:
            raise CommandFailed("The two splits differ, so quality cannot be compared. Use a multiple of 20 rows.")
        quality = {system: result["quality"] for system, result in trained.items()}
        summary = "; ".join(f"{system} {value:.4f}" for system, value in quality.items())
        yield f"test {TASKS[workload][1]} {workload}", summary, quality


def two_ranks(part: str, rows: int, runs: int, folder: Path) -> Iterator[Row]:
    framework = RANK_PARTS[part]
    if not Path(str(LAUNCHERS[framework][0])).exists() or len(os.sched_getaffinity(0)) < 2:
        yield part, "not measured: it needs two cores and `make setup-all`", {}
        return
    contest = Contest("clicks", rows, folder)
    two, one, ratios = in_turn(runs, lambda: contest.on_ranks(framework, 2), lambda: contest.on_ranks(framework, 1))
    efficiency, span = speed(two) / speed(one) / 2, f"{ratios[0] / 2:.0%} to {ratios[-1] / 2:.0%}"
    speeds = f"one core {speed(one):,.0f} rows/s; two ranks {speed(two):,.0f} rows/s"
    summary = f"{efficiency:.0%} efficient ({span})   {speeds}; {two['bytes_per_step']:,.0f} bytes a step"
    yield part, summary, {"efficiency": efficiency, "ratios": ratios, "one_rank": one, "two_ranks": two}


def main() -> None:
    arguments = parse_arguments()
    record: Result = {"machine": describe_machine(), "arguments": vars(arguments), "results": {}, "failures": []}
    print(record["machine"], flush=True)
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="tiercel-bench-") as scratch:
        workloads = dict.fromkeys(arguments.workloads if set(arguments.parts) - set(RANK_PARTS) else [])
        series = [against_stock(workload, arguments, Path(scratch, workload)) for workload in workloads]
        for part in filter(RANK_PARTS.get, arguments.parts):
            series.append(two_ranks(part, arguments.horovod_rows, arguments.runs, Path(scratch, part)))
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
