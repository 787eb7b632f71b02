import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tiercel import InputError, Recommender
from tiercel.recommend import pipeline
from tiercel.recommend.pipeline import CANDIDATES


def items_of(frame):
    return frame["item_id"].tolist()


def test_known_users_get_their_best_unseen_items_under_their_own_ids(world, recommender):
    result = recommender.recommend()
    assert list(result.columns) == ["user_id", "item_id", "rank", "score", "source"]
    assert set(result["source"]) == {"personal"}
    for user, vector in zip(world.users, world.user_vectors, strict=True):
        own, scores = result[result["user_id"] == user], world.item_vectors @ vector
        assert items_of(own) == world.best(scores, 10, world.seen_by(user))
        assert own["rank"].tolist() == list(range(1, len(own) + 1))
        np.testing.assert_allclose(own["score"], scores[[world.items.index(i) for i in items_of(own)]], atol=1e-5)
        pd.testing.assert_frame_equal(recommender.recommend(user), own.reset_index(drop=True), check_exact=True)
    assert (result["user_id"] == "NA").sum() == 3


def test_ids_may_be_numbers_or_text_and_repeat(recommender):
    result = recommender.recommend([7, "007", 2**55 + 1, 7.0, "7"], k=1)
    assert result["user_id"].tolist() == ["7", "007", str(2**55 + 1)]
    assert set(result["source"]) == {"personal"}
    assert recommender.recommend(np.array([7]), k=1).equals(result[:1])
    assert recommender.recommend([]).columns.tolist() == result.columns.tolist()


def test_an_unknown_user_gets_popular_items_marked_as_such(world, recommender):
    with pytest.warns(UserWarning, match="'07' where the bundle has"):
        result = recommender.recommend(["stranger", "007", "07"], k=4)
    assert result["source"].tolist() == ["popular"] * 4 + ["personal"] * 4 + ["popular"] * 4
    assert items_of(result[:4]) == world.best(world.popularity, 4)


def test_the_job_says_whether_seen_items_count_unless_the_caller_does(world, recommender, tmp_path):
    repeats = Recommender.load(world.bundle(tmp_path, retrieval={"include_seen": True}))
    assert len(repeats.recommend("NA", k=10**9)) == len(recommender.recommend("NA", 99, include_seen=True)) == 80
    assert len(repeats.recommend("NA", include_seen=False)) == 3


@pytest.mark.parametrize("few", [0, 256])
@pytest.mark.parametrize("user", ["7", "stranger"])
def test_exclude_and_allow(world, recommender, monkeypatch, user, few):
    monkeypatch.setattr(pipeline, "FEW_EXCLUDED", few)
    full = items_of(recommender.recommend(user, k=80))
    assert items_of(recommender.recommend([user], 5, exclude=[*full[:2], full[0], "no such"])) == full[2:7]
    allowed = [full[9], full[3], full[30], "no such"]
    assert items_of(recommender.recommend(user, allow=allowed, exclude=full[9])) == [full[3], full[30]]
    assert recommender.recommend(user, allow=[]).empty


def test_recent_items_and_features_make_a_personal_list(world, recommender):
    users = pd.DataFrame(
        {
            "user_id": ["new", "7", "other", "nothing known", "007"],
            "recent_items": [[10, "no such", "11"], ["20"], None, ["no such"], []],
            "mood": [None, None, "wild", None, "calm"],
        }
    )
    result = recommender.recommend(users, k=80)
    expected = {
        "new": (world.user_vector("new", ["10", "11"]), ["10", "11"]),
        "7": (world.user_vector("7", ["20"]), [*world.seen_by("7"), "20"]),
        "other": (world.user_vector("other", mood="wild"), []),
        "007": (world.user_vector("007", mood="calm"), world.seen_by("007")),
    }
    for user, (vector, seen) in expected.items():
        assert items_of(result[result["user_id"] == user]) == world.best(world.item_vectors @ vector, 80, seen)
    assert set(result[result["source"] == "popular"]["user_id"]) == {"nothing known"}


def test_recent_items_go_into_the_jobs_own_list_of_items(world, tmp_path):
    own_list = {"id_history": {"vocabulary": "id", "max_length": 3, "keep": "last"}}
    users = {"id": "viewer", "categorical": ["mood"], "history": False}
    new = pd.DataFrame({"viewer": ["new"], "recent_items": [["1", "2", "3", "4"]]})
    result = Recommender.load(world.bundle(tmp_path / "a", users={**users, "multi_hot": own_list})).recommend(new)
    vector = world.user_vector("new", ["2", "3", "4"])
    assert items_of(result) == world.best(world.item_vectors @ vector, 10, ["1", "2", "3", "4"])
    with pytest.raises(InputError, match="no history"):
        Recommender.load(world.bundle(tmp_path / "b", users=users)).recommend(new)


def test_reranking_reorders_the_first_candidates_by_the_ranker(world, recommender, tmp_path):
    reranked = Recommender.load(world.bundle(tmp_path, rerank_weight=2.0))
    plain = recommender.recommend("7", k=70)
    head = plain[:CANDIDATES]
    combined = head["score"] + 2 * np.log(
        expit([[world.logit("7", item, d) for d in ("tv", "phone")] for item in items_of(head)]).mean(axis=1)
    )
    result = reranked.recommend("7", k=70)
    assert items_of(result) == items_of(head.iloc[np.argsort(-combined)]) + items_of(plain[CANDIDATES:])
    assert items_of(result) != items_of(plain)
    np.testing.assert_allclose(result["score"][:CANDIDATES], np.sort(combined)[::-1], atol=1e-5)
    assert result["score"].is_monotonic_decreasing
    many = reranked.recommend(["7", "NA", "stranger"], k=5)
    assert many[:5].equals(result[:5])
    assert many["user_id"].value_counts().to_dict() == {"7": 5, "NA": 3, "stranger": 5}
    assert items_of(many[-5:]) == world.best(world.popularity, 5)


def test_score_joins_by_id_and_keeps_the_rows_order_and_index(world, recommender):
    rows = pd.DataFrame(
        {"viewer": ["007", 7, "new", None], "film": ["0002844", "75", "new", 3], "device": ["tv", None, "car", "tv"]},
        index=[9, 3, 3, 0],
    )
    logits = [
        world.logit("007", "0002844", "tv"),
        world.logit("7", "75"),
        world.logit("new", "new", "car"),
        world.logit(None, "3", "tv"),
    ]
    result = recommender.score(rows)
    assert result.columns.tolist() == ["user_id", "item_id", "score", "score_stars"]
    assert result.index.tolist() == [9, 3, 3, 0]
    np.testing.assert_allclose(result["score"], expit(logits), atol=1e-6)
    np.testing.assert_allclose(result["score_stars"], logits, atol=1e-5)
    assert recommender.score(rows[:0]).columns.tolist() == result.columns.tolist()


def test_a_rows_own_columns_win_over_the_bundle_but_not_over_a_joined_table(world, recommender):
    rows = pd.DataFrame({"user_id": "7", "item_id": ["3", "new"], "mood": ["wild", None], "price": 0.5})
    logits = [
        [world.logit("7", "3", d, mood="wild"), world.logit("7", "new", d, 0.5, mood=None)] for d in ("tv", "phone")
    ]
    logits = np.mean(logits, axis=0)
    np.testing.assert_allclose(recommender.score(rows)["score_stars"], logits, atol=1e-5)


def test_similar_items_are_by_cosine_without_the_popularity_terms(world, recommender):
    result = recommender.similar_items(["0002844", 5], k=6)
    for item in ("0002844", "5"):
        cosines = world.item_vectors[:, :4] @ world.item_vectors[world.items.index(item), :4]
        assert result[result["item_id"] == item]["similar_item_id"].tolist() == world.best(cosines, 6, [item])
    assert recommender.similar_items(5, allow=[5, 6])["similar_item_id"].tolist() == ["6"]


def test_embeddings_multiply_to_the_scores(world, recommender):
    scores = recommender.item_embeddings() @ recommender.user_embeddings(7).loc["7"]
    assert scores.nlargest(5).index.tolist() == items_of(recommender.recommend(7, 5, include_seen=True))
    assert recommender.user_embeddings().index.tolist() == list(world.users)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.recommend("7", k=0), "at least 1"),
        (lambda r: r.recommend("7", k=2.5), "whole number"),
        (lambda r: r.recommend(pd.DataFrame({"who": [7]})), "no column 'viewer'"),
        (lambda r: r.recommend("7", exclude=pd.DataFrame({"item_id": [1]})), "list of ids"),
        (lambda r: r.recommend([float(2**55)]), "lost digits"),
        (lambda r: r.score(pd.DataFrame({"viewer": [7]})), "no column 'film'"),
        (lambda r: r.score(pd.DataFrame({"viewer": 7, "film": 1, "price": [1, "dear"]})), "row 2: 'dear'"),
        (lambda r: r.score([{"viewer": 7}]), "data frame"),
        (lambda r: r.similar_items("no such"), "no item 'no such'"),
        (lambda r: r.user_embeddings("no such"), "no user 'no such'"),
    ],
)
def test_bad_arguments_are_explained(recommender, call, message):
    with pytest.raises(InputError, match=message):
        call(recommender)


def test_a_missing_model_is_explained(world, tmp_path):
    with pytest.raises(InputError, match="no retrieval model"):
        Recommender.load(world.bundle(tmp_path / "a", retrieval=False)).recommend("7")
    with pytest.raises(InputError, match="no ranker"):
        Recommender.load(world.bundle(tmp_path / "b", ranker=False)).score(pd.DataFrame({"viewer": [7], "film": [1]}))
