"""A model that is judged on events that it trained on says so."""

import json
import shutil

import pandas as pd
import pytest

from tiercel.cli.evaluate import evaluate
from tiercel.evaluate.event_digests import FILE_NAME
from tiercel.job.loading import load_job
from tiercel.prepare.preprocessing import preprocess
from tiercel.store.manifest import checksums
from tiercel.store.processed import Processed
from tiercel.store.run_folder import RunFolder
from tiercel.train.loop.warm_start import EarlierModel


@pytest.fixture(scope="module")
def events(trained_job):
    rows = pd.read_csv(trained_job.parent / "events.csv", dtype=str).dropna(subset=["user_id", "item_id", "rating"])
    return rows.assign(time=pd.to_datetime(rows["time"])).sort_values("time")


@pytest.fixture(scope="module")
def newer(events):
    """A year later, a fifth of the events recur, among others."""
    items = events["item_id"].where(events.index % 5 == 0, events["item_id"].sample(frac=1, random_state=0).to_numpy())
    return events.assign(time=events["time"] + pd.Timedelta(days=3 * 365), item_id=items)


@pytest.fixture(scope="module")
def released(trained, tmp_path_factory):
    """As the first release wrote bundles: without digests."""
    folder = shutil.copytree(trained.bundle, tmp_path_factory.mktemp("released") / "bundle")
    (folder / FILE_NAME).unlink()
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"checksums": checksums(folder)}))
    return folder


def test_evaluate_warns_of_the_bundles_own_events_only(trained, released, events, newer, tmp_path, capsys):
    def warnings(bundle, rows):
        rows.to_parquet(tmp_path / "rows.parquet")
        evaluate(bundle, str(tmp_path / "rows.parquet"), tmp_path / "out.json")
        found = " ".join(json.loads((tmp_path / "out.json").read_text())["warnings"])
        assert found in capsys.readouterr().err
        return found

    assert "trained on 100% of the events in rows.parquet" in warnings(trained.bundle, events[:500])
    assert "trained on 10% of" in warnings(trained.bundle, pd.concat([events[:100], newer[:900]]))
    assert "trained on 100% of" in warnings(trained.bundle, events[:500].drop(columns="time"))
    assert "trained on 100% of" in warnings(trained.bundle, events[:500].assign(time="some day"))
    assert "probably trained" in warnings(released, events[:500])
    assert warnings(trained.bundle, newer) == warnings(released, newer) == ""


def test_a_warm_start_is_quiet_if_only_its_training_rows_are_old(
    trained, trained_job, released, events, newer, tmp_path
):
    pd.concat([events, newer]).to_csv(tmp_path / "all.csv", index=False)
    run, warnings = RunFolder(tmp_path / "run"), []
    with run.lock():
        preprocess(load_job(trained_job, [f"events.path={tmp_path / 'all.csv'}"]), run, device="cpu")
    processed = Processed(run.processed)
    for bundle in (trained.bundle, released):
        EarlierModel(bundle).check_held_out(processed, processed.manifest()["rows"], warnings.append)
    assert warnings == []


def test_a_warm_start_on_the_very_same_splits_is_told_that_only_validation_suffers(trained):
    processed, warnings = Processed(trained.processed), []
    EarlierModel(trained.bundle).check_held_out(processed, processed.manifest()["rows"], warnings.append)
    assert len(warnings) == 1 and "the test figures are not affected" in warnings[0]


@pytest.mark.slow
def test_the_warnings_of_a_warm_start_and_of_unlisted_items_reach_the_report(tiercel, trained, trained_job, tmp_path):
    items = pd.read_csv(trained_job.parent / "items.csv")
    items[items["item_id"] != "item-0007"].to_csv(tmp_path / "items.csv", index=False)
    keys = f"training.warm_start={trained.bundle}", "split.by=random", f"items.path={tmp_path / 'items.csv'}"
    keys += "retrieval.epochs=1", "ranking.epochs=1"
    run = RunFolder(tmp_path / "run")
    printed = tiercel("run", trained_job, "--run-dir", run.root, *(f"--set={key}" for key in keys)).stderr
    for place in (printed, " ".join(json.loads(run.metrics.read_text())["warnings"]), run.report.read_text()):
        assert "A warm start from it makes the validation and test figures too high" in place
        assert "not in items.csv can still be recommended: 1, such as" in place and "item-0007" in place
