import numpy as np
import pandas as pd

from tiercel import Recommender
from tiercel.bundle.contents import Bundle
from tiercel.recommend import stored_lists
from tiercel.recommend.from_bundle import ready_lists
from tiercel.recommend.pipeline import ListOptions


def test_past_the_bound_the_last_active_users_have_stored_lists_and_all_get_the_same_answers(
    world, recommender, monkeypatch, tmp_path
):
    monkeypatch.setattr(stored_lists, "MOST_MULTIPLICATIONS", 2 * world.item_vectors.size)
    bundle = Bundle(world.bundle(tmp_path))
    are_stored = [ready_lists(bundle, np.array([num]), ListOptions(10)) is not None for num in range(-1, 5)]
    assert are_stored == [False, False, False, False, True, True]
    assert stored_lists.users_to_list(bundle, workers=2).tolist() == [0, 1, 3, 4]  # User 2 has no events.
    for users in (None, world.users[4], [world.users[3], "stranger", world.users[0]]):
        pd.testing.assert_frame_equal(Recommender.load(tmp_path).recommend(users), recommender.recommend(users))
