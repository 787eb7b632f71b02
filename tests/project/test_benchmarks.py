import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"

TWO_PROCESSES = """
import os, time
child = os.fork()
held = b"x" * 100 * 2**20
time.sleep(2)
if child:
    os.wait()
    print('{"done": true}')
"""


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return import_module


def test_memory_is_summed_over_the_processes_of_a_command(benchmark_module):
    result = benchmark_module("measuring").measure(sys.executable, "-c", TWO_PROCESSES).with_answer()
    assert result["done"]
    assert 200 < result["peak_mib"] < 260


def test_a_failed_command_is_never_a_result(benchmark_module):
    measuring = benchmark_module("measuring")
    with pytest.raises(measuring.CommandFailed, match="ended with 1:\nout of memory"):
        measuring.measure(sys.executable, "-c", "raise SystemExit('out of memory')")


def test_a_comparison_gives_the_median_pair_and_the_range(benchmark_module):
    seconds = iter([10, 20, 5, 40, 8, 24])

    def run():
        return {"seconds": next(seconds), "peak_mib": 1}

    _, summary, _ = benchmark_module("compare").versus("work", 3, run, "rival", run)
    assert summary == "3.00x (2.00 to 8.00)   Tiercel 8.0 s, 1 MiB; rival 24.0 s, 1 MiB"


def test_the_sql_peer_really_encodes(benchmark_module, tmp_path):
    benchmark_module("workloads").write_workload("clicks", 2_000, tmp_path)
    subprocess.run([sys.executable, BENCHMARKS / "sql_peer.py", tmp_path], check=True)
    raw, encoded = pd.read_parquet(tmp_path / "events"), pd.read_parquet(tmp_path / "sql.parquet")
    logged = np.log1p(raw.I1.fillna(0))
    np.testing.assert_allclose(np.sort(encoded.I1), np.sort((logged - logged.mean()) / logged.std()), atol=1e-5)
    assert encoded.C26.value_counts().sort_index().tolist() == [raw.C26.isna().sum(), *raw.C26.value_counts()]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_both_systems_train_on_the_same_split(tmp_path):
    options = ["--workloads", "lists", "--lists-rows", "16000", "--parts", "train", "--stock", "process"]
    options += ["--runs", "1"]
    subprocess.run([sys.executable, BENCHMARKS / "compare.py", *options, "--output", tmp_path / "out.json"], check=True)
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    ours, stock = (results["train lists"][system] for system in ("tiercel", "stock"))
    assert ours["train_rows"] == stock["train_rows"] == 14_400
    assert results["train lists"]["ratio"] == pytest.approx(ours["rows_per_second"] / stock["rows_per_second"])
    assert results["test recall@10 lists"] == {"tiercel": ours["quality"], "stock": stock["quality"]}
