"""The second stage: retrieved candidates, reordered with the ranker's scores."""

import numpy as np

CANDIDATES = 50


def rerank(
    item_nums: np.ndarray, scores: np.ndarray, ranker_scores: np.ndarray, weight: float, label_kind: str
) -> tuple[np.ndarray, np.ndarray]:
    """Order [users, candidates] by retrieval score plus `weight` times the ranker's; absent ones (-1) stay last.

    The retrieval score is a log-probability of meeting the item, so adding the log-probability of liking it gives that
    of both. A regression label is added as it is.
    """
    bonus = np.log(np.maximum(ranker_scores, 1e-7)) if label_kind == "binary" else ranker_scores
    combined = np.where(item_nums >= 0, scores + weight * bonus, -np.inf).astype(np.float32)
    order = np.argsort(-combined, axis=1, kind="stable")
    return np.take_along_axis(item_nums, order, axis=1), np.take_along_axis(combined, order, axis=1)
