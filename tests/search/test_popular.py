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


@pytest.mark.parametrize("seed", range(20))
def test_one_user_alone_gets_what_they_get_beside_another(seed):
    random = np.random.default_rng(seed)
    search, k = PopularSearch(random.integers(0, 5, 30)), int(random.integers(1, 35))
    barred = random.integers(-1, 30, random.integers(0, 20))
    arguments = k, (np.zeros(len(barred), np.int32), barred), random.permutation(30)[:15] if seed % 2 else None
    for alone, beside in zip(search.search(1, *arguments), search.search(2, *arguments), strict=True):
        np.testing.assert_array_equal(alone[0], beside[0])
