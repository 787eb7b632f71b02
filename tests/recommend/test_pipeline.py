import numpy as np
import pytest

from tiercel.features.seen import NO_PAIRS
from tiercel.ranking.blend import Blend
from tiercel.ranking.reranker import Goal, Reranker
from tiercel.recommend.pipeline import ListMaker, ListOptions, Queries
from tiercel.search.exact import ExactSearch
from tiercel.search.popular import PopularSearch
from tiercel.signals.interface import Networks, Users
from tiercel.signals.towers import Towers
from tiercel.store.event_log import EventLog


def test_reranking_multiplies_the_two_chances_and_keeps_gaps_last():
    meeting, liking = np.array([0.5, 0.3, 0.2]), np.array([0.1, 0.9, 1.0], np.float32)
    reranker = Reranker(lambda rows: {"y": liking[rows["item"]]}, Goal("y", "binary"), {"item": np.arange(3)}, {})
    vectors = np.log(meeting)[:, None]
    maker = ListMaker(
        Blend([Towers({"item_vectors": vectors}, Networks(None, None, ExactSearch))]), PopularSearch(meeting), reranker
    )
    queries = Queries(Users(EventLog.empty(1), vectors={"towers": np.ones((1, 1))}), np.ones(1, bool), NO_PAIRS)
    plain, reranked = maker.lists(queries, ListOptions(3, exclude=np.array([2])), [0.0, 1.0])
    assert (plain.item_nums.tolist(), reranked.item_nums.tolist()) == ([[0, 1, -1]], [[1, 0, -1]])
    assert np.exp(reranked.scores[0]).tolist() == pytest.approx([0.27, 0.05, 0])
