"""tests/released trains on migrated folders. These are the folders that have to be refused."""

import pytest

from tiercel.errors import InputError
from tiercel.job.loading import load_job
from tiercel.migrations.processed import migrate_processed
from tiercel.store.manifest import checksums
from tiercel.store.processed import Processed


@pytest.mark.parametrize("name", ["train/part-00000.parquet", "users.parquet"])
def test_a_file_that_is_cut_short_is_found_without_checksums_and_nothing_is_lost(released, name):
    path = released.processed / name
    path.write_bytes(path.read_bytes()[:900])
    before = checksums(released.processed)
    with pytest.raises(InputError, match=r"is damaged.*tiercel preprocess"):
        migrate_processed(Processed(released.processed), load_job(released.root.parent / "job.yaml"))
    assert checksums(released.processed) == before


def test_another_jobs_folder_is_refused(released):
    with pytest.raises(InputError, match="other data settings"):
        migrate_processed(Processed(released.processed), load_job(released.root.parent / "job.yaml", ["seed=1"]))
