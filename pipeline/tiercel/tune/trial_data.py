"""The processed data as trials get it: without the test split, so that none can be judged on it."""

import os
import shutil

from tiercel.errors import InputError
from tiercel.features.point_in_time.state import TOTALS_FILE
from tiercel.formats.tables.fingerprint import inputs_key
from tiercel.job.schema import Job
from tiercel.store.manifest import fast_checksums, make_key, write_manifest
from tiercel.store.processed import KIND, VERSION, Processed
from tiercel.store.publishing import publish_folder
from tiercel.store.run_folder import RunFolder

_LEFT_OUT = ("test", "queries-test.parquet", "refit")
_WRITTEN_ANEW = ("kind", "format_version", "key", "manifest_checksum")


def share_processed(job: Job, run: RunFolder, trial: RunFolder) -> None:
    """Fill `trial.processed` with hard links, for the job with `refit: false`. Nothing is preprocessed again."""
    manifest = Processed(run.processed).verified_manifest(job)
    if not manifest["rows"].get("valid"):
        raise InputError(
            "Tuning chooses on validation rows, and this job has none. Set `split.valid`, or `events.path.valid`."
        )
    settings = job.model_copy(update={"refit": False}).data_settings()
    with trial.lock(), publish_folder(trial.processed) as folder:
        for path in run.processed.rglob("*"):
            name = path.relative_to(run.processed)
            is_for_the_test = name.parts[0] in _LEFT_OUT or name.match(TOTALS_FILE.format("test", "*"))
            if path.is_file() and not is_for_the_test and name.parts[0] != "manifest.json":
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                try:
                    os.link(path, folder / name)
                except OSError:  # another file system, or one without links
                    shutil.copyfile(path, folder / name)
        details = {name: value for name, value in manifest.items() if name not in _WRITTEN_ANEW}
        details["rows"] = {**manifest["rows"], "test": 0}
        details["parts"] = {split: sizes for split, sizes in manifest["parts"].items() if split != "test"}
        details |= {"job_key": make_key(settings), "checksums": fast_checksums(folder)}
        write_manifest(folder, KIND, VERSION, make_key(settings, inputs_key(job)), details)
