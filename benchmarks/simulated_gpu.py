"""Whole jobs on public data through PyTorch's GPU code, on a CPU, beside the same jobs on the plain path.

The commands are those of `make preprocess && make train FRAMEWORK=torch`. Triton's interpreter runs the kernels, and
the CUDA graph is recorded and replayed, as in the tests. That shows faults of logic, and nothing of speed or of races.
An epoch on MovieLens takes minutes that way, so `--set` can give both paths fewer.
Run it in the environment of `make setup-torch`. DATA holds the folders ml-latest-small and criteo-10k.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from measuring import TIERCEL, measure

ROOT = Path(__file__).resolve().parents[1]
SIMULATION = ROOT / "tests/frameworks/torch/simulated_gpu"
FILES = {
    "criteo": {"events": "criteo-10k/train_10k.tsv"},
    "movielens": {"events": "ml-latest-small/ratings.csv", "items": "ml-latest-small/movies.csv"},
}
FIGURES = {"retrieval": ("ndcg@10", "recall@10"), "ranking": ("auc", "log_loss")}
TOLERANCE = 0.005


def metrics_of(name: str, data: Path, run: Path, keys: list[str], simulated: bool) -> dict[str, Any]:
    """Run one of the shipped workflows on the files in `data`."""
    paths = [f"--set={table}.path={data / file}" for table, file in FILES[name].items()]
    job = [ROOT / f"workflows/{name}.yaml", "--run-dir", run, *paths, *(f"--set={key}" for key in keys)]
    search_path = os.pathsep.join(filter(None, [str(SIMULATION), os.environ.get("PYTHONPATH")]))
    tiercel = ["env", f"PYTHONPATH={search_path}", TIERCEL] if simulated else [TIERCEL]
    device = [] if simulated else ["--device=cpu"]
    measure(*tiercel, "preprocess", *job, *device)
    measure(*tiercel, "run", *job, *device, "--set=training.framework=torch")
    return json.loads((run / "metrics.json").read_text())


def agrees(name: str, data: Path, folder: Path, keys: list[str]) -> bool:
    """Print both paths' test figures. Returns whether they agree, with no fast path of training given up."""
    cpu, gpu = (metrics_of(name, data, folder / f"{name}-{path}", keys, path == "gpu") for path in ("cpu", "gpu"))
    print(f"{name}: trained on {gpu['device']}, fallbacks {gpu['fallbacks']}")
    gaps = []
    for section in (section for section in FIGURES if section in cpu):
        for figure in FIGURES[section]:
            ours, plain = (metrics[section]["test"][figure] for metrics in (gpu, cpu))
            print(f"  {section} {figure}: {ours:.4f}; plain path {plain:.4f}", flush=True)
            gaps.append(abs(ours - plain))
    # cuDF cannot be simulated, so preprocessing has to give it up.
    return gpu["device"] != "cpu" and gpu["fallbacks"].keys() <= {"cudf"} and max(gaps) <= TOLERANCE


def main() -> None:
    """Exits with 1 unless every job agrees."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--jobs", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for both paths")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="tiercel-bench-") as scratch:
        verdicts = [agrees(name, arguments.data.resolve(), Path(scratch), arguments.set) for name in arguments.jobs]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
