import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import softmax
from scipy.stats import entropy

from tiercel.signals.item_terms import ItemTerms, best_terms, expected_counts
from tiercel.signals.popularity import HALF_LIVES, Counts
from tiercel.store.processed import PERIODS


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
    return lambda splits: Counts.read(tmp_path / "popularity.parquet", 3, splits, repeats_count=False)


def test_later_splits_are_not_counted(popularity):
    assert popularity(2).counts.tolist() == [980, 20, 0]
    assert popularity(2).lately(0.02).tolist() == pytest.approx([490, 20, 0])
    assert popularity(3).baselines()["recent_popularity"].argmax() == 2


def test_the_trend_lifts_what_has_risen_since_training(popularity):
    counts = popularity(1).counts
    scores = ItemTerms(trend=1.0).item_scores(popularity(3), counts, counts)
    assert scores[2] > 0 > scores[0]


def test_an_untrained_item_is_expected_as_often_as_a_trained_one_that_scores_alike():
    rng = np.random.default_rng(0)
    queries, items = rng.normal(size=(40, 4)), rng.normal(size=(9, 4))
    counts = 1000 * softmax(queries @ items.T, axis=1).mean(axis=0)
    found = expected_counts(np.r_[counts, 0, 0], queries, items[[*range(9), 2, 7]])
    assert found == pytest.approx([*counts, counts[2], counts[7]])


def test_current_shares_follow_a_new_hit_and_are_nearer_the_true_rates_than_any_one_window(tmp_path):
    rng, items = np.random.default_rng(0), 500
    rates = np.tile(60 / np.arange(1, items + 1), (PERIODS, 1))
    rates[:-4, -1], rates[-4:, -1] = 0, 120
    events = rng.poisson(rates)
    periods, nums = events.nonzero()
    counts = dict.fromkeys(["events", "first_events"], events[periods, nums])
    pq.write_table(pa.table({"split": 0 * nums, "period": periods, "item_num": nums, **counts}), tmp_path / "counts")
    now = Counts.read(tmp_path / "counts", items, 1, repeats_count=False)
    found = now.current_shares(HALF_LIVES[0])
    assert found.argmax() == now.fallbacks(HALF_LIVES[0])["current_popularity"].argmax() == items - 1
    assert now.baselines()["recent_popularity"].argmax() == 0
    assert entropy(rates[-1], found) < min(entropy(rates[-1], now.lately(span)) for span in HALF_LIVES)


def test_the_search_climbs_to_the_best_terms_and_ignores_a_gain_within_the_noise():
    luck = np.tile([-1, 1], 50)

    def measure(terms):
        return 100 - abs(terms.trend - 2) - abs(terms.popularity + 0.5) - (0.15 + luck) * terms.untrained

    assert best_terms([ItemTerms()], ["trend", "popularity", "untrained"], measure) == ItemTerms(
        trend=2.0, popularity=-0.5
    )
