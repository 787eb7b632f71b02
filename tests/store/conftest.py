import tarfile
from pathlib import Path

import pytest

from tiercel.store.run_folder import RunFolder


@pytest.fixture
def released(tmp_path):
    """A finished run of the first release. Its job file lies beside it."""
    with tarfile.open(Path(__file__).parents[1] / "released/24c1555.tar.xz") as archive:
        archive.extractall(tmp_path)
    return RunFolder(tmp_path / "finished")
