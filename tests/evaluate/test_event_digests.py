import numpy as np
import pyarrow as pa
import pytest

from tiercel.evaluate import event_digests
from tiercel.evaluate.event_digests import EventHasher, load_samples, save_samples, shared_share
from tiercel.formats.tables.event_columns import TIME
from tiercel.job.schema import Job

IDS = {"users": {"id": "user"}, "items": {"id": "item"}}
JOBS = {
    "ids and times": ({"time": "time"}, IDS),
    "ids, often repeated": ({}, IDS),
    "numbers": ({"numeric": ["price"]}, {}),
    "three categories": ({"categorical": ["device"]}, {}),
}
ROWS = 6_000


def events(seed):
    random = np.random.default_rng(seed)
    columns = {"user": random.integers(0, 50, ROWS), "item": random.zipf(1.5, ROWS) % 100}
    columns |= {"price": random.random(ROWS), "device": random.choice(["a", "b", "c"], ROWS)}
    return pa.table(columns | {"click": random.integers(0, 2, ROWS), TIME: seed * ROWS + np.arange(ROWS)})


def samples(kind, rows):
    keys, sections = JOBS[kind]
    job = Job.model_validate({"version": 1, "events": {"path": "x", "label": "click", **keys}, **sections})
    return EventHasher(job).samples(rows, np.zeros(len(rows), np.int8), len(rows))


@pytest.mark.parametrize("size", [1 << 18, 1_000])
@pytest.mark.parametrize("kind", JOBS)
def test_the_share_of_known_events_is_found_and_new_ones_are_not_taken_for_them(kind, size, tmp_path, monkeypatch):
    monkeypatch.setattr(event_digests, "SAMPLE_SIZE", size)
    save_samples(tmp_path / "saved.npz", samples(kind, events(0)))
    known = load_samples(tmp_path / "saved.npz")
    assert shared_share(known, samples(kind, events(0))) == 1
    assert [shared_share(known, samples(kind, events(seed))) for seed in range(1, 9)] == [0] * 8
    mixed = pa.concat_tables([events(0)[:1_000], events(1)[:3_000]])
    assert shared_share(known, samples(kind, mixed)) == pytest.approx(0.25, abs=0.05)


def test_a_file_without_the_time_is_compared_by_its_pairs():
    known, timeless = samples("ids and times", events(0)), events(0).drop([TIME])
    assert shared_share(known, samples("ids and times", timeless)) == 1
    assert shared_share(known, samples("ids and times", events(1).drop([TIME]))) == 0


def test_jobs_with_other_columns_cannot_be_compared():
    assert shared_share(samples("numbers", events(0)), samples("three categories", events(0))) is None
