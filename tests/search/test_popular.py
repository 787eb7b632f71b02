import numpy as np
import pytest

from tiercel.search.popular import PopularSearch


@pytest.mark.parametrize("share", [1, 0.5, 0.02, 0.002, 0])
def test_lists_are_the_best_allowed_items_however_few_a_filter_leaves(share):
    rng, items, k = np.random.default_rng(0), 2_000, 5
    scores, allowed = rng.permutation(items).astype(np.float32), np.flatnonzero(rng.random(items) < share)
    ranking = sorted(allowed.tolist(), key=lambda num: -scores[num])
    barred = np.array(ranking[:3], np.int32)
    found, _ = PopularSearch(scores).search(2, k, (np.ones(len(barred), np.int32), barred), allowed)
    assert found.tolist() == [(own + [-1] * k)[:k] for own in (ranking, ranking[3:])]
