"""Skipping, failing and being killed."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import nvtabular as nvt
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tiercel.errors import InputError
from tiercel.features.registry import model_inputs
from tiercel.job.loading import load_job
from tiercel.prepare import preprocessing, views

KILLED_AFTER_ONE_PART = """
import os, signal, sys
from tiercel.cli.main import main
from tiercel.prepare.parts import balancing

write_part = balancing.write_part

def write_and_die(path, *arguments):
    write_part(path, *arguments)
    if path.parent.name == "train":
        assert "tensorflow.python" not in sys.modules
        os.kill(os.getpid(), signal.SIGKILL)

balancing.write_part = write_and_die
main()
"""


def files_of(output):
    return {path: path.read_bytes() for path in output.root.rglob("*") if path.is_file()}


def command(job, *arguments, program=("-m", "tiercel"), **options):
    line = [sys.executable, *program, "preprocess", job, "--run-dir", job.parent / "run", *arguments]
    return subprocess.run(line, capture_output=True, text=True, **options)


def test_only_a_change_to_the_data_or_its_settings_runs_it_again(shop, run_job):
    def written_at(*overrides):
        return (run_job(shop, overrides=overrides).root / "manifest.json").stat().st_mtime_ns

    first = written_at()
    assert written_at("ranking.learning_rate=0.5") == first
    os.utime(shop.parent / "events" / "000.parquet", (1, 1))
    second = written_at()
    assert first < second < written_at("seed=1")


def edit_manifest(output, change):
    manifest = output.manifest()
    change(manifest)
    (output.root / "manifest.json").write_text(json.dumps(manifest))


def test_damage_is_refused_for_training_and_mended_by_preprocessing(shop, run_job, capsys):
    output, job = run_job(shop, overrides=["parts.count=1"]), load_job(shop, ["parts.count=1"])
    whole, part = output.contents(), output.parts("train")[0]
    content = part.read_bytes()
    for damage in (
        lambda: part.write_bytes(content[:2_000] + bytes(8_192) + content[10_192:]),
        lambda: part.write_bytes(content[:-100]),
        output.items.unlink,
        lambda: edit_manifest(output, lambda manifest: manifest.pop("job_key")),
        lambda: edit_manifest(output, lambda manifest: manifest.pop("checksums")),
        lambda: edit_manifest(output, lambda manifest: manifest["checksums"].pop("users.parquet")),
    ):
        assert output.verified_manifest(job)["read"] == 900
        damage()
        with pytest.raises(InputError, match=r"processed is damaged: .*Run `tiercel preprocess`"):
            output.verified_manifest(job)
        assert run_job(shop, overrides=["parts.count=1"]).contents() == whole
        assert "Making it again" in capsys.readouterr().err


def test_a_folder_of_an_earlier_revision_is_made_again(shop, run_job, monkeypatch):
    key = run_job(shop).manifest()["key"]
    monkeypatch.setattr(preprocessing, "REVISION", preprocessing.REVISION + 1)
    assert run_job(shop).manifest()["key"] != key


@pytest.mark.parametrize("change", ["replaced", "cut short", "removed", "added"])
def test_an_input_that_changes_during_the_run_is_one_message(shop, run_job, monkeypatch, change):
    output = run_job(shop)
    before, file, fit = files_of(output), shop.parent / "events/001.parquet", views.fit_features
    changes = {
        "replaced": lambda: shutil.copy2(file, shop.parent / "copy") and (shop.parent / "copy").replace(file),
        "cut short": lambda: os.truncate(file, 100),
        "removed": file.unlink,
        "added": lambda: pq.write_table(pq.read_table(file)[:5], file.with_name("009.parquet")),
    }

    def change_and_fit(*arguments):
        changes[change]()
        return fit(*arguments)

    monkeypatch.setattr(views, "fit_features", change_and_fit)
    with pytest.raises(InputError, match=r"00[19]\.parquet changed while it was being read"):
        run_job(shop, overrides=["seed=1"])
    assert files_of(output) == before


def test_a_run_does_not_replace_its_own_input(write_job, run_job):
    path = write_job(
        {"events": {"label": "y", "numeric": ["x"]}, "ranking": {}}, events={"x": range(40), "y": [0, 1] * 20}
    )
    output = run_job(path)
    with pytest.raises(InputError, match=r"is inside .*processed, which a run replaces"):
        run_job(path, overrides=[f"events.path={output.parts('train')[0]}"])


def test_a_failed_run_leaves_the_last_output_whole(shop, run_job):
    output = run_job(shop)
    before = files_of(output)
    with pytest.raises(InputError, match="one class"):
        run_job(shop, overrides=["events.label.at_least=0"])
    assert files_of(output) == before
    assert sorted(path.name for path in output.root.parent.iterdir()) == [".lock", "processed"]


@pytest.mark.slow
def test_a_kill_leaves_the_last_output_whole_and_the_next_run_clears_up(shop, run_job):
    output = run_job(shop)
    before = files_of(output)
    killed = command(shop, "--set", "seed=1", program=("-c", KILLED_AFTER_ONE_PART))
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert files_of(output) == before
    assert len(list(output.root.parent.iterdir())) == 3
    assert run_job(shop, overrides=["seed=1"]).contents() == run_job(shop, "clean", ["seed=1"]).contents()
    assert sorted(path.name for path in output.root.parent.iterdir()) == [".lock", "processed"]


@pytest.mark.slow
@pytest.mark.parametrize("room", [2_000, 30_000])
def test_a_full_disk_is_one_message(shop, run_job, room):
    output = run_job(shop)
    before = files_of(output)
    full = command(
        shop, "--set", "parts.count=1", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    )
    assert (full.returncode, len(full.stderr.splitlines())) == (1, 1), full.stderr
    assert "The disk is full" in full.stderr
    assert files_of(output) == before


def test_bad_data_met_inside_an_operator_is_one_message(write_job):
    events = {"v": [[1.0, 2.0]] * 19 + [[1.0]], "y": [0, 1] * 10}
    refused = command(write_job({"events": {"label": "y", "vector": ["v"]}, "ranking": {}}, events=events))
    assert refused.returncode == 2
    assert refused.stderr.startswith("error: The vector column v has 2 numbers")
    assert len(refused.stderr.splitlines()) == 1


def test_no_name_of_a_column_collides_with_one_of_ours(write_job, run_job):
    names = ["_title", "_seen", "_repeat", "_user_num", "_event_items", "items__id", "items__id_history", "index"]
    names += [
        "users__seen",
        "label_liked_streak",
        "__null_dask_index__",
        "tags__values",
        "tags__offsets",
        "split",
        "row",
    ]
    rows = np.arange(60)
    events = {"user": rows % 5, "_id": rows % 7, "time": 10**9 + rows, "_liked": rows % 2, "tags": [["t"]] * 60}
    events |= {name: (rows % 5) * (number + 1) for number, name in enumerate(names)}
    job = {
        "events": {"time": "time", "label": "_liked", "multi_hot": ["tags"]},
        "users": {"id": "user", "categorical": names},
        "items": {"id": "_id"},
        "retrieval": {},
        "ranking": {},
    }
    path = write_job(job, events=events)
    output, features = run_job(path), model_inputs(load_job(path))
    train, encoder = output.table("train"), output.encoder
    assert len({feature.name for feature in features}) == len(names) + 5
    assert train["label_liked"].to_pylist() == list(events["_liked"][:48])
    again = nvt.Workflow.load(str(output.workflow)).transform(pd.DataFrame(events)[:48])
    for feature in (feature for feature in features if feature.kind == "categorical"):
        codes = encoder.vocabulary(feature.name).encode(pa.array(events[feature.column][:48]))
        assert train[feature.name].to_pylist() == list(codes) == list(again[feature.name]) and codes.min() > 2


def test_unicode_forms_are_one_category_and_look_alikes_are_named(prepare):
    columns = {"a": ["caf\u00e9", "cafe\u0301"], "b": ["Web", "web"], "c": ["\uff34V", "TV"], "d": ["Inc.", "Inc"]}
    job = {"events": {"label": "y", "categorical": list(columns)}, "split": {"valid": 0, "test": 0}, "ranking": {}}
    output = prepare(job, events={**columns, "y": [0, 1]})
    assert output.encoder.vocabulary("a").values.to_pylist() == ["caf\u00e9"]
    for name, warning in zip("bcd", output.manifest()["warnings"], strict=True):
        assert all(repr(text) in warning for text in (name, *columns[name]))
