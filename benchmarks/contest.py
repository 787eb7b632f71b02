"""One workload, and each stage of it done by Tiercel and by its rivals, in processes of their own."""

import json
import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from measuring import TIERCEL, CommandFailed, measure, script
from tiercel.store.run_folder import RunFolder
from workloads import BATCH_SIZES, write_workload

Result = dict[str, Any]

STOCK_WORKERS = {"process": 0, "workers": 2}
TASKS = {"clicks": ("ranking", "auc"), "lists": ("retrieval", "recall@10")}
LAUNCHERS = {
    "tensorflow": (TIERCEL.with_name("horovodrun"), "-np"),
    "torch": (TIERCEL.with_name("torchrun"), "--standalone", "--no-python", "--nproc-per-node"),
}
RANKS_BATCH = 16_384
TINY_ROWS, TRIAL_SHRINK, TRIAL_FILES = 2_000, 20, 4


class Contest:
    """A system preprocesses when a later stage first needs it to."""

    def __init__(self, workload: str, rows: int, folder: Path, stock_setting: str = "auto") -> None:
        self.workload, self.rows, self._folder, self._stock_setting = workload, rows, folder, stock_setting
        self._job = write_workload(workload, rows, folder)
        self._run = RunFolder(folder / "run")

    def tiercel_preprocess(self) -> Result:
        shutil.rmtree(self._run.root, ignore_errors=True)  # or it would find nothing to do
        return measure(TIERCEL, "preprocess", self._job, "--run-dir", self._run.root).costs()

    @cached_property
    def stock_preprocess(self) -> Result:
        """Stock's better setting, with the seconds of each that was tried or estimated."""
        estimates = self._estimate_stock_settings() if self._stock_setting == "auto" else {}
        chosen = min(estimates, key=estimates.__getitem__) if estimates else self._stock_setting
        runs = {name: self._encode(self._folder, name) for name in STOCK_WORKERS if chosen in (name, "both")}
        best = min(runs, key=lambda name: runs[name]["seconds"])
        tried = {name: run["seconds"] for name, run in runs.items()}
        return {**runs[best], "setting": best, "measured_seconds": tried, "estimated_seconds": estimates}

    def sql_preprocess(self) -> Result:
        return measure(*script("sql_peer.py"), self._folder).costs()

    def load(self, system: str) -> Result:
        """Both loaders read Tiercel's parts, so that lists are padded for both."""
        parts = self._processed() / "train"
        return measure(*script("loader_pass.py"), system, parts, BATCH_SIZES[self.workload]).with_answer()

    def stock_train(self, learning_rate: float) -> Result:
        _ = self.stock_preprocess
        return measure(*script("stock_train.py"), self.workload, self._folder, learning_rate).with_answer()

    def tiercel_train(self, *launcher: object, settings: Sequence[str] = ()) -> Result:
        self._processed()
        for output in (self._run.checkpoints, self._run.bundle):  # or it would resume, with nothing left to do
            shutil.rmtree(output, ignore_errors=True)
        self._run.metrics.unlink(missing_ok=True)
        options = "--run-dir", self._run.root, *(f"--set={setting}" for setting in settings)
        costs = measure(*launcher, TIERCEL, "train", self._job, *options).costs()
        metrics = json.loads(self._run.metrics.read_text())
        task, measure_name = TASKS[self.workload]
        return {
            **costs,
            "rows_per_second": metrics[task]["rows_per_second"],
            "quality": metrics[task]["test"][measure_name],
            "train_rows": metrics["rows"]["train"],
            "workers": metrics["workers"],
            "bytes_per_step": metrics[task].get("bytes_per_step"),
        }

    def on_ranks(self, framework: str, ranks: int, pinned: bool = True) -> Result:
        """DLRM at a large global batch. A pinned rank has one core."""
        launcher = [*LAUNCHERS[framework], ranks] if ranks > 1 else []
        settings = f"training.framework={framework}", f"ranking.batch_size={RANKS_BATCH}"
        result = self.tiercel_train(*launcher, *(script("pinned.py") if pinned else ()), settings=settings)
        if result["workers"] != ranks:
            raise CommandFailed(f"{ranks} ranks were started, and {result['workers']} trained.")
        return result

    def _processed(self) -> Path:
        if not self._run.processed.exists():
            self.tiercel_preprocess()
        return self._run.processed

    def _encode(self, folder: Path, setting: str) -> Result:
        command = *script("stock_preprocess.py"), self.workload, folder, STOCK_WORKERS[setting]
        return measure(*command, cwd=folder).with_answer()

    def _estimate_stock_settings(self) -> dict[str, float]:
        """A line through two small trials: one alone would count the workers' fixed costs many times over."""
        small = max(self.rows // TRIAL_SHRINK, 2 * TINY_ROWS)
        seconds = {}
        for rows in (TINY_ROWS, small):
            trial = self._folder / f"trial-{rows}"
            write_workload(self.workload, rows, trial, rows_per_file=-(-rows // TRIAL_FILES))
            seconds[rows] = {name: self._encode(trial, name)["working_seconds"] for name in STOCK_WORKERS}
        scale = (self.rows - TINY_ROWS) / (small - TINY_ROWS)
        fixed = seconds[TINY_ROWS]
        return {name: fixed[name] + max(seconds[small][name] - fixed[name], 0) * scale for name in STOCK_WORKERS}
