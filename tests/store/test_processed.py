"""What can be checked in a folder of the first release, which has no checksums."""

import pytest

from tiercel.errors import InputError
from tiercel.job.loading import load_job
from tiercel.store.processed import Processed, content_key


def test_a_released_folder_is_accepted_until_a_file_is_cut_short_or_missing(released):
    job, processed = load_job(released.root.parent / "job.yaml"), Processed(released.processed)
    manifest = processed.verified_manifest(job)
    assert content_key(manifest) == manifest["key"]
    assert processed.known_items("test") is None
    patterns = "**/*.parquet", "encoding/*.json", "*/.merlin/*.json", "manifest.json"
    paths = [path for pattern in patterns for path in processed.root.glob(pattern)]
    assert len(paths) == 20
    for path in paths:
        content, message = path.read_bytes(), f"is damaged: {path.relative_to(processed.root)} .*tiercel preprocess"
        path.write_bytes(content[: len(content) // 2])
        with pytest.raises(InputError, match=message):
            processed.verified_manifest(job)
        path.unlink()
        with pytest.raises(InputError, match=message):
            processed.verified_manifest(job)
        path.write_bytes(content)
