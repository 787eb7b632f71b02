from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tiercel.errors import InputError
from tiercel.job.loading import load_job
from tiercel.sample.demo_files import write_sample

SMALL = {"users": 50, "items": 40, "events": 500}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_sample(tmp_path_factory.mktemp("sample")).parent


def test_the_seed_decides_every_byte(tmp_path):
    for name, seed in [("a", 0), ("b", 0), ("c", 1)]:
        write_sample(tmp_path / name, seed=seed, **SMALL)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert contents(tmp_path / "a")["events.csv"] != contents(tmp_path / "c")["events.csv"]


def test_has_nulls_lists_and_items_without_events(folder):
    events, items = pd.read_csv(folder / "events.csv"), pd.read_csv(folder / "items.csv")
    users = pd.read_parquet(folder / "users.parquet")
    assert (len(users), len(items), len(events)) == (2_000, 600, 40_000)
    assert set(events.item_id) < set(items.item_id)
    assert set(events.user_id) <= set(users.user_id)
    assert set(users.interests.dropna().map(len)) == {0, 1, 2}
    for column in (events.device, events.discount, users.age, users.interests, items.price, items.tags):
        assert 0 < column.isna().mean() < 0.5


def test_earlier_events_predict_later_ones(folder):
    events = pd.read_csv(folder / "events.csv").merge(pd.read_csv(folder / "items.csv")).sort_values("time")
    earlier, later = events[:32_000], events[32_000:]
    usual = earlier.dropna(subset=["department"]).groupby("user_id").department.agg(lambda d: d.mode()[0])
    assert (later.user_id.map(usual) == later.department).mean() > 0.35  # chance is 1 in 12
    item_mean = later.item_id.map(earlier.groupby("item_id").rating.mean()).fillna(earlier.rating.mean())
    assert roc_auc_score(later.rating >= 4, item_mean) > 0.75


@pytest.mark.parametrize("items", [3, 4, 39, 61])
def test_tiny_sizes(tmp_path, items):
    events = pd.read_csv(write_sample(tmp_path, users=1, items=items, events=30).parent / "events.csv")
    assert len(events) == 30
    assert np.all(events.rating.between(1, 5))


def test_writing_again_only_restores_what_is_missing(tmp_path):
    write_sample(tmp_path, **SMALL)
    before = contents(tmp_path)
    (tmp_path / "items.csv").unlink()
    write_sample(tmp_path, **SMALL)
    assert contents(tmp_path) == before


def test_never_replaces_a_users_file(tmp_path):
    (tmp_path / "events.csv").write_text("mine")
    with pytest.raises(InputError, match=r"events\.csv exists and differs"):
        write_sample(tmp_path, **SMALL)
    assert contents(tmp_path) == {"events.csv": b"mine"}


def test_a_file_in_place_of_the_folder_is_bad_input(tmp_path):
    (tmp_path / "taken").write_text("mine")
    with pytest.raises(InputError, match="Name another folder"):
        write_sample(tmp_path / "taken", **SMALL)


def test_the_checkouts_job_is_the_demos_job_but_for_its_paths(folder):
    in_checkout = (Path(__file__).parents[2] / "workflows/sample.yaml").read_text()
    assert in_checkout.replace("../data/sample/", "") == (folder / "sample.yaml").read_text()
    job = load_job(folder / "sample.yaml")
    assert job.retrieval and job.ranking
