"""Nothing that Tiercel did not write is replaced or deleted."""

import json
import re
import shutil

import pytest

from tiercel.errors import InputError
from tiercel.store.publishing import publish_folder
from tiercel.store.run_folder import RunFolder

GONE = 999_999_999  # no process has this id


def write(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def take(run):
    with run.lock():
        pass


def assert_refused(run, path):
    with pytest.raises(InputError, match=f"did not write {re.escape(str(path))}, .*--run-dir"):
        take(run)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("processed", "mine"),
        ("processed/events.csv", "mine"),
        ("processed/train/part-00000.parquet", "mine"),
        ("processed/manifest.json", '{"kind": "processed"}'),
        ("bundle/metrics.json", "{}"),
        (".bundle.previous/notes.txt", "mine"),
        ("workers/notes.txt", "mine"),
        ("workers/ray/notes.txt", "mine"),
        ("tensorboard/events.out.tfevents.1.host", "epoch_loss"),
        ("checkpoints", "mine"),
        ("checkpoints/ranking/1000/weights-0.npy", "mine"),
        ("checkpoints/retrieval-refit/00000001/model.pt", "mine"),
        ("metrics.json", '{"auc": 0.7}'),
        ("metrics.json/notes.txt", "mine"),
        ("report.html", "<title>Sales</title>"),
        (".lock", "mine"),
    ],
)
def test_a_users_own_folder_is_refused_and_left_as_it_was(tmp_path, name, text):
    path = write(tmp_path / name, text)
    before = contents(tmp_path)
    assert_refused(RunFolder(tmp_path), path.parent if name.startswith("metrics.json/") else path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "folder",
    ["processed", "processed/train", "bundle/weights", "checkpoints/ranking/00000001", "tensorboard", "workers"],
)
def test_a_file_or_link_dropped_into_a_run_is_refused(released, tmp_path, folder):
    take(released)
    path = write(released.root / folder / "notes.txt")
    assert_refused(released, path)
    path.unlink()
    path.symlink_to(write(tmp_path / "elsewhere/file").parent)
    assert_refused(released, path)


def test_files_beside_the_outputs_and_links_to_outputs_may_stay(released, tmp_path):
    mine = [write(released.root / name) for name in ("events.csv", "checkpoints/best.pt", "checkpoints/mine/1/x")]
    released.processed.symlink_to(shutil.move(released.processed, tmp_path / "large disk"))
    take(released)
    assert all(path.read_text() == "mine" for path in mine)
    assert_refused(released, write(released.processed / "notes.txt"))


@pytest.mark.parametrize("damage", [None, "", "{}", '{"kind": "bund'])
def test_a_damaged_run_is_still_ours(released, damage):
    for path in list(released.root.rglob("manifest.json")):
        path.unlink() if damage is None else path.write_text(damage)
    write(released.bundle / "manifest.json", damage or "")
    released.metrics.write_text(released.metrics.read_text()[:50])
    take(released)
    assert_refused(released, write(released.bundle / "notes.txt"))


def test_only_our_own_leftovers_are_cleared(tmp_path):
    ours = [f".processed.partial-tiercel-{GONE}/scratch/x", f".bundle.partial-tiercel-{GONE}/anything"]
    theirs = [
        f".bundle.partial-{GONE}/notes.txt",
        ".processed.partial-old/items.parquet",
        ".processed.partial-999999998",
    ]
    paths = {name: write(tmp_path / name) for name in ours + theirs}
    take(RunFolder(tmp_path))
    assert [name for name, path in paths.items() if path.exists()] == theirs


def test_a_file_added_during_a_run_is_kept_and_so_is_the_runs_work(released, capsys):
    with released.lock(), publish_folder(released.bundle) as staging:
        write(staging / "job.json", "new")
        write(released.bundle / "weights/notes.txt")
    (kept,) = released.root.glob("bundle-kept-*")
    assert [path.read_text() for path in kept.rglob("*.*")] == ["mine"]
    assert [path.read_text() for path in released.bundle.iterdir()] == ["new"]
    assert str(kept) in capsys.readouterr().err


@pytest.mark.parametrize("command", ["preprocess", "train"])
def test_the_commands_refuse_in_one_line(tmp_path, tiercel, command):
    events = write(tmp_path / "data/processed/events.csv", "user,item\n" + "a,b\n" * 20)
    job = {"version": 1, "events": {"path": str(events)}, "users": {"id": "user"}, "items": {"id": "item"}}
    path = write(tmp_path / "job.yaml", json.dumps({**job, "retrieval": {}}))
    before = contents(tmp_path)
    (line,) = tiercel(command, path, "--run-dir", tmp_path / "data", status=2).stderr.splitlines()
    assert str(events) in line
    assert contents(tmp_path) == before


def test_a_lock_that_was_cut_short_is_taken_over(tmp_path):
    with RunFolder(tmp_path).lock():
        whole = (tmp_path / ".lock").read_text()
    for size in range(len(whole)):
        write(tmp_path / ".lock", whole[:size])
        with RunFolder(tmp_path).lock():
            assert (tmp_path / ".lock").read_text() == whole
