import numpy as np
import pyarrow as pa
import pytest

from tiercel.search import exact as module
from tiercel.search.exact import ExactSearch, top_k


def by_sorting(queries, items, k, exclude, allowed):
    scores = queries.astype(float) @ items.astype(float).T
    nums, best = np.full((len(queries), k), -1), np.full((len(queries), k), -np.inf)
    for row, line in enumerate(scores):
        barred = set(exclude[row] or ())
        order = [num for num in np.argsort(-line, kind="stable") if allowed[num] and num not in barred][:k]
        nums[row, : len(order)], best[row, : len(order)] = order, line[order]
    return nums, best


@pytest.mark.parametrize("seed", range(40))
def test_matches_a_full_sort_with_ties_repeated_excludes_and_any_k(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    if seed % 2:
        monkeypatch.setattr(module, "BLOCK_ITEMS", 50)
        monkeypatch.setattr(module, "BLOCK_SCORES", 4_096 * 7)
    users, size, dim = rng.integers(1, 30), rng.choice([1, 7, 300, 9_000]), rng.integers(1, 9)
    # Small whole numbers make every sum exact and ties common.
    queries, items = rng.integers(-3, 4, (users, dim)), rng.integers(-3, 4, (size, dim))
    k = int(rng.choice([1, 10, 100, 400]))
    exclude = [None if row == 1 else rng.integers(0, size, rng.integers(0, 2 * size)).tolist() for row in range(users)]
    allowed = rng.random(size) < (0.5 if seed % 3 == 0 else 1)
    given = None if seed % 3 else allowed if seed % 2 else np.flatnonzero(allowed)[::-1].repeat(2)

    nums, scores = top_k(queries, items, k, pa.array([[0], *exclude], pa.list_(pa.int32()))[1:], given)

    expected_nums, expected_scores = by_sorting(queries, items, k, exclude, allowed)
    assert (nums.dtype, scores.dtype) == (np.int32, np.float32)
    np.testing.assert_array_equal(nums, expected_nums)
    np.testing.assert_array_equal(scores, expected_scores)
    barred = np.array(exclude[0], int)
    alone = ExactSearch(items, for_requests=True).search(queries[:1], k, (0 * barred, barred), given)
    np.testing.assert_array_equal(alone[0], expected_nums[:1])
    np.testing.assert_array_equal(alone[1], expected_scores[:1])


def test_one_user_and_many_agree_to_the_last_bit_among_near_ties():
    rng = np.random.default_rng(0)
    items = (rng.normal(size=67) + 1e-6 * rng.normal(size=(5_000, 67))).astype(np.float32)
    queries = rng.normal(size=(40, 67)).astype(np.float32)
    nums, scores = top_k(queries, items, 20)
    for row in range(len(queries)):
        for for_requests in (False, True):
            alone = ExactSearch(items, for_requests).search(queries[row : row + 1], 20)
            np.testing.assert_array_equal(alone[0][0], nums[row])
            np.testing.assert_array_equal(alone[1][0], scores[row])


def test_real_valued_scores_match_numpy_across_threads_and_blocks():
    rng = np.random.default_rng(1)
    queries, items = rng.normal(size=(300, 16)), rng.normal(size=(40_000, 16))
    nums, scores = top_k(queries, items, 10)
    reference = queries @ items.T
    np.testing.assert_allclose(scores, np.sort(np.partition(reference, -10)[:, -10:])[:, ::-1], rtol=1e-5)
    np.testing.assert_allclose(scores, np.take_along_axis(reference, nums, axis=1), rtol=1e-5)


def test_nothing_to_rank():
    assert top_k(np.ones((0, 2)), np.ones((3, 2)), 2)[0].shape == (0, 2)
    assert top_k(np.ones((1, 2)), np.ones((3, 2)), 2, pa.array([[1]]), np.array([], int))[0].tolist() == [[-1, -1]]
    assert top_k(np.ones((1, 2)), np.ones((3, 2)), 2, pa.array([[0, 1, 2]]))[0].tolist() == [[-1, -1]]


def test_a_vector_that_is_not_finite_is_refused():
    with pytest.raises(ValueError, match="finite"):
        top_k(np.ones((1, 2)), np.array([[1, np.nan]]), 1)
