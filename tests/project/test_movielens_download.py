import subprocess
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TABLES = {"ratings.csv": "userId,movieId,rating,timestamp\n", "movies.csv": "movieId,title,genres\n", "README.txt": "!"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for archive, members in {"good.zip": {**TABLES, "tags.csv": ""}, "ml-1m.zip": {"ratings.dat": ""}}.items():
        with zipfile.ZipFile(folder / archive, "w") as zipped:
            for name, text in members.items():
                zipped.writestr(f"ml/{name}", text)
    (folder / "torn.zip").write_bytes((folder / "good.zip").read_bytes()[:-30])
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def make_movielens(url, folder):
    command = ["make", "movielens", f"MOVIELENS_URL={url}", f"MOVIELENS_DIR={folder}"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_the_tables_and_their_terms_are_unpacked(site, tmp_path):
    assert make_movielens(f"{site}/good.zip", tmp_path / "movielens").returncode == 0
    assert contents(tmp_path / "movielens") == TABLES


@pytest.mark.parametrize(("name", "cause"), [("gone.zip", "404"), ("torn.zip", "not a zip"), ("ml-1m.zip", "ml-25m")])
def test_a_failure_names_its_cause_and_leaves_nothing(site, tmp_path, name, cause):
    result = make_movielens(f"{site}/{name}", tmp_path / "movielens")
    assert result.returncode != 0
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


def test_an_existing_folder_is_left_alone(site, tmp_path):
    (tmp_path / "ratings.csv").write_text("mine")
    assert "left as it is" in make_movielens(f"{site}/good.zip", tmp_path).stdout
    assert contents(tmp_path) == {"ratings.csv": "mine"}
