"""The ranker's scores for raw rows."""

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import whole
from tiercel.features.seen import NEW
from tiercel.ranking.reranker import SIGNAL_SCORES, CandidateRanking, Encoded, Goal
from tiercel.recommend.requested_users import DescribedUsers, queries_of
from tiercel.recommend.scoring import encode_rows, predict, score_names
from tiercel.signals.interface import USERS_AT_ONCE

OBJECTIVE = "objective"


def score_columns(bundle: Bundle) -> list[str]:
    """A column for each label, and one for the job's objectives."""
    return [*score_names(bundle).values(), *([OBJECTIVE] if bundle.job.objectives else [])]


def score_rows(bundle: Bundle, rows: pa.Table) -> dict[str, np.ndarray]:
    """`rows` has typed columns named as features. The result has the `score_columns`."""
    names = score_names(bundle)
    if not rows.num_rows:
        return {name: np.empty(0, np.float32) for name in score_columns(bundle)}
    encoded = encode_rows(bundle, rows)
    if bundle.job.ranks_candidates and (ranking := bundle.retrieval.candidate_ranking):
        encoded[SIGNAL_SCORES] = _signal_scores(bundle, rows, encoded, ranking)
    predictions = predict(bundle, encoded)
    scores = {name: predictions[output] for output, name in names.items()}
    if bundle.job.objectives:
        scores[OBJECTIVE] = np.sum(list(Goal.of(bundle.job).terms(predictions).values()), axis=0)
    return scores


def _signal_scores(bundle: Bundle, rows: pa.Table, encoded: Encoded, ranking: CandidateRanking) -> np.ndarray:
    """An unknown item has the parts of an average candidate."""
    users, items = (bundle.entities[own].nums_of(whole(rows[bundle.ids[own].name])) for own in bundle.entities)
    parts = []
    for start in range(0, len(users), USERS_AT_ONCE):
        some = slice(start, start + USERS_AT_ONCE)
        features = {name: encoded[name][some] for name in bundle.entities["users"].features}
        described = DescribedUsers(users[some], bundle.retrieval.users.log.take(users[some]), features, users[some] < 0)
        queries = queries_of(bundle, described, NEW)
        parts.append(bundle.retrieval.blend.parts(queries.users, items[some, None])[:, 0])
    return ranking.signal_scores(np.concatenate(parts)) * (items >= 0)[:, None]
