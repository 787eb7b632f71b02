import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from tiercel.encoding.encoder import Encoder
from tiercel.job.loading import load_job
from tiercel.prepare.preprocessing import preprocess
from tiercel.store.processed import SPLITS, Processed
from tiercel.store.run_folder import RunFolder


class Output(Processed):
    """Reads `processed/` back."""

    @property
    def refit(self):
        return Output(self.root / "refit")

    @property
    def encoder(self):
        return Encoder.load(self.encoding)

    def parts(self, split):
        return sorted(self.split(split).glob("*.parquet"))

    def table(self, split):
        return pa.concat_tables(map(pq.read_table, self.parts(split)))

    def events(self):
        """Every split in one frame, with a `split` column."""
        found = [(number, name) for number, name in enumerate(SPLITS) if self.parts(name)]
        return pd.concat(
            [self.table(name).to_pandas().assign(split=number) for number, name in found], ignore_index=True
        )

    def contents(self):
        """All that two runs of one job must agree on."""
        files = {str(path.relative_to(self.root)): pq.read_table(path) for path in self.root.rglob("*.parquet")}
        varying = "seconds", "key", "job_key", "checksums", "manifest_checksum"
        manifest = {key: value for key, value in self.manifest().items() if key not in varying}
        return {**files, "rules": self.encoder.rules, "manifest": manifest}


@pytest.fixture
def write_job(tmp_path):
    """Writes tables (Parquet, in `files` files) and a job over them. Returns the job file."""
    numbers = itertools.count()

    def write(job, files=1, **tables):
        folder = tmp_path / f"job-{next(numbers)}"
        for name, table in tables.items():
            table = (
                pa.Table.from_pandas(table, preserve_index=False)
                if isinstance(table, pd.DataFrame)
                else pa.table(table)
            )
            (folder / name).mkdir(parents=True)
            cuts = np.linspace(0, len(table), (files if name == "events" else 1) + 1).astype(int)
            for number, (start, stop) in enumerate(itertools.pairwise(cuts)):
                pq.write_table(table[start:stop], folder / name / f"{number:03}.parquet")
        job = {"version": 1, **job, "events": {"path": "events", **job.get("events", {})}}
        (folder / "job.yaml").write_text(yaml.safe_dump(job))
        return folder / "job.yaml"

    return write


@pytest.fixture
def run_job():
    def run(path, name="run", overrides=(), **options):
        folder = RunFolder(path.parent / name)
        with folder.lock():
            preprocess(load_job(path, overrides), folder, **{"device": "cpu", **options})
        return Output(folder.processed)

    return run


@pytest.fixture
def prepare(write_job, run_job):
    return lambda job, files=1, **tables: run_job(write_job(job, files, **tables))


@pytest.fixture
def shop(write_job):
    """A job with every kind of feature, joins and a history, over three files. Returns the job file."""
    random, size = np.random.default_rng(0), 900

    def with_nulls(values):
        return [None if random.random() < 0.1 else value for value in values]

    def lists(count, words):
        return with_nulls([random.choice(words, random.integers(0, 6)).tolist() for _ in range(count)])

    events = {
        "user": random.integers(0, 40, size),
        "item": [f"i{number}" for number in random.zipf(1.3, size) % 70],
        "time": 1_700_000_000 + np.arange(size) // 2,
        "rating": random.integers(1, 6, size),
        "device": with_nulls(random.choice(["web", "app", "tv"], size, p=[0.6, 0.3, 0.1]).tolist()),
        "query": [f"q{number}" for number in random.zipf(1.5, size)],
        "page": [f"p{number}" for number in random.zipf(1.5, size)],
        "change": with_nulls([np.inf, np.nan, *random.normal(0, 50, size - 2).tolist()]),
        "clock": 1.7e9 + random.integers(0, 4, size),
        "wait": with_nulls(random.exponential(5, size).tolist()),
    }
    users = {"user": [str(n) for n in range(45)], "age": with_nulls(range(20, 65)), "likes": lists(45, list("abcdef"))}
    items = {
        "item": [f"i{number}" for number in range(75)],
        "name": [f"Item {number}" for number in range(75)],
        "tags": lists(75, list("abcxyz")),
        "price": with_nulls(random.random(75).tolist()),
        "image": with_nulls(random.random((75, 3)).tolist()),
    }
    job = {
        "events": {
            "time": "time",
            "label": {"column": "rating", "at_least": 3},
            "categorical": {"device": {}, "query": {"min_count": 3, "hash_buckets": 4}, "page": {"min_count": 2}},
            "numeric": {"change": {"transform": "log", "fill": -1}, "clock": {}, "wait": {"transform": "quantiles"}},
        },
        "users": {
            "id": "user",
            "path": "users",
            "numeric": {"age": {"fill": "median"}},
            "multi_hot": {"likes": {"vocabulary": "tags", "max_length": 3, "keep": "last"}},
            "history": {"last": 4},
        },
        "items": {
            "id": "item",
            "path": "items",
            "title": "name",
            "multi_hot": ["tags"],
            "numeric": {"price": {"fill": "mean"}},
            "vector": ["image"],
        },
        "parts": {"count": 7, "row_group_size": 40},
        "retrieval": {},
        "ranking": {},
    }
    return write_job(job, 3, events=events, users=users, items=items)
