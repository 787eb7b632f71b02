import numpy as np
import pandas as pd
import pytest

from tiercel.bundle.known_events import processed_samples
from tiercel.evaluate.event_digests import in_splits, shared_share


@pytest.mark.parametrize("drop_repeats", [False, True])
def test_without_times_a_log_is_known_in_any_order_and_a_newer_one_with_repeats_is_not(prepare, drop_repeats):
    def samples(seed, files=1, drop_repeats=False, order=slice(None)):
        random = np.random.default_rng(seed)
        events = pd.DataFrame({"user": random.integers(0, 60, 1_500), "item": random.integers(0, 50, 1_500)})
        job = {"events": {"drop_repeats": drop_repeats}, "users": {"id": "user"}, "items": {"id": "item"}}
        return processed_samples(prepare(job | {"retrieval": {}}, files, events=events[order]))

    known = samples(0, drop_repeats=drop_repeats)
    assert shared_share(known, in_splits(samples(0, files=3, order=slice(None, None, -1)), [1, 2])) == 1
    assert shared_share(known, samples(1)) == 0
