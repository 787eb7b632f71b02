import shutil

import pytest

from tiercel import Recommender


@pytest.fixture(scope="session")
def client(serving, trained, tmp_path_factory):
    """Of a server whose bundle was moved, and then deleted."""
    moved = shutil.copytree(trained.bundle, tmp_path_factory.mktemp("served") / "moved")
    with serving(moved) as client:
        shutil.rmtree(moved)
        yield client


@pytest.fixture(scope="session")
def recommender(trained):
    return Recommender.load(trained.bundle)
