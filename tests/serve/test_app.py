import json

import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tiercel.serve import messages

USER, ITEM = "user-0001", "item-0001"


def post(client, route, **body):
    response = client.post(route, json=body)
    assert response.status_code == 200, response.text
    answer = response.json()
    if "items" in answer:
        assert answer.pop("request_id") and answer.pop("bundle")
    return answer


def as_items(frame, column="item_id"):
    return [{"item_id": item, "score": score} for item, score in zip(frame[column], frame["score"], strict=True)]


@pytest.mark.parametrize("options", [{"k": 10}, {"k": 70}, {"k": 3, "include_seen": True}])
def test_lists_are_exactly_those_of_a_batch(client, recommender, options):
    users = [*recommender.user_embeddings().index[:25], "stranger"]
    for user, expected in recommender.recommend(users, **options).groupby("user_id"):
        answer = post(client, "/recommend", user_id=user, **options)
        assert answer == {"items": as_items(expected), "source": "popular" if user == "stranger" else "personal"}


def test_exclude_and_allow(client, recommender):
    top = recommender.recommend(USER)["item_id"].tolist()
    for options in ({"exclude": top[:3]}, {"allow": top[4:7], "exclude": [top[5], 12]}, {"allow": []}):
        answer = post(client, "/recommend", user_id=USER, **options)
        assert answer["items"] == as_items(recommender.recommend(USER, **options))


def test_a_new_user_gets_exactly_what_a_batch_gives(client, recommender):
    recent = [[f"item-{n:04}", f"item-{n + 1:04}"] for n in range(1, 20)]
    users = pd.DataFrame({"user_id": range(len(recent)), "recent_items": recent, "age": 30})
    for user, expected in recommender.recommend(users).groupby("user_id"):
        answer = post(client, "/recommend", recent_items=recent[int(user)], features={"age": 30})
        assert answer == {"items": as_items(expected), "source": "personal"}


def test_scores_are_exactly_those_of_a_batch_whatever_keys_the_rows_have(client, recommender):
    pairs = [{"user_id": f"user-{n:04}", "item_id": f"item-{n:04}"} for n in range(1, 40)]
    rows = [pair | ({"device": "phone", "discount": 0.1} if n % 3 else {}) for n, pair in enumerate(pairs)]
    with_context, without = (recommender.score(pd.DataFrame(each))["score"].tolist() for each in (rows, pairs))
    expected = [(with_context if n % 3 else without)[n] for n in range(len(rows))]
    assert post(client, "/score", rows=rows) == {"scores": expected, "other_scores": {}}
    assert post(client, "/score", rows=rows[7:8])["scores"] == expected[7:8]
    assert post(client, "/score", rows=[])["scores"] == []


def test_a_whole_float_is_the_same_id_as_its_integer(client):
    assert post(client, "/recommend", user_id=7.0) == post(client, "/recommend", user_id=7)
    assert "'7'" in post(client, "/recommend", user_id=USER, exclude=[7.0])["warnings"][0]
    assert "no item '7'" in client.post("/similar", json={"item_id": 7.0}).json()["detail"]


def test_what_a_request_gets_wrong_in_part_comes_back_as_a_warning(client):
    for body in ({"exclude": [ITEM, "item-0002", "ITEM-0003"]}, {"recent_items": ["ITEM-0003"]}):
        (warning,) = post(client, "/recommend", user_id=USER, **body)["warnings"]
        assert "'ITEM-0003' where the bundle has 'item-0003'" in warning
    (warning,) = post(client, "/score", rows=[{"user_id": USER, "item_id": ITEM, "devise": "tv"}])["warnings"]
    assert "Did you mean 'device'" in warning


def test_similar(client, recommender):
    expected = as_items(recommender.similar_items(ITEM, 5), "similar_item_id")
    assert post(client, "/similar", item_id=ITEM, k=5) == {"items": expected}


LONG = "x" * 400_000
ROW = {"user_id": USER, "item_id": ITEM, "device": None}
MALFORMED = [
    ("/recommend", "{", 422, "Invalid JSON"),
    ("/recommend", "", 422, "Invalid JSON"),
    ("/recommend", b"\xff\xfe", 422, "Invalid JSON"),
    ("/recommend", "[" * 10_000, 422, "Invalid JSON"),
    ("/recommend", '{"user_id": "\\ud800"}', 422, "Invalid JSON"),
    ("/recommend", [], 422, "object"),
    ("/recommend", {}, 422, "Give a `user_id`"),
    ("/recommend", {"userid": USER}, 422, "userid: No such key"),
    ("/recommend", {"user_id": True}, 422, "user_id: Input should be a whole number, or text"),
    ("/recommend", {"user_id": "x" * 2_000}, 422, "at most 1,024"),
    ("/recommend", {"user_id": 7.5}, 422, "whole number"),
    ("/recommend", {"user_id": 1e17}, 422, "lost digits"),
    ("/recommend", {"recent_items": [LONG]}, 422, "at most 1,024"),
    ("/recommend", {"features": {"country": LONG}}, 422, "8,192 bytes"),
    ("/recommend", {"features": {LONG: 1}}, 422, "at most 1024"),
    ("/similar", {"item_id": LONG}, 422, "at most 1,024"),
    ("/score", {"rows": [{"user_id": LONG, "item_id": ITEM}]}, 422, "8,192 bytes"),
    ("/score", {"rows": [ROW | {"discount": 0, "device": LONG}]}, 422, "8,192 bytes"),
    ("/recommend", {"user_id": USER, "exclude": [ITEM.upper()]}, 422, f"'ITEM-0001' where the bundle has '{ITEM}'"),
    ("/similar", {"item_id": ITEM, "allow": ["ITEM-0002"]}, 422, "where the bundle has 'item-0002'"),
    ("/recommend", {"user_id": USER, "k": 0}, 422, "k: "),
    ("/recommend", {"user_id": USER, "k": messages.MAX_K + 1}, 422, "1000"),
    ("/recommend", {"user_id": USER, "exclude": [[ITEM]]}, 422, "exclude.0"),
    ("/recommend", {"recent_items": [1] * (messages.MAX_RECENT_ITEMS + 1)}, 422, "at most 10000"),
    ("/recommend", {"features": {"agee": 3}}, 422, "no user feature 'agee'"),
    ("/recommend", {"features": {"age": "old"}}, 422, "'old'"),
    ("/recommend", {"features": {"age": float("nan")}}, 422, "finite"),
    ("/recommend", {"features": {"age": [1, 2]}}, 422, "'age'"),
    ("/recommend", {"features": {"country": {"a": 1}}}, 422, "features.country"),
    ("/score", {"rows": [{"user_id": USER}]}, 422, "no column 'item_id'"),
    ("/score", {"rows": [ROW | {"discuont": 1}]}, 422, "no column 'discount'"),
    ("/score", {"rows": [ROW | {"discount": 1}, ROW | {"discount": [1, 2]}]}, 422, "lists"),
    ("/score", {"rows": [{}] * (messages.MAX_ROWS + 1)}, 422, "at most 10000"),
    ("/similar", {"item_id": "no such"}, 404, "no item 'no such'"),
    ("/recommend", " " * (messages.MAX_BODY_BYTES + 1), 413, "limit"),
    ("/nowhere", {}, 404, "Not Found"),
]


@pytest.mark.parametrize(("route", "body", "status", "reason"), MALFORMED, ids=range(len(MALFORMED)))
def test_a_malformed_request_gets_the_reason(client, route, body, status, reason):
    response = client.post(route, content=body if isinstance(body, str | bytes) else json.dumps(body))
    assert (response.status_code, list(response.json())) == (status, ["detail"])
    assert reason in response.json()["detail"]


def test_a_body_of_unstated_length_is_limited_too(client):
    assert client.post("/score", content=iter([b" " * 2**20] * 5)).status_code == 413
    assert client.get("/health").json()["status"] == "ok"


def test_metrics_count_requests_by_known_routes_only(client):
    def counts():
        samples = (s for family in text_string_to_metric_families(client.get("/metrics").text) for s in family.samples)
        return {(s.labels["route"], s.labels["status"]): s.value for s in samples if s.name == "tiercel_requests_total"}

    before = counts()
    post(client, "/recommend", user_id=USER)
    client.get("/some/path")
    changes = {key: value - before.get(key, 0) for key, value in counts().items() if value != before.get(key)}
    assert changes == {("/recommend", "200"): 1, ("other", "404"): 1, ("/metrics", "200"): 1}


def test_openapi_states_the_bodies_and_their_limits(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert set(paths) == {"/recommend", "/score", "/similar", "/together", "/health", "/metrics"}
    body = paths["/recommend"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert body["properties"]["k"]["maximum"] == messages.MAX_K
