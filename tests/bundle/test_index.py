import json

import numpy as np
import pytest

from tiercel import Recommender
from tiercel.search.exact import ExactSearch
from tiercel.search.faiss_index import IndexSearch, build_index

pytest.importorskip("faiss")


def test_the_recorded_recall_is_what_new_queries_get_and_exclusions_hold():
    rng = np.random.default_rng(0)
    items = (rng.normal(size=(40, 13))[rng.integers(40, size=8_000)] + rng.normal(size=(8_000, 13)) / 2).astype("f")
    users = items[:1_200] + rng.normal(size=(1_200, 13)).astype("f")
    content, record = build_index(items, users[:1_000], seed=0)
    search, queries = IndexSearch.load(content, record, ExactSearch(items)), users[1_000:]
    order = np.argsort(-(queries @ items.T), axis=1)
    found, scores = search.search(queries, 10)
    recall = (found[:, :, None] == order[:, None, :10]).any(axis=1).mean()
    assert record["clusters_scanned"] < record["clusters"] / 2
    assert recall >= 0.95 and recall == pytest.approx(record["recall@10"], abs=0.02)
    np.testing.assert_allclose(scores, np.einsum("ud,ukd->uk", queries, items[found]), rtol=1e-5)

    barred = [order[0, :3], order[1, :0], order[2, :7_995]]
    rows = np.repeat([0, 1, 2], list(map(len, barred)))
    many = search.search(queries[:3], 10, (rows, np.concatenate(barred)))[0]
    assert many[2].tolist() == [*order[2, 7_995:], *[-1] * 5]
    for row, nums in enumerate(barred):
        assert not set(many[row]) & set(nums)
        assert many[row].tolist() == search.search(queries[row : row + 1], 10, (0 * nums, nums))[0][0].tolist()


def test_a_bundle_records_its_index_and_recommends_through_it(world, recommender, tmp_path):
    folder = world.bundle(tmp_path, retrieval={"index": "faiss"})
    assert json.loads((folder / "retrieval/settings.json").read_text())["index"]["recall@10"] == 1
    assert Recommender.load(folder).recommend().equals(recommender.recommend())
