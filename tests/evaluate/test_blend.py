import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tiercel.evaluate.blend import Blend, best_blend
from tiercel.evaluate.popularity import Popularity
from tiercel.evaluate.reranking import rerank


@pytest.fixture
def popularity(tmp_path):
    """Item 0 is an old hit, item 1 is rising, and item 2 is chosen only in the test split."""
    events = [980, 20, 500]
    columns = {
        "split": [0, 0, 2],
        "period": [0, 300, 399],
        "item_num": [0, 1, 2],
        "events": events,
        "first_events": events,
    }
    pq.write_table(pa.table(columns), tmp_path / "popularity.parquet")
    return lambda splits: Popularity(tmp_path / "popularity.parquet", 3, splits, repeats_count=False)


def test_later_splits_are_not_counted(popularity):
    assert popularity(2).counts.tolist() == [980, 20, 0]
    assert popularity(2).lately(0.02).tolist() == pytest.approx([490, 20, 0])
    assert popularity(3).baselines()["recent_popularity"].argmax() == 2


def test_the_trend_lifts_what_has_risen_since_training(popularity):
    scores = Blend(trend=1.0).item_scores(popularity(3), popularity(1).counts)
    assert scores[2] > 0 > scores[0]


def test_the_search_climbs_to_the_best_blend_and_ignores_a_gain_within_the_noise():
    luck = np.tile([-1, 1], 50)

    def measure(blend):
        return 100 - abs(blend.trend - 2) - abs(blend.popularity + 0.5) - (0.05 + luck) * blend.untrained

    assert best_blend([Blend()], ["trend", "popularity", "untrained"], measure) == Blend(trend=2.0, popularity=-0.5)


def test_reranking_multiplies_the_two_chances_and_keeps_gaps_last():
    nums, scores = np.array([[7, 8, -1]]), np.array([[np.log(0.5), np.log(0.3), -np.inf]])
    found, combined = rerank(nums, scores, np.array([[0.1, 0.9, 1.0]]), 1.0, "binary")
    assert found.tolist() == [[8, 7, -1]]
    assert np.exp(combined[0]).tolist() == pytest.approx([0.27, 0.05, 0])
