import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy

from tiercel.features.popularity import HALF_LIVES, PERIODS, Counts
from tiercel.store.event_log import EventLog


@pytest.mark.parametrize("repeats_count", [False, True])
def test_counts_match_pandas_however_the_users_are_parted(repeats_count):
    rng = np.random.default_rng(0)
    sizes = {"user": 30, "item": 12, "time": 50, "weight": 4}
    events = pd.DataFrame({name: rng.integers(0, size, 700) for name, size in sizes.items()}).sort_values("time")
    events["target"] = events["weight"] > 2
    columns = {"item_nums": "item", "times": "time", "weights": "weight", "targets": "target"}
    columns = {name: events[own].to_numpy() for name, own in columns.items()}
    log = EventLog.of_events(30, events["user"].to_numpy(), **columns, liked=columns["weights"] > 0)
    counts = Counts.of(lambda: map(log.take, np.split(np.arange(30), [7, 8])), 12, repeats_count)

    liked = events.query("weight > 0").copy()
    liked["age"] = 1 - liked["time"].rank(method="max") / len(liked)
    pairs = liked.groupby(["user", "item"])
    chosen = liked.assign(weight=pairs["weight"].transform("max"))[liked["time"] == pairs["time"].transform("min")]
    chosen = liked if repeats_count else chosen
    assert counts.events.tolist() == events.groupby("item").size().tolist()
    assert counts.choices.tolist() == chosen.groupby("item").size().tolist()
    assert counts.weighted_choices.tolist() == chosen.groupby("item")["weight"].sum().tolist()
    assert counts.targets.tolist() == liked.groupby("item")["target"].sum().tolist()
    assert (
        counts.recent_targets.tolist()
        == (liked["target"] & (liked["age"] < 0.05)).groupby(liked["item"]).sum().tolist()
    )
    for lately, half_life in zip(counts.lately, HALF_LIVES, strict=True):
        np.testing.assert_allclose(lately, (0.5 ** (chosen["age"] / half_life)).groupby(chosen["item"]).sum())


def test_current_shares_follow_a_new_hit_and_are_nearer_the_true_rates_than_any_one_window():
    rng, items = np.random.default_rng(0), 500
    rates = np.tile(60 / np.arange(1, items + 1), (PERIODS, 1))
    rates[:-4, -1], rates[-4:, -1] = 0, 120
    events = rng.poisson(rates)
    times, nums = (own.repeat(events[events > 0]) for own in events.nonzero())
    now = Counts.of(lambda: [EventLog(np.arange(len(nums) + 1), nums, times)], items, repeats_count=False)
    found = now.current_shares(HALF_LIVES[0])
    assert found.argmax() == now.fallback("current_popularity", HALF_LIVES[0]).argmax() == items - 1
    assert now.baselines()["recent_popularity"].argmax() == 0
    assert entropy(rates[-1], found) < min(entropy(rates[-1], lately) for lately in now.lately)
