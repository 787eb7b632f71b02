"""Encode a workload with stock NVTabular, into FOLDER/stock. Usage: stock_preprocess.py WORKLOAD FOLDER WORKERS

With 0 workers it runs in this process. Lists stay ragged, because stock ListSlice does not pad on a CPU.
"""

import json
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import nvtabular as nvt
from distributed import Client, LocalCluster
from nvtabular import ops

from workloads import CATEGORIES, COUNTS, GENRES_LENGTH, HISTORY_LENGTH, SPLITS, split_files


def clicks_graph(categorify: Callable[[], ops.Categorify]) -> nvt.WorkflowNode:
    counts = COUNTS >> ops.FillMissing() >> ops.LogOp() >> ops.Normalize(out_dtype="float32")
    return (CATEGORIES >> categorify()) + counts + (["label"] >> ops.AddTags(["target", "binary_classification"]))


def lists_graph(categorify: Callable[[], ops.Categorify]) -> nvt.WorkflowNode:
    """Merlin runs a node once for each child, so only the columns that share a vocabulary share a node."""
    codes = [["item", "history"]] >> categorify()
    history = codes["history"] >> ops.ListSlice(-HISTORY_LENGTH)
    genres = ["genres"] >> categorify() >> ops.ListSlice(0, GENRES_LENGTH)
    popularity = ["popularity"] >> ops.FillMissing() >> ops.Normalize(out_dtype="float32")
    ids = (["user"] >> categorify() >> ops.TagAsUserID()) + (codes["item"] >> ops.TagAsItemID())
    return ids + (history >> ops.TagAsUserFeatures()) + (genres + popularity >> ops.TagAsItemFeatures())


def main(workload: str, folder: Path, workers: int) -> None:
    output = folder / "stock"
    shutil.rmtree(output, ignore_errors=True)
    with ExitStack() as stack:
        if workers:
            cluster = LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
            stack.enter_context(Client(stack.enter_context(cluster)))
        started = time.perf_counter()
        categorify = partial(ops.Categorify, out_path=str(output / "vocabularies"), dtype="int32")
        workflow = nvt.Workflow({"clicks": clicks_graph, "lists": lists_graph}[workload](categorify))
        splits = {name: nvt.Dataset(split_files(folder, name), engine="parquet", part_size="128MB") for name in SPLITS}
        workflow.fit(splits["train"])
        for name, dataset in splits.items():
            workflow.transform(dataset).to_parquet(str(output / name))
        workflow.save(str(output / "workflow"))
        print(json.dumps({"working_seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
