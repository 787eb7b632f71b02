import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from tiercel import Recommender


@contextmanager
def _serving(bundle, *options, set_up=None):
    program = ["-c", f"{set_up}\nfrom tiercel.cli.main import main; main()"] if set_up else ["-m", "tiercel"]
    command = [sys.executable, *program, "serve", str(bundle), "--port=0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = server.stderr.readline()
            address = re.search(r"http://127\.0\.0\.1:\d+", line)
            assert address, line
            with httpx.Client(base_url=address[0], timeout=120, trust_env=False) as client:
                yield client
        finally:
            server.terminate()
        client.log = server.stderr.read()
        assert "Traceback" not in client.log


@pytest.fixture(scope="session")
def serving():
    """Starts the real command on a free port of loopback, and yields a client for it."""
    return _serving


@pytest.fixture(scope="session")
def client(trained, tmp_path_factory):
    """Of a server whose bundle was moved, and then deleted."""
    moved = shutil.copytree(trained.bundle, tmp_path_factory.mktemp("served") / "moved")
    with _serving(moved) as client:
        shutil.rmtree(moved)
        yield client


@pytest.fixture(scope="session")
def recommender(trained):
    return Recommender.load(trained.bundle)
