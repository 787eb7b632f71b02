"""One run of the sample shop's job, which has kinds, weights, sessions, text, rules and a ranker without a label."""

import json
from functools import partial

import pandas as pd
import pytest

from tiercel import Recommender
from tiercel.sample.demo_files import write_sample
from tiercel.store.run_folder import RunFolder


@pytest.fixture(scope="session")
def shop_folder(made_once):
    return made_once("shop", partial(write_sample, users=600, items=240, events=16_000))


@pytest.fixture(scope="session")
def shop(tiercel, shop_folder, made_once):
    keys = (f"--set={key}" for key in ("retrieval.epochs=2", "retrieval.sequence.epochs=1", "ranking.epochs=3"))
    return RunFolder(made_once("shop-run", partial(tiercel, "run", shop_folder / "shop.yaml", *keys, "--run-dir")))


@pytest.fixture(scope="session")
def model(shop):
    return Recommender.load(shop.bundle)


@pytest.fixture(scope="session")
def metrics(shop):
    return json.loads(shop.metrics.read_text())


@pytest.fixture(scope="session")
def catalogue(shop_folder):
    return pd.read_csv(shop_folder / "catalogue.csv").set_index("item_id")


@pytest.fixture(scope="session")
def visits(shop_folder):
    return pd.read_csv(shop_folder / "visits.csv")
