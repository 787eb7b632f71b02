import os
import signal
import subprocess
import sys

import pytest

from tiercel.errors import InputError
from tiercel.store import publishing
from tiercel.store.manifest import write_manifest
from tiercel.store.publishing import publish_file, publish_folder
from tiercel.store.run_folder import RunFolder


def publish(target, text):
    with publish_folder(target) as staging:
        (staging / text).write_text(text)


@pytest.mark.parametrize("one_step", [True, False])
def test_a_folder_is_replaced_whole(tmp_path, monkeypatch, one_step):
    if not one_step:
        monkeypatch.setattr(publishing, "_exchange", lambda *paths: False)
    publish(tmp_path / "out", "old")
    publish(tmp_path / "out", "new")
    assert os.listdir(tmp_path) == ["out"]  # noqa: PTH208
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["new"]


def test_a_failure_leaves_the_last_good_output(tmp_path):
    (tmp_path / "file").write_text("good")
    with pytest.raises(RuntimeError), publish_file(tmp_path / "file") as staging:
        staging.write_text("half")
        raise RuntimeError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "good")]


def test_a_kill_leaves_the_last_good_output_and_the_next_run_tidies_up(tmp_path):
    publish(tmp_path / "out", "good")
    script = (
        "import os, pathlib, sys; from tiercel.store.publishing import publish_folder\n"
        "with publish_folder(pathlib.Path(sys.argv[1])): os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "out"], check=False).returncode == -signal.SIGKILL
    assert (tmp_path / "out" / "good").exists()
    publish(tmp_path / "out", "next")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_folder_left_aside_by_a_two_step_swap_comes_back(tmp_path):
    publish(tmp_path / ".bundle.previous", "good")
    write_manifest(tmp_path / ".bundle.previous", "bundle", 1, "key", {"checksums": {"good": ""}})
    with RunFolder(tmp_path).lock():
        assert (tmp_path / "bundle" / "good").exists()


def test_a_run_folder_has_one_writer(tmp_path):
    with RunFolder(tmp_path).lock(), pytest.raises(InputError, match=f"in use by process {os.getpid()}"):  # noqa: SIM117
        with RunFolder(tmp_path).lock():
            pass
    with RunFolder(tmp_path).lock():
        pass
